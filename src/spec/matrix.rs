//! The matrix: its combinations, and the substitution of their values for `$name`.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::LazyLock;

use indexmap::IndexMap;
use regex::Regex;

use super::arithmetic;
use super::node::{Map, MapEntry, Node, Result, Value};
use crate::base::words;

pub const MOST_COMBINATIONS: usize = 100_000;
/// How many matrix values may refer to one another in a row.
const DEEPEST: usize = 4;
/// Under these keys, `$a-$b` is text and not a difference.
const TEXTUAL: &[&str] = &[
    "name",
    "file",
    "files",
    "tags",
    "reference",
    "use",
    "prepare",
    "raises",
];

/// `$$`, which stands for a dollar sign, or else `$name.a.b`, whose groups are `name` and `.a.b`.
static MENTION: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"\$\$|\$([A-Za-z_]\w*)((?:\.\w+)*)").expect("the pattern is valid")
});

/// The names of the matrix that something has mentioned.
pub type UsedNames = RefCell<BTreeSet<String>>;

type Values<'a> = IndexMap<&'a str, &'a Node>;

/// One value for each name of the matrix.
pub struct Combination<'a> {
    values: Values<'a>,
    used: &'a UsedNames,
}

/// Each name of the `matrix` of a spec, with its values.
pub fn axes(spec: &Node) -> Result<Vec<(&str, &[Node])>> {
    let mut axes = Vec::new();
    for (name, MapEntry { node, .. }) in spec.entries_under("matrix")? {
        if name == "exclude" {
            continue;
        }
        let levels = node.list()?;
        if levels.is_empty() {
            return Err(node.problem(format!("`{name}` has no values"), "give it at least one"));
        }
        axes.push((name.as_str(), levels));
    }
    Ok(axes)
}

/// Every combination of the `matrix` of a spec, less those under `exclude`.
pub fn combinations<'a>(spec: &'a Node, used: &'a UsedNames) -> Result<Vec<Combination<'a>>> {
    let mut all = vec![Values::new()];
    for (name, levels) in axes(spec)? {
        if all.len().saturating_mul(levels.len()) > MOST_COMBINATIONS {
            let message = format!("the matrix has over {MOST_COMBINATIONS} combinations");
            return Err(levels[0].problem(message, "use fewer values, or `opcheck probe`"));
        }
        let mut extended = Vec::with_capacity(all.len() * levels.len());
        for values in &all {
            for level in levels {
                let mut values = values.clone();
                values.insert(name, level);
                extended.push(values);
            }
        }
        all = extended;
    }
    without_excluded(spec, all, used)
}

/// Those of `all` that the spec does not exclude. It is an error if none is left.
pub fn without_excluded<'a>(
    spec: &Node,
    mut all: Vec<Values<'a>>,
    used: &'a UsedNames,
) -> Result<Vec<Combination<'a>>> {
    let names: Vec<_> = all[0].keys().copied().collect();
    let within_matrix = spec.get("matrix").and_then(|matrix| matrix.get("exclude"));
    for exclude in [within_matrix, spec.get("exclude")].into_iter().flatten() {
        for rule in exclude.list()? {
            rule.keys(&names)?;
            let patterns = rule.map()?;
            if patterns.is_empty() {
                return Err(rule.problem("this names no value", "write it as in `{batch: 8}`"));
            }
            all.retain(|values| !is_excluded(values, patterns));
        }
        if all.is_empty() {
            return Err(exclude.problem("this excludes every combination", "exclude less"));
        }
    }
    let combinations = all.into_iter().map(|values| Combination { values, used });
    Ok(combinations.collect())
}

fn is_excluded(values: &Values, patterns: &Map) -> bool {
    patterns
        .iter()
        .all(|(name, pattern)| covers(&pattern.node, values[name.as_str()]))
}

/// Whether `value` is what an exclusion names. Of a map, it may name only some fields.
fn covers(pattern: &Node, value: &Node) -> bool {
    if let Value::Map(fields) = &pattern.value {
        return fields.iter().all(|(key, field)| {
            let entry = value.entry(key);
            entry.is_some_and(|entry| covers(&field.node, &entry.node))
        });
    }
    if let (Value::List(patterns), Value::List(items)) = (&pattern.value, &value.value)
        && !patterns.iter().any(Node::is_map)
    {
        let mut pairs = patterns.iter().zip(items);
        return patterns.len() == items.len() && pairs.all(|(pattern, item)| covers(pattern, item));
    }
    if pattern.is_null() && value.is_null() {
        return true;
    }
    let is_same_number = matches!((pattern.number(), value.number()), (Ok(a), Ok(b)) if a == b);
    is_same_number || pattern.spelling() == value.spelling()
}

/// Whether `$name` stands in `text`.
pub fn mentions(text: &str, name: &str) -> bool {
    MENTION
        .captures_iter(text)
        .filter_map(|mention| mention.get(1))
        .any(|mentioned| mentioned.as_str() == name)
}

/// Where a substitution takes place.
#[derive(Clone, Copy, Default)]
struct Context {
    /// It is under one of the [`TEXTUAL`] keys.
    is_textual: bool,
    /// How many matrix values it lies within.
    depth: usize,
}

