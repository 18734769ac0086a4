//! The checks that every tensor goes through: that it is there, that it has the right shape and
//! dtype, and that its values keep to the rule.

use super::Expected;
use super::leaning::Leaning;
use super::scan::{Gauge, Max, Mismatch, Scan, Sum};
use super::verdict::{Defect, Element, Figure, TensorStatus, Verdict, Whole};
use super::whole::{self, WholeTests};
use crate::base::words::{count, grouped};
use crate::case::Rule;
use crate::tensor::{DType, Role, View, nibbles, shape};

pub const NO_VERDICT: &str =
    "no element has a verdict: the result is undefined, or a sound kernel may overflow";

/// Where the expected values come from.
#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    /// A golden, which bounds their rounding errors.
    Golden { has_shape_of_input: bool },
    /// The case itself, which gives no bound.
    Given,
}

/// Why a tensor's values cannot be compared.
#[derive(Debug, thiserror::Error)]
pub enum FormError {
    #[error("the kernel gave no gradient")]
    NoGradient,
    #[error("the kernel did not return it")]
    NotReturned,
    #[error("its shape is {got:?}, and should be {expected:?}")]
    Shape {
        got: Vec<usize>,
        expected: Vec<usize>,
    },
    #[error("its dtype is {got}, and should be {expected}")]
    DType { got: DType, expected: DType },
    #[error(
        "it is {got} {shape:?}, and should be {carrier} {packed:?}, with two {expected} in a byte"
    )]
    Packing {
        got: DType,
        shape: Vec<usize>,
        expected: DType,
        carrier: DType,
        packed: Vec<usize>,
    },
}

impl FormError {
    pub fn verdict(&self, expected: &Expected) -> Verdict {
        let defect = match self {
            Self::NoGradient | Self::NotReturned => Defect::Missing,
            Self::Shape { .. } | Self::Packing { .. } => Defect::Shape,
            Self::DType { .. } => Defect::DType,
        };
        Verdict {
            dtype: expected.dtype.name().into(),
            shape: expected.values.shape.to_vec(),
            elements: expected.values.len(),
            ..Verdict::broken(expected.name, defect, self.to_string())
        }
    }
}

/// A tensor of the right shape and dtype, and what a scan of its values found.
pub struct TensorCheck<'a> {
    pub got: View<'a>,
    pub expected: Expected<'a>,
    pub rule: Rule,
    pub gauge: Gauge<'a>,
    pub scan: Scan,
    /// Values that are expected in place of the golden's, sorted by index.
    pub replaced: Vec<(usize, f64)>,
    /// How many independent errors the tensor has at most.
    pub distinct: f64,
    /// The part that leans furthest, if every element is right and the bound allows that test.
    pub leaning: Option<Leaning>,
    origin: Origin,
    /// How many wrong elements `replaced` made right.
    at_kinks: usize,
}

impl<'a> TensorCheck<'a> {
    pub fn new(
        got: Option<View<'a>>,
        expected: Expected<'a>,
        rule: Rule,
        origin: Origin,
    ) -> Result<Self, FormError> {
        let got = check_form(got, &expected)?;
        let gauge = Gauge::new(rule, &expected);
        let scan = Scan::of(got, &expected, gauge, &[]);
        let mut leaning = None;
        if scan.mismatched == 0 {
            leaning = Leaning::of(got, &expected, gauge);
        }
        Ok(Self {
            got,
            expected,
            rule,
            gauge,
            scan,
            leaning,
            replaced: Vec::new(),
            distinct: whole::distinct(&expected),
            origin,
            at_kinks: 0,
        })
    }

    /// Scans the tensor again, expecting `values` at their indices in place of the golden's.
    pub fn accept_at_kinks(&mut self, mut values: Vec<(usize, f64)>) {
        if values.is_empty() {
            return;
        }
        values.sort_by_key(|&(index, _)| index);
        let wrong_before = self.scan.mismatched;
        self.scan = Scan::of(self.got, &self.expected, self.gauge, &values);
        self.at_kinks = wrong_before.saturating_sub(self.scan.mismatched);
        self.replaced = values;
    }

    pub fn verdict(&self) -> Verdict {
        let mut verdict = self.figures();
        let len = self.got.len();
        if let Some(message) = self.failure() {
            verdict.status = TensorStatus::Fail;
            verdict.message = Some(message);
            verdict.defect = Some(if self.scan.wrong_special > 0 {
                Defect::Special
            } else {
                Defect::Values
            });
        } else if len > 0 && self.scan.unjudged == len {
            verdict.status = TensorStatus::Unchecked;
            verdict.message = Some(NO_VERDICT.into());
        } else {
            verdict.status = TensorStatus::Pass;
        }
        verdict
    }

