//! Says where in a tensor the wrong elements are, when chance would not have put them there.

use super::scan::Scan;
use crate::base::words::grouped;
use crate::tensor::{numel, shape};

/// A pattern is named if chance would give it less often than once in e to this power.
pub const SURPRISE: f64 = 4.0;

/// Names the ranges of each axis, the border or the tail that hold all the wrong elements. Some of
/// the elements must be wrong, and some right.
pub fn describe(shape: &[usize], scan: &Scan) -> Vec<String> {
    let extent = Extent::of(shape, scan);
    let axes = 0..shape.len();
    let mut found: Vec<_> = axes.filter_map(|axis| extent.along(axis)).collect();
    found.extend(extent.border());
    if found.len() != 1
        && let Some(tail) = tail(shape, scan)
    {
        return vec![tail];
    }
    found
}

/// Describes wrong elements that are the last ones in memory, unless they are whole rows.
fn tail(shape: &[usize], scan: &Scan) -> Option<String> {
    let len = numel(shape);
    let tail = len - scan.wrong().next()?;
    let is_whole_rows = tail.is_multiple_of(*shape.last()?);
    if tail != scan.mismatched || tail == 1 || is_whole_rows {
        return None;
    }
    Some(format!(
        "only the last {} of {} elements",
        grouped(tail),
        grouped(len)
    ))
}

/// How far the wrong elements extend along each axis.
struct Extent<'a> {
    shape: &'a [usize],
    mismatched: usize,
    /// For each axis, whether a wrong element lies at each position.
    marks: Vec<Vec<bool>>,
    /// The width of the narrowest border of the last two axes that holds them all.
    depth: usize,
}

impl<'a> Extent<'a> {
    fn of(shape: &'a [usize], scan: &Scan) -> Self {
        let last_axis = shape.len() - 1;
        let width = shape[last_axis];
        let plane_axes = last_axis.saturating_sub(1)..shape.len();
        let mut marks: Vec<_> = shape.iter().map(|&size| vec![false; size]).collect();
        let mut depth = 0;
        let mut row = None;
        let mut at = Vec::new();
        for index in scan.wrong() {
            // Within a row, only the last coordinate changes.
            if row != Some(index / width) {
                row = Some(index / width);
                at = shape::coordinates(index, shape);
                for (marks, &position) in marks.iter_mut().zip(&at) {
                    marks[position] = true;
                }
            }
            at[last_axis] = index % width;
            marks[last_axis][index % width] = true;
            let from_edge = |axis: usize| at[axis].min(shape[axis] - 1 - at[axis]);
            let inward = plane_axes.clone().map(from_edge).min().unwrap_or(0);
            depth = depth.max(inward + 1);
        }
        Self {
            shape,
            mismatched: scan.mismatched,
            marks,
            depth,
        }
    }

    /// Whether it is a surprise that all the wrong elements lie in this share of the tensor.
    fn is_surprising(&self, share: f64) -> bool {
        -(self.mismatched as f64) * share.ln() > SURPRISE
    }

    /// Describes the marked positions of one axis.
    fn along(&self, axis: usize) -> Option<String> {
        let AxisNoun { one, many } = AxisNoun::of(axis, self.shape.len());
        let size = self.shape[axis];
        let marked = || (0..size).filter(|&position| self.marks[axis][position]);
        let first = marked().next()?;
        let last = marked().next_back()?;

        let period = marked().nth(1).map_or(1, |second| second - first);
        let is_periodic = period > 1
            && first + period < last
            && marked().all(|position| (position - first) % period == 0);
        if is_periodic {
            let text = format!("only one {one} in every {period}, from {first} on");
            return self.is_surprising(1.0 / period as f64).then_some(text);
        }

        let span = last + 1 - first;
        if !self.is_surprising(span as f64 / size as f64) {
            return None;
        }
        let total = grouped(size);
        let after_last = size - 1 - last;
        Some(match (first, after_last, span) {
            (1, 0, _) => format!("every {one} after the first"),
            (_, 0, 1) => format!("only the last of {total} {many}"),
            (0, _, 1) => format!("only the first of {total} {many}"),
            (_, 0, _) => format!("only the last {} of {total} {many}", grouped(span)),
            (0, _, _) => format!("only the first {} of {total} {many}", grouped(span)),
            (_, _, 1) => format!("only {one} {first} of {total}"),
            (_, _, _) => format!("only {many} {first} to {last} of {total}"),
        })
    }

    /// Describes wrong elements that keep to the border of an image, if no range of its rows or
    /// columns describes them.
    fn border(&self) -> Option<String> {
        let rank = self.shape.len();
        if rank < 3 {
            return None;
        }
        let rows = rank - 2;
        let columns = rank - 1;
        for axis in [rows, columns] {
            let marks = &self.marks[axis];
            let touches_edge = marks[0] || marks[marks.len() - 1];
            if !touches_edge || self.along(axis).is_some() {
                return None;
            }
        }
        let inner_share = |axis: usize| {
            let size = self.shape[axis];
            size.saturating_sub(2 * self.depth) as f64 / size as f64
        };
        if !self.is_surprising(1.0 - inner_share(columns) * inner_share(rows)) {
            return None;
        }
        Some(match self.depth {
            1 => "only the border".into(),
            depth => format!("only the border, {depth} deep"),
        })
    }
}

/// What the positions of an axis are called.
struct AxisNoun {
    one: String,
    many: String,
}

impl AxisNoun {
    fn of(axis: usize, rank: usize) -> Self {
        let noun = |one: &str, many: &str| Self {
            one: one.into(),
            many: many.into(),
        };
        if rank == 1 {
            noun("element", "elements")
        } else if axis == rank - 1 {
            noun("column", "columns")
        } else if axis == rank - 2 {
            noun("row", "rows")
        } else if axis == 0 {
            noun("batch", "batches")
        } else if axis == 1 {
            noun("channel", "channels")
        } else {
            Self {
                one: format!("slice of axis {axis}"),
                many: format!("slices of axis {axis}"),
            }
        }
    }
}
