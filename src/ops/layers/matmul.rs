//! Matrix products.

use super::{broadcasts, number};
use crate::ops::bound::linear::Linear;
use crate::ops::bound::{Bounds, ModelContext};
use crate::ops::check::{self, ArgumentError, invalid};
use crate::ops::draw::{Data, Draw, Size};
use crate::ops::split::Rows;
use crate::ops::{Attr, Call, Meta, Op, Output, single};
use crate::protocol::CallError;
use crate::tensor::shape::broadcast;
use crate::tensor::{DType, Recipe, numel};

pub fn ops() -> Vec<Op> {
    let pair = "input: AnyTensor, mat2: AnyTensor";
    let addmm = "input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: float = 1, alpha: float = 1";
    let baddbmm =
        "input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: float = 1, alpha: float = 1";
    vec![
        Op::new(
            "matmul",
            "input: AnyTensor, other: AnyTensor",
            matmul,
            model,
        )
        .rows(matmul_rows)
        .probe(probe_matmul),
        Op::new("mm", pair, |call| stacked(call, 2), model)
            .rows(|_| Rows::of_input(1))
            .probe(|draw| drop(probe_stacked(draw, 2, ["input", "mat2"]))),
        Op::new("bmm", pair, |call| stacked(call, 3), model)
            .rows(|_| Rows {
                inputs: &["input", "mat2"],
                axes: 1,
            })
            .probe(|draw| drop(probe_stacked(draw, 3, ["input", "mat2"]))),
        Op::new(
            "linear",
            "input: Tensor, weight: Tensor, bias: Tensor = none",
            linear,
            model,
        )
        .rows(linear_rows)
        .probe(probe_linear),
        Op::new("addmm", addmm, |call| stacked(call, 2), model)
            .rows(|call| added_rows(call, &["mat1", "input"], 1))
            .probe(|draw| probe_added(draw, 2, ["mat1", "mat2"])),
        Op::new("baddbmm", baddbmm, |call| stacked(call, 3), model)
            .rows(|call| added_rows(call, &["batch1", "batch2", "input"], 2))
            .probe(|draw| probe_added(draw, 3, ["batch1", "batch2"])),
    ]
}

/// The two inputs that are multiplied, and the one that may be added.
fn roles(call: &Call) -> (&'static [&'static str; 2], Option<&'static str>) {
    match call.name.as_str() {
        "matmul" => (&["input", "other"], None),
        "linear" => (&["input", "weight"], Some("bias")),
        "addmm" => (&["mat1", "mat2"], Some("input")),
        "baddbmm" => (&["batch1", "batch2"], Some("input")),
        _ => (&["input", "mat2"], None),
    }
}

fn factors(call: &Call) -> [&Meta; 2] {
    roles(call).0.map(|name| call.tensor(name))
}

fn mismatch([a, b]: [&Meta; 2], fix: impl Into<String>) -> ArgumentError {
    invalid(
        &b.name,
        format!("{:?} cannot be multiplied by {:?}", a.shape, b.shape),
        fix,
    )
}

/// The shape of the product, by the rules of `matmul`.
fn product(call: &Call) -> Result<Vec<usize>, ArgumentError> {
    let [a, b] = factors(call);
    check::rank(a, 1..=usize::MAX, "[..., M, K] or [K]")?;
    check::rank(b, 1..=usize::MAX, "[..., K, N] or [K]")?;
    check::same_dtype(call, roles(call).0)?;
    if a.dtype == DType::Bool {
        return Err(invalid(
            &a.name,
            "a product takes numbers, not bool",
            "use an integer dtype",
        ));
    }
    let (batch_a, matrix_a) = a.shape.split_at(a.rank().saturating_sub(2));
    let (batch_b, matrix_b) = b.shape.split_at(b.rank().saturating_sub(2));
    let (m, k) = matrix_a.split_at(matrix_a.len() - 1);
    if k[0] != matrix_b[0] {
        return Err(mismatch([a, b], format!("give `{}` {} rows", b.name, k[0])));
    }
    let batch = broadcast(batch_a, batch_b)
        .ok_or_else(|| mismatch([a, b], "make the leading sizes equal, or 1"))?;
    Ok([&batch, m, &matrix_b[1..]].concat())
}

