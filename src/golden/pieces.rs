//! Cuts a large case into pieces that the reference computes one at a time.

use super::error::ReferenceError;
use super::step::expected_outputs;
use crate::case::{Case, UpstreamGrad};
use crate::ops::bound::Tensors;
use crate::ops::split::Rows;
use crate::ops::{Call, Meta};
use crate::tensor::{Tensor, numel};

/// The elements in the largest tensor of a piece. A bound depends on it a little, so it is not a
/// setting.
const PIECE_ELEMENTS: usize = 1 << 21;
/// The bytes that a piece takes for each of its elements, in all processes and copies together.
const BYTES_PER_ELEMENT: usize = 48;

/// The calls that together compute a case's op. Their outputs follow one another in row-major order.
pub struct Pieces<'a> {
    pub case: &'a Case,
    /// The first step, with its defaults resolved.
    whole: &'a Call,
    calls: Vec<Call>,
    /// The shape of each piece's first output after every step, unless there is only one piece.
    output_shapes: Vec<Vec<usize>>,
}

pub struct Piece<'a> {
    pub call: &'a Call,
    /// Where its part of the first output begins.
    pub output_start: usize,
    /// The shape of that part, unless the piece is the whole case.
    output_shape: Option<Vec<usize>>,
}

impl<'a> Pieces<'a> {
    /// `steps` are the case's, with their defaults resolved.
    pub fn cut(case: &'a Case, steps: &'a [Call]) -> Result<Self, ReferenceError> {
        let calls = cut_op(case, steps).unwrap_or_else(|| vec![steps[0].clone()]);
        let mut output_shapes = Vec::new();
        if calls.len() > 1 {
            for call in &calls {
                output_shapes.push(final_shape(call, &steps[1..])?);
            }
        }
        Ok(Self {
            case,
            whole: &steps[0],
            calls,
            output_shapes,
        })
    }

    /// The call that these are the pieces of.
    pub fn whole(&self) -> &'a Call {
        self.whole
    }

    pub fn iter(&self) -> impl Iterator<Item = Piece<'_>> {
        let mut next_start = 0;
        self.calls.iter().enumerate().map(move |(index, call)| {
            let output_start = next_start;
            let output_shape = self.output_shapes.get(index).cloned();
            next_start += output_shape.as_deref().map_or(0, numel);
            Piece {
                call,
                output_start,
                output_shape,
            }
        })
    }

    /// About the memory that computing one piece takes.
    pub fn bytes_each(&self) -> usize {
        let mut elements: usize = self.calls[0].tensors().map(Meta::len).sum();
        for output in self.case.outputs.iter().flatten() {
            elements += numel(&output.shape) / self.calls.len();
        }
        BYTES_PER_ELEMENT.saturating_mul(elements)
    }

    /// Whether the pieces' parts of an input follow one another and make it up exactly.
    pub fn tile(&self, input: &str) -> bool {
        let mut end = 0;
        for call in &self.calls {
            let part = call.tensor(input);
            if part.start != end {
                return false;
            }
            end += part.len();
        }
        end == self.whole().tensor(input).len()
    }
}

impl Piece<'_> {
    /// The piece's part of the upstream gradient, in float64. The gradients of several outputs are
    /// laid end to end.
    pub fn upstream(&self, grads: &[UpstreamGrad]) -> Option<Tensor> {
        match grads {
            [] => None,
            [only] => {
                let source = &only.input.source;
                let shape = self.output_shape.as_ref().unwrap_or(&source.shape);
                Some(source.part(self.output_start, shape).widened())
            }
            several => {
                let sources = several.iter().map(|grad| &grad.input.source);
                let parts: Vec<_> = sources.map(|source| source.tensor()).collect();
                Some(Tensor::joined(&parts))
            }
        }
    }
}

/// The parts of the case's inputs that a call takes, in float64 where they are floating.
pub fn inputs(case: &Case, call: &Call) -> Tensors {
    let mut inputs = Tensors::new();
    for meta in call.tensors() {
        let part = case.inputs[&meta.name].source.part(meta.start, &meta.shape);
        inputs.insert(meta.name.clone(), part.widened());
    }
    inputs
}

/// A step of `then`, applied to a tensor of this shape.
pub fn with_input_shape(step: &Call, shape: &[usize]) -> Call {
    let mut step = step.clone();
    for meta in step.tensors_mut() {
        meta.shape = shape.to_vec();
    }
    step
}

/// The pieces of the first step, if the case is of a kind that can be cut.
fn cut_op(case: &Case, steps: &[Call]) -> Option<Vec<Call>> {
    let (call, later_steps) = steps.split_first()?;
    let op = call.op?;
    let outputs = case.outputs.as_ref()?;
    let declared = &case.custom.outputs;
    let has_given_output = declared.iter().any(|output| output.values.is_some());
    if has_given_output || !case.updated().is_empty() || !case.sharing.same_as.is_empty() {
        return None;
    }
    if later_steps.is_empty()
        && let Some(cut_its_own_way) = op.pieces
    {
        return Some(cut_its_own_way(call, PIECE_ELEMENTS));
    }

    // Every step has to treat the rows independently, and the largest tensor decides how many fit.
    let mut rows: Rows = (op.rows)(call);
    let mut largest = numel(&outputs[0].shape);
    for meta in call.tensors() {
        if rows.inputs.contains(&meta.name.as_str()) {
            largest = largest.max(meta.len());
        }
    }
    for step in later_steps {
        largest = largest.max(step.first().len());
        if let Some(op) = step.op {
            rows.axes = rows.axes.min((op.rows)(step).axes);
        }
    }
    Some(rows.cut(call, largest, PIECE_ELEMENTS))
}

/// The shape of a piece's first output, after the later steps.
fn final_shape(piece: &Call, later_steps: &[Call]) -> Result<Vec<usize>, ReferenceError> {
    let mut shape = first_output_shape(piece)?;
    for step in later_steps {
        shape = first_output_shape(&with_input_shape(step, &shape))?;
    }
    Ok(shape)
}

fn first_output_shape(call: &Call) -> Result<Vec<usize>, ReferenceError> {
    let first = expected_outputs(call)?.into_iter().flatten().next();
    Ok(first.ok_or(ReferenceError::NothingForThen)?.shape)
}
