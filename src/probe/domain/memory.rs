//! Chooses where a case's tensors lie: their formats and offsets, and the memory that they share.

use super::{Abilities, Chooser};
use crate::case::Draft;
use crate::ops::Attr;
use crate::ops::draw::{Data, Factor, Slot};
use crate::protocol::{ALIASED, OFFSET, STRIDED};
use crate::tensor::layout::Requested;
use crate::tensor::{Recipe, numel, shape};

pub const SHARING: &str = "sharing";
const FUSED: &str = "fused";
const BROADCAST: &str = "broadcast";
const FORMATS: [&str; 5] = [
    "contiguous",
    "channels_last",
    "transposed",
    "sliced",
    BROADCAST,
];
const OPTIONAL_FORMATS: [&str; 2] = ["padded", "narrowed"];
/// An offset that keeps any alignment comes before one that does not, so that a fault which shrinks
/// to the second is one of alignment.
const OFFSETS: [(i64, &str); 2] = [
    (64, "does not start at the first element of its storage"),
    (1, "starts at an address that is not aligned"),
];

/// A tensor whose layout is to be chosen.
pub struct Placing<'a> {
    pub name: &'a str,
    /// What a trigger calls it.
    pub label: &'a str,
    pub shape: &'a [usize],
    pub may_broadcast: bool,
}

impl Placing<'_> {
    /// Chooses among the formats that the shape can have, and among the offsets.
    pub fn choose(&self, abilities: &Abilities, chooser: &mut Chooser) -> Requested {
        let mut factor = Factor::new(&format!("{}.format", self.name), Vec::new());
        for name in FORMATS.into_iter().chain(OPTIONAL_FORMATS) {
            let is_optional = OPTIONAL_FORMATS.contains(&name);
            let fits = Requested::format(name).is_some_and(|format| format.fit(self.shape).is_ok());
            if !fits
                || (name == BROADCAST && !self.may_broadcast)
                || (is_optional && !abilities.has_layout(STRIDED))
            {
                continue;
            }
            let level = Attr::Str(name.into());
            if is_optional {
                factor.optional.push(level.clone());
            }
            factor.phrases.push((level.clone(), self.phrase(name)));
            factor.levels.push(level);
        }
        let name = chooser.common(factor).to_string();
        let mut requested = Requested::format(&name).unwrap_or_default();
        if abilities.has_layout(OFFSET) {
            requested.offset = self.choose_offset(chooser);
        }
        requested
    }

    fn phrase(&self, format: &str) -> String {
        let label = self.label;
        match format {
            "padded" => format!("the rows of {label} have gaps between them"),
            "narrowed" => {
                format!("the rows of {label} have gaps between them, and are not aligned")
            }
            _ => format!("{label} is {format}"),
        }
    }

    fn choose_offset(&self, chooser: &mut Chooser) -> usize {
        let mut factor = Factor::new(&format!("{}.offset", self.name), vec![Attr::Int(0)]);
        for (offset, phrase) in OFFSETS {
            factor.levels.push(Attr::Int(offset));
            factor.optional.push(Attr::Int(offset));
            factor
                .phrases
                .push((Attr::Int(offset), format!("{} {phrase}", self.label)));
        }
        chooser.common(factor).sizes(1)[0]
    }
}

/// Two inputs for which one tensor can be passed, by their places among the slots.
struct Twins {
    first: usize,
    second: usize,
}

/// Chooses whether some inputs are slices of one buffer, or two are the same tensor. `written` are
/// the inputs that the kernel may write to.
pub fn choose_sharing(
    draft: &mut Draft,
    slots: &mut [Slot],
    written: &[String],
    abilities: &Abilities,
    chooser: &mut Chooser,
) {
    let free = free_slots(draft, slots);
    let mut factor = Factor::new(SHARING, vec![Attr::Str("apart".into())]);
    let mut offer = |level: String, phrase: String| {
        let level = Attr::Str(level);
        factor.levels.push(level.clone());
        factor.optional.push(level.clone());
        factor.phrases.push((level, phrase));
    };
    let members = fusable(draft, slots, &free);
    if members.len() > 1 && abilities.has_layout(OFFSET) && abilities.has_layout(STRIDED) {
        offer(FUSED.into(), "the inputs are slices of one buffer".into());
    }
    let mut pairs = Vec::new();
    if abilities.has_layout(ALIASED) && draft.custom.prepare.is_none() {
        pairs = twins(draft, slots, &free, written);
    }
    let level_of = |pair: &Twins| format!("{}={}", slots[pair.first].name, slots[pair.second].name);
    for pair in &pairs {
        let [first, second] = [pair.first, pair.second].map(|place| &slots[place].name);
        offer(
            level_of(pair),
            format!("`{first}` and `{second}` are one tensor"),
        );
    }
    if factor.levels.len() == 1 {
        return;
    }
    let chosen = chooser.common(factor).to_string();
    if chosen == FUSED {
        fuse(draft, &members);
    } else if let Some(&Twins { first, second }) =
        pairs.iter().find(|pair| level_of(pair) == chosen)
    {
        // The one tensor has to suit both parameters.
        if slots[first].data == Data::Wild {
            slots[first].data = Data::Mild;
        }
        let original = slots[first].name.clone();
        draft
            .sharing
            .same_as
            .insert(slots[second].name.clone(), original);
    }
}

