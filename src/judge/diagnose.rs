//! Says where and how a tensor is wrong, when there is a pattern that chance would not give.

use super::scan::Scan;
use crate::base::words::{grouped, short};
use crate::tensor::{Tensor, View, shape};

const SAMPLE: usize = 4096;
/// A pattern is named if chance would give it less often than once in e to this power.
const SURPRISE: f64 = 4.0;
const LARGEST_SORTED: usize = 1 << 20;

/// A kind of value, by its name and its test.
type Kind = (&'static str, fn(f64) -> bool);

pub struct DiagnosisInput<'a> {
    pub got: View<'a>,
    pub expected: View<'a>,
    pub scan: &'a Scan,
    /// The op's first input, if its elements correspond to this tensor's.
    pub input: Option<Tensor>,
    /// What the tensor held before the call, if it is updated in place.
    pub before: Option<Tensor>,
}

impl DiagnosisInput<'_> {
    pub fn patterns(&self) -> Vec<String> {
        let unwritten = self
            .is_unwritten()
            .then_some("the kernel did not write the wrong elements");
        unwritten
            .map(String::from)
            .into_iter()
            .chain(self.in_values())
            .collect()
    }

    fn is_unwritten(&self) -> bool {
        let before = self
            .before
            .as_ref()
            .map(Tensor::view)
            .filter(|own| own.dtype == self.got.dtype);
        self.scan.mismatched > 0
            && before.is_some_and(|own| {
                self.scan
                    .wrong()
                    .all(|i| own.raw(i, 1) == self.got.raw(i, 1))
            })
    }

    fn in_values(&self) -> Vec<String> {
        let (len, count) = (self.got.len(), self.scan.mismatched);
        let everywhere = (0..len).step_by(len / SAMPLE + 1);
        let sample: Vec<_> = match count {
            0 => everywhere.clone().collect(),
            _ => self.scan.wrong().step_by(count / SAMPLE + 1).collect(),
        };
        let pairs: Vec<_> = sample
            .iter()
            .map(|&i| (self.got.at(i), self.expected.at(i)))
            .collect();
        let kinds: [Kind; 3] = [
            ("zeros", |x| x == 0.0),
            ("NaN", f64::is_nan),
            ("infinite", f64::is_infinite),
        ];
        let kind = kinds
            .into_iter()
            .find(|(_, is)| pairs.iter().all(|pair| is(pair.0)));
        if let Some((name, is)) = kind
            && (0..len).all(|i| is(self.got.at(i)))
        {
            return vec![format!("all {name}")];
        }
        let mut found = Vec::new();
        let kind = kind.map(|kind| kind.0);
        match (self.by_input(), kind) {
            (Some(place), _) => found.push(format!(
                "{} where the input is {place}",
                kind.unwrap_or("wrong")
            )),
            (None, Some(kind)) => found.push(format!("the wrong values are {kind}")),
            (None, None) => {}
        }
        let all: Vec<_> = everywhere
            .map(|i| (self.got.at(i), self.expected.at(i)))
            .collect();
        let of_all = relation(&all).map(|how| format!("all values {how}"));
        found.extend(of_all.or_else(|| {
            Some(format!(
                "the wrong values are the right ones {}",
                relation(&pairs)?
            ))
        }));
        if found.is_empty() && self.is_permutation() {
            found.push("the right values in the wrong places, as if strides were misread".into());
        } else if count > 0 && count < len {
            found.extend(self.places());
        }
        found
    }

    /// A property of the input that tells the wrong elements from the right ones.
    fn by_input(&self) -> Option<String> {
        let (x, wrong) = (self.input.as_ref()?.view(), self.scan.mismatched);
        let fewer = wrong.min(x.len() - wrong) as f64;
        let exact: [Kind; 3] = [
            ("NaN", f64::is_nan),
            ("infinite", f64::is_infinite),
            ("exactly 0", |x| x == 0.0),
        ];
        let special = exact
            .into_iter()
            .find(|(_, is)| fewer > 0.0 && self.scan.wrong().all(|i| is(x.at(i))));
        if let Some((name, is)) = special
            && (0..x.len()).any(|i| !is(x.at(i)))
        {
            return Some(name.into());
        }
        if fewer == 0.0 || fewer * (x.len() as f64 / fewer).ln() < SURPRISE {
            return None;
        }
        // The tensor may fill the memory, so nothing here makes a wider copy of it.
        let threshold = |key: fn(f64) -> f64| {
            let least_wrong = self
                .scan
                .wrong()
                .map(|i| key(x.at(i)))
                .fold(f64::INFINITY, f64::min);
            let right = (0..x.len())
                .filter(|&i| !self.scan.is_wrong(i))
                .map(|i| x.at(i));
            let most_right = right
                .filter(|x| x.is_finite())
                .map(key)
                .try_fold(f64::NEG_INFINITY, |most, x| {
                    (x < least_wrong).then(|| most.max(x))
                })?;
            most_right
                .is_finite()
                .then(|| roundest(most_right, least_wrong))
        };
        let above = threshold(|x| x).map(|limit| format!("above {}", short(limit, 4)));
        above
            .or_else(|| Some(format!("below {}", short(0.0 - threshold(|x| -x)?, 4))))
            .or_else(|| Some(format!("above {} in size", short(threshold(f64::abs)?, 4))))
            .or_else(|| {
                Some(format!(
                    "below {} in size",
                    short(0.0 - threshold(|x| -x.abs())?, 4)
                ))
            })
    }

    fn is_permutation(&self) -> bool {
        if self.got.len() > LARGEST_SORTED || self.scan.mismatched < 4 {
            return false;
        }
        let (mut got, mut expected) = (self.got.to_values(), self.expected.to_values());
        let distance = |a: &[f64], b: &[f64]| {
            a.iter()
                .zip(b)
                .map(|(a, b)| (a - b).abs())
                .fold(0.0, f64::max)
        };
        let before = distance(&got, &expected);
        got.sort_by(f64::total_cmp);
        expected.sort_by(f64::total_cmp);
        self.scan.wrong_special == 0
            && distance(&got, &expected) < (8.0 * self.got.dtype.unit()).clamp(1e-4, 1e-2) * before
    }

    /// The ranges of each axis, or the border, that hold all the wrong elements.
    fn places(&self) -> Vec<String> {
        let (shape, rank) = (self.got.shape, self.got.shape.len());
        let mut marks: Vec<_> = shape.iter().map(|&size| vec![false; size]).collect();
        let (mut row, mut at, mut depth) = (usize::MAX, Vec::new(), 0);
        let width = shape[rank - 1];
        for index in self.scan.wrong() {
            if index / width != row {
                (row, at) = (index / width, shape::coordinates(index, shape));
                marks
                    .iter_mut()
                    .zip(&at)
                    .for_each(|(marks, &place)| marks[place] = true);
            }
            at[rank - 1] = index % width;
            marks[rank - 1][index % width] = true;
            let inward =
                (rank.saturating_sub(2)..rank).map(|axis| at[axis].min(shape[axis] - 1 - at[axis]));
            depth = depth.max(inward.min().unwrap_or(0) + 1);
        }
        let surprising = |share: f64| -(self.scan.mismatched as f64) * share.ln() > SURPRISE;
        let along = |(axis, marks): (usize, &Vec<bool>)| range(marks, axis, rank, &surprising);
        let mut found: Vec<_> = marks.iter().enumerate().filter_map(along).collect();
        if rank >= 3
            && marks[rank - 2..]
                .iter()
                .all(|marks| marks[0] || marks[marks.len() - 1])
        {
            let inner = |size: usize| size.saturating_sub(2 * depth) as f64 / size as f64;
            let in_plane = marks
                .iter()
                .enumerate()
                .skip(rank - 2)
                .filter_map(along)
                .count();
            if in_plane == 0 && surprising(1.0 - inner(width) * inner(shape[rank - 2])) {
                found.push(if depth == 1 {
                    "only the border".into()
                } else {
                    format!("only the border, {depth} deep")
                });
            }
        }
        let tail = self.got.len() - self.scan.wrong().next().unwrap_or(0);
        if found.len() != 1
            && tail == self.scan.mismatched
            && tail > 1
            && !tail.is_multiple_of(width)
        {
            found = vec![format!(
                "only the last {} of {} elements",
                grouped(tail),
                grouped(self.got.len())
            )];
        }
        found
    }
}

