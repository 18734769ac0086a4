//! The error model of attention. It follows FlashAttention's scheme, which stores more than most:
//! the probabilities, the gradient of the scores, and the output that the backward pass reads.

use std::ops::Range;

use rayon::prelude::*;

use super::{column_count, head_sizes, row_count};
use crate::ops::bound::sum::Sum;
use crate::ops::bound::texture::Texture;
use crate::ops::bound::{Approx, Arith, Bounds, Errors, ModelContext, NO_VERDICT, Operand};
use crate::ops::maths::softmax::Normaliser;
use crate::tensor::shape::{broadcast_strides, locate};
use crate::tensor::{DType, numel};

/// Unfused kernels store their scores. Past this size, that costs more digits than is sound.
const STORED_SCORE: f64 = 8.0;

pub fn model(context: &ModelContext) -> Bounds {
    let heads = head_sizes(&context.results.outputs[0].shape);
    let attention = Attention::new(context, heads);
    let upstream = context.upstream().map(|g| Heads::new(g, heads));
    let length = attention.keys.max(attention.head_size);
    let mut output = Errors::new(Vec::new(), Vec::new(), length);
    let mut grads = Vec::new();
    for (name, input) in attention.inputs() {
        grads.push(Gradient::new(name, input, length.max(attention.queries)));
    }
    for head in 0..numel(heads) {
        let forward = attention.forward(head);
        attention.append_output(head, &forward.output, &mut output);
        let Some(g) = &upstream else { continue };
        let is_finite = attention.has_finite_keys_and_values(head)
            && attention.query.is_finite(head, 0..attention.queries);
        for (grad, mut part) in grads.iter_mut().zip(attention.backward(head, &forward, g)) {
            if !is_finite {
                part.elements.fill(Approx::UNKNOWN);
            }
            grad.add(context.arith, head, &part);
        }
    }
    let mut bounds = Bounds::of(output);
    for grad in grads {
        bounds = bounds.with(grad.name, grad.errors);
    }
    bounds
}

/// The matrices of one input, by the head of the output that reads them.
struct Heads<'a> {
    operand: Operand<'a>,
    /// Where each head's matrix starts.
    starts: Vec<usize>,
    /// The steps between rows and between columns, which are zero where a mask broadcasts.
    row_step: usize,
    column_step: usize,
    texture: Texture,
}

impl<'a> Heads<'a> {
    fn new(operand: Operand<'a>, output_heads: &[usize]) -> Self {
        let heads = head_sizes(operand.shape);
        let rows = row_count(operand.shape);
        let columns = column_count(operand.shape);
        // With grouped heads, each of the operand's serves a run of the query's.
        let mut run = 1;
        let mut groups = output_heads.to_vec();
        if let Some(&count) = heads.last()
            && let Some(output_count) = groups.last_mut()
        {
            run = (*output_count / count.max(1)).max(1);
            *output_count /= run;
        }
        let strides = broadcast_strides(heads, &groups);
        let start = |head: usize| locate(head / run, &groups, &strides) * rows * columns;
        Self {
            starts: (0..numel(output_heads)).map(start).collect(),
            row_step: if rows == 1 { 0 } else { columns },
            column_step: usize::from(columns != 1),
            texture: operand.texture(),
            operand,
        }
    }

    fn columns(&self) -> usize {
        column_count(self.operand.shape)
    }

    fn is_finite(&self, head: usize, rows: Range<usize>) -> bool {
        let matrix = &self.operand.values[self.starts[head]..];
        let values = &matrix[rows.start * self.columns()..rows.end * self.columns()];
        values.iter().all(|x| x.is_finite())
    }

    /// Whether another head reads the same matrix as this one.
    fn is_shared(&self, head: usize) -> bool {
        let start = self.starts[head];
        self.starts.iter().filter(|&&other| other == start).count() > 1
    }

    #[inline(always)]
    fn index(&self, head: usize, row: usize, column: usize) -> usize {
        self.starts[head] + row * self.row_step + column * self.column_step
    }

    #[inline(always)]
    fn at(&self, head: usize, row: usize, column: usize) -> Approx {
        self.operand.at(self.index(head, row, column))
    }
}

/// Totals sums of products, all of one length and one texture.
#[derive(Clone, Copy)]
struct Summation {
    arith: Arith,
    alike: f64,
    bias: f64,
}

impl Summation {
    fn new(arith: Arith, length: usize, texture: Texture) -> Self {
        Self {
            arith,
            alike: texture.alike(),
            bias: texture.bias(length),
        }
    }

    #[inline(always)]
    fn total(self, sum: &Sum) -> Approx {
        sum.total(self.arith, self.alike, self.bias)
    }
}

/// A row-major matrix that belongs to one head.
struct Matrix {
    elements: Vec<Approx>,
    columns: usize,
}

impl Matrix {
    #[inline(always)]
    fn at(&self, row: usize, column: usize) -> Approx {
        self.elements[row * self.columns + column]
    }
}

