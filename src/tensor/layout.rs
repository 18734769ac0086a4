//! How a tensor is stored. A layout never changes the logical shape.

use super::{View, numel, shape};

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
    /// The first axis that is longer than 1 has stride zero.
    Broadcast,
    /// One of Ascend's blocked formats, which only some backends have, and its C0 if that is set.
    Packed(&'static str, Option<usize>),
    Strides(Vec<usize>),
}

const ANY: (usize, usize) = (0, usize::MAX);

/// Name, Ascend's id, layout, and the least and greatest rank.
type Format = (&'static str, Option<i64>, Layout, (usize, usize));

const FORMATS: &[Format] = &[
    ("ND", Some(2), Layout::Contiguous, ANY),
    ("NCHW", Some(0), Layout::Contiguous, ANY),
    ("NCDHW", Some(30), Layout::Contiguous, ANY),
    ("contiguous", Some(-1), Layout::Contiguous, ANY),
    ("NHWC", Some(1), Layout::ChannelsLast, (4, 4)),
    ("NDHWC", None, Layout::ChannelsLast, (5, 5)),
    ("channels_last", None, Layout::ChannelsLast, (3, usize::MAX)),
    ("transposed", None, Layout::Transposed, (2, usize::MAX)),
    ("sliced", None, Layout::Sliced, (1, usize::MAX)),
    ("broadcast", None, Layout::Broadcast, (1, usize::MAX)),
    ("NC1HWC0", Some(3), Layout::Packed("NC1HWC0", None), (1, 4)),
    (
        "NDC1HWC0",
        Some(32),
        Layout::Packed("NDC1HWC0", None),
        (5, 5),
    ),
    (
        "FRACTAL_Z",
        Some(4),
        Layout::Packed("FRACTAL_Z", None),
        (1, 4),
    ),
    (
        "FRACTAL_NZ",
        Some(29),
        Layout::Packed("FRACTAL_NZ", None),
        (1, usize::MAX),
    ),
];

/// A layout as a spec names it, which may suit only some ranks.
#[derive(Debug, Clone, Default)]
pub struct Requested {
    pub layout: Layout,
    format: Option<&'static Format>,
}

impl Requested {
    pub fn names() -> impl Iterator<Item = &'static str> {
        FORMATS.iter().map(|format| format.0)
    }

    /// By name in any letter case, or by Ascend's id.
    pub fn format(text: &str) -> Option<Self> {
        let id = text.parse().ok();
        let matches = |f: &&Format| f.0.eq_ignore_ascii_case(text) || (id.is_some() && f.1 == id);
        let format = FORMATS.iter().find(matches)?;
        Some(Self {
            layout: format.2.clone(),
            format: Some(format),
        })
    }

    pub fn strides(strides: Vec<usize>) -> Self {
        Self {
            layout: Layout::Strides(strides),
            format: None,
        }
    }

    /// False for the default, which nobody asked for.
    pub fn is_given(&self) -> bool {
        self.format.is_some() || self.layout != Layout::Contiguous
    }

    /// The layout, or why a tensor of this shape cannot have it.
    pub fn fit(&self, shape: &[usize]) -> Result<&Layout, String> {
        let rank = shape.len();
        if let Some(&(name, _, _, (least, most))) = self.format
            && !(least..=most).contains(&rank)
        {
            let needed = match most {
                usize::MAX => format!("{least} or more"),
                _ if least == most => least.to_string(),
                _ => format!("{least} to {most}"),
            };
            return Err(format!(
                "{name} needs {needed} dimensions, but the shape is {shape:?}"
            ));
        }
        if let Layout::Strides(strides) = &self.layout {
            if strides.len() != rank {
                return Err(format!(
                    "{} strides cannot describe the shape {shape:?}",
                    strides.len()
                ));
            }
            check_disjoint(shape, strides)?;
        }
        Ok(&self.layout)
    }
}

