//! A description of a tensor's contents, from which any part of it can be made at any time.

use std::sync::Arc;

use rayon::prelude::*;

use super::generate::{self, Stream};
use super::{CHUNK, DType, Tensor, View, numel, shape};
use crate::base::digest::{Checksum, checksum_of_runs};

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

    /// Says why the recipe cannot fill this tensor, if it cannot.
    pub fn check(&self) -> Result<(), String> {
        let dtype = self.dtype;
        match (&self.recipe, dtype.limits()) {
            _ if self.len() == 0 => Ok(()),
            (&Recipe::Range(lo, hi), None) if generate::representable(dtype, lo, hi).is_none() => {
                Err(format!("no {dtype} value lies in [{lo}, {hi})"))
            }
            (&Recipe::Range(lo, hi), Some((least, most))) => {
                let (first, last) = (lo.ceil() as i128, hi.ceil() as i128 - 1);
                match first <= last && least <= first && last <= most {
                    true => Ok(()),
                    false if first > last => Err(format!("no integer lies in [{lo}, {hi})")),
                    false => Err(format!("{dtype} holds {least} to {most}, not [{lo}, {hi})")),
                }
            }
            (Recipe::Data(bytes), _) if !self.broadcast.is_empty() => {
                let view = View {
                    dtype,
                    shape: &self.shape,
                    bytes,
                };
                let mut strides = shape::strides(&self.shape);
                self.broadcast.iter().for_each(|&axis| strides[axis] = 0);
                let first = |i| view.raw(shape::locate(i, &self.shape, &strides), 1);
                match (0..self.len()).all(|i| view.raw(i, 1) == first(i)) {
                    true => Ok(()),
                    false => Err("the values differ along an axis whose stride is 0".into()),
                }
            }
            _ => Ok(()),
        }
    }

    /// The least and greatest value that an element may have, NaN aside.
    pub fn extent(&self) -> Option<(f64, f64)> {
        match self.recipe {
            _ if self.len() == 0 => None,
            Recipe::Range(lo, hi) => {
                generate::representable(self.dtype, lo, hi).or(Some((lo.ceil(), hi.ceil() - 1.0)))
            }
            Recipe::Normal(mean, std) => Some((mean - 7.0 * std, mean + 7.0 * std)),
            Recipe::Constant(value) => Some((value, value)),
            Recipe::Data(ref bytes) => {
                let values = View {
                    dtype: self.dtype,
                    shape: &self.shape,
                    bytes,
                }
                .to_values();
                let each = values.into_iter().filter(|x| !x.is_nan()).map(|x| (x, x));
                each.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)))
            }
        }
    }

    /// The checksum of the row-major elements, made without holding them all.
    pub fn checksum(&self) -> String {
        if self.broadcast.is_empty() {
            let size = self.dtype.size();
            let fill = |offset, run: &mut [u8]| self.fill_plain(offset / size, run);
            return checksum_of_runs(self.len() * size, fill);
        }
        let (mut sum, step) = (Checksum::default(), 1 << 22);
        let mut bytes = vec![0; self.len().min(step) * self.dtype.size()];
        for start in (0..self.len()).step_by(step) {
            let part = &mut bytes[..step.min(self.len() - start) * self.dtype.size()];
            self.fill(start, part);
            sum.update(part);
        }
        sum.finish()
    }

    /// Writes the elements from row-major index `start` on.
    pub fn fill(&self, start: usize, out: &mut [u8]) {
        let size = self.dtype.size();
        if self.broadcast.is_empty() || matches!(self.recipe, Recipe::Data(_)) {
            let chunks = out.par_chunks_mut(CHUNK * size).enumerate();
            return chunks.for_each(|(i, bytes)| self.fill_plain(start + i * CHUNK, bytes));
        }
        let mut distinct = Self {
            broadcast: Vec::new(),
            ..self.clone()
        };
        self.broadcast
            .iter()
            .for_each(|&axis| distinct.shape[axis] = 1);
        let strides = shape::broadcast_strides(&distinct.shape, &self.shape);
        let distinct = distinct.tensor();
        let distinct = distinct.view();
        out.par_chunks_mut(size)
            .with_min_len(CHUNK)
            .enumerate()
            .for_each(|(i, bytes)| {
                bytes.copy_from_slice(
                    distinct.raw(shape::locate(start + i, &self.shape, &strides), 1),
                );
            });
    }

    /// [`Self::fill`] on this thread alone, for a tensor with no broadcast axis.
    pub fn fill_plain(&self, start: usize, out: &mut [u8]) {
        let (stream, dtype, size) = (self.stream, self.dtype, self.dtype.size());
        match self.recipe {
            Recipe::Range(lo, hi) => generate::uniform(stream, dtype, (lo, hi), start, out),
            Recipe::Normal(mean, std) => generate::normal(stream, dtype, (mean, std), start, out),
            Recipe::Constant(value) => {
                let mut pattern = [0; 512];
                dtype.encode(&[value; 512], &mut pattern);
                out.chunks_mut(512)
                    .for_each(|run| run.copy_from_slice(&pattern[..run.len()]));
            }
            Recipe::Data(ref bytes) => out.copy_from_slice(&bytes[start * size..][..out.len()]),
        }
    }

    /// A run of elements from `start` on, under a shape of its own.
    pub fn part(&self, start: usize, shape: &[usize]) -> Tensor {
        let mut tensor = Tensor::zeros(self.dtype, shape);
        self.fill(start, tensor.bytes_mut());
        tensor
    }

    pub fn tensor(&self) -> Tensor {
        self.part(0, &self.shape)
    }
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
        let (range, normal) = (Recipe::Range(-5.0, 5.0), Recipe::Normal(1.0, 2.0));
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
                let (whole, part) = (source.tensor(), source.part(70_001, &[99_999]));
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
