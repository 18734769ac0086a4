//! The shapes and data that these families' probes share.

use rayon::prelude::*;

use crate::ops::draw::MOST_ELEMENTS;
use crate::ops::draw::{Data, Draw, Size, Slot};
use crate::ops::{Attr, any_shape, patterns};
use crate::tensor::dtype::FloatFormat;
use crate::tensor::generate::Stream;
use crate::tensor::{DType, Recipe, numel, shape};

/// Other axes give way to a long one, so that a tensor has about this many elements at most.
const ELEMENTS: usize = 150_000;

/// `size`, or less if that is too much beside an axis of this length.
pub fn beside(length: usize, size: usize) -> usize {
    size.min((ELEMENTS / length.max(1)).max(2))
}

/// The numbers from `start` up to `end`, which is excluded.
#[derive(Clone, Copy)]
pub struct Interval {
    start: f64,
    end: f64,
}

impl Interval {
    pub const fn new(start: f64, end: f64) -> Self {
        Self { start, end }
    }

    pub fn recipe(self) -> Recipe {
        Recipe::Range(self.start, self.end)
    }

    pub fn data(self) -> Data {
        Data::Within(self.start, self.end)
    }
}

/// Adds the input of a pointwise function. `landmarks` are the points where it changes its
/// behaviour, and `domain` is where most of its inputs should lie, if that is not everywhere.
pub fn pointwise(draw: &mut Draw, landmarks: &[f64], domain: Option<Interval>) {
    let mut kinds = "any".to_owned();
    if draw.dtype.is_float() {
        kinds += " | landmarks: the input is at or next to a round number or a bend of the function \
            | magnitudes: the inputs range in size from 1e-4 to 150 \
            | extremes: the inputs range from tiny to huge";
        if domain.is_some() {
            kinds.insert_str(0, "domain | ");
        }
    }
    let kind = draw.word("values", &kinds);
    let values = match (kind.as_str(), draw.dtype.float()) {
        ("landmarks", Some(format)) => around(landmarks, format),
        ("magnitudes", _) => magnitudes(draw, 1e-4, 150.0),
        ("extremes", Some(format)) => {
            magnitudes(draw, format.min_normal.max(1e-30), format.max.min(1e30))
        }
        _ => {
            let shape = any_shape(draw);
            let slot = draw.input("input", &shape);
            if kind == "domain"
                && let Some(domain) = domain
            {
                slot.data(domain.data());
            }
            return;
        }
    };
    literal_input(draw, "input", &[values.len()], values);
}

/// The landmarks and 0, 1 and -1, each with its neighbours in the format, and a negative zero.
fn around(landmarks: &[f64], format: FloatFormat) -> Vec<f64> {
    let mut values = Vec::new();
    for &landmark in landmarks.iter().chain(&[0.0, 1.0, -1.0]) {
        let x = format.round(landmark);
        let step = format.spacing(landmark.abs().max(1e-3));
        values.extend([x, x - step, x + step, x - 0.5 * step, x - 0.125, x + 0.125]);
    }
    values.push(-0.0);
    values
}

/// Numbers of both signs, spread evenly over the orders of magnitude.
fn magnitudes(draw: &mut Draw, least: f64, most: f64) -> Vec<f64> {
    let count = draw.count("count", "6 | 35 | 515");
    let stream = Stream::new(draw.seed, "input");
    let value = |i: usize| {
        let share = (i as f64 + stream.fraction(i)) / count as f64;
        let start = if i.is_multiple_of(2) { least } else { -least };
        libm::pow(most / least, share) * start
    };
    (0..count).map(value).collect()
}

/// Adds an input with exactly these elements, as nearly as the dtype has them.
pub fn literal_input(draw: &mut Draw, name: &str, shape: &[usize], mut values: Vec<f64>) {
    for value in &mut values {
        *value = draw.dtype.round(*value);
    }
    draw.input(name, shape).data(Data::Values(values));
}

