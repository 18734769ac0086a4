//! Which gradients are valid where elements or operands tie.

use std::array;

use petgraph::unionfind::UnionFind;

use crate::ops::bound::Arith;
use crate::ops::bound::elementwise::Elementwise;
use crate::ops::kinks::{Accepted, Query};
use crate::tensor::{DType, Tensor, View};

pub const NOT_A_SPLIT: &str =
    "among tied elements, the gradient is not a split of the upstream value";

/// Whether `got` is an average of ways to hand each of `amounts` to an element of its own.
///
/// By Rado's theorem, that is when the totals agree and no few of `got` add up to more than as many
/// of the greatest amounts.
pub fn is_split(dtype: DType, mut got: Vec<f64>, mut amounts: Vec<f64>) -> bool {
    let Some(format) = dtype.float().filter(|_| amounts.len() <= got.len()) else {
        return false;
    };
    amounts.resize(got.len(), 0.0);
    for values in [&mut got, &mut amounts] {
        values.sort_unstable_by(|a, b| b.total_cmp(a));
    }
    let (mut excess, mut slack) = (0.0, 0.0);
    let unit = 4.0 * format.unit + 4.0 * f64::EPSILON * got.len() as f64;
    let prefixes_fit = got.iter().zip(&amounts).all(|(got, amount)| {
        excess += got - amount;
        slack += unit * amount.abs().max(got.abs()) + format.spacing(0.0);
        excess <= slack
    });
    prefixes_fit && excess.is_finite() && -excess <= slack
}

/// The operands behind each element of the output.
fn reader<'a, const N: usize>(
    query: &Query,
    operands: &'a Elementwise<N>,
) -> impl Fn(usize) -> [f64; N] + use<'a, N> {
    let tensors = operands
        .names
        .map(|name| query.call.optional(name).map(|_| query.input(name)));
    move |output| {
        array::from_fn(|k| match &tensors[k] {
            Some(tensor) => tensor.view().at(operands.source(k, output)),
            None => operands.numbers[k],
        })
    }
}

/// The number of the operand whose gradient is being judged, and the upstream gradient.
fn subject<const N: usize>(query: &Query, operands: &Elementwise<N>) -> Option<(usize, Tensor)> {
    let name = query.tensor.strip_prefix("grad.")?;
    Some((
        operands.names.iter().position(|&other| other == name)?,
        query.upstream()?,
    ))
}

/// Accepts any gradient within the range of slopes that `slopes` gives an operand at each output.
pub fn between_slopes<const N: usize>(
    query: &Query,
    operands: &Elementwise<N>,
    slopes: impl Fn(usize, [f64; N]) -> (f64, f64),
) -> Accepted {
    let Some((operand, upstream)) = subject(query, operands) else {
        return Accepted::default();
    };
    let (read, lanes) = (reader(query, operands), operands.lanes(operand));
    let nearest = |&lane: &usize| {
        let (mut least, mut most) = (0.0, 0.0);
        for output in (0..lanes.length).map(|j| lanes.index(lane, j)) {
            let ((left, right), g) = (slopes(operand, read(output)), upstream.view().at(output));
            least += (g * left).min(g * right);
            most += (g * left).max(g * right);
        }
        (least < most).then(|| (lane, query.got.at(lane).max(least).min(most)))
    };
    Accepted {
        values: query.wrong.iter().filter_map(nearest).collect(),
        note: None,
    }
}

/// For an op whose output is one of two operands, of which `wins` says whether the first beats the
/// second. Where they are equal, the two gradients must share the upstream value.
pub fn between_operands(
    query: &Query,
    operands: &Elementwise<2>,
    wins: fn(f64, f64) -> bool,
) -> Accepted {
    let mut accepted = between_slopes(query, operands, |operand, values| {
        let (own, rival) = (values[operand], values[1 - operand]);
        if own == rival {
            (0.0, 1.0)
        } else {
            (wins(own, rival).into(), wins(own, rival).into())
        }
    });
    let gradient = |name| {
        query
            .grads
            .iter()
            .find(|grad| grad.0 == name)
            .map(|grad| grad.1)
    };
    let ([Some(first), Some(second)], Some((operand, upstream))) =
        (operands.names.map(gradient), subject(query, operands))
    else {
        return accepted;
    };
    let fits = |view: View, name| view.shape == query.call.tensor(name).shape;
    if accepted.values.is_empty()
        || !fits(first, operands.names[0])
        || !fits(second, operands.names[1])
    {
        return accepted;
    }

    // Ties link elements of the two gradients into groups, and each group's total is known.
    let (read, starts) = (reader(query, operands), [0, first.len()]);
    let got = [first.to_values(), second.to_values()].concat();
    let mut groups = UnionFind::new(got.len());
    let mut balances: Vec<_> = got
        .iter()
        .map(|&got| Balance {
            excess: got,
            ..Balance::default()
        })
        .collect();
    for output in 0..operands.len() {
        let [a, b] = read(output);
        let members = [0, 1].map(|k| starts[k] + operands.source(k, output));
        let g = upstream.view().at(output);
        if a.is_nan() || b.is_nan() {
            members
                .iter()
                .for_each(|&member| balances[member].size = f64::INFINITY);
        } else if a == b {
            groups.union(members[0], members[1]);
        }
        let winner = members[usize::from(wins(b, a))];
        balances[winner].add(Balance {
            excess: -g,
            size: g.abs(),
            terms: 1.0,
        });
    }
    let mut totals = vec![Balance::default(); got.len()];
    for (member, balance) in balances.into_iter().enumerate() {
        totals[groups.find_mut(member)].add(balance);
    }
    let before = accepted.values.len();
    accepted.values.retain(|&(index, _)| {
        let total = totals[groups.find_mut(starts[operand] + index)];
        total.is_even(first.dtype) || total.is_even(second.dtype)
    });
    accepted.note = (accepted.values.len() < before).then(|| NOT_A_SPLIT.into());
    accepted
}

/// Gradients, less the upstream values that they should add up to.
#[derive(Clone, Copy, Default)]
struct Balance {
    excess: f64,
    /// The summed sizes of those upstream values. Infinite where a NaN leaves nothing to expect.
    size: f64,
    terms: f64,
}

impl Balance {
    fn add(&mut self, other: Self) {
        self.excess += other.excess;
        self.size += other.size;
        self.terms += other.terms;
    }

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
