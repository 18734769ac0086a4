//! Ascend's packed formats: where each element of a tensor lies in them.

use super::{DType, Tensor, View, numel, shape};
use crate::base::words::count;

/// FRACTAL formats round one axis up to a multiple of this.
const TILE: usize = 16;

/// A tensor's place in one of the packed formats, which cut an axis into blocks of `c0` elements.
#[derive(Debug, Clone, PartialEq)]
pub struct Packing {
    pub format: &'static str,
    pub c0: usize,
    /// The shape that is stored, padding included.
    pub stored: Vec<usize>,
    axes: Axes,
}

/// The logical shape, with the axes that a format treats alike merged into one.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Axes {
    /// NDC1HWC0, and NC1HWC0 with a depth of 1. The channels are cut into blocks.
    Images {
        channels: usize,
        depth: usize,
        pixels: usize,
    },
    /// FRACTAL_Z. The channels are cut into blocks, and the filters are padded to whole tiles.
    Filters {
        filters: usize,
        channels: usize,
        pixels: usize,
    },
    /// FRACTAL_NZ. The columns are cut into blocks, and the rows are padded to whole tiles.
    Matrices { rows: usize, columns: usize },
}

/// A shape of up to four axes as N, C, H and W. One of lower rank begins with C.
fn as_nchw(shape: &[usize]) -> Option<[usize; 4]> {
    match *shape {
        [c] => Some([1, c, 1, 1]),
        [c, h] => Some([1, c, h, 1]),
        [c, h, w] => Some([1, c, h, w]),
        [n, c, h, w] => Some([n, c, h, w]),
        _ => None,
    }
}

impl Packing {
    pub const FORMATS: [&str; 4] = ["NC1HWC0", "NDC1HWC0", "FRACTAL_Z", "FRACTAL_NZ"];

    /// Gives `None` if there is no such format, or none for this rank.
    pub fn new(format: &str, shape: &[usize], dtype: DType, c0: Option<usize>) -> Option<Self> {
        let c0 = c0.unwrap_or(if dtype.size() == 1 { 32 } else { 16 });
        match format {
            "NC1HWC0" => Self::nc1hwc0(shape, c0),
            "NDC1HWC0" => Self::ndc1hwc0(shape, c0),
            "FRACTAL_Z" => Self::fractal_z(shape, c0),
            "FRACTAL_NZ" => Self::fractal_nz(shape, c0),
            _ => None,
        }
    }

    fn nc1hwc0(shape: &[usize], c0: usize) -> Option<Self> {
        let [n, c, h, w] = as_nchw(shape)?;
        Some(Self {
            format: "NC1HWC0",
            c0,
            stored: vec![n, c.div_ceil(c0), h, w, c0],
            axes: Axes::Images {
                channels: c,
                depth: 1,
                pixels: h * w,
            },
        })
    }

    fn ndc1hwc0(shape: &[usize], c0: usize) -> Option<Self> {
        let &[n, c, d, h, w] = shape else {
            return None;
        };
        Some(Self {
            format: "NDC1HWC0",
            c0,
            stored: vec![n, d, c.div_ceil(c0), h, w, c0],
            axes: Axes::Images {
                channels: c,
                depth: d,
                pixels: h * w,
            },
        })
    }

    fn fractal_z(shape: &[usize], c0: usize) -> Option<Self> {
        let [n, c, h, w] = as_nchw(shape)?;
        Some(Self {
            format: "FRACTAL_Z",
            c0,
            stored: vec![c.div_ceil(c0) * h * w, n.div_ceil(TILE), TILE, c0],
            axes: Axes::Filters {
                filters: n,
                channels: c,
                pixels: h * w,
            },
        })
    }

    fn fractal_nz(shape: &[usize], c0: usize) -> Option<Self> {
        let (batch, rows, columns) = match shape {
            [] => return None,
            [columns] => (&[][..], 1, *columns),
            [batch @ .., rows, columns] => (batch, *rows, *columns),
        };
        let matrix = [columns.div_ceil(c0), rows.div_ceil(TILE), TILE, c0];
        Some(Self {
            format: "FRACTAL_NZ",
            c0,
            stored: [batch, &matrix].concat(),
            axes: Axes::Matrices { rows, columns },
        })
    }