impl Combination<'_> {
    /// The end of a case's id, such as `[batch=1,k=3x2]`.
    pub fn suffix(&self) -> String {
        if self.values.is_empty() {
            return String::new();
        }
        let mut parts = Vec::new();
        for (name, node) in self.values.clone().sorted_by(|a, _, b, _| a.cmp(b)) {
            parts.push(format!("{name}={}", self.substitute(node).spelling()));
        }
        format!("[{}]", parts.join(","))
    }

    /// A copy of the tree with these values in it. Where that fails, it has a [`Value::Broken`].
    pub fn substitute(&self, node: &Node) -> Node {
        self.substitute_in(node, Context::default())
    }

    fn substitute_in(&self, node: &Node, context: Context) -> Node {
        match &node.value {
            Value::List(items) => {
                let items = items.iter().map(|item| self.substitute_in(item, context));
                let mut list = node.with(Value::List(items.collect()));
                list.bare = node.bare.clone().filter(|text| !text.contains('$'));
                list
            }
            Value::Map(map) => node.with(Value::Map(self.substitute_in_map(map, context.depth))),
            Value::Str(text) if text.contains('$') => match self.expand(node, text, context) {
                Ok(expanded) => expanded,
                Err(error) => node.with(Value::Broken(error.into())),
            },
            _ => node.clone(),
        }
    }

    fn substitute_in_map(&self, map: &Map, depth: usize) -> Map {
        let mut substituted = Map::with_capacity(map.len());
        for (key, entry) in map {
            let is_textual = TEXTUAL.contains(&key.as_str());
            let node = self.substitute_in(&entry.node, Context { is_textual, depth });
            substituted.insert(key.clone(), MapEntry { node, ..*entry });
        }
        substituted
    }

    /// The value of the `text` of `node`. A lone mention gives the value as it is. Others are
    /// spelled out within the text, which is then evaluated if it is arithmetic.
    fn expand(&self, node: &Node, text: &str, context: Context) -> Result<Node> {
        let mut expanded = String::new();
        let mut copied = 0;
        for mention in MENTION.captures_iter(text) {
            let whole = mention.get_match();
            expanded += &text[copied..whole.start()];
            copied = whole.end();
            let Some(name) = mention.get(1) else {
                expanded.push('$');
                continue;
            };
            let named = self.look_up(node, name.as_str(), context.depth)?;
            let (found, rest) = follow(&named, &mention[2]);
            let stands_alone = if context.is_textual {
                // Any other value has a spelling, which is what a textual key wants.
                whole.as_str() == text && (found.is_map() || found.is_null())
            } else {
                whole.as_str() == text.trim()
            };
            if stands_alone && rest.is_empty() {
                return Ok(Node {
                    span: node.span,
                    ..found.clone()
                });
            }
            if let Value::Broken(error) = &found.value {
                return Err((**error).clone());
            }
            // In text, the rest may be the extension of a file, as in `$name.npy`.
            if !rest.is_empty() && !context.is_textual {
                let message = format!("`{}` has no part `{}`", found.spelling(), &rest[1..]);
                return Err(node.problem(message, "use `.field` on a map, and `.0` on a list"));
            }
            expanded += &found.spelling();
            expanded += rest;
        }
        expanded += &text[copied..];
        if !context.is_textual
            && let Some(number) = arithmetic::evaluate(&expanded)
        {
            let number = number.map_err(|error| error.at(node.span))?;
            return Ok(node.with(Value::Int(number)));
        }
        Ok(Node {
            bare: node.bare.is_some().then(|| expanded.as_str().into()),
            value: Value::Str(expanded),
            span: node.span,
        })
    }

    /// The value of `$name`, which `mention` holds, with any mentions within it substituted too.
    fn look_up(&self, mention: &Node, name: &str, depth: usize) -> Result<Node> {
        let Some(value) = self.values.get(name) else {
            let fix = if self.values.is_empty() {
                format!("list its values under `matrix`, as in `{name}: [1, 2]`")
            } else {
                words::choices(name, self.values.keys().copied())
            };
            return Err(mention.problem(format!("the matrix has no `{name}`"), fix));
        };
        if depth == DEEPEST {
            let message = format!("`${name}` refers to itself");
            return Err(mention.problem(message, "write the value out"));
        }
        self.used.borrow_mut().insert(name.into());
        let context = Context {
            is_textual: false,
            depth: depth + 1,
        };
        Ok(self.substitute_in(value, context))
    }
}

/// Follows a path such as `.a.0` as far as it leads. It gives the node there, and the path's rest.
fn follow<'n, 'p>(mut node: &'n Node, path: &'p str) -> (&'n Node, &'p str) {
    let mut rest = path;
    for part in path.split('.').skip(1) {
        let inner = match &node.value {
            Value::Map(map) => map.get(part).map(|entry| &entry.node),
            Value::List(items) => part.parse().ok().and_then(|index: usize| items.get(index)),
            _ => None,
        };
        let Some(inner) = inner else { break };
        node = inner;
        rest = &rest[1 + part.len()..];
    }
    (node, rest)
}
