//! Reads attributes. Those of a custom op have no signature to be checked against, so a word that
//! was probably not meant as text gets a warning.

use std::sync::LazyLock;

use indexmap::IndexMap;
use regex::Regex;

use super::error::SpecError;
use super::node::{Node, Result, Value, non_finite};
use super::{arithmetic, tensor};
use crate::ops::signature::Kind;
use crate::ops::{self, Attr};
use crate::tensor::DType;

/// Text that looks like a piece of Python.
static CODE: LazyLock<Regex> = LazyLock::new(|| {
    let kinds = [
        // A call, a keyword argument, or a part of a tuple.
        r"\w\(|\w=|^\(|^[^(]*\)|,$",
        r"(^|[^\w.])(math|np|numpy|jnp|torch|tl|F|operator|lambda)[. :]",
        // Numbers, with nothing but operators and commas between them.
        r"^[-+.( ]*\d[-+*/%<>^,.()\d_ eE]*f?$",
    ];
    Regex::new(&kinds.join("|")).expect("the pattern is valid")
});

/// Reads the `attrs` of a case, or of a step of `then`. `null` leaves one out, and `None` does not.
pub fn all(owner: &Node) -> Result<IndexMap<String, Attr>> {
    let mut attrs = IndexMap::new();
    let Some(given) = owner.get("attrs") else {
        return Ok(attrs);
    };
    for (name, entry) in given.map()? {
        if !entry.node.is_null() || entry.node.is_none() {
            attrs.insert(name.clone(), read(&entry.node)?);
        }
    }
    Ok(attrs)
}

pub fn read(node: &Node) -> Result<Attr> {
    let integer = |n: i128| i64::try_from(n).map_err(|_| node.not("a 64-bit integer"));
    Ok(match &node.value {
        Value::Null => Attr::None,
        Value::Bool(flag) => Attr::Bool(*flag),
        Value::Int(n) => Attr::Int(integer(*n)?),
        Value::Float(x, _) => Attr::Float(*x),
        Value::Str(text) => {
            if let Some(x) = non_finite(text) {
                Attr::Float(x)
            } else if node.bare.is_none() {
                Attr::Str(text.clone())
            } else if let Some(dtype) = qualified_dtype(text) {
                Attr::DType(dtype)
            } else if let Some(n) = product(text) {
                Attr::Int(integer(n)?)
            } else {
                Attr::Str(text.clone())
            }
        }
        Value::List(items) => Attr::List(items.iter().map(read).collect::<Result<_>>()?),
        Value::Map(_) | Value::Broken(_) => match node.get("dtype") {
            Some(dtype) if node.keys(&["dtype"]).is_ok() => Attr::DType(tensor::dtype(dtype)?),
            _ => return Err(node.not("a number, a word, a list or `{dtype: …}`")),
        },
    })
}

/// A dtype with its module, such as `torch.float16`.
pub fn qualified_dtype(text: &str) -> Option<DType> {
    if text.contains('.') {
        DType::parse(text)
    } else {
        None
    }
}

/// Arithmetic such as `2**10`. Without a `*`, it could as well be a label, as `3-1` could.
fn product(text: &str) -> Option<i128> {
    if text.contains('*') {
        arithmetic::evaluate(text)?.ok()
    } else {
        None
    }
}

/// Refuses `reduction: None` for an op of the catalog. It would give the default, and not `none`.
pub fn refuse_none_for_word(owner: &Node, op: &str) -> Result<()> {
    let Some(op) = ops::find(op) else {
        return Ok(());
    };
    for param in &op.params {
        let name = param.name;
        let is_default = param.default.as_ref().and_then(Attr::as_text) == Some("none");
        if let Some(entry) = owner.get("attrs").and_then(|attrs| attrs.entry(name))
            && entry.node.is_none()
            && param.kinds.contains(&Kind::Word("none"))
            && !is_default
        {
            let fix = format!("write `{name}: none`, or `{name}: null` for the default");
            return Err(entry
                .node
                .problem(format!("`{name}` cannot be `None`"), fix));
        }
    }
    Ok(())
}

/// A warning for each attribute of a custom op that arrives as text, but looks like something else.
pub fn doubts(spec: &Node) -> Result<Vec<SpecError>> {
    let mut doubts = Vec::new();
    for (name, entry) in spec.entries_under("attrs")? {
        add_doubts(name, &entry.node, &mut doubts)?;
    }
    Ok(doubts)
}

fn add_doubts(name: &str, node: &Node, doubts: &mut Vec<SpecError>) -> Result<()> {
    if let Value::List(items) = &node.value {
        for item in items {
            add_doubts(name, item, doubts)?;
        }
    } else if node.bare.is_some()
        && let Attr::Str(text) = read(node)?
        && !is_word_of_catalog(name, &text)
        && let Some(meant) = likely_meaning(&text)
    {
        let message = format!("`{name}` gets `{text}` as text, which Python takes for true");
        let fix = format!("write {meant}, or put it in quotes if you mean the text");
        doubts.push(node.problem(message, fix));
    }
    Ok(())
}

/// Whether PyTorch has this word for a parameter of this name, as in `reduction: none`.
pub fn is_word_of_catalog(name: &str, text: &str) -> bool {
    let params = ops::all().iter().filter_map(|op| op.param(name));
    let mut kinds = params.flat_map(|param| &param.kinds);
    kinds.any(|kind| matches!(kind, Kind::Word(word) if *word == text))
}

/// What to write in place of this text, if it looks like another kind of value.
pub fn likely_meaning(text: &str) -> Option<&'static str> {
    match text.to_ascii_lowercase().as_str() {
        "no" | "off" | "false" => Some("`false`"),
        "yes" | "on" | "true" => Some("`true`"),
        "none" | "null" | "nil" => Some("`None`"),
        _ if CODE.is_match(text) => Some("its value as a number or a list"),
        _ => None,
    }
}
