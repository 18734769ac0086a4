//! The kinds of data that a probe fills an input with.

use crate::ops::draw::{Data, Slot};
use crate::tensor::generate::{self, Stream};
use crate::tensor::{DType, Recipe, Source, numel, shape};

/// One kind. Those of a class stand in order of harshness, and tend to fail for one reason.
pub struct Kind {
    pub name: &'static str,
    pub class: &'static str,
    /// What a trigger calls it.
    pub phrase: &'static str,
}

const fn kind(name: &'static str, class: &'static str, phrase: &'static str) -> Kind {
    Kind {
        name,
        class,
        phrase,
    }
}

pub const KINDS: &[Kind] = &[
    kind("normal", "plain", "ordinary values"),
    kind("uniform", "plain", "ordinary values"),
    kind("positive", "sign", "values that are all positive"),
    kind("negative", "sign", "values that are all negative"),
    kind("mean_10", "size", "a mean of 10 or more"),
    kind("mean_100", "size", "a mean of 100 or more"),
    kind("mean_3000", "size", "a mean in the thousands"),
    kind("scale_8", "size", "values past 10"),
    kind("scale_60", "size", "values around 100"),
    kind("scale_5000", "size", "values in the thousands"),
    kind("huge", "size", "values near the top of the range"),
    kind("wide", "size", "values of very different sizes"),
    kind("small", "small", "values around 0.001"),
    kind("tiny", "small", "tiny values"),
    kind("rising", "order", "values that keep rising"),
    kind("tied", "exact", "small whole numbers, which tie"),
    kind("constant", "exact", "values that are all equal"),
    kind("zeros", "exact", "exact zeros"),
    kind("all_zero", "exact", "all zeros"),
    kind("edges", "exact", "values at the ends of their range"),
    kind("nan", "nan", "a NaN"),
    kind("inf", "inf", "+inf"),
    kind("minus_inf", "inf", "-inf"),
    kind("masked", "inf", "a leading run of -inf"),
    kind("all_minus_inf", "inf", "nothing but -inf"),
];

pub fn find(name: &str) -> Option<&'static Kind> {
    KINDS.iter().find(|kind| kind.name == name)
}

/// The kinds that suit a slot, plainest first. `finite` leaves out NaN and the infinities.
pub fn kinds(slot: &Slot, dtype: DType, finite: bool) -> Vec<&'static str> {
    let wild = |kind: &&Kind| {
        let allowed = !finite || !matches!(kind.class, "nan" | "inf");
        allowed && !matches!(kind.name, "uniform" | "edges") && peak(kind.name) <= slot.limit
    };
    match (&slot.data, dtype.is_float()) {
        (Data::Fixed(_) | Data::Values(_), _) => Vec::new(),
        (Data::Within(..), true) => vec!["uniform", "edges"],
        (Data::Within(..), false) => vec!["uniform", "constant"],
        (_, false) if dtype == DType::Bool => vec!["uniform", "constant", "all_zero"],
        (Data::Wild, false) => {
            vec![
                "uniform", "positive", "negative", "constant", "all_zero", "huge",
            ]
        }
        (Data::Mild, false) => vec!["uniform", "positive"],
        (Data::Mild, true) => vec!["normal", "positive", "tied"],
        (Data::Wild, true) => KINDS.iter().filter(wild).map(|kind| kind.name).collect(),
    }
}

/// About the largest size in a kind of data, where that is fixed.
fn peak(kind: &str) -> f64 {
    match kind {
        "mean_10" | "scale_8" => 10.0,
        "mean_100" | "scale_60" => 100.0,
        "mean_3000" | "scale_5000" => 5000.0,
        _ => 0.0,
    }
}

/// What a recipe has to fill.
pub struct Target<'a> {
    pub slot: &'a Slot,
    pub dtype: DType,
    pub seed: u64,
    /// Axes along which the values have to repeat.
    pub repeats: &'a [usize],
}

