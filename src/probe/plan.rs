//! Decides which case to try next.
//!
//! First comes every level alone, so that nothing else can hide what it does. Then come cases that
//! each bring together as many pairs of levels as have not met yet. Last come cases at random, for
//! faults that need three triggers or more.
//!
//! A seed always gives the same cases, so the order in which the dice are thrown matters.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};

use super::data::Kind;
use super::domain::{
    Choice, DTYPE, Domain, Drawn, GRADIENTS, NO_GRADIENTS, Picks, SHARING, is_data,
};
use super::enablers;
use crate::ops::Attr;
use crate::tensor::generate::Stream;

/// The draws that are made to learn an op's factors, some of which only certain levels bring up.
const SURVEY_DRAWS: u64 = 240;
/// The attempts to find a valid case that holds a given level or pair.
const ATTEMPTS: usize = 8;
/// So many of those leave it to chance that the levels come up, which makes for more variety.
const FREE_ATTEMPTS: usize = 2;
/// The attempts to find a new case at random, before the domain counts as used up.
const RANDOM_ATTEMPTS: usize = 600;
/// After this many refusals and no answer, a level counts as one that the backend lacks.
const MOST_REFUSALS: u32 = 4;
/// How many levels of a factor compete for a place in a case.
const CANDIDATES: usize = 4;
/// Where no pair calls for it, an optional level is kept one time in this many.
const OPTIONAL_RARITY: usize = 4;
/// The largest size of each group of sizes but the last.
const SIZE_GROUPS: [i64; 6] = [0, 1, 9, 65, 257, 4099];

/// The choices of some cases at random, with plain sizes, layouts and data.
fn examples(domain: &Domain) -> Vec<Vec<Choice>> {
    let mut examples = Vec::new();
    let mut dice = Dice::new(0);
    for round in 0..SURVEY_DRAWS {
        let mut decide = |choice: &Choice, _: &[Choice]| {
            let stays_plain = round == 0 || choice.factor.is_size || is_common_but_dtype(choice);
            if stays_plain {
                choice.level.clone()
            } else if choice.common && round < SURVEY_DRAWS / 2 {
                // Integers bring up few factors, and would take most of the draws.
                dice.pick(&usual_levels(choice)).clone()
            } else {
                dice.pick(&choice.factor.levels).clone()
            }
        };
        examples.push(match domain.draw(round, &mut decide) {
            Ok(drawn) => drawn.choices,
            Err(dropped) => dropped.choices,
        });
    }
    examples
}

/// Every factor that the domain has, with all the levels that were seen.
pub fn survey(domain: &Domain) -> IndexMap<String, Choice> {
    factors_of(&examples(domain))
}

fn factors_of(examples: &[Vec<Choice>]) -> IndexMap<String, Choice> {
    let mut factors = IndexMap::<String, Choice>::new();
    for choice in examples.iter().flatten() {
        let known = factors
            .entry(choice.factor.name.clone())
            .or_insert_with(|| choice.clone());
        for level in &choice.factor.levels {
            if !known.factor.levels.contains(level) {
                known.factor.levels.push(level.clone());
            }
        }
    }
    factors
}

/// The plainest case, and then each level alone of the factors that pass the test.
pub fn singles(factors: &IndexMap<String, Choice>, test: impl Fn(&Choice) -> bool) -> Vec<Picks> {
    let mut singles = vec![Picks::new()];
    for (name, choice) in factors.iter().filter(|(_, choice)| test(choice)) {
        for level in &choice.factor.levels[1..] {
            singles.push(Picks::from([(name.clone(), level.clone())]));
        }
    }
    singles
}

/// Whether the factor is one that every op has, other than the dtype.
fn is_common_but_dtype(choice: &Choice) -> bool {
    choice.common && choice.factor.name != DTYPE
}

fn usual_levels(choice: &Choice) -> Vec<Attr> {
    let mut levels = choice.factor.levels.clone();
    levels.retain(|level| !choice.factor.optional.contains(level));
    levels
}

#[derive(Clone)]
struct Dice {
    stream: Stream,
    throws: u64,
}

impl Dice {
    fn new(seed: u64) -> Self {
        Self {
            stream: Stream::new(seed, "<probe>"),
            throws: 0,
        }
    }

    fn below(&mut self, count: usize) -> usize {
        self.throws += 1;
        (self.stream.word(self.throws) % count as u64) as usize
    }

