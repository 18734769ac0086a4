//! `opcheck list`.

use std::collections::HashSet;

use super::args::SpecArgs;
use super::environment::Environment;
use super::error::CliError;
use crate::base::words::{bytes, count};
use crate::golden;
use crate::outcome::Exit;
use crate::report::text::{aligned, print};

pub fn list(args: &SpecArgs) -> Result<Exit, CliError> {
    let goldens = Environment::new(&args.env)?.goldens;
    let cases = args.cases(&goldens.store)?;
    let mut rows = vec![
        ["case", "op", "dtype", "golden", "stored", "tags"]
            .map(String::from)
            .to_vec(),
    ];
    let (mut keys, mut total, mut stored) = (HashSet::new(), 0, 0);
    for case in &cases {
        let key = goldens.key(case);
        let on_disk = goldens
            .store
            .manifest(&key)
            .ok()
            .map(|_| goldens.store.size(&key));
        let size = on_disk.or_else(|| golden::estimate(case));
        if keys.insert(key) {
            (total, stored) = (total + size.unwrap_or(0), stored + on_disk.unwrap_or(0));
        }
        let ops: Vec<_> = case.steps.iter().map(|step| step.name.as_str()).collect();
        let (size, is_stored) = (
            size.map_or("?".into(), bytes),
            if on_disk.is_some() { "yes" } else { "no" },
        );
        rows.push(vec![
            case.id.clone(),
            ops.join("+"),
            case.dtype.to_string(),
            size,
            is_stored.into(),
            case.tags.join(","),
        ]);
    }
    let (cases, total, stored) = (count(cases.len(), "case"), bytes(total), bytes(stored));
    print(&format!(
        "{}\n\n{cases}; their goldens take about {total}, of which {stored} is stored\n",
        aligned(rows, &[3]).join("\n")
    ))?;
    Ok(Exit::Clean)
}
