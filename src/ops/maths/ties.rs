//! Which gradients are valid where elements or operands tie.

use std::array;
use std::collections::BTreeSet;

use petgraph::unionfind::UnionFind;

use crate::ops::bound::Arith;
use crate::ops::bound::elementwise::Elementwise;
use crate::ops::bound::lanes::Lanes;
use crate::ops::kinks::{Accepted, NOT_A_SPLIT, Query};
use crate::tensor::{DType, Tensor, View};

/// Whether `got` is an average of ways to hand each of `amounts` to an element of its own.
///
/// By Rado's theorem, that is when the totals agree and no few of `got` add up to more than as many
/// of the greatest amounts.
pub fn is_split(dtype: DType, mut got: Vec<f64>, mut amounts: Vec<f64>) -> bool {
    let Some(format) = dtype.float() else {
        return false;
    };
    if amounts.len() > got.len() {
        return false;
    }
    amounts.resize(got.len(), 0.0);
    got.sort_unstable_by(|a, b| b.total_cmp(a));
    amounts.sort_unstable_by(|a, b| b.total_cmp(a));
    let unit = 4.0 * format.unit + 4.0 * f64::EPSILON * got.len() as f64;
    let mut excess = 0.0;
    let mut slack = 0.0;
    for (got, amount) in got.iter().zip(&amounts) {
        excess += got - amount;
        slack += unit * amount.abs().max(got.abs()) + format.spacing(0.0);
        if excess > slack {
            return false;
        }
    }
    excess.is_finite() && -excess <= slack
}

/// The lanes that hold a wrong element.
pub fn wrong_lanes(query: &Query, lanes: &Lanes) -> Vec<usize> {
    let mut is_wrong = vec![false; query.got.len()];
    for &index in query.wrong {
        is_wrong[index] = true;
    }
    let holds_one = lanes.map(|row| (0..lanes.length).any(|j| is_wrong[lanes.index(row, j)]));
    (0..lanes.count).filter(|&row| holds_one[row]).collect()
}

/// What an examination of ties has found so far.
#[derive(Default)]
pub struct Findings {
    /// The elements whose values are right as the kernel gave them.
    pub valid: BTreeSet<usize>,
    /// Whether the gradient among some tied elements is not a split of their upstream values.
    pub has_bad_split: bool,
}

impl Findings {
    pub fn accepted(self, query: &Query) -> Accepted {
        let mut accepted = Accepted::where_(query, |index| self.valid.contains(&index));
        if self.has_bad_split {
            accepted.note = Some(NOT_A_SPLIT.into());
        }
        accepted
    }
}

/// The slopes on the two sides of a point, in either order.
#[derive(Clone, Copy)]
pub struct Slopes {
    left: f64,
    right: f64,
}

impl Slopes {
    pub fn between(left: f64, right: f64) -> Self {
        Self { left, right }
    }

    /// The slope at a point that is no kink.
    pub fn only(slope: f64) -> Self {
        Self::between(slope, slope)
    }
}

/// Gives the operands behind each element of the output.
fn reader<'a, const N: usize>(
    query: &Query,
    operands: &'a Elementwise<N>,
) -> impl Fn(usize) -> [f64; N] + use<'a, N> {
    let make = |name| query.call.optional(name).map(|_| query.input(name));
    let tensors = operands.names.map(make);
    move |output| {
        array::from_fn(|operand| match &tensors[operand] {
            Some(tensor) => tensor.view().at(operands.source(operand, output)),
            None => operands.numbers[operand],
        })
    }
}

/// The gradient of an operand, which is being judged.
struct Judged {
    /// The operand's position.
    operand: usize,
    upstream: Tensor,
}

impl Judged {
    fn of(query: &Query, names: &[&str]) -> Option<Self> {
        let is_judged = |name: &&str| query.tensor.is_gradient_of(name);
        Some(Self {
            operand: names.iter().position(is_judged)?,
            upstream: query.upstream()?,
        })
    }
}

/// Accepts any gradient within the range of slopes that `slopes` gives an operand at each output.
pub fn between_slopes<const N: usize>(
    query: &Query,
    operands: &Elementwise<N>,
    slopes: impl Fn(usize, [f64; N]) -> Slopes,
) -> Accepted {
    let mut accepted = Accepted::default();
    let Some(Judged { operand, upstream }) = Judged::of(query, &operands.names) else {
        return accepted;
    };
    let read = reader(query, operands);
    let lanes = operands.lanes(operand);
    for &element in query.wrong {
        let mut least = 0.0;
        let mut most = 0.0;
        for j in 0..lanes.length {
            let output = lanes.index(element, j);
            let Slopes { left, right } = slopes(operand, read(output));
            let g = upstream.view().at(output);
            least += (g * left).min(g * right);
            most += (g * left).max(g * right);
        }
        if least < most {
            let nearest = query.got.at(element).max(least).min(most);
            accepted.values.push((element, nearest));
        }
    }
    accepted
}

