//! The matrix: its combinations, and the substitution of their values for `$name`.

use std::sync::LazyLock;

use indexmap::IndexMap;
use regex::Regex;

use super::arithmetic;
use super::node::{Entry, Node, Result, Value};
use super::template::Used;
use crate::base::words;

const MOST_COMBINATIONS: usize = 100_000;
/// How many matrix values may refer to one another in a row.
const DEEPEST: usize = 4;
/// Under these keys, `$a-$b` is text and not a difference.
const TEXTUAL: &[&str] = &["name", "file", "tags", "reference", "use", "prepare"];

static MENTION: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\$\$|\$([A-Za-z_]\w*)((?:\.\w+)*)").expect("the pattern is valid")
});

/// One value for each name.
pub struct Combination<'a> {
    values: IndexMap<&'a str, &'a Node>,
    used: &'a Used,
}

type Values<'a> = IndexMap<&'a str, &'a Node>;

/// Each name of the `matrix` of a spec, with its values.
pub fn axes(spec: &Node) -> Result<Vec<(&str, &[Node])>> {
    let entries = spec
        .get("matrix")
        .map(Node::entries)
        .transpose()?
        .into_iter()
        .flatten();
    let named = entries.filter(|(name, _)| *name != "exclude");
    named
        .map(|(name, Entry { node, .. })| match node.list()? {
            [] => Err(node.problem(format!("`{name}` has no values"), "give it at least one")),
            levels => Ok((name.as_str(), levels)),
        })
        .collect()
}

/// Every combination of the `matrix` of a spec, less those under `exclude`.
pub fn combinations<'a>(spec: &'a Node, used: &'a Used) -> Result<Vec<Combination<'a>>> {
    let mut all = vec![Values::new()];
    for (name, levels) in axes(spec)? {
        if all.len().saturating_mul(levels.len()) > MOST_COMBINATIONS {
            let message = format!("the matrix has over {MOST_COMBINATIONS} combinations");
            return Err(levels[0].problem(message, "use fewer values, or `opcheck probe`"));
        }
        let extend = |values: &Values<'a>, level| {
            let mut values = values.clone();
            values.insert(name, level);
            values
        };
        all = all
            .iter()
            .flat_map(|values| levels.iter().map(|level| extend(values, level)))
            .collect();
    }
    admit(spec, all, used)
}

/// Those of `all` that the spec does not exclude, of which there must be one.
pub fn admit<'a>(
    spec: &Node,
    mut all: Vec<Values<'a>>,
    used: &'a Used,
) -> Result<Vec<Combination<'a>>> {
    let names: Vec<_> = all[0].keys().copied().collect();
    let within = spec.get("matrix").and_then(|matrix| matrix.get("exclude"));
    for exclude in within.into_iter().chain(spec.get("exclude")) {
        for rule in exclude.list()? {
            rule.keys(&names)?;
            let fields = Some(rule.map()?).filter(|fields| !fields.is_empty());
            let fields = fields.ok_or_else(|| {
                rule.problem("this names no value", "write it as in `{batch: 8}`")
            })?;
            all.retain(|values| {
                !fields
                    .iter()
                    .all(|(name, entry)| covers(&entry.node, values[name.as_str()]))
            });
        }
        if all.is_empty() {
            return Err(exclude.problem("this excludes every combination", "exclude less"));
        }
    }
    Ok(all
        .into_iter()
        .map(|values| Combination { values, used })
        .collect())
}

pub fn mentions(text: &str, name: &str) -> bool {
    MENTION
        .captures_iter(text)
        .any(|mention| mention.get(1).is_some_and(|own| own.as_str() == name))
}

/// Whether `value` is what an exclusion names. Of a map, it may name only some fields.
fn covers(pattern: &Node, value: &Node) -> bool {
    match (&pattern.value, pattern.number(), value.number()) {
        (Value::Map(fields), ..) => fields.iter().all(|(key, field)| {
            value
                .entry(key)
                .is_some_and(|entry| covers(&field.node, &entry.node))
        }),
        (_, Ok(a), Ok(b)) if a == b => true,
        _ => pattern.spelling() == value.spelling(),
    }
}

