//! A spec's `probe:`, which replaces the levels of some factors.

use std::slice;

use crate::base::words;
use crate::ops::Attr;
use crate::ops::draw::Factor;
use crate::probe::domain::{Domain, Pins, Subject};
use crate::probe::plan;
use crate::spec::node::{self, MapEntry, Node};
use crate::spec::{SpecError, attr};

/// The largest integer that a factor can be pinned to.
const LARGEST_PIN: i64 = 1 << 19;

/// Pins the factors that `probe:` has `entries` for, and those that `attrs:` sets.
pub fn apply(domain: &mut Domain, entries: &[(&String, &MapEntry)]) -> node::Result<()> {
    let factors = plan::survey(domain);
    let mut pins = Pins::new();
    for &(name, entry) in entries {
        let Some(choice) = factors.get(name) else {
            let message = format!("this probe has no choice `{name}`");
            let fix = words::choices(name, factors.keys().map(String::as_str));
            return Err(SpecError::new(entry.key, message, fix));
        };
        pins.insert(name.clone(), read_levels(&entry.node, &choice.factor)?);
    }
    // An attribute is set whatever is drawn, but the shapes that go with it need it drawn too.
    if let Subject::Catalog(op) = &domain.subject {
        for (name, value) in &op.attrs {
            let Some(choice) = factors.get(name) else {
                continue;
            };
            let usual = &choice.factor.levels;
            let level = if is_like(value, usual) {
                value
            } else {
                &usual[0]
            };
            pins.entry(name.clone()).or_insert(vec![level.clone()]);
        }
    }
    let sizes = pins.keys().filter(|name| factors[*name].factor.is_size);
    domain.pinned_sizes = sizes.cloned().collect();
    domain.pins = pins;
    Ok(())
}

fn read_levels(node: &Node, factor: &Factor) -> node::Result<Vec<Attr>> {
    let name = &factor.name;
    // A list holds several levels, unless it is flat and the factor's levels are lists themselves.
    let takes_lists = factor
        .levels
        .iter()
        .any(|level| matches!(level, Attr::List(_)));
    let is_flat = node.items().iter().all(|item| item.list().is_err());
    let items = if takes_lists && is_flat {
        slice::from_ref(node)
    } else {
        node.items()
    };
    let mut levels = Vec::new();
    for item in items {
        let level = attr::read(item)?;
        if !is_like(&level, &factor.levels) {
            let usual: Vec<_> = factor.levels.iter().map(Attr::to_string).collect();
            let fix = words::choices(&level.to_string(), usual.iter().map(String::as_str));
            return Err(item.problem(format!("`{name}` cannot be `{level}`"), fix));
        }
        levels.push(level);
    }
    if levels.is_empty() {
        return Err(node.problem(format!("`{name}` has no values"), "give it at least one"));
    }
    Ok(levels)
}

/// Whether an op's probe can take this level in place of its `usual` ones.
fn is_like(level: &Attr, usual: &[Attr]) -> bool {
    if usual.contains(level) {
        return true;
    }
    match level {
        Attr::Int(number) => {
            let is_no_larger = |known: &Attr| matches!(known, Attr::Int(known) if known <= number);
            *number <= LARGEST_PIN && usual.iter().any(is_no_larger)
        }
        Attr::Float(number) => {
            number.is_finite() && usual.iter().any(|known| matches!(known, Attr::Float(_)))
        }
        Attr::List(items) => {
            let mut usual_items = Vec::new();
            for known in usual {
                if let Attr::List(list) = known
                    && list.len() == items.len()
                {
                    usual_items.extend_from_slice(list);
                }
            }
            !items.is_empty() && items.iter().all(|item| is_like(item, &usual_items))
        }
        Attr::None | Attr::Bool(_) | Attr::Str(_) | Attr::DType(_) | Attr::Tensor(_) => false,
    }
}