/// What the forward pass computes for one head.
struct Forward {
    probabilities: Matrix,
    output: Matrix,
}

struct Attention<'a> {
    arith: Arith,
    query: Heads<'a>,
    key: Heads<'a>,
    value: Heads<'a>,
    mask: Option<Heads<'a>>,
    /// Whether the mask says which scores to keep, rather than being added to them.
    mask_is_bool: bool,
    is_causal: bool,
    scale: Approx,
    queries: usize,
    keys: usize,
    head_size: usize,
    /// For the product of a query and a key.
    score_summation: Summation,
}

impl<'a> Attention<'a> {
    fn new(context: &ModelContext<'a>, heads: &[usize]) -> Self {
        let call = context.call;
        let [query, key, value] =
            ["query", "key", "value"].map(|name| Heads::new(context.input(name), heads));
        let mask = context.optional("attn_mask");
        let head_size = key.columns();
        let default_scale = 1.0 / (head_size as f64).sqrt();
        let score_texture = Texture::product([query.texture, key.texture]);
        Self {
            arith: context.arith,
            mask_is_bool: mask.is_some() && call.tensor("attn_mask").dtype == DType::Bool,
            mask: mask.map(|mask| Heads::new(mask, heads)),
            is_causal: call.flag("is_causal"),
            scale: Approx::constant(call.maybe_float("scale").unwrap_or(default_scale)),
            queries: row_count(query.operand.shape),
            keys: row_count(key.operand.shape),
            head_size,
            score_summation: Summation::new(context.arith, head_size, score_texture),
            query,
            key,
            value,
        }
    }

    /// The inputs by name, in the order of [`Self::backward`].
    fn inputs(&self) -> Vec<(&'static str, &Heads<'a>)> {
        let mut inputs = vec![
            ("query", &self.query),
            ("key", &self.key),
            ("value", &self.value),
        ];
        if let Some(mask) = &self.mask {
            inputs.push(("attn_mask", mask));
        }
        inputs
    }

    /// The score of query `i` for key `j`, which is -inf where it is masked.
    #[inline(always)]
    fn score(&self, head: usize, i: usize, j: usize) -> Approx {
        let mask = self.mask.as_ref().map(|mask| mask.at(head, i, j));
        let hiding_value = if self.mask_is_bool {
            0.0
        } else {
            f64::NEG_INFINITY
        };
        if (self.is_causal && j > i) || mask.is_some_and(|mask| mask.value == hiding_value) {
            return Approx::exact(f64::NEG_INFINITY);
        }
        let product = Sum::of(self.head_size, |d| {
            self.query.at(head, i, d) * self.key.at(head, j, d)
        });
        let mut score = self.score_summation.total(&product) * self.scale;
        if !self.mask_is_bool
            && let Some(bias) = mask
        {
            score = score + bias;
        }
        score.noise += score.value.abs().min(STORED_SCORE);
        score
    }

    /// The probabilities of query `i`, which are zeros if all of its keys are masked.
    fn probabilities(&self, head: usize, i: usize) -> Vec<Approx> {
        let mut row: Vec<_> = (0..self.keys).map(|j| self.score(head, i, j)).collect();
        if row.iter().all(|score| score.value == f64::NEG_INFINITY) {
            row.fill(Approx::default());
            return row;
        }
        let normaliser = Normaliser::of(self.arith, self.keys, |j| row[j]);
        for score in &mut row {
            *score = normaliser.probability(*score);
        }
        row
    }

    /// The matrix `left`, which has so many `rows`, times a head's matrix of `right`.
    fn multiply(
        &self,
        left: &(dyn Fn(usize, usize) -> Approx + Sync),
        rows: usize,
        right: &Heads,
        head: usize,
    ) -> Matrix {
        let inner = row_count(right.operand.shape);
        let columns = right.columns();
        let summation = Summation::new(self.arith, inner, right.texture);
        let row = |i| {
            let mut sums = vec![Sum::default(); columns];
            for j in 0..inner {
                let weight = left(i, j);
                for (d, sum) in sums.iter_mut().enumerate() {
                    sum.add(weight * right.at(head, j, d));
                }
            }
            sums.into_iter().map(move |sum| summation.total(&sum))
        };
        Matrix {
            elements: (0..rows).into_par_iter().flat_map_iter(row).collect(),
            columns,
        }
    }

    fn forward(&self, head: usize) -> Forward {
        let rows = (0..self.queries).into_par_iter();
        let probabilities = Matrix {
            elements: rows
                .flat_map_iter(|i| self.probabilities(head, i))
                .collect(),
            columns: self.keys,
        };
        let stored = |i, j| self.arith.stored(probabilities.at(i, j));
        let output = self.multiply(&stored, self.queries, &self.value, head);
        Forward {
            probabilities,
            output,
        }
    }

    fn has_finite_keys_and_values(&self, head: usize) -> bool {
        self.key.is_finite(head, 0..self.keys) && self.value.is_finite(head, 0..self.keys)
    }

