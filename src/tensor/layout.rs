//! How a tensor is stored. A layout never changes the logical shape.

use std::ops::RangeInclusive;

use super::{View, numel, shape};

const PITCH: usize = 16;
const NARROWING: usize = 3;

#[derive(Debug, Clone, Default, PartialEq)]
pub enum Layout {
    #[default]
    Contiguous,
    /// The second axis varies fastest.
    ChannelsLast,
    /// The last two axes are stored swapped.
    Transposed,
    /// Every second element of a longer last axis, not from its start.
    Sliced,
    /// Each row is followed by a gap, and starts at a multiple of [`PITCH`] elements.
    Padded,
    /// Each row is followed by a gap of [`NARROWING`] elements, whatever that does to alignment.
    Narrowed,
    /// The first axis that is longer than 1 has stride zero.
    Broadcast,
    /// One of Ascend's blocked formats, which only some backends have, and its C0 if that is set.
    Packed(&'static str, Option<usize>),
    Strides(Vec<usize>),
}

/// The name of a layout in a spec's `format`.
#[derive(Debug)]
struct Format {
    name: &'static str,
    /// The number that Ascend's tools know it by.
    ascend_id: Option<i64>,
    layout: Layout,
    ranks: RangeInclusive<usize>,
}

const fn format(
    name: &'static str,
    ascend_id: Option<i64>,
    layout: Layout,
    ranks: RangeInclusive<usize>,
) -> Format {
    Format {
        name,
        ascend_id,
        layout,
        ranks,
    }
}

const fn packed(name: &'static str, ascend_id: i64, ranks: RangeInclusive<usize>) -> Format {
    format(name, Some(ascend_id), Layout::Packed(name, None), ranks)
}

/// The greatest rank of a format that has no limit.
const ANY: usize = usize::MAX;

const FORMATS: &[Format] = &[
    format("ND", Some(2), Layout::Contiguous, 0..=ANY),
    format("NCHW", Some(0), Layout::Contiguous, 0..=ANY),
    format("NCDHW", Some(30), Layout::Contiguous, 0..=ANY),
    format("contiguous", Some(-1), Layout::Contiguous, 0..=ANY),
    format("NHWC", Some(1), Layout::ChannelsLast, 4..=4),
    format("NDHWC", Some(27), Layout::ChannelsLast, 5..=5),
    format("channels_last", None, Layout::ChannelsLast, 3..=ANY),
    format("transposed", None, Layout::Transposed, 2..=ANY),
    format("sliced", None, Layout::Sliced, 1..=ANY),
    format("padded", None, Layout::Padded, 2..=ANY),
    format("narrowed", None, Layout::Narrowed, 2..=ANY),
    format("broadcast", None, Layout::Broadcast, 1..=ANY),
    packed("NC1HWC0", 3, 1..=4),
    packed("NDC1HWC0", 32, 5..=5),
    packed("FRACTAL_Z", 4, 1..=4),
    packed("FRACTAL_NZ", 29, 1..=ANY),
];

/// Why a tensor of some shape cannot have a layout.
#[derive(Debug, thiserror::Error)]
pub enum LayoutError {
    #[error("{format} needs {} dimensions, but the shape is {shape:?}", describe(.ranks))]
    Rank {
        format: &'static str,
        ranks: RangeInclusive<usize>,
        shape: Vec<usize>,
    },
    #[error("{count} strides cannot describe the shape {shape:?}")]
    StrideCount { count: usize, shape: Vec<usize> },
    #[error("with these strides, elements of {shape:?} overlap or interleave")]
    Overlap { shape: Vec<usize> },
    #[error("these strides span more than 2^40 elements")]
    TooWide,
    #[error("a tensor in a packed format cannot have an `offset`")]
    PackedOffset,
}

fn describe(ranks: &RangeInclusive<usize>) -> String {
    let least = *ranks.start();
    let most = *ranks.end();
    if most == ANY {
        format!("{least} or more")
    } else if least == most {
        least.to_string()
    } else {
        format!("{least} to {most}")
    }
}

/// A layout as a spec names it, which may suit only some ranks.
#[derive(Debug, Clone, Default)]
pub struct Requested {
    pub layout: Layout,
    /// How many elements into its storage the tensor starts.
    pub offset: usize,
    format: Option<&'static Format>,
}

impl Requested {
    pub fn names() -> impl Iterator<Item = &'static str> {
        FORMATS.iter().map(|format| format.name)
    }

