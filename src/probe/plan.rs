//! Which case to try next.
//!
//! First every level alone, so that nothing else can hide what it does. Then cases that each
//! bring together as many pairs of levels as have not met yet. Then cases at random, for faults
//! that need three triggers or more.

use std::collections::{HashMap, HashSet, VecDeque};

use indexmap::{IndexMap, IndexSet};

use super::domain::{Choice, DTYPE, Domain, Drawn, GRADIENTS, Picks};
use crate::ops::Attr;
use crate::tensor::generate::Stream;

/// Draws that are made to learn an op's factors, some of which only certain levels bring up.
const SURVEY: u64 = 60;
/// Attempts to find a valid case that holds a given pair.
const ATTEMPTS: usize = 12;
/// After this many refusals and no answer, a level counts as one that the backend lacks.
const REFUSALS: u32 = 4;

/// Every factor that the domain has, with all the levels that were seen.
pub fn survey(domain: &Domain) -> IndexMap<String, Choice> {
    let (mut factors, mut dice) = (IndexMap::<String, Choice>::new(), Dice::new(0));
    for round in 0..SURVEY {
        let mut decide = |choice: &Choice, _: &[Choice]| match round == 0
            || choice.factor.is_size
            || (choice.common && choice.factor.name != DTYPE)
        {
            true => choice.level.clone(),
            false => choice.factor.levels[dice.below(choice.factor.levels.len())].clone(),
        };
        for choice in domain
            .draw(round, &mut decide)
            .map_or_else(|refused| refused.0, |drawn| drawn.choices)
        {
            let known = &mut factors
                .entry(choice.factor.name.clone())
                .or_insert_with(|| choice.clone())
                .factor
                .levels;
            let new: Vec<_> = choice
                .factor
                .levels
                .into_iter()
                .filter(|level| !known.contains(level))
                .collect();
            known.extend(new);
        }
    }
    factors
}

#[derive(Clone)]
struct Dice(Stream, u64);

impl Dice {
    fn new(seed: u64) -> Self {
        Self(Stream::new(seed, "<probe>"), 0)
    }

    fn below(&mut self, count: usize) -> usize {
        self.1 += 1;
        (self.0.word(self.1) % count as u64) as usize
    }
}

/// A factor, and a class of its levels. Sizes that are close form one class.
type Class = (usize, usize);

#[derive(Clone)]
pub struct Plan<'a> {
    domain: &'a Domain,
    factors: IndexMap<String, Choice>,
    singles: VecDeque<Picks>,
    unmet: IndexSet<(Class, Class)>,
    /// For each level: how often the backend refused a case that had it, or `None` once it answered.
    refusals: HashMap<Class, Option<u32>>,
    tried: HashSet<String>,
    dice: Dice,
    seed: u64,
    /// Why the latest case that was dropped was dropped.
    pub last_refusal: String,
}

fn size_class(size: i64) -> usize {
    [0, 1, 9, 65, 257, 4099]
        .iter()
        .take_while(|&&bound| size > bound)
        .count()
}

impl<'a> Plan<'a> {
    pub fn new(domain: &'a Domain, seed: u64) -> Self {
        let (factors, dice) = (survey(domain), Dice::new(seed));
        let (singles, unmet, refusals, tried) = Default::default();
        let mut plan = Self {
            domain,
            factors,
            singles,
            unmet,
            refusals,
            tried,
            dice,
            seed,
            last_refusal: String::new(),
        };
        plan.singles.push_back(Picks::new());
        let mut classes = IndexSet::new();
        for (name, Choice { factor, .. }) in &plan.factors {
            classes.extend(
                factor
                    .levels
                    .iter()
                    .filter_map(|level| plan.class(name, level)),
            );
            plan.singles.extend(
                factor.levels[1..]
                    .iter()
                    .map(|level| Picks::from([(name.clone(), level.clone())])),
            );
        }
        let mut pairs: Vec<_> = classes
            .iter()
            .flat_map(|&a| {
                classes
                    .iter()
                    .filter(move |b| a.0 < b.0)
                    .map(move |&b| (a, b))
            })
            .collect();
        (1..pairs.len()).for_each(|i| pairs.swap(i, plan.dice.below(i + 1)));
        plan.unmet = pairs.into_iter().collect();
        plan
    }

    fn class(&self, name: &str, level: &Attr) -> Option<Class> {
        let (index, _, Choice { factor, pinned, .. }) = self.factors.get_full(name)?;
        match level {
            Attr::Int(size) if factor.is_size && !pinned => Some((index, size_class(*size))),
            _ => Some((
                index,
                factor.levels.iter().position(|known| known == level)?,
            )),
        }
    }

    fn classes(&self, choices: &[Choice]) -> Vec<Option<Class>> {
        choices
            .iter()
            .map(|choice| self.class(&choice.factor.name, &choice.level))
            .collect()
    }

    fn is_lacking(&self, class: Class) -> bool {
        self.refusals
            .get(&class)
            .is_some_and(|refusals| refusals.is_some_and(|count| count >= REFUSALS))
    }

    /// Whether every level and every pair has had its turn.
    pub fn is_covered(&self) -> bool {
        self.singles.is_empty() && self.unmet.is_empty()
    }

    /// Brings the pairs forward, for a search that may not get far.
    pub fn skip_singles(&mut self) {
        let kept = |picks: &Picks| picks.keys().all(|name| name.ends_with(".data"));
        self.singles.retain(kept);
    }

