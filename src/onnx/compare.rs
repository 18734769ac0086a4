//! What ONNX adds to the judge: sequences, optionals, strings and its own tolerances.

use super::case::Tolerance;
use super::value::{Array, Value};
use crate::base::words::{count, grouped};
use crate::case::Rule;
use crate::judge::{self, Defect, Judged, TensorStatus, Verdict};
use crate::outcome::{Outcome, WarningKind};
use crate::tensor::dtype::Encoding;
use crate::tensor::{DType, Tensor, TensorName, View, numel, shape};

/// The least relative tolerance that the official runner gives bfloat16: two of its ulps.
const BFLOAT16_RTOL: f64 = 1.0 / 64.0;
/// The number of wrong strings that a diagnosis shows.
const STRINGS_SHOWN: usize = 3;
const CONSTANT_OUTPUT: &str = "every expected value is the same, so this shows that the model \
                               runs, and little about what it computes";

/// The user's rule for the tensor of this name and dtype, in place of the case's own tolerance.
pub type UserRule<'a> = dyn Fn(&str, DType) -> Option<Rule> + 'a;

/// How the outputs of one data set are judged.
pub struct Comparison<'a> {
    pub tolerance: Tolerance,
    pub rule: &'a UserRule<'a>,
    /// Whether the model is a network with weights, which a constant output says little about.
    pub is_network: bool,
    /// The name of the data set, if the case has several.
    pub data_set: Option<&'a str>,
}

impl Comparison<'_> {
    /// The name that tells a tensor of this data set from those of others.
    pub fn scoped(&self, name: TensorName) -> TensorName {
        match self.data_set {
            Some(data_set) => name.within(data_set),
            None => name,
        }
    }

    /// Adds at least one verdict on `output` to `outcome`. A sequence gets one for each item.
    pub fn judge(&self, output: &str, got: &Value, expected: &Value, outcome: &mut Outcome) {
        let name = self.scoped(TensorName::output(output));
        match (got, expected) {
            (Value::Tensor(got), Value::Tensor(expected)) => {
                let judged = self.tensor(&name, got, expected);
                if let Some(why) = judged.weak {
                    outcome.warn(WarningKind::Weak, Some(name.as_str()), why);
                }
                outcome.tensors.push(judged.verdict);
            }
            (Value::None, Value::None) => outcome.tensors.push(exact_match(&name, "optional")),
            (Value::Sequence(got), Value::Sequence(expected)) if got.len() == expected.len() => {
                if got.is_empty() {
                    outcome.tensors.push(exact_match(&name, "sequence"));
                }
                for (index, (got, expected)) in got.iter().zip(expected).enumerate() {
                    self.judge(&format!("{output}.{index}"), got, expected, outcome);
                }
            }
            _ => {
                let message = format!("it is {}, and should be {}", kind(got), kind(expected));
                let verdict = Verdict::broken(&name, Defect::Shape, message);
                outcome.tensors.push(verdict);
            }
        }
    }

    fn tensor(&self, name: &TensorName, got: &Array, expected: &Array) -> Judged {
        if got.shape != expected.shape || got.dtype != expected.dtype {
            // The judge says which of them is wrong, and reads no element.
            return judge::given(name, got.view(), expected.view(), Rule::Exact);
        }
        let mut judged = if expected.dtype == DType::String {
            strings(name, got, expected).into()
        } else {
            self.numbers(name, as_numbers(got).view(), as_numbers(expected).view())
        };
        // The report describes the tensor as the model has it, and not as it was compared.
        judged.verdict.dtype = expected.dtype.name().into();
        judged.verdict.shape.clone_from(&expected.shape);
        judged.verdict.elements = numel(&expected.shape);
        judged
    }

    fn numbers(&self, name: &TensorName, got: View, expected: View) -> Judged {
        let rule = (self.rule)(name.as_str(), expected.dtype);
        let rule = rule.unwrap_or_else(|| case_rule(self.tolerance, expected.dtype));
        let mut judged = judge::given(name, got, expected, rule);
        if self.is_network && expected.len() > 1 && is_constant(expected) {
            judged.weak = Some(CONSTANT_OUTPUT.into());
        }
        judged
    }
}

/// The rule that a case's own tolerance sets for a tensor of this dtype.
fn case_rule(tolerance: Tolerance, dtype: DType) -> Rule {
    let Tolerance { rtol, atol } = tolerance;
    if dtype == DType::BF16 {
        let rtol = rtol.max(BFLOAT16_RTOL);
        Rule::Close { rtol, atol }
    } else if dtype.is_float() {
        Rule::Close { rtol, atol }
    } else if atol >= 1.0 && dtype != DType::Bool {
        // Under `rtol`, as upstream has it, an index of 1,001 would pass for 1,000.
        Rule::Close { rtol: 0.0, atol }
    } else {
        Rule::Exact
    }
}

fn is_constant(tensor: View) -> bool {
    (1..tensor.len()).all(|index| tensor.raw(index, 1) == tensor.raw(0, 1))
}

fn kind(value: &Value) -> String {
    match value {
        Value::None => "empty".into(),
        Value::Tensor(_) => "a tensor".into(),
        Value::Sequence(items) => format!("a sequence of {}", grouped(items.len())),
    }
}

/// The pass of something that holds no numbers. The report shows `kind` as its dtype.
fn exact_match(name: &TensorName, kind: &str) -> Verdict {
    Verdict {
        name: name.clone(),
        dtype: kind.into(),
        tolerance: "exact".into(),
        status: TensorStatus::Pass,
        ..Verdict::default()
    }
}

/// The same values in a dtype that the rules know. A complex number becomes its two parts. The other
/// dtypes that only ONNX has are so small that float32 or int8 holds them exactly.
fn as_numbers(array: &Array) -> Tensor {
    let view = array.view();
    if let Encoding::Complex(part) = array.dtype.encoding() {
        let shape = [view.shape, &[2]].concat();
        let parts = View {
            dtype: part,
            shape: &shape,
            ..view
        };
        return parts.to_tensor();
    }
    let tensor = view.to_tensor();
    let is_usual = array.dtype.size() > 1
        || matches!(
            array.dtype,
            DType::F8E4M3 | DType::F8E5M2 | DType::I8 | DType::U8 | DType::Bool
        );
    if is_usual {
        tensor
    } else if array.dtype.is_float() {
        tensor.cast(DType::F32)
    } else {
        tensor.cast(DType::I8)
    }
}

/// The verdict on two tensors of strings with the same shape.
fn strings(name: &TensorName, got: &Array, expected: &Array) -> Verdict {
    let mut wrong = 0;
    let mut diagnosis = Vec::new();
    let pairs = got.strings().into_iter().zip(expected.strings());
    for (index, (got, right)) in pairs.enumerate() {
        if got == right {
            continue;
        }
        wrong += 1;
        if diagnosis.len() < STRINGS_SHOWN {
            let at = shape::coordinates(index, &expected.shape);
            let got = String::from_utf8_lossy(got);
            let right = String::from_utf8_lossy(right);
            diagnosis.push(format!("{at:?} is {got:?}, and should be {right:?}"));
        }
    }
    if wrong == 0 {
        return exact_match(name, "string");
    }
    let all = count(numel(&expected.shape), "string");
    let verb = if wrong == 1 { "is" } else { "are" };
    let message = format!("{} of {all} {verb} wrong", grouped(wrong));
    Verdict {
        tolerance: "exact".into(),
        mismatched: wrong,
        diagnosis,
        ..Verdict::broken(name, Defect::Values, message)
    }
}
