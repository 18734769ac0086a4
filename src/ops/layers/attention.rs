//! Scaled dot-product attention.

use std::ops::Range;

use rayon::prelude::*;

use super::number;
use crate::ops::bound::sum::Sum;
use crate::ops::bound::texture::Texture;
use crate::ops::bound::{Approx, Arith, Bounds, Errors, ModelContext, NO_VERDICT, Operand};
use crate::ops::check::{self, ArgumentError, invalid};
use crate::ops::draw::{Data, Draw};
use crate::ops::maths::softmax::Normaliser;
use crate::ops::split::Rows;
use crate::ops::{Attr, Call, Op, Output, single};
use crate::tensor::generate::Stream;
use crate::tensor::shape::{broadcast, broadcast_strides, locate};
use crate::tensor::{DType, numel};

/// Unfused kernels store their scores. Past this size, that costs more digits than is sound.
const STORED_SCORE: f64 = 8.0;

pub fn ops() -> Vec<Op> {
    let signature = "query: Tensor, key: Tensor, value: Tensor, attn_mask: AnyTensor = none, \
        dropout_p: float = 0, is_causal: bool = false, scale: float = none, enable_gqa: bool = false";
    vec![
        Op::new(
            "scaled_dot_product_attention",
            signature,
            outputs,
            |context| Ok(model(context)),
        )
        .rows(rows)
        .probe(probe),
    ]
}

/// The leading sizes of a tensor of matrices.
fn batch(shape: &[usize]) -> &[usize] {
    &shape[..shape.len().saturating_sub(2)]
}

fn matrix(shape: &[usize]) -> (usize, usize) {
    (shape[shape.len() - 2], shape[shape.len() - 1])
}

fn outputs(call: &Call) -> Result<Vec<Output>, ArgumentError> {
    let [query, key, value] = ["query", "key", "value"].map(|name| call.tensor(name));
    let least = if call.flag("enable_gqa") { 3 } else { 2 };
    for tensor in [query, key, value] {
        check::rank(tensor, least..=usize::MAX, "[N, heads, length, size]")?;
    }
    check::same_dtype(call, &["key", "value"])?;
    if call.float("dropout_p") != 0.0 {
        return Err(invalid(
            "dropout_p",
            "dropout is random, so it has no golden",
            "leave it at 0",
        ));
    }
    number(call, "scale", |_| true, "a finite number")?;
    let ((queries, size), keys) = (matrix(&query.shape), matrix(&key.shape).0);
    check::shape(call, "key", &[batch(&key.shape), &[keys, size]].concat())?;
    check::shape(
        call,
        "value",
        &[batch(&value.shape), &[keys, matrix(&value.shape).1]].concat(),
    )?;
    let mut heads = batch(&query.shape).to_vec();
    for tensor in [key, value] {
        let mut theirs = batch(&tensor.shape).to_vec();
        if let (true, Some(count), Some(&wanted)) =
            (call.flag("enable_gqa"), theirs.last_mut(), heads.last())
            && wanted.is_multiple_of(*count)
        {
            *count = wanted;
        }
        heads = broadcast(&heads, &theirs).ok_or_else(|| {
            let problem = format!(
                "the heads of {:?} do not fit those of the query {:?}",
                tensor.shape, query.shape
            );
            invalid(
                &tensor.name,
                problem,
                "make them equal, or a divisor with `enable_gqa: true`",
            )
        })?;
    }
    if let Some(mask) = call.optional("attn_mask") {
        let scores = [&heads[..], &[queries, keys]].concat();
        if call.flag("is_causal") {
            return Err(invalid(
                "is_causal",
                "a causal mask and `attn_mask` exclude each other",
                "keep one",
            ));
        }
        if mask.rank() < 2 || broadcast(&mask.shape, &scores).as_ref() != Some(&scores) {
            check::shape(call, "attn_mask", &scores)?;
        }
        if ![DType::Bool, DType::F32].contains(&mask.dtype) {
            check::same_dtype(call, &["attn_mask"])?;
        }
    }
    single(
        call,
        &[&heads[..], &[queries, matrix(&value.shape).1]].concat(),
    )
}

