//! The rules that a tensor can be judged by, and which tensor gets which.

use indexmap::IndexMap;

use crate::base::words::short;
use crate::ops::bound::precision::Precision;
use crate::tensor::DType;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Rule {
    /// The op's error bound, for a kernel that works at this precision.
    Auto(Precision),
    /// numpy's inequality.
    Close {
        rtol: f64,
        atol: f64,
    },
    /// `torch.testing.assert_close`'s table.
    Torch,
    /// torch_npu's `assertRtolEqual`.
    Ascend {
        prec: f64,
        prec16: f64,
    },
    /// At most this many times the largest error of the reference, run in the case's own dtype.
    Peer(f64),
    /// At most this many units in the last place.
    Ulp(f64),
    Exact,
}

/// Rules by the name of a tensor, or of a group of them, such as `grad` or `grad.tensors`.
#[derive(Debug, Clone, Default)]
pub struct Tolerances(IndexMap<String, Rule>);

impl Tolerances {
    /// The name under which a rule holds for every tensor that has none of its own.
    pub const ALL: &str = "default";

    /// Whether a rule under `name` is one for this tensor, or for a group that it is in.
    pub fn covers(name: &str, tensor: &str) -> bool {
        let rest = tensor.strip_prefix(name);
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
    }

    pub fn set(&mut self, name: &str, rule: Rule) {
        self.0.insert(name.into(), rule);
    }

    /// Lays other rules over these. A rule for a group replaces those of the tensors in it.
    pub fn overlay(&mut self, other: &Self) {
        for group in other.0.keys() {
            let prefix = format!("{group}.");
            let is_member = |name: &str| group == Self::ALL || name.starts_with(&prefix);
            self.0.retain(|name, _| !is_member(name));
        }
        self.0.extend(other.0.clone());
    }

    /// The tensors and groups that have a rule of their own.
    pub fn tensor_names(&self) -> impl Iterator<Item = &str> {
        let names = self.0.keys().map(String::as_str);
        names.filter(|name| *name != Self::ALL)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&String, &Rule)> {
        self.0.iter()
    }

    /// The most specific rule for a tensor such as `grad.tensors.0`. `declared` completes `auto`.
    pub fn of(&self, tensor: &str, dtype: DType, declared: Precision) -> Rule {
        let mut rule = self.most_specific(tensor);
        // A tolerance that was meant for the floating tensors must not let a wrong index through.
        if rule.is_none() && dtype.is_float() {
            rule = self.0.get(Self::ALL);
        }
        match rule {
            Some(Rule::Auto(precision)) => Rule::Auto(precision.or(declared)),
            Some(rule) => *rule,
            None => Rule::Auto(declared),
        }
    }

    /// The rule of the tensor itself, or else of the smallest group that it is in.
    fn most_specific(&self, mut name: &str) -> Option<&Rule> {
        loop {
            if let Some(rule) = self.0.get(name) {
                return Some(rule);
            }
            name = name.rsplit_once('.')?.0;
        }
    }

    /// Whether a rule needs the reference to run in the case's own dtype as well.
    pub fn need_peer(&self) -> bool {
        self.0.values().any(|rule| matches!(rule, Rule::Peer(_)))
    }

    /// The coarsest roundoff that is declared for any tensor, or 0.
    pub fn coarsest(&self, declared: Precision) -> f64 {
        let units = self.precisions(declared).map(Precision::unit);
        units.fold(0.0, f64::max)
    }

    /// The same for running sums alone.
    pub fn coarsest_sums(&self, declared: Precision) -> f64 {
        let units = self.precisions(declared).map(Precision::unit_of_sums);
        units.fold(0.0, f64::max)
    }

    fn precisions(&self, declared: Precision) -> impl Iterator<Item = Precision> {
        let of_tensors = self.0.values().filter_map(|rule| match rule {
            Rule::Auto(precision) => Some(*precision),
            _ => None,
        });
        of_tensors.chain([declared])
    }
}

impl Rule {
    /// `torch`'s relative and absolute tolerance.
    pub fn torch_table(dtype: DType) -> (f64, f64) {
        match dtype {
            DType::F64 => (1e-7, 1e-7),
            DType::F32 => (1.3e-6, 1e-5),
            DType::F16 => (1e-3, 1e-5),
            DType::BF16 => (1.6e-2, 1e-5),
            _ => (0.0, 0.0),
        }
    }

    /// The rule as a report names it, with the figures that apply to this dtype.
    pub fn label(self, dtype: DType) -> String {
        match self {
            Self::Auto(precision) => auto_label(precision),
            Self::Close { rtol, atol } => format!("rtol {} atol {}", brief(rtol), brief(atol)),
            Self::Torch => "torch".into(),
            Self::Ascend { prec, prec16 } => {
                let is_half = dtype.is_float() && dtype.bits() == 16;
                format!("ascend {}", brief(if is_half { prec16 } else { prec }))
            }
            Self::Peer(times) => format!("{}x peer", short(times, 3)),
            Self::Ulp(count) => format!("{count} ulp"),
            Self::Exact => "exact".into(),
        }
    }
}

fn auto_label(precision: Precision) -> String {
    let mut label = String::from("auto");
    if let Some(format) = precision.accumulate {
        label += &format!(", {format} sums");
    }
    if let Some(format) = precision.compute {
        label += &format!(", {format}");
    }
    if precision.flush_to_zero {
        label += ", ftz";
    }
    if precision.winograd {
        label += ", winograd";
    }
    if precision.fast_transcendentals {
        label += ", fast";
    }
    label
}

/// A tolerance to three digits. A small one gets an exponent, as in `1e-3`.
fn brief(tolerance: f64) -> String {
    let digits = short(tolerance, 3);
    match digits.parse::<f64>() {
        Ok(rounded) if rounded > 0.0 && rounded < 0.1 => format!("{rounded:e}"),
        _ => digits,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tolerances(rules: &[(&str, Rule)]) -> Tolerances {
        let mut tolerances = Tolerances::default();
        for (name, rule) in rules {
            tolerances.set(name, *rule);
        }
        tolerances
    }

    #[test]
    fn the_most_specific_rule_holds_and_the_default_spares_integers() {
        let rules = tolerances(&[
            (Tolerances::ALL, Rule::Torch),
            ("grad", Rule::Ulp(1.0)),
            ("grad.tensors", Rule::Ulp(2.0)),
        ]);
        let rule = |name, dtype| rules.of(name, dtype, Precision::default());
        assert_eq!(rule("grad.tensors.0", DType::F32), Rule::Ulp(2.0));
        assert_eq!(rule("grad.weight", DType::F32), Rule::Ulp(1.0));
        assert_eq!(rule("output", DType::F32), Rule::Torch);
        assert_eq!(
            rule("indices", DType::I64),
            Rule::Auto(Precision::default())
        );
    }

    #[test]
    fn a_rule_for_a_group_replaces_those_of_its_members() {
        let mut rules = tolerances(&[("grad.weight", Rule::Exact), ("output", Rule::Exact)]);
        let names = |rules: &Tolerances| rules.0.keys().cloned().collect::<Vec<_>>();
        rules.overlay(&tolerances(&[("grad", Rule::Torch)]));
        assert_eq!(names(&rules), ["output", "grad"]);
        rules.overlay(&tolerances(&[(Tolerances::ALL, Rule::Torch)]));
        assert_eq!(names(&rules), [Tolerances::ALL]);
    }
}
