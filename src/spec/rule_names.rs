//! Checks that the names under `tolerance` are those of tensors that the cases have.

use std::collections::BTreeSet;

use indexmap::IndexMap;

use super::error::{Span, SpecError};
use super::node::{Node, Result};
use super::tolerance;
use crate::base::words;
use crate::case::{Case, Tolerances};
use crate::tensor::TensorName;

/// A custom op may have up to this many outputs without naming them.
const MOST_NUMBERED: usize = 64;

/// The names that the cases of one spec have rules for, by where each is written.
#[derive(Default)]
pub struct RuleNames(IndexMap<usize, RuleName>);

struct RuleName {
    name: String,
    span: Span,
    /// Whether some case with this rule judges a tensor by that name.
    is_used: bool,
}

impl RuleNames {
    /// Takes in a case, and the tree that it was read from.
    pub fn add(&mut self, spec: &Node, case: &Case) -> Result<()> {
        let Some(rules) = spec.get("tolerance") else {
            return Ok(());
        };
        if tolerance::is_rule(rules) {
            return Ok(());
        }
        for (name, entry) in rules.entries()? {
            if name == tolerance::ALL {
                continue;
            }
            let known = self.0.entry(entry.key.start).or_insert_with(|| RuleName {
                name: name.clone(),
                span: entry.key,
                is_used: false,
            });
            if !known.is_used {
                let tensors = judged_tensors(case);
                let is_named = |tensor: &TensorName| Tolerances::covers(name, tensor.as_str());
                known.is_used = tensors.iter().any(is_named);
            }
        }
        Ok(())
    }

    /// A name that none of the `cases` could have is an error. One that they could have, but that
    /// has no effect, gets a warning.
    pub fn check(&self, cases: &[Case]) -> Result<Vec<SpecError>> {
        let unused: Vec<_> = self.0.values().filter(|rule| !rule.is_used).collect();
        if unused.is_empty() {
            return Ok(Vec::new());
        }
        let mut possible = BTreeSet::from(["output", "grad", "after"].map(String::from));
        let mut judged = BTreeSet::new();
        for case in cases {
            possible.extend(possible_tensors(case).iter().map(TensorName::to_string));
            judged.extend(known_tensors(case).iter().map(TensorName::to_string));
            if case.grad.is_some() {
                judged.insert("grad".into());
            }
        }
        let mut warnings = Vec::new();
        for RuleName { name, span, .. } in unused {
            let others = judged.iter().filter(|other| *other != name);
            let fix = words::choices(name, others.map(String::as_str));
            if !possible.contains(name) {
                let message = format!("no case has a tensor `{name}`");
                return Err(SpecError::new(*span, message, fix));
            }
            let message = format!("this rule has no effect, as none of its cases judges `{name}`");
            warnings.push(SpecError::new(*span, message, fix));
        }
        Ok(warnings)
    }
}

/// The tensors that the case is sure to judge.
fn known_tensors(case: &Case) -> Vec<TensorName> {
    case.tensor_names().unwrap_or_else(|| {
        let mut names = vec![TensorName::output("output")];
        names.extend(case.updated().into_iter().map(TensorName::after));
        names.extend(case.wrt().iter().map(|input| TensorName::gradient(input)));
        names
    })
}

/// Those, and the outputs that only the reference can tell of.
fn judged_tensors(case: &Case) -> Vec<TensorName> {
    let mut names = known_tensors(case);
    if case.tensor_names().is_none() {
        let numbered = |index| TensorName::output(&format!("output{index}"));
        names.extend((1..MOST_NUMBERED).map(numbered));
    }
    names
}

/// The tensors that a rule may name: those that the case judges, and those that it turns off.
fn possible_tensors(case: &Case) -> Vec<TensorName> {
    let mut names = judged_tensors(case);
    let call = case.call();
    let arguments = call.args.iter().map(|arg| &arg.name);
    for name in arguments.chain(case.inputs.keys()) {
        names.push(TensorName::gradient(name));
    }
    if let Some(op) = call.op {
        names.extend(
            op.optional_outputs
                .iter()
                .map(|name| TensorName::output(name)),
        );
    }
    names
}
