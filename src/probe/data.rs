//! The kinds of data that a probe fills an input with.

use crate::ops::bound::Arith;
use crate::ops::draw::{Data, Slot};
use crate::tensor::generate::{self, Stream};
use crate::tensor::{DType, Recipe, Source, numel, shape};

/// Kinds of one class tend to fail for one reason.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Class {
    Plain,
    Sign,
    Large,
    Small,
    Order,
    Exact,
    Halves,
    Nan,
    Infinite,
}

impl Class {
    pub fn is_finite(self) -> bool {
        !matches!(self, Self::Nan | Self::Infinite)
    }
}

/// Declares [`Kind`] from a table, so that no kind can lack a name, a class or a phrase.
macro_rules! kinds {
    ($($kind:ident: $name:literal, $class:ident, $phrase:literal;)*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum Kind {
            $($kind),*
        }

        impl Kind {
            /// Within a class, the milder kinds come first.
            const ALL: &[Self] = &[$(Self::$kind),*];

            /// The name that a spec's `probe:` uses.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$kind => $name),*
                }
            }

            pub fn class(self) -> Class {
                match self {
                    $(Self::$kind => Class::$class),*
                }
            }

            /// How a fault's trigger describes the kind.
            pub fn phrase(self) -> &'static str {
                match self {
                    $(Self::$kind => $phrase),*
                }
            }
        }
    };
}

kinds! {
    Normal: "normal", Plain, "ordinary values";
    Uniform: "uniform", Plain, "ordinary values";
    Positive: "positive", Sign, "values that are all positive";
    Negative: "negative", Sign, "values that are all negative";
    Mean10: "mean_10", Large, "a mean of 10 or more";
    Mean100: "mean_100", Large, "a mean of 100 or more";
    Mean3000: "mean_3000", Large, "a mean in the thousands";
    MeanMinus100: "mean_minus_100", Large, "a mean of -100 or less";
    Scale8: "scale_8", Large, "values past 10";
    Scale60: "scale_60", Large, "values around 100";
    Scale5000: "scale_5000", Large, "values in the thousands";
    Huge: "huge", Large, "values near the top of the range";
    Wide: "wide", Large, "values of very different sizes";
    Small: "small", Small, "values around 0.001";
    Tiny: "tiny", Small, "tiny values";
    Rising: "rising", Order, "values that keep rising";
    Tied: "tied", Exact, "small whole numbers, which tie";
    Halves: "halves", Halves, "inputs that end in .5";
    Constant: "constant", Exact, "values that are all equal";
    Zeros: "zeros", Exact, "exact zeros";
    AllZero: "all_zero", Exact, "all zeros";
    Edges: "edges", Exact, "values at the ends of their range";
    Nan: "nan", Nan, "a NaN";
    Inf: "inf", Infinite, "+inf";
    MinusInf: "minus_inf", Infinite, "-inf";
    Masked: "masked", Infinite, "a leading run of -inf";
    AllMinusInf: "all_minus_inf", Infinite, "nothing but -inf";
}

impl Kind {
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|kind| kind.name() == name)
    }

    /// Roughly the largest magnitude in the data, for the kinds that do not adapt to a slot's limit.
    fn peak(self) -> f64 {
        match self {
            Self::Mean10 | Self::Scale8 => 10.0,
            Self::Mean100 | Self::MeanMinus100 | Self::Scale60 => 100.0,
            Self::Mean3000 | Self::Scale5000 => 5000.0,
            _ => 0.0,
        }
    }

    /// Whether a kernel of any op may turn the kind down.
    pub fn is_optional(self) -> bool {
        matches!(self, Self::MeanMinus100 | Self::Halves)
    }

    fn needs_range(self) -> bool {
        matches!(self, Self::Uniform | Self::Edges)
    }
}

/// The kinds that suit a slot, plainest first. A slot whose op dictates its data has none.
pub fn kinds(slot: &Slot, dtype: DType) -> Vec<Kind> {
    use Kind::{AllZero, Constant, Edges, Huge, Negative, Normal, Positive, Tied, Uniform};
    match slot.data {
        Data::Fixed(_) | Data::Values(_) => Vec::new(),
        Data::Within(..) if dtype.is_float() => vec![Uniform, Edges],
        Data::Within(..) => vec![Uniform, Constant],
        Data::Mild | Data::Wild if dtype == DType::Bool => vec![Uniform, Constant, AllZero],
        Data::Mild if dtype.is_float() => vec![Normal, Positive, Tied],
        Data::Mild => vec![Uniform, Positive],
        Data::Wild if dtype.is_float() => {
            let suits = |kind: &Kind| !kind.needs_range() && kind.peak() <= slot.limit;
            Kind::ALL.iter().copied().filter(suits).collect()
        }
        Data::Wild => vec![Uniform, Positive, Negative, Constant, AllZero, Huge],
    }
}

