//! Scaled dot-product attention.

mod model;
mod probe;

use super::{broadcasts_to, check_number};
use crate::ops::check::{self, ArgumentError, invalid};
use crate::ops::split::Rows;
use crate::ops::{Call, Meta, Op, Output, single};
use crate::tensor::shape::broadcast;
use crate::tensor::{DType, numel};

pub fn ops() -> Vec<Op> {
    let signature = "query: Tensor, key: Tensor, value: Tensor, attn_mask: AnyTensor = none, \
        dropout_p: float = 0, is_causal: bool = false, scale: float = none, enable_gqa: bool = false";
    let op = Op::new(
        "scaled_dot_product_attention",
        signature,
        shape,
        |context| Ok(model::model(context)),
    );
    vec![op.rows(rows).probe(probe::probe)]
}

/// The sizes before the matrices of a tensor: its batch and its heads.
fn head_sizes(shape: &[usize]) -> &[usize] {
    &shape[..shape.len().saturating_sub(2)]
}

fn row_count(shape: &[usize]) -> usize {
    shape[shape.len() - 2]
}

fn column_count(shape: &[usize]) -> usize {
    shape[shape.len() - 1]
}

fn matrices(heads: &[usize], rows: usize, columns: usize) -> Vec<usize> {
    [heads, &[rows, columns]].concat()
}

fn shape(call: &Call) -> Result<Vec<Output>, ArgumentError> {
    let [query, key, value] = ["query", "key", "value"].map(|name| call.tensor(name));
    let least_rank = if call.flag("enable_gqa") { 3 } else { 2 };
    for tensor in [query, key, value] {
        check::rank(tensor, least_rank..=usize::MAX, "[N, heads, length, size]")?;
    }
    check::same_dtype(call, &["key", "value"])?;
    if call.float("dropout_p") != 0.0 {
        let problem = "dropout is random, so it has no golden";
        return Err(invalid("dropout_p", problem, "leave it at 0"));
    }
    check_number(call, "scale", |_| true, "a finite number")?;

    let queries = row_count(&query.shape);
    let keys = row_count(&key.shape);
    let value_size = column_count(&value.shape);
    let key_shape = matrices(head_sizes(&key.shape), keys, column_count(&query.shape));
    check::shape(call, "key", &key_shape)?;
    let value_shape = matrices(head_sizes(&value.shape), keys, value_size);
    check::shape(call, "value", &value_shape)?;

    let mut heads = head_sizes(&query.shape).to_vec();
    for tensor in [key, value] {
        heads = join_heads(call, &heads, tensor)?;
    }
    if let Some(mask) = call.optional("attn_mask") {
        check_mask(call, mask, &matrices(&heads, queries, keys))?;
    }
    single(call, &matrices(&heads, queries, value_size))
}

/// Broadcasts `heads` with those of the key or the value.
fn join_heads(call: &Call, heads: &[usize], tensor: &Meta) -> Result<Vec<usize>, ArgumentError> {
    let mut tensor_heads = head_sizes(&tensor.shape).to_vec();
    if call.flag("enable_gqa")
        && let Some(count) = tensor_heads.last_mut()
        && let Some(&wanted) = heads.last()
        && wanted.is_multiple_of(*count)
    {
        *count = wanted;
    }
    broadcast(heads, &tensor_heads).ok_or_else(|| {
        let problem = format!(
            "the heads of {:?} do not fit those of the query {:?}",
            tensor.shape,
            call.tensor("query").shape
        );
        let fix = "make them equal, or a divisor with `enable_gqa: true`";
        invalid(&tensor.name, problem, fix)
    })
}

fn check_mask(call: &Call, mask: &Meta, scores: &[usize]) -> Result<(), ArgumentError> {
    if call.flag("is_causal") {
        let problem = "a causal mask and `attn_mask` exclude each other";
        return Err(invalid("is_causal", problem, "keep one"));
    }
    if mask.rank() < 2 || !broadcasts_to(&mask.shape, scores) {
        check::shape(call, "attn_mask", scores)?;
    }
    if ![DType::Bool, DType::F32].contains(&mask.dtype) {
        check::same_dtype(call, &["attn_mask"])?;
    }
    Ok(())
}

/// A call is cut along the leading axes on which no input is broadcast or grouped.
fn rows(call: &Call) -> Rows {
    let query_heads = head_sizes(&call.first().shape);
    let common_axes = |tensor: &Meta| {
        let heads = head_sizes(&tensor.shape);
        if heads.len() != query_heads.len() {
            return 0;
        }
        let pairs = query_heads.iter().zip(heads);
        pairs.take_while(|(a, b)| a == b).count()
    };
    let axes = common_axes(call.tensor("key")).min(common_axes(call.tensor("value")));
    if let Some(mask) = call.optional("attn_mask")
        && numel(head_sizes(&mask.shape)) > 1
    {
        return Rows {
            inputs: &["query", "key", "value", "attn_mask"],
            axes: axes.min(common_axes(mask)),
        };
    }
    Rows {
        inputs: &["query", "key", "value"],
        axes,
    }
}