    /// Finds a format by its name in any letter case, or by Ascend's id.
    pub fn format(text: &str) -> Option<Self> {
        let format = match text.parse() {
            Ok(id) => FORMATS.iter().find(|format| format.ascend_id == Some(id)),
            Err(_) => FORMATS
                .iter()
                .find(|format| format.name.eq_ignore_ascii_case(text)),
        }?;
        Some(Self {
            layout: format.layout.clone(),
            offset: 0,
            format: Some(format),
        })
    }

    pub fn strides(strides: Vec<usize>) -> Self {
        Self {
            layout: Layout::Strides(strides),
            offset: 0,
            format: None,
        }
    }

    /// Whether somebody asked for this layout. Nobody asked for the default.
    pub fn is_given(&self) -> bool {
        self.format.is_some() || self.layout != Layout::Contiguous
    }

    /// The layout, if a tensor of this shape can have it.
    pub fn fit(&self, shape: &[usize]) -> Result<&Layout, LayoutError> {
        if let Some(format) = self.format
            && !format.ranks.contains(&shape.len())
        {
            return Err(LayoutError::Rank {
                format: format.name,
                ranks: format.ranks.clone(),
                shape: shape.into(),
            });
        }
        if let Layout::Strides(strides) = &self.layout {
            check_strides(shape, strides)?;
        }
        if self.offset > 0 && matches!(self.layout, Layout::Packed(..)) {
            return Err(LayoutError::PackedOffset);
        }
        Ok(&self.layout)
    }
}

/// Each axis must step over all that the faster ones span, unless its stride is zero.
fn check_strides(shape: &[usize], strides: &[usize]) -> Result<(), LayoutError> {
    if strides.len() != shape.len() {
        return Err(LayoutError::StrideCount {
            count: strides.len(),
            shape: shape.into(),
        });
    }
    let mut axes: Vec<_> = strides.iter().zip(shape).collect();
    axes.retain(|&(&stride, &size)| stride > 0 && size > 1);
    axes.sort();
    let mut span = 1_usize;
    for (&stride, &size) in axes {
        if stride < span && numel(shape) > 0 {
            return Err(LayoutError::Overlap {
                shape: shape.into(),
            });
        }
        span = span.saturating_add(stride.saturating_mul(size - 1));
    }
    if span >= 1 << 40 {
        return Err(LayoutError::TooWide);
    }
    Ok(())
}

impl Layout {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Contiguous => "contiguous",
            Self::ChannelsLast => "channels_last",
            Self::Transposed => "transposed",
            Self::Sliced => "sliced",
            Self::Padded => "padded",
            Self::Narrowed => "narrowed",
            Self::Broadcast => "broadcast",
            Self::Packed(name, _) => name,
            Self::Strides(_) => "strides",
        }
    }

    /// Element strides, or `None` where the tensor travels row-major.
    pub fn strides(&self, shape: &[usize]) -> Option<Vec<usize>> {
        let rank = shape.len();
        Some(match self {
            Self::Contiguous | Self::Packed(..) => return None,
            Self::ChannelsLast => {
                let order: Vec<_> = [0].into_iter().chain(2..rank).chain([1]).collect();
                strides_in_order(shape, &order)
            }
            Self::Transposed => {
                let order: Vec<_> = (0..rank - 2).chain([rank - 1, rank - 2]).collect();
                strides_in_order(shape, &order)
            }
            Self::Sliced => {
                let mut strides = strides_with_pitch(shape, 2 * shape[rank - 1] + 1);
                strides[rank - 1] = 2;
                strides
            }
            Self::Padded => {
                strides_with_pitch(shape, (shape[rank - 1] + 1).next_multiple_of(PITCH))
            }
            Self::Narrowed => strides_with_pitch(shape, shape[rank - 1] + NARROWING),
            Self::Broadcast => {
                let mut strides = shape::strides(shape);
                let axis = shape.iter().position(|&size| size > 1).unwrap_or(0);
                strides[axis] = 0;
                strides
            }
            Self::Strides(strides) => strides.clone(),
        })
    }

    /// Element strides, be they row-major or not.
    pub fn strides_or_row_major(&self, shape: &[usize]) -> Vec<usize> {
        self.strides(shape).unwrap_or_else(|| shape::strides(shape))
    }

    /// Whether a tensor with other rows, and another number of them, can have this layout too.
    pub fn suits_any_batch(&self) -> bool {
        !matches!(self, Self::Broadcast | Self::Strides(_))
    }

    /// The axes along which this layout forces the values to repeat.
    pub fn broadcast_axes(&self, shape: &[usize]) -> Vec<usize> {
        let strides = self.strides(shape).unwrap_or_default();
        (0..strides.len())
            .filter(|&axis| strides[axis] == 0 && shape[axis] > 1)
            .collect()
    }
}