/// Adds NaN and the infinities to the kinds of a custom op's input, as far as it has random floats.
pub fn add_non_finite(slot: &Slot, dtype: DType, kinds: &mut Vec<Kind>) {
    match slot.data {
        _ if !dtype.is_float() => {}
        Data::Mild => kinds.extend([Kind::Nan, Kind::Inf, Kind::MinusInf]),
        // Results that depend on -inf are judged, and a spec's own values do not allow for it.
        Data::Fixed(Recipe::Range(..) | Recipe::Normal(..)) => {
            kinds.extend([Kind::Normal, Kind::Nan, Kind::Inf]);
        }
        _ => {}
    }
}

const STANDARD_NORMAL: Recipe = Recipe::Normal(0.0, 1.0);

/// The input that a recipe has to fill.
pub struct Target<'a> {
    pub slot: &'a Slot,
    pub dtype: DType,
    pub seed: u64,
    /// The axes along which the values have to repeat, as the layout broadcasts them.
    pub repeats: &'a [usize],
}

/// What a pattern knows of the element that it is to give a value.
struct Element {
    /// Its value in the recipe that the pattern starts from.
    base: f64,
    /// A second random number, uniform from 0 to 1.
    chance: f64,
    /// Its index among the elements that are not repeats.
    index: usize,
    /// The number of elements that are not repeats.
    count: usize,
    /// How far along the longest axis it is, up to 1.
    along: f64,
}

