//! The model of a function of several operands that broadcast against each other.

use std::array;

use super::lanes::Lanes;
use super::{Approx, Bounds, Errors, ModelContext};
use crate::ops::Call;
use crate::tensor::{numel, shape};

/// Operands, each a tensor or a number, and how their elements meet.
pub struct Elementwise<const N: usize> {
    pub names: [&'static str; N],
    /// The value of each operand that is not a tensor.
    pub numbers: [f64; N],
    /// Whether the output, and the terms of the gradients, are exact but for the errors given.
    pub copies: (bool, bool),
    full: Vec<usize>,
    strides: [Vec<usize>; N],
}

impl<const N: usize> Elementwise<N> {
    /// The operands of a call that has passed its shape rule.
    pub fn of(call: &Call, names: [&'static str; N]) -> Self {
        let shapes = names.map(|name| call.optional(name).map_or(&[][..], |meta| &meta.shape));
        Self::shaped(call, names, shapes)
    }

    /// For operands that broadcast as if they had these shapes.
    pub fn shaped(call: &Call, names: [&'static str; N], shapes: [&[usize]; N]) -> Self {
        let join = |full: Vec<usize>, next| shape::broadcast(&full, next).unwrap_or(full);
        let full = shapes.into_iter().fold(Vec::new(), join);
        let strides = shapes.map(|sizes| shape::broadcast_strides(sizes, &full));
        let numbers = names.map(|name| call.float(name));
        Self {
            names,
            numbers,
            copies: (false, false),
            full,
            strides,
        }
    }

    pub fn copies(self, output: bool, gradients: bool) -> Self {
        Self {
            copies: (output, gradients),
            ..self
        }
    }

    pub fn len(&self) -> usize {
        numel(&self.full)
    }

    /// The element of an operand behind an element of the output.
    #[inline(always)]
    pub fn source(&self, operand: usize, output: usize) -> usize {
        shape::locate(output, &self.full, &self.strides[operand])
    }

    /// For each element of an operand, the lane of outputs that it reaches.
    pub fn lanes(&self, operand: usize) -> Lanes {
        let repeats = |&axis: &usize| self.strides[operand][axis] == 0 && self.full[axis] != 1;
        Lanes::new(
            &self.full,
            &(0..self.full.len()).filter(repeats).collect::<Vec<_>>(),
        )
    }

    /// The operands behind each element of the output.
    fn reader<'a, 's>(
        &'a self,
        context: &ModelContext<'s>,
    ) -> impl Fn(usize) -> [Approx; N] + Sync + use<'a, 's, N> {
        let (arith, tensors) = (context.arith, self.names.map(|name| context.optional(name)));
        let is_float = self
            .names
            .map(|name| context.inputs.get(name).map(|t| t.dtype.is_float()));
        let numbers = self.numbers.map(|number| arith.scalar(number));
        move |output| {
            array::from_fn(|k| match &tensors[k] {
                Some(tensor) if is_float[k] == Some(true) => tensor.at(self.source(k, output)),
                Some(tensor) => arith.scalar(tensor.values[self.source(k, output)]),
                None => numbers[k],
            })
        }
    }

    /// `backward` gives what one output adds to the gradient of the operand with the given number.
    pub fn model(
        &self,
        context: &ModelContext,
        forward: impl Fn([Approx; N]) -> Approx + Sync,
        backward: impl Fn(usize, [Approx; N], Approx) -> Approx + Sync,
    ) -> Bounds {
        if context.is_integral() {
            return Bounds::default();
        }
        let (arith, read) = (context.arith, self.reader(context));
        let output = Errors::collect(self.len(), 1, |i| forward(read(i)));
        let mut bounds = Bounds::of(if self.copies.0 {
            output.copied()
        } else {
            output
        });
        let Some(g) = context.upstream() else {
            return bounds;
        };
        for (operand, name) in self.names.into_iter().enumerate() {
            if !context.wants(name) {
                continue;
            }
            let (lanes, copies) = (self.lanes(operand), self.copies.1);
            let term = |lane, j| {
                let i = lanes.index(lane, j);
                backward(operand, read(i), g.at(i))
            };
            // Autograd stores the terms in a tensor of the output's shape, and then adds them up.
            let mut grad = Errors::collect(lanes.count, lanes.length, |lane| match lanes.length {
                1 => term(lane, 0),
                length if copies => arith.reduction(length, |j| term(lane, j)),
                length => {
                    let terms: Vec<_> = (0..length).map(|j| arith.stored(term(lane, j))).collect();
                    arith.sum(length, |j| terms[j])
                }
            });
            grad.traits.rounds = !copies || lanes.length > 1 || context.narrows(name);
            bounds.grads.insert(name.into(), grad);
        }
        bounds
    }

    /// The outputs at which a kernel may see the two sides of one of these comparisons either way.
    pub fn doubt<const M: usize>(
        &self,
        context: &ModelContext,
        compared: impl Fn([Approx; N]) -> [(Approx, Approx); M],
    ) -> Vec<usize> {
        let Some(reach) = context.reach() else {
            return Vec::new();
        };
        let read = self.reader(context);
        let close = |(a, b): (Approx, Approx)| (a.value - b.value).abs() <= reach(a) + reach(b);
        (0..self.len())
            .filter(|&i| compared(read(i)).into_iter().any(close))
            .collect()
    }
}
