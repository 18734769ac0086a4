//! Holds a reference's gradients against finite differences of its own forward pass.
//!
//! One small step along a random direction clears nearly every reference. Where it does not, the
//! cause may be a kink or rounding. So the test moves to a nearby point, which is off any kink, and
//! reports a disagreement only if central differences have converged there.

use super::reference::StepReference;
use crate::base::words::short;
use crate::ops::Call;
use crate::ops::bound::{Results, Tensors};
use crate::protocol::{CallError, CallErrorKind};
use crate::tensor::dtype::pow2;
use crate::tensor::generate::Stream;
use crate::tensor::{Tensor, TensorName};

// Steps and the jitter are relative to each element, so zeros stay where they are.
const QUICK_STEP: f64 = pow2(-24);
/// How far the nearby point may be.
const JITTER: f64 = pow2(-15);
/// The share of the derivative's usual size by which the two slopes may differ.
const AGREEMENT: f64 = 0.003;
/// Central differences have converged if they drift by no more than this share of their size.
const CONVERGENCE: f64 = 0.05;

/// Two steps for central differences, and the roundoff of the references that they suit.
struct StepSizes {
    coarse: f64,
    fine: f64,
    roundoff: f64,
}

const FLOAT64_STEPS: StepSizes = StepSizes {
    coarse: pow2(-25),
    fine: pow2(-27),
    roundoff: pow2(-53),
};

/// These are for a reference that casts to float32 inside.
const FLOAT32_STEPS: StepSizes = StepSizes {
    coarse: pow2(-8),
    fine: pow2(-10),
    roundoff: pow2(-24),
};

/// Says how a gradient in `results` disagrees with the forward pass, if one does.
pub fn run(
    reference: &mut StepReference,
    call: &Call,
    inputs: &Tensors,
    upstream: &Tensor,
    results: &Results,
) -> Result<Option<String>, CallError> {
    let output = reference.differentiated(&results.outputs);
    for (name, grad) in &results.grads {
        let mut check = GradientCheck {
            reference,
            call,
            inputs: inputs.clone(),
            name,
            upstream,
        };
        if let Some(disagreement) = within_domain(check.run(&output, grad))?.flatten() {
            return Ok(Some(disagreement.describe(name)));
        }
    }
    Ok(None)
}

/// `None` if the reference refused a step. It may have left the op's domain, which says nothing
/// about the gradient.
fn within_domain<T>(result: Result<T, CallError>) -> Result<Option<T>, CallError> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(CallError {
            kind: CallErrorKind::Error | CallErrorKind::Unsupported,
            ..
        }) => Ok(None),
        Err(error) => Err(error),
    }
}

/// A sum, and the size that it would usually have if its terms had random signs.
#[derive(Clone, Copy)]
struct Total {
    sum: f64,
    size: f64,
}

impl Total {
    fn of(terms: impl IntoIterator<Item = f64>) -> Self {
        let mut sum = 0.0;
        let mut squares: f64 = 0.0;
        for term in terms {
            sum += term;
            squares += term * term;
        }
        Self {
            sum,
            size: squares.sqrt(),
        }
    }

    fn of_differences(a: &[f64], b: &[f64]) -> Self {
        Self::of(a.iter().zip(b).map(|(a, b)| a - b))
    }

    /// It is false where anything is not finite, since nothing can be concluded then.
    fn differs_from(self, other: Self, noise: f64) -> bool {
        (self.sum - other.sum).abs() > AGREEMENT * (self.size + other.size) + noise + 1e-150
    }
}

/// The two slopes along the direction.
struct Disagreement {
    /// By finite differences.
    measured: Total,
    /// By the gradient.
    claimed: Total,
}

impl Disagreement {
    fn describe(&self, input: &str) -> String {
        format!(
            "the reference disagrees with itself on {}: along one direction its forward \
             pass has the slope {}, and its backward pass gives {}. If it stops or replaces a \
             gradient on purpose, write `grad: {{self_check: false}}`",
            TensorName::gradient(input),
            short(self.measured.sum, 4),
            short(self.claimed.sum, 4),
        )
    }
}

/// A slope by central differences.
struct Measurement {
    slope: Total,
    /// How much the slope changes with the step, or with the side.
    drift: Total,
    /// What rounding may have added to it.
    noise: f64,
}

impl Measurement {
    fn has_converged(&self) -> bool {
        self.drift.size <= CONVERGENCE * self.slope.size
    }

    /// Whether neither rounding nor the drift explains the difference from `claimed`.
    fn contradicts(&self, claimed: Total) -> bool {
        let allowance = self.noise + 10.0 * (self.drift.size + self.drift.sum.abs());
        claimed.differs_from(self.slope, allowance)
    }
}

/// The check of the gradient of one input.
struct GradientCheck<'a, 'r> {
    reference: &'a mut StepReference<'r>,
    call: &'a Call,
    /// A copy of the inputs, in which the one that is checked moves about.
    inputs: Tensors,
    name: &'a str,
    upstream: &'a Tensor,
}