impl Target<'_> {
    /// `None` stands for the input's usual recipe.
    pub fn recipe(&self, kind: Kind) -> Option<Recipe> {
        match &self.slot.data {
            Data::Fixed(recipe) => Some(match kind {
                Kind::Nan => self.sprinkled(recipe.clone(), f64::NAN),
                Kind::Inf => self.sprinkled(recipe.clone(), f64::INFINITY),
                _ => recipe.clone(),
            }),
            Data::Values(values) => Some(Recipe::of_values(self.dtype, values)),
            &Data::Within(low, high) => Some(self.within(kind, low, high)),
            Data::Wild | Data::Mild => match self.dtype.limits() {
                Some((least, most)) => self.integers(kind, least as f64, most as f64),
                None => Some(self.floats(kind)),
            },
        }
    }

    fn within(&self, kind: Kind, low: f64, high: f64) -> Recipe {
        let ends = generate::representable(self.dtype, low, high);
        let (first, last) = ends.unwrap_or((low, high - 1.0));
        let uniform = Recipe::Range(low, high);
        match kind {
            Kind::Constant => Recipe::Range(last, high),
            Kind::Edges => self.pattern_over(uniform, |element| match element.chance {
                ..0.25 => first,
                ..0.5 => last,
                _ => element.base,
            }),
            _ => uniform,
        }
    }

    /// A spec may pin a kind that only floats have. Integers then get their usual recipe.
    fn integers(&self, kind: Kind, least: f64, most: f64) -> Option<Recipe> {
        let top = most.min(1e9).min(self.slot.limit);
        let constant = most.min(3.0);
        match kind {
            Kind::Positive => Some(Recipe::Range(1.0, 10.0)),
            Kind::Negative if least < 0.0 => Some(Recipe::Range(-10.0, 0.0)),
            Kind::Constant => Some(Recipe::Range(constant, constant + 1.0)),
            Kind::AllZero => Some(Recipe::Range(0.0, 1.0)),
            Kind::Huge => Some(Recipe::Range(least.max(-top), top)),
            _ => None,
        }
    }

    fn floats(&self, kind: Kind) -> Recipe {
        let format = Arith::of(self.dtype).storage;
        let top = self.slot.limit.min(0.5 * format.max);
        // The spread has to stay above the spacing of the dtype, or every value is the same.
        let around = |mean: f64| Recipe::Normal(mean, format.spacing(mean).max(1.0));
        match kind {
            Kind::Normal | Kind::Uniform | Kind::Edges => STANDARD_NORMAL,
            Kind::Positive => Recipe::Range(0.0, 1.0),
            Kind::Negative => Recipe::Range(-3.0, -0.5),
            Kind::Mean10 => around(10.0),
            Kind::Mean100 => around(100.0),
            Kind::Mean3000 => around(3000.0),
            Kind::MeanMinus100 => around(-100.0),
            Kind::Scale8 => Recipe::Normal(0.0, 8.0),
            Kind::Scale60 => Recipe::Range(-120.0, 120.0),
            Kind::Scale5000 => Recipe::Range(-5000.0, 5000.0),
            Kind::Huge => Recipe::Range(-top, top),
            Kind::Wide => self.pattern(|element| {
                let scale = libm::exp2(24.0 * element.chance - 16.0);
                (element.base * scale).clamp(-top, top)
            }),
            Kind::Small => Recipe::Normal(0.0, 1e-3),
            Kind::Tiny => Recipe::Normal(0.0, (4.0 * format.min_normal).max(1e-12)),
            Kind::Rising => {
                self.pattern(|element| 0.25 * element.base + 16.0 * element.along - 8.0)
            }
            // Adding zero turns -0 into 0.
            Kind::Tied => self.pattern(|element| (1.5 * element.base).round() + 0.0),
            Kind::Halves => self.pattern(|element| (element.index % 13) as f64 - 2.5),
            Kind::Constant => Recipe::Normal(0.7, 0.0),
            Kind::Zeros => self.replaced(0.0, |element| element.chance < 0.5),
            Kind::AllZero => Recipe::Normal(0.0, 0.0),
            Kind::Nan => self.sprinkled(STANDARD_NORMAL, f64::NAN),
            Kind::Inf => self.sprinkled(STANDARD_NORMAL, f64::INFINITY),
            Kind::MinusInf => self.sprinkled(STANDARD_NORMAL, f64::NEG_INFINITY),
            Kind::Masked => self.replaced(f64::NEG_INFINITY, |element| element.along < 0.9),
            Kind::AllMinusInf => self.pattern(|_| f64::NEG_INFINITY),
        }
    }

    /// One element is certain to be `special`. Few others are, so that most results stay finite.
    fn sprinkled(&self, base: Recipe, special: f64) -> Recipe {
        let few = (2.0 / numel(&self.slot.shape).max(1) as f64).clamp(0.002, 0.3);
        let certain = self.chances().fraction(usize::MAX);
        self.pattern_over(base, |element| {
            let span = element.index as f64..(element.index + 1) as f64;
            if span.contains(&(certain * element.count as f64)) || element.chance < 0.25 * few {
                special
            } else {
                element.base
            }
        })
    }

    /// Normal data, with `value` in place of some elements.
    fn replaced(&self, value: f64, is_replaced: impl Fn(&Element) -> bool) -> Recipe {
        self.pattern(|element| {
            if is_replaced(element) {
                value
            } else {
                element.base
            }
        })
    }

    fn pattern(&self, value_of: impl Fn(&Element) -> f64) -> Recipe {
        self.pattern_over(STANDARD_NORMAL, value_of)
    }

    /// Makes the data element by element, starting from the values of `base`.
    fn pattern_over(&self, base: Recipe, value_of: impl Fn(&Element) -> f64) -> Recipe {
        let full = &self.slot.shape;
        let mut distinct = full.clone();
        for &axis in self.repeats {
            distinct[axis] = 1;
        }
        let source = Source {
            dtype: self.dtype,
            shape: distinct.clone(),
            recipe: base,
            stream: Stream::new(self.seed, &self.slot.name),
            broadcast: Vec::new(),
        };
        let base = source.tensor().view().to_values();
        let chances = self.chances();
        let longest = (0..distinct.len()).max_by_key(|&axis| distinct[axis]);
        let longest_size = longest.map_or(1, |axis| distinct[axis]);
        let longest_stride = longest.map_or(1, |axis| shape::strides(&distinct)[axis]);
        let strides = shape::broadcast_strides(&distinct, full);
        let value_at = |position: usize| {
            let index = if self.repeats.is_empty() {
                position
            } else {
                shape::locate(position, full, &strides)
            };
            value_of(&Element {
                base: base[index],
                chance: chances.fraction(index),
                index,
                count: base.len(),
                along: (index / longest_stride % longest_size + 1) as f64 / longest_size as f64,
            })
        };
        let values: Vec<_> = (0..numel(full)).map(value_at).collect();
        Recipe::of_values(self.dtype, &values)
    }

    fn chances(&self) -> Stream {
        Stream::new(self.seed, &format!("<pattern> {}", self.slot.name))
    }
}
