//! The shapes and data that these families' probes share.

use crate::ops::draw::{Data, Draw, Size, Slot};
use crate::ops::{Attr, any_shape};
use crate::tensor::generate::Stream;
use crate::tensor::{DType, numel, shape};

/// Other axes give way to a long one, so that a tensor has about this many elements at most.
const ELEMENTS: usize = 150_000;

/// `size`, or less if that is too much beside an axis of this length.
pub fn beside(length: usize, size: usize) -> usize {
    size.min((ELEMENTS / length.max(1)).max(2))
}

/// The input of a pointwise function. `landmarks` are the points where it changes its behaviour,
/// and `domain` is where most of its inputs should lie, if that is not everywhere.
pub fn pointwise(draw: &mut Draw, landmarks: &[f64], domain: Option<(f64, f64)>) {
    let kinds = match domain {
        _ if !draw.dtype.is_float() => "any",
        Some(_) => "domain | any | landmarks | magnitudes | extremes",
        None => "any | landmarks | magnitudes | extremes",
    };
    let values = match (draw.word("values", kinds).as_str(), draw.dtype.float()) {
        ("landmarks", Some(format)) => {
            let around = |&x: &f64| {
                let (x, step) = (format.round(x), format.spacing(x.abs().max(1e-3)));
                [x, x - step, x + step, x - 0.5 * step, x - 0.125, x + 0.125]
            };
            let usual = [0.0, 1.0, -1.0];
            landmarks
                .iter()
                .chain(&usual)
                .flat_map(around)
                .chain([-0.0])
                .collect()
        }
        ("magnitudes", _) => magnitudes(draw, 1e-4, 150.0),
        ("extremes", Some(format)) => {
            magnitudes(draw, format.min_normal.max(1e-30), format.max.min(1e30))
        }
        (kind, _) => {
            let shape = any_shape(draw);
            let slot = draw.input("input", &shape);
            if let Some((lo, hi)) = domain.filter(|_| kind == "domain") {
                slot.data(Data::Within(lo, hi));
            }
            return;
        }
    };
    spelt(draw, "input", &[values.len()], values);
}

/// Numbers of both signs, spread evenly over the orders of magnitude.
fn magnitudes(draw: &mut Draw, least: f64, most: f64) -> Vec<f64> {
    let (count, stream) = (
        draw.count("count", "6 | 35 | 515"),
        Stream::new(draw.seed, "input"),
    );
    let value = |i: usize| {
        let share = (i as f64 + stream.fraction(i)) / count as f64;
        libm::pow(most / least, share) * if i.is_multiple_of(2) { least } else { -least }
    };
    (0..count).map(value).collect()
}

/// Adds an input with exactly these elements, as nearly as the dtype has them.
pub fn spelt(draw: &mut Draw, name: &str, shape: &[usize], mut values: Vec<f64>) {
    values.iter_mut().for_each(|x| *x = draw.dtype.round(*x));
    draw.input(name, shape).data(Data::Values(values));
}

/// Which forms the attribute `dim` of an op takes.
#[derive(Clone, Copy, PartialEq)]
pub enum Dims {
    One,
    OneOrAll,
    Several,
    SeveralOrAll,
}

/// A tensor's shape, and the axis of it that has the chosen length.
pub struct Rows {
    pub shape: Vec<usize>,
    pub axis: usize,
}

impl Rows {
    /// Chooses a shape, and sets `dim`.
    pub fn choose(draw: &mut Draw, dims: Dims) -> Self {
        let mut forms = "last | vector | first | middle | channels | many | scalar".to_owned();
        if matches!(dims, Dims::OneOrAll | Dims::SeveralOrAll) {
            forms += " | all";
        }
        // Ops that give an index take these forms.
        if dims == Dims::OneOrAll {
            forms += " | past_16_bits";
        }
        if matches!(dims, Dims::Several | Dims::SeveralOrAll) {
            forms += " | planes | apart";
        }
        let form = draw.word("along", &forms);
        let length = match form.as_str() {
            "scalar" => 1,
            "past_16_bits" => 65_539,
            "many" => draw.count("short length", "2 | 1 | 5"),
            _ => draw.size("length", Size::Long),
        };
        let batch = |draw: &mut Draw| beside(length, draw.size("batch", Size::Batch));
        let inner = |draw: &mut Draw| beside(length, draw.count("inner", "3 | 1 | 17 | 65"));
        let (shape, axis, dim): (_, _, &[i64]) = match form.as_str() {
            "scalar" => (vec![], 0, &[0]),
            "vector" | "past_16_bits" => (vec![length], 0, &[0]),
            "first" => (vec![length, inner(draw)], 0, &[0]),
            "middle" => (vec![2, length, inner(draw)], 1, &[-2]),
            "channels" => (vec![beside(6 * length, 3) - 1, length, 2, 2], 1, &[1]),
            "many" => (vec![draw.count("rows", "129 | 66000"), length], 1, &[1]),
            "all" => (vec![batch(draw), length], 1, &[]),
            "planes" => (vec![beside(6 * length, 3) - 1, 2, 2, length], 3, &[2, 3]),
            "apart" => (vec![2, 2, length], 2, &[-1, 0]),
            _ => (vec![batch(draw), length], 1, &[-1]),
        };
        match dim {
            [] => {}
            [dim] => draw.set("dim", Attr::Int(*dim)),
            _ => draw.set(
                "dim",
                Attr::List(dim.iter().map(|&dim| Attr::Int(dim)).collect()),
            ),
        }
        Self { shape, axis }
    }

