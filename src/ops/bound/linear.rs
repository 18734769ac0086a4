//! The model of ops that are sums of products: convolutions, matrix products, average pools.
//!
//! Run on the absolute values of its inputs, such an op gives the summed sizes of the terms behind
//! every element of its output and of each gradient. So one more run of the reference bounds them
//! all.

use super::sum::{SPLIT, SPREAD, growth};
use super::texture::Texture;
use super::{Bounds, ErrorKind, Errors, ModelContext, Results, Tensors};
use crate::ops::{Attr, Call};
use crate::protocol::CallError;
use crate::tensor::{Tensor, numel, shape};

/// A kernel may scatter this many terms into a gradient of the storage dtype, as PyTorch's pools
/// do. Longer sums get no more room: they need a wider accumulator.
pub const SCATTERED: usize = 64;
/// One addend is rounded the same way with every sum of a like size. In sums of this many terms,
/// that is small beside the other errors.
const DROWNS_ADDEND: usize = 16;

/// Describes an op that is a sum of products. [`Linear::model`] is then its whole error model.
#[derive(Debug, Clone, Default)]
pub struct Linear {
    /// The inputs that are multiplied together. Those that a call leaves out are ignored.
    pub factors: &'static [&'static str],
    /// The number of terms in an element of the output.
    pub length: usize,
    pub addend: Option<Addend>,
    /// The most terms that the backward pass scatters into one element, if it works that way.
    pub overlap: Option<usize>,
    /// The op's attributes that scale the terms. They may be negative.
    pub scales: &'static [&'static str],
    pub staged: Vec<Staged>,
}

/// An input that joins the sum of products, as in `alpha * sum + beta * addend`.
#[derive(Debug, Clone)]
pub struct Addend {
    pub name: &'static str,
    /// Its shape as it broadcasts over the output.
    pub shape: Vec<usize>,
    pub alpha: f64,
    pub beta: f64,
}

/// One of the tensors that the op computes.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Computed<'a> {
    Output,
    /// The gradient of the input with this name.
    Gradient(&'a str),
}

impl Computed<'_> {
    fn tensor(self, results: &Results) -> &Tensor {
        match self {
            Self::Output => &results.outputs[0],
            Self::Gradient(name) => &results.grads[name],
        }
    }

    fn errors(self, bounds: &mut Bounds) -> &mut Errors {
        match self {
            Self::Output => &mut bounds.outputs[0],
            Self::Gradient(name) => &mut bounds.grads[name],
        }
    }
}

/// A tensor that a kernel may add up, in the storage dtype, out of several partial sums.
#[derive(Debug, Clone, Copy)]
pub struct Staged {
    pub tensor: Computed<'static>,
    pub parts: usize,
}

impl Staged {
    pub fn gradient(input: &'static str, parts: usize) -> Self {
        Self {
            tensor: Computed::Gradient(input),
            parts,
        }
    }
}

impl Linear {
    pub fn model(&self, context: &mut ModelContext) -> Result<Bounds, CallError> {
        if context.is_integral() {
            return Ok(Bounds::default());
        }
        let sizes = self.summed_powers(context, 1)?;
        let mut bounds = self.bounds(context, &sizes);
        self.add_staging(context, &sizes, &mut bounds)?;
        self.inherit(context, &mut bounds)?;
        Ok(bounds)
    }

    /// For every element of every result, the sum of this power of its terms' sizes.
    fn summed_powers(&self, context: &mut ModelContext, power: i32) -> Result<Results, CallError> {
        let raise = |tensor: &Tensor| tensor.map(|_, x| x.abs().powi(power));
        let inputs = map_floats(context.inputs, raise);
        let upstream = context.upstream.map(raise);
        let call = self.raise_scales(context.call, power);
        (context.rerun)(&call, &inputs, upstream.as_ref())
    }

    /// The call with each scale replaced by this power of its size.
    fn raise_scales(&self, call: &Call, power: i32) -> Call {
        let mut call = call.clone();
        for name in self.scales {
            let raised = match *call.get(name) {
                Attr::Int(n) => Attr::Int(n.saturating_abs().saturating_pow(power as u32)),
                Attr::Float(x) => Attr::Float(x.abs().powi(power)),
                _ => continue,
            };
            call.set(name, raised);
        }
        call
    }

    /// The sizes of the scales that are not 1.
    fn gains(&self, call: &Call) -> impl Iterator<Item = f64> {
        self.scales
            .iter()
            .filter_map(|name| call.get(name).as_float())
            .map(f64::abs)
            .filter(|&gain| gain != 1.0)
    }

    /// The staged tensors that this call computes.
    fn wanted_stages(&self, context: &ModelContext) -> Vec<Staged> {
        let mut stages = self.staged.clone();
        stages.retain(|stage| match stage.tensor {
            Computed::Output => true,
            Computed::Gradient(name) => context.wants(name),
        });
        // An addend's gradient is a plain sum, and a long one may be split as any other is.
        if let Some(addend) = &self.addend
            && context.wants(addend.name)
            && self.gradient_length(context, addend.name) > SPLIT
        {
            stages.push(Staged::gradient(addend.name, 2));
        }
        stages
    }