fn rows(call: &Call) -> Rows {
    let query = batch(&call.first().shape);
    let shared = |name| call.optional(name).map(|tensor| batch(&tensor.shape));
    let common = |name| match shared(name) {
        Some(theirs) if theirs.len() == query.len() => {
            query.iter().zip(theirs).take_while(|(a, b)| a == b).count()
        }
        _ => 0,
    };
    let axes = common("key").min(common("value"));
    match shared("attn_mask") {
        Some(mask) if numel(mask) > 1 => Rows {
            inputs: &["query", "key", "value", "attn_mask"],
            axes: axes.min(common("attn_mask")),
        },
        _ => Rows {
            inputs: &["query", "key", "value"],
            axes,
        },
    }
}

/// The matrices of one input, by the head of the output that reads them.
struct Heads<'a> {
    operand: Operand<'a>,
    /// Where each head's matrix starts.
    starts: Vec<usize>,
    /// The steps between rows and between columns, which are zero where a mask broadcasts.
    steps: (usize, usize),
    texture: Texture,
}

impl<'a> Heads<'a> {
    fn new(operand: Operand<'a>, heads: &[usize]) -> Self {
        let (own, (rows, columns)) = (batch(operand.shape), matrix(operand.shape));
        // Grouped heads: each of these serves a run of the query's.
        let run = own
            .last()
            .zip(heads.last())
            .map_or(1, |(&own, &all)| (all / own.max(1)).max(1));
        let mut grouped = heads.to_vec();
        grouped
            .last_mut()
            .into_iter()
            .for_each(|count| *count /= run);
        let strides = broadcast_strides(own, &grouped);
        let starts =
            (0..numel(heads)).map(|head| locate(head / run, &grouped, &strides) * rows * columns);
        let steps = (
            if rows == 1 { 0 } else { columns },
            usize::from(columns != 1),
        );
        let texture = Texture::of(&operand.values, operand.shape);
        Self {
            starts: starts.collect(),
            steps,
            texture,
            operand,
        }
    }

    fn is_finite(&self, head: usize, rows: Range<usize>) -> bool {
        let (values, columns) = (
            &self.operand.values[self.starts[head]..],
            matrix(self.operand.shape).1,
        );
        values[rows.start * columns..rows.end * columns]
            .iter()
            .all(|x| x.is_finite())
    }

    #[inline(always)]
    fn index(&self, head: usize, row: usize, column: usize) -> usize {
        self.starts[head] + row * self.steps.0 + column * self.steps.1
    }

    #[inline(always)]
    fn at(&self, head: usize, row: usize, column: usize) -> Approx {
        self.operand.at(self.index(head, row, column))
    }
}

/// Adds up products whose factors have this texture.
fn dot(arith: Arith, count: usize, texture: Texture) -> impl Fn(&Sum) -> Approx + Sync {
    let (alike, bias) = (texture.alike(), texture.bias(count));
    move |sum| sum.total(arith, alike, bias)
}

/// The errors of a gradient to which several heads may contribute.
struct Gathered(Errors);

impl Gathered {
    fn new(input: &Heads, length: usize) -> Self {
        let zeros = vec![0.0; input.operand.values.len()];
        Self(Errors::new(zeros.clone(), zeros, length))
    }

    fn add(&mut self, arith: Arith, input: &Heads, head: usize, columns: usize, parts: &[Approx]) {
        let shared = input
            .starts
            .iter()
            .filter(|&&start| start == input.starts[head])
            .count()
            > 1;
        for (i, &part) in parts.iter().enumerate() {
            let index = input.index(head, i / columns, i % columns);
            let part = if shared {
                arith.stored(part.rounded(2.0))
            } else {
                part
            };
            self.0.work[index] += part.work;
            self.0.stored[index] += part.storage();
        }
    }
}