    /// The same, for an op that has `keepdim`. PyTorch takes that only together with `dim`.
    pub fn reduced(draw: &mut Draw, dims: Dims) -> Self {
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
    pub fn input<'a>(&self, draw: &'a mut Draw, patterns: &str, data: Data) -> &'a mut Slot {
        let count = numel(&self.shape);
        let pattern = match draw.dtype.is_float() && count > 1 {
            true => draw.word("pattern", &format!("none | {patterns}")),
            false => "none".into(),
        };
        if pattern == "none" {
            return draw.input("input", &self.shape).data(data);
        }
        let (dtype, stream) = (draw.dtype, Stream::new(draw.seed, "input"));
        let (length, stride) = (self.length(), shape::strides(&self.shape)[self.axis]);
        let value = |i: usize| {
            let noise = stream.signed(i);
            dtype.round(element(&pattern, i / stride % length, length, noise, dtype))
        };
        draw.input("input", &self.shape)
            .data(Data::Values((0..count).map(value).collect()))
    }
}

/// Where the extremes of a row lie.
pub const PEAKS: &str = "high_last | low_last | high_first | falling";

/// The masks of attention, and peaks.
pub const MASKS: &str =
    "masked_start | masked_end | masked_some | masked_finitely | high_last | high_first";

/// Factors whose product stays in range.
pub const FACTORS: &str = "near_one | one_zero | some_zeros";

/// The element at position `at` of a patterned row, given a random number from -1 to 1.
fn element(pattern: &str, at: usize, length: usize, noise: f64, dtype: DType) -> f64 {
    let (progress, last) = (at as f64 / length as f64, at + 1 == length);
    let masked = |is_masked: bool| {
        if is_masked {
            f64::NEG_INFINITY
        } else {
            3.0 * noise
        }
    };
    let near_one = libm::exp(noise / (length as f64).sqrt());
    let signed = if (noise * 1e3).fract().abs() < 0.3 {
        -near_one
    } else {
        near_one
    };
    match pattern {
        "high_last" if last => 20.0 + noise,
        "low_last" if last => -20.0 + noise,
        "high_first" if at == 0 => 20.0 + noise,
        "falling" => -40.0 * progress + noise,
        "masked_start" => masked(progress < 0.75 && !last),
        "masked_end" => masked(progress > 0.25),
        "masked_some" => masked((noise * 1e3).fract().abs() < 0.5 && !last),
        "masked_finitely" if progress < 0.75 && !last => {
            -dtype.float().map_or(0.0, |format| format.max.min(1e9))
        }
        "one_zero" if at == length / 2 => 0.0,
        "some_zeros" if at == length / 3 || last => 0.0,
        "near_one" | "one_zero" | "some_zeros" => signed,
        _ => noise,
    }
}

/// Sets the attribute `dtype` to float32, or leaves it out.
pub fn widening(draw: &mut Draw) {
    if draw.dtype.is_float() && draw.dtype.size() <= 4 && draw.flag("widened") {
        draw.set("dtype", Attr::DType(DType::F32));
    }
}

/// The shapes of two operands that broadcast against each other.
pub fn broadcasting(draw: &mut Draw) -> [Vec<usize>; 2] {
    let forms = "same | row | column | scalar | first_row | first_scalar | outer | channels";
    let form = draw.word("broadcast", forms);
    if form == "same" {
        let shape = any_shape(draw);
        return [shape.clone(), shape];
    }
    let length = draw.size("length", Size::Long);
    let batch = beside(length, draw.size("batch", Size::Batch));
    match form.as_str() {
        "row" => [vec![length, batch], vec![batch]],
        "column" => [vec![batch, length], vec![batch, 1]],
        "scalar" => [vec![batch, length], vec![]],
        "first_row" => [vec![length], vec![batch, length]],
        "first_scalar" => [vec![], vec![length]],
        "outer" => [vec![batch, 1], vec![1, length]],
        _ => [vec![batch.min(2), 2, 2, length], vec![2, 1, 1]],
    }
}

/// Adds two inputs that hold every pair of the values at which binary functions have rules.
pub fn special_pairs(draw: &mut Draw, names: [&str; 2]) {
    let finite = [
        0.0, -0.0, 1.0, -1.0, 0.5, -0.5, 2.0, -2.0, 3.0, -3.0, 7.0, -7.5, 49.0,
    ];
    let values = match draw.flag("not finite") {
        true => &[
            0.0,
            1.0,
            -1.0,
            0.5,
            -3.0,
            f64::INFINITY,
            f64::NEG_INFINITY,
            f64::NAN,
        ][..],
        false => &finite,
    };
    let count = values.len();
    let pairs = 0..count * count;
    spelt(
        draw,
        names[0],
        &[count, count],
        pairs.clone().map(|i| values[i / count]).collect(),
    );
    spelt(
        draw,
        names[1],
        &[count, count],
        pairs.map(|i| values[i % count]).collect(),
    );
}
