//! Matrix products.

use super::{check_broadcasts, check_number};
use crate::ops::bound::linear::{Addend, Linear, Staged};
use crate::ops::bound::{Bounds, ModelContext, NO_VERDICT};
use crate::ops::check::{self, ArgumentError, invalid};
use crate::ops::draw::{Data, Draw, Size};
use crate::ops::patterns;
use crate::ops::split::Rows;
use crate::ops::{Attr, Call, Meta, Op, Output, single};
use crate::protocol::CallError;
use crate::tensor::shape::broadcast;
use crate::tensor::{DType, Recipe, numel};

/// The names of the two inputs that an op multiplies: the left one, then the right one.
type Factors = &'static [&'static str; 2];

const MATMUL: Factors = &["input", "other"];
const MM: Factors = &["input", "mat2"];
const LINEAR: Factors = &["input", "weight"];
const ADDMM: Factors = &["mat1", "mat2"];
const BADDBMM: Factors = &["batch1", "batch2"];

pub fn ops() -> Vec<Op> {
    vec![
        Op::new(
            "matmul",
            "input: AnyTensor, other: AnyTensor",
            |call| single(call, &product_shape(call, MATMUL)?),
            matmul_model,
        )
        .rows(matmul_rows)
        .probe(probe_matmul),
        Op::new(
            "mm",
            "input: AnyTensor, mat2: AnyTensor",
            |call| single(call, &stacked_shape(call, MM, 2)?),
            |context| product(context.call, MM).model(context),
        )
        .rows(|_| Rows::of_input(1))
        .probe(|draw| {
            probe_stacked(draw, MM, 2);
        }),
        Op::new(
            "bmm",
            "input: AnyTensor, mat2: AnyTensor",
            |call| single(call, &stacked_shape(call, MM, 3)?),
            |context| product(context.call, MM).model(context),
        )
        .rows(|_| Rows {
            inputs: MM,
            axes: 1,
        })
        .probe(|draw| {
            probe_stacked(draw, MM, 3);
        }),
        Op::new(
            "linear",
            "input: Tensor, weight: Tensor, bias: Tensor = none",
            linear_shape,
            linear_model,
        )
        .rows(|call| Rows::of_input(call.first().rank() - 1))
        .probe(probe_linear),
        Op::new(
            "addmm",
            "input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: float = 1, alpha: float = 1",
            |call| added_shape(call, ADDMM, 2),
            |context| added_model(context, ADDMM),
        )
        .rows(|call| added_rows(call, &["mat1", "input"]))
        .probe(|draw| probe_added(draw, ADDMM, 2)),
        Op::new(
            "baddbmm",
            "input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: float = 1, alpha: float = 1",
            |call| added_shape(call, BADDBMM, 3),
            |context| added_model(context, BADDBMM),
        )
        .rows(|call| added_rows(call, &["batch1", "batch2", "input"]))
        .probe(|draw| probe_added(draw, BADDBMM, 3)),
    ]
}

fn tensors(call: &Call, factors: Factors) -> [&Meta; 2] {
    factors.map(|name| call.tensor(name))
}

/// The sizes before a tensor's matrices.
fn batch(tensor: &Meta) -> &[usize] {
    &tensor.shape[..tensor.rank().saturating_sub(2)]
}

fn mismatch(left: &Meta, right: &Meta, fix: impl Into<String>) -> ArgumentError {
    let problem = format!("{:?} cannot be multiplied by {:?}", left.shape, right.shape);
    invalid(&right.name, problem, fix)
}

