//! Points where an op has more than one right answer: tied maxima, a relu at zero, equal values
//! with different indices. The golden holds PyTorch's choice. Only the elements that differ from
//! it are brought here, and each gets the valid answer that is nearest to the kernel's.

use std::collections::HashMap;

use petgraph::Graph;
use petgraph::algo::dinics;
use petgraph::unionfind::UnionFind;

use crate::ops::Call;
use crate::tensor::{Tensor, TensorName, View};

pub type Kinks = fn(&Query) -> Accepted;

pub struct Query<'a> {
    pub call: &'a Call,
    /// The name of the tensor that is being judged, such as `indices` or `grad.input`.
    pub tensor: &'a TensorName,
    pub got: View<'a>,
    /// The row-major indices of the elements that differ from the golden, in order.
    pub wrong: &'a [usize],
    /// All of the kernel's outputs.
    pub outputs: &'a [Option<View<'a>>],
    /// All of the kernel's gradients, by the name of the input.
    pub grads: &'a [(&'a str, View<'a>)],
    /// Makes an input by its name, or the upstream gradient for `None`.
    pub make: &'a (dyn Fn(Option<&str>) -> Option<Tensor> + Sync),
}

impl Query<'_> {
    pub fn input(&self, name: &str) -> Tensor {
        (self.make)(Some(name)).unwrap_or_else(|| unreachable!("{} has `{name}`", self.call.name))
    }

    pub fn upstream(&self) -> Option<Tensor> {
        (self.make)(None)
    }
}

/// Values to expect in place of the golden's. They are judged under the same tolerance.
#[derive(Debug, Default)]
pub struct Accepted {
    pub values: Vec<(usize, f64)>,
    /// What is wrong at a kink, if something is.
    pub note: Option<String>,
}

impl Accepted {
    /// Accepts the kernel's own value wherever `valid` holds for a wrong element's index.
    pub fn where_(query: &Query, mut valid: impl FnMut(usize) -> bool) -> Self {
        let valid = query.wrong.iter().filter(|&&index| valid(index));
        Self {
            values: valid.map(|&index| (index, query.got.at(index))).collect(),
            note: None,
        }
    }

    pub fn join(mut self, other: Self) -> Self {
        self.values.extend(other.values);
        Self {
            note: self.note.or(other.note),
            ..self
        }
    }
}

/// For a pointwise op: at each `(x, left, right)`, any slope between the two sides' is right.
pub fn slopes_at(query: &Query, kinks: &[(f64, f64, f64)]) -> Accepted {
    let Some(upstream) = query
        .upstream()
        .filter(|_| query.tensor.is_gradient_of("input"))
    else {
        return Accepted::default();
    };
    let input = query.input("input");
    let nearest = |&index: &usize| {
        let (x, g) = (input.view().at(index), upstream.view().at(index));
        let &(_, left, right) = kinks.iter().find(|kink| kink.0 == x)?;
        let (least, most) = ((g * left).min(g * right), (g * left).max(g * right));
        Some((index, query.got.at(index).max(least).min(most)))
    };
    Accepted {
        values: query.wrong.iter().filter_map(nearest).collect(),
        note: None,
    }
}

/// An upstream value, and the elements that tie for it.
#[derive(Debug)]
pub struct Share {
    pub amount: f64,
    pub members: Vec<usize>,
}

/// Accepts a gradient that divides each share among its members in any proportions. `shares` must
/// include all that reach the elements in `wrong`.
pub fn share_among_ties(query: &Query, shares: &[Share], wrong: &[usize]) -> Accepted {
    let mut groups = UnionFind::new(shares.len());
    let mut first_share = HashMap::new();
    for (index, share) in shares.iter().enumerate() {
        for &member in &share.members {
            groups.union(*first_share.entry(member).or_insert(index), index);
        }
    }
    let mut linked = HashMap::<usize, Vec<&Share>>::new();
    for (index, share) in shares.iter().enumerate() {
        linked
            .entry(groups.find_mut(index))
            .or_default()
            .push(share);
    }
    let (mut accepted, mut verdicts) = (Accepted::default(), HashMap::new());
    for &index in wrong {
        let Some(group) = first_share.get(&index).map(|&share| groups.find_mut(share)) else {
            continue;
        };
        let tied = || linked[&group].iter().any(|share| share.members.len() > 1);
        match *verdicts
            .entry(group)
            .or_insert_with(|| tied().then(|| divides(query.got, &linked[&group])))
        {
            Some(true) => accepted.values.push((index, query.got.at(index))),
            Some(false) => {
                let note = "among tied elements, the gradient is not a split of the upstream value";
                accepted.note.get_or_insert_with(|| note.into());
            }
            None => {}
        }
    }
    accepted
}

