//! One case in a baseline: what it was given, and its tensors' errors.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::noise;
use crate::base::{paths, words};
use crate::judge::{Figure, TensorStatus, Verdict};
use crate::outcome::{Outcome, Scope};
use crate::tensor::{Role, TensorName};

/// The digits that are kept of a golden's key, where that names the inputs.
const KEY_DIGITS: usize = 12;

/// A case that passed on one backend.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Entry {
    /// The hash of the forward pass's inputs. For an ONNX case, and in version 1, it is the start of
    /// the golden's key.
    inputs: String,
    /// The hash of the upstream gradients.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    upstream: Option<String>,
    /// The spec file, relative to the baseline's folder. An ONNX case has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub spec: Option<String>,
    pub tensors: BTreeMap<String, Figures>,
    /// An expectation skipped or excused the case when the baseline was last saved. The figures are
    /// kept for the day when it passes again.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub excused: bool,
}

/// One tensor's errors, to two digits.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Figures {
    pub rms: Figure,
    max: Figure,
    /// How many independent errors are behind `rms`.
    #[serde(rename = "n")]
    independent: u64,
    /// The standard deviation of `rms` from run to run, as a share of it, if that was measured.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    spread: Option<f64>,
}

/// How far a tensor's RMS error has moved from the baseline's.
pub struct Movement {
    /// The error now, divided by the baseline's.
    pub ratio: f64,
    /// The largest ratio, in that direction, that noise could explain.
    pub limit: f64,
}

impl Figures {
    fn of(verdict: &Verdict) -> Self {
        let rounded = |x: f64| words::short(x, 2).parse().unwrap_or(x);
        let mut rms = verdict.rms.0;
        let mut spread = None;
        if let Some(variation) = verdict.variation {
            rms = variation.mean.0;
            let credited = rms.max(noise::floor(verdict)).max(f64::MIN_POSITIVE);
            spread = Some(rounded(variation.deviation.0 / credited));
        }
        Self {
            rms: Figure(rounded(rms)),
            max: Figure(rounded(verdict.max_abs.0)),
            independent: rounded(verdict.independent.0) as u64,
            spread,
        }
    }

    pub fn is_measured(self) -> bool {
        self.spread.is_some()
    }

    fn is_deterministic(self) -> bool {
        self.spread == Some(0.0)
    }

    /// The largest growth that passes for noise.
    pub fn limit(self) -> f64 {
        match self.spread {
            Some(spread) => noise::measured_limit(spread),
            None => noise::assumed_limit(self.independent as f64),
        }
    }

    /// How the error has moved since these figures, if by more than noise.
    pub fn movement(self, now: &Verdict) -> Option<Movement> {
        let floor = noise::floor(now);
        let ratio = now.rms.0.max(floor) / self.rms.0.max(floor);
        let mut limit = self.limit();
        if ratio < 1.0 && !self.is_deterministic() {
            // An error that varies comes near zero by chance far more often than it grows.
            limit = limit.max(noise::assumed_limit(self.independent as f64));
        }
        let is_beyond_noise = ratio > limit || ratio < 1.0 / limit;
        is_beyond_noise.then_some(Movement { ratio, limit })
    }

    /// These figures, unless the tensor's have moved or its variation is now better known.
    fn updated(self, now: &Verdict) -> Self {
        let new = Self::of(now);
        let is_other_kind = new.is_measured()
            && (!self.is_measured() || new.is_deterministic() != self.is_deterministic());
        if is_other_kind || self.movement(now).is_some() {
            new
        } else {
            self
        }
    }
}

impl Entry {
    /// The entry for a case that passed, in a baseline that is kept in `folder`.
    pub fn of(outcome: &Outcome, old: Option<Self>, scope: &Scope, folder: &Path) -> Self {
        let old = old.filter(|old| old.has_inputs_of(outcome));
        let spec = outcome.spec.as_deref().map(Path::new);
        let mut entry = Self {
            inputs: outcome
                .golden
                .iter()
                .flat_map(|key| key.chars())
                .take(KEY_DIGITS)
                .collect(),
            upstream: None,
            spec: spec.map(|spec| paths::relative(spec, folder)),
            tensors: BTreeMap::new(),
            excused: false,
        };
        if let Some(hashes) = &outcome.inputs {
            entry.inputs = hashes.forward.clone();
            entry.upstream = hashes.upstream.clone();
        }
        // A forward-only run says nothing of the gradients, so their figures stay.
        if let Some(old) = &old
            && scope.forward_only
        {
            entry.upstream = old.upstream.clone();
            entry.tensors = old.tensors.clone();
        }
        for now in &outcome.tensors {
            if now.status != TensorStatus::Pass {
                continue;
            }
            let comparable = old
                .as_ref()
                .filter(|old| old.can_compare(&now.name, outcome));
            let figures = match comparable.and_then(|old| old.tensors.get(now.name.as_str())) {
                Some(before) => before.updated(now),
                None => Figures::of(now),
            };
            entry.tensors.insert(now.name.to_string(), figures);
        }
        entry
    }

    /// Whether the forward pass was given the same as when this was saved.
    pub fn has_inputs_of(&self, outcome: &Outcome) -> bool {
        if self.inputs.len() == KEY_DIGITS {
            let mut keys = outcome.golden.iter().chain(&outcome.other_goldens);
            return keys.any(|key| key.starts_with(&self.inputs));
        }
        let hashes = outcome.inputs.as_ref();
        hashes.is_some_and(|hashes| hashes.forward == self.inputs)
    }

    /// A gradient compares only under the same upstream gradient.
    pub fn can_compare(&self, tensor: &TensorName, outcome: &Outcome) -> bool {
        let now = outcome
            .inputs
            .as_ref()
            .and_then(|hashes| hashes.upstream.as_ref());
        match (&self.upstream, now) {
            (Some(before), Some(now)) => before == now || tensor.role() != Role::Gradient,
            _ => true,
        }
    }
}