    /// Stores row-major elements of `size` bytes, with zeros for padding.
    pub fn pack(&self, elements: &[u8], size: usize, storage: &mut [u8]) {
        storage.fill(0);
        for (index, element) in elements.chunks(size).enumerate() {
            storage[self.offset(index) * size..][..size].copy_from_slice(element);
        }
    }

    /// The row-major tensor of this logical shape.
    pub fn unpack(&self, stored: View, shape: &[usize]) -> Tensor {
        let mut tensor = Tensor::zeros(stored.dtype, shape);
        for (index, element) in tensor
            .bytes_mut()
            .chunks_mut(stored.dtype.size())
            .enumerate()
        {
            element.copy_from_slice(stored.raw(self.offset(index), 1));
        }
        tensor
    }

    /// Describes the padding that is not zero, if there is any. `len` counts the logical elements.
    pub fn dirty_padding(&self, stored: View, len: usize) -> Option<String> {
        let mut is_padding = vec![true; numel(&self.stored)];
        for index in 0..len {
            is_padding[self.offset(index)] = false;
        }
        let dirty: Vec<_> = (0..is_padding.len())
            .filter(|&offset| is_padding[offset] && stored.at(offset) != 0.0)
            .collect();
        let Self { format, stored, .. } = self;
        let first = shape::coordinates(*dirty.first()?, stored);
        let elements = count(dirty.len(), "element");
        Some(format!(
            "the {format} padding is not zero in {elements}, from {first:?} of {stored:?}"
        ))
    }

    /// Where the element with this row-major index lies.
    pub fn offset(&self, index: usize) -> usize {
        let c0 = self.c0;
        match self.axes {
            Axes::Images {
                channels,
                depth,
                pixels,
            } => {
                let [image, channel, at] = unflatten(index, channels, depth * pixels);
                let plane = image * depth + at / pixels;
                let block = plane * channels.div_ceil(c0) + channel / c0;
                (block * pixels + at % pixels) * c0 + channel % c0
            }
            Axes::Filters {
                filters,
                channels,
                pixels,
            } => {
                let [filter, channel, pixel] = unflatten(index, channels, pixels);
                let block = channel / c0 * pixels + pixel;
                (block * filters.next_multiple_of(TILE) + filter) * c0 + channel % c0
            }
            Axes::Matrices { rows, columns } => {
                let [matrix, row, column] = unflatten(index, rows, columns);
                let block = matrix * columns.div_ceil(c0) + column / c0;
                (block * rows.next_multiple_of(TILE) + row) * c0 + column % c0
            }
        }
    }
}

/// The coordinates of a row-major index in the shape `[_, middle, inner]`.
fn unflatten(index: usize, middle: usize, inner: usize) -> [usize; 3] {
    let row = index / inner;
    [row / middle, row % middle, index % inner]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn offset(format: &str, shape: &[usize], at: &[usize]) -> usize {
        let index = at
            .iter()
            .zip(shape::strides(shape))
            .map(|(at, stride)| at * stride)
            .sum();
        let packing = Packing::new(format, shape, DType::F16, None).unwrap();
        let mut all: Vec<_> = (0..numel(shape))
            .map(|index| packing.offset(index))
            .collect();
        all.sort_unstable();
        assert!(all.is_sorted_by(|a, b| a < b), "two elements share a place");
        assert!(all[all.len() - 1] < numel(&packing.stored));
        packing.offset(index)
    }

    #[test]
    fn offsets_follow_the_formulas_of_the_manual() {
        assert_eq!(
            offset("NC1HWC0", &[2, 20, 3, 5], &[1, 17, 2, 4]),
            (((2 + 1) * 3 + 2) * 5 + 4) * 16 + 1
        );
        assert_eq!(
            offset("NDC1HWC0", &[2, 20, 4, 3, 5], &[1, 17, 3, 2, 4]),
            ((((4 + 3) * 2 + 1) * 3 + 2) * 5 + 4) * 16 + 1
        );
        assert_eq!(
            offset("FRACTAL_Z", &[18, 20, 3, 5], &[17, 19, 2, 4]),
            (((3 + 2) * 5 + 4) * 32 + 17) * 16 + 3
        );
        assert_eq!(
            offset("FRACTAL_NZ", &[2, 18, 20], &[1, 17, 19]),
            2 * 32 * 16 + (32 + 17) * 16 + 3
        );
        assert_eq!(offset("NC1HWC0", &[20], &[17]), 17);
    }
}
