//! Holds a reference's gradients against finite differences of its own forward pass.
//!
//! One small step along a random direction acquits nearly every reference. Where it does not, the
//! cause may be a kink or rounding, so the test moves to a nearby point, which is off any kink,
//! and convicts only on central differences that have converged.

use super::reference::Reference;
use crate::base::words::short;
use crate::ops::Call;
use crate::ops::bound::{Results, Tensors};
use crate::protocol::{CallError, CallErrorKind};
use crate::tensor::Tensor;
use crate::tensor::dtype::pow2;
use crate::tensor::generate::Stream;

/// Steps and the jitter are relative to each element, so zeros stay where they are.
const QUICK_STEP: f64 = pow2(-24);
const JITTER: f64 = pow2(-15);
/// Pairs of steps, with the roundoff that each is meant for: the second is for a reference that
/// casts to float32 inside.
const STEPS: [([f64; 2], f64); 2] = [
    ([pow2(-25), pow2(-27)], pow2(-53)),
    ([pow2(-8), pow2(-10)], pow2(-24)),
];
/// The share of the derivative's usual size by which the two may differ.
const AGREEMENT: f64 = 0.003;

/// How the gradient disagrees, if it does.
pub fn run(
    reference: &mut Reference,
    call: &Call,
    inputs: &Tensors,
    upstream: &Tensor,
    results: &Results,
) -> Result<Option<String>, CallError> {
    let output = reference.differentiated(&results.outputs);
    for (name, grad) in &results.grads {
        let mut test = Test {
            reference,
            call,
            inputs: inputs.clone(),
            name,
            upstream,
        };
        match test.run(&output, grad) {
            Ok(None) => {}
            // A step may leave the op's domain, which says nothing about the gradient.
            Err(CallError {
                kind: CallErrorKind::Error | CallErrorKind::Unsupported,
                ..
            }) => {}
            verdict => return verdict,
        }
    }
    Ok(None)
}

struct Test<'a, 'r> {
    reference: &'a mut Reference<'r>,
    call: &'a Call,
    inputs: Tensors,
    name: &'a str,
    upstream: &'a Tensor,
}

/// A sum, and the size that it would usually have if its terms had random signs.
#[derive(Clone, Copy)]
struct Total {
    sum: f64,
    size: f64,
}

fn total(terms: impl Iterator<Item = f64>) -> Total {
    let (sum, squares) = terms.fold((0.0, 0.0), |(sum, squares), x| (sum + x, squares + x * x));
    Total {
        sum,
        size: squares.sqrt(),
    }
}

impl Test<'_, '_> {
    fn run(&mut self, output: &Tensor, grad: &Tensor) -> Result<Option<String>, CallError> {
        let x = self.inputs[self.name].clone();
        let claimed = self.claimed(&x, grad);
        let moved = self.forward(&x, QUICK_STEP)?;
        let measured = total(self.slopes(&moved, output, QUICK_STEP).into_iter());
        if !differ(
            claimed,
            measured,
            self.noise(output, &[]) * pow2(-53) / QUICK_STEP,
        ) {
            return Ok(None);
        }

        let jitter = Stream::new(1, self.name);
        let x = x.map(|i, x| x * (1.0 - JITTER * jitter.fraction(i)));
        self.inputs[self.name] = x.clone();
        let results = self
            .reference
            .run(self.call, &self.inputs, Some(self.upstream))?;
        let output = self.reference.differentiated(&results.outputs);
        let (output, claimed) = (&*output, self.claimed(&x, &results.grads[self.name]));
        // Terms as large as the input may cancel on the way to an output that is tiny.
        let (noise, mut conviction) = (self.noise(output, &x.values()), None);
        for (steps, roundoff) in STEPS {
            let mut central = |step: f64| {
                let (ahead, behind) = (self.forward(&x, step)?, self.forward(&x, -step)?);
                Ok::<_, CallError>((
                    self.slopes(&ahead, &behind, 2.0 * step),
                    self.slopes(&ahead, output, step),
                ))
            };
            let ((coarse, _), (fine, one_sided)) = (central(steps[0])?, central(steps[1])?);
            // Across a crowd of ties, central differences agree at any step, but the sides do not.
            let from_fine = |other: &[f64]| total(other.iter().zip(&fine).map(|(a, b)| a - b));
            let (by_step, by_side) = (from_fine(&coarse), from_fine(&one_sided));
            let drift = if by_side.size > by_step.size {
                by_side
            } else {
                by_step
            };
            let measured = total(fine.into_iter());
            let noise = noise * roundoff / steps[1];
            if !differ(claimed, measured, noise) && roundoff < pow2(-24) {
                return Ok(None);
            }
            let converged = drift.size <= 0.05 * measured.size;
            match differ(
                claimed,
                measured,
                noise + 10.0 * (drift.size + drift.sum.abs()),
            ) {
                true if converged => drop(conviction.get_or_insert((measured, claimed))),
                // Fine steps that moved nothing may have been swallowed by a cast.
                false if conviction.is_some_and(|(fine, _): (Total, _)| fine.size == 0.0) => {
                    conviction = None
                }
                _ => {}
            }
        }
        Ok(conviction.map(|(measured, claimed)| {
            let (measured, claimed) = (short(measured.sum, 4), short(claimed.sum, 4));
            format!(
                "the reference disagrees with itself on grad.{}: along one direction its forward \
                 pass has the slope {measured}, and its backward pass gives {claimed}",
                self.name
            )
        }))
    }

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
    fn claimed(&self, x: &Tensor, grad: &Tensor) -> Total {
        let (x, grad, direction) = (x.values(), grad.values(), self.direction());
        total(
            x.iter()
                .zip(&*grad)
                .enumerate()
                .map(|(i, (&x, g))| g * direction(i, x)),
        )
    }

    fn forward(&mut self, x: &Tensor, step: f64) -> Result<Tensor, CallError> {
        let direction = self.direction();
        self.inputs[self.name] = x.map(|i, x| x + step * direction(i, x));
        let outputs = self.reference.run(self.call, &self.inputs, None)?.outputs;
        Ok(self.reference.differentiated(&outputs).into_owned())
    }

    /// Each output element's part in the slope.
    fn slopes(&self, ahead: &Tensor, behind: &Tensor, step: f64) -> Vec<f64> {
        let (ahead, behind, upstream) = (ahead.values(), behind.values(), self.upstream.values());
        ahead
            .iter()
            .zip(&*behind)
            .zip(&*upstream)
            .map(|((a, b), g)| g * (a - b) / step)
            .collect()
    }

    /// What rounding the output does to the weighted sum, per unit of roundoff.
    fn noise(&self, output: &Tensor, inputs: &[f64]) -> f64 {
        let upstream = self.upstream.values();
        let typical = total(upstream.iter().copied()).size / (upstream.len().max(1) as f64).sqrt();
        let own = total(output.values().iter().zip(&*upstream).map(|(y, g)| y * g)).size;
        16.0 * own + typical * total(inputs.iter().copied()).size
    }
}

/// False where anything is not finite, since nothing can be concluded then.
fn differ(a: Total, b: Total, noise: f64) -> bool {
    (a.sum - b.sum).abs() > AGREEMENT * (a.size + b.size) + noise + 1e-150
}
