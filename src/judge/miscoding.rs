//! The usual ways in which a quantiser gets its codes wrong.

use super::check::TensorCheck;
use crate::tensor::nibbles;

/// Fewer wrong codes than this could show a pattern by chance.
const FEWEST: usize = 8;
const MOST_LOOKED_AT: usize = 1 << 16;

/// What all the wrong codes have in common.
pub fn patterns(check: &TensorCheck) -> Option<String> {
    let wrong: Vec<_> = check.scan.wrong().take(MOST_LOOKED_AT).collect();
    if wrong.len() < FEWEST {
        return None;
    }
    let dtype = check.expected.dtype;
    let got = |index: usize| check.got.at(index);
    let truth = |index: usize| check.expected.values.at(index);
    let code = |index: usize| dtype.saturate(truth(index));
    let share = |holds: &dyn Fn(usize) -> bool| {
        wrong.iter().filter(|&&index| holds(index)).count() as f64 / wrong.len() as f64
    };

    let is_swapped = |index: usize| index ^ 1 < check.got.len() && got(index) == code(index ^ 1);
    if nibbles::carrier(dtype).is_some() && share(&is_swapped) > 0.9 {
        return Some(
            "the two codes of each byte are swapped: the first belongs in the low bits".into(),
        );
    }
    let format = dtype.float()?;
    let is_tie = |index: usize| got(index) + code(index) == 2.0 * truth(index);
    let is_just_below = |index: usize| {
        let shortfall = truth(index).abs() - got(index).abs();
        shortfall > 0.0 && shortfall < 1.01 * format.spacing(truth(index))
    };
    let is_lost_at_top = |index: usize| !got(index).is_finite() && code(index).abs() == format.max;
    let finding = if share(&is_tie) == 1.0 {
        "the wrong codes are all at exact ties, which go to the even code"
    } else if share(&is_just_below) == 1.0 {
        "each wrong code is the next toward zero, as if the kernel truncates"
    } else if share(&is_lost_at_top) == 1.0 {
        "the largest values overflow, where they should saturate"
    } else {
        return None;
    };
    Some(finding.into())
}
