//! The bound of one result of a traced reference, from the ways in which the draws moved it.

use half::bf16;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::lean::{Chance, Part, Parts, Sums, Term};
use super::spread::{self, Form, Margin, Spread};
use super::{Errors, NO_VERDICT, texture, ties};
use crate::tensor::Tensor;

/// How many draws there are of rounding, and in a round of kinks.
pub const DRAWS: usize = 6;
const ROUNDING: Margin = Margin {
    deviations: 10.0,
    bad_luck: 6.0,
};
/// Half the draws cross each kink that is in reach, which a kernel seldom does. But they may miss
/// the one crossing that matters most to an element.
const KINKS: Margin = Margin {
    deviations: 3.0,
    bad_luck: 20.0,
};
/// The share of an exact zero's room for cancelling that a small gradient gets.
const ROOM_IF_SMALL: f64 = 0.5;
/// A kink's room is worth a mention if it is this share of an element, and well above its plane.
const NOTABLE_ROOM: f64 = 0.02;
/// A quantised code may be off by up to this much. An index that can move at all has no verdict.
const MOST_CODE_STEPS: f64 = 2.0;

/// What a traced bound holds besides its plane, which is absolute.
#[derive(Debug, Default, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct TracedParams {
    /// The multiples of the plane that a declared `compute` and `accumulate` add, per roundoff.
    pub compute: f64,
    pub accumulate: f64,
    /// The share of the plane that is due to the working precision, rather than to 16 bits.
    pub working_share: f64,
    /// The root mean square that errors may have, as a share of the plane.
    pub typical: f64,
    pub chance: Chance,
    /// It is a gradient, and its kinks leave the sum over each set of equal inputs as it is.
    pub keeps_tied_sums: bool,
    /// How many elements get far more room from kinks than from rounding.
    pub near_kinks: usize,
    /// It is an output that a quantising reference casts to 16 bits, and may then go on from.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_narrowed: bool,
}

/// The draws of one result.
pub struct Draws<'a> {
    truth: &'a Tensor,
    /// The factor by which the draws' errors are too large.
    gain: f64,
    rounding: Spread,
    /// One for each round.
    kinks: Vec<Spread>,
    /// The input of a gradient, for as long as every draw of kinks has kept the sums over its ties.
    tied_input: Option<&'a Tensor>,
    /// Each draw's movements, in just the digits that sums over many of them need.
    movements: [Vec<bf16>; DRAWS],
    /// The plane, once all the rounding draws are in.
    plane: Vec<f64>,
    form: Form,
    compute: Effect,
    accumulate: Effect,
    /// For a tensor of integers, each element's largest movement.
    steps: Vec<f64>,
}

/// The movements that one kind of error causes, in shares of the plane per roundoff.
#[derive(Default)]
struct Effect {
    squares: f64,
    count: f64,
    largest: f64,
}

impl Effect {
    fn rms(&self) -> f64 {
        (self.squares / self.count.max(1.0)).sqrt()
    }

    fn allowance(&self) -> f64 {
        let usual = ROUNDING.deviations * self.rms();
        (2.5 * self.largest).max(usual).min(4.0 * usual)
    }
}

#[derive(Clone, Copy)]
pub enum Declarable {
    Compute,
    Accumulate,
}

impl<'a> Draws<'a> {
    pub fn new(truth: &'a Tensor, gain: f64) -> Self {
        let (floats, integers) = if truth.dtype.is_float() {
            (truth.len(), 0)
        } else {
            (0, truth.len())
        };
        Self {
            truth,
            gain,
            rounding: Spread::new(floats),
            kinks: Vec::new(),
            tied_input: None,
            movements: std::array::from_fn(|_| vec![bf16::ZERO; floats]),
            plane: Vec::new(),
            form: Form::Relative,
            compute: Effect::default(),
            accumulate: Effect::default(),
            steps: vec![0.0; integers],
        }
    }

    /// Says that the result is the gradient of this input.
    pub fn watch_ties_of(&mut self, input: &'a Tensor) {
        self.tied_input = Some(input);
    }

    pub fn truth(&self) -> &Tensor {
        self.truth
    }

    /// Whether a draw is left to be taken as movements of floating values. One that changed the
    /// result's shape, as at the threshold of a selection, does not count.
    fn is_left_after_steps(&mut self, moved: &Tensor) -> bool {
        if moved.shape != self.truth.shape || moved.dtype != self.truth.dtype {
            return false;
        }
        if self.truth.dtype.is_float() {
            return true;
        }
        let truth = self.truth.values();
        for ((step, a), b) in self.steps.iter_mut().zip(&*truth).zip(&*moved.values()) {
            *step = step.max((a - b).abs());
        }
        false
    }

