//! `opcheck list`.

use std::collections::HashSet;

use super::args::SpecArgs;
use super::environment::Environment;
use super::error::CliError;
use crate::base::words::{bytes, count};
use crate::golden;
use crate::outcome::Exit;
use crate::report::text::{aligned, print};

const HEADINGS: [&str; 6] = ["case", "op", "dtype", "golden", "stored", "tags"];
const SIZE_COLUMN: usize = 3;

pub fn list(args: &SpecArgs) -> Result<Exit, CliError> {
    let goldens = Environment::new(&args.env)?.goldens;
    let store = &goldens.store;
    let cases = args.cases(store)?;
    let mut rows = vec![HEADINGS.map(String::from).to_vec()];
    let mut seen = HashSet::new();
    let mut total_size = 0;
    let mut stored_size = 0;
    for case in &cases {
        let key = goldens.stored_key(case);
        let is_stored = store.manifest(&key).is_ok();
        let size = if is_stored {
            Some(store.size(&key))
        } else {
            golden::estimate(case)
        };
        // Cases may share a golden, which then counts once.
        if seen.insert(key)
            && let Some(size) = size
        {
            total_size += size;
            if is_stored {
                stored_size += size;
            }
        }
        let ops: Vec<_> = case.steps.iter().map(|step| step.name.as_str()).collect();
        rows.push(vec![
            case.id.clone(),
            ops.join("+"),
            case.dtype.to_string(),
            size.map_or("?".into(), bytes),
            if is_stored { "yes" } else { "no" }.into(),
            case.tags.join(","),
        ]);
    }
    let table = aligned(rows, &[SIZE_COLUMN]).join("\n");
    print(&format!(
        "{table}\n\n{}; their goldens take about {}, of which {} is stored\n",
        count(cases.len(), "case"),
        bytes(total_size),
        bytes(stored_size)
    ))?;
    Ok(Exit::Clean)
}
