//! The verdict on one tensor.

mod block;
mod diagnose;
mod expected;
mod explain;
mod given;
mod picture;
mod scan;
mod tally;
mod verdict;
mod whole;

pub use expected::Expected;
pub use given::{given, peer_error};
use scan::{Gauge, Max, Scan, Sum};
pub use verdict::{Defect, Element, Figure, TensorStatus, Verdict};

use crate::base::words::{count, grouped, short};
use crate::case::{Case, Rule};
use crate::ops::bound::Tensors;
use crate::ops::kinks::{Accepted, Query};
use crate::tensor::{Source, Tensor, View, shape};

/// Under `ascend`, an element that is this many times over its tolerance is worth a warning.
const OUTLIER: f64 = 10.0;

/// What the tensors of one call have in common.
pub struct Judge<'a> {
    pub case: &'a Case,
    pub outputs: &'a [Option<View<'a>>],
    pub grads: &'a [(&'a str, View<'a>)],
    pub upstream: Option<&'a Source>,
    /// Look for the pattern and the cause of a failure.
    pub explain: bool,
    pub pictures: bool,
}

/// One tensor, whose shape and dtype are right.
struct TensorCheck<'a> {
    case: &'a Case,
    got: View<'a>,
    expected: Expected<'a>,
    rule: Rule,
}

pub struct Judged {
    pub verdict: Verdict,
    /// Why the check could not have failed.
    pub weak: Option<String>,
    /// Gross errors that the rule lets through.
    pub outliers: Option<String>,
}

