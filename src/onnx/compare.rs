//! The verdicts on one output, which may be a sequence or an optional.

use super::case::Tolerance;
use super::element::Element;
use super::value::{Array, Value};
use crate::base::words::{count, grouped};
use crate::case::Rule;
use crate::judge::{self, Defect, Judged, TensorStatus, Verdict};
use crate::outcome::{Outcome, WarningKind};
use crate::tensor::{DType, Tensor, TensorName, View, numel, shape};

/// The least relative tolerance that the official runner gives bfloat16: two of its ulps.
const BFLOAT16_RTOL: f64 = 1.0 / 64.0;
const STRINGS_SHOWN: usize = 3;

pub struct Comparison<'a> {
    pub tolerance: Tolerance,
    /// The user's rule for a tensor, in place of the case's own tolerance.
    pub rule: &'a dyn Fn(&str, DType) -> Option<Rule>,
    /// Whether the model is a network with weights, which a constant output says little about.
    pub network: bool,
}

fn kind(value: &Value) -> String {
    match value {
        Value::None => "empty".into(),
        Value::Tensor(_) => "a tensor".into(),
        Value::Sequence(items) => format!("a sequence of {}", grouped(items.len())),
    }
}

fn exact(name: &str, dtype: &str) -> Verdict {
    let (name, dtype, tolerance) = (TensorName::output(name), dtype.into(), "exact".into());
    Verdict {
        name,
        dtype,
        tolerance,
        status: TensorStatus::Pass,
        ..Verdict::default()
    }
}

impl Comparison<'_> {
    /// Adds at least one verdict to `outcome`.
    pub fn judge(&self, name: &str, got: &Value, expected: &Value, outcome: &mut Outcome) {
        match (got, expected) {
            (Value::Tensor(got), Value::Tensor(expected)) => {
                let Judged { verdict, weak, .. } = self.tensor(name, got, expected);
                weak.into_iter()
                    .for_each(|why| outcome.warn(WarningKind::Weak, Some(name), why));
                outcome.tensors.push(verdict);
            }
            (Value::None, Value::None) => outcome.tensors.push(exact(name, "optional")),
            (Value::Sequence(got), Value::Sequence(expected)) if got.len() == expected.len() => {
                outcome
                    .tensors
                    .extend(got.is_empty().then(|| exact(name, "sequence")));
                for (index, (got, expected)) in got.iter().zip(expected).enumerate() {
                    self.judge(&format!("{name}.{index}"), got, expected, outcome);
                }
            }
            _ => {
                let message = format!("it is {}, and should be {}", kind(got), kind(expected));
                outcome.tensors.push(Verdict::broken(
                    &TensorName::output(name),
                    Defect::Shape,
                    message,
                ));
            }
        }
    }

    fn tensor(&self, name: &str, got: &Array, expected: &Array) -> Judged {
        let plain = |verdict| Judged {
            verdict,
            weak: None,
            outliers: None,
        };
        let dtype = expected.element.name();
        let mut judged = if got.shape != expected.shape {
            let message = format!(
                "its shape is {:?}, and should be {:?}",
                got.shape, expected.shape
            );
            plain(Verdict::broken(
                &TensorName::output(name),
                Defect::Shape,
                message,
            ))
        } else if got.element != expected.element {
            let message = format!("its dtype is {}, and should be {dtype}", got.element.name());
            plain(Verdict::broken(
                &TensorName::output(name),
                Defect::DType,
                message,
            ))
        } else if let Some((got, expected)) = numbers(got).zip(numbers(expected)) {
            self.numbers(name, got.view(), expected.view())
        } else {
            plain(strings(name, got, expected))
        };
        let verdict = &mut judged.verdict;
        (verdict.dtype, verdict.shape, verdict.elements) =
            (dtype.into(), expected.shape.clone(), numel(&expected.shape));
        judged
    }

    fn numbers(&self, name: &str, got: View, expected: View) -> Judged {
        let Tolerance { rtol, atol } = self.tolerance;
        let own = match expected.dtype {
            DType::BF16 => Rule::Close {
                rtol: rtol.max(BFLOAT16_RTOL),
                atol,
            },
            dtype if dtype.is_float() => Rule::Close { rtol, atol },
            // Under `rtol`, as upstream has it, an index of 1,001 would pass for 1,000.
            dtype if atol >= 1.0 && dtype != DType::Bool => Rule::Close { rtol: 0.0, atol },
            _ => Rule::Exact,
        };
        let rule = (self.rule)(name, expected.dtype).unwrap_or(own);
        let mut judged = judge::given(&TensorName::output(name), got, expected, rule);
        let constant = || (1..expected.len()).all(|i| expected.raw(i, 1) == expected.raw(0, 1));
        if self.network && expected.len() > 1 && constant() {
            judged.weak = Some(
                "every expected value is the same, so this shows that the model runs, and little \
                 about what it computes"
                    .into(),
            );
        }
        judged
    }
}

/// The same values in a dtype that the judge reads. A complex number becomes its two parts.
fn numbers(
    Array {
        element,
        shape,
        bytes,
    }: &Array,
) -> Option<Tensor> {
    match *element {
        Element::Plain(dtype) => Some(
            View {
                dtype,
                shape,
                bytes,
            }
            .to_tensor(),
        ),
        Element::Complex(dtype) => Some(
            View {
                dtype,
                shape: &[&shape[..], &[2]].concat(),
                bytes,
            }
            .to_tensor(),
        ),
        Element::Small(small) => {
            let values = bytes.iter().map(|&byte| small.decode(byte)).collect();
            Some(Tensor::from_values(shape, values).cast(small.wider()))
        }
        Element::String => None,
    }
}

fn strings(name: &str, got: &Array, expected: &Array) -> Verdict {
    let pairs = got
        .strings()
        .into_iter()
        .zip(expected.strings())
        .enumerate();
    let wrong: Vec<_> = pairs
        .filter(|(_, (got, expected))| got != expected)
        .collect();
    if wrong.is_empty() {
        return exact(name, "string");
    }
    let describe = |&(index, (got, right)): &(usize, (&[u8], &[u8]))| {
        let (got, right) = (String::from_utf8_lossy(got), String::from_utf8_lossy(right));
        let index = shape::coordinates(index, &expected.shape);
        format!("{index:?} is {got:?}, and should be {right:?}")
    };
    let (all, verb) = (
        numel(&expected.shape),
        if wrong.len() == 1 { "is" } else { "are" },
    );
    let message = format!(
        "{} of {} {verb} wrong",
        grouped(wrong.len()),
        count(all, "string")
    );
    Verdict {
        tolerance: "exact".into(),
        mismatched: wrong.len(),
        diagnosis: wrong.iter().take(STRINGS_SHOWN).map(describe).collect(),
        ..Verdict::broken(&TensorName::output(name), Defect::Values, message)
    }
}
