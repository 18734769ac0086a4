//! Saves the tensors of a failing case, for a look in numpy.

use std::path::{Path, PathBuf};

use super::{ReproError, stem, write_npy};
use crate::backend::Answer;
use crate::base::files;
use crate::golden::Attempt;
use crate::tensor::View;

/// Makes a folder for the case in `parent`, and returns it. It holds an `.npy` file for each of
/// `input.NAME`, `upstream`, `golden.TENSOR` and `got.TENSOR`.
pub fn dump(
    parent: &Path,
    attempt: &Attempt,
    answer: Option<&Answer>,
) -> Result<PathBuf, ReproError> {
    let folder = parent.join(stem(&attempt.case.id));
    let save = |name: String, view: View| write_npy(&folder.join(name + ".npy"), view);
    for (name, input) in &attempt.case.inputs {
        save(format!("input.{name}"), input.source.tensor().view())?;
    }
    for grad in &attempt.upstream_grads {
        save(grad.label(), attempt.upstream(grad).view())?;
    }
    for expected in attempt.golden.tensors() {
        save(format!("golden.{}", expected.name), expected.values)?;
        let got_name = format!("got.{}", expected.name);
        if let Some(got) = answer.and_then(|answer| attempt.result(answer, expected.name)) {
            save(got_name, got.view())?;
        } else {
            // An earlier run's result must not pass for this one's.
            files::remove(&folder.join(got_name + ".npy"))?;
        }
    }
    Ok(folder)
}
