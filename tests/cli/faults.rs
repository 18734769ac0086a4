//! Specs that name the faults of `tests/kernels/faults.py`.

use std::collections::BTreeMap;
use std::fs;

use regex::Regex;

use crate::support::{Scratch, repo};

/// Enough for a fault to show a pattern along the first axis.
const SHORTEST_AXIS: usize = 4;

/// A folder with the kernels as `faults.py`, and this spec as `s.yaml`.
///
/// The spec writes `<fault>` for the first axis of a kernel's first input. Each name becomes a
/// length of its own, from which the kernel learns which fault to show.
pub fn scratch(spec: &str) -> Scratch {
    let placeholders = Regex::new(r"<(\w+)>").unwrap();
    let mut expanded = spec.to_owned();
    let mut faults = BTreeMap::new();
    for found in placeholders.captures_iter(spec) {
        let (placeholder, [fault]) = found.extract();
        if expanded.contains(placeholder) {
            let length = SHORTEST_AXIS + faults.len();
            expanded = expanded.replace(placeholder, &length.to_string());
            faults.insert(length, fault);
        }
    }
    let kernels = fs::read_to_string(repo("tests/kernels/faults.py")).unwrap();
    Scratch::with(&[
        ("s.yaml", &expanded),
        ("faults.py", &kernels),
        ("faults.json", &serde_json::to_string(&faults).unwrap()),
    ])
}
