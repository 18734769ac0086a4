//! Other ways in which callers write the attributes of a catalog op.

use indexmap::IndexMap;

use super::Chooser;
use crate::case::Draft;
use crate::ops::draw::Factor;
use crate::ops::signature::{Kind, Param};
use crate::ops::{Attr, Op};

pub const SPELLING: &str = "spelling";

/// The parameters that name axes of the first input.
const AXES: [&str; 2] = ["dim", "dims"];

/// A parameter, and what the call gives it so far.
struct Argument<'a> {
    param: &'a Param,
    value: Option<&'a Attr>,
    /// The rank of the first input.
    rank: i64,
}

/// Gives the argument's other spelling, if it has one of this kind.
type Respell = fn(&Argument) -> Option<Attr>;

const SPELLINGS: [(&str, Respell); 7] = [
    ("other_sign", other_sign),
    ("mixed_signs", mixed_signs),
    ("reversed", reversed),
    ("list", list),
    ("list_of_one", list_of_one),
    ("number", number),
    ("defaults", default),
];

/// Chooses among the spellings that change the draft, and are valid. `fixed` attributes stay.
pub fn choose(op: &Op, draft: &mut Draft, fixed: &[&str], chooser: &mut Chooser) {
    let mut offered = IndexMap::new();
    let mut other = draft.clone();
    for (name, respell) in SPELLINGS {
        other.op.attrs = respelled(op, draft, fixed, respell);
        if other.op.attrs != draft.op.attrs && other.outline().is_ok() {
            offered.insert(name, other.op.attrs.clone());
        }
    }
    let optional: Vec<_> = offered.keys().map(|&name| Attr::Str(name.into())).collect();
    if optional.is_empty() {
        return;
    }
    let mut factor = Factor::new(SPELLING, vec![Attr::Str("usual".into())]);
    factor.levels.extend(optional.iter().cloned());
    factor.optional = optional;
    if let Some(attrs) = offered.swap_remove(chooser.common(factor).to_string().as_str()) {
        draft.op.attrs = attrs;
    }
}

fn respelled(op: &Op, draft: &Draft, fixed: &[&str], respell: Respell) -> IndexMap<String, Attr> {
    let rank = draft
        .inputs
        .first()
        .map_or(0, |(_, input)| input.shape.len());
    let mut attrs = draft.op.attrs.clone();
    for param in &op.params {
        let argument = Argument {
            param,
            value: draft.op.attrs.get(param.name),
            // A tensor with no axes counts as having one.
            rank: rank.max(1) as i64,
        };
        if !fixed.contains(&param.name)
            && !draft.inputs.contains_key(param.name)
            && let Some(value) = respell(&argument)
        {
            attrs.insert(param.name.into(), value);
        }
    }
    attrs
}

impl Argument<'_> {
    /// The value with the first `count` of its axes counted from the other end.
    fn with_signs_changed(&self, count: usize) -> Option<Attr> {
        let change = |axis: &mut Attr| {
            if let Attr::Int(axis) = axis {
                *axis += if *axis < 0 { self.rank } else { -self.rank };
            }
        };
        if !AXES.contains(&self.param.name) {
            return None;
        }
        let mut value = self.value?.clone();
        match &mut value {
            Attr::List(axes) => {
                for axis in axes.iter_mut().take(count) {
                    change(axis);
                }
            }
            axis => change(axis),
        }
        Some(value)
    }

    /// The length of the parameter's list, if it takes one of integers.
    fn list_length(&self) -> Option<usize> {
        self.param.kinds.iter().find_map(|kind| match kind {
            Kind::Ints(length) => Some(length.unwrap_or(1)),
            _ => None,
        })
    }

    /// The integer that the value is, or that all its items are.
    fn common_number(&self) -> Option<&Attr> {
        let (first, others) = self.value?.items().split_first()?;
        let is_common = first.as_int().is_some() && others.iter().all(|other| other == first);
        is_common.then_some(first)
    }

    fn items(&self) -> Option<&[Attr]> {
        match self.value? {
            Attr::List(items) => Some(items),
            _ => None,
        }
    }
}

fn other_sign(argument: &Argument) -> Option<Attr> {
    argument.with_signs_changed(usize::MAX)
}

fn mixed_signs(argument: &Argument) -> Option<Attr> {
    if argument.items()?.len() < 2 {
        return None;
    }
    argument.with_signs_changed(1)
}

fn reversed(argument: &Argument) -> Option<Attr> {
    let items = argument.items()?.iter().rev().cloned().collect();
    AXES.contains(&argument.param.name)
        .then_some(Attr::List(items))
}

fn list(argument: &Argument) -> Option<Attr> {
    let number = argument.value?.as_int()?;
    Some(Attr::List(vec![Attr::Int(number); argument.list_length()?]))
}

fn list_of_one(argument: &Argument) -> Option<Attr> {
    let number = argument.common_number()?;
    (argument.list_length()? > 1).then(|| Attr::List(vec![number.clone()]))
}

/// Where the list has a fixed length, or names the axes to reduce, a number can stand for it.
fn number(argument: &Argument) -> Option<Attr> {
    let mut kinds = argument.param.kinds.iter();
    let has_fixed_length = kinds.any(|kind| matches!(kind, Kind::Ints(Some(_))));
    if !has_fixed_length && argument.param.name != "dim" {
        return None;
    }
    argument.common_number().cloned()
}

fn default(argument: &Argument) -> Option<Attr> {
    let default = argument.param.default.clone()?;
    (argument.value.is_none() && default != Attr::None).then_some(default)
}