impl Combination<'_> {
    /// The end of a case's id, such as `[batch=1,k=3x2]`.
    pub fn suffix(&self) -> String {
        let mut values: Vec<_> = self.values.iter().collect();
        values.sort_by_key(|(name, _)| **name);
        let spell =
            |(name, node): (&&str, &&Node)| format!("{name}={}", self.substitute(node).spelling());
        let parts: Vec<_> = values.into_iter().map(spell).collect();
        if parts.is_empty() {
            String::new()
        } else {
            format!("[{}]", parts.join(","))
        }
    }

    pub fn substitute(&self, node: &Node) -> Node {
        self.within(node, false, 0)
    }

    fn within(&self, node: &Node, textual: bool, depth: usize) -> Node {
        node.with(match &node.value {
            Value::List(items) => Value::List(
                items
                    .iter()
                    .map(|item| self.within(item, textual, depth))
                    .collect(),
            ),
            Value::Map(map) => {
                let entry = |(key, entry): (&String, &Entry)| {
                    let textual = TEXTUAL.contains(&key.as_str()) || key == "raises";
                    let node = self.within(&entry.node, textual, depth);
                    (key.clone(), Entry { node, ..*entry })
                };
                Value::Map(map.iter().map(entry).collect())
            }
            Value::Str(text) if text.contains('$') => self
                .expand(node, text, textual, depth)
                .unwrap_or_else(|problem| Value::Broken(problem.into())),
            other => other.clone(),
        })
    }

    fn expand(&self, node: &Node, text: &str, textual: bool, depth: usize) -> Result<Value> {
        let (mut expanded, mut done) = (String::new(), 0);
        for mention in MENTION.captures_iter(text) {
            let whole = mention.get_match();
            expanded += &text[done..whole.start()];
            done = whole.end();
            let Some(name) = mention.get(1) else {
                expanded.push('$');
                continue;
            };
            let (value, rest) = self.look_up(node, name.as_str(), &mention[2], depth)?;
            match (rest, &value.value) {
                ("", _) if whole.as_str() == text.trim() && !textual => return Ok(value.value),
                ("", Value::Map(_) | Value::Null) if whole.as_str() == text => {
                    return Ok(value.value);
                }
                (_, Value::Broken(problem)) => return Err((**problem).clone()),
                _ if textual => expanded += &(value.spelling() + rest),
                ("", _) => expanded += &value.spelling(),
                _ => {
                    let message = format!("`{}` has no part `{}`", value.spelling(), &rest[1..]);
                    return Err(node.problem(message, "use `.field` on a map, and `.0` on a list"));
                }
            }
        }
        expanded += &text[done..];
        match arithmetic::evaluate(&expanded).filter(|_| !textual) {
            Some(value) => value
                .map(Value::Int)
                .map_err(|(what, fix)| node.problem(what, fix)),
            None => Ok(Value::Str(expanded)),
        }
    }

    /// The value of `$name.a.b`, and the end of the path that it has no part for.
    fn look_up<'p>(
        &self,
        at: &Node,
        name: &str,
        path: &'p str,
        depth: usize,
    ) -> Result<(Node, &'p str)> {
        let Some(value) = self.values.get(name) else {
            let fix = match self.values.is_empty() {
                true => format!("list its values under `matrix`, as in `{name}: [1, 2]`"),
                false => words::choices(name, self.values.keys().copied()),
            };
            return Err(at.problem(format!("the matrix has no `{name}`"), fix));
        };
        if depth == DEEPEST {
            return Err(at.problem(format!("`${name}` refers to itself"), "write the value out"));
        }
        self.used.borrow_mut().insert(name.into());
        let (mut value, mut rest) = (self.within(value, false, depth + 1), path);
        for part in path.split('.').skip(1) {
            let inner = match &value.value {
                Value::Map(map) => map.get(part).map(|entry| &entry.node),
                Value::List(items) => part.parse().ok().and_then(|index: usize| items.get(index)),
                _ => None,
            };
            let Some(inner) = inner.cloned() else { break };
            (value, rest) = (inner, &rest[1 + part.len()..]);
        }
        Ok((value, rest))
    }
}