/// The places of the slots of whose memory the spec says nothing.
fn free_slots(draft: &Draft, slots: &[Slot]) -> Vec<usize> {
    let is_free = |&place: &usize| {
        let name = &slots[place].name;
        !has_given_place(draft, name)
            && !draft.sharing.is_repeated(name)
            && !draft.custom.unshaped.contains(name)
    };
    (0..slots.len()).filter(is_free).collect()
}

/// Whether it is settled how an input lies.
pub fn has_given_place(draft: &Draft, name: &str) -> bool {
    let layout = &draft.inputs[name].layout;
    layout.is_given() || layout.offset > 0 || draft.sharing.buffers.contains_key(name)
}

/// The free inputs that have the case's dtype, and any elements.
fn fusable(draft: &Draft, slots: &[Slot], free: &[usize]) -> Vec<String> {
    let mut names: Vec<_> = free
        .iter()
        .map(|&place| slots[place].name.clone())
        .collect();
    names.retain(|name| {
        draft.inputs[name].dtype == draft.dtype && numel(&draft.inputs[name].shape) > 0
    });
    names
}

fn twins(draft: &Draft, slots: &[Slot], free: &[usize], written: &[String]) -> Vec<Twins> {
    let mut readable = free.to_vec();
    readable.retain(|&place| !written.contains(&slots[place].name));
    let mut pairs = Vec::new();
    for (index, &second) in readable.iter().enumerate() {
        for &first in &readable[..index] {
            let [a, b] = [first, second].map(|place| &slots[place]);
            let is_alike =
                a.shape == b.shape && draft.inputs[&a.name].dtype == draft.inputs[&b.name].dtype;
            if is_alike && can_share_data(&a.data, &b.data) {
                pairs.push(Twins { first, second });
            }
        }
    }
    pairs
}

fn can_share_data(a: &Data, b: &Data) -> bool {
    let is_open = |data: &Data| matches!(data, Data::Wild | Data::Mild);
    let is_random = matches!(
        a,
        Data::Within(..) | Data::Fixed(Recipe::Range(..) | Recipe::Normal(..))
    );
    (is_open(a) && is_open(b)) || (is_random && a == b)
}

/// Lays inputs into one buffer. Those with the rows of the first lie side by side, as the parts of
/// a fused projection do, and the others follow.
fn fuse(draft: &mut Draft, members: &[String]) {
    let rows = |name: &String| {
        let shape = &draft.inputs[name].shape;
        (shape.len() > 1).then(|| shape[0])
    };
    let row_length = |name: &String| numel(&draft.inputs[name].shape[1..]);
    let first_rows = rows(&members[0]);
    let is_beside = |name: &&String| first_rows.is_some() && rows(name) == first_rows;
    let pitch: usize = members.iter().filter(is_beside).map(row_length).sum();

    let mut column = 0;
    let mut end = pitch * first_rows.unwrap_or(0);
    let mut layouts = Vec::new();
    for name in members {
        let shape = &draft.inputs[name].shape;
        let mut requested = Requested::default();
        if is_beside(&name) {
            let mut strides = shape::strides(shape);
            strides[0] = pitch;
            requested = Requested::strides(strides);
            requested.offset = column;
            column += row_length(name);
        } else {
            requested.offset = end;
            end += numel(shape);
        }
        layouts.push(requested);
    }
    for (name, requested) in members.iter().zip(layouts) {
        draft.inputs[name].layout = requested;
        draft.sharing.buffers.insert(name.clone(), FUSED.into());
    }
}