/// The shape of the product, by the rules of `matmul`.
fn product_shape(call: &Call, factors: Factors) -> Result<Vec<usize>, ArgumentError> {
    let [left, right] = tensors(call, factors);
    check::rank(left, 1..=usize::MAX, "[..., M, K] or [K]")?;
    check::rank(right, 1..=usize::MAX, "[..., K, N] or [K]")?;
    check::same_dtype(call, factors)?;
    if left.dtype == DType::Bool {
        let problem = "a product takes numbers, not bool";
        return Err(invalid(&left.name, problem, "use an integer dtype"));
    }
    // `m` and `n` are empty for a vector.
    let m = &left.shape[batch(left).len()..left.rank() - 1];
    let k = left.shape[left.rank() - 1];
    let right_rows = right.shape[batch(right).len()];
    let n = &right.shape[batch(right).len() + 1..];
    if right_rows != k {
        let fix = format!("give `{}` {k} rows", right.name);
        return Err(mismatch(left, right, fix));
    }
    let Some(batch) = broadcast(batch(left), batch(right)) else {
        return Err(mismatch(left, right, "make the leading sizes equal, or 1"));
    };
    Ok([&batch, m, n].concat())
}

/// The shape of the product of two matrices, or of two batches of them, which do not broadcast.
fn stacked_shape(call: &Call, factors: Factors, rank: usize) -> Result<Vec<usize>, ArgumentError> {
    let [left, right] = tensors(call, factors);
    let batch_axis = if rank == 3 { "B, " } else { "" };
    check::rank(left, rank..=rank, &format!("[{batch_axis}M, K]"))?;
    check::rank(right, rank..=rank, &format!("[{batch_axis}K, N]"))?;
    if batch(left) != batch(right) {
        let fix = "make the batches equal, or use matmul, which broadcasts";
        return Err(mismatch(left, right, fix));
    }
    product_shape(call, factors)
}

/// The shape rule of `beta * input + alpha * product`.
fn added_shape(call: &Call, factors: Factors, rank: usize) -> Result<Vec<Output>, ArgumentError> {
    let shape = stacked_shape(call, factors, rank)?;
    check_broadcasts(call, "input", &shape)?;
    let fits_float32 = |x: f64| x.abs() <= f32::MAX.into();
    for name in ["alpha", "beta"] {
        check_number(call, name, fits_float32, "a number that float32 holds")?;
    }
    single(call, &shape)
}

fn linear_shape(call: &Call) -> Result<Vec<Output>, ArgumentError> {
    let [input, weight] = tensors(call, LINEAR);
    check::rank(input, 1..=usize::MAX, "[..., in features]")?;
    let has_bias = call.optional("bias").is_some();
    let least_rank = if has_bias { 2 } else { 1 };
    check::rank(weight, least_rank..=2, "[out features, in features]")?;
    check::same_dtype(call, &["weight", "bias"])?;
    let (outer, in_features) = input.shape.split_at(input.rank() - 1);
    let out_features = &weight.shape[..weight.rank() - 1];
    check::shape(call, "weight", &[out_features, in_features].concat())?;
    check_broadcasts(call, "bias", out_features)?;
    single(call, &[outer, out_features].concat())
}

fn matmul_rows(call: &Call) -> Rows {
    let [left, right] = tensors(call, MATMUL);
    if batch(right).is_empty() {
        Rows::of_input(left.rank() - 1)
    } else if batch(left) == batch(right) {
        Rows {
            inputs: MATMUL,
            axes: batch(right).len(),
        }
    } else {
        Rows::NONE
    }
}

/// `inputs` are cut along their first axis. The last is the addend, which stays whole if it is
/// broadcast along that axis.
fn added_rows(call: &Call, inputs: &'static [&'static str]) -> Rows {
    let addend = call.first();
    let left = call.tensor(inputs[0]);
    let cuts_addend = addend.rank() == left.rank() && addend.shape[0] == left.shape[0];
    let inputs = if cuts_addend {
        inputs
    } else {
        &inputs[..inputs.len() - 1]
    };
    Rows { inputs, axes: 1 }
}

/// The product of two inputs, with nothing added, scaled or staged.
fn product(call: &Call, factors: Factors) -> Linear {
    let left = call.tensor(factors[0]);
    Linear {
        factors,
        length: left.shape[left.rank() - 1],
        ..Linear::default()
    }
}

