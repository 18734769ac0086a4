//! The model of ops that are sums of products: convolutions, matrix products, average pools.
//!
//! Run on the sizes of its inputs, such an op gives the summed sizes of the terms behind every
//! element of its output and of each gradient. So one more run of the reference bounds them all.

use super::sum::{SPLIT, SPREAD, growth};
use super::texture::Texture;
use super::{Bounds, Errors, ModelContext, Results, Tensors};
use crate::ops::{Attr, Call};
use crate::protocol::CallError;
use crate::tensor::{Tensor, numel, shape};

/// A kernel may scatter this many terms into a gradient of the storage dtype, as PyTorch's pools
/// do. Longer sums get no more room: they need a wider accumulator.
pub const SCATTERED: usize = 64;

#[derive(Debug, Clone, Default)]
pub struct Linear {
    /// The inputs that are multiplied together.
    pub factors: &'static [&'static str],
    /// The number of terms in an element of the output.
    pub length: usize,
    /// An input that is added to the sum, and its shape as it broadcasts over the output.
    pub addend: Option<(&'static str, Vec<usize>)>,
    /// The most terms that the backward pass scatters into one element, if it works that way.
    pub overlap: Option<usize>,
    /// Attributes that scale the terms, and may be negative.
    pub scales: &'static [&'static str],
    /// Results that a kernel may add up, in the storage dtype, out of so many partial sums: the
    /// gradient of the named input, or the `output`.
    pub staged: Vec<(&'static str, usize)>,
}

impl Linear {
    pub fn model(&self, context: &mut ModelContext) -> Result<Bounds, CallError> {
        if !context.results.outputs[0].dtype.is_float() {
            return Ok(Bounds::default());
        }
        let sizes = self.powers(context, 1)?;
        let mut bounds = self.bounds(context, &sizes);
        self.stage(context, &sizes, &mut bounds)?;
        self.inherit(context, &mut bounds)?;
        Ok(bounds)
    }

    /// For every element of every result, the sum of this power of its terms' sizes.
    fn powers(&self, context: &mut ModelContext, power: i32) -> Result<Results, CallError> {
        let raise = |tensor: &Tensor| tensor.map(|_, x| x.abs().powi(power));
        let (inputs, upstream) = (
            map_floats(context.inputs, raise),
            context.upstream.map(raise),
        );
        (context.rerun)(
            &self.unsigned(context.call, power),
            &inputs,
            upstream.as_ref(),
        )
    }

    /// The call with this power of the size of each scale.
    fn unsigned(&self, call: &Call, power: i32) -> Call {
        let mut call = call.clone();
        for name in self.scales {
            match *call.get(name) {
                Attr::Int(n) => call.set(
                    name,
                    Attr::Int(n.saturating_abs().saturating_pow(power as u32)),
                ),
                Attr::Float(x) => call.set(name, Attr::Float(x.abs().powi(power))),
                _ => {}
            }
        }
        call
    }

    /// The sizes of the scales that are not 1.
    fn gains(&self, call: &Call) -> impl Iterator<Item = f64> {
        self.scales
            .iter()
            .filter_map(|name| call.maybe_float(name))
            .map(f64::abs)
            .filter(|&x| x != 1.0)
    }

    /// Adds the storage errors of the results that are staged. A scale may be applied after that.
    fn stage(
        &self,
        context: &mut ModelContext,
        sizes: &Results,
        bounds: &mut Bounds,
    ) -> Result<(), CallError> {
        let storage = context.arith.storage;
        // An addend's gradient is a plain sum, and a long one may be split as any other is.
        let addend = self.addend.iter().map(|addend| (addend.0, 2));
        let split = addend
            .filter(|(name, _)| context.wants(name) && self.gradient_length(context, name) > SPLIT);
        let staged = self
            .staged
            .iter()
            .copied()
            .filter(|(name, _)| *name == "output" || context.wants(name));
        let staged: Vec<_> = staged.chain(split).collect();
        if staged.is_empty() || storage.unit <= context.arith.working.unit {
            return Ok(());
        }
        let squares = self.powers(context, 2)?;
        let gains = self.gains(context.call).filter(|&gain| gain > 0.0);
        let (least, most) = gains.fold((1.0, 1.0), |(a, b), gain| (gain.min(a), gain.max(b)));
        for (name, parts) in staged {
            let of = Some(name).filter(|&name| name != "output");
            let [sizes, squares] = [sizes, &squares]
                .map(|all| of.map_or(&all.outputs[0], |of| &all.grads[of]).values());
            let (texture, parts) = (self.texture(context, of), parts.min(SCATTERED));
            let factor = 0.5 * growth(parts, texture.alike()).max(1.0);
            let errors = of.map_or(&mut bounds.outputs[0], |of| &mut bounds.grads[of]);
            errors.stored.resize(sizes.len(), 0.0);
            for ((error, &size), square) in errors.stored.iter_mut().zip(&*sizes).zip(&*squares) {
                // Partial sums of terms with random signs stay near the root of their squares.
                let partial = size.min(SPREAD * square.sqrt() + texture.coherence() * size);
                *error += match size {
                    _ if size == 0.0 || !size.is_finite() => 0.0,
                    // A partial sum may overflow where the whole does not.
                    _ if size.min(3.0 * partial) > least * storage.max => f64::NAN,
                    _ => factor * partial + parts as f64 * most * storage.min_normal,
                };
            }
        }
        Ok(())
    }

