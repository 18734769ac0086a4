//! Reads `tolerance`, and the declarations of precision.

use super::node::{Node, Result, Value};
use crate::case::{Rule, Tolerances};
use crate::ops::bound::precision::{Format, Precision};

/// The name under which a rule holds for every tensor that has none of its own.
pub const ALL: &str = Tolerances::ALL;
pub const RULE_KEYS: &[&str] = &[
    "rule",
    "rtol",
    "atol",
    "ulp",
    "prec",
    "prec16",
    "max",
    "reduction",
    "accumulate",
    "compute",
    "flush_to_zero",
];

/// Whether this is one rule, rather than a rule per tensor.
pub fn is_rule(node: &Node) -> bool {
    // `max` comes with `rule`, and alone is the name of an output.
    let is_key = |key: &String| RULE_KEYS.contains(&key.as_str()) && key != "max";
    node.map().map_or(true, |map| map.keys().any(is_key))
}

pub fn tolerances(node: &Node) -> Result<Tolerances> {
    let mut tolerances = Tolerances::default();
    if is_rule(node) {
        tolerances.set(ALL, rule(node)?);
    } else {
        for (name, entry) in node.entries()? {
            if let Some(meant) = crate::base::words::nearest(name, RULE_KEYS.iter().copied())
                && entry.node.number().is_ok()
            {
                let (message, fix) = (
                    format!("unknown key `{name}`"),
                    format!("did you mean `{meant}`?"),
                );
                return Err(super::SpecError::new(entry.key, message, fix));
            }
            tolerances.set(name, rule(&entry.node)?);
        }
    }
    Ok(tolerances)
}

fn rule(node: &Node) -> Result<Rule> {
    #[derive(Clone, Copy)]
    enum Kind {
        Auto,
        Exact,
        Torch,
        Ascend,
        Peer,
        Close,
        Ulp,
    }
    let names = [
        ("auto", Kind::Auto),
        ("exact", Kind::Exact),
        ("torch", Kind::Torch),
        ("ascend", Kind::Ascend),
        ("peer", Kind::Peer),
    ];
    let has = |keys: &[&str]| keys.iter().any(|key| node.get(key).is_some());
    let kind = match &node.value {
        Value::Str(_) => node.word(&names)?,
        Value::Map(_) => match node.keys(RULE_KEYS).map(|()| node.get("rule"))? {
            Some(name) => name.word(&names)?,
            None if has(&["rtol", "atol"]) => Kind::Close,
            None if has(&["ulp"]) => Kind::Ulp,
            None if has(&["prec", "prec16"]) => Kind::Ascend,
            None => Kind::Auto,
        },
        _ => return Err(node.not("a rule, such as `auto` or `{rtol: 1.0e-5, atol: 1.0e-6}`")),
    };
    let own: &[&str] = match kind {
        Kind::Auto => &["reduction", "accumulate", "compute", "flush_to_zero"],
        Kind::Exact | Kind::Torch => &[],
        Kind::Ascend => &["prec", "prec16"],
        Kind::Peer => &["max"],
        Kind::Close => &["rtol", "atol"],
        Kind::Ulp => &["ulp"],
    };
    let mut entries = node.entries().into_iter().flatten();
    if let Some((key, entry)) =
        entries.find(|(key, _)| *key != "rule" && !own.contains(&key.as_str()))
    {
        let message = format!("`{key}` belongs to another rule");
        return Err(super::SpecError::new(
            entry.key,
            message,
            "give each tensor one rule",
        ));
    }
    let number = |key, default| Ok(node.read(key, Node::not_negative)?.unwrap_or(default));
    Ok(match kind {
        Kind::Auto => Rule::Auto(precision(node)?),
        Kind::Exact => Rule::Exact,
        Kind::Torch => Rule::Torch,
        Kind::Peer => Rule::Peer(number("max", 2.0)?),
        Kind::Ascend => Rule::Ascend {
            prec: number("prec", 1e-4)?,
            prec16: number("prec16", 1e-3)?,
        },
        Kind::Close => Rule::Close {
            rtol: number("rtol", 0.0)?,
            atol: number("atol", 0.0)?,
        },
        Kind::Ulp => Rule::Ulp(number("ulp", 0.0)?),
    })
}

pub fn precision(node: &Node) -> Result<Precision> {
    let format = |node: &Node| {
        Format::parse(&node.text()?).ok_or_else(|| node.not("`tf32` or a floating dtype"))
    };
    Ok(Precision {
        accumulate: node.read("accumulate", format)?,
        compute: node.read("compute", format)?,
        flush_to_zero: node.read("flush_to_zero", Node::flag)?.unwrap_or(false),
        reduction: node.read("reduction", Node::natural)?,
    })
}