fn matmul_model(context: &mut ModelContext) -> Result<Bounds, CallError> {
    let call = context.call;
    let mut linear = product(call, MATMUL);
    let [left, right] = tensors(call, MATMUL);
    let matrices = broadcast(batch(left), batch(right)).map_or(1, |batch| numel(&batch));
    for name in MATMUL {
        // An operand that is broadcast gets a gradient per matrix, and then their sum.
        // That sum has a wide accumulator, so any number of matrices costs as much as three.
        if numel(batch(call.tensor(name))) < matrices {
            linear.staged.push(Staged::gradient(name, 3));
        }
    }
    linear.model(context)
}

fn linear_model(context: &mut ModelContext) -> Result<Bounds, CallError> {
    let mut linear = product(context.call, LINEAR);
    linear.addend = context.call.optional("bias").map(|bias| Addend {
        name: "bias",
        shape: bias.shape.clone(),
        alpha: 1.0,
        beta: 1.0,
    });
    linear.model(context)
}

/// The model of `beta * input + alpha * product`.
fn added_model(context: &mut ModelContext, factors: Factors) -> Result<Bounds, CallError> {
    let call = context.call;
    let alpha = call.maybe_float("alpha").unwrap_or(1.0);
    let beta = call.maybe_float("beta").unwrap_or(1.0);
    let mut linear = product(call, factors);
    linear.scales = &["alpha", "beta"];
    linear.addend = Some(Addend {
        name: "input",
        shape: call.tensor("input").shape.clone(),
        alpha,
        beta,
    });
    if beta != 1.0 {
        linear.staged.push(Staged::gradient("input", 3));
    }
    if alpha != 1.0 {
        for name in factors {
            linear.staged.push(Staged::gradient(name, 1));
        }
    }
    let mut bounds = linear.model(context)?;
    if alpha == 0.0 {
        waive_unused_product(context, factors, &mut bounds);
    }
    Ok(bounds)
}

/// With `alpha: 0`, a kernel may skip the product or multiply it by zero. The two differ if a
/// factor is not finite.
fn waive_unused_product(context: &ModelContext, factors: Factors, bounds: &mut Bounds) {
    let is_finite = |name: &str| context.inputs[name].values().iter().all(|x| x.is_finite());
    if factors.iter().copied().all(is_finite) {
        return;
    }
    bounds.outputs[0].work.fill(NO_VERDICT);
    for name in factors {
        if let Some(errors) = bounds.grads.get_mut(*name) {
            errors.work.fill(NO_VERDICT);
        }
    }
}

/// The sizes of a product of `[m, k]` and `[k, n]`.
struct Sizes {
    m: usize,
    k: usize,
    n: usize,
}

/// Any one of the sizes may be the long one, since each is summed over in some gradient.
fn draw_sizes(draw: &mut Draw) -> Sizes {
    let long = draw.size("length", Size::Long);
    let room = (60_000 / long.max(1)).max(2);
    let width = draw.size("width", Size::Width).min(room);
    let other_room = (1_000_000 / (long * width).max(1)).max(2).min(room);
    let other_width = draw.size("other width", Size::Width).min(other_room);
    let [m, k, n] = match draw.word("length along", "K | M | N | +square").as_str() {
        "square" => [width.min(65); 3],
        "K" => [width, long, other_width],
        "M" => [long, width, other_width],
        _ => [width, other_width, long],
    };
    Sizes { m, k, n }
}

/// Terms of one sign add up to a large sum, in which a narrow accumulator shows.
fn draw_factors(draw: &mut Draw, factors: Factors, left: &[usize], right: &[usize]) {
    let data = match draw
        .word(
            "second factor",
            "mixed | positive: the second factor is all positive",
        )
        .as_str()
    {
        "mixed" => Data::Mild,
        _ => Data::Fixed(Recipe::Range(0.0, 1.0)),
    };
    draw.input(factors[0], left).data(Data::Wild).multiplied();
    draw.input(factors[1], right).data(data);
}

