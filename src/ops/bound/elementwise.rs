//! The model of a function of several operands that broadcast against each other.

use std::array;

use super::lanes::Lanes;
use super::{Approx, Bounds, Errors, ModelContext};
use crate::ops::Call;
use crate::tensor::{numel, shape};

/// Operands, each a tensor or a number, and how their elements meet.
pub struct Elementwise<const N: usize> {
    pub names: [&'static str; N],
    /// The value of each operand that is a number. It is 0 for the others.
    pub numbers: [f64; N],
    /// Whether the output is exact but for the errors that it is given.
    copies_output: bool,
    /// Whether the terms of the gradients are.
    copies_gradients: bool,
    output_shape: Vec<usize>,
    /// For each operand, its strides as it broadcasts to the output.
    strides: [Vec<usize>; N],
}

impl<const N: usize> Elementwise<N> {
    /// The operands of a call that has passed its shape rule.
    pub fn of(call: &Call, names: [&'static str; N]) -> Self {
        let shape_of = |name| match call.get(name).as_tensor() {
            Some(tensor) => &tensor.shape[..],
            None => &[],
        };
        Self::shaped(call, names, names.map(shape_of))
    }

    /// The operands of a call, which broadcast as if they had these shapes.
    pub fn shaped(call: &Call, names: [&'static str; N], shapes: [&[usize]; N]) -> Self {
        let mut output_shape = Vec::new();
        for sizes in shapes {
            if let Some(joint) = shape::broadcast(&output_shape, sizes) {
                output_shape = joint;
            }
        }
        Self {
            names,
            numbers: names.map(|name| call.get(name).as_float().unwrap_or(0.0)),
            copies_output: false,
            copies_gradients: false,
            strides: shapes.map(|sizes| shape::broadcast_strides(sizes, &output_shape)),
            output_shape,
        }
    }

    /// Says that each element of the output is a copy of an operand, and so is not rounded.
    pub fn copying_output(mut self) -> Self {
        self.copies_output = true;
        self
    }

    /// Says that each term of a gradient is a copy of an upstream value, and so is not rounded.
    pub fn copying_gradients(mut self) -> Self {
        self.copies_gradients = true;
        self
    }

    /// The number of elements in the output.
    pub fn len(&self) -> usize {
        numel(&self.output_shape)
    }

    /// The element of an operand behind an element of the output.
    #[inline(always)]
    pub fn source(&self, operand: usize, output: usize) -> usize {
        shape::locate(output, &self.output_shape, &self.strides[operand])
    }

    /// For each element of an operand, the lane of outputs that it reaches.
    pub fn lanes(&self, operand: usize) -> Lanes {
        let shape = &self.output_shape;
        let is_broadcast = |&axis: &usize| self.strides[operand][axis] == 0 && shape[axis] != 1;
        let axes: Vec<_> = (0..shape.len()).filter(is_broadcast).collect();
        Lanes::new(shape, &axes)
    }

    /// A function that gives the operands behind an element of the output.
    fn reader<'a, 's>(
        &'a self,
        context: &ModelContext<'s>,
    ) -> impl Fn(usize) -> [Approx; N] + Sync + use<'a, 's, N> {
        let arith = context.arith;
        let tensors = self.names.map(|name| context.optional(name));
        let is_float = self.names.map(|name| {
            let tensor = context.inputs.get(name);
            tensor.is_some_and(|tensor| tensor.dtype.is_float())
        });
        let numbers = self.numbers.map(|number| arith.scalar(number));
        move |output| {
            array::from_fn(|operand| {
                let Some(tensor) = &tensors[operand] else {
                    return numbers[operand];
                };
                let index = self.source(operand, output);
                if is_float[operand] {
                    tensor.at(index)
                } else {
                    arith.scalar(tensor.values[index])
                }
            })
        }
    }

    /// `forward` gives an element of the output from its operands. `backward` gets the number of an
    /// operand, those same operands and the upstream value, and gives what this one element adds
    /// to that operand's gradient.
    pub fn model(
        &self,
        context: &ModelContext,
        forward: impl Fn([Approx; N]) -> Approx + Sync,
        backward: impl Fn(usize, [Approx; N], Approx) -> Approx + Sync,
    ) -> Bounds {
        if context.is_integral() {
            return Bounds::default();
        }
        let arith = context.arith;
        let read = self.reader(context);
        let mut output = Errors::collect(self.len(), 1, |i| forward(read(i)));
        if self.copies_output {
            output = output.copied();
        }
        let mut bounds = Bounds::of(output);
        let Some(g) = context.upstream() else {
            return bounds;
        };
        for (operand, name) in self.names.into_iter().enumerate() {
            if !context.wants(name) {
                continue;
            }
            let lanes = self.lanes(operand);
            let length = lanes.length;
            let term = |lane, position| {
                let i = lanes.index(lane, position);
                backward(operand, read(i), g.at(i))
            };
            let mut grad = Errors::collect(lanes.count, length, |lane| {
                if length == 1 {
                    return term(lane, 0);
                }
                if self.copies_gradients {
                    return arith.reduction(length, |j| term(lane, j));
                }
                // Autograd stores the terms in a tensor of the output's shape, and then adds them up.
                let terms: Vec<_> = (0..length).map(|j| arith.stored(term(lane, j))).collect();
                arith.sum(length, |j| terms[j])
            });
            grad.traits.rounds = !self.copies_gradients || length > 1 || context.narrows(name);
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
        let are_close = |(a, b): (Approx, Approx)| (a.value - b.value).abs() <= reach(a) + reach(b);
        (0..self.len())
            .filter(|&i| compared(read(i)).into_iter().any(are_close))
            .collect()
    }
}