impl Judge<'_> {
    pub fn judge(&self, got: Option<View>, expected: Expected) -> Judged {
        let Expected {
            name,
            dtype,
            values,
            ..
        } = expected;
        let rule = self
            .case
            .terms
            .tolerances
            .of(name, dtype, self.case.terms.precision);
        let broken = |defect, message| Judged {
            verdict: Verdict::broken(name, defect, message),
            weak: None,
            outliers: None,
        };
        let mut judged = match got {
            None if name.starts_with("grad.") => {
                broken(Defect::Missing, "the kernel gave no gradient".into())
            }
            None => broken(Defect::Missing, "the kernel did not return it".into()),
            Some(got) if got.shape != values.shape => broken(
                Defect::Shape,
                format!(
                    "its shape is {:?}, and should be {:?}",
                    got.shape, values.shape
                ),
            ),
            Some(got) if got.dtype != dtype => broken(
                Defect::DType,
                format!("its dtype is {}, and should be {dtype}", got.dtype),
            ),
            Some(got) => self.weigh(&TensorCheck {
                case: self.case,
                got,
                expected,
                rule,
            }),
        };
        let exact = matches!(Gauge::new(rule, &expected), Gauge::Auto(formula) if formula.is_exact() || !dtype.is_float());
        let verdict = &mut judged.verdict;
        verdict.tolerance = if exact {
            "auto (exact)".into()
        } else {
            rule.label(dtype)
        };
        let traits = expected.bound.traits;
        verdict.inferred_reduction = (traits.inferred
            && matches!(rule, Rule::Auto(own) if own.reduction.is_none()))
        .then_some(traits.length);
        (verdict.dtype, verdict.shape, verdict.elements) =
            (dtype.name().into(), values.shape.to_vec(), values.len());
        judged
    }

    fn weigh(&self, trial: &TensorCheck) -> Judged {
        let (TensorCheck { got, expected, .. }, len) = (trial, trial.got.len());
        let gauge = Gauge::new(trial.rule, expected);
        let mut scan = Scan::of(*got, expected, gauge, &[]);
        let before = scan.mismatched;
        let mut accepted = if before > 0 {
            self.at_kinks(trial, &scan)
        } else {
            Accepted::default()
        };
        if !accepted.values.is_empty() {
            accepted.values.sort_by_key(|value| value.0);
            scan = Scan::of(*got, expected, gauge, &accepted.values);
        }

        let distinct = whole::distinct(expected);
        let whole = whole::tests(&scan, distinct);
        let too_many =
            |counts: [usize; 2], prec: f64| counts.iter().all(|&n| n as f64 > len as f64 * prec);
        let (elementwise, catch_zeros, catch_half) = match gauge {
            Gauge::Ascend { prec, .. } => {
                let [own, zeros, half] = scan.ascend.map(|counts| too_many(counts, prec));
                (own || scan.wrong_nan > 0, zeros, half)
            }
            _ => {
                let half = scan.sum(Sum::CatchHalf) > 0.0
                    || whole.as_ref().is_some_and(|tests| tests.catch_half);
                (
                    scan.mismatched > 0,
                    half || scan.sum(Sum::CatchZeros) > 0.0,
                    half,
                )
            }
        };
        let message = match &whole {
            _ if elementwise => {
                let number = if scan.mismatched > 0 {
                    scan.mismatched
                } else {
                    scan.ascend[0][0].min(scan.ascend[0][1])
                };
                let verb = if number == 1 { "is" } else { "are" };
                Some(format!(
                    "{} of {} {verb} wrong",
                    grouped(number),
                    count(len, "element")
                ))
            }
            Some(tests) if tests.shares.rms.0 > 1.0 => Some(format!(
                "each element is within its bound, but their RMS error is {} times what rounding explains",
                short(tests.shares.rms.0, 3)
            )),
            Some(tests) if tests.shares.bias.0 > 1.0 => Some(format!(
                "each element is within its bound, but the errors lean {} zero, {} times as far as rounding explains",
                if tests.outward { "away from" } else { "toward" },
                short(tests.shares.bias.0, 3)
            )),
            _ => None,
        };

        let spread = trial
            .case
            .inputs
            .values()
            .any(|input| input.source.shape == got.shape);
        let mut verdict = figures(*got, expected, &scan, spread, distinct);
        verdict.at_kinks = before.saturating_sub(scan.mismatched);
        verdict.whole = whole.map(|tests| tests.shares);
        let (mut weak, mut outliers) = (None, None);
        if message.is_some() {
            let defect = if scan.wrong_special > 0 {
                Defect::Special
            } else {
                Defect::Values
            };
            (verdict.status, verdict.defect, verdict.message) =
                (TensorStatus::Fail, Some(defect), message);
            verdict.picture = self
                .pictures
                .then(|| picture::draw(*got, expected, gauge, &accepted.values));
            if self.explain {
                verdict.diagnosis = self.diagnose(trial, &scan, accepted);
            }
        } else if len > 0 && scan.unjudged == len {
            let why =
                "no element has a verdict: the result is undefined, or a sound kernel may overflow";
            (verdict.message, weak) = (
                Some(why.into()),
                Some(format!("{why}. Choose milder inputs")),
            );
        } else {
            verdict.status = TensorStatus::Pass;
            let decisive = catch_half || scan.right_special > 0 || len == 0;
            weak = (!decisive).then(|| explain::weakness(trial, &scan, !catch_zeros));
            outliers = scan.worst.first().filter(|miss| miss.used > OUTLIER).map(|miss| {
                let (got, expected) = (short(miss.got, 4), short(miss.expected, 4));
                let outliers = count(scan.mismatched, "outlier");
                format!("the ascend rule lets {outliers} through, the worst being {got} for {expected}. `tolerance: auto` lets none")
            });
        }
        Judged {
            verdict,
            weak,
            outliers,
        }
    }

    fn input(&self, name: &str) -> Option<Tensor> {
        let tensor = self.case.inputs.get(name)?.source.tensor();
        self.case
            .without_dropped_nans(self.case.call(), Tensors::from([(name.into(), tensor)]))
            .swap_remove(name)
    }

    /// A chain is kept off its kinks, so only a single op is asked.
    fn at_kinks(&self, trial: &TensorCheck, scan: &Scan) -> Accepted {
        let (case, call) = (self.case, self.case.call());
        let kinks = call
            .op
            .and_then(|op| op.kinks)
            .filter(|_| case.steps.len() == 1 && !case.terms.strict_kinks);
        let Some(kinks) = kinks else {
            return Accepted::default();
        };
        // An op may read the kernel's other results, which must then be of the right size.
        let shapes = case.outputs.iter().flatten().map(|output| &output.shape);
        let outputs = shapes.enumerate().map(|(i, shape)| {
            self.outputs
                .get(i)
                .copied()
                .flatten()
                .filter(|view| view.shape == shape)
        });
        let fits = |(name, view): &(&str, View)| view.shape == case.inputs[*name].source.shape;
        kinks(&Query {
            call,
            tensor: trial.expected.name,
            got: trial.got,
            wrong: &scan.wrong().collect::<Vec<_>>(),
            outputs: &outputs.collect::<Vec<_>>(),
            grads: &self.grads.iter().copied().filter(fits).collect::<Vec<_>>(),
            make: &|name| {
                name.map_or_else(
                    || self.upstream.map(Source::tensor),
                    |name| self.input(name),
                )
            },
        })
    }

    fn diagnose(&self, trial: &TensorCheck, scan: &Scan, accepted: Accepted) -> Vec<String> {
        let name = trial
            .expected
            .name
            .strip_prefix("grad.")
            .unwrap_or(&self.case.call().first().name);
        let alike = self
            .case
            .inputs
            .get(name)
            .filter(|input| input.source.shape == trial.got.shape);
        let input = alike.map(|input| input.source.tensor());
        let buffer = trial
            .expected
            .name
            .strip_prefix("after.")
            .and_then(|name| self.case.inputs.get(name));
        let before = buffer.map(|buffer| buffer.source.tensor());
        let (got, expected) = (trial.got, trial.expected.values);
        let mut found = diagnose::DiagnosisInput {
            got,
            expected,
            scan,
            input,
            before,
        }
        .patterns();
        // Rounding has no pattern, so a declaration is no excuse for errors that have one.
        let gross = scan.max(Max::Absolute) > 0.05 * scan.max(Max::Expected) && !found.is_empty();
        let stalled =
            trial.expected.bound.coherence > 0.9 && trial.expected.bound.traits.length > 64;
        let declaration = explain::declaration(trial, scan, &accepted.values, !gross || stalled);
        found.extend(
            accepted
                .note
                .into_iter()
                .chain(explain::convention(trial, scan))
                .chain(declaration),
        );
        found
    }
}