    /// The whole-tensor tests, which only a golden's bound makes possible.
    pub fn whole_tests(&self) -> Option<WholeTests> {
        match self.origin {
            Origin::Golden { .. } => WholeTests::of(&self.scan, self.distinct),
            Origin::Given => None,
        }
    }

    /// Why the values fail, if they do.
    fn failure(&self) -> Option<String> {
        let wrong = self.wrong_elements();
        if wrong == 0 {
            let leaning = self.leaning.as_ref().and_then(Leaning::failure);
            return leaning.or_else(|| self.whole_tests()?.failure());
        }
        let elements = count(self.got.len(), "element");
        let verb = if wrong == 1 { "is" } else { "are" };
        Some(format!("{} of {elements} {verb} wrong", grouped(wrong)))
    }

    /// How many elements the rule holds against the tensor. It is 0 if the rule lets them through.
    fn wrong_elements(&self) -> usize {
        let scan = &self.scan;
        let Gauge::Ascend { prec, .. } = self.gauge else {
            return scan.mismatched;
        };
        if scan.wrong_nan > 0 {
            return scan.mismatched;
        }
        let errors = scan.ascend.kernel;
        if !errors.are_too_many(self.got.len(), prec) {
            return 0;
        }
        // The rule's two counts need not be of the same elements. Against a golden, the number that
        // is reported is of those in both, if there are any.
        if self.origin != Origin::Given && scan.mismatched > 0 {
            scan.mismatched
        } else {
            errors.fewer()
        }
    }

    /// A verdict with all that was measured, and no status yet.
    fn figures(&self) -> Verdict {
        let scan = &self.scan;
        let expected = &self.expected;
        let compared = (self.got.len() - scan.unjudged - scan.right_special).max(1) as f64;
        let error_figure = |finite: f64| {
            if scan.wrong_special > 0 {
                Figure(f64::INFINITY)
            } else {
                Figure(finite)
            }
        };
        let has_shape_of_input = match self.origin {
            Origin::Golden { has_shape_of_input } => has_shape_of_input,
            Origin::Given => false,
        };
        let independent = whole::independent(expected, scan, compared, has_shape_of_input);
        Verdict {
            name: expected.name.clone(),
            dtype: expected.dtype.name().into(),
            shape: expected.values.shape.to_vec(),
            elements: expected.values.len(),
            tolerance: self.rule.label(expected.dtype),
            mismatched: scan.mismatched,
            unjudged: scan.unjudged,
            at_kinks: self.at_kinks,
            max_abs: error_figure(scan.max(Max::Absolute)),
            max_rel: error_figure(scan.max(Max::Relative)),
            mean_rel: error_figure(scan.sum(Sum::Relative) / compared),
            rms: error_figure((scan.sum(Sum::SquaredError) / compared).sqrt()),
            scale: Figure((scan.sum(Sum::SquaredExpected) / compared).sqrt()),
            independent: Figure(independent.min(self.distinct)),
            used: error_figure(scan.max(Max::Used)),
            whole: self.whole_shares(),
            sharpness: self.sharpness().map(Figure),
            leaning: self.leaning.clone().filter(|leaning| leaning.share > 1.0),
            worst: scan.worst.iter().map(|miss| self.element(miss)).collect(),
            ..Verdict::default()
        }
    }

    fn whole_shares(&self) -> Option<Whole> {
        let mut shares = self.whole_tests()?.shares;
        if let Some(leaning) = &self.leaning {
            shares.bias.0 = shares.bias.0.max(leaning.share);
        }
        Some(shares)
    }

    /// The least relative error that fails if every element has it.
    fn sharpness(&self) -> Option<f64> {
        if !self.expected.dtype.is_float() || self.scan.max(Max::Expected) == 0.0 {
            return None;
        }
        if let Gauge::Ascend { prec, .. } = self.gauge {
            // The rule asks for an absolute error of `prec` as well, in a few of the elements.
            return Some(prec * (1.0 / self.scan.max(Max::Expected)).max(1.0));
        }
        let mut least = 1.0 / self.scan.max(Max::Sharpness);
        if let Some(tests) = self.whole_tests() {
            least = least.min(tests.sharpness);
        }
        if let Some(leaning) = &self.leaning {
            least = least.min(leaning.sharpness);
        }
        Some(least)
    }

