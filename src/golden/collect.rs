//! Gathers the results of a case's pieces into one file for each tensor.

use std::collections::HashSet;
use std::{panic, thread};

use indexmap::IndexMap;

use super::error::{MakeError, ReferenceError};
use super::outputs;
use super::pieces::{Piece, Pieces};
use super::writer::{Sink, Writer};
use crate::case::{Case, Mutation};
use crate::ops::Output;
use crate::ops::bound::{Bounds, Errors, Results, plane};
use crate::tensor::{DType, Tensor, TensorName};

/// A piece, with what the reference and the error model gave for it.
pub type ComputedPiece<'a> = (Piece<'a>, Results, Bounds);

pub struct Collector<'a> {
    case: &'a Case,
    outputs: &'a [Output],
    /// One for each judged tensor: the outputs, then the updated inputs, then the gradients.
    writers: IndexMap<TensorName, Writer>,
    /// The gradients of the inputs that several pieces share, by the name of the input.
    shared_grads: IndexMap<String, GradientSum>,
    /// The indices at which the upstream gradient was zeroed.
    upstream_zeros: Vec<i64>,
}

impl<'a> Collector<'a> {
    /// Opens the files. Those of the tensors in `wide` get the wider dtype.
    pub fn new(
        pieces: &Pieces<'a>,
        outputs: &'a [Output],
        wrt: &[String],
        sink: &Sink,
        wide: &HashSet<TensorName>,
    ) -> Result<Self, MakeError> {
        let case = pieces.case;
        let mut writers = IndexMap::new();
        let mut open = |name: TensorName, dtype: DType, shape: &[usize]| {
            let writer = Writer::new(sink, name.clone(), dtype, shape, wide.contains(&name))?;
            writers.insert(name, writer);
            Ok::<_, MakeError>(())
        };
        for (position, output) in outputs.iter().enumerate() {
            if !case.custom.ignores(position) {
                open(
                    TensorName::output(&output.name),
                    output.dtype,
                    &output.shape,
                )?;
            }
        }
        for name in case.updated() {
            let input = pieces.whole().tensor(name);
            open(TensorName::after(name), input.dtype, &input.shape)?;
        }
        let mut shared_grads = IndexMap::new();
        for name in wrt {
            let input = pieces.whole().tensor(name);
            open(TensorName::gradient(name), input.dtype, &input.shape)?;
            if !pieces.tile(name) {
                shared_grads.insert(name.clone(), GradientSum::zeros(input.len()));
            }
        }
        Ok(Self {
            case,
            outputs,
            writers,
            shared_grads,
            upstream_zeros: Vec::new(),
        })
    }

    /// Takes a piece on another thread while `work` runs, since neither keeps all the cores busy.
    pub fn add_during<T>(
        &mut self,
        piece: Option<ComputedPiece>,
        work: impl FnOnce() -> T,
    ) -> Result<T, MakeError> {
        let Some(piece) = piece else {
            return Ok(work());
        };
        thread::scope(|scope| {
            let adding = scope.spawn(|| self.add(piece));
            let result = work();
            let added = adding.join().unwrap_or_else(|it| panic::resume_unwind(it));
            added.map(|()| result)
        })
    }

    /// Takes the results of the next piece.
    pub fn add(&mut self, (piece, results, mut bounds): ComputedPiece) -> Result<(), MakeError> {
        for index in &bounds.doubt {
            let in_whole = piece.output_start + index;
            self.upstream_zeros.push(in_whole as i64);
        }
        self.add_outputs(&results.outputs, bounds.outputs)?;
        for (name, tensor) in results.after {
            if is_unwritten_buffer(self.case, &name, &tensor) {
                return Err(ReferenceError::UnwrittenBuffer { name }.into());
            }
            let errors = bounds.after.swap_remove(&name).unwrap_or_default();
            self.write(&TensorName::after(&name), &tensor, errors)?;
        }
        for (name, grad) in &results.grads {
            let errors = bounds.grads.swap_remove(name).unwrap_or_default();
            match self.shared_grads.get_mut(name) {
                Some(sum) => sum.add(piece.call.tensor(name).start, grad, errors),
                None => self.write(&TensorName::gradient(name), grad, errors)?,
            }
        }
        Ok(())
    }

