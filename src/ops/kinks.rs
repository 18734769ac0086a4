//! Points where an op has more than one right answer: tied maxima, a relu at zero, equal values
//! with different indices. The golden holds PyTorch's choice. Only the elements that differ from
//! it are brought here, and each gets the valid answer that is nearest to the kernel's.

use std::collections::HashMap;

use petgraph::algo::dinics;
use petgraph::graph::{Graph, NodeIndex};
use petgraph::unionfind::UnionFind;

use crate::ops::Call;
use crate::ops::bound::pointwise::Corner;
use crate::tensor::dtype::FloatFormat;
use crate::tensor::{Tensor, TensorName, View};

/// The note on a gradient that is wrong however the ties are broken.
pub const NOT_A_SPLIT: &str =
    "among tied elements, the gradient is not a split of the upstream value";

/// An op's rule for which results other than the golden's are right as well.
pub type Kinks = fn(&Query) -> Accepted;

/// One tensor of a kernel's that differs from the golden, and all that a rule may look at.
pub struct Query<'a> {
    pub call: &'a Call,
    /// The name of the tensor that is being judged, such as `indices` or `grad.input`.
    pub tensor: &'a TensorName,
    /// That tensor, as the kernel gave it.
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

    /// The upstream gradient, if the tensor that is being judged is the gradient of this input.
    pub fn upstream_for(&self, input: &str) -> Option<Tensor> {
        if self.tensor.is_gradient_of(input) {
            self.upstream()
        } else {
            None
        }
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

/// The rule of a pointwise op: at a corner, any slope between those of its two sides is right.
pub fn slopes_at(query: &Query, corners: &[Corner]) -> Accepted {
    let mut accepted = Accepted::default();
    let Some(upstream) = query.upstream_for("input") else {
        return accepted;
    };
    let input = query.input("input");
    for &index in query.wrong {
        let x = input.view().at(index);
        let Some(&(_, left, right)) = corners.iter().find(|corner| corner.0 == x) else {
            continue;
        };
        let g = upstream.view().at(index);
        let least = (g * left).min(g * right);
        let most = (g * left).max(g * right);
        let nearest = query.got.at(index).max(least).min(most);
        accepted.values.push((index, nearest));
    }
    accepted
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
    // Shares that have a member in common form a group, which is judged as a whole.
    let mut groups = UnionFind::new(shares.len());
    let mut first_share = HashMap::new();
    for (index, share) in shares.iter().enumerate() {
        for &member in &share.members {
            let first = *first_share.entry(member).or_insert(index);
            groups.union(first, index);
        }
    }
    let mut shares_of_group = HashMap::<usize, Vec<&Share>>::new();
    for (index, share) in shares.iter().enumerate() {
        let group = groups.find_mut(index);
        shares_of_group.entry(group).or_default().push(share);
    }
    shares_of_group.retain(|_, shares| shares.iter().any(|share| share.members.len() > 1));

    let mut accepted = Accepted::default();
    let mut is_valid = HashMap::new();
    for &index in wrong {
        let Some(&share) = first_share.get(&index) else {
            continue;
        };
        let group = groups.find_mut(share);
        let Some(tied) = shares_of_group.get(&group) else {
            continue;
        };
        let entry = is_valid.entry(group);
        if *entry.or_insert_with(|| divides(query.got, tied)) {
            accepted.values.push((index, query.got.at(index)));
        } else {
            accepted.note.get_or_insert_with(|| NOT_A_SPLIT.into());
        }
    }
    accepted
}

/// The shares that reach one element.
#[derive(Default)]
struct Arrivals {
    count: f64,
    /// The sum of their amounts' sizes.
    size: f64,
}

impl Arrivals {
    /// How far rounding can move the element.
    fn slack(&self, format: FloatFormat) -> f64 {
        (2.0 + self.count) * (format.unit.max(1e-13) * self.size + format.spacing(0.0))
    }
}

/// Whether amounts can flow between shares and their members so that each member ends with its
/// value in `got`. One more node lends each member its rounding errors.
fn divides(got: View, shares: &[&Share]) -> bool {
    let Some(format) = got.dtype.float() else {
        return false;
    };
    let mut members = HashMap::<usize, Arrivals>::new();
    for share in shares {
        for &member in &share.members {
            let arrivals = members.entry(member).or_default();
            arrivals.count += 1.0;
            arrivals.size += share.amount.abs();
        }
    }
    let received: f64 = members.keys().map(|&member| got.at(member)).sum();
    let sent: f64 = shares.iter().map(|share| share.amount).sum();
    let excess = received - sent;
    let lendable: f64 = members.values().map(|member| member.slack(format)).sum();
    if !excess.is_finite() || excess.abs() > lendable {
        return false;
    }

    // The flow is in whole numbers, so that the search ends. Their rounding is far below the slack.
    let total: f64 = members
        .iter()
        .map(|(&member, arrivals)| got.at(member).abs() + arrivals.size)
        .sum();
    let whole = |amount: f64| (amount / (total + lendable) * (1_u64 << 60) as f64) as i64;
    let mut network = Network::new();
    let lender = network.graph.add_node(());
    let mut nodes = HashMap::new();
    for (&member, arrivals) in &members {
        let node = network.graph.add_node(());
        let room = whole(arrivals.slack(format)).unsigned_abs() + 64;
        network.graph.add_edge(lender, node, room);
        network.graph.add_edge(node, lender, room);
        network.supply(node, -whole(got.at(member)));
        nodes.insert(member, node);
    }
    for share in shares {
        let node = network.graph.add_node(());
        let amount = whole(share.amount);
        for member in &share.members {
            network.connect(node, nodes[member], amount);
        }
        network.supply(node, amount);
    }
    network.supply(lender, -network.balance);
    network.delivers_all()
}

/// A flow network whose nodes have supplies and demands.
struct Network {
    /// The weights of its edges are their capacities.
    graph: Graph<(), u64>,
    source: NodeIndex,
    sink: NodeIndex,
    /// The sum of the supplies.
    supplied: u64,
    /// The supplies, less the demands.
    balance: i64,
}

impl Network {
    fn new() -> Self {
        let mut graph = Graph::new();
        Self {
            source: graph.add_node(()),
            sink: graph.add_node(()),
            graph,
            supplied: 0,
            balance: 0,
        }
    }

    /// Lets up to `amount` flow between two nodes. A negative amount flows backwards.
    fn connect(&mut self, from: NodeIndex, to: NodeIndex, amount: i64) {
        if amount > 0 {
            self.graph.add_edge(from, to, amount.unsigned_abs());
        } else {
            self.graph.add_edge(to, from, amount.unsigned_abs());
        }
    }

    /// Gives a node its supply. A negative supply is a demand.
    fn supply(&mut self, node: NodeIndex, amount: i64) {
        self.balance += amount;
        if amount > 0 {
            self.supplied += amount.unsigned_abs();
            self.connect(self.source, node, amount);
        } else {
            self.connect(self.sink, node, amount);
        }
    }

    /// Whether all that is supplied can reach a demand.
    fn delivers_all(&self) -> bool {
        let (flow, _) = dinics(&self.graph, self.source, self.sink);
        flow == self.supplied
    }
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