/// With `spread`, the tensor has the shape of an input.
fn figures(got: View, expected: &Expected, scan: &Scan, spread: bool, distinct: f64) -> Verdict {
    let compared = (got.len() - scan.unjudged - scan.right_special).max(1) as f64;
    let or_infinite = |x: f64| {
        Figure(if scan.wrong_special > 0 {
            f64::INFINITY
        } else {
            x
        })
    };
    let element = |miss: &scan::Mismatch| Element {
        index: shape::coordinates(miss.index, got.shape),
        got: Figure(miss.got),
        expected: Figure(miss.expected),
        tolerance: Figure(miss.tolerance),
    };
    Verdict {
        name: expected.name.clone(),
        mismatched: scan.mismatched,
        unjudged: scan.unjudged,
        max_abs: or_infinite(scan.max(Max::Absolute)),
        max_rel: or_infinite(scan.max(Max::Relative)),
        mean_rel: or_infinite(scan.sum(Sum::Relative) / compared),
        rms: or_infinite((scan.sum(Sum::SquaredError) / compared).sqrt()),
        scale: Figure((scan.sum(Sum::SquaredExpected) / compared).sqrt()),
        independent: Figure(whole::independent(expected, scan, compared, spread).min(distinct)),
        used: or_infinite(scan.max(Max::Used)),
        worst: scan.worst.iter().map(element).collect(),
        ..Verdict::default()
    }
}