/// Each axis must step over all that the faster ones span, unless its stride is zero.
fn check_disjoint(shape: &[usize], strides: &[usize]) -> Result<(), String> {
    let axes = strides
        .iter()
        .zip(shape)
        .filter(|&(&stride, &size)| stride > 0 && size > 1);
    let mut axes: Vec<_> = axes.collect();
    axes.sort();
    let mut span = 1_usize;
    for (&stride, &size) in axes {
        if stride < span && numel(shape) > 0 {
            return Err(format!(
                "with these strides, elements of {shape:?} overlap or interleave"
            ));
        }
        span = span.saturating_add(stride.saturating_mul(size - 1));
    }
    match span < 1 << 40 {
        true => Ok(()),
        false => Err("these strides span more than 2^40 elements".into()),
    }
}

impl Layout {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Contiguous => "contiguous",
            Self::ChannelsLast => "channels_last",
            Self::Transposed => "transposed",
            Self::Sliced => "sliced",
            Self::Broadcast => "broadcast",
            Self::Packed(name, _) => name,
            Self::Strides(_) => "strides",
        }
    }

    /// Element strides, or `None` where the tensor travels row-major.
    pub fn strides(&self, shape: &[usize]) -> Option<Vec<usize>> {
        let rank = shape.len();
        let stored_as = |order: Vec<usize>| {
            let stored: Vec<_> = order.iter().map(|&axis| shape[axis]).collect();
            let mut strides = vec![0; rank];
            order
                .iter()
                .zip(shape::strides(&stored))
                .for_each(|(&axis, s)| strides[axis] = s);
            strides
        };
        Some(match self {
            Self::Contiguous | Self::Packed(..) => return None,
            Self::ChannelsLast => stored_as([0].into_iter().chain(2..rank).chain([1]).collect()),
            Self::Transposed => stored_as((0..rank - 2).chain([rank - 1, rank - 2]).collect()),
            Self::Sliced => {
                let mut parent = shape.to_vec();
                parent[rank - 1] = 2 * shape[rank - 1] + 1;
                let mut strides = shape::strides(&parent);
                strides[rank - 1] = 2;
                strides
            }
            Self::Broadcast => {
                let mut strides = shape::strides(shape);
                strides[shape.iter().position(|&size| size > 1).unwrap_or(0)] = 0;
                strides
            }
            Self::Strides(strides) => strides.clone(),
        })
    }

    /// The axes along which this layout forces the values to repeat.
    pub fn broadcast_axes(&self, shape: &[usize]) -> Vec<usize> {
        let strides = self.strides(shape).unwrap_or_default();
        (0..strides.len())
            .filter(|&axis| strides[axis] == 0 && shape[axis] > 1)
            .collect()
    }
}

/// The number of elements from a strided tensor's first to its last.
pub fn span(shape: &[usize], strides: &[usize]) -> usize {
    match numel(shape) {
        0 => 0,
        _ => {
            1 + shape
                .iter()
                .zip(strides)
                .map(|(size, stride)| (size - 1) * stride)
                .sum::<usize>()
        }
    }
}

/// Stores `tensor` under `strides`. Gaps get all bits set, which is NaN in every floating type,
/// so a kernel that ignores the strides cannot be right by luck.
pub fn scatter(tensor: View, strides: &[usize], storage: &mut [u8]) {
    fn rows<const SIZE: usize>(tensor: View, strides: &[usize], storage: &mut [u8]) {
        let (from, to) = (
            tensor.bytes.as_chunks::<SIZE>().0,
            storage.as_chunks_mut::<SIZE>().0,
        );
        let (width, step) = (
            *tensor.shape.last().unwrap_or(&1),
            *strides.last().unwrap_or(&1),
        );
        for (row, elements) in from.chunks(width.max(1)).enumerate() {
            let base = shape::locate(row * width, tensor.shape, strides);
            elements
                .iter()
                .enumerate()
                .for_each(|(i, element)| to[base + i * step] = *element);
        }
    }
    storage.fill(0xff);
    match tensor.dtype.size() {
        8 => rows::<8>(tensor, strides, storage),
        4 => rows::<4>(tensor, strides, storage),
        2 => rows::<2>(tensor, strides, storage),
        _ => rows::<1>(tensor, strides, storage),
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