fn matmul(call: &Call) -> Result<Vec<Output>, ArgumentError> {
    single(call, &product(call)?)
}

/// Matrices, or batches of them, which do not broadcast.
fn stacked(call: &Call, rank: usize) -> Result<Vec<Output>, ArgumentError> {
    let ([a, b], batch) = (factors(call), if rank == 3 { "B, " } else { "" });
    check::rank(a, rank..=rank, &format!("[{batch}M, K]"))?;
    check::rank(b, rank..=rank, &format!("[{batch}K, N]"))?;
    if a.shape[..rank - 2] != b.shape[..rank - 2] {
        return Err(mismatch(
            [a, b],
            "make the batches equal, or use matmul, which broadcasts",
        ));
    }
    let shape = product(call)?;
    if let Some(addend) = roles(call).1 {
        broadcasts(call, addend, &shape)?;
    }
    for name in ["alpha", "beta"] {
        number(
            call,
            name,
            |x| x.abs() <= f32::MAX.into(),
            "a number that float32 holds",
        )?;
    }
    single(call, &shape)
}

fn linear(call: &Call) -> Result<Vec<Output>, ArgumentError> {
    let [input, weight] = factors(call);
    check::rank(input, 1..=usize::MAX, "[..., in features]")?;
    let least = if call.optional("bias").is_some() {
        2
    } else {
        1
    };
    check::rank(weight, least..=2, "[out features, in features]")?;
    check::same_dtype(call, &["weight", "bias"])?;
    let (outer, features) = input.shape.split_at(input.rank() - 1);
    let outputs = &weight.shape[..weight.rank() - 1];
    check::shape(call, "weight", &[outputs, features].concat())?;
    broadcasts(call, "bias", outputs)?;
    single(call, &[outer, outputs].concat())
}

fn matmul_rows(call: &Call) -> Rows {
    let [a, b] = factors(call).map(|tensor| &tensor.shape);
    match b.len().checked_sub(2) {
        None | Some(0) => Rows::of_input(a.len() - 1),
        Some(axes) if a.len() == b.len() && a[..axes] == b[..axes] => Rows {
            inputs: &["input", "other"],
            axes,
        },
        Some(_) => Rows::NONE,
    }
}

fn linear_rows(call: &Call) -> Rows {
    Rows::of_input(call.first().rank() - 1)
}

/// The first `count` of `inputs` are cut, and the addend after them unless it is broadcast.
fn added_rows(call: &Call, inputs: &'static [&'static str], count: usize) -> Rows {
    let (addend, first) = (call.first(), call.tensor(inputs[0]));
    let is_cut = addend.rank() == first.rank() && addend.shape[0] == first.shape[0];
    Rows {
        inputs: &inputs[..count + usize::from(is_cut)],
        axes: 1,
    }
}

fn model(context: &mut ModelContext) -> Result<Bounds, CallError> {
    let ((names, addend), [a, b]) = (roles(context.call), factors(context.call));
    let addend = addend.and_then(|name| Some((name, context.call.optional(name)?.shape.clone())));
    let mut linear = Linear {
        factors: names,
        length: a.shape[a.rank() - 1],
        addend,
        scales: &["alpha", "beta"],
        ..Linear::default()
    };
    if context.call.name == "matmul" {
        // An operand that is broadcast gets a gradient per matrix, and then their sum.
        // That sum has a wide accumulator, so any number of matrices costs as much as three.
        let [own, other] = [a, b].map(|tensor| &tensor.shape[..tensor.rank().saturating_sub(2)]);
        let matrices = broadcast(own, other).map_or(1, |batch| numel(&batch));
        let repeated = names
            .iter()
            .zip([own, other])
            .filter(|(_, own)| numel(own) < matrices);
        linear.staged = repeated.map(|(&name, _)| (name, 3)).collect();
    }
    let is_scaled = |name| {
        context
            .call
            .maybe_float(name)
            .is_some_and(|scale| scale != 1.0)
    };
    if is_scaled("beta") {
        linear.staged.push(("input", 3));
    }
    if is_scaled("alpha") {
        linear.staged.extend(names.map(|name| (name, 1)));
    }
    linear.model(context)
}