    fn pick<'a, T>(&mut self, items: &'a [T]) -> &'a T {
        &items[self.below(items.len())]
    }

    /// Picks a level, and favours the earlier ones if they are sizes. Large sizes are to be rare,
    /// because they can drown out what else a case has to show.
    fn level<'a>(&mut self, choice: &'a Choice) -> &'a Attr {
        let levels = &choice.factor.levels;
        if !choice.factor.is_size {
            return self.pick(levels);
        }
        let first = self.below(levels.len());
        let second = self.below(levels.len() + levels.len() / 2);
        &levels[first.min(second)]
    }

    /// The levels that compete for a place in a case. Layouts, data and gradients often stay plain,
    /// because they too can drown out the rest. So can a level that the kernel turns down.
    fn candidates<'a>(&mut self, choice: &'a Choice) -> [&'a Attr; CANDIDATES] {
        let plain = &choice.factor.levels[0];
        let mut candidates = std::array::from_fn(|_| self.level(choice));
        let is_optional = |level: &Attr| choice.factor.optional.contains(level);
        if is_common_but_dtype(choice) && self.below(5) < 3 {
            candidates[0] = plain;
        }
        while is_optional(candidates[0]) && self.below(OPTIONAL_RARITY) > 0 {
            candidates[0] = if is_common_but_dtype(choice) {
                plain
            } else {
                self.level(choice)
            };
        }
        candidates
    }
}

/// Levels of one factor that count as the same in a pair. Sizes that are close form a group, and any
/// other level is a group by itself.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Group {
    /// The factor's index in the survey.
    factor: usize,
    index: usize,
}

/// What the backend has made of the cases that had a level.
#[derive(Clone, Copy)]
enum Support {
    Answered,
    /// It has refused this many, and answered none.
    Refused(u32),
}

#[derive(Clone)]
pub struct Plan<'a> {
    domain: &'a Domain,
    factors: IndexMap<String, Choice>,
    /// The other picks that bring each group up.
    enablers: Arc<HashMap<Group, Picks>>,
    /// The levels that have yet to be tried alone.
    singles: VecDeque<Picks>,
    /// The pairs that no case has had yet, each with its lesser group first.
    unmet: IndexSet<(Group, Group)>,
    support: HashMap<Group, Support>,
    /// The picks of every case so far, as text.
    tried: HashSet<String>,
    dice: Dice,
    seed: u64,
    /// The reason for which a case was last dropped.
    pub last_refusal: String,
}

impl<'a> Plan<'a> {
    pub fn new(domain: &'a Domain, seed: u64) -> Self {
        let examples = examples(domain);
        let factors = factors_of(&examples);
        // Kinds of data come first and shared memory last, so that a cause is met by its plainest
        // name before anything that merely brings it along.
        let mut singles = singles(&factors, |_| true);
        singles.sort_by_key(|picks| match picks.keys().next() {
            None => 0,
            Some(name) if is_data(name) => 1,
            Some(name) if name != SHARING => 2,
            Some(_) => 3,
        });
        let mut plan = Self {
            domain,
            factors,
            enablers: Arc::default(),
            singles: singles.into(),
            unmet: IndexSet::new(),
            support: HashMap::new(),
            tried: HashSet::new(),
            dice: Dice::new(seed),
            seed,
            last_refusal: String::new(),
        };
        plan.enablers = Arc::new(plan.find_enablers(&examples));
        let mut pairs = plan.all_pairs();
        for index in 1..pairs.len() {
            pairs.swap(index, plan.dice.below(index + 1));
        }
        plan.unmet = pairs.into_iter().collect();
        plan
    }

    /// Whether every level and every pair has had its turn.
    pub fn is_covered(&self) -> bool {
        self.singles.is_empty() && self.unmet.is_empty()
    }

    /// Brings the pairs forward, for a search that may not get far. Kinds of data are still tried
    /// alone.
    pub fn skip_singles(&mut self) {
        self.singles
            .retain(|picks| picks.keys().all(|name| is_data(name)));
    }

    pub fn factors(&self) -> &IndexMap<String, Choice> {
        &self.factors
    }

    /// Draws no further case with this level.
    pub fn give_up(&mut self, name: &str, level: &Attr) {
        if let Some(group) = self.group(name, level) {
            self.support.insert(group, Support::Refused(MOST_REFUSALS));
        }
        let mut singles = std::mem::take(&mut self.singles);
        singles.retain(|picks| {
            let beside = self.enablers_of(picks);
            picks.get(name).or(beside.get(name)) != Some(level)
        });
        self.singles = singles;
    }

