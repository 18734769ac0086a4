//! Values that can be the cause of a fault, whichever kind of data they come in.

use super::data::{Class, Kind};
use crate::tensor::{Recipe, Tensor};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Special {
    Half,
    Zero,
    Nan,
    Infinite,
    /// NaN and the infinities alike, as they are to an op that only has to keep them out.
    NotFinite,
    Large,
    Small,
}

impl Special {
    /// The narrower ones come first.
    pub const ALL: [Self; 6] = [
        Self::Half,
        Self::Zero,
        Self::Nan,
        Self::Infinite,
        Self::Large,
        Self::Small,
    ];

    /// What is special about the values of this kind of data, if anything is.
    pub fn of(kind: Kind) -> Option<Self> {
        match kind.class() {
            Class::Halves => Some(Self::Half),
            Class::Nan => Some(Self::Nan),
            Class::Infinite => Some(Self::Infinite),
            Class::Large => Some(Self::Large),
            Class::Small => Some(Self::Small),
            Class::Exact if matches!(kind, Kind::Zeros | Kind::AllZero) => Some(Self::Zero),
            Class::Exact | Class::Plain | Class::Sign | Class::Order => None,
        }
    }

    /// The kinds of data that are made to hold such values.
    pub fn kinds(self) -> &'static [Kind] {
        match self {
            Self::Half => &[Kind::Halves],
            Self::Zero => &[Kind::Zeros],
            Self::Nan => &[Kind::Nan],
            Self::Infinite => &[Kind::Inf, Kind::MinusInf],
            Self::NotFinite => &[Kind::Nan, Kind::Inf],
            Self::Large => &[Kind::Scale60, Kind::Huge],
            Self::Small => &[Kind::Tiny],
        }
    }

    fn holds(self, x: f64) -> bool {
        match self {
            Self::Half => x.abs().fract() == 0.5,
            Self::Zero => x == 0.0,
            Self::Nan => x.is_nan(),
            Self::Infinite => x.is_infinite(),
            Self::NotFinite => !x.is_finite(),
            Self::Large => x.abs() > 5.0,
            Self::Small => x != 0.0 && x.abs() < 0.01,
        }
    }

    pub fn is_in(self, tensor: &Tensor) -> bool {
        tensor.dtype.is_float() && tensor.values().iter().any(|&x| self.holds(x))
    }

    /// The tensor's values, with ordinary ones in place of these. Equal values stay equal.
    pub fn removed_from(self, tensor: &Tensor) -> Recipe {
        let ordinary = |&x: &f64| match self {
            _ if !self.holds(x) => x,
            _ if !x.is_finite() => 0.7,
            Self::Half => x + 0.5_f64.copysign(x),
            Self::Large | Self::Small => (0.6 + x.abs().log2().abs().fract()).copysign(x),
            Self::Zero | Self::Nan | Self::Infinite | Self::NotFinite => 0.7,
        };
        let values: Vec<_> = tensor.values().iter().map(ordinary).collect();
        Recipe::of_values(tensor.dtype, &values)
    }
}