    /// Finishes the files. Returns the indices at which the upstream gradient was zeroed.
    pub fn finish(mut self, sink: &mut Sink) -> Result<Vec<i64>, MakeError> {
        for (name, sum) in self.shared_grads {
            let grad = Tensor::from_values(&[sum.values.len()], sum.values);
            let writer = &mut self.writers[&TensorName::gradient(&name)];
            writer.push(&grad, sum.errors.unwrap_or_default())?;
        }
        for writer in self.writers.into_values() {
            writer.finish(sink)?;
        }
        Ok(self.upstream_zeros)
    }

    fn add_outputs(
        &mut self,
        tensors: &[Tensor],
        mut bounds: Vec<Errors>,
    ) -> Result<(), MakeError> {
        let case = self.case;
        let were_discovered = case.outputs.is_none();
        let shapes = tensors.iter().map(|tensor| &tensor.shape);
        if were_discovered && !shapes.eq(self.outputs.iter().map(|output| &output.shape)) {
            return Err(ReferenceError::ChangingOutputs.into());
        }
        bounds.resize_with(self.outputs.len(), Errors::default);
        for (position, (computed, errors)) in tensors.iter().zip(bounds).enumerate() {
            // Values that the spec gives take the place of the reference's.
            let declared = case.custom.outputs.get(position);
            let given = declared.and_then(|output| output.values.as_deref());
            let name = TensorName::output(&self.outputs[position].name);
            self.write(&name, given.unwrap_or(computed), errors)?;
        }
        Ok(())
    }

    /// Appends to a tensor's file. A tensor that is not judged has none.
    fn write(
        &mut self,
        name: &TensorName,
        part: &Tensor,
        mut errors: Errors,
    ) -> Result<(), MakeError> {
        let Some(writer) = self.writers.get_mut(name) else {
            return Ok(());
        };
        outputs::rescale(self.case, writer.dtype(), &mut errors);
        writer.push(part, errors)
    }
}

/// Whether an input is a buffer for results, and still holds nothing but its poison.
fn is_unwritten_buffer(case: &Case, name: &str, after: &Tensor) -> bool {
    let is_buffer = case.custom.mutations.get(name) == Some(&Mutation::Out);
    // Either value of a boolean may be a result.
    if !is_buffer || after.len() == 0 || after.dtype == DType::Bool {
        return false;
    }
    let poison = case.inputs[name].source.part(0, &[]).view().at(0);
    after.values().iter().all(|&x| x == poison || x.is_nan())
}

/// The gradient of an input that several pieces share, summed over the pieces so far.
struct GradientSum {
    values: Vec<f64>,
    errors: Option<Errors>,
}

impl GradientSum {
    fn zeros(len: usize) -> Self {
        Self {
            values: vec![0.0; len],
            errors: None,
        }
    }

    /// Adds a piece's gradient, which begins at the element `start`.
    fn add(&mut self, start: usize, part: &Tensor, errors: Errors) {
        let len = self.values.len();
        let add_to = |sums: &mut Vec<f64>, terms: &[f64]| {
            // An empty plane stands for zeros.
            if terms.is_empty() {
                return;
            }
            sums.resize(len, 0.0);
            for (sum, term) in sums[start..].iter_mut().zip(terms) {
                *sum += term;
            }
        };
        let values = part.values();
        add_to(&mut self.values, &values);

        let total = self.errors.get_or_insert(Errors {
            traits: errors.traits,
            ..Errors::default()
        });
        total.traits = total.traits.join(errors.traits);
        add_to(&mut total.work, &errors.work);
        add_to(&mut total.stored, &errors.stored);
        add_to(&mut total.extra, &errors.extra);

        // The pieces' sums are added up in turn, which rounds even where each of them is exact.
        total.traits.rounds = true;
        let sizes: Vec<_> = values.iter().map(|&x| plane::size(x)).collect();
        add_to(&mut total.work, &sizes);
    }
}