/// Describes the marked positions of one axis.
fn range(
    marks: &[bool],
    axis: usize,
    rank: usize,
    surprising: &dyn Fn(f64) -> bool,
) -> Option<String> {
    let (one, many) = match (rank - axis, axis) {
        _ if rank == 1 => ("element".into(), "elements".into()),
        (1, _) => ("column".into(), "columns".into()),
        (_, 0) if rank > 2 => ("batch".into(), "batches".into()),
        (2, _) => ("row".into(), "rows".into()),
        (_, 1) => ("channel".into(), "channels".into()),
        _ => (
            format!("slice of axis {axis}"),
            format!("slices of axis {axis}"),
        ),
    };
    let marked = || (0..marks.len()).filter(|&i| marks[i]);
    let (size, first, last) = (marks.len(), marked().next()?, marked().next_back()?);
    let span = last + 1 - first;
    let period = if span == 1 {
        1
    } else {
        marked().nth(1)? - first
    };
    let total = grouped(size);
    if period > 1 && first + period < last && marked().all(|i| (i - first) % period == 0) {
        return surprising(1.0 / period as f64)
            .then(|| format!("only one {one} in every {period}, from {first} on"));
    }
    surprising(span as f64 / size as f64).then(|| match (first, size - 1 - last) {
        (1, 0) => format!("every {one} after the first"),
        (_, 0) if span == 1 => format!("only the last of {total} {many}"),
        (0, _) if span == 1 => format!("only the first of {total} {many}"),
        (_, 0) => format!("only the last {} of {total} {many}", grouped(span)),
        (0, _) => format!("only the first {} of {total} {many}", grouped(span)),
        _ if span == 1 => format!("only {one} {first} of {total}"),
        _ => format!("only {many} {first} to {last} of {total}"),
    })
}

