//! What a kernel is declared to do, and the tolerance that a stored bound then gives.

use std::fmt;

use super::plane::{self, Line, Plane};
use super::{Arith, BoundParams, SAFETY};
use crate::tensor::DType;
use crate::tensor::dtype::pow2;

/// A format for arithmetic, which need not be one that tensors are stored in.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Format {
    Tf32,
    Of(DType),
}

impl Format {
    pub fn parse(text: &str) -> Option<Self> {
        match text.to_ascii_lowercase().as_str() {
            "tf32" | "tensorfloat32" => Some(Self::Tf32),
            other => DType::parse(other)
                .filter(|dtype| dtype.is_float())
                .map(Self::Of),
        }
    }

    pub fn unit(self) -> f64 {
        match self {
            Self::Tf32 => pow2(-11),
            Self::Of(dtype) => dtype.unit(),
        }
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tf32 => f.write_str("tf32"),
            Self::Of(dtype) => dtype.fmt(f),
        }
    }
}

/// Departures from float32 arithmetic (float64 in a float64 case) that a spec accepts.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Precision {
    /// The format of running sums.
    pub accumulate: Option<Format>,
    /// The format of operands and of intermediate results other than sums.
    pub compute: Option<Format>,
    /// Subnormal results may come out as zero.
    pub flush_to_zero: bool,
    /// The length of the reduction behind a tensor of a custom op.
    pub reduction: Option<usize>,
}

impl Precision {
    /// These declarations, and those of `base` where these are silent.
    pub fn or(self, base: Self) -> Self {
        Self {
            accumulate: self.accumulate.or(base.accumulate),
            compute: self.compute.or(base.compute),
            flush_to_zero: self.flush_to_zero || base.flush_to_zero,
            reduction: self.reduction.or(base.reduction),
        }
    }

    /// The coarsest declared roundoff, or 0.
    pub fn unit(self) -> f64 {
        unit_or_zero(self.accumulate).max(unit_or_zero(self.compute))
    }
}

fn unit_or_zero(format: Option<Format>) -> f64 {
    format.map_or(0.0, Format::unit)
}

/// A golden tensor's bound.
#[derive(Debug, Clone, Copy, Default)]
pub struct Bound<'a> {
    pub traits: BoundParams,
    pub work: Option<Plane<'a>>,
    pub stored: Option<Plane<'a>>,
    /// The results' coherence runs from 0, where their signs are mixed, to 1, where they are all the same.
    pub coherence: f64,
}

/// `tolerance = rounding * |expected| + underflow + model`, where the model's part is
/// `work * W + stored * S + relative * |expected| + floor` for the planes W and S.
#[derive(Debug, Clone, Copy)]
pub struct Formula<'a> {
    bound: Bound<'a>,
    /// The last rounding, to the tensor's dtype. It is 0 for a tensor that is copied.
    pub rounding: f64,
    pub underflow: f64,
    work: f64,
    stored: f64,
    relative: f64,
    floor: f64,
    /// The root mean square that errors may have, as a share of the model's part.
    pub typical: f64,
    /// The share of the model's part by which errors may all lean one way.
    pub systematic: f64,
}

/// The working error per unit of an inferred plane, for a reduction of this length.
pub fn inferred_steps(length: usize) -> f64 {
    4.0 + (length as f64).sqrt()
}

impl<'a> Formula<'a> {
    pub fn new(bound: Bound<'a>, dtype: DType, precision: Precision) -> Self {
        let Arith { storage, working } = Arith::of(dtype);
        let traits = bound.traits;
        let mut length = traits.length.max(1);
        let mut steps = 1.0;
        let mut growth = traits.growth;
        if traits.inferred {
            let guessed = length;
            length = precision.reduction.unwrap_or(guessed).max(1);
            steps = inferred_steps(length);
            growth = growth * length as f64 / guessed as f64;
        }
        let count = length as f64;
        let accumulate = if length > 1 {
            unit_or_zero(precision.accumulate)
        } else {
            0.0
        };
        let compute = unit_or_zero(precision.compute);

        let unit = SAFETY * working.unit.max(accumulate);
        let mut work = unit * steps;
        let mut relative = unit * growth;
        if accumulate > working.unit {
            // In a narrow accumulator, terms of one sign soon stop registering.
            relative += 0.5 * count * accumulate * bound.coherence * bound.coherence;
        }
        let is_computed = traits.rounds || bound.work.is_some();
        if compute > working.unit && is_computed {
            work += compute * traits.operands.unwrap_or(1.0);
            relative += 4.0 * compute;
        }
        let rounds = f64::from(traits.rounds);
        let mut underflow = rounds * (storage.spacing(0.0) + (count + 2.0) * working.spacing(0.0));
        if precision.flush_to_zero {
            underflow += storage.min_normal + rounds * count * working.min_normal;
        }
        let independent = traits.independent && precision.unit() == 0.0 && bound.stored.is_none();
        Self {
            bound,
            rounding: rounds * 2.0 * storage.unit,
            underflow,
            work,
            stored: SAFETY * storage.unit,
            relative,
            floor: SAFETY * working.unit.max(compute) * traits.floor,
            typical: if independent { 0.2 } else { 0.5 },
            systematic: if independent { 0.1 } else { 0.5 },
        }
    }

    /// Writes the model's part for the elements from `start` on, which is the start of a block.
    #[inline(always)]
    pub fn model(&self, start: usize, expected: &[f64], model: &mut [f64]) {
        let planes = [
            (self.bound.work, self.work),
            (self.bound.stored, self.stored),
        ];
        let base = Line {
            slope: self.relative,
            offset: self.floor,
        };
        plane::combine(base, planes, start, expected, model);
    }

    pub fn is_exact(&self) -> bool {
        self.underflow == 0.0 && self.bound.work.is_none() && self.bound.stored.is_none()
    }
}