    fn element(&self, miss: &Mismatch) -> Element {
        Element {
            index: shape::coordinates(miss.index, self.got.shape),
            got: Figure(miss.got),
            expected: Figure(miss.expected),
            tolerance: Figure(miss.tolerance),
        }
    }
}

fn check_form<'a>(got: Option<View<'a>>, expected: &Expected) -> Result<View<'a>, FormError> {
    let Some(got) = got else {
        return Err(match expected.name.role() {
            Role::Gradient => FormError::NoGradient,
            Role::Output | Role::After => FormError::NotReturned,
        });
    };
    if got.dtype != expected.dtype
        && let Some(carrier) = nibbles::carrier(expected.dtype)
        && let Some(last) = expected.values.shape.len().checked_sub(1)
    {
        return Err(FormError::Packing {
            got: got.dtype,
            shape: got.shape.to_vec(),
            expected: expected.dtype,
            carrier,
            packed: nibbles::halved(expected.values.shape, last),
        });
    }
    // The shape of pairs says nothing until their dtype has been declared.
    if got.shape != expected.values.shape && got.dtype != DType::F4Pair {
        return Err(FormError::Shape {
            got: got.shape.to_vec(),
            expected: expected.values.shape.to_vec(),
        });
    }
    if got.dtype != expected.dtype {
        return Err(FormError::DType {
            got: got.dtype,
            expected: expected.dtype,
        });
    }
    Ok(got)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ops::bound::BoundParams;
    use crate::ops::bound::precision::{Bound, Precision};
    use crate::tensor::{Tensor, TensorName};

    const GOLDEN: Origin = Origin::Golden {
        has_shape_of_input: false,
    };
    const CLOSE: Rule = Rule::Close {
        rtol: 0.0,
        atol: 0.1,
    };
    /// It allows one error in ten elements.
    const ASCEND: Rule = Rule::Ascend {
        prec: 0.1,
        prec16: 0.1,
    };

    fn vector(values: &[f64]) -> Tensor {
        Tensor::from_values(&[values.len()], values.to_vec())
    }

    fn expect<'a>(name: &'a TensorName, values: &'a Tensor) -> Expected<'a> {
        Expected::given(name, values.view())
    }

    fn judge(got: Option<&Tensor>, expected: Expected, rule: Rule, origin: Origin) -> Verdict {
        match TensorCheck::new(got.map(Tensor::view), expected, rule, origin) {
            Ok(check) => check.verdict(),
            Err(error) => error.verdict(&expected),
        }
    }

    fn judge_values(got: &[f64], expected: &[f64], rule: Rule, origin: Origin) -> Verdict {
        let name = TensorName::output("y");
        let values = vector(expected);
        judge(Some(&vector(got)), expect(&name, &values), rule, origin)
    }

    #[track_caller]
    fn assert_fails(verdict: &Verdict, defect: Defect, message: &str) {
        assert_eq!(verdict.status, TensorStatus::Fail);
        assert_eq!(verdict.defect, Some(defect));
        assert_eq!(verdict.message.as_deref(), Some(message));
    }

    #[test]
    fn a_missing_tensor_fails() {
        let values = vector(&[1.0, 2.0]);
        for (name, message) in [
            (TensorName::output("y"), "the kernel did not return it"),
            (TensorName::after("x"), "the kernel did not return it"),
            (TensorName::gradient("x"), "the kernel gave no gradient"),
        ] {
            let verdict = judge(None, expect(&name, &values), CLOSE, GOLDEN);
            assert_fails(&verdict, Defect::Missing, message);
            assert_eq!(verdict.shape, [2]);
        }
    }

    #[test]
    fn the_right_values_fail_in_another_shape_or_dtype() {
        let name = TensorName::output("y");
        let values = vector(&[1.0, 2.0]);
        let row = Tensor::from_values(&[1, 2], vec![1.0, 2.0]);
        let shape = "its shape is [1, 2], and should be [2]";
        let dtype = "its dtype is float32, and should be float64";
        for (got, defect, message) in [
            (row.clone(), Defect::Shape, shape),
            (row.cast(DType::F32), Defect::Shape, shape),
            (values.cast(DType::F32), Defect::DType, dtype),
        ] {
            let verdict = judge(Some(&got), expect(&name, &values), CLOSE, GOLDEN);
            assert_fails(&verdict, defect, message);
        }
    }

    #[test]
    fn one_element_beyond_its_tolerance_fails() {
        let expected = [1.0, 2.0, 3.0];
        for origin in [GOLDEN, Origin::Given] {
            let judge = |got: [f64; 3]| judge_values(&got, &expected, CLOSE, origin);
            assert_eq!(judge([1.05, 2.0, 2.95]).status, TensorStatus::Pass);

            let off = judge([1.0, 2.2, 3.0]);
            assert_fails(&off, Defect::Values, "1 of 3 elements is wrong");
            assert_eq!(off.worst[0].index, [1]);

            let special = judge([f64::NAN, 2.2, 3.0]);
            assert_fails(&special, Defect::Special, "2 of 3 elements are wrong");
            assert_eq!(special.max_abs, Figure(f64::INFINITY));
        }
    }

    #[test]
    fn an_empty_tensor_passes() {
        let verdict = judge_values(&[], &[], CLOSE, GOLDEN);
        assert_eq!(verdict.status, TensorStatus::Pass);
    }

    #[test]
    fn a_tensor_in_which_no_element_has_a_verdict_is_unchecked() {
        let name = TensorName::output("y");
        let values = vector(&[1.0, 2.0]);
        let mut expected = expect(&name, &values);
        expected.bound = Bound {
            traits: BoundParams {
                floor: f64::INFINITY,
                ..BoundParams::default()
            },
            ..Bound::default()
        };
        let rule = Rule::Auto(Precision::default());
        let verdict = judge(Some(&values), expected, rule, GOLDEN);
        assert_eq!(verdict.status, TensorStatus::Unchecked);
        assert_eq!(verdict.message.as_deref(), Some(NO_VERDICT));
        assert_eq!(verdict.unjudged, 2);
    }

    #[test]
    fn another_right_answer_at_a_kink_passes_and_is_counted() {
        let name = TensorName::gradient("x");
        let values = vector(&[0.0, 1.0, 0.0]);
        let got = vector(&[0.5, 1.0, 1.0]);
        let mut check =
            TensorCheck::new(Some(got.view()), expect(&name, &values), CLOSE, GOLDEN).unwrap();
        check.accept_at_kinks(vec![(2, 1.0), (0, 0.5)]);
        let verdict = check.verdict();
        assert_eq!(verdict.status, TensorStatus::Pass);
        assert_eq!(verdict.at_kinks, 2);
    }

    #[test]
    fn ascend_lets_a_share_of_the_elements_through_but_no_nan() {
        let expected = [1.0; 10];
        for origin in [GOLDEN, Origin::Given] {
            let judge = |wrong: &[f64]| {
                let mut got = expected;
                got[..wrong.len()].copy_from_slice(wrong);
                judge_values(&got, &expected, ASCEND, origin)
            };
            let one = judge(&[9.0]);
            assert_eq!(one.status, TensorStatus::Pass);
            assert_eq!(one.mismatched, 1);

            let two = judge(&[9.0, 9.0]);
            assert_fails(&two, Defect::Values, "2 of 10 elements are wrong");

            let nan = judge(&[f64::NAN]);
            assert_fails(&nan, Defect::Special, "1 of 10 elements is wrong");
        }
    }

    #[test]
    fn ascend_counts_absolute_and_relative_errors_apart() {
        // The first two errors are large only absolutely, and the next two only relatively.
        let expected = [100.0, 100.0, 0.01, 0.01, 1.0];
        let mut got = [101.0, 101.0, 0.02, 0.02, 1.0];
        for origin in [GOLDEN, Origin::Given] {
            let verdict = judge_values(&got, &expected, ASCEND, origin);
            assert_fails(&verdict, Defect::Values, "2 of 5 elements are wrong");
            assert_eq!(verdict.mismatched, 0);

            let absolute_only = judge_values(&got[..2], &expected[..2], ASCEND, origin);
            assert_eq!(absolute_only.status, TensorStatus::Pass);
        }

        got[4] = 9.0;
        let golden = judge_values(&got, &expected, ASCEND, GOLDEN);
        assert_fails(&golden, Defect::Values, "1 of 5 elements is wrong");
        let given = judge_values(&got, &expected, ASCEND, Origin::Given);
        assert_fails(&given, Defect::Values, "3 of 5 elements are wrong");
    }
}