impl Target<'_> {
    /// `None` stands for the input's usual recipe.
    pub fn recipe(&self, kind: &str) -> Option<Recipe> {
        match (&self.slot.data, self.dtype.limits()) {
            (Data::Fixed(recipe), _) => Some(recipe.clone()),
            (Data::Values(values), _) => Some(Recipe::of_values(self.dtype, values)),
            (&Data::Within(lo, hi), _) => Some(self.within(kind, lo, hi)),
            (_, Some((least, most))) => self.integers(kind, least as f64, most as f64),
            (_, None) => Some(self.floats(kind)),
        }
    }

    fn within(&self, kind: &str, lo: f64, hi: f64) -> Recipe {
        let (first, last) = generate::representable(self.dtype, lo, hi).unwrap_or((lo, hi - 1.0));
        match kind {
            "constant" => Recipe::Range(last, hi),
            "edges" => self.each(Recipe::Range(lo, hi), |x, chance, _| match chance {
                ..0.25 => first,
                ..0.5 => last,
                _ => x,
            }),
            _ => Recipe::Range(lo, hi),
        }
    }

    fn integers(&self, kind: &str, least: f64, most: f64) -> Option<Recipe> {
        let top = most.min(1e9).min(self.slot.limit);
        match kind {
            "positive" => Some(Recipe::Range(1.0, 10.0)),
            "negative" if least < 0.0 => Some(Recipe::Range(-10.0, 0.0)),
            "constant" => Some(Recipe::Range(most.min(3.0), most.min(3.0) + 1.0)),
            "all_zero" => Some(Recipe::Range(0.0, 1.0)),
            "huge" => Some(Recipe::Range(least.max(-top), top)),
            _ => None,
        }
    }

    fn floats(&self, kind: &str) -> Recipe {
        let (normal, format) = (
            Recipe::Normal(0.0, 1.0),
            crate::ops::bound::Arith::of(self.dtype).storage,
        );
        let top = self.slot.limit.min(0.5 * format.max);
        let few = (2.0 / numel(&self.slot.shape).max(1) as f64).clamp(0.002, 0.3);
        let sprinkled = |special: f64| {
            // One is certain, and the rest are few, so that most results stay finite.
            let certain = self.stream().fraction(usize::MAX);
            self.each(normal.clone(), |x, chance, place| {
                let here = (place.index as f64..(place.index + 1) as f64)
                    .contains(&(certain * place.len as f64));
                if here || chance < 0.25 * few {
                    special
                } else {
                    x
                }
            })
        };
        // The spread has to stay above the spacing of the dtype, or every value is the same.
        let around = |mean: f64| Recipe::Normal(mean, format.spacing(mean).max(1.0));
        match kind {
            "positive" => Recipe::Range(0.0, 1.0),
            "negative" => Recipe::Range(-3.0, -0.5),
            "mean_10" => around(10.0),
            "mean_100" => around(100.0),
            "mean_3000" => around(3000.0),
            "scale_8" => Recipe::Normal(0.0, 8.0),
            "scale_60" => Recipe::Range(-120.0, 120.0),
            "scale_5000" => Recipe::Range(-5000.0, 5000.0),
            "huge" => Recipe::Range(-top, top),
            "small" => Recipe::Normal(0.0, 1e-3),
            "tiny" => Recipe::Normal(0.0, (4.0 * format.min_normal).max(1e-12)),
            "constant" => Recipe::Normal(0.7, 0.0),
            "all_zero" => Recipe::Normal(0.0, 0.0),
            "wide" => self.each(normal.clone(), |x, chance, _| {
                (x * libm::exp2(24.0 * chance - 16.0)).clamp(-top, top)
            }),
            "rising" => self.each(normal.clone(), |x, _, place| {
                0.25 * x + 16.0 * place.along - 8.0
            }),
            "tied" => self.each(normal.clone(), |x, _, _| (1.5 * x).round() + 0.0),
            "zeros" => self.each(
                normal.clone(),
                |x, chance, _| if chance < 0.5 { 0.0 } else { x },
            ),
            "nan" => sprinkled(f64::NAN),
            "inf" => sprinkled(f64::INFINITY),
            "minus_inf" => sprinkled(f64::NEG_INFINITY),
            "masked" => self.each(normal.clone(), |x, _, place| {
                if place.along < 0.9 {
                    f64::NEG_INFINITY
                } else {
                    x
                }
            }),
            "all_minus_inf" => self.each(normal.clone(), |_, _, _| f64::NEG_INFINITY),
            _ => normal,
        }
    }

    fn stream(&self) -> Stream {
        Stream::new(self.seed, &format!("<pattern> {}", self.slot.name))
    }

    /// Data made element by element, from a base value, a uniform chance and the element's place.
    fn each(&self, base: Recipe, element: impl Fn(f64, f64, EnvArgs) -> f64) -> Recipe {
        let (full, mut distinct) = (&self.slot.shape, self.slot.shape.clone());
        self.repeats.iter().for_each(|&axis| distinct[axis] = 1);
        let stream = Stream::new(self.seed, &self.slot.name);
        let base = Source {
            dtype: self.dtype,
            shape: distinct.clone(),
            recipe: base,
            stream,
            broadcast: Vec::new(),
        };
        let (base, chances) = (base.tensor().view().to_values(), self.stream());
        let longest = (0..distinct.len()).max_by_key(|&axis| distinct[axis]);
        let (size, stride) = longest.map_or((1, 1), |axis| {
            (distinct[axis], shape::strides(&distinct)[axis])
        });
        let strides = shape::broadcast_strides(&distinct, full);
        let value = |at: usize| {
            let index = if self.repeats.is_empty() {
                at
            } else {
                shape::locate(at, full, &strides)
            };
            let along = (index / stride % size + 1) as f64 / size as f64;
            element(
                base[index],
                chances.fraction(index),
                EnvArgs {
                    index,
                    len: base.len(),
                    along,
                },
            )
        };
        Recipe::of_values(self.dtype, &(0..numel(full)).map(value).collect::<Vec<_>>())
    }
}

struct EnvArgs {
    index: usize,
    len: usize,
    /// How far along the longest axis it is, up to 1.
    along: f64,
}
