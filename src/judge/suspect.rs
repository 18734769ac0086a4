//! The narrower arithmetic that might be behind a tensor's errors. Their size alone does not prove
//! it, so a suspect is tried on nudged inputs before it is named.

use crate::ops::bound::precision::{Bound, Format, Precision};
use crate::tensor::DType;

/// The most that a nudge moves an input, in roundoffs of the suspected format.
const NUDGE_ROUNDOFFS: f64 = 16.0;
/// A larger nudge would change the errors of a wrong formula too.
const LARGEST_NUDGE: f64 = 0.2;

/// What to try out on a failing tensor whose errors are small.
#[derive(Debug, Clone)]
pub struct Suspicion {
    /// The mildest comes first. There is at least one.
    pub suspects: Vec<Suspect>,
    /// It is a long sum of terms of one sign, which stalls in a narrow accumulator.
    pub may_stall: bool,
}

#[derive(Debug, Clone, Copy)]
pub struct Suspect {
    /// What would let the tensor pass, if anything would.
    pub declaration: Option<Declaration>,
    /// The relative change of the inputs that is a few steps of this arithmetic.
    pub nudge: f64,
    /// Hardware often truncates to this format, rather than rounding.
    pub may_truncate: bool,
    /// It is an accumulator that always truncates, whatever the operands.
    pub truncates_sums: bool,
}

#[derive(Debug, Clone, Copy)]
pub enum Declaration {
    Compute(Format),
    Accumulate(Format),
    Winograd,
    FastTranscendentals,
}

impl Declaration {
    pub(super) fn precision(self) -> Precision {
        let mut precision = Precision::default();
        match self {
            Self::Compute(format) => precision.compute = Some(format),
            Self::Accumulate(format) => precision.accumulate = Some(format),
            Self::Winograd => precision.winograd = true,
            Self::FastTranscendentals => precision.fast_transcendentals = true,
        }
        precision
    }

    fn cause(self) -> String {
        match self {
            Self::Compute(Format::Tf32) => "TF32 rounding".into(),
            Self::Compute(format) => format!("{format} rounding"),
            Self::Accumulate(format) => format!("{format} accumulation"),
            Self::Winograd => "Winograd's rounding".into(),
            Self::FastTranscendentals => "a GPU's approximate transcendentals".into(),
        }
    }

    fn spelled(self) -> String {
        match self {
            Self::Compute(format) => format!("compute: {format}"),
            Self::Accumulate(format) => format!("accumulate: {format}"),
            Self::Winograd => "algorithm: winograd".into(),
            Self::FastTranscendentals => "transcendentals: fast".into(),
        }
    }
}

impl Suspect {
    /// Rounding to this format, where no declaration accounts for the errors.
    pub(super) fn undeclared(format: Format) -> Self {
        Self {
            declaration: None,
            nudge: (NUDGE_ROUNDOFFS * format.unit()).min(LARGEST_NUDGE),
            may_truncate: format == Format::Tf32,
            truncates_sums: format == Format::Fp22,
        }
    }

    pub(super) fn of(declaration: Declaration, bound: &Bound) -> Self {
        let format = match declaration {
            Declaration::Compute(format) | Declaration::Accumulate(format) => format,
            Declaration::Winograd | Declaration::FastTranscendentals => Format::Of(DType::F16),
        };
        let mut suspect = Self::undeclared(format);
        suspect.declaration = Some(declaration);
        if let Declaration::Accumulate(_) = declaration {
            // A running sum is larger than its terms, and so are its steps.
            let length = bound.traits.length as f64;
            let sum_over_term = length.sqrt() + bound.coherence * length;
            let nudge = 4.0 * format.unit() * sum_over_term;
            suspect.nudge = nudge.clamp(suspect.nudge, LARGEST_NUDGE);
        }
        if suspect.truncates_sums {
            // Its operands are float8, which a smaller nudge would not move.
            suspect.nudge = LARGEST_NUDGE;
        }
        suspect
    }

    /// It is a suspect only if a golden that allows for it lets the tensor pass.
    pub fn fast_transcendentals() -> Self {
        Self::of(Declaration::FastTranscendentals, &Bound::default())
    }

    /// What to say if the errors behave as this rounding does.
    pub fn advice(&self) -> Option<String> {
        let declaration = self.declaration?;
        Some(format!(
            "errors are the size of {}, and change with the inputs as rounding does; if that is meant, declare `{}`",
            declaration.cause(),
            declaration.spelled()
        ))
    }

    /// What to say if that could not be shown, for this reason.
    pub fn doubt(&self, why: &str) -> Option<String> {
        let cause = self.declaration?.cause();
        Some(format!(
            "{cause} could make errors of this size, but so could a wrong formula ({why})"
        ))
    }
}
