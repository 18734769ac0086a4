//! Saves the tensors of a failing case, for a look in numpy.

use std::path::{Path, PathBuf};

use super::{encoded, stem};
use crate::backend::Answer;
use crate::base::files;
use crate::golden::Attempt;
use crate::tensor::View;

/// Into a folder of the case's own: `input.NAME`, `upstream`, `golden.TENSOR` and `got.TENSOR`.
pub fn dump(folder: &Path, attempt: &Attempt, answer: Option<&Answer>) -> Result<PathBuf, String> {
    let folder = folder.join(stem(&attempt.case.id));
    let save = |name: String, view: View| {
        Ok::<_, String>(files::write(&folder.join(name + ".npy"), &encoded(view)?)?)
    };
    for (name, input) in &attempt.case.inputs {
        save(format!("input.{name}"), input.source.tensor().view())?;
    }
    attempt
        .upstream_grads
        .iter()
        .try_for_each(|flow| save(flow.label(), attempt.upstream(flow).view()))?;
    for expected in attempt.golden.tensors() {
        save(format!("golden.{}", expected.name), expected.values)?;
        let got = answer.and_then(|answer| attempt.result(answer, expected.name));
        got.into_iter()
            .try_for_each(|got| save(format!("got.{}", expected.name), got.view()))?;
    }
    Ok(folder)
}
