//! Some levels come up only beside others, as `channels_last` does beside a rank of 4. This finds
//! those others, so that the plan need not hope for them, nor try pairs that cannot be.

use super::domain::{Choice, Domain, Picks};
use crate::ops::Attr;

/// Whether the factor comes up with this level on offer.
fn is_offered(choices: &[Choice], name: &str, level: &Attr) -> bool {
    let mut choices = choices.iter();
    choices.any(|choice| choice.factor.name == name && choice.offers(level))
}

/// Whether one case can have all the `wanted` levels, if it has those of `beside` as well.
pub fn can_have(domain: &Domain, beside: &Picks, wanted: &Picks) -> bool {
    let mut picks = beside.clone();
    picks.extend(wanted.clone());
    let choices = domain.sketch(&picks);
    wanted
        .iter()
        .all(|(name, level)| is_offered(&choices, name, level))
}

/// The fewest picks that bring a level up, out of the first of the `examples` that does.
pub fn find(domain: &Domain, examples: &[Vec<Choice>], name: &str, level: &Attr) -> Picks {
    let mut picks = Picks::new();
    let Some(example) = examples
        .iter()
        .find(|example| is_offered(example, name, level))
    else {
        return picks;
    };
    for choice in example
        .iter()
        .filter(|choice| !choice.is_plain() && choice.factor.name != name)
    {
        picks.insert(choice.factor.name.clone(), choice.level.clone());
    }
    for other in picks.clone().keys().rev() {
        let mut fewer = picks.clone();
        fewer.shift_remove(other);
        if is_offered(&domain.sketch(&fewer), name, level) {
            picks = fewer;
        }
    }
    picks
}
