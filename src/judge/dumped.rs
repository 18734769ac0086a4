//! The verdict on one dump against another, which may have another dtype.

use super::check::{Origin, TensorCheck};
use super::diagnose::DiagnosisInput;
use super::verdict::{Figure, Roundings};
use super::{Expected, Judged, TensorStatus, explain, given, picture};
use crate::case::Rule;
use crate::tensor::{DType, Tensor, TensorName, View};

/// Floating tensors are judged in the coarser of their dtypes, and integers by their values.
pub fn dumped(name: &TensorName, got: Option<&Tensor>, want: &Tensor, rule: Rule) -> Judged {
    let recast = got.and_then(|got| in_common_dtype(got, want.dtype));
    let got = recast.as_ref().or(got).map(Tensor::view);
    let mut expected = Expected::given(name, want.view());
    if let Some(got) = got
        && got.dtype.is_float() == want.dtype.is_float()
    {
        expected.dtype = got.dtype;
    }
    let check = match TensorCheck::new(got, expected, rule, Origin::Given) {
        Ok(check) => check,
        Err(error) => return error.verdict(&expected).into(),
    };
    let mut judged = Judged::from(check.verdict());
    let verdict = &mut judged.verdict;
    verdict.roundings = roundings(check.got, want.view(), verdict.rms.0, verdict.scale.0);
    if verdict.status == TensorStatus::Fail {
        verdict.diagnosis = DiagnosisInput::of(&check).patterns();
        verdict.picture = Some(picture::draw(&check));
    } else {
        judged.weak = given::weakness(&check.scan);
        judged.outliers = explain::outliers(&check.scan);
    }
    judged
}

/// A result that is finer than what it is held against, rounded as that was.
fn in_common_dtype(got: &Tensor, wanted: DType) -> Option<Tensor> {
    let is_finer = got.dtype.is_float() && got.dtype.unit() < wanted.unit();
    is_finer.then(|| got.cast(wanted))
}

fn roundings(got: View, want: View, rms: f64, scale: f64) -> Option<Roundings> {
    let format = got.dtype.float()?;
    let scale = scale.max(format.min_normal);
    let mut largest = 0.0_f64;
    for index in 0..got.len() {
        let wanted = want.at(index);
        let error = (got.at(index) - wanted).abs();
        largest = largest.max(error / wanted.abs().max(scale));
    }
    if !rms.is_finite() {
        largest = f64::INFINITY;
    }
    Some(Roundings {
        typical: Figure(rms / scale / format.unit),
        largest: Figure(largest / format.unit),
    })
}