fn probe_matmul(draw: &mut Draw) {
    let Sizes { m, k, n } = draw_sizes(draw);
    let levels = "matrices | batches | batch_matrix | matrix_batch | crossed | matrix_vector \
        | vector_matrix | vectors | batch_vector | vector_batch | empty_batch \
        | +any_batches";
    let operands = draw.word("operands", levels);
    if operands == "any_batches" {
        let [left, right] = MATMUL.map(|name| patterns::broadcastable(draw, name, &[2, 3, 2], 2));
        // A dozen products have to fit where one did.
        let [m, k, n] = [m, k, n].map(|size| size.min(65));
        let left = [&left[..], &[m, k]].concat();
        draw_factors(draw, MATMUL, &left, &[&right[..], &[k, n]].concat());
        return;
    }
    let [left, right]: [&[usize]; 2] = match operands.as_str() {
        "matrices" => [&[m, k], &[k, n]],
        "batches" => [&[2, m, k], &[2, k, n]],
        "batch_matrix" => [&[3, m, k], &[k, n]],
        "matrix_batch" => [&[m, k], &[3, k, n]],
        "crossed" => [&[2, 1, m, k], &[2, k, n]],
        "matrix_vector" => [&[m, k], &[k]],
        "vector_matrix" => [&[k], &[k, n]],
        "vectors" => [&[k], &[k]],
        "batch_vector" => [&[2, m, k], &[k]],
        "vector_batch" => [&[k], &[2, k, n]],
        _ => [&[0, m, k], &[1, k, n]],
    };
    draw_factors(draw, MATMUL, left, right);
}

/// Adds two matrices, or two batches of them, and gives the shape of their product.
fn probe_stacked(draw: &mut Draw, factors: Factors, rank: usize) -> Vec<usize> {
    let Sizes { m, k, n } = draw_sizes(draw);
    let mut batch = Vec::new();
    if rank == 3 {
        batch.push(draw.count("batch", "2 | 1 | 0 | 3"));
    }
    let stacked = |rows, columns| [&batch[..], &[rows, columns]].concat();
    draw_factors(draw, factors, &stacked(m, k), &stacked(k, n));
    stacked(m, n)
}

fn probe_added(draw: &mut Draw, factors: Factors, rank: usize) {
    let full = probe_stacked(draw, factors, rank);
    let shape = match draw
        .word("addend", "full | row | column | scalar | +any")
        .as_str()
    {
        "any" => patterns::broadcastable(draw, "input", &full, 0),
        "full" => full,
        "row" => vec![full[rank - 1]],
        "column" => vec![full[rank - 2], 1],
        _ => Vec::new(),
    };
    // With `beta: 0` the addend must not be read, whatever it holds.
    let is_ignored = draw.attr("beta", "- | 0.0 | 0.3 | -2.0") == Attr::Float(0.0);
    draw.attr("alpha", "- | 0.7 | -3.0 | +0.0");
    let data = if is_ignored { Data::Wild } else { Data::Mild };
    draw.input("input", &shape).data(data);
}

fn probe_linear(draw: &mut Draw) {
    let Sizes { m, k, n } = draw_sizes(draw);
    let input: &[usize] = match draw.count("rank", "2 | 1 | 3 | +4 | +5") {
        5 => &[2, 1, 1, m, k],
        1 => &[k],
        4 => &[2, 1, m, k],
        2 => &[m, k],
        _ => &[2, m, k],
    };
    if draw.choose("vector weight", "false | +true").is_true() {
        draw_factors(draw, LINEAR, input, &[k]);
        return;
    }
    draw_factors(draw, LINEAR, input, &[n, k]);
    draw.optional("bias", &[n]);
}
