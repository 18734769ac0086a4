//! Reduces a failing case to a minimal one, and says what it takes to make the kernel fail.

use std::time::Instant;

use super::domain::{Choice, DTYPE, Domain, Drawn, GRADIENTS, Picks, UPSTREAM};
use crate::base::words::list;
use crate::engine::Trial;
use crate::ops::Attr;
use crate::protocol::CallError;

/// Runs a case, and gives its trial if it fails in the way that is being followed.
pub type Test<'a> = dyn FnMut(&Drawn) -> Result<Option<Trial>, CallError> + 'a;

pub struct Shrinker<'a> {
    pub domain: &'a Domain,
    pub test: &'a mut Test<'a>,
    /// The cases that may still be run.
    pub tries: usize,
    /// When to settle for what there is, in a probe that has a budget.
    pub deadline: Option<Instant>,
    pub drawn: Drawn,
    pub trial: Trial,
}

impl Shrinker<'_> {
    /// Returns the choices that the failure needs.
    pub fn shrink(&mut self) -> Result<Vec<Choice>, CallError> {
        loop {
            let before = self.drawn.picks();
            self.reset_each()?;
            for choice in self.unusual() {
                self.soften(&choice)?;
            }
            if self.drawn.picks() == before {
                break;
            }
        }
        let needed = self.unusual();
        let sizes = self
            .drawn
            .choices
            .iter()
            .filter(|choice| choice.factor.is_size && choice.is_plain() && !choice.pinned);
        for name in sizes
            .map(|choice| choice.factor.name.clone())
            .collect::<Vec<_>>()
        {
            // The last thing to go, since a result of one element shows no pattern.
            let _ = self.drawn.size() > 16 && self.try_level(&name, Attr::Int(1))?;
        }
        Ok(needed)
    }

    fn unusual(&self) -> Vec<Choice> {
        self.drawn
            .choices
            .iter()
            .filter(|choice| !choice.is_plain())
            .cloned()
            .collect()
    }

    fn reset_each(&mut self) -> Result<(), CallError> {
        // All the layouts and data at once, which most failures do not need.
        let mut picks = self.drawn.picks();
        self.unusual()
            .iter()
            .filter(|choice| choice.common)
            .for_each(|choice| drop(picks.swap_remove(&choice.factor.name)));
        self.attempt(&picks)?;
        for choice in self.unusual().into_iter().rev() {
            self.try_level(&choice.factor.name, choice.factor.levels[0].clone())?;
        }
        Ok(())
    }

    /// Moves a choice to the mildest level at which the kernel still fails.
    fn soften(&mut self, choice: &Choice) -> Result<(), CallError> {
        let (name, levels) = (&choice.factor.name, &choice.factor.levels);
        if let (Attr::Int(size), Attr::Int(plain), true) = (
            &choice.level,
            &levels[0],
            choice.factor.is_size && !choice.pinned,
        ) {
            let (mut passes, mut fails) = (*plain.min(size), *size);
            let mut listed: Vec<_> = levels
                .iter()
                .flat_map(|level| level.sizes(1))
                .map(|size| size as i64)
                .collect();
            listed.sort_unstable();
            for size in listed
                .into_iter()
                .filter(|listed| (plain + 1..*size).contains(listed))
            {
                if self.try_level(name, Attr::Int(size))? {
                    fails = size;
                    break;
                }
                passes = size;
            }
            while fails - passes > 1 {
                let middle = passes.midpoint(fails);
                *(if self.try_level(name, Attr::Int(middle))? {
                    &mut fails
                } else {
                    &mut passes
                }) = middle;
            }
            return Ok(());
        }
        let class = |level: &Attr| {
            Choice {
                level: level.clone(),
                ..choice.clone()
            }
            .data()
            .map(|kind| kind.class)
        };
        let milder = levels
            .iter()
            .skip(1)
            .take_while(|level| **level != choice.level);
        for level in milder.filter(|level| class(level) == class(&choice.level)) {
            if self.try_level(name, level.clone())? {
                break;
            }
        }
        Ok(())
    }

    fn try_level(&mut self, name: &str, level: Attr) -> Result<bool, CallError> {
        let mut picks = self.drawn.picks();
        picks.insert(name.into(), level);
        self.attempt(&picks)
    }

    fn attempt(&mut self, picks: &Picks) -> Result<bool, CallError> {
        if self
            .deadline
            .is_some_and(|deadline| Instant::now() > deadline)
        {
            self.tries = 0;
        }
        let drawn = self.domain.pick(picks, self.drawn.draft.seed);
        let Some(drawn) =
            drawn.filter(|drawn| self.tries > 0 && drawn.picks() != self.drawn.picks())
        else {
            return Ok(false);
        };
        self.tries -= 1;
        let Some(trial) = (self.test)(&drawn)? else {
            return Ok(false);
        };
        (self.drawn, self.trial) = (drawn, trial);
        Ok(true)
    }
}

/// As in "needs `input` as channels_last and a mean of 100 or more in `input`".
pub fn trigger(needed: &[Choice]) -> String {
    let phrase = |choice: &Choice| {
        let (name, level) = (choice.factor.name.as_str(), &choice.level);
        let subject = |of: &str| {
            if of == UPSTREAM {
                "the upstream gradient".into()
            } else {
                format!("`{of}`")
            }
        };
        match (
            name.rsplit_once('.').filter(|_| choice.common),
            choice.data(),
            level,
        ) {
            (Some((of, _)), Some(kind), _) => format!("{} in {}", kind.phrase, subject(of)),
            (Some((of, _)), None, _) => format!("{} to be {level}", subject(of)),
            _ if name == DTYPE && choice.common => level.to_string(),
            _ if name == GRADIENTS && choice.common => match level.to_string().as_str() {
                "none" => "no gradient to be asked for".into(),
                only => format!("only the gradient of `{only}` to be asked for"),
            },
            (.., Attr::Int(size))
                if choice.factor.is_size
                    && !choice.pinned
                    && *size as usize > choice.factor.levels[0].sizes(1)[0] =>
            {
                format!("{name} as large as {size}")
            }
            (.., Attr::Bool(true)) => name.into(),
            _ => format!("{name} = {level}"),
        }
    };
    match needed {
        [] => "needs nothing special: the plainest case fails".into(),
        _ => format!("needs {}", list(needed.iter().map(phrase), "and")),
    }
}
