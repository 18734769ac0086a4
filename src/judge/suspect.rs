//! The narrower arithmetic that might be behind a tensor's errors. Their size alone does not prove
//! it, so a suspect is tried on nudged inputs before it is named.

use crate::ops::bound::precision::{Bound, Format, Precision};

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
}

#[derive(Debug, Clone, Copy)]
pub enum Declaration {
    Compute(Format),
    Accumulate(Format),
}

impl Declaration {
    pub(super) fn precision(self) -> Precision {
        let mut precision = Precision::default();
        match self {
            Self::Compute(format) => precision.compute = Some(format),
            Self::Accumulate(format) => precision.accumulate = Some(format),
        }
        precision
    }

    fn cause(self) -> String {
        match self {
            Self::Compute(Format::Tf32) => "TF32 rounding".into(),
            Self::Compute(format) => format!("{format} rounding"),
            Self::Accumulate(format) => format!("{format} accumulation"),
        }
    }

    fn spelled(self) -> String {
        match self {
            Self::Compute(format) => format!("compute: {format}"),
            Self::Accumulate(format) => format!("accumulate: {format}"),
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
        }
    }

    pub(super) fn of(declaration: Declaration, bound: &Bound) -> Self {
        let (Declaration::Compute(format) | Declaration::Accumulate(format)) = declaration;
        let mut suspect = Self::undeclared(format);
        suspect.declaration = Some(declaration);
        if let Declaration::Accumulate(_) = declaration {
            // A running sum is larger than its terms, and so are its steps.
            let length = bound.traits.length as f64;
            let sum_over_term = length.sqrt() + bound.coherence * length;
            let nudge = 4.0 * format.unit() * sum_over_term;
            suspect.nudge = nudge.clamp(suspect.nudge, LARGEST_NUDGE);
        }
        suspect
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