/// M, K and N. Any one of them may be the long one, since each is summed over in some gradient.
fn draw_sizes(draw: &mut Draw) -> [usize; 3] {
    let long = draw.size("length", Size::Long);
    let room = (60_000 / long.max(1)).max(2);
    let [a, b] = ["width", "other width"].map(|name| draw.size(name, Size::Width).min(room));
    let b = b.min((1_000_000 / (long * a).max(1)).max(2));
    match draw.word("length along", "K | M | N").as_str() {
        "K" => [a, long, b],
        "M" => [long, a, b],
        _ => [a, b, long],
    }
}

/// Terms of one sign add up to a large sum, in which a narrow accumulator shows.
fn draw_factors(draw: &mut Draw, [left, right]: [&str; 2], shapes: [&[usize]; 2]) {
    let data = match draw.word("second factor", "mixed | positive").as_str() {
        "mixed" => Data::Mild,
        _ => Data::Fixed(Recipe::Range(0.0, 1.0)),
    };
    draw.input(left, shapes[0]).data(Data::Wild).multiplied();
    draw.input(right, shapes[1]).data(data);
}

fn probe_matmul(draw: &mut Draw) {
    let [m, k, n] = draw_sizes(draw);
    let levels = "matrices | batches | batch_matrix | matrix_batch | crossed | matrix_vector \
        | vector_matrix | vectors | batch_vector | vector_batch | empty_batch";
    let (left, right): (&[usize], &[usize]) = match draw.word("operands", levels).as_str() {
        "matrices" => (&[m, k], &[k, n]),
        "batches" => (&[2, m, k], &[2, k, n]),
        "batch_matrix" => (&[3, m, k], &[k, n]),
        "matrix_batch" => (&[m, k], &[3, k, n]),
        "crossed" => (&[2, 1, m, k], &[2, k, n]),
        "matrix_vector" => (&[m, k], &[k]),
        "vector_matrix" => (&[k], &[k, n]),
        "vectors" => (&[k], &[k]),
        "batch_vector" => (&[2, m, k], &[k]),
        "vector_batch" => (&[k], &[2, k, n]),
        _ => (&[0, m, k], &[1, k, n]),
    };
    draw_factors(draw, ["input", "other"], [left, right]);
}

/// Gives the shape of the product.
fn probe_stacked(draw: &mut Draw, rank: usize, names: [&str; 2]) -> Vec<usize> {
    let [m, k, n] = draw_sizes(draw);
    let batch = if rank == 3 {
        vec![draw.count("batch", "2 | 1 | 0 | 3")]
    } else {
        Vec::new()
    };
    let [left, right, product] = [[m, k], [k, n], [m, n]].map(|tail| [&batch[..], &tail].concat());
    draw_factors(draw, names, [&left, &right]);
    product
}

fn probe_added(draw: &mut Draw, rank: usize, names: [&str; 2]) {
    let full = probe_stacked(draw, rank, names);
    let shape = match draw.word("addend", "full | row | column | scalar").as_str() {
        "full" => full,
        "row" => vec![full[rank - 1]],
        "column" => vec![full[rank - 2], 1],
        _ => Vec::new(),
    };
    // With `beta: 0` the addend must not be read, whatever it holds.
    let ignored = draw.attr("beta", "- | 0.0 | 0.3 | -2.0") == Attr::Float(0.0);
    draw.attr("alpha", "- | 0.7 | -3.0");
    draw.input("input", &shape)
        .data(if ignored { Data::Wild } else { Data::Mild });
}

fn probe_linear(draw: &mut Draw) {
    let [m, k, n] = draw_sizes(draw);
    let input: &[usize] = match draw.count("rank", "2 | 1 | 3") {
        1 => &[k],
        2 => &[m, k],
        _ => &[2, m, k],
    };
    draw_factors(draw, ["input", "weight"], [input, &[n, k]]);
    draw.optional("bias", &[n]);
}
