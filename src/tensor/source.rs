//! A description of a tensor's contents, from which any part of it can be made at any time.

use std::sync::Arc;

use rayon::prelude::*;

use super::generate::{self, Normal, Stream};
use super::{CHUNK, DType, Tensor, View, numel, shape};
use crate::base::digest::{Checksum, checksum_of_runs};

/// The number of elements of a broadcast tensor that its checksum takes in at a time.
const CHECKSUM_RUN: usize = 1 << 22;

/// How a tensor's values are made.
#[derive(Debug, Clone, PartialEq)]
pub enum Recipe {
    /// Uniform, with the upper end excluded.
    Range(f64, f64),
    /// Mean and standard deviation.
    Normal(f64, f64),
    Constant(f64),
    /// Every element, row-major, already in the tensor's dtype.
    Data(Arc<[u8]>),
}

impl Recipe {
    pub fn of_values(dtype: DType, values: &[f64]) -> Self {
        let mut bytes = vec![0; values.len() * dtype.size()];
        dtype.encode(values, &mut bytes);
        Self::Data(bytes.into())
    }
}

/// Why a recipe cannot fill a tensor.
#[derive(Debug, thiserror::Error)]
pub enum RecipeError {
    #[error("no {dtype} value lies in [{lo}, {hi})")]
    NoFloat { dtype: DType, lo: f64, hi: f64 },
    #[error("no integer lies in [{lo}, {hi})")]
    NoInteger { lo: f64, hi: f64 },
    #[error("{dtype} holds {least} to {most}, not [{lo}, {hi})")]
    BeyondLimits {
        dtype: DType,
        least: i128,
        most: i128,
        lo: f64,
        hi: f64,
    },
    #[error("the values differ along an axis whose stride is 0")]
    NotRepeated,
}

#[derive(Debug, Clone)]
pub struct Source {
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub recipe: Recipe,
    pub stream: Stream,
    /// Axes along which the values repeat, because their stride is zero.
    pub broadcast: Vec<usize>,
}

impl Source {
    pub fn len(&self) -> usize {
        numel(&self.shape)
    }

    /// Checks that the recipe can fill this tensor.
    pub fn check(&self) -> Result<(), RecipeError> {
        if self.len() == 0 {
            return Ok(());
        }
        match &self.recipe {
            &Recipe::Range(lo, hi) => check_range(self.dtype, lo, hi),
            Recipe::Data(bytes) => self.check_repeats(bytes),
            Recipe::Normal(..) | Recipe::Constant(_) => Ok(()),
        }
    }

    /// Elements that share their memory must have the same value.
    fn check_repeats(&self, bytes: &[u8]) -> Result<(), RecipeError> {
        if self.broadcast.is_empty() {
            return Ok(());
        }
        let view = self.view(bytes);
        let mut strides = shape::strides(&self.shape);
        for &axis in &self.broadcast {
            strides[axis] = 0;
        }
        for index in 0..self.len() {
            let first = shape::locate(index, &self.shape, &strides);
            if view.raw(index, 1) != view.raw(first, 1) {
                return Err(RecipeError::NotRepeated);
            }
        }
        Ok(())
    }

    fn view<'a>(&'a self, bytes: &'a [u8]) -> View<'a> {
        View {
            dtype: self.dtype,
            shape: &self.shape,
            bytes,
        }
    }

    /// The least and greatest value that an element may have, NaN aside.
    pub fn extent(&self) -> Option<(f64, f64)> {
        if self.len() == 0 {
            return None;
        }
        match self.recipe {
            Recipe::Range(lo, hi) => {
                let of_integers = (lo.ceil(), hi.ceil() - 1.0);
                Some(generate::representable(self.dtype, lo, hi).unwrap_or(of_integers))
            }
            // The generator's radius has 33 bits, so it stays below 7.
            Recipe::Normal(mean, std) => Some((mean - 7.0 * std, mean + 7.0 * std)),
            Recipe::Constant(value) => Some((value, value)),
            Recipe::Data(ref bytes) => {
                let values = self.view(bytes).to_values();
                let numbers = values.into_iter().filter(|x| !x.is_nan());
                numbers
                    .map(|x| (x, x))
                    .reduce(|(least, greatest), (x, _)| (least.min(x), greatest.max(x)))
            }
        }
    }