    pub fn add_rounding(&mut self, draw: usize, moved: &Tensor) {
        if self.is_left_after_steps(moved) {
            let movement = movement(self.truth, moved, self.gain);
            self.rounding.add(&movement);
            add_movements(&mut self.movements[draw], &movement);
        }
    }

    pub fn add_kinks(&mut self, draw: usize, moved: &Tensor) {
        if self.is_left_after_steps(moved) {
            let movement = movement(self.truth, moved, 1.0);
            let len = self.truth.len();
            let round = draw / DRAWS;
            self.kinks.resize_with(round + 1, || Spread::new(len));
            self.kinks[round].add(&movement);
            self.tied_input = self.tied_input.filter(|input| {
                input.len() == len
                    && ties::keeps_sums(&input.values(), &self.truth.values(), &movement)
            });
            // A kernel crosses about a fifth as many kinks as a draw does.
            if let Some(sums) = self.movements.get_mut(draw) {
                add_movements(sums, &|i| 0.5 * movement(i));
            }
        }
    }

    /// Works out the plane. The rounding draws come before this, and the others after.
    pub fn finish_rounding(&mut self) {
        let rounding = std::mem::replace(&mut self.rounding, Spread::new(0));
        (self.plane, self.form) = self.widened(rounding.deviations(), ROUNDING);
    }

    /// Takes a draw that has only this kind of error, with this roundoff.
    pub fn add_probe(&mut self, kind: Declarable, unit: f64, moved: &Tensor) {
        if moved.shape != self.truth.shape || !self.truth.dtype.is_float() {
            return;
        }
        let effect = match kind {
            Declarable::Compute => &mut self.compute,
            Declarable::Accumulate => &mut self.accumulate,
        };
        let movement = movement(self.truth, moved, unit);
        for (index, allowed) in self.plane.iter().enumerate() {
            let share = movement(index).abs() / allowed;
            if share.is_finite() {
                effect.squares += share * share;
                effect.count += 1.0;
                effect.largest = effect.largest.max(share);
            }
        }
    }

    fn widened(&self, mut deviations: Vec<f64>, margin: Margin) -> (Vec<f64>, Form) {
        if deviations.is_empty() {
            return (deviations, Form::Relative);
        }
        let columns = self.truth.shape.last().copied().unwrap_or(1);
        let form = spread::widen(&mut deviations, &self.truth.values(), columns, margin);
        (deviations, form)
    }

    /// `length` is that of the longest sum, and `working` the roundoff of the working precision.
    pub fn into_errors(mut self, length: usize, working: f64, is_gradient: bool) -> Errors {
        if !self.truth.dtype.is_float() {
            return self.into_integer_errors();
        }
        let mut extra = Vec::new();
        let rounds = std::mem::take(&mut self.kinks).into_iter();
        if let Some(kinks) = rounds.map(Spread::deviations).reduce(larger_of_each) {
            (extra, _) = self.widened(kinks, KINKS);
        }
        let values = self.truth.values();
        // A value that is not finite has no movement, and has to be matched as it is.
        for (room, value) in extra.iter_mut().zip(&*values) {
            if !value.is_finite() {
                *room = 0.0;
            }
        }
        // The draws' pointwise errors are about three times those of a probe.
        let of_working = libm::hypot(3.0 * self.compute.rms(), self.accumulate.rms());
        let mut params = TracedParams {
            compute: self.compute.allowance(),
            accumulate: self.accumulate.allowance(),
            working_share: (ROUNDING.deviations * working * of_working).min(1.0),
            keeps_tied_sums: self.tied_input.is_some() && !extra.is_empty(),
            ..TracedParams::default()
        };
        params.near_kinks = count_near_kinks(&extra, &self.plane, &values);
        self.measure_chance(&extra, &mut params);
        if is_gradient {
            let is_of_sums = length > 1 && self.form != Form::Relative;
            make_room_for_cancelling(&mut self.plane, &values, params.working_share, is_of_sums);
        }
        let mut errors = Errors::new(self.plane, Vec::new(), length);
        errors.extra = extra;
        errors.traits.traced = Some(params);
        errors
    }

