//! Names what a kernel was given, so that the gate can tell whether a case is still the same.
//!
//! Users' baselines depend on the text that is hashed.

use crate::backend::Answer;
use crate::base::digest::sha256;
use crate::case::{Case, upstream_position};
use crate::golden::key;
use crate::outcome::InputHashes;

/// The hashes cover the very bits of the tensors, and nothing of the reference or the store.
pub fn of(case: &Case, answer: &Answer) -> InputHashes {
    let mut tensors = Vec::new();
    let mut upstream = Vec::new();
    for (name, placed) in &answer.placed {
        let shape = &placed.wire.shape;
        let line = format!(
            "{name:?} {} {shape:?} {}",
            placed.dtype, placed.content_checksum
        );
        if upstream_position(name).is_some() {
            upstream.push(line);
        } else {
            tensors.push(line);
        }
    }
    tensors.sort();
    let mut lines = Vec::new();
    for call in &case.steps {
        // A custom op is the same under another name.
        let name = call.op.map_or("", |op| op.name);
        lines.push(format!("{name}{}", key::arguments(call)));
    }
    lines.extend(tensors);
    InputHashes {
        forward: hash(&lines),
        upstream: (!upstream.is_empty()).then(|| hash(&upstream)),
    }
}

fn hash(lines: &[String]) -> String {
    sha256(lines.join("\n").as_bytes())[..InputHashes::DIGITS].into()
}
