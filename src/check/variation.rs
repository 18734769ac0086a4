//! Measures how a kernel's errors vary from run to run, so that the gate need not assume it.

use std::collections::HashMap;

use crate::gate;
use crate::judge::{Figure, Variation, Verdict};
use crate::tensor::TensorName;

/// A kernel whose errors are the same in this many runs is taken to be deterministic.
const RUNS_IF_STEADY: usize = 5;
/// The runs over which any other kernel's errors are measured.
const RUNS_IF_VARYING: usize = 16;

/// Which passing cases are run again to measure their variation.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Measure {
    #[default]
    Nothing,
    /// Those with a tensor of so few independent errors that the gate would otherwise be blind.
    WhereBlind,
    All,
}

/// The RMS error of each tensor in each run so far.
#[derive(Default)]
pub struct Samples {
    errors: HashMap<TensorName, Vec<f64>>,
    runs: usize,
    would_be_blind: bool,
}

impl Samples {
    pub fn add(&mut self, verdicts: &[Verdict]) {
        self.runs += 1;
        for verdict in verdicts {
            let errors = self.errors.entry(verdict.name.clone()).or_default();
            errors.push(verdict.rms.0);
            self.would_be_blind |= gate::is_blind_unless_measured(verdict);
        }
    }

    pub fn wants_more(&self, measure: Measure) -> bool {
        let is_wanted = match measure {
            Measure::Nothing => false,
            Measure::WhereBlind => self.would_be_blind,
            Measure::All => true,
        };
        let runs = if self.errors.values().all(|errors| is_steady(errors)) {
            RUNS_IF_STEADY
        } else {
            RUNS_IF_VARYING
        };
        is_wanted && self.runs < runs
    }

    /// Gives each verdict its variation, if there were enough runs to tell.
    pub fn describe(&self, verdicts: &mut [Verdict]) {
        for verdict in verdicts {
            if let Some(errors) = self.errors.get(&verdict.name) {
                verdict.variation = variation(errors);
            }
        }
    }
}

fn is_steady(errors: &[f64]) -> bool {
    errors.windows(2).all(|pair| pair[0] == pair[1])
}

fn variation(errors: &[f64]) -> Option<Variation> {
    let runs = errors.len();
    if is_steady(errors) {
        return (runs >= RUNS_IF_STEADY).then(|| Variation {
            runs,
            mean: Figure(errors[0]),
            deviation: Figure(0.0),
        });
    }
    if runs < RUNS_IF_VARYING {
        return None;
    }
    let mean = errors.iter().sum::<f64>() / runs as f64;
    let squares: f64 = errors.iter().map(|error| (error - mean).powi(2)).sum();
    Some(Variation {
        runs,
        mean: Figure(mean),
        deviation: Figure((squares / (runs - 1) as f64).sqrt()),
    })
}