/// FlashAttention's scheme, which stores more than most: the probabilities, the gradient of the
/// scores, and the output that the backward pass reads.
fn model(context: &ModelContext) -> Bounds {
    let (arith, shape) = (context.arith, &context.results.outputs[0].shape);
    let heads = batch(shape);
    let [q, k, v] = ["query", "key", "value"].map(|name| Heads::new(context.input(name), heads));
    let mask = context
        .optional("attn_mask")
        .map(|mask| Heads::new(mask, heads));
    let boolean = context
        .call
        .optional("attn_mask")
        .is_some_and(|mask| mask.dtype == DType::Bool);
    let upstream = context.upstream().map(|g| Heads::new(g, heads));
    let ((queries, width), (keys, size)) = (matrix(shape), matrix(k.operand.shape));
    let scale = Approx::constant(
        context
            .call
            .maybe_float("scale")
            .unwrap_or(1.0 / (size as f64).sqrt()),
    );
    let causal = context.call.flag("is_causal");

    let over_size = dot(arith, size, Texture::product([q.texture, k.texture]));
    let score = |head, i, j| {
        let bias = mask.as_ref().map(|mask| mask.at(head, i, j));
        if (causal && j > i)
            || bias.is_some_and(|bias| bias.value == if boolean { 0.0 } else { f64::NEG_INFINITY })
        {
            return Approx::exact(f64::NEG_INFINITY);
        }
        let score = over_size(&Sum::of(size, |d| q.at(head, i, d) * k.at(head, j, d))) * scale;
        let score = bias.filter(|_| !boolean).map_or(score, |bias| score + bias);
        Approx {
            noise: score.noise + score.value.abs().min(STORED_SCORE),
            ..score
        }
    };
    // Rows of `weights` times a head's matrix, as a row-major matrix.
    let product =
        |weights: &(dyn Fn(usize, usize) -> Approx + Sync), rows, inner, of: &Heads, head| {
            let (columns, total) = (matrix(of.operand.shape).1, dot(arith, inner, of.texture));
            let row = |i| {
                let mut sums = vec![Sum::default(); columns];
                for j in 0..inner {
                    let weight = weights(i, j);
                    sums.iter_mut()
                        .enumerate()
                        .for_each(|(d, sum)| sum.add(weight * of.at(head, j, d)));
                }
                sums.iter().map(&total).collect::<Vec<_>>()
            };
            (0..rows)
                .into_par_iter()
                .flat_map_iter(row)
                .collect::<Vec<_>>()
        };

    let length = keys.max(size).max(queries);
    let mut output = Errors::new(Vec::new(), Vec::new(), keys.max(size));
    let mut grads = [Some(&q), Some(&k), Some(&v), mask.as_ref()]
        .map(|of| of.map(|of| Gathered::new(of, length)));
    for head in 0..numel(heads) {
        let probabilities = |i| {
            let scores: Vec<_> = (0..keys).map(|j| score(head, i, j)).collect();
            let masked = scores.iter().all(|score| score.value == f64::NEG_INFINITY);
            let normaliser = Normaliser::of(arith, keys, |j| scores[j]);
            scores.into_iter().map(move |s| {
                if masked {
                    Approx::default()
                } else {
                    normaliser.probability(s)
                }
            })
        };
        let p: Vec<Approx> = (0..queries)
            .into_par_iter()
            .flat_map_iter(probabilities)
            .collect();
        let stored_p = |i: usize, j: usize| arith.stored(p[i * keys + j]);
        let out: Vec<Approx> = product(&stored_p, queries, keys, &v, head);
        // Whether a value that is masked, or has no weight, spreads its NaN depends on the tiling.
        let is_clean = k.is_finite(head, 0..keys) && v.is_finite(head, 0..keys);
        for (i, row) in out.chunks(width.max(1)).enumerate() {
            let is_clean = is_clean && q.is_finite(head, i..i + 1);
            output.work.extend(
                row.iter()
                    .map(|y| if is_clean { y.work } else { NO_VERDICT }),
            );
        }
        let is_waived = !is_clean || !q.is_finite(head, 0..queries);
        output.stored.extend(out.iter().map(|y| y.storage()));
        let Some(g) = &upstream else { continue };

        let over_width = dot(arith, width, Texture::product([g.texture, v.texture]));
        let score_gradients = |i: usize| {
            let saved = |d: usize| arith.stored(out[i * width + d].independent());
            let mean = over_width(&Sum::of(width, |d| g.at(head, i, d) * saved(d)));
            let (p, over_width, v) = (&p, &over_width, &v);
            (0..keys).map(move |j| {
                let pull = over_width(&Sum::of(width, |d| g.at(head, i, d) * v.at(head, j, d)));
                arith.stored(
                    arith.stored(p[i * keys + j]) * (arith.stored(pull) - mean).independent(),
                )
            })
        };
        let ds: Vec<_> = (0..queries)
            .into_par_iter()
            .flat_map_iter(score_gradients)
            .collect();
        let scaled = |i: usize, j: usize| ds[i * keys + j] * scale;
        let parts = [
            (&q, size, product(&scaled, queries, keys, &k, head)),
            (
                &k,
                size,
                product(&|j, i| scaled(i, j), keys, queries, &q, head),
            ),
            (
                &v,
                width,
                product(&|j, i| stored_p(i, j), keys, queries, g, head),
            ),
        ];
        let of_mask = mask.as_ref().map(|mask| (mask, keys, ds));
        for (grad, (input, columns, mut parts)) in grads
            .iter_mut()
            .flatten()
            .zip(parts.into_iter().chain(of_mask))
        {
            if is_waived {
                parts.fill(Approx::UNKNOWN);
            }
            grad.add(arith, input, head, columns, &parts);
        }
    }
    let named = ["query", "key", "value", "attn_mask"]
        .into_iter()
        .zip(grads.into_iter().flatten());
    named.fold(Bounds::of(output), |bounds, (name, grad)| {
        bounds.with(name, grad.0)
    })
}

