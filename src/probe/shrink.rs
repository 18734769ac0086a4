//! Reduces a failing case to a minimal one, and says what it takes to make the kernel fail.

use std::time::Instant;

use super::data::Kind;
use super::domain::{Choice, DTYPE, Domain, Drawn, GRADIENTS, NO_GRADIENTS, Picks, UPSTREAM};
use crate::base::words::list;
use crate::engine::Trial;
use crate::ops::Attr;
use crate::protocol::CallError;

/// In a case with no more elements than this, plain sizes are not cut to 1.
const SMALL_ENOUGH: usize = 16;

/// Runs a case, and gives its trial if it fails in the way that is being followed.
pub type Test<'a> = dyn FnMut(&Drawn) -> Result<Option<Trial>, CallError> + 'a;

pub struct Shrinker<'a> {
    pub domain: &'a Domain,
    pub test: &'a mut Test<'a>,
    /// How many more cases may be run.
    pub tries: usize,
    /// When to settle for the case in hand, in a probe that has a budget.
    pub deadline: Option<Instant>,
    /// The plainest failing case so far.
    pub drawn: Drawn,
    pub trial: Trial,
}

impl Shrinker<'_> {
    /// Returns the choices that the failure needs.
    pub fn shrink(&mut self) -> Result<Vec<Choice>, CallError> {
        loop {
            let before = self.drawn.picks();
            self.reset_common()?;
            self.reset_each()?;
            for choice in self.unusual() {
                self.soften(&choice)?;
            }
            if self.drawn.picks() == before {
                break;
            }
        }
        let needed = self.unusual();
        // This comes last, since a result of one element shows no pattern.
        self.cut_plain_sizes()?;
        Ok(needed)
    }

    /// The choices that are not at their first level.
    fn unusual(&self) -> Vec<Choice> {
        let choices = self.drawn.choices.iter();
        choices
            .filter(|choice| !choice.is_plain())
            .cloned()
            .collect()
    }

    /// Resets the dtype, the layouts, the data and the gradients at once, as most failures need none
    /// of them.
    fn reset_common(&mut self) -> Result<(), CallError> {
        let mut picks = self.drawn.picks();
        for choice in self.unusual() {
            if choice.common {
                picks.swap_remove(&choice.factor.name);
            }
        }
        self.try_picks(&picks)?;
        Ok(())
    }

    fn reset_each(&mut self) -> Result<(), CallError> {
        for Choice { factor, .. } in self.unusual().into_iter().rev() {
            self.try_level(&factor.name, factor.levels[0].clone())?;
        }
        Ok(())
    }

    fn cut_plain_sizes(&mut self) -> Result<(), CallError> {
        for choice in self.drawn.choices.clone() {
            if choice.is_free_size() && choice.is_plain() && self.drawn.size() > SMALL_ENOUGH {
                self.try_level(&choice.factor.name, Attr::Int(1))?;
            }
        }
        Ok(())
    }

    /// Moves a choice to the mildest level at which the kernel still fails.
    fn soften(&mut self, choice: &Choice) -> Result<(), CallError> {
        let levels = &choice.factor.levels;
        if choice.is_free_size()
            && let Attr::Int(size) = choice.level
            && let Attr::Int(plain) = levels[0]
        {
            return self.find_least_size(choice, plain, size);
        }
        // Data of another class would be another fault's trigger.
        let class = choice.data().map(Kind::class);
        for level in &levels[1..] {
            if *level == choice.level {
                break;
            }
            let is_alike = choice.data_at(level).map(Kind::class) == class;
            if is_alike && self.try_level(&choice.factor.name, level.clone())? {
                break;
            }
        }
        Ok(())
    }

    /// Tries the factor's listed sizes upward from `plain`, and bisects below the first that fails.
    fn find_least_size(&mut self, choice: &Choice, plain: i64, size: i64) -> Result<(), CallError> {
        let name = &choice.factor.name;
        let levels = choice.factor.levels.iter();
        let mut between: Vec<_> = levels
            .flat_map(|level| level.sizes(1))
            .map(|listed| listed as i64)
            .filter(|&listed| plain < listed && listed < size)
            .collect();
        between.sort_unstable();

        let mut passes = plain.min(size);
        let mut fails = size;
        for listed in between {
            if self.try_level(name, Attr::Int(listed))? {
                fails = listed;
                break;
            }
            passes = listed;
        }
        while fails - passes > 1 {
            let middle = passes.midpoint(fails);
            if self.try_level(name, Attr::Int(middle))? {
                fails = middle;
            } else {
                passes = middle;
            }
        }
        Ok(())
    }

    fn try_level(&mut self, name: &str, level: Attr) -> Result<bool, CallError> {
        let mut picks = self.drawn.picks();
        picks.insert(name.into(), level);
        self.try_picks(&picks)
    }

    /// Moves to the case of these picks if it fails too, and returns whether it did.
    fn try_picks(&mut self, picks: &Picks) -> Result<bool, CallError> {
        let is_late = self
            .deadline
            .is_some_and(|deadline| Instant::now() > deadline);
        if is_late || self.tries == 0 {
            return Ok(false);
        }
        let Some(drawn) = self.domain.pick(picks, self.drawn.draft.seed) else {
            return Ok(false);
        };
        if drawn.picks() == self.drawn.picks() {
            return Ok(false);
        }
        self.tries -= 1;
        let Some(trial) = (self.test)(&drawn)? else {
            return Ok(false);
        };
        self.drawn = drawn;
        self.trial = trial;
        Ok(true)
    }
}

/// Says what a fault needs, as in "needs float16 and a mean of 100 or more in `input`".
pub fn trigger(needed: &[Choice]) -> String {
    if needed.is_empty() {
        return "needs nothing special: the plainest case fails".into();
    }
    format!("needs {}", list(needed.iter().map(phrase), "and"))
}

fn phrase(choice: &Choice) -> String {
    let name = &choice.factor.name;
    let level = &choice.level;
    if choice.common
        && let Some((tensor, _)) = name.rsplit_once('.')
    {
        let tensor = match tensor {
            UPSTREAM => "the upstream gradient".into(),
            input => format!("`{input}`"),
        };
        return match choice.data() {
            Some(kind) => format!("{} in {tensor}", kind.phrase()),
            None => format!("{tensor} to be {level}"),
        };
    }
    if choice.is_common(DTYPE) {
        return level.to_string();
    }
    if choice.is_common(GRADIENTS) {
        return match level.to_string().as_str() {
            NO_GRADIENTS => "no gradient to be asked for".into(),
            input => format!("only the gradient of `{input}` to be asked for"),
        };
    }
    let plain_size = || choice.factor.levels[0].sizes(1)[0];
    match level {
        Attr::Int(size) if choice.is_free_size() && *size as usize > plain_size() => {
            format!("{name} as large as {size}")
        }
        Attr::Bool(true) => name.clone(),
        _ => format!("{name} = {level}"),
    }
}
