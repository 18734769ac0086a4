//! Several backends' results for one case, held against one another.

use indexmap::IndexMap;
use rayon::prelude::*;

use crate::backend::Answer;
use crate::golden::Attempt;
use crate::judge::{Expected, Figure};
use crate::ops::bound::plane;
use crate::outcome::{Comparison, Level, Pair};
use crate::tensor::{CHUNK, Tensor, TensorName, View};

/// Keeps a relative error finite where the true value is zero.
const NEAR_ZERO: f64 = 1e-7;

/// The measures of a tensor's error that the dual benchmark compares.
#[derive(Clone, Copy)]
struct Measures {
    max_relative: f64,
    mean_relative: f64,
    rms: f64,
}

/// What one backend gave for one tensor.
struct BackendResult {
    backend: String,
    values: Tensor,
    errors: Measures,
    /// The errors of one correct rounding. No peer counts as better than that.
    floors: Measures,
}

/// The results of one case, by tensor, in the order of the backends.
#[derive(Default)]
pub struct ResultSet(IndexMap<TensorName, Vec<BackendResult>>);

impl ResultSet {
    /// Keeps a copy of each result that has the right shape, in place of the backend's earlier one.
    pub fn add(&mut self, backend: &str, attempt: &Attempt, answer: &Answer) {
        for expected in attempt.golden.tensors() {
            let Some(values) = attempt.result(answer, expected.name) else {
                continue;
            };
            if values.shape != expected.values.shape {
                continue;
            }
            let results = self.0.entry(expected.name.clone()).or_default();
            results.retain(|result| result.backend != backend);
            results.push(BackendResult::measure(backend, values, &expected));
        }
    }

    /// `benchmark` names the backend that `required` holds the others to.
    pub fn comparisons(
        self,
        id: &str,
        benchmark: &str,
        required: Option<Level>,
    ) -> Vec<Comparison> {
        let mut comparisons = Vec::new();
        for (tensor, results) in self.0 {
            if results.len() < 2 {
                continue;
            }
            let mut pairs = Vec::new();
            for (index, peer) in results.iter().enumerate() {
                for result in &results[index + 1..] {
                    pairs.push(result.against(peer, benchmark));
                }
            }
            comparisons.push(Comparison {
                id: id.into(),
                tensor: tensor.to_string(),
                closest: closest(&results),
                pairs,
                required,
            });
        }
        comparisons
    }
}

/// The backend with the least RMS error, unless several share it.
fn closest(results: &[BackendResult]) -> Option<String> {
    let least = results
        .iter()
        .map(|result| result.errors.rms)
        .fold(f64::INFINITY, f64::min);
    let best: Vec<_> = results
        .iter()
        .filter(|result| result.errors.rms == least)
        .collect();
    match best[..] {
        [only] => Some(only.backend.clone()),
        _ => None,
    }
}

impl BackendResult {
    fn measure(backend: &str, values: Tensor, expected: &Expected) -> Self {
        let totals = totals(values.view(), expected.values, |got, truth| {
            // A true value that the dtype cannot hold is rightly infinite.
            let target = if got.is_infinite() {
                expected.dtype.round(truth)
            } else {
                truth
            };
            let error = distance(got, target);
            let size = plane::size(truth);
            [error / (size + NEAR_ZERO), error * error, size * size]
        });
        let [relative, squared_errors, squared_sizes] = totals;
        let count = values.len().max(1) as f64;
        let unit = expected.dtype.unit();
        Self {
            backend: backend.into(),
            values,
            errors: Measures {
                max_relative: relative.max,
                mean_relative: relative.sum / count,
                rms: (squared_errors.sum / count).sqrt(),
            },
            floors: Measures {
                max_relative: unit,
                mean_relative: 0.35 * unit,
                rms: 0.4 * unit * (squared_sizes.sum / count).sqrt(),
            },
        }
    }

    fn against(&self, peer: &Self, benchmark: &str) -> Pair {
        let identical =
            self.values.dtype == peer.values.dtype && self.values.bytes() == peer.values.bytes();
        let max_abs = if identical {
            0.0
        } else {
            let [distances] = totals(self.values.view(), peer.values.view(), |a, b| {
                [distance(a, b)]
            });
            distances.max
        };
        let ratio = |measure: fn(Measures) -> f64| {
            let error = measure(self.errors);
            let allowed = measure(peer.errors).max(measure(peer.floors));
            // Two errors of zero, or two infinite ones, have no quotient.
            if error == allowed {
                f64::from(error > 0.0)
            } else {
                error / allowed
            }
        };
        let ratios = [
            ratio(|measures| measures.max_relative),
            ratio(|measures| measures.mean_relative),
            ratio(|measures| measures.rms),
        ];
        let meets = |level: &Level| {
            ratios
                .iter()
                .zip(level.limits())
                .all(|(&ratio, limit)| ratio <= limit)
        };
        Pair {
            peer: peer.backend.clone(),
            backend: self.backend.clone(),
            identical,
            max_abs: Figure(max_abs),
            ratios: ratios.map(Figure),
            level: [Level::L2, Level::L1, Level::L0].into_iter().find(meets),
            benchmark: peer.backend == benchmark,
        }
    }
}

/// It is infinite between a NaN and a number.
fn distance(a: f64, b: f64) -> f64 {
    if a == b || (a.is_nan() && b.is_nan()) {
        0.0
    } else {
        (a - b).abs().min(f64::INFINITY)
    }
}

#[derive(Clone, Copy, Default)]
struct Total {
    sum: f64,
    max: f64,
}

impl Total {
    fn add(&mut self, other: Self) {
        self.sum += other.sum;
        self.max = self.max.max(other.max);
    }
}

/// Totals each of the `N` figures that `figures` gives for a pair of elements. The chunks are
/// fixed, so that the sums do not depend on the number of threads.
fn totals<const N: usize>(
    a: View,
    b: View,
    figures: impl Fn(f64, f64) -> [f64; N] + Sync,
) -> [Total; N] {
    let of_chunk = |chunk: usize| {
        let start = chunk * CHUNK;
        let mut xs = vec![0.0; CHUNK.min(a.len() - start)];
        let mut ys = xs.clone();
        a.read(start, &mut xs);
        b.read(start, &mut ys);
        let mut totals = [Total::default(); N];
        for (x, y) in xs.into_iter().zip(ys) {
            for (total, figure) in totals.iter_mut().zip(figures(x, y)) {
                total.add(Total {
                    sum: figure,
                    max: figure,
                });
            }
        }
        totals
    };
    let chunks: Vec<_> = (0..a.len().div_ceil(CHUNK))
        .into_par_iter()
        .map(of_chunk)
        .collect();
    let mut totals = [Total::default(); N];
    for chunk in chunks {
        for (total, part) in totals.iter_mut().zip(chunk) {
            total.add(part);
        }
    }
    totals
}
