//! Matrix products.

use crate::bound::linear::Linear;
use crate::ops::check::{self, Invalid, invalid};
use crate::ops::split::Rows;
use crate::ops::{Call, Op, Output, single};
use crate::tensor::shape::broadcast;

pub fn ops() -> Vec<Op> {
    vec![
        Op::new("matmul", "input: AnyTensor, other: AnyTensor", matmul, |scene| {
            let length = *scene.call.first().shape.last().unwrap_or(&1);
            Linear { factors: &["input", "other"], length, ..Linear::default() }.model(scene)
        })
        .rows(rows),
    ]
}

fn matmul(call: &Call) -> Result<Vec<Output>, Invalid> {
    let (a, b) = (call.tensor("input"), call.tensor("other"));
    check::rank(a, 1..=usize::MAX, "[..., M, K] or [K]")?;
    check::rank(b, 1..=usize::MAX, "[..., K, N] or [K]")?;
    check::same_dtype(call, &["other"])?;
    let (batch_a, matrix_a) = a.shape.split_at(a.rank().saturating_sub(2));
    let (batch_b, matrix_b) = b.shape.split_at(b.rank().saturating_sub(2));
    let (m, k) = matrix_a.split_at(matrix_a.len() - 1);
    let refuse = |fix: String| {
        invalid("other", format!("{:?} cannot be multiplied by {:?}", a.shape, b.shape), fix)
    };
    if k[0] != matrix_b[0] {
        return Err(refuse(format!("give `other` {} rows", k[0])));
    }
    let batch = broadcast(batch_a, batch_b)
        .ok_or_else(|| refuse("make the leading sizes equal, or 1".into()))?;
    single(call, &[&batch, m, &matrix_b[1..]].concat())
}

fn rows(call: &Call) -> Rows {
    let (a, b) = (&call.tensor("input").shape, &call.tensor("other").shape);
    match b.len().checked_sub(2) {
        None | Some(0) => Rows::of_input(a.len() - 1),
        Some(axes) if a.len() == b.len() && a[..axes] == b[..axes] => {
            Rows { inputs: &["input", "other"], axes }
        }
        Some(_) => Rows::NONE,
    }
}