fn probe(draw: &mut Draw) {
    let mut queries = draw.count("queries", "3 | 1 | 0 | 2 | 17 | 33 | 65 | 129 | 300");
    let keys = match draw.count(
        "keys",
        "4 | 1 | 0 | 2 | 15 | 33 | 64 | 67 | 129 | 257 | 515 | 1100",
    ) {
        0 => queries.clamp(1, 129),
        keys => keys,
    };
    queries = queries.min((10_000 / keys).max(2));
    let room = (50_000 / (queries * keys).max(1)).max(4);
    let size = draw
        .count("head size", "4 | 1 | 3 | 8 | 17 | 32 | 64 | 80 | 128")
        .min(room);
    let width = if draw.flag("other value size") {
        size / 2 + 3
    } else {
        size
    };
    let levels = "plain | one | unbatched | no_heads | grouped | one_group | shared";
    let (own, theirs): (&[usize], &[usize]) = match draw.word("heads", levels).as_str() {
        "plain" => (&[2, 2], &[2, 2]),
        "one" => (&[1, 1], &[1, 1]),
        "unbatched" => (&[3], &[3]),
        "no_heads" => (&[], &[]),
        "grouped" => (&[1, 6], &[1, 2]),
        "one_group" => (&[2, 2], &[2, 1]),
        _ => (&[2, 2], &[1, 2]),
    };
    if own.last() != theirs.last() {
        draw.set("enable_gqa", Attr::Bool(true));
    }
    // Scores are products, so one large factor makes them as large as is sound.
    let wild = draw.word("harsh input", "query | key | value");
    let inputs = [
        ("query", own, [queries, size]),
        ("key", theirs, [keys, size]),
        ("value", theirs, [keys, width]),
    ];
    for (name, heads, matrix) in inputs {
        let data = if name == wild { Data::Wild } else { Data::Mild };
        draw.input(name, &[heads, &matrix].concat())
            .data(data)
            .limit(1e2);
    }
    draw.attr("scale", "- | 1.0 | 0.05");
    if queries > 0 {
        draw_mask(draw, own, [queries, keys]);
    }
}

fn draw_mask(draw: &mut Draw, heads: &[usize], [queries, keys]: [usize; 2]) {
    let kind = draw.word("mask", "none | causal | bool | float | bias");
    if kind == "causal" {
        draw.set("is_causal", Attr::Bool(true));
    }
    if kind == "none" || kind == "causal" {
        return;
    }
    let shape = match draw.word("mask shape", "matrix | full | keys").as_str() {
        "matrix" => vec![queries, keys],
        "full" => [heads, &[queries, keys]].concat(),
        _ => [
            &heads[..heads.len().min(1)],
            &[1][..heads.len() / 2],
            &[1, keys],
        ]
        .concat(),
    };
    if kind == "bias" {
        draw.input("attn_mask", &shape);
        return;
    }
    let (pattern, stream) = (
        draw.word("masked", "some | first_keys | last_keys | a_row"),
        Stream::new(draw.seed, "mask"),
    );
    let is_kept = |i: usize| match (pattern.as_str(), i / keys, i % keys) {
        ("first_keys", _, key) => key >= keys * 3 / 4,
        ("last_keys", _, key) => key <= keys / 4,
        ("a_row", row, _) => row % 3 != 1,
        (_, row, key) => key == row % keys || stream.fraction(i) < 0.6,
    };
    let [masked, kept] = if kind == "bool" {
        [0.0, 1.0]
    } else {
        [f64::NEG_INFINITY, 0.0]
    };
    let values = (0..numel(&shape)).map(|i| if is_kept(i) { kept } else { masked });
    let slot = draw
        .input("attn_mask", &shape)
        .data(Data::Values(values.collect()));
    if kind == "bool" {
        slot.dtype(DType::Bool);
    }
}