    /// The checksum of the row-major elements, made without holding them all.
    pub fn checksum(&self) -> String {
        let size = self.dtype.size();
        let len = self.len();
        if self.broadcast.is_empty() {
            let fill = |offset, run: &mut [u8]| self.fill_plain(offset / size, run);
            return checksum_of_runs(len * size, fill);
        }
        let mut sum = Checksum::default();
        let mut bytes = vec![0; len.min(CHECKSUM_RUN) * size];
        for start in (0..len).step_by(CHECKSUM_RUN) {
            let count = CHECKSUM_RUN.min(len - start);
            let run = &mut bytes[..count * size];
            self.fill(start, run);
            sum.update(run);
        }
        sum.finish()
    }

    /// Writes the elements from row-major index `start` on.
    pub fn fill(&self, start: usize, out: &mut [u8]) {
        // Given data already repeats along the broadcast axes.
        if self.broadcast.is_empty() || matches!(self.recipe, Recipe::Data(_)) {
            out.par_chunks_mut(CHUNK * self.dtype.size())
                .enumerate()
                .for_each(|(i, bytes)| self.fill_plain(start + i * CHUNK, bytes));
        } else {
            self.fill_broadcast(start, out);
        }
    }

    /// Makes the distinct elements, and repeats them along the broadcast axes.
    fn fill_broadcast(&self, start: usize, out: &mut [u8]) {
        let mut distinct = Self {
            broadcast: Vec::new(),
            ..self.clone()
        };
        for &axis in &self.broadcast {
            distinct.shape[axis] = 1;
        }
        let strides = shape::broadcast_strides(&distinct.shape, &self.shape);
        let distinct = distinct.tensor();
        let distinct = distinct.view();
        out.par_chunks_mut(self.dtype.size())
            .with_min_len(CHUNK)
            .enumerate()
            .for_each(|(i, bytes)| {
                let index = shape::locate(start + i, &self.shape, &strides);
                bytes.copy_from_slice(distinct.raw(index, 1));
            });
    }

    /// Does what [`Self::fill`] does on this thread alone, for a tensor with no broadcast axis.
    pub fn fill_plain(&self, start: usize, out: &mut [u8]) {
        let dtype = self.dtype;
        match self.recipe {
            Recipe::Range(lo, hi) => generate::uniform(self.stream, dtype, lo..hi, start, out),
            Recipe::Normal(mean, std) => {
                generate::normal(self.stream, dtype, Normal { mean, std }, start, out);
            }
            Recipe::Constant(value) => {
                let mut pattern = [0; 512];
                dtype.encode(&[value; 512], &mut pattern);
                for run in out.chunks_mut(pattern.len()) {
                    run.copy_from_slice(&pattern[..run.len()]);
                }
            }
            Recipe::Data(ref bytes) => {
                out.copy_from_slice(&bytes[start * dtype.size()..][..out.len()]);
            }
        }
    }

    /// A tensor of `shape` that holds the elements from `start` on.
    pub fn part(&self, start: usize, shape: &[usize]) -> Tensor {
        let mut tensor = Tensor::zeros(self.dtype, shape);
        self.fill(start, tensor.bytes_mut());
        tensor
    }

    pub fn tensor(&self) -> Tensor {
        self.part(0, &self.shape)
    }
}

