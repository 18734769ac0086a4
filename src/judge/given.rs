//! The verdict on a tensor whose expected values come with the case, and so have no bound.

use super::check::{Origin, TensorCheck};
use super::diagnose::DiagnosisInput;
use super::scan::{Max, Scan};
use super::{Expected, Judged, TensorStatus};
use crate::base::words::short;
use crate::case::Rule;
use crate::tensor::{TensorName, View};

/// Judges `got` against `values`, whose shape and dtype it must have to pass.
pub fn given(name: &TensorName, got: View, values: View, rule: Rule) -> Judged {
    let expected = Expected::given(name, values);
    let check = match TensorCheck::new(Some(got), expected, rule, Origin::Given) {
        Ok(check) => check,
        Err(error) => return error.verdict(&expected).into(),
    };
    let mut judged = Judged::from(check.verdict());
    if judged.verdict.status == TensorStatus::Fail {
        judged.verdict.diagnosis = DiagnosisInput::of(&check).patterns();
    } else {
        judged.weak = weakness(&check.scan);
    }
    judged
}

/// A warning if a result of all zeros would pass, although the true values are not all zeros.
pub(super) fn weakness(scan: &Scan) -> Option<String> {
    let largest = scan.max(Max::Expected);
    let zeros_fail = scan.max(Max::Sharpness) > 1.0 || scan.right_special > 0;
    if zeros_fail || largest == 0.0 {
        return None;
    }
    let size = short(largest, 2);
    Some(format!(
        "all zeros would pass: the tolerance swamps the true values ({size} at most)"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::judge::Defect;
    use crate::tensor::{DType, Tensor};

    fn judge(got: &Tensor, atol: f64) -> Judged {
        let name = TensorName::output("y");
        let values = Tensor::from_values(&[2], vec![1.0, 2.0]);
        let rule = Rule::Close { rtol: 0.0, atol };
        given(&name, got.view(), values.view(), rule)
    }

    #[test]
    fn another_shape_or_dtype_is_a_failure() {
        let longer = judge(&Tensor::zeros(DType::F64, &[3]), 10.0);
        assert_eq!(longer.verdict.defect, Some(Defect::Shape));
        let narrower = judge(&Tensor::zeros(DType::F32, &[2]), 10.0);
        assert_eq!(narrower.verdict.defect, Some(Defect::DType));
    }

    #[test]
    fn zeros_are_diagnosed_where_they_fail_and_warned_of_where_they_pass() {
        let zeros = Tensor::zeros(DType::F64, &[2]);
        let tight = judge(&zeros, 0.1);
        assert_eq!(tight.verdict.diagnosis, ["all zeros"]);
        assert_eq!(tight.weak, None);

        let loose = judge(&zeros, 10.0);
        assert_eq!(loose.verdict.status, TensorStatus::Pass);
        assert!(loose.weak.unwrap().starts_with("all zeros would pass"));
    }
}