    /// Adds the storage errors of the staged tensors. A scale may be applied after the staging.
    fn add_staging(
        &self,
        context: &mut ModelContext,
        sizes: &Results,
        bounds: &mut Bounds,
    ) -> Result<(), CallError> {
        let storage = context.arith.storage;
        let stages = self.wanted_stages(context);
        if stages.is_empty() || storage.unit <= context.arith.working.unit {
            return Ok(());
        }
        let squares = self.summed_powers(context, 2)?;
        let gains = || self.gains(context.call).filter(|&gain| gain > 0.0);
        let least_gain = gains().fold(1.0, f64::min);
        let greatest_gain = gains().fold(1.0, f64::max);
        for stage in stages {
            let sizes = stage.tensor.tensor(sizes).values();
            let squares = stage.tensor.tensor(&squares).values();
            let texture = self.texture(context, stage.tensor);
            let parts = stage.parts.min(SCATTERED);
            let factor = 0.5 * growth(parts, texture.alike()).max(1.0);
            let errors = stage.tensor.errors(bounds);
            errors.stored.resize(sizes.len(), 0.0);
            for ((error, &size), square) in errors.stored.iter_mut().zip(&*sizes).zip(&*squares) {
                // Partial sums of terms with random signs stay near the root of their squares.
                let partial = size.min(SPREAD * square.sqrt() + texture.coherence() * size);
                *error += if size == 0.0 || !size.is_finite() {
                    0.0
                } else if size.min(3.0 * partial) > least_gain * storage.max {
                    // A partial sum may overflow where the whole does not.
                    f64::NAN
                } else {
                    factor * partial + parts as f64 * greatest_gain * storage.min_normal
                };
            }
        }
        Ok(())
    }

    /// The texture of the terms that are added up into a tensor.
    pub fn texture(&self, context: &ModelContext, tensor: Computed) -> Texture {
        let is_of_addend = self
            .addend
            .as_ref()
            .is_some_and(|addend| tensor == Computed::Gradient(addend.name));
        let mut factors = Vec::new();
        if !is_of_addend {
            for &name in self.factors {
                if tensor != Computed::Gradient(name) {
                    factors.extend(context.inputs.get(name));
                }
            }
        }
        if tensor != Computed::Output {
            factors.extend(context.upstream);
        }
        Texture::product(factors.into_iter().map(Texture::of_tensor))
    }

    /// The number of terms in an element of an input's gradient, over all pieces of the call.
    fn gradient_length(&self, context: &ModelContext, name: &str) -> usize {
        if let Some(overlap) = self.overlap {
            return overlap;
        }
        let outputs = context
            .whole_output()
            .map_or(1, |output| numel(&output.shape));
        let terms_per_output = if self.factors.contains(&name) {
            self.length
        } else {
            1
        };
        let elements = context.whole.tensor(name).len().max(1);
        outputs.saturating_mul(terms_per_output).div_ceil(elements)
    }

    /// The op's errors on exact inputs, before staging. `sizes` holds the summed sizes of the terms.
    pub fn bounds(&self, context: &ModelContext, sizes: &Results) -> Bounds {
        let texture = self.texture(context, Computed::Output);
        let mut output = self.sum_errors(context, &sizes.outputs[0], self.length, texture);
        if let Some(addend) = &self.addend {
            output.stored = addend.storage_errors(context);
            output.traits.independent &= self.length >= DROWNS_ADDEND;
        }
        let mut bounds = Bounds::of(output);
        for (name, sizes) in &sizes.grads {
            let length = self.gradient_length(context, name);
            let texture = self.texture(context, Computed::Gradient(name));
            let mut grad = self.sum_errors(context, sizes, length, texture);
            if self.overlap.is_some() {
                // Each term is a quotient, which is stored too, perhaps once for each axis.
                grad.stored = scattered(sizes, length + 2, texture);
                let underflow = length.min(SCATTERED) as f64 * context.arith.storage.min_normal;
                for error in &mut grad.stored {
                    if *error > 0.0 {
                        *error += underflow;
                    }
                }
            }
            bounds.grads.insert(name.clone(), grad);
        }
        bounds
    }