/// The rule of an op whose output is one of two operands. `wins` says whether its first argument
/// beats its second. Where the operands are equal, their gradients must share the upstream value.
pub fn between_operands(
    query: &Query,
    operands: &Elementwise<2>,
    wins: fn(f64, f64) -> bool,
) -> Accepted {
    let mut accepted = between_slopes(query, operands, |operand, values| {
        let x = values[operand];
        let rival = values[1 - operand];
        if x == rival {
            Slopes::between(0.0, 1.0)
        } else {
            Slopes::only(wins(x, rival).into())
        }
    });
    if !accepted.values.is_empty()
        && let Some(first) = kernel_gradient(query, operands.names[0])
        && let Some(second) = kernel_gradient(query, operands.names[1])
        && let Some(judged) = Judged::of(query, &operands.names)
    {
        let balances = balances(query, operands, [first, second], &judged, wins);
        let before = accepted.values.len();
        accepted.values.retain(|&(index, _)| {
            balances[index].is_even(first.dtype) || balances[index].is_even(second.dtype)
        });
        if accepted.values.len() < before {
            accepted.note = Some(NOT_A_SPLIT.into());
        }
    }
    accepted
}

/// The kernel's gradient of this input, if it gave one of the right shape.
fn kernel_gradient<'a>(query: &Query<'a>, input: &str) -> Option<View<'a>> {
    let &(_, gradient) = query.grads.iter().find(|(name, _)| *name == input)?;
    (gradient.shape == query.call.tensor(input).shape).then_some(gradient)
}

/// Ties link elements of the two gradients into groups, and each group's total is known. This
/// gives the balance of its group for each element of the gradient that is being judged.
fn balances(
    query: &Query,
    operands: &Elementwise<2>,
    gradients: [View; 2],
    judged: &Judged,
    wins: fn(f64, f64) -> bool,
) -> Vec<Balance> {
    // The elements of the second gradient are numbered after those of the first.
    let starts = [0, gradients[0].len()];
    let mut balances = Vec::new();
    for got in gradients.into_iter().flat_map(View::to_values) {
        balances.push(Balance {
            excess: got,
            ..Balance::default()
        });
    }
    let mut groups = UnionFind::new(balances.len());
    let read = reader(query, operands);
    for output in 0..operands.len() {
        let [a, b] = read(output);
        let of_a = starts[0] + operands.source(0, output);
        let of_b = starts[1] + operands.source(1, output);
        if a.is_nan() || b.is_nan() {
            balances[of_a].size = f64::INFINITY;
            balances[of_b].size = f64::INFINITY;
        } else if a == b {
            groups.union(of_a, of_b);
        }
        let winner = if wins(b, a) { of_b } else { of_a };
        let g = judged.upstream.view().at(output);
        balances[winner].add(Balance {
            excess: -g,
            size: g.abs(),
            terms: 1.0,
        });
    }
    let mut totals = vec![Balance::default(); balances.len()];
    for (member, balance) in balances.into_iter().enumerate() {
        totals[groups.find_mut(member)].add(balance);
    }
    let start = starts[judged.operand];
    (start..start + gradients[judged.operand].len())
        .map(|member| totals[groups.find_mut(member)])
        .collect()
}

/// Gradients, less the upstream values that they should add up to.
#[derive(Clone, Copy, Default)]
struct Balance {
    excess: f64,
    /// The summed sizes of those upstream values. Infinite where a NaN leaves nothing to expect.
    size: f64,
    /// How many upstream values there are.
    terms: f64,
}

impl Balance {
    fn add(&mut self, other: Self) {
        self.excess += other.excess;
        self.size += other.size;
        self.terms += other.terms;
    }

    /// Whether rounding in this dtype explains the excess.
    fn is_even(self, dtype: DType) -> bool {
        let Arith { storage, working } = Arith::of(dtype);
        let unit = 4.0 * storage.unit + self.terms * working.unit;
        let slack = unit * self.size + 2.0 * self.terms * storage.spacing(0.0);
        self.size.is_infinite() || self.excess.abs() <= slack
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_split_neither_adds_nor_loses_nor_overshoots() {
        let valid = |got: &[f64], amounts: &[f64]| is_split(DType::F32, got.into(), amounts.into());
        assert!(valid(&[0.0, -3.0, 0.0], &[-3.0]));
        assert!(valid(&[-1.0, -1.0, -1.0], &[-3.0]));
        assert!(valid(&[2.0, 2.0], &[1.0, 3.0]));
        assert!(!valid(&[3.0, 3.0], &[3.0]), "duplicated");
        assert!(!valid(&[0.0, 0.0], &[3.0]), "dropped");
        assert!(
            !valid(&[4.0, 0.0], &[1.0, 3.0]),
            "two outputs taken from one element"
        );
        assert!(!valid(&[f64::NAN, 3.0], &[3.0]));
        assert!(!valid(&[f64::INFINITY, 3.0], &[3.0]));
    }
}
