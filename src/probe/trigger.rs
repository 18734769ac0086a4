//! Says in plain words what it takes to set a fault off.

use indexmap::IndexSet;

use super::domain::{
    CALLS, Choice, DTYPE, Domain, Drawn, GRADIENTS, NO_GRADIENTS, REVISITED, Subject, UPSTREAM,
};
use super::faults::Fault;
use super::history::Occasion;
use super::size_rule::SizeRule;
use super::symptom::Failure;
use crate::base::words::{count, grouped, list, short};
use crate::case::{Calls, Draft};
use crate::ops::Attr;
use crate::outcome::Circumstance;
use crate::protocol::Sequence;
use crate::tensor::Recipe;

/// The words that follow "fails", as in "only in float16, when `input` is transposed".
pub fn describe(domain: &Domain, fault: &Fault) -> String {
    let drawn = &fault.failure.drawn;
    let mut clauses = Vec::from_iter(occasion(fault));
    let mut conditions = IndexSet::new();
    for choice in &fault.needs.choices {
        if choice.is_common(DTYPE) {
            clauses.push(format!("in {}", choice.level));
        } else if let Some(kind) = choice.data() {
            clauses.push(format!("for {}{}", kind.phrase(), in_tensor(choice, drawn)));
        } else if !choice.is_free_size() {
            conditions.extend(condition(domain, fault, choice));
        }
    }
    clauses.extend(listed_values(&fault.failure));
    for choice in drawn.choices.iter().filter(|choice| choice.is_free_size()) {
        conditions.extend(size_condition(domain, fault, &choice.factor.name));
    }
    if let Some(stretch) = &drawn.extras.stretch {
        let size = grouped(stretch.size);
        conditions.insert(format!(
            "axis {} of `{}` is as long as {size}",
            stretch.axis, stretch.input
        ));
    }
    match &fault.failure.trial.outcome.circumstance {
        Some(Circumstance::Aliased { buffer, input }) => {
            conditions.insert(format!("`{buffer}` and `{input}` are one buffer"));
        }
        Some(Circumstance::Batch { .. }) => {
            conditions.insert("the same rows come in another batch".into());
        }
        None => {}
    }
    if !conditions.is_empty() {
        clauses.push(format!("when {}", list(conditions, "and")));
    }
    if clauses.is_empty() {
        return "even in the plainest case".into();
    }
    format!("only {}", clauses.join(", "))
}

fn occasion(fault: &Fault) -> Option<String> {
    let drawn = &fault.failure.drawn;
    Some(match fault.occasion {
        Occasion::First => "on the first call of a process".into(),
        Occasion::NewShape => "on the first call at a new shape".into(),
        Occasion::Sometimes => "now and then".into(),
        Occasion::Always | Occasion::AfterOthers => match &drawn.extras.before[..] {
            [] => return None,
            [earlier] => after(earlier, &drawn.draft),
            several => format!("after {} other calls", several.len()),
        },
    })
}

fn after(earlier: &Draft, draft: &Draft) -> String {
    let mut changes = Vec::new();
    if earlier.dtype != draft.dtype {
        changes.push(format!("the dtype is {}", earlier.dtype));
    }
    changes.extend(differences(earlier, draft));
    for (name, input) in &earlier.inputs {
        let other = draft.inputs.get(name);
        if other.is_some_and(|other| other.layout.layout != input.layout.layout) {
            changes.push(format!("`{name}` is {}", input.layout.layout.name()));
        }
    }
    if changes.is_empty() {
        return "after a call with other values".into();
    }
    format!("after a call in which {}", list(changes, "and"))
}

/// Names the tensor of a choice, unless there is no other.
fn in_tensor(choice: &Choice, drawn: &Drawn) -> String {
    match choice.tensor() {
        Some(UPSTREAM) => " in the upstream gradient".into(),
        Some(input) if drawn.draft.inputs.len() > 1 => format!(" in `{input}`"),
        _ => String::new(),
    }
}

/// Names the listed values at the worst element.
fn listed_values(failure: &Failure) -> Option<String> {
    let listed = failure.drawn.extras.listed.as_ref()?;
    let Some(place) = failure.worst_place() else {
        return Some("for some inputs".into());
    };
    let values = listed.row(place % listed.len()).into_iter();
    let values = list(values.map(|x| short(x, 9)), "and");
    Some(format!("for some inputs, such as {values}"))
}

/// What a factor that holds a number is called in a sentence.
fn noun(domain: &Domain, name: &str) -> String {
    match domain.subject {
        Subject::Spec(_) => format!("`{name}`"),
        Subject::Catalog(_) if name.ends_with('s') => format!("the number of {name}"),
        Subject::Catalog(_) => format!("the {name}"),
    }
}