    fn into_integer_errors(self) -> Errors {
        let is_code = self.truth.dtype.is_code();
        let jumps = self.steps.iter().filter(|&&step| is_code && step > 1.0);
        let params = TracedParams {
            near_kinks: jumps.count(),
            ..TracedParams::default()
        };
        let most = if is_code { MOST_CODE_STEPS } else { 0.0 };
        let room = |step: f64| if step <= most { step } else { NO_VERDICT };
        let mut errors = Errors {
            extra: self.steps.into_iter().map(room).collect(),
            ..Errors::default()
        };
        errors.traits.traced = Some(params);
        errors
    }

    /// Finds how large the draws' errors are in the mean, and how far they lean.
    fn measure_chance(&self, extra: &[f64], params: &mut TracedParams) {
        let shape = &self.truth.shape;
        let mut chance = Chance::default();
        let mut parts = Parts::new(shape, |part: &Part, direction, sums: &Sums<DRAWS>| {
            let squares: f64 = (0..DRAWS).map(|draw| sums.score(draw).powi(2)).sum();
            let deviation = chance.of(part, shape.len(), direction);
            *deviation = deviation.max((squares / DRAWS as f64).sqrt());
        });
        let mut squares = [0.0; DRAWS];
        let mut count = 0.0_f64;
        for (index, &value) in self.truth.values().iter().enumerate() {
            let tolerance = self.plane[index] + extra.get(index).unwrap_or(&0.0);
            let errors = std::array::from_fn(|draw| self.movements[draw][index].to_f64());
            if tolerance.is_normal() {
                count += 1.0;
                for (sum, error) in squares.iter_mut().zip(errors) {
                    *sum += f64::powi(error / tolerance, 2);
                }
            }
            parts.add(&Term {
                value,
                tolerance,
                systematic: 0.0,
                errors,
            });
        }
        parts.finish();

        let sizes = squares.map(|sum| (sum / count.max(1.0)).sqrt());
        let mean = sizes.iter().sum::<f64>() / DRAWS as f64;
        let variance = sizes.iter().map(|size| (size - mean).powi(2)).sum::<f64>() / DRAWS as f64;
        // A sound kernel may round more often than the reference does.
        params.typical = (3.0 * mean + ROUNDING.deviations * variance.sqrt()).min(1.0);
        params.chance = chance.at_least(mean);
    }
}

fn larger_of_each(mut these: Vec<f64>, those: Vec<f64>) -> Vec<f64> {
    for (this, that) in these.iter_mut().zip(those) {
        *this = this.max(that);
    }
    these
}

fn count_near_kinks(extra: &[f64], plane: &[f64], values: &[f64]) -> usize {
    let is_near = |&index: &usize| {
        extra[index] > (4.0 * plane[index]).max(NOTABLE_ROOM * values[index].abs())
    };
    (0..extra.len()).filter(is_near).count()
}

/// Gives each element's movement, divided by `gain`.
fn movement<'t>(
    truth: &'t Tensor,
    moved: &'t Tensor,
    gain: f64,
) -> impl Fn(usize) -> f64 + Sync + 't {
    let truth = truth.values();
    let moved = moved.values();
    let scale = 1.0 / gain;
    move |index| (moved[index] - truth[index]) * scale
}

fn add_movements(sums: &mut [bf16], movement: &(impl Fn(usize) -> f64 + Sync)) {
    let elements = sums.par_iter_mut().enumerate().with_min_len(4096);
    elements.for_each(|(index, sum)| {
        let total = bf16::from_f32(sum.to_f32() + movement(index) as f32);
        if total.is_finite() {
            *sum = total;
        }
    });
}

/// A gradient that is exactly zero in the reference may be a sum that cancels in a kernel. It gets
/// the working precision's part of a typical element's allowance. If most of the elements are sums
/// whose errors do not shrink with them, any small one may be such a sum too.
fn make_room_for_cancelling(
    plane: &mut [f64],
    values: &[f64],
    working_share: f64,
    is_of_sums: bool,
) {
    let typical = spread::median(texture::sample(plane.len(), 4096, |index| plane[index]));
    let room = working_share * typical;
    for (allowed, &value) in plane.iter_mut().zip(values) {
        if *allowed == 0.0 && value == 0.0 {
            *allowed = room;
        } else if is_of_sums && *allowed < ROOM_IF_SMALL * room {
            *allowed = ROOM_IF_SMALL * room;
        }
    }
}
