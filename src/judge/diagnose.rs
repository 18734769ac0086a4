//! Says how a tensor is wrong, when its errors have a pattern that chance would not give.

use super::check::TensorCheck;
use super::places::{self, SURPRISE};
use super::scan::Scan;
use crate::base::words::short;
use crate::tensor::{Tensor, View};

/// About how many elements are looked at for a pattern in their values.
const SAMPLE: usize = 4096;
/// A tensor with more elements than this is not sorted to see whether it is a permutation.
const LARGEST_SORTED: usize = 1 << 20;

/// A kind of value that a diagnosis can name.
#[derive(Clone, Copy)]
struct Kind {
    name: &'static str,
    includes: fn(f64) -> bool,
}

impl Kind {
    const NAN: Self = Self {
        name: "NaN",
        includes: f64::is_nan,
    };
    const INFINITE: Self = Self {
        name: "infinite",
        includes: f64::is_infinite,
    };

    const fn zero(name: &'static str) -> Self {
        Self {
            name,
            includes: |x| x == 0.0,
        }
    }
}

const RESULT_KINDS: [Kind; 3] = [Kind::zero("zeros"), Kind::NAN, Kind::INFINITE];
const INPUT_KINDS: [Kind; 3] = [Kind::NAN, Kind::INFINITE, Kind::zero("exactly 0")];

/// One element's two values.
struct Pair {
    got: f64,
    expected: f64,
}

pub struct DiagnosisInput<'a> {
    pub got: View<'a>,
    pub expected: View<'a>,
    pub scan: &'a Scan,
    /// An input whose elements correspond to this tensor's.
    pub input: Option<Tensor>,
    /// What the tensor held before the call, if it is updated in place.
    pub before: Option<Tensor>,
}

impl<'a> DiagnosisInput<'a> {
    /// What can be known of a tensor without its case.
    pub fn of(check: &'a TensorCheck) -> Self {
        Self {
            got: check.got,
            expected: check.expected.values,
            scan: &check.scan,
            input: None,
            before: None,
        }
    }

    /// A phrase for each pattern that is found.
    pub fn patterns(&self) -> Vec<String> {
        let mut found = Vec::new();
        if self.is_unwritten() {
            found.push("the kernel did not write the wrong elements".into());
        }
        found.extend(self.patterns_in_values());
        found
    }

    /// Whether every wrong element has the bits that it had before the call.
    fn is_unwritten(&self) -> bool {
        let Some(before) = self.before.as_ref().map(Tensor::view) else {
            return false;
        };
        let is_unchanged = |i| before.raw(i, 1) == self.got.raw(i, 1);
        before.dtype == self.got.dtype
            && self.scan.mismatched > 0
            && self.scan.wrong().all(is_unchanged)
    }

    fn patterns_in_values(&self) -> Vec<String> {
        let len = self.got.len();
        let mismatched = self.scan.mismatched;
        // A tensor that fails only as a whole has no element that is more wrong than the others.
        let wrong = if mismatched == 0 {
            self.sample(0..len, len)
        } else {
            self.sample(self.scan.wrong(), mismatched)
        };
        let kind = RESULT_KINDS
            .into_iter()
            .find(|kind| wrong.iter().all(|pair| (kind.includes)(pair.got)));
        if let Some(kind) = kind
            && (0..len).all(|i| (kind.includes)(self.got.at(i)))
        {
            return vec![format!("all {}", kind.name)];
        }

        let mut found = Vec::new();
        if let Some(property) = self.property_of_input() {
            let what = kind.map_or("wrong", |kind| kind.name);
            found.push(format!("{what} where the input is {property}"));
        } else if let Some(kind) = kind {
            found.push(format!("the wrong values are {}", kind.name));
        }
        if let Some(how) = relation(&self.sample(0..len, len)) {
            found.push(format!("all values {how}"));
        } else if let Some(how) = relation(&wrong) {
            found.push(format!("the wrong values are the right ones {how}"));
        }
        if found.is_empty() && self.is_permutation() {
            found.push("the right values in the wrong places, as if strides were misread".into());
        } else if mismatched > 0 && mismatched < len {
            found.extend(places::describe(self.got.shape, self.scan));
        }
        found
    }

    /// The values at evenly spaced ones of `count` indices.
    fn sample(&self, indices: impl Iterator<Item = usize>, count: usize) -> Vec<Pair> {
        let pair = |index| Pair {
            got: self.got.at(index),
            expected: self.expected.at(index),
        };
        indices.step_by(count / SAMPLE + 1).map(pair).collect()
    }

