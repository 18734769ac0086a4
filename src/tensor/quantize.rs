//! Quantises a tensor by blocks, to codes and their scales. A value is its code times its scales.

use super::dtype::pow2;
use super::{DType, Tensor, numel, shape};

/// How a block's scale follows from its largest magnitude.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Scaling {
    /// A power of two, by section 6.3 of the OCP's microscaling specification.
    PowerOfTwo,
    /// The largest magnitude becomes the largest code.
    Largest,
    /// The same, with a float32 scale of the whole tensor that brings the blocks' scales into range.
    TwoLevels,
}

#[derive(Debug, Clone)]
pub struct Scheme {
    pub codes: DType,
    pub scales: DType,
    pub scaling: Scaling,
    /// A block's size along each axis. The last block along an axis may be cut short.
    pub block: Vec<usize>,
}

pub struct Quantized {
    pub codes: Tensor,
    /// One for each block.
    pub scales: Tensor,
    pub tensor_scale: Option<Tensor>,
}

impl Scheme {
    /// How many blocks there are along each axis.
    fn counts(&self, shape: &[usize]) -> Vec<usize> {
        let sizes = shape.iter().zip(&self.block);
        sizes.map(|(size, block)| size.div_ceil(*block)).collect()
    }

    /// Gives the row-major number of an element's block, from the element's row-major index.
    pub fn block_numbers(&self, shape: &[usize]) -> impl Fn(usize) -> usize + Sync + use<> {
        let shape = shape.to_vec();
        let block = self.block.clone();
        let strides = shape::strides(&self.counts(&shape));
        move |mut index| {
            let mut number = 0;
            for axis in (0..shape.len()).rev() {
                number += index % shape[axis] / block[axis] * strides[axis];
                index /= shape[axis];
            }
            number
        }
    }

    /// Every value must be finite.
    pub fn quantize(&self, tensor: &Tensor) -> Quantized {
        let block_of = self.block_numbers(&tensor.shape);
        let counts = self.counts(&tensor.shape);
        let mut largest = vec![0.0_f64; numel(&counts)];
        for (index, value) in tensor.values().iter().enumerate() {
            let of_block = &mut largest[block_of(index)];
            *of_block = of_block.max(value.abs());
        }

        let mut of_tensor = 1.0;
        let of_all = largest.iter().copied().fold(0.0, f64::max);
        if self.scaling == Scaling::TwoLevels && of_all > 0.0 {
            let reach = greatest(self.codes) * greatest(self.scales);
            of_tensor = at_least_normal(DType::F32, of_all / reach);
        }
        let scales: Vec<_> = largest.iter().map(|x| self.scale(x / of_tensor)).collect();
        let codes = tensor.map(|index, value| {
            let scale = scales[block_of(index)] * of_tensor;
            self.codes.saturate(value / scale)
        });
        let has_two_levels = self.scaling == Scaling::TwoLevels;
        Quantized {
            codes: codes.cast(self.codes),
            scales: Tensor::from_values(&counts, scales).cast(self.scales),
            tensor_scale: has_two_levels
                .then(|| Tensor::from_values(&[], vec![of_tensor]).cast(DType::F32)),
        }
    }

    fn scale(&self, largest: f64) -> f64 {
        let top = greatest(self.codes);
        let exact = match self.scaling {
            Scaling::PowerOfTwo => binade(largest) / binade(top),
            Scaling::Largest | Scaling::TwoLevels => largest / top,
        };
        at_least_normal(self.scales, exact)
    }
}

/// The greatest power of two that is at most `x`, or a tiny one for 0.
fn binade(x: f64) -> f64 {
    pow2(libm::ilogb(x).max(-1000))
}

fn greatest(dtype: DType) -> f64 {
    match dtype.float() {
        Some(format) => format.max,
        None => dtype.limits().unwrap_or_default().1 as f64,
    }
}

/// A scale is never 0, as values are divided by it.
fn at_least_normal(dtype: DType, scale: f64) -> f64 {
    let least = dtype.float().map_or(0.0, |format| format.min_normal);
    dtype.saturate(scale.max(least))
}