    /// Appends the errors of one head's output. Whether a value that is masked, or has no weight,
    /// spreads its NaN depends on the tiling, so a row that reads one has no verdict.
    fn append_output(&self, head: usize, output: &Matrix, errors: &mut Errors) {
        let head_is_finite = self.has_finite_keys_and_values(head);
        for (i, row) in output.elements.chunks(output.columns.max(1)).enumerate() {
            let is_finite = head_is_finite && self.query.is_finite(head, i..i + 1);
            for y in row {
                errors
                    .work
                    .push(if is_finite { y.work } else { NO_VERDICT });
                errors.stored.push(y.storage());
            }
        }
    }

    /// For the products of the upstream gradient with a value, or with the output.
    fn gradient_summation(&self, g: &Heads) -> Summation {
        let texture = Texture::product([g.texture, self.value.texture]);
        Summation::new(self.arith, self.value.columns(), texture)
    }

    /// Each query's rowsum(dO·O), which is the mean gradient of its probabilities.
    fn mean_gradients(&self, head: usize, forward: &Forward, g: &Heads) -> Vec<Approx> {
        let summation = self.gradient_summation(g);
        let mean = |i: usize| {
            let saved = |d: usize| self.arith.stored(forward.output.at(i, d).independent());
            let width = self.value.columns();
            summation.total(&Sum::of(width, |d| g.at(head, i, d) * saved(d)))
        };
        (0..self.queries).map(mean).collect()
    }

    /// All the keys of a query share the error of its mean. So that error does not average out in
    /// the query's gradient, which gets it times the mean key.
    fn add_shared_errors(
        &self,
        head: usize,
        forward: &Forward,
        means: &[Approx],
        grad: &mut Matrix,
    ) {
        let rows = grad.elements.par_chunks_mut(self.head_size.max(1));
        rows.enumerate().for_each(|(i, row)| {
            let mut mean_key = vec![0.0; row.len()];
            for j in 0..self.keys {
                let probability = forward.probabilities.at(i, j).value;
                for (d, sum) in mean_key.iter_mut().enumerate() {
                    *sum += probability * self.key.operand.values[self.key.index(head, j, d)];
                }
            }
            for (element, key) in row.iter_mut().zip(mean_key) {
                element.shared += means[i].storage() * (key * self.scale.value).abs();
            }
        });
    }

    fn score_gradients(
        &self,
        head: usize,
        forward: &Forward,
        g: &Heads,
        means: &[Approx],
    ) -> Matrix {
        let arith = self.arith;
        let width = self.value.columns();
        let summation = self.gradient_summation(g);
        let row = |i: usize| {
            let mean = means[i];
            (0..self.keys).map(move |j| {
                let sum = Sum::of(width, |d| g.at(head, i, d) * self.value.at(head, j, d));
                let probability_grad = arith.stored(summation.total(&sum));
                let probability = arith.stored(forward.probabilities.at(i, j));
                arith.stored(probability * (probability_grad - mean).independent())
            })
        };
        Matrix {
            elements: (0..self.queries)
                .into_par_iter()
                .flat_map_iter(row)
                .collect(),
            columns: self.keys,
        }
    }

    /// What one head adds to the gradients of the query, the key, the value and the mask.
    fn backward(&self, head: usize, forward: &Forward, g: &Heads) -> [Matrix; 4] {
        let means = self.mean_gradients(head, forward, g);
        let score_grads = self.score_gradients(head, forward, g, &means);
        let scaled = |i, j| score_grads.at(i, j) * self.scale;
        let probability = |i, j| self.arith.stored(forward.probabilities.at(i, j));
        let mut query = self.multiply(&scaled, self.queries, &self.key, head);
        self.add_shared_errors(head, forward, &means, &mut query);
        let key = self.multiply(&|j, i| scaled(i, j), self.keys, &self.query, head);
        let value = self.multiply(&|j, i| probability(i, j), self.keys, g, head);
        [query, key, value, score_grads]
    }
}

/// The errors of an input's gradient, to which several heads may contribute.
struct Gradient<'a> {
    name: &'static str,
    input: &'a Heads<'a>,
    errors: Errors,
}

impl<'a> Gradient<'a> {
    fn new(name: &'static str, input: &'a Heads<'a>, length: usize) -> Self {
        let zeros = vec![0.0; input.operand.values.len()];
        Self {
            name,
            input,
            errors: Errors::new(zeros.clone(), zeros, length),
        }
    }

    fn add(&mut self, arith: Arith, head: usize, part: &Matrix) {
        let is_shared = self.input.is_shared(head);
        for (i, &element) in part.elements.iter().enumerate() {
            let element = if is_shared {
                arith.stored(element.rounded(2.0))
            } else {
                element
            };
            let index = self.input.index(head, i / part.columns, i % part.columns);
            self.errors.work[index] += element.work;
            self.errors.stored[index] += element.storage();
        }
    }
}