    /// The texture of the terms behind the output, or behind the gradient of an input.
    pub fn texture(&self, context: &ModelContext, of: Option<&str>) -> Texture {
        let is_addend = of.is_some() && self.addend.as_ref().map(|addend| addend.0) == of;
        let others = self
            .factors
            .iter()
            .filter(|&&name| !is_addend && Some(name) != of);
        let tensors = others
            .filter_map(|name| context.inputs.get(*name))
            .chain(of.and(context.upstream));
        Texture::product(tensors.map(|tensor| Texture::of(&tensor.values(), &tensor.shape)))
    }

    /// The number of terms in an element of an input's gradient, over all pieces of the call.
    pub fn gradient_length(&self, context: &ModelContext, name: &str) -> usize {
        let outputs = context
            .whole
            .op
            .and_then(|op| (op.shape)(context.whole).ok());
        let outputs = outputs.map_or(1, |outputs| numel(&outputs[0].shape));
        let terms = if self.factors.contains(&name) {
            self.length
        } else {
            1
        };
        let average = outputs
            .saturating_mul(terms)
            .div_ceil(context.whole.tensor(name).len().max(1));
        self.overlap.unwrap_or(average)
    }

    /// `sizes` holds the summed sizes of the terms.
    pub fn bounds(&self, context: &ModelContext, sizes: &Results) -> Bounds {
        let errors = |sizes: &Tensor, length: usize, texture: Texture| {
            let (of_sizes, of_result) = texture.coefficients(length);
            // A scale, or the reciprocal of an average's count, is rounded alike for all elements.
            let scales = self.gains(context.call).count() + usize::from(self.overlap.is_some());
            let of_sizes = of_sizes + 2.0 * scales as f64;

            let work = |&size: &f64| match size {
                // Infinities and NaNs come out the same in any order, but an overflow does not.
                _ if !size.is_finite() => 0.0,
                _ if size > context.arith.working.max => f64::NAN,
                _ => of_sizes * size,
            };
            let mut errors = Errors::new(sizes.values().iter().map(work).collect(), vec![], length);
            errors.traits.growth = of_result;
            let root = (length.max(1) as f64).sqrt();
            errors.traits.independent = texture.bias(length) * root < 1.0;
            // Each operand is rounded once, perhaps toward zero, which averages out over a sum.
            errors.traits.operands = Some(4.0 * texture.surviving(length) / of_sizes);
            errors
        };
        let mut output = errors(&sizes.outputs[0], self.length, self.texture(context, None));
        if let Some((name, spread)) = &self.addend
            && let Some(addend) = context.optional(name)
        {
            // The sum may be stored before the addend joins it, and either again once it is scaled.
            let [alpha, beta] = ["alpha", "beta"].map(|name| context.call.maybe_float(name));
            let [of_sum, of_addend] = [alpha, beta].map(|scale| {
                if scale.is_some_and(|x| x != 1.0) {
                    0.5
                } else {
                    0.0
                }
            });
            let result = &context.results.outputs[0];
            let strides = shape::broadcast_strides(spread, &result.shape);
            let sums = result.map(|i, y| {
                let added = match beta.unwrap_or(1.0) {
                    0.0 => 0.0,
                    beta => beta * addend.values[shape::locate(i, &result.shape, &strides)],
                };
                let (sum, added) = ((y - added).abs(), added.abs());
                let unscaled = sum / alpha.map_or(1.0, |alpha| alpha.abs().min(1.0));
                match y.is_finite() {
                    true if unscaled > context.arith.storage.max
                        && alpha.is_some_and(|x| x != 1.0) =>
                    {
                        f64::NAN
                    }
                    true => (0.5 + of_sum) * sum + of_addend * added,
                    false => 0.0,
                }
            });
            output.stored = sums.values().into_owned();
        }
        let mut bounds = Bounds::of(output);
        for (name, sizes) in &sizes.grads {
            let (length, texture) = (
                self.gradient_length(context, name),
                self.texture(context, Some(name)),
            );
            let mut grad = errors(sizes, length, texture);
            if self.overlap.is_some() {
                // Each term is a quotient, which is stored too, perhaps once for each axis.
                grad.stored = scattered(sizes, length + 2, texture);
                let underflow = length.min(SCATTERED) as f64 * context.arith.storage.min_normal;
                grad.stored
                    .iter_mut()
                    .filter(|error| **error > 0.0)
                    .for_each(|e| *e += underflow);
            }
            bounds.grads.insert(name.clone(), grad);
        }
        bounds
    }