/// Whether amounts can flow between shares and their members so that each member ends with its
/// value in `got`. One more node lends each member its rounding errors.
fn divides(got: View, shares: &[&Share]) -> bool {
    let Some(format) = got.dtype.float() else {
        return false;
    };
    let mut reaching = HashMap::<usize, (f64, f64)>::new();
    for (share, &member) in shares
        .iter()
        .flat_map(|s| s.members.iter().map(move |m| (s, m)))
    {
        let (count, size) = reaching.entry(member).or_default();
        (*count, *size) = (*count + 1.0, *size + share.amount.abs());
    }
    let slack = |(count, size): (f64, f64)| {
        (2.0 + count) * (format.unit.max(1e-13) * size + format.spacing(0.0))
    };
    let excess = reaching.keys().map(|&member| got.at(member)).sum::<f64>()
        - shares.iter().map(|share| share.amount).sum::<f64>();
    let lendable: f64 = reaching.values().map(|&reach| slack(reach)).sum();
    if !excess.is_finite() || excess.abs() > lendable {
        return false;
    }

    // Whole numbers, so that the search ends. Their rounding is far below the slack.
    let total = reaching
        .iter()
        .map(|(&member, reach)| got.at(member).abs() + reach.1)
        .sum::<f64>();
    let whole = |amount: f64| (amount / (total + lendable) * (1_u64 << 60) as f64) as i64;
    let mut network = Graph::<(), u64>::new();
    let [source, sink, lender] = [(); 3].map(|()| network.add_node(()));
    let mut supplies = Vec::new();
    let mut nodes = HashMap::new();
    for (&member, &reach) in &reaching {
        let (node, room) = (
            network.add_node(()),
            whole(slack(reach)).unsigned_abs() + 64,
        );
        network.extend_with_edges([(lender, node, room), (node, lender, room)]);
        supplies.push((node, -whole(got.at(member))));
        nodes.insert(member, node);
    }
    for share in shares {
        let (node, amount) = (network.add_node(()), whole(share.amount));
        for member in share.members.iter().map(|member| nodes[member]) {
            let (from, to) = if amount > 0 {
                (node, member)
            } else {
                (member, node)
            };
            network.add_edge(from, to, amount.unsigned_abs());
        }
        supplies.push((node, amount));
    }
    supplies.push((lender, -supplies.iter().map(|supply| supply.1).sum::<i64>()));
    for &(node, supply) in &supplies {
        let (from, to) = if supply > 0 {
            (source, node)
        } else {
            (node, sink)
        };
        network.add_edge(from, to, supply.unsigned_abs());
    }
    let needed: u64 = supplies
        .iter()
        .map(|supply| supply.1.max(0).unsigned_abs())
        .sum();
    dinics(&network, source, sink).0 == needed
}

#[cfg(test)]
mod tests {
    use super::*;

    fn valid(got: &[f64], shares: &[(f64, &[usize])]) -> bool {
        let got = Tensor::from_values(&[got.len()], got.to_vec());
        let shares: Vec<_> = shares
            .iter()
            .map(|&(amount, members)| Share {
                amount,
                members: members.into(),
            })
            .collect();
        divides(got.view(), &shares.iter().collect::<Vec<_>>())
    }

    #[test]
    fn any_split_is_valid_and_nothing_else() {
        let overlapping: [(f64, &[usize]); 2] = [(1.0, &[0, 1]), (-3.0, &[1, 2])];
        assert!(valid(&[1.0, -3.0, 0.0], &overlapping));
        assert!(valid(&[0.5, -1.0, -1.5], &overlapping));
        assert!(!valid(&[1.0, -2.0, -3.0], &overlapping), "duplicated");
        assert!(
            !valid(&[2.0, -1.0, -3.0], &overlapping),
            "the right total, but too much at 0"
        );
        assert!(!valid(&[f64::NAN, 0.0, 0.0], &overlapping));
    }
}
