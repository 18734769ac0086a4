//! Finds the tolerances whose tensor never came up, where only a run can tell.

use indexmap::IndexMap;

use crate::case::Tolerances;
use crate::outcome::Outcome;

/// For each rule's origin and name, whether it has applied to a tensor.
#[derive(Default)]
pub struct RuleUse(IndexMap<(String, String), bool>);

impl RuleUse {
    /// Notes that a case was checked under the rules of these `names`. `origin` ends a sentence.
    pub fn add<'a>(
        &mut self,
        origin: &str,
        names: impl Iterator<Item = &'a str>,
        outcome: &Outcome,
    ) {
        if outcome.tensors.is_empty() {
            return;
        }
        for name in names {
            let mut tensors = outcome.tensors.iter();
            let applies = tensors.any(|tensor| Tolerances::covers(name, tensor.name.as_str()));
            *self.0.entry((origin.into(), name.into())).or_default() |= applies;
        }
    }

    /// A sentence for each rule that has not applied.
    pub fn idle(&self) -> impl Iterator<Item = String> {
        let idle = self.0.iter().filter(|(_, has_applied)| !**has_applied);
        idle.map(|((origin, name), _)| {
            format!("no case that ran has a tensor `{name}`, which has a tolerance in {origin}")
        })
    }
}