    /// `None` if the domain has no case left that can be found.
    pub fn next(&mut self) -> Option<Drawn> {
        while let Some(picks) = self.singles.pop_front() {
            let seed = self.next_seed();
            let held = |drawn: &Drawn| {
                picks
                    .iter()
                    .all(|(name, level)| drawn.picks().get(name) == Some(level))
            };
            // A level that the plain case cannot hold, or does not bring up, gets other company.
            let drawn = self.domain.pick(&picks, seed).filter(held);
            let drawn =
                drawn.or_else(|| (0..ATTEMPTS).find_map(|_| self.around(&picks).filter(held)));
            if let Some(drawn) = drawn.filter(|drawn| self.is_new(drawn)) {
                return Some(drawn);
            }
        }
        while let Some((a, b)) = self.unmet.pop() {
            if self.is_lacking(a) || self.is_lacking(b) {
                continue;
            }
            for _ in 0..ATTEMPTS {
                let picks = [a, b]
                    .into_iter()
                    .map(|class| self.level_in(class))
                    .collect();
                let held = |plan: &Self, drawn: &Drawn| {
                    [a, b]
                        .iter()
                        .all(|class| plan.classes(&drawn.choices).contains(&Some(*class)))
                };
                if let Some(drawn) = self
                    .around(&picks)
                    .filter(|drawn| held(self, drawn) && self.is_new(drawn))
                {
                    return Some(drawn);
                }
            }
        }
        (0..50 * ATTEMPTS).find_map(|_| {
            self.around(&Picks::new())
                .filter(|drawn| self.is_new(drawn))
        })
    }

    fn next_seed(&self) -> u64 {
        self.seed
            .wrapping_mul(1_000_000)
            .wrapping_add(self.tried.len() as u64)
    }

    fn is_new(&mut self, drawn: &Drawn) -> bool {
        self.tried.insert(format!("{:?}", drawn.picks()))
    }

    fn level_in(&mut self, class: Class) -> (String, Attr) {
        let Choice { factor, .. } = &self.factors[class.0];
        let members: Vec<_> = factor
            .levels
            .iter()
            .filter(|level| self.class(&factor.name, level) == Some(class))
            .collect();
        (
            factor.name.clone(),
            members[self.dice.below(members.len())].clone(),
        )
    }

    /// A case with these picks, whose other levels complete as many unmet pairs as they can.
    fn around(&mut self, picks: &Picks) -> Option<Drawn> {
        let mut dice = Dice::new(self.dice.below(usize::MAX) as u64);
        let fixed: Vec<_> = picks
            .iter()
            .filter_map(|(name, level)| self.class(name, level))
            .collect();
        let mut decide = |choice: &Choice, so_far: &[Choice]| {
            let (name, levels) = (&choice.factor.name, &choice.factor.levels);
            if let Some(level) = picks.get(name).filter(|level| levels.contains(level)) {
                return level.clone();
            }
            let company: Vec<_> = self
                .classes(so_far)
                .into_iter()
                .flatten()
                .chain(fixed.clone())
                .collect();
            let gain = |level: &Attr| {
                let class = self
                    .class(name, level)
                    .filter(|&class| !self.is_lacking(class))?;
                let unmet = |other: &&Class| {
                    self.unmet
                        .contains(&(class.min(**other), class.max(**other)))
                };
                Some(company.iter().filter(unmet).count())
            };
            // A few candidates, of which the first wins a tie. Common factors often stay plain,
            // and large sizes are rare, because both can drown out what else a case has to show.
            let mut candidate = |first: bool| match (
                levels.len(),
                choice.common && name != DTYPE,
                choice.factor.is_size,
            ) {
                (_, true, _) if first && dice.below(5) < 3 => &levels[0],
                (count, _, true) => &levels[dice.below(count).min(dice.below(count + count / 2))],
                (count, ..) => &levels[dice.below(count)],
            };
            let candidates = [
                candidate(true),
                candidate(false),
                candidate(false),
                candidate(false),
            ];
            let fit = candidates.into_iter().enumerate().filter(|(index, level)| {
                *index == 0
                    || !hides(&Choice {
                        level: (*level).clone(),
                        ..choice.clone()
                    })
            });
            let best = fit
                .filter_map(|(_, level)| Some((gain(level)?, level)))
                .rev()
                .max_by_key(|scored| scored.0);
            best.map_or(&levels[0], |scored| scored.1).clone()
        };
        let drawn = self.domain.draw(self.next_seed(), &mut decide);
        drawn.map_err(|refused| self.last_refusal = refused.1).ok()
    }

    /// `answered` is false if the backend does not support the case.
    pub fn record(&mut self, drawn: &Drawn, answered: bool) {
        let classes = self.classes(&drawn.choices);
        for class in classes.iter().flatten() {
            let refusals = self.refusals.entry(*class).or_insert(Some(0));
            *refusals = refusals.filter(|_| !answered).map(|count| count + 1);
        }
        let hiding: Vec<_> = drawn.choices.iter().map(hides).collect();
        let all: Vec<_> = classes
            .iter()
            .zip(&hiding)
            .filter_map(|(class, &hides)| Some(((*class)?, hides)))
            .collect();
        let hidden = hiding.iter().filter(|&&hides| hides).count();
        for (&(a, a_hides), &(b, b_hides)) in
            all.iter().flat_map(|a| all.iter().map(move |b| (a, b)))
        {
            if answered && usize::from(a_hides) + usize::from(b_hides) == hidden {
                self.unmet.swap_remove(&(a, b));
            }
        }
    }
}

/// Whether a level can keep the rest of a case from showing anything. Other pairs in such a case
/// do not count as having met.
fn hides(choice: &Choice) -> bool {
    let blank = choice
        .data()
        .is_some_and(|kind| matches!(kind.class, "nan" | "inf") || kind.name == "all_zero");
    let empty = choice.factor.is_size && choice.level == Attr::Int(0);
    !choice.is_plain()
        && (blank
            || empty
            || (choice.common
                && choice.factor.name == GRADIENTS
                && choice.level.to_string() == "none"))
}