/// The strides of a tensor whose rows start `pitch` elements apart.
pub fn strides_with_pitch(shape: &[usize], pitch: usize) -> Vec<usize> {
    let mut parent = shape.to_vec();
    parent[shape.len() - 1] = pitch;
    shape::strides(&parent)
}

/// The strides of a dense tensor whose axes are stored in `order`, the slowest first.
fn strides_in_order(shape: &[usize], order: &[usize]) -> Vec<usize> {
    let stored: Vec<_> = order.iter().map(|&axis| shape[axis]).collect();
    let mut strides = vec![0; shape.len()];
    for (&axis, stride) in order.iter().zip(shape::strides(&stored)) {
        strides[axis] = stride;
    }
    strides
}

/// The number of elements from a strided tensor's first to its last.
pub fn span(shape: &[usize], strides: &[usize]) -> usize {
    if numel(shape) == 0 {
        return 0;
    }
    let axes = shape.iter().zip(strides);
    let last: usize = axes.map(|(size, stride)| (size - 1) * stride).sum();
    last + 1
}

/// Stores `tensor` under `strides`, and leaves the gaps as they are.
pub fn scatter(tensor: View, strides: &[usize], storage: &mut [u8]) {
    match tensor.dtype.size() {
        8 => scatter_rows::<8>(tensor, strides, storage),
        4 => scatter_rows::<4>(tensor, strides, storage),
        2 => scatter_rows::<2>(tensor, strides, storage),
        _ => scatter_rows::<1>(tensor, strides, storage),
    }
}

/// `SIZE` is the size of an element, so that each copy is a single move.
fn scatter_rows<const SIZE: usize>(tensor: View, strides: &[usize], storage: &mut [u8]) {
    let from = tensor.bytes.as_chunks::<SIZE>().0;
    let to = storage.as_chunks_mut::<SIZE>().0;
    let width = *tensor.shape.last().unwrap_or(&1);
    let step = *strides.last().unwrap_or(&1);
    for (row, elements) in from.chunks(width.max(1)).enumerate() {
        let base = shape::locate(row * width, tensor.shape, strides);
        for (i, element) in elements.iter().enumerate() {
            to[base + i * step] = *element;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn strides_are_those_of_the_pytorch_view() {
        assert_eq!(
            Layout::ChannelsLast.strides(&[2, 3, 4, 5]),
            Some(vec![60, 1, 15, 3])
        );
        assert_eq!(Layout::Transposed.strides(&[2, 3, 4]), Some(vec![12, 1, 3]));
        assert_eq!(Layout::Sliced.strides(&[2, 3]), Some(vec![7, 2]));
        assert_eq!(Layout::Broadcast.broadcast_axes(&[1, 3, 4]), [1]);
    }

    #[test]
    fn overlapping_strides_are_refused() {
        assert!(Requested::strides(vec![2, 1]).fit(&[2, 3]).is_err());
        assert!(
            Requested::strides(vec![3, 1, 15, 3])
                .fit(&[1, 3, 4, 5])
                .is_ok()
        );
    }
}