fn size_condition(domain: &Domain, fault: &Fault, name: &str) -> Option<String> {
    let noun = noun(domain, name);
    let rule = fault.needs.rules.get(name);
    let pattern = match rule {
        Some(SizeRule::NoMultipleOf(2)) => Some("odd".into()),
        Some(SizeRule::NoMultipleOf(tile)) => Some(format!("no multiple of {tile}")),
        Some(SizeRule::NoPowerOfTwo) => Some("no power of two".to_owned()),
        Some(SizeRule::OrMore) | None => None,
    };
    let Some(needed) = fault
        .needs
        .choices
        .iter()
        .find(|choice| choice.factor.name == name)
    else {
        return Some(format!("{noun} is {}", pattern?));
    };
    let size = needed.level.sizes(1)[0];
    let plain = needed.factor.levels[0].sizes(1)[0];
    let is_first_of_rule = match rule {
        Some(SizeRule::NoMultipleOf(tile)) => plain.is_multiple_of(*tile) && size <= plain + 1,
        _ => plain.is_power_of_two() && size <= plain + 1,
    };
    let spelled = grouped(size);
    Some(match pattern {
        Some(pattern) if is_first_of_rule => format!("{noun} is {pattern}"),
        Some(pattern) => format!("{noun} is {spelled} or more and {pattern}"),
        None if rule.is_some() => format!("{noun} is {spelled} or more"),
        None if size > plain => format!("{noun} is as large as {spelled}"),
        None => format!("{noun} is {spelled}"),
    })
}

/// What a choice means, in words that can follow "when".
fn condition(domain: &Domain, fault: &Fault, choice: &Choice) -> Vec<String> {
    let drawn = &fault.failure.drawn;
    let name = &choice.factor.name;
    let level = &choice.level;
    if let Some((_, phrase)) = choice
        .factor
        .phrases
        .iter()
        .find(|(known, _)| known == level)
    {
        return vec![phrase.clone()];
    }
    if choice.is_common(GRADIENTS) {
        return vec![match level.to_string().as_str() {
            NO_GRADIENTS => "no gradient is asked for".into(),
            input => format!("the gradient of `{input}` alone is asked for"),
        }];
    }
    if choice.is_common(CALLS) {
        return vec![calls(&level.to_string()).into()];
    }
    if let Some(value) = drawn.draft.op.attrs.get(name) {
        return vec![attr(name, value)];
    }
    if matches!(domain.subject, Subject::Spec(_)) || matches!(level, Attr::Int(_)) {
        return vec![format!("{} is {level}", noun(domain, name))];
    }
    let Some(plainer) = domain.build(&drawn.request().without(name)) else {
        return vec![format!("the choice `{name}` is {level}")];
    };
    let changes = differences(&drawn.draft, &plainer.draft);
    // A choice that changes only the data is there to let in the kind of data that is named.
    if !changes.is_empty()
        || fault
            .needs
            .choices
            .iter()
            .any(|choice| choice.data().is_some())
    {
        return changes;
    }
    vec![
        widened_range(&drawn.draft, &plainer.draft)
            .unwrap_or_else(|| format!("the choice `{name}` is {level}")),
    ]
}

/// Names an input that `other` keeps within a range, and `draft` does not.
fn widened_range(draft: &Draft, other: &Draft) -> Option<String> {
    other.inputs.iter().find_map(|(name, input)| {
        let Some(Recipe::Range(start, end)) = input.recipe else {
            return None;
        };
        let has_changed = draft.inputs.get(name)?.recipe != input.recipe;
        has_changed.then(|| {
            format!(
                "`{name}` has values outside the range from {} to {}",
                short(start, 3),
                short(end, 3)
            )
        })
    })
}

fn calls(word: &str) -> &'static str {
    let calls = Calls::all().find(|calls| calls.word() == word);
    match calls.and_then(Calls::sequence) {
        Some(Sequence::Refilled) => "the same tensors come back with new contents",
        Some(Sequence::Kept) => "the results are read after a later call",
        Some(Sequence::Interleaved) => "a second forward pass comes before the backward pass",
        Some(Sequence::BackwardTwice) => "the backward pass is the second over its graph",
        None if word == REVISITED => "a shape comes back after another",
        None => "the call stands alone",
    }
}

fn attr(name: &str, value: &Attr) -> String {
    match value {
        Attr::DType(dtype) => format!("`{name}` is {dtype}"),
        value => format!("`{name}` is {value}"),
    }
}

/// What `draft` has that `other` has not, among the attributes, the inputs and their shapes.
fn differences(draft: &Draft, other: &Draft) -> Vec<String> {
    let mut changes = Vec::new();
    for (name, value) in &draft.op.attrs {
        if other.op.attrs.get(name) != Some(value) {
            changes.push(attr(name, value));
        }
    }
    for (name, input) in &draft.inputs {
        match other.inputs.get(name) {
            None => changes.push(format!("`{name}` is given")),
            Some(other) if other.shape.len() != input.shape.len() => {
                changes.push(format!(
                    "`{name}` has {}",
                    count(input.shape.len(), "dimension")
                ));
            }
            Some(other) if other.shape != input.shape => {
                changes.push(format!("`{name}` has the shape {:?}", input.shape));
            }
            Some(usual) if usual.dtype != input.dtype && draft.dtype == other.dtype => {
                changes.push(format!("`{name}` is {}", input.dtype));
            }
            Some(_) => {}
        }
    }
    for name in other.op.attrs.keys().chain(other.inputs.keys()) {
        if !draft.op.attrs.contains_key(name) && !draft.inputs.contains_key(name) {
            changes.push(format!("`{name}` is left out"));
        }
    }
    changes
}
