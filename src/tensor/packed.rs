//! Ascend's packed formats: where each element of a tensor lies in them.

use super::{DType, numel};

/// FRACTAL formats round one axis up to a multiple of this.
const TILE: usize = 16;

#[derive(Debug, Clone, PartialEq)]
pub struct Packing {
    pub format: &'static str,
    pub c0: usize,
    /// The shape that is stored, padding included.
    pub stored: Vec<usize>,
    /// The sizes of the slowest axes, of the one that is cut into blocks, and of the rest.
    sizes: [usize; 3],
    /// How the third size splits: into the part before the block's index, and that after it.
    depth: usize,
}

impl Packing {
    /// `None` if there is no such format, or none for this rank.
    pub fn new(format: &str, shape: &[usize], dtype: DType, c0: Option<usize>) -> Option<Self> {
        let c0 = c0.unwrap_or(if dtype.size() == 1 { 32 } else { 16 });
        let blocks = |size: usize| size.div_ceil(c0);
        let nchw = match *shape {
            [c] => Some([1, c, 1, 1]),
            [c, h] => Some([1, c, h, 1]),
            [c, h, w] => Some([1, c, h, w]),
            [n, c, h, w] => Some([n, c, h, w]),
            _ => None,
        };
        let (format, stored, sizes, depth) = match (format, nchw, shape) {
            ("NC1HWC0", Some([n, c, h, w]), _) => {
                ("NC1HWC0", vec![n, blocks(c), h, w, c0], [n, c, h * w], 1)
            }
            ("NDC1HWC0", _, &[n, c, d, h, w]) => (
                "NDC1HWC0",
                vec![n, d, blocks(c), h, w, c0],
                [n, c, d * h * w],
                d,
            ),
            ("FRACTAL_Z", Some([n, c, h, w]), _) => (
                "FRACTAL_Z",
                vec![blocks(c) * h * w, n.div_ceil(TILE), TILE, c0],
                [n, c, h * w],
                1,
            ),
            ("FRACTAL_NZ", _, [before @ .., k]) => {
                let (m, batch) = before
                    .split_last()
                    .map_or((1, before), |(m, batch)| (*m, batch));
                let stored = [batch, &[blocks(*k), m.div_ceil(TILE), TILE, c0]].concat();
                ("FRACTAL_NZ", stored, [numel(batch), m, *k], 1)
            }
            _ => return None,
        };
        Some(Self {
            format,
            c0,
            stored,
            sizes,
            depth,
        })
    }

    /// Where the element with this row-major index lies.
    pub fn offset(&self, index: usize) -> usize {
        let ([outer, middle, inner], c0) = (self.sizes, self.c0);
        let (n, c, at) = (
            index / inner / middle,
            index / inner % middle,
            index % inner,
        );
        match self.format {
            "FRACTAL_NZ" => {
                ((n * inner.div_ceil(c0) + at / c0) * middle.next_multiple_of(TILE) + c) * c0
                    + at % c0
            }
            "FRACTAL_Z" => ((c / c0 * inner + at) * outer.next_multiple_of(TILE) + n) * c0 + c % c0,
            _ => {
                let plane = inner / self.depth;
                let block = (n * self.depth + at / plane) * middle.div_ceil(c0) + c / c0;
                (block * plane + at % plane) * c0 + c % c0
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tensor::shape;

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
        assert!(all.is_sorted_by(|a, b| a < b) && all[all.len() - 1] < numel(&packing.stored));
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