/// Sets the attribute `dtype` to float32, or leaves it out.
pub fn widening(draw: &mut Draw) {
    let can_widen = draw.dtype.is_float() && draw.dtype != DType::F64;
    if can_widen && draw.flag("widened") {
        draw.set("dtype", Attr::DType(DType::F32));
    }
}

/// How many axes the attribute `dim` of an op may name. To leave it out is to name all.
#[derive(Clone, Copy)]
pub enum Dims {
    One,
    OneOrAll,
    Several,
    SeveralOrAll,
}

impl Dims {
    /// The levels of the choice `along`.
    fn forms(self) -> String {
        let more = match self {
            Self::One => "",
            // The ops that give an index are of this kind, and may keep it in too few bits.
            Self::OneOrAll => " | all | past_16_bits",
            Self::Several => " | planes | apart | +any_axes",
            Self::SeveralOrAll => " | all | planes | apart | +any_axes | +empty_list",
        };
        format!("last | vector | first | middle | channels | many | scalar{more} | +any_axis")
    }
}

/// The shape of a tensor that an op works along, and the axis of it that has the chosen length.
pub struct RowShape {
    pub shape: Vec<usize>,
    pub axis: usize,
}

impl RowShape {
    /// Chooses a shape, and sets `dim`.
    pub fn choose(draw: &mut Draw, dims: Dims) -> Self {
        let form = draw.word("along", &dims.forms());
        let length = match form.as_str() {
            "any_axis" => return Self::along_any(draw, None),
            "any_axes" => {
                let count = draw.count("named axes", "2 | 1 | 3 | 4 | 5");
                return Self::along_any(draw, Some(count));
            }
            "scalar" => 1,
            "past_16_bits" => 65_539,
            "many" => draw.count("short length", "2 | 1 | 5"),
            _ => draw.size("length", Size::Long),
        };
        let batch = |draw: &mut Draw| beside(length, draw.size("batch", Size::Batch));
        let inner = |draw: &mut Draw| beside(length, draw.count("inner", "3 | 1 | 17 | 65"));
        let samples = || beside(6 * length, 3) - 1;
        let one = Attr::Int;
        let two = |a, b| Attr::List(vec![Attr::Int(a), Attr::Int(b)]);
        let (shape, axis, dim) = match form.as_str() {
            "scalar" => (vec![], 0, one(0)),
            "vector" | "past_16_bits" => (vec![length], 0, one(0)),
            "first" => (vec![length, inner(draw)], 0, one(0)),
            "middle" => (vec![2, length, inner(draw)], 1, one(-2)),
            "channels" => (vec![samples(), length, 2, 2], 1, one(1)),
            "many" => (vec![draw.count("rows", "129 | 66000"), length], 1, one(1)),
            "all" => (vec![batch(draw), length], 1, Attr::None),
            "empty_list" => (vec![batch(draw), length], 1, Attr::List(Vec::new())),
            "planes" => (vec![samples(), 2, 2, length], 3, two(2, 3)),
            "apart" => (vec![2, 2, length], 2, two(-1, 0)),
            _ => (vec![batch(draw), length], 1, one(-1)),
        };
        draw.set("dim", dim);
        Self { shape, axis }
    }

    /// Sets `dim` to a list of `count` axes, or else to one, of a tensor of any rank.
    fn along_any(draw: &mut Draw, count: Option<usize>) -> Self {
        let rank = draw.count("rank", "3 | 0 | 1 | 2 | 4 | 5");
        let mut shape: Vec<_> = [3, 2, 4, 1, 2].into_iter().take(rank).collect();
        let mut axes = patterns::axes(draw, rank, count.unwrap_or(1));
        if let Some(&axis) = axes.first() {
            shape[axis] = draw
                .size("length", Size::Long)
                .min(ELEMENTS / numel(&shape));
        } else {
            axes.push(0);
        }
        let dim = match count {
            Some(_) => Attr::of_sizes(&axes),
            None => Attr::Int(axes[0] as i64),
        };
        draw.set("dim", dim);
        let axis = axes[0];
        Self { shape, axis }
    }

