//! What a kernel is declared to do, and the tolerance that a stored bound then gives.

use std::fmt;
use std::ops::Range;

use super::extra::Extra;
use super::lean::Chance;
use super::plane::{self, Line, Plane};
use super::traced::TracedParams;
use super::{Arith, BoundParams, SAFETY};
use crate::tensor::DType;
use crate::tensor::dtype::pow2;

/// The transforms of Winograd's F(4×4, 3×3) magnify rounding errors by up to about this factor.
const WINOGRAD: f64 = 24.0;

/// A format for arithmetic, which need not be one that tensors are stored in.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Format {
    Tf32,
    /// The accumulator of Hopper's and Ada's float8 tensor cores, which has 13 fraction bits.
    Fp22,
    Of(DType),
}

impl Format {
    pub fn parse(text: &str) -> Option<Self> {
        match text.to_ascii_lowercase().as_str() {
            "tf32" | "tensorfloat32" => Some(Self::Tf32),
            "fp22" => Some(Self::Fp22),
            other => DType::parse(other)
                .filter(|dtype| dtype.is_float())
                .map(Self::Of),
        }
    }

    pub fn unit(self) -> f64 {
        match self {
            Self::Tf32 => pow2(-11),
            Self::Fp22 => pow2(-14),
            Self::Of(dtype) => dtype.unit(),
        }
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tf32 => f.write_str("tf32"),
            Self::Fp22 => f.write_str("fp22"),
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
    /// Convolutions are computed by Winograd's tiles.
    pub winograd: bool,
    /// Functions such as tanh are a GPU's approximations. Their room is in the golden, so only a
    /// whole case can declare it.
    pub fast_transcendentals: bool,
}

impl Precision {
    /// These declarations, and those of `base` where these are silent.
    pub fn or(self, base: Self) -> Self {
        Self {
            accumulate: self.accumulate.or(base.accumulate),
            compute: self.compute.or(base.compute),
            flush_to_zero: self.flush_to_zero || base.flush_to_zero,
            reduction: self.reduction.or(base.reduction),
            winograd: self.winograd || base.winograd,
            fast_transcendentals: self.fast_transcendentals || base.fast_transcendentals,
        }
    }

    /// Whether the errors may be other than those of ordinary rounding, in size and in kind.
    pub fn is_coarse(self) -> bool {
        self.unit() > 0.0 || self.winograd || self.fast_transcendentals
    }

    /// The declared roundoff of running sums, or 0.
    pub fn unit_of_sums(self) -> f64 {
        unit_or_zero(self.accumulate)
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
    pub extra: Option<Extra<'a>>,
    /// The results' coherence runs from 0, where their signs are mixed, to 1, where they are all the same.
    pub coherence: f64,
}

/// `tolerance = rounding * |expected| + underflow + model`, where the model's part is
/// `work * W + stored * S + relative * |expected| + floor + extra` for the planes W and S.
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
    /// How far rounding leans in parts of the tensor, if that was measured.
    pub chance: Option<Chance>,
    /// With `chance`: the share of the model's part that all errors may have in common besides.
    pub common: f64,
    /// The tensor is judged by its codes: any that a value within the model's part rounds to.
    pub by_code: bool,
}

/// The working error per unit of an inferred plane, for a reduction of this length.
pub fn inferred_steps(length: usize) -> f64 {
    4.0 + (length as f64).sqrt()
}

impl<'a> Formula<'a> {
    pub fn new(bound: Bound<'a>, dtype: DType, precision: Precision) -> Self {
        let mut formula = match bound.traits.traced {
            Some(traced) => Self::of_trace(bound, traced, dtype, precision),
            None => Self::of_model(bound, dtype, precision),
        };
        let is_of_custom_op = bound.traits.traced.is_some() || bound.traits.inferred;
        if is_of_custom_op && dtype.is_floating_code() {
            formula.by_code = true;
            formula.chance = None;
        }
        formula
    }

    fn of_trace(
        bound: Bound<'a>,
        traced: TracedParams,
        dtype: DType,
        precision: Precision,
    ) -> Self {
        let working = Arith::of(dtype).working;
        let length = bound.traits.length.max(1) as f64;
        let mut formula = Self::of_model(bound, dtype, precision);
        let accumulate = unit_or_zero(precision.accumulate);
        let stated_length = precision.reduction.map_or(length, |terms| terms as f64);
        let longer = (stated_length / length).max(1.0).sqrt();
        let sums = longer * accumulate.max(working.unit) - working.unit;
        let declared = traced.accumulate * sums + traced.compute * unit_or_zero(precision.compute);
        formula.work = 1.0 + declared;
        if precision.winograd {
            formula.work += (WINOGRAD - 1.0) * (traced.working_share + declared);
        }
        if bound.traits.rounds {
            // Tracing does not see the steps that underflow in the working precision.
            formula.underflow += length * working.min_normal;
        }
        formula.typical = traced.typical;
        formula.systematic = traced.typical;
        if precision.is_coarse() {
            formula.typical = traced.typical.max(0.5);
            formula.systematic = formula.typical;
        } else if dtype.is_float() {
            formula.chance = Some(traced.chance);
            // Constants and maths libraries err the same way in every element.
            formula.common = 0.05 + 0.25 * traced.working_share;
        }
        formula
    }

    fn of_model(bound: Bound<'a>, dtype: DType, precision: Precision) -> Self {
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
        if precision.winograd && length > 1 {
            work *= WINOGRAD;
        }
        let rounds = f64::from(traits.rounds);
        let mut underflow = rounds * (storage.spacing(0.0) + (count + 2.0) * working.spacing(0.0));
        if precision.flush_to_zero {
            underflow += storage.min_normal + rounds * count * working.min_normal;
        }
        let independent = traits.independent && !precision.is_coarse() && bound.stored.is_none();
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
            chance: None,
            common: 0.0,
            by_code: false,
        }
    }

    /// Writes the model's part for the elements from `start` on, which is the start of a block.
    #[inline(always)]
    pub fn model(&self, start: usize, expected: &[f64], model: &mut [f64]) {
        plane::combine(self.base(), self.planes(), start, expected, model);
        if let Some(extra) = self.bound.extra {
            extra.add_to(start, model);
        }
    }

    /// The model's part, less any extra room, for `N` whole blocks from the element `start` on.
    #[inline(always)]
    pub fn lines<const N: usize>(&self, start: usize) -> [Line; N] {
        plane::lines(self.base(), self.planes(), start)
    }

    #[inline(always)]
    pub fn has_extra(&self, elements: Range<usize>) -> bool {
        self.bound.extra.is_some_and(|extra| extra.any_in(elements))
    }

    #[inline(always)]
    fn base(&self) -> Line {
        Line {
            slope: self.relative,
            offset: self.floor,
        }
    }

    #[inline(always)]
    fn planes(&self) -> [(Option<Plane<'a>>, f64); 2] {
        [
            (self.bound.work, self.work),
            (self.bound.stored, self.stored),
        ]
    }

    /// Whether an integer may be off by the model's part. Otherwise that only waives, if infinite.
    #[inline(always)]
    pub fn bounds_integers(&self) -> bool {
        self.bound.traits.traced.is_some()
    }

    /// Whether every tolerance is zero.
    #[inline(always)]
    pub fn allows_no_error(&self) -> bool {
        self.is_exact() && self.relative == 0.0 && self.floor == 0.0
    }

    #[inline(always)]
    pub fn is_exact(&self) -> bool {
        let Bound {
            work,
            stored,
            extra,
            ..
        } = self.bound;
        self.underflow == 0.0 && work.is_none() && stored.is_none() && extra.is_none()
    }
}
