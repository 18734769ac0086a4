//! Several backends' results for one case, held against one another.

use indexmap::IndexMap;
use rayon::prelude::*;

use crate::backend::Answer;
use crate::golden::Attempt;
use crate::judge::Figure;
use crate::outcome::{Comparison, Level, Pair};
use crate::tensor::{CHUNK, Tensor, View};

const NEAR_ZERO: f64 = 1e-7;

struct Heard {
    values: Tensor,
    /// The largest relative, the mean relative and the RMS error.
    errors: [f64; 3],
    /// What one correct rounding would make them. No peer counts as better than that.
    floors: [f64; 3],
}

/// By tensor, then by backend.
#[derive(Default)]
pub struct Panel(IndexMap<String, IndexMap<String, Heard>>);

/// Folds the pairs of elements of two tensors, in fixed chunks so that sums repeat exactly.
fn fold<const N: usize>(
    a: View,
    b: View,
    each: impl Fn(f64, f64) -> [f64; N] + Sync,
) -> ([f64; N], [f64; N]) {
    let join = |(mut sums, mut maxima): ([f64; N], [f64; N]),
                (more, larger): ([f64; N], [f64; N])| {
        (0..N).for_each(|i| (sums[i], maxima[i]) = (sums[i] + more[i], maxima[i].max(larger[i])));
        (sums, maxima)
    };
    let chunk = |index: usize| {
        let count = CHUNK.min(a.len() - index * CHUNK);
        let (mut xs, mut ys) = (vec![0.0; count], vec![0.0; count]);
        a.read(index * CHUNK, &mut xs);
        b.read(index * CHUNK, &mut ys);
        xs.iter()
            .zip(&ys)
            .map(|(&x, &y)| each(x, y))
            .fold(([0.0; N], [0.0; N]), |all, one| join(all, (one, one)))
    };
    let parts: Vec<_> = (0..a.len().div_ceil(CHUNK))
        .into_par_iter()
        .map(chunk)
        .collect();
    parts.into_iter().fold(([0.0; N], [0.0; N]), join)
}

fn distance(a: f64, b: f64) -> f64 {
    if a == b || (a.is_nan() && b.is_nan()) {
        0.0
    } else {
        (a - b).abs().min(f64::INFINITY)
    }
}

impl Panel {
    pub fn hear(&mut self, backend: &str, attempt: &Attempt, answer: &Answer) {
        for expected in attempt.golden.tensors() {
            let Some(values) = attempt
                .result(answer, expected.name)
                .filter(|got| got.shape == expected.values.shape)
            else {
                continue;
            };
            let ([relative, squares, sizes], [largest, ..]) =
                fold(values.view(), expected.values, |got, truth| {
                    // A true value that the dtype cannot hold is rightly infinite.
                    let error = if got.is_infinite() {
                        distance(got, expected.dtype.round(truth))
                    } else {
                        distance(got, truth)
                    };
                    let size = crate::ops::bound::plane::size(truth);
                    [error / (size + NEAR_ZERO), error * error, size * size]
                });
            let (count, unit) = (values.len().max(1) as f64, expected.dtype.unit());
            let errors = [largest, relative / count, (squares / count).sqrt()];
            let floors = [unit, 0.35 * unit, 0.4 * unit * (sizes / count).sqrt()];
            self.0.entry(expected.name.to_string()).or_default().insert(
                backend.into(),
                Heard {
                    values,
                    errors,
                    floors,
                },
            );
        }
    }

    /// `first` names the backend that the dual benchmark takes as the peer.
    pub fn comparisons(self, id: &str, first: &str, required: Option<Level>) -> Vec<Comparison> {
        let compare = |(tensor, heard): (String, IndexMap<String, Heard>)| {
            let least = heard
                .values()
                .map(|own| own.errors[2])
                .fold(f64::INFINITY, f64::min);
            let mut best = heard
                .iter()
                .filter(|(_, own)| own.errors[2] == least)
                .map(|(name, _)| name.clone());
            let closest = best.next().filter(|_| best.next().is_none());
            let all = heard
                .iter()
                .enumerate()
                .flat_map(|(i, peer)| heard.iter().skip(i + 1).map(move |other| (peer, other)));
            let pairs = all
                .map(|(peer, other)| pair(peer, other, peer.0 == first))
                .collect();
            Comparison {
                id: id.into(),
                tensor,
                closest,
                pairs,
                required,
            }
        };
        self.0
            .into_iter()
            .filter(|(_, heard)| heard.len() > 1)
            .map(compare)
            .collect()
    }
}

fn pair(
    (peer, theirs): (&String, &Heard),
    (backend, own): (&String, &Heard),
    benchmark: bool,
) -> Pair {
    let identical =
        own.values.dtype == theirs.values.dtype && own.values.bytes() == theirs.values.bytes();
    let max_abs = if identical {
        0.0
    } else {
        fold(own.values.view(), theirs.values.view(), |a, b| {
            [distance(a, b)]
        })
        .1[0]
    };
    let ratio = |i: usize| match (own.errors[i], theirs.errors[i].max(theirs.floors[i])) {
        (error, other) if error == other => f64::from(error > 0.0),
        (error, other) => error / other,
    };
    let meets = |level: &Level| {
        level
            .limits()
            .into_iter()
            .enumerate()
            .all(|(i, limit)| ratio(i) <= limit)
    };
    let level = [Level::L2, Level::L1, Level::L0].into_iter().find(meets);
    let ratios = [0, 1, 2].map(|i| Figure(ratio(i)));
    Pair {
        peer: peer.clone(),
        backend: backend.clone(),
        identical,
        max_abs: Figure(max_abs),
        ratios,
        level,
        benchmark,
    }
}