    /// Chooses `keepdim` as well. PyTorch takes that only together with `dim`.
    pub fn choose_reduced(draw: &mut Draw, dims: Dims) -> Self {
        let rows = Self::choose(draw, dims);
        if draw.attrs.contains_key("dim") {
            draw.attr("keepdim", "- | true");
        }
        rows
    }

    pub fn length(&self) -> usize {
        self.shape.get(self.axis).copied().unwrap_or(1)
    }

    /// Adds the input, with one of these patterns along its rows or else with `data`.
    pub fn input<'a>(&self, draw: &'a mut Draw, patterns: &str, mut data: Data) -> &'a mut Slot {
        if draw.dtype.is_float() && numel(&self.shape) > 1 {
            let pattern = draw.word("pattern", &format!("none | {patterns}"));
            if pattern != "none" && numel(&self.shape) <= MOST_ELEMENTS {
                data = Data::Values(self.patterned(&pattern, draw.dtype, draw.seed));
            }
        }
        draw.input("input", &self.shape).data(data)
    }

    fn patterned(&self, pattern: &str, dtype: DType, seed: u64) -> Vec<f64> {
        let stream = Stream::new(seed, "input");
        let length = self.length();
        let stride = shape::strides(&self.shape)[self.axis];
        let value = |i: usize| {
            let position = i / stride % length;
            dtype.round(element(pattern, position, length, stream.signed(i), dtype))
        };
        (0..numel(&self.shape))
            .into_par_iter()
            .with_min_len(4096)
            .map(value)
            .collect()
    }
}

/// Patterns for where the extremes of a row lie.
pub const PEAKS: &str = "high_last: the last element of a row is its largest \
    | low_last: the last element of a row is its smallest \
    | high_first: the first element of a row is its largest \
    | falling: the values fall along a row";

/// Patterns for the masks of attention, and for peaks.
pub const MASKS: &str = "masked_start: a row starts with a run of -inf \
    | masked_end: a row ends in a run of -inf \
    | masked_some: -inf is strewn over a row \
    | masked_finitely: a row starts with a run of very negative numbers \
    | high_last: the last element of a row is its largest \
    | high_first: the first element of a row is its largest";

/// Patterns of factors whose product stays in range.
pub const FACTORS: &str = "near_one: some factors are negative \
    | one_zero: one factor is 0 \
    | some_zeros: several factors are 0";

/// The element at position `at` of a patterned row, given a random number from -1 to 1.
fn element(pattern: &str, at: usize, length: usize, noise: f64, dtype: DType) -> f64 {
    let progress = at as f64 / length as f64;
    let is_last = at + 1 == length;
    let is_early = progress < 0.75 && !is_last;
    // A second random number, from 0 to 1.
    let chance = (noise * 1e3).fract().abs();
    match pattern {
        "high_last" if is_last => 20.0 + noise,
        "low_last" if is_last => -20.0 + noise,
        "high_first" if at == 0 => 20.0 + noise,
        "falling" => -40.0 * progress + noise,
        "masked_start" if is_early => f64::NEG_INFINITY,
        "masked_end" if progress > 0.25 => f64::NEG_INFINITY,
        "masked_some" if chance < 0.5 && !is_last => f64::NEG_INFINITY,
        "masked_start" | "masked_end" | "masked_some" => 3.0 * noise,
        "masked_finitely" if is_early => -dtype.float().map_or(0.0, |format| format.max.min(1e9)),
        "one_zero" if at == length / 2 => 0.0,
        "some_zeros" if at == length / 3 || is_last => 0.0,
        "near_one" | "one_zero" | "some_zeros" => {
            let size = libm::exp(noise / (length as f64).sqrt());
            if chance < 0.3 { -size } else { size }
        }
        _ => noise,
    }
}
