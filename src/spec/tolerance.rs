//! Reads `tolerance`, and the declarations of precision.

use super::SpecError;
use super::node::{MapEntry, Node, Result, Value};
use crate::base::words;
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
    "algorithm",
];

/// A rule without its figures.
#[derive(Clone, Copy)]
enum RuleKind {
    Auto,
    Exact,
    Torch,
    Ascend,
    Peer,
    Close,
    Ulp,
}

impl RuleKind {
    /// The kinds that have a name. The others are known by their keys.
    const NAMED: &[(&str, Self)] = &[
        ("auto", Self::Auto),
        ("exact", Self::Exact),
        ("torch", Self::Torch),
        ("ascend", Self::Ascend),
        ("peer", Self::Peer),
    ];

    /// The keys that a rule of this kind takes, beside `rule`.
    fn keys(self) -> &'static [&'static str] {
        match self {
            Self::Auto => &[
                "reduction",
                "accumulate",
                "compute",
                "flush_to_zero",
                "algorithm",
            ],
            Self::Exact | Self::Torch => &[],
            Self::Ascend => &["prec", "prec16"],
            Self::Peer => &["max"],
            Self::Close => &["rtol", "atol"],
            Self::Ulp => &["ulp"],
        }
    }

    /// The kind of a rule that is written as a map. All its keys must belong to that kind.
    fn of_map(node: &Node) -> Result<Self> {
        node.keys(RULE_KEYS)?;
        let kind = match node.get("rule") {
            Some(name) => name.word(Self::NAMED)?,
            None => [Self::Close, Self::Ulp, Self::Ascend]
                .into_iter()
                .find(|kind| node.has_any(kind.keys()))
                .unwrap_or(Self::Auto),
        };
        for (key, entry) in node.entries()? {
            if key != "rule" && !kind.keys().contains(&key.as_str()) {
                let message = format!("`{key}` belongs to another rule");
                let fix = "give each tensor one rule";
                return Err(SpecError::new(entry.key, message, fix));
            }
        }
        Ok(kind)
    }
}

/// The names that `rule` can have.
pub fn rule_names() -> impl Iterator<Item = &'static str> {
    RuleKind::NAMED.iter().map(|(name, _)| *name)
}

/// Whether this is one rule, rather than a rule per tensor.
pub fn is_rule(node: &Node) -> bool {
    let Value::Map(map) = &node.value else {
        return true;
    };
    // `max` comes with `rule`, and alone is the name of an output.
    map.keys()
        .any(|key| RULE_KEYS.contains(&key.as_str()) && key != "max")
}

pub fn tolerances(node: &Node) -> Result<Tolerances> {
    let mut tolerances = Tolerances::default();
    if is_rule(node) {
        tolerances.set(ALL, rule(node)?);
    } else {
        for (name, entry) in node.entries()? {
            refuse_misspelt_key(name, entry)?;
            tolerances.set(name, rule(&entry.node)?);
        }
    }
    Ok(tolerances)
}

/// Refuses an entry such as `rtoll: 1.0e-3`, which would otherwise be read as a tensor's name.
fn refuse_misspelt_key(name: &str, entry: &MapEntry) -> Result<()> {
    if entry.node.number().is_ok()
        && let Some(meant) = words::nearest(name, RULE_KEYS.iter().copied())
    {
        let message = format!("unknown key `{name}`");
        let fix = format!("did you mean `{meant}`?");
        return Err(SpecError::new(entry.key, message, fix));
    }
    Ok(())
}

fn rule(node: &Node) -> Result<Rule> {
    let kind = match &node.value {
        Value::Str(_) => node.word(RuleKind::NAMED)?,
        Value::Map(_) => RuleKind::of_map(node)?,
        _ => return Err(node.not("a rule, such as `auto` or `{rtol: 1.0e-5, atol: 1.0e-6}`")),
    };
    let number = |key, default| Ok(node.read(key, Node::not_negative)?.unwrap_or(default));
    Ok(match kind {
        RuleKind::Auto => Rule::Auto(precision(node)?),
        RuleKind::Exact => Rule::Exact,
        RuleKind::Torch => Rule::Torch,
        RuleKind::Peer => Rule::Peer(number("max", 2.0)?),
        RuleKind::Ascend => Rule::Ascend {
            prec: number("prec", 1e-4)?,
            prec16: number("prec16", 1e-3)?,
        },
        RuleKind::Close => Rule::Close {
            rtol: number("rtol", 0.0)?,
            atol: number("atol", 0.0)?,
        },
        RuleKind::Ulp => Rule::Ulp(number("ulp", 0.0)?),
    })
}

/// Reads the declarations of precision in a map, which is a case or a rule.
pub fn precision(node: &Node) -> Result<Precision> {
    let format = |node: &Node| {
        Format::parse(&node.text()?).ok_or_else(|| node.not("`tf32`, `fp22` or a floating dtype"))
    };
    let is_winograd = |node: &Node| node.word(&[("direct", false), ("winograd", true)]);
    let is_fast = |node: &Node| node.word(&[("accurate", false), ("fast", true)]);
    Ok(Precision {
        winograd: node.read("algorithm", is_winograd)?.unwrap_or(false),
        fast_transcendentals: node.read("transcendentals", is_fast)?.unwrap_or(false),
        accumulate: node.read("accumulate", format)?,
        compute: node.read("compute", format)?,
        flush_to_zero: node.read("flush_to_zero", Node::flag)?.unwrap_or(false),
        reduction: node.read("reduction", Node::natural)?,
    })
}