    /// Adds what other steps of a chain left in the input and in the upstream gradient.
    pub fn inherit(
        &self,
        context: &mut ModelContext,
        bounds: &mut Bounds,
    ) -> Result<(), CallError> {
        if context.input_errors.is_none() && context.upstream_errors.is_none() {
            return Ok(());
        }
        // Working errors add up. Those of storage are independent, so their squares do.
        for squared in [false, true] {
            let power = |x: f64| if squared { x * x } else { x.abs() };
            let plane = |tensor: &Tensor, errors: Option<&Errors>| {
                let plane = errors.map(|errors| {
                    if squared {
                        &errors.stored
                    } else {
                        &errors.work
                    }
                });
                tensor.map(|i, _| {
                    plane
                        .and_then(|plane| plane.get(i))
                        .map_or(0.0, |&e| power(e))
                })
            };
            let mut inputs = map_floats(context.inputs, |tensor| tensor.map(|_, x| power(x)));
            if context.input_errors.is_some() {
                inputs[0] = plane(&context.inputs[0], context.input_errors);
            }
            let upstream = context
                .upstream
                .map(|tensor| plane(tensor, context.upstream_errors));
            let passed = (context.rerun)(
                &self.unsigned(context.call, if squared { 2 } else { 1 }),
                &inputs,
                upstream.as_ref(),
            )?;
            let add = |errors: &mut Errors, passed: &Tensor, texture: Texture| {
                let root = (errors.traits.length as f64).sqrt();
                let spread = (SPREAD + texture.alike() * root).min(root).max(1.0);
                let plane = if squared {
                    &mut errors.stored
                } else {
                    &mut errors.work
                };
                plane.resize(passed.len(), 0.0);
                for (error, &more) in plane.iter_mut().zip(passed.values().iter()) {
                    *error += if squared {
                        spread * more.abs().sqrt()
                    } else {
                        more.abs()
                    };
                }
            };
            if context.input_errors.is_some() {
                add(
                    &mut bounds.outputs[0],
                    &passed.outputs[0],
                    self.texture(context, None),
                );
            }
            for (name, errors) in &mut bounds.grads {
                if let Some(passed) = passed.grads.get(name) {
                    add(errors, passed, self.texture(context, Some(name)));
                }
            }
        }
        Ok(())
    }
}

/// The storage errors of adding `count` terms of these summed sizes into a stored tensor.
pub fn scattered(sizes: &Tensor, count: usize, texture: Texture) -> Vec<f64> {
    let factor = 0.5 * growth(count.min(SCATTERED), texture.alike());
    sizes
        .values()
        .iter()
        .map(|&size| if size.is_finite() { factor * size } else { 0.0 })
        .collect()
}

pub fn map_floats(tensors: &Tensors, f: impl Fn(&Tensor) -> Tensor) -> Tensors {
    let map = |tensor: &Tensor| {
        if tensor.dtype.is_float() {
            f(tensor)
        } else {
            tensor.clone()
        }
    };
    tensors
        .iter()
        .map(|(name, tensor)| (name.clone(), map(tensor)))
        .collect()
}
