//! Laying a case over the top level of its spec.

use super::node::{Entry, Map, Node, Value};
use super::tolerance;

/// Keys of which a map holds at most one.
pub const RECIPES: &[&str] = &["range", "normal", "values", "file"];
pub const LAYOUTS: &[&str] = &["format", "strides"];

/// Maps merge recursively. A recipe, layout or rule replaces its rival, and null removes.
pub fn merge(base: &Node, over: &Node) -> Node {
    at(&mut Vec::new(), base, over)
}

fn at<'a>(path: &mut Vec<&'a str>, base: &Node, over: &'a Node) -> Node {
    let base = match path.as_slice() {
        ["tolerance"] if tolerance::is_rule(over) => return over.clone(),
        ["tolerance"] if tolerance::is_rule(base) => {
            let entry = Entry {
                key: base.span,
                node: base.clone(),
            };
            &base.with(Value::Map(Map::from([(tolerance::ALL.to_owned(), entry)])))
        }
        ["tolerance" | "matrix", _] | ["grad", "upstream"] => return over.clone(),
        _ => base,
    };
    let (Value::Map(under), Value::Map(entries)) = (&base.value, &over.value) else {
        return over.clone();
    };
    let mut merged = under.clone();
    if matches!(path.as_slice(), ["inputs" | "outputs", _] | ["grad"]) {
        for rivals in [RECIPES, LAYOUTS] {
            if rivals.iter().any(|key| over.get(key).is_some()) {
                let goes = |key: &str| rivals.contains(&key) || (key == "c0" && rivals == LAYOUTS);
                merged.retain(|key, _| !goes(key));
            }
        }
    }
    for (key, entry) in entries {
        path.push(key);
        let node = merged
            .get(key)
            .map_or(entry.node.clone(), |old| at(path, &old.node, &entry.node));
        path.pop();
        merged.insert(key.clone(), Entry { node, ..*entry });
    }
    over.with(Value::Map(merged))
}