    /// `None` if no new case can be found.
    pub fn next(&mut self) -> Option<Drawn> {
        self.next_single()
            .or_else(|| self.next_pair())
            .or_else(|| self.next_random())
    }

    /// Takes note of a case that was run. `answered` is false if the backend does not support it.
    pub fn record(&mut self, drawn: &Drawn, answered: bool) {
        let mut members = Vec::new();
        let mut hiding = 0;
        for choice in &drawn.choices {
            let hides = hides_others(choice, &choice.level);
            hiding += usize::from(hides);
            if let Some(group) = self.group(&choice.factor.name, &choice.level) {
                members.push((group, hides));
            }
        }
        for &(group, _) in &members {
            let support = self.support.entry(group).or_insert(Support::Refused(0));
            if answered {
                *support = Support::Answered;
            } else if let Support::Refused(count) = support {
                *count += 1;
            }
        }
        if !answered {
            return;
        }
        // A pair has met only if no third level hid it.
        for &(first, first_hides) in &members {
            for &(second, second_hides) in &members {
                if usize::from(first_hides) + usize::from(second_hides) == hiding {
                    self.unmet.swap_remove(&(first, second));
                }
            }
        }
    }

    fn next_single(&mut self) -> Option<Drawn> {
        while let Some(picks) = self.singles.pop_front() {
            if let Some(drawn) = self.plainest_with(&picks)
                && self.mark_tried(&drawn)
            {
                return Some(drawn);
            }
        }
        None
    }

    /// A level that the plain case cannot hold, or does not bring up, gets other levels beside it.
    fn plainest_with(&mut self, wanted: &Picks) -> Option<Drawn> {
        let mut picks = self.enablers_of(wanted);
        picks.extend(wanted.clone());
        if let Some(drawn) = self.domain.pick(&picks, self.next_seed())
            && drawn.has(wanted)
        {
            return Some(drawn);
        }
        (0..ATTEMPTS).find_map(|_| self.draw_around(&picks).filter(|drawn| drawn.has(wanted)))
    }

    fn next_pair(&mut self) -> Option<Drawn> {
        while let Some((first, second)) = self.unmet.pop() {
            if self.is_unsupported(first) || self.is_unsupported(second) {
                continue;
            }
            let pair = Picks::from([self.pick_in(first), self.pick_in(second)]);
            let beside = self.enablers_of(&pair);
            if self.has_unsupported(&beside) || !enablers::can_have(self.domain, &beside, &pair) {
                continue;
            }
            for attempt in 0..ATTEMPTS {
                let mut picks = Picks::new();
                if attempt >= FREE_ATTEMPTS {
                    picks.clone_from(&beside);
                }
                picks.extend([self.pick_in(first), self.pick_in(second)]);
                let Some(drawn) = self.draw_around(&picks) else {
                    continue;
                };
                let groups = self.groups(&drawn.choices);
                if groups.contains(&first) && groups.contains(&second) && self.mark_tried(&drawn) {
                    return Some(drawn);
                }
            }
        }
        None
    }

    fn find_enablers(&self, examples: &[Vec<Choice>]) -> HashMap<Group, Picks> {
        let mut found = HashMap::new();
        for (name, choice) in &self.factors {
            for level in &choice.factor.levels {
                if let Some(group) = self.group(name, level) {
                    let find = || enablers::find(self.domain, examples, name, level);
                    found.entry(group).or_insert_with(find);
                }
            }
        }
        found
    }

    fn enablers_of(&self, picks: &Picks) -> Picks {
        let groups = picks
            .iter()
            .filter_map(|(name, level)| self.group(name, level));
        groups
            .flat_map(|group| self.enablers[&group].clone())
            .collect()
    }

    fn next_random(&mut self) -> Option<Drawn> {
        for _ in 0..RANDOM_ATTEMPTS {
            if let Some(drawn) = self.draw_around(&Picks::new())
                && self.mark_tried(&drawn)
            {
                return Some(drawn);
            }
        }
        None
    }

