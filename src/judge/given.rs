//! The verdict on a tensor whose expected values come with the case, and so have no bound.

use super::diagnose::DiagnosisInput;
use super::scan::{Gauge, Max, Scan, Sum};
use super::{Defect, Judged, TensorStatus, figures, whole};
use crate::base::words::{count, grouped, short};
use crate::case::Rule;
use crate::judge::Expected;
use crate::ops::bound::precision::Bound;
use crate::tensor::{TensorName, View};

/// The largest error of a peer's finite results, but no less than that of one correct rounding: a
/// peer that happens to be exact must not fail every other kernel.
pub fn peer_error(got: View, expected: &Expected) -> f64 {
    let gauge = Gauge::Close {
        rtol: 0.0,
        atol: f64::MAX,
        rounded: false,
    };
    let scan = Scan::of(got, expected, gauge, &[]);
    let spacing = expected
        .dtype
        .float()
        .map(|format| format.spacing(scan.max(Max::Expected)));
    scan.max(Max::Absolute).max(0.5 * spacing.unwrap_or(0.0))
}

/// The two tensors have the same dtype and shape.
pub fn given(name: &TensorName, got: View, values: View, rule: Rule) -> Judged {
    let (dtype, len) = (values.dtype, values.len());
    let expected = Expected {
        name,
        dtype,
        values,
        bound: Bound::default(),
        peer: None,
    };
    let gauge = Gauge::new(rule, &expected);
    let scan = Scan::of(got, &expected, gauge, &[]);
    let wrong = match gauge {
        Gauge::Ascend { prec, .. } if scan.wrong_nan == 0 => {
            let fewer = scan.ascend[0][0].min(scan.ascend[0][1]);
            if fewer as f64 > len as f64 * prec {
                fewer
            } else {
                0
            }
        }
        _ => scan.mismatched,
    };
    let mut verdict = figures(got, &expected, &scan, false, whole::distinct(&expected));
    (
        verdict.dtype,
        verdict.shape,
        verdict.elements,
        verdict.tolerance,
    ) = (
        dtype.name().into(),
        values.shape.into(),
        len,
        rule.label(dtype),
    );
    verdict.status = if wrong > 0 {
        TensorStatus::Fail
    } else {
        TensorStatus::Pass
    };
    if wrong > 0 {
        let verb = if wrong == 1 { "is" } else { "are" };
        verdict.message = Some(format!(
            "{} of {} {verb} wrong",
            grouped(wrong),
            count(len, "element")
        ));
        verdict.defect = Some(if scan.wrong_special > 0 {
            Defect::Special
        } else {
            Defect::Values
        });
        verdict.diagnosis = DiagnosisInput {
            got,
            expected: values,
            scan: &scan,
            input: None,
            before: None,
        }
        .patterns();
    }
    let largest = scan.max(Max::Expected);
    let swamped = largest > 0.0 && scan.sum(Sum::CatchZeros) == 0.0 && scan.right_special == 0;
    let weak = (swamped && wrong == 0).then(|| {
        let size = short(largest, 2);
        format!("all zeros would pass: the tolerance swamps the true values ({size} at most)")
    });
    Judged {
        verdict,
        weak,
        outliers: None,
    }
}