impl GradientCheck<'_, '_> {
    fn run(&mut self, output: &Tensor, grad: &Tensor) -> Result<Option<Disagreement>, CallError> {
        let x = self.inputs[self.name].clone();
        let claimed = self.claimed_slope(&x, grad);
        // At the edge of the domain, the nearby point may still be inside it.
        if let Some(moved) = within_domain(self.output_at(&x, QUICK_STEP))? {
            let measured = Total::of(self.slopes(&moved, output, QUICK_STEP));
            let noise = self.noise(output, &[]) * FLOAT64_STEPS.roundoff / QUICK_STEP;
            if !claimed.differs_from(measured, noise) {
                return Ok(None);
            }
        }
        let jitter = Stream::new(1, self.name);
        let nearby = x.map(|i, x| x * (1.0 - JITTER * jitter.fraction(i)));
        self.run_carefully(&nearby)
    }

    /// Compares the gradient at `x` with central differences.
    fn run_carefully(&mut self, x: &Tensor) -> Result<Option<Disagreement>, CallError> {
        self.inputs[self.name] = x.clone();
        let upstream = Some(self.upstream);
        let results = self.reference.run(self.call, &self.inputs, upstream)?;
        let output = self.reference.differentiated(&results.outputs);
        let claimed = self.claimed_slope(x, &results.grads[self.name]);
        // Terms as large as the input may cancel on the way to an output that is tiny.
        let noise = self.noise(&output, &x.values());

        let small = self.measure(x, &output, &FLOAT64_STEPS, noise)?;
        if !claimed.differs_from(small.slope, small.noise) {
            return Ok(None);
        }
        let large = within_domain(self.measure(x, &output, &FLOAT32_STEPS, noise))?;
        let contradicting = large.filter(|large| large.contradicts(claimed));

        let measured = if small.contradicts(claimed) && small.has_converged() {
            // Small steps that moved nothing may have been swallowed by a cast.
            if small.slope.size == 0.0 && contradicting.is_none() {
                return Ok(None);
            }
            small.slope
        } else if let Some(large) = contradicting
            && large.has_converged()
        {
            large.slope
        } else {
            return Ok(None);
        };
        Ok(Some(Disagreement { measured, claimed }))
    }

    /// `output` is that at `x`, and `noise` is per unit of roundoff.
    fn measure(
        &mut self,
        x: &Tensor,
        output: &Tensor,
        steps: &StepSizes,
        noise: f64,
    ) -> Result<Measurement, CallError> {
        let coarse = {
            let ahead = self.output_at(x, steps.coarse)?;
            let behind = self.output_at(x, -steps.coarse)?;
            self.slopes(&ahead, &behind, 2.0 * steps.coarse)
        };
        let ahead = self.output_at(x, steps.fine)?;
        let behind = self.output_at(x, -steps.fine)?;
        let fine = self.slopes(&ahead, &behind, 2.0 * steps.fine);
        let one_sided = self.slopes(&ahead, output, steps.fine);

        // Across a crowd of ties, central differences agree at any step, but the sides do not.
        let by_step = Total::of_differences(&coarse, &fine);
        let by_side = Total::of_differences(&one_sided, &fine);
        let drift = if by_side.size > by_step.size {
            by_side
        } else {
            by_step
        };
        Ok(Measurement {
            slope: Total::of(fine),
            drift,
            noise: noise * steps.roundoff / steps.fine,
        })
    }

    /// The random direction, as a function of an element's index and value.
    fn direction(&self) -> impl Fn(usize, f64) -> f64 + Sync + use<> {
        let stream = Stream::new(0, self.name);
        move |i, x| {
            if x.is_finite() {
                x * stream.signed(i)
            } else {
                0.0
            }
        }
    }

    /// The slope along the direction, according to the gradient.
    fn claimed_slope(&self, x: &Tensor, grad: &Tensor) -> Total {
        let direction = self.direction();
        let x = x.values();
        let grad = grad.values();
        let pairs = x.iter().zip(&*grad).enumerate();
        Total::of(pairs.map(|(i, (&x, g))| g * direction(i, x)))
    }

    /// The output after a step from `x` along the direction.
    fn output_at(&mut self, x: &Tensor, step: f64) -> Result<Tensor, CallError> {
        let direction = self.direction();
        self.inputs[self.name] = x.map(|i, x| x + step * direction(i, x));
        let outputs = self.reference.run(self.call, &self.inputs, None)?.outputs;
        Ok(self.reference.differentiated(&outputs).into_owned())
    }

    /// Each output element's part in the slope.
    fn slopes(&self, ahead: &Tensor, behind: &Tensor, step: f64) -> Vec<f64> {
        let ahead = ahead.values();
        let behind = behind.values();
        let upstream = self.upstream.values();
        let triples = ahead.iter().zip(&*behind).zip(&*upstream);
        triples.map(|((a, b), g)| g * (a - b) / step).collect()
    }

    /// What rounding the output does to the weighted sum, per unit of roundoff.
    fn noise(&self, output: &Tensor, inputs: &[f64]) -> f64 {
        let upstream = self.upstream.values();
        let output = output.values();
        let count = upstream.len().max(1) as f64;
        let typical_weight = Total::of(upstream.iter().copied()).size / count.sqrt();
        let weighted_output = Total::of(output.iter().zip(&*upstream).map(|(y, g)| y * g));
        16.0 * weighted_output.size + typical_weight * Total::of(inputs.iter().copied()).size
    }
}