    /// A property of the input that tells the wrong elements from the right ones.
    fn property_of_input(&self) -> Option<String> {
        let input = self.input.as_ref()?.view();
        let len = input.len();
        let wrong = self.scan.mismatched;
        let minority = wrong.min(len - wrong) as f64;
        if minority == 0.0 {
            return None;
        }
        let kind = INPUT_KINDS
            .into_iter()
            .find(|kind| self.scan.wrong().all(|i| (kind.includes)(input.at(i))));
        if let Some(kind) = kind
            && (0..len).any(|i| !(kind.includes)(input.at(i)))
        {
            return Some(kind.name.into());
        }

        if minority * (len as f64 / minority).ln() < SURPRISE {
            return None;
        }
        // A limit is negated by subtraction, so that 0 does not become -0.
        if let Some(limit) = self.threshold(input, |x| x) {
            return Some(format!("above {}", short(limit, 4)));
        }
        if let Some(limit) = self.threshold(input, |x| -x) {
            return Some(format!("below {}", short(0.0 - limit, 4)));
        }
        if let Some(limit) = self.threshold(input, f64::abs) {
            return Some(format!("above {} in size", short(limit, 4)));
        }
        let limit = self.threshold(input, |x| -x.abs())?;
        Some(format!("below {} in size", short(0.0 - limit, 4)))
    }

    /// A round number that the `key` of the input exceeds at the wrong elements, and at no others.
    /// The input may fill the memory, so no wider copy of it is made.
    fn threshold(&self, input: View, key: fn(f64) -> f64) -> Option<f64> {
        let wrong_keys = self.scan.wrong().map(|i| key(input.at(i)));
        let least_wrong = wrong_keys.fold(f64::INFINITY, f64::min);
        let mut most_right = f64::NEG_INFINITY;
        for index in (0..input.len()).filter(|&i| !self.scan.is_wrong(i)) {
            let x = input.at(index);
            if !x.is_finite() {
                continue;
            }
            if key(x) >= least_wrong {
                return None;
            }
            most_right = most_right.max(key(x));
        }
        most_right
            .is_finite()
            .then(|| roundest(most_right, least_wrong))
    }

    /// Whether sorting both tensors takes nearly all of the error away.
    fn is_permutation(&self) -> bool {
        let scan = self.scan;
        if self.got.len() > LARGEST_SORTED || scan.mismatched < 4 || scan.wrong_special > 0 {
            return false;
        }
        let mut got = self.got.to_values();
        let mut expected = self.expected.to_values();
        let unsorted = largest_difference(&got, &expected);
        got.sort_by(f64::total_cmp);
        expected.sort_by(f64::total_cmp);
        let share_left = (8.0 * self.got.dtype.unit()).clamp(1e-4, 1e-2);
        largest_difference(&got, &expected) < share_left * unsorted
    }
}

fn largest_difference(a: &[f64], b: &[f64]) -> f64 {
    let differences = a.iter().zip(b).map(|(a, b)| (a - b).abs());
    differences.fold(0.0, f64::max)
}

/// One factor or one addend that takes the expected values to the kernel's.
fn relation(pairs: &[Pair]) -> Option<String> {
    let ratios = pairs
        .iter()
        .filter(|pair| pair.expected != 0.0)
        .map(|pair| pair.got / pair.expected);
    if let Some(ratio) = common_value(ratios.collect(), 1.0) {
        if ratio == 0.0 {
            return None;
        }
        let digits = 3.0 - (ratio - 1.0).abs().log10().clamp(-12.0, 0.0);
        return Some(format!("× {}", short(ratio, digits as usize)));
    }
    let shifts = pairs.iter().map(|pair| pair.got - pair.expected);
    let shift = common_value(shifts.collect(), 0.0)?;
    let sign = if shift < 0.0 { '−' } else { '+' };
    Some(format!("{sign} {}", short(shift.abs(), 3)))
}

/// The median, if nine values in ten lie much closer to each other than it does to `neutral`.
fn common_value(mut values: Vec<f64>, neutral: f64) -> Option<f64> {
    let count = values.len();
    if count < 3 {
        return None;
    }
    values.sort_by(f64::total_cmp);
    let median = values[count / 2];
    let trimmed = count / 20;
    let spread = values[count - 1 - trimmed] - values[trimmed];
    (spread < 0.1 * (median - neutral).abs()).then_some(median)
}

/// The number with the fewest digits in [low, high).
fn roundest(low: f64, high: f64) -> f64 {
    if low <= 0.0 && high > 0.0 {
        return 0.0;
    }
    let exponent = low.abs().max(high.abs().min(f64::MAX)).log10().floor() as i32;
    let round_up = |decimals| {
        let step = 10_f64.powi(exponent - decimals);
        (low / step).ceil() * step
    };
    (0..4).map(round_up).find(|&x| x < high).unwrap_or(low)
}