    /// The working errors of sums of `length` terms, whose sizes add up to `sizes`.
    fn sum_errors(
        &self,
        context: &ModelContext,
        sizes: &Tensor,
        length: usize,
        texture: Texture,
    ) -> Errors {
        let coefficients = texture.coefficients(length);
        // A scale, or the reciprocal of an average's count, is rounded alike for all elements.
        let scales = self.gains(context.call).count() + usize::from(self.overlap.is_some());
        let of_sizes = coefficients.of_sizes + 2.0 * scales as f64;
        // Infinities and NaNs come out the same in any order, but an overflow does not.
        let work = |&size: &f64| {
            if !size.is_finite() {
                0.0
            } else if size > context.arith.working.max {
                f64::NAN
            } else {
                of_sizes * size
            }
        };
        let mut errors = Errors::new(sizes.values().iter().map(work).collect(), vec![], length);
        errors.traits.growth = coefficients.of_result;
        let root = (length.max(1) as f64).sqrt();
        errors.traits.independent = texture.bias(length) * root < 1.0;
        // Each operand is rounded once, perhaps toward zero, which averages out over a sum.
        errors.traits.operands = Some(4.0 * texture.surviving(length) / of_sizes);
        errors
    }

    /// Adds the errors that other steps of a chain left in the input and in the upstream gradient.
    pub fn inherit(
        &self,
        context: &mut ModelContext,
        bounds: &mut Bounds,
    ) -> Result<(), CallError> {
        if context.input_errors.is_none() && context.upstream_errors.is_none() {
            return Ok(());
        }
        for kind in ErrorKind::BOTH {
            let passed = self.pass_errors(context, kind)?;
            if context.input_errors.is_some() {
                let texture = self.texture(context, Computed::Output);
                add_passed(&mut bounds.outputs[0], kind, &passed.outputs[0], texture);
            }
            for (name, errors) in &mut bounds.grads {
                if let Some(passed) = passed.grads.get(name) {
                    let texture = self.texture(context, Computed::Gradient(name));
                    add_passed(errors, kind, passed, texture);
                }
            }
        }
        Ok(())
    }

    /// Runs the op on one kind of inherited error. Working errors add up. Those of storage are
    /// independent, so their squares do.
    fn pass_errors(
        &self,
        context: &mut ModelContext,
        kind: ErrorKind,
    ) -> Result<Results, CallError> {
        let raise = |x: f64| match kind {
            ErrorKind::Work => x.abs(),
            ErrorKind::Stored => x * x,
        };
        let raised_errors = |tensor: &Tensor, errors: Option<&Errors>| {
            let plane = errors.map_or(&[][..], |errors| errors.plane(kind));
            tensor.map(|i, _| plane.get(i).map_or(0.0, |&error| raise(error)))
        };
        let mut inputs = map_floats(context.inputs, |tensor| tensor.map(|_, x| raise(x)));
        if context.input_errors.is_some() {
            inputs[0] = raised_errors(&context.inputs[0], context.input_errors);
        }
        let upstream = context
            .upstream
            .map(|tensor| raised_errors(tensor, context.upstream_errors));
        let power = match kind {
            ErrorKind::Work => 1,
            ErrorKind::Stored => 2,
        };
        let call = self.raise_scales(context.call, power);
        (context.rerun)(&call, &inputs, upstream.as_ref())
    }
}

/// Adds to a tensor's errors what [`Linear::pass_errors`] gave for it.
fn add_passed(errors: &mut Errors, kind: ErrorKind, passed: &Tensor, texture: Texture) {
    let root = (errors.traits.length as f64).sqrt();
    let spread = (SPREAD + texture.alike() * root).min(root).max(1.0);
    let plane = errors.plane_mut(kind);
    plane.resize(passed.len(), 0.0);
    for (error, &more) in plane.iter_mut().zip(passed.values().iter()) {
        *error += match kind {
            ErrorKind::Work => more.abs(),
            ErrorKind::Stored => spread * more.abs().sqrt(),
        };
    }
}

impl Addend {
    /// The output's storage errors. The sum may be stored before the addend joins it, and either
    /// of them again once it is scaled.
    fn storage_errors(&self, context: &ModelContext) -> Vec<f64> {
        let scaling_cost = |scale: f64| if scale == 1.0 { 0.0 } else { 0.5 };
        let of_sum = 0.5 + scaling_cost(self.alpha);
        let of_addend = scaling_cost(self.beta);
        let addend = context.input(self.name);
        let output = &context.results.outputs[0];
        let strides = shape::broadcast_strides(&self.shape, &output.shape);
        let errors = output.map(|i, y| {
            if !y.is_finite() {
                return 0.0;
            }
            let added = if self.beta == 0.0 {
                0.0
            } else {
                self.beta * addend.values[shape::locate(i, &output.shape, &strides)]
            };
            let sum = (y - added).abs();
            let unscaled = sum / self.alpha.abs().min(1.0);
            if self.alpha != 1.0 && unscaled > context.arith.storage.max {
                return f64::NAN;
            }
            of_sum * sum + of_addend * added.abs()
        });
        errors.values().into_owned()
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

/// Applies `change` to the floating tensors, and copies the others.
pub fn map_floats(tensors: &Tensors, change: impl Fn(&Tensor) -> Tensor) -> Tensors {
    let mut changed = Tensors::new();
    for (name, tensor) in tensors {
        let tensor = if tensor.dtype.is_float() {
            change(tensor)
        } else {
            tensor.clone()
        };
        changed.insert(name.clone(), tensor);
    }
    changed
}