/// One factor or one addend that takes the expected values to the kernel's.
fn relation(pairs: &[(f64, f64)]) -> Option<String> {
    let common = |mut values: Vec<f64>, neutral: f64| {
        values.sort_by(f64::total_cmp);
        let (middle, slack) = (*values.get(values.len() / 2)?, values.len() / 20);
        let spread = values[values.len() - 1 - slack] - values[slack];
        (values.len() >= 3 && spread < 0.1 * (middle - neutral).abs()).then_some(middle)
    };
    let ratios = pairs
        .iter()
        .filter(|pair| pair.1 != 0.0)
        .map(|(got, expected)| got / expected);
    match common(ratios.collect(), 1.0) {
        Some(0.0) => None,
        Some(ratio) => {
            let digits = 3.0 - (ratio - 1.0).abs().log10().clamp(-12.0, 0.0);
            Some(format!("× {}", short(ratio, digits as usize)))
        }
        None => common(
            pairs.iter().map(|(got, expected)| got - expected).collect(),
            0.0,
        )
        .map(|shift| {
            format!(
                "{} {}",
                if shift < 0.0 { '−' } else { '+' },
                short(shift.abs(), 3)
            )
        }),
    }
}

/// The number with the fewest digits in [low, high).
fn roundest(low: f64, high: f64) -> f64 {
    if low <= 0.0 && high > 0.0 {
        return 0.0;
    }
    let top = low.abs().max(high.abs().min(f64::MAX)).log10().floor() as i32;
    let ceiling = |digits| (low / 10_f64.powi(top - digits)).ceil() * 10_f64.powi(top - digits);
    (0..4).map(ceiling).find(|&x| x < high).unwrap_or(low)
}