    /// Draws a case with these picks, whose other levels complete as many unmet pairs as they can.
    fn draw_around(&mut self, picks: &Picks) -> Option<Drawn> {
        let mut dice = Dice::new(self.dice.below(usize::MAX) as u64);
        let picked: Vec<_> = picks
            .iter()
            .filter_map(|(name, level)| self.group(name, level))
            .collect();
        let mut decide = |choice: &Choice, so_far: &[Choice]| {
            if let Some(level) = picks.get(&choice.factor.name)
                && choice.factor.levels.contains(level)
            {
                return level.clone();
            }
            let mut partners = self.groups(so_far);
            partners.extend(&picked);
            self.best_level(choice, &partners, &mut dice).clone()
        };
        match self.domain.draw(self.next_seed(), &mut decide) {
            Ok(drawn) => Some(drawn),
            Err(dropped) => {
                self.last_refusal = dropped.refusal.to_string();
                None
            }
        }
    }

    /// Of a few random levels, the one that completes most unmet pairs with `partners`. The earlier
    /// wins a tie, and only the first may be one that hides others.
    fn best_level<'c>(&self, choice: &'c Choice, partners: &[Group], dice: &mut Dice) -> &'c Attr {
        let mut best = &choice.factor.levels[0];
        let mut best_gain = None;
        for (index, level) in dice.candidates(choice).into_iter().enumerate() {
            if index > 0 && hides_others(choice, level) {
                continue;
            }
            let Some(group) = self.group(&choice.factor.name, level) else {
                continue;
            };
            if self.is_unsupported(group) {
                continue;
            }
            let is_unmet =
                |other: Group| self.unmet.contains(&(group.min(other), group.max(other)));
            let gain = partners.iter().filter(|&&other| is_unmet(other)).count();
            if best_gain.is_none_or(|most| gain > most) {
                best = level;
                best_gain = Some(gain);
            }
        }
        best
    }

    /// The group's factor, and one of its levels at random.
    fn pick_in(&mut self, group: Group) -> (String, Attr) {
        let factor = &self.factors[group.factor].factor;
        let is_member = |level: &&Attr| self.group(&factor.name, level) == Some(group);
        let members: Vec<_> = factor.levels.iter().filter(is_member).collect();
        let level = *self.dice.pick(&members);
        (factor.name.clone(), level.clone())
    }

    fn all_pairs(&self) -> Vec<(Group, Group)> {
        let mut groups = IndexSet::new();
        for (name, choice) in &self.factors {
            for level in &choice.factor.levels {
                groups.extend(self.group(name, level));
            }
        }
        let mut pairs = Vec::new();
        for &first in &groups {
            for &second in &groups {
                if first.factor < second.factor {
                    pairs.push((first, second));
                }
            }
        }
        pairs
    }

    /// `None` if the survey did not see the factor or the level.
    fn group(&self, name: &str, level: &Attr) -> Option<Group> {
        let (factor, _, surveyed) = self.factors.get_full(name)?;
        let index = match level {
            Attr::Int(size) if surveyed.is_free_size() => {
                SIZE_GROUPS.partition_point(|largest| largest < size)
            }
            _ => surveyed
                .factor
                .levels
                .iter()
                .position(|known| known == level)?,
        };
        Some(Group { factor, index })
    }

    fn groups(&self, choices: &[Choice]) -> Vec<Group> {
        choices
            .iter()
            .filter_map(|choice| self.group(&choice.factor.name, &choice.level))
            .collect()
    }

    fn has_unsupported(&self, picks: &Picks) -> bool {
        let mut groups = picks
            .iter()
            .filter_map(|(name, level)| self.group(name, level));
        groups.any(|group| self.is_unsupported(group))
    }

    fn is_unsupported(&self, group: Group) -> bool {
        matches!(
            self.support.get(&group),
            Some(Support::Refused(MOST_REFUSALS..))
        )
    }

    fn next_seed(&self) -> u64 {
        self.seed
            .wrapping_mul(1_000_000)
            .wrapping_add(self.tried.len() as u64)
    }

    /// Returns false if a case with these picks has been tried before.
    fn mark_tried(&mut self, drawn: &Drawn) -> bool {
        self.tried.insert(format!("{:?}", drawn.picks()))
    }
}

/// Whether this level of the choice's factor can keep the rest of a case from showing anything, as
/// an empty tensor, a NaN or an integer dtype can.
fn hides_others(choice: &Choice, level: &Attr) -> bool {
    if *level == choice.factor.levels[0] {
        return false;
    }
    if let Some(kind) = choice.data_at(level) {
        return !kind.class().is_finite() || kind == Kind::AllZero;
    }
    let is_empty = choice.factor.is_size && *level == Attr::Int(0);
    let is_whole = choice.is_common(DTYPE) && choice.factor.optional.contains(level);
    is_empty || is_whole || (choice.is_common(GRADIENTS) && level.to_string() == NO_GRADIENTS)
}
