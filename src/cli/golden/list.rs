//! `opcheck golden list`.

use super::{Scope, short};
use crate::base::words::{bytes, count};
use crate::cli::args::SpecArgs;
use crate::cli::environment::Environment;
use crate::cli::error::CliError;
use crate::golden::Store;
use crate::outcome::Exit;
use crate::report::text::{aligned, print};

const HEADINGS: [&str; 4] = ["key", "size", "made by", "case"];
const SIZE_COLUMN: usize = 1;
const CASE_COLUMN: usize = 3;

pub fn list(args: &SpecArgs) -> Result<Exit, CliError> {
    let goldens = Environment::new(&args.env)?.goldens;
    let store = &goldens.store;
    let scope = Scope::in_store(args, &goldens)?;
    if !scope.keys.is_empty() {
        let mut rows: Vec<_> = scope.keys.iter().map(|key| row(store, key)).collect();
        rows.sort_by(|a, b| a[CASE_COLUMN].cmp(&b[CASE_COLUMN]));
        rows.insert(0, HEADINGS.map(String::from).to_vec());
        print(&format!("{}\n\n", aligned(rows, &[SIZE_COLUMN]).join("\n")))?;
    }
    let stored = count(scope.keys.len(), "golden");
    let size = bytes(scope.keys.iter().map(|key| store.size(key)).sum());
    print(&format!("{stored} in {} ({size})\n", store.root.display()))?;

    for suite in scope.suites(store) {
        let contents = match suite.count() {
            Ok(cases) => count(cases, "ONNX case"),
            Err(error) => error.to_string(),
        };
        let size = bytes(suite.size());
        print(&format!("{}: {contents} ({size})\n", suite.name()))?;
    }
    Ok(Exit::Clean)
}

fn row(store: &Store, key: &str) -> Vec<String> {
    let mut row = vec![short(key).to_owned(), bytes(store.size(key))];
    match store.manifest(key) {
        Ok(manifest) => {
            let producer = manifest.producer;
            row.push(format!("{} {}", producer.framework, producer.version));
            row.push(manifest.case);
        }
        Err(error) => row.extend([String::new(), error.to_string()]),
    }
    row
}
