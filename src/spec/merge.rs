//! Laying a case over the top level of its spec.

use super::node::{Map, MapEntry, Node, Value};
use super::tensor::{LAYOUTS, RECIPES};
use super::tolerance;

/// Maps merge recursively. A recipe, layout or rule replaces its rival, and null removes.
pub fn merge(base: &Node, over: &Node) -> Node {
    merge_at(&mut Vec::new(), base, over)
}

/// Merges the two values that the keys in `path` lead to.
fn merge_at<'a>(path: &mut Vec<&'a str>, base: &Node, over: &'a Node) -> Node {
    if is_replaced_whole(path, over) {
        return over.clone();
    }
    let Value::Map(entries) = &over.value else {
        return over.clone();
    };
    let mut merged = if *path == ["tolerance"] && tolerance::is_rule(base) {
        as_default_rule(base)
    } else if let Value::Map(inherited) = &base.value {
        inherited.clone()
    } else {
        return over.clone();
    };
    let describes_tensor = matches!(path[..], ["inputs" | "outputs", _] | ["grad"]);
    if describes_tensor {
        remove_rivals(&mut merged, over);
    }
    for (key, entry) in entries {
        path.push(key);
        let node = match merged.get(key) {
            Some(inherited) => merge_at(path, &inherited.node, &entry.node),
            None => entry.node.clone(),
        };
        path.pop();
        merged.insert(key.clone(), MapEntry { node, ..*entry });
    }
    over.with(Value::Map(merged))
}

/// Whether this is a value whose keys belong together: a rule, or what a matrix name or an upstream
/// gradient stands for.
fn is_replaced_whole(path: &[&str], over: &Node) -> bool {
    match path {
        ["tolerance"] => tolerance::is_rule(over),
        ["tolerance" | "matrix", _] | ["grad", "upstream"] => true,
        _ => false,
    }
}

/// One rule for all tensors, as a map that rules for single tensors can be added to.
fn as_default_rule(rule: &Node) -> Map {
    let entry = MapEntry {
        key: rule.span,
        node: rule.clone(),
    };
    Map::from([(tolerance::ALL.to_owned(), entry)])
}

/// Removes a tensor's inherited recipe if `over` gives one, and likewise its layout.
fn remove_rivals(inherited: &mut Map, over: &Node) {
    if over.has_any(RECIPES) {
        inherited.retain(|key, _| !RECIPES.contains(&key.as_str()));
    }
    if over.has_any(LAYOUTS) {
        inherited.retain(|key, _| !LAYOUTS.contains(&key.as_str()) && key != "c0");
    }
}