/// Checks that `dtype` has a value in [lo, hi). An integer type must hold all of the range.
fn check_range(dtype: DType, lo: f64, hi: f64) -> Result<(), RecipeError> {
    let Some((least, most)) = dtype.limits() else {
        return match generate::representable(dtype, lo, hi) {
            Some(_) => Ok(()),
            None => Err(RecipeError::NoFloat { dtype, lo, hi }),
        };
    };
    let first = lo.ceil() as i128;
    let last = hi.ceil() as i128 - 1;
    if first > last {
        return Err(RecipeError::NoInteger { lo, hi });
    }
    if first < least || last > most {
        return Err(RecipeError::BeyondLimits {
            dtype,
            least,
            most,
            lo,
            hi,
        });
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::digest;

    fn source(dtype: DType, recipe: Recipe, len: usize) -> Source {
        let stream = Stream::new(0, "input");
        Source {
            dtype,
            shape: vec![len],
            recipe,
            stream,
            broadcast: Vec::new(),
        }
    }

    /// Users' stores depend on these bits. A change here is a break, never a fix.
    #[test]
    fn known_answers() {
        let range = Recipe::Range(-5.0, 5.0);
        let normal = Recipe::Normal(1.0, 2.0);
        let dtypes = [
            DType::F64,
            DType::F32,
            DType::F16,
            DType::BF16,
            DType::F8E4M3,
            DType::I32,
        ];
        let digests = dtypes.map(|dtype| {
            let hash = |recipe: &Recipe| {
                digest::sha256(source(dtype, recipe.clone(), 100_001).tensor().bytes())
            };
            format!("{dtype} {:.16} {:.16}", hash(&range), hash(&normal))
        });
        let known = [
            "float64 2ba6dfcceb8d9ee0 9d18c5504a79df92",
            "float32 70c5326966042de3 ce195ceb15404315",
            "float16 b3361a2614346b7a 77a90bbde2a42f8e",
            "bfloat16 a1912fd8bfa3a80a ce42001896d85c17",
            "float8_e4m3fn 11cfae64a1516686 733e03e62728d4d0",
            "int32 27e38e5edf0b8e81 0c53279d01db4793",
        ];
        assert_eq!(digests, known);
    }

    #[test]
    fn a_part_equals_the_same_run_of_the_whole() {
        for recipe in [Recipe::Range(0.0, 1.0), Recipe::Normal(0.0, 1.0)] {
            for dtype in [DType::F64, DType::F32, DType::F16] {
                let source = source(dtype, recipe.clone(), 200_000);
                let whole = source.tensor();
                let part = source.part(70_001, &[99_999]);
                assert_eq!(part.bytes(), whole.view().raw(70_001, 99_999));
            }
        }
    }

    #[test]
    fn a_range_excludes_its_upper_end_after_rounding() {
        for dtype in [
            DType::F32,
            DType::F16,
            DType::BF16,
            DType::F8E5M2,
            DType::I8,
        ] {
            let tensor = source(dtype, Recipe::Range(0.1, 100.0), 100_000).tensor();
            assert!(
                tensor.values().iter().all(|x| (0.1..100.0).contains(x)),
                "{dtype}"
            );
        }
    }

    #[test]
    fn normal_values_have_normal_moments() {
        let tensor = source(DType::F64, Recipe::Normal(0.0, 1.0), 1_000_000).tensor();
        let values = tensor.values();
        for (power, expected, slack) in [(1, 0.0, 0.004), (2, 1.0, 0.006), (4, 3.0, 0.04)] {
            let moment = values.iter().map(|x| x.powi(power)).sum::<f64>() / 1e6;
            assert!(
                (moment - expected).abs() < slack,
                "moment {power} is {moment}"
            );
        }
        let neighbours = values.windows(2).map(|pair| pair[0] * pair[1]).sum::<f64>() / 1e6;
        assert!(
            neighbours.abs() < 0.004,
            "neighbours correlate: {neighbours}"
        );
    }

    /// The figure in `docs/performance.md`: `cargo xtask test throughput -- --ignored --nocapture`.
    #[test]
    #[ignore = "a measurement, which depends on the machine"]
    fn throughput() {
        let source = source(DType::F32, Recipe::Range(0.0, 1.0), 1 << 26);
        let mut bytes = vec![1_u8; 1 << 28];
        let clock = std::time::Instant::now();
        source.fill_plain(0, &mut bytes);
        let rate = bytes.len() as f64 / clock.elapsed().as_secs_f64() / 1e9;
        println!("uniform float32: {rate:.1} GB/s on one core");
        assert!(rate >= 2.0);
    }
}
