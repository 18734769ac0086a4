//! The largest error of a pointwise op, in ulp.

use rayon::prelude::*;

use crate::backend::Answer;
use crate::golden::Attempt;
use crate::judge::{Figure, UlpError, Verdict};
use crate::tensor::CHUNK;

/// Notes it in the verdict on the first output. Only results count that are finite on both sides.
pub fn measure(attempt: &Attempt, answer: &Answer, verdicts: &mut [Verdict]) -> Option<()> {
    let expected = attempt.golden.tensors().next()?;
    let got = attempt.result(answer, expected.name)?;
    let input = &attempt.case.inputs.first()?.1.source;
    let format = expected.dtype.float()?;
    if got.shape != expected.values.shape || got.shape != input.shape {
        return None;
    }
    let truth = expected.values.to_values();
    let got = got.values();
    let error = |index: usize| (got[index] - truth[index]).abs() / format.spacing(truth[index]);
    let errors = (0..got.len())
        .into_par_iter()
        .with_min_len(CHUNK)
        .filter(|&index| got[index].is_finite() && truth[index].abs() <= format.max)
        .map(|index| (error(index), index));
    let (ulp, index) = errors.max_by(|a, b| a.0.total_cmp(&b.0).then(b.1.cmp(&a.1)))?;
    let mut verdicts = verdicts.iter_mut();
    let verdict = verdicts.find(|verdict| verdict.name == *expected.name)?;
    verdict.max_ulp = Some(UlpError {
        ulp: Figure(ulp),
        input: Figure(input.part(index, &[1]).view().at(0)),
    });
    Some(())
}
