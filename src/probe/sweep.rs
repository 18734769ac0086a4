//! Cases for a pointwise op: every value of a dtype if it has one input, and every pair of extreme
//! values if it has two.

use std::ops::Range;

use indexmap::IndexMap;

use super::domain::{DTYPE, Drawn, GRADIENTS, Listed, NO_GRADIENTS, Picks, Request};
use super::plan::singles;
use super::search::Searcher;
use crate::base::words::{figure, short};
use crate::case::InputDraft;
use crate::judge::UlpError;
use crate::outcome::Outcome;
use crate::protocol::CallError;
use crate::tensor::{DType, Recipe, Tensor};

/// The values of float32 that go into one case.
const CHUNK: u64 = 1 << 22;
/// The magnitudes at which gradients are checked. Outside them, a sound kernel's may overflow.
const MODERATE: Range<f64> = 1e-12..100.0;
/// Two runs of a reference may differ by this share.
const SAME: f64 = 1e-6;

pub fn run(searcher: &mut Searcher) -> Result<(), CallError> {
    let Variants { forms, dtypes } = Variants::of(searcher);
    let mut errors = Vec::new();
    let mut is_exhausted = false;
    for (index, form) in forms.iter().enumerate() {
        if !is_pointwise(searcher, form) {
            if index == 0 {
                break;
            }
            continue;
        }
        for (&dtype, picks) in &dtypes {
            let mut request = searcher.request(form.clone());
            request.picks.extend(picks.clone());
            request.extras.is_large = true;
            let Some(base) = searcher.domain.build(&request) else {
                continue;
            };
            let is_exhaustive = searcher.options.exhaustive && index == 0 && dtype == DType::F32;
            let mut sweep = Sweep {
                searcher,
                base: &base,
                largest: None,
            };
            match base.read_inputs().len() {
                1 if is_exhaustive => is_exhausted = sweep.every_float32()?,
                1 if dtype.is_float() && dtype.bits() <= 16 => sweep.every_value(dtype)?,
                2 => {
                    sweep.extremes()?;
                    continue;
                }
                _ => {}
            }
            if index == 0
                && let Some(UlpError { ulp, input }) = sweep.largest
            {
                errors.push(match ulp.0 {
                    0.0 => format!("none in {dtype}"),
                    ulp => format!("{} ulp in {dtype}, at {}", figure(ulp), short(input.0, 9)),
                });
            }
        }
    }
    if !errors.is_empty() {
        let note = format!("the largest error over every value: {}", errors.join("; "));
        searcher.notes.push(note);
    }
    if searcher.options.exhaustive && !is_exhausted {
        let name = &searcher.domain.name;
        searcher.trouble = Some(format!(
            "--exhaustive did not check every float32 value of {name}: it needs a pointwise op of \
             one input, whose kernel takes them all"
        ));
    }
    Ok(())
}

/// The picks that give the plainest case other attributes, and those that give it each dtype.
struct Variants {
    forms: Vec<Picks>,
    dtypes: IndexMap<DType, Picks>,
}

impl Variants {
    fn of(searcher: &Searcher) -> Self {
        let mut forms = IndexMap::new();
        let mut dtypes = IndexMap::new();
        let factors = &searcher.factors;
        for picks in singles(factors, |choice| {
            choice.is_common(DTYPE) || !(choice.common || choice.factor.is_size)
        }) {
            let Some(drawn) = searcher.domain.pick(&picks, 0) else {
                continue;
            };
            if drawn.has_optional_dtype() && searcher.is_float_only {
                continue;
            }
            let names: Vec<_> = drawn.draft.inputs.keys().collect();
            let form = format!("{names:?} {:?}", drawn.draft.op.attrs);
            forms.entry(form).or_insert(picks.clone());
            dtypes.entry(drawn.draft.dtype).or_insert(picks);
        }
        let forms = forms.into_values().collect();
        Self { forms, dtypes }
    }
}

/// Whether the reference's results move along when the elements of its inputs are moved, and some
/// are dropped. Sizes that a spec has pinned would not hold in a list of values.
fn is_pointwise(searcher: &mut Searcher, picks: &Picks) -> bool {
    let request = searcher.request(picks.clone());
    let Some(drawn) = searcher.domain.build(&request) else {
        return false;
    };
    let names = drawn.read_inputs();
    let sources: Vec<_> = names
        .iter()
        .map(|name| &drawn.case.inputs[*name].source)
        .collect();
    let shapes = drawn.shapes();
    let is_plain = drawn.draft.custom.prepare.is_none()
        && searcher.domain.pinned_sizes.is_empty()
        && (1..=2).contains(&sources.len())
        && sources
            .iter()
            .all(|source| source.dtype == drawn.draft.dtype && source.len() > 3)
        && shapes.iter().all(|shape| *shape == shapes[0]);
    if !is_plain {
        return false;
    }
    let count = sources[0].len();
    let origins: Vec<_> = (0..count)
        .map(|place| (place + 2).min(count) % count)
        .collect();
    let listed = Listed::new(sources.iter().map(|source| source.tensor()).collect());
    let mut moved = request;
    moved.extras.listed = Some(listed.select(&origins));
    moved.extras.is_large = true;
    let Some(usual) = searcher
        .trials
        .truth(&drawn.case)
        .filter(|usual| usual.shape == shapes[0])
    else {
        return false;
    };
    let moved = searcher.domain.build(&moved);
    let Some(moved) = moved.and_then(|moved| searcher.trials.truth(&moved.case)) else {
        return false;
    };
    let usual = usual.values();
    let is_same = |(&x, &origin): (&f64, &usize)| {
        let y = usual[origin];
        x == y || (x - y).abs() <= SAME * y.abs() || (x.is_nan() && y.is_nan())
    };
    moved.len() == count && moved.values().iter().zip(&origins).all(is_same)
}

/// The sweep of one form of the op, in one dtype.
struct Sweep<'a, 's, 'e> {
    searcher: &'a mut Searcher<'s, 'e>,
    base: &'a Drawn,
    largest: Option<UlpError>,
}

impl Sweep<'_, '_, '_> {
    fn every_value(&mut self, dtype: DType) -> Result<(), CallError> {
        let all = self.allowed(by_magnitude(dtype, 0..1 << dtype.bits()));
        self.forward(all.clone())?;
        if self.base.case.grad.is_some() {
            let is_moderate = |x: f64| x == 0.0 || MODERATE.contains(&x.abs());
            let moderate = rows_where(&all, |row| is_moderate(row[0]));
            self.check(self.request(moderate))?;
        }
        Ok(())
    }

    /// Returns whether the kernel answered for every value.
    fn every_float32(&mut self) -> Result<bool, CallError> {
        for start in (0..1 << 32).step_by(CHUNK as usize) {
            let chunk = self.allowed(by_magnitude(DType::F32, start..start + CHUNK));
            if chunk.len() > 0 && !self.forward(chunk)? {
                self.largest = None;
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn extremes(&mut self) -> Result<(), CallError> {
        let dtype = self.base.draft.dtype;
        let values = extreme_values(dtype);
        let by_row = values.iter().flat_map(|&x| vec![x; values.len()]).collect();
        let by_column = values.repeat(values.len());
        let column = |values: Vec<f64>| Tensor::from_values(&[values.len()], values).cast(dtype);
        let pairs = self.allowed(Listed::new(vec![column(by_row), column(by_column)]));
        let is_valid = |&place: &usize| {
            let request = self.request(pairs.select(&[place]));
            self.searcher.domain.build(&request).is_some()
        };
        let valid: Vec<_> = (0..pairs.len()).filter(is_valid).collect();
        if let Some(fitting) = self.fitting(&pairs.select(&valid)) {
            self.forward(fitting)?;
        }
        Ok(())
    }

    /// The rows whose true result the output's dtype can hold.
    fn fitting(&mut self, listed: &Listed) -> Option<Listed> {
        if listed.len() == 0 {
            return None;
        }
        let drawn = self.searcher.domain.build(&self.request(listed.clone()))?;
        let mut wide = drawn.draft.clone();
        wide.dtype = DType::F64;
        for (name, input) in &mut wide.inputs {
            let values = drawn.case.inputs[name].source.tensor();
            input.recipe = Some(Recipe::of_values(DType::F64, &values.values()));
            input.dtype = DType::F64;
        }
        let truth = self.searcher.trials.truth(&wide.finish().ok()?)?;
        let outputs = drawn.case.outputs.as_ref();
        let dtype = outputs.map_or(drawn.draft.dtype, |outputs| outputs[0].dtype);
        let fits = |x: f64| match dtype.limits() {
            Some((least, most)) => least as f64 <= x && x < (most + 1) as f64,
            None => dtype.float().is_some_and(|format| x.abs() <= format.max),
        };
        let places = (0..listed.len()).filter(|&place| fits(truth.view().at(place)));
        Some(listed.select(&Vec::from_iter(places)))
    }

    /// Leaves out what lies outside a custom op's `range`, and what `flush_to_zero` lets a kernel
    /// take for zero.
    fn allowed(&self, listed: Listed) -> Listed {
        let draft = &self.base.draft;
        let range_of = |input: &InputDraft| match input.recipe {
            Some(Recipe::Range(start, end)) if draft.is_custom() => Some(start..end),
            _ => None,
        };
        let names = self.base.read_inputs().into_iter();
        let ranges: Vec<_> = names.map(|name| range_of(&draft.inputs[name])).collect();
        let format = draft.dtype.float();
        let mut least = 0.0;
        if draft.terms.precision.flush_to_zero {
            least = format.map_or(0.0, |format| format.min_normal);
        }
        if least == 0.0 && ranges.iter().all(Option::is_none) {
            return listed;
        }
        let is_allowed = |(x, range): (&f64, &Option<Range<f64>>)| {
            let is_flushed = *x != 0.0 && x.abs() < least;
            !is_flushed && range.as_ref().is_none_or(|range| range.contains(x))
        };
        rows_where(&listed, |row| row.iter().zip(&ranges).all(is_allowed))
    }

    fn request(&self, listed: Listed) -> Request {
        let mut request = self.base.request();
        request.extras.listed = Some(listed);
        request
    }

    /// Checks the forward pass, and returns whether the kernel answered.
    fn forward(&mut self, listed: Listed) -> Result<bool, CallError> {
        let request = self.request(listed).with_word(GRADIENTS, NO_GRADIENTS);
        let Some(outcome) = self.check(request)? else {
            return Ok(false);
        };
        if let Some(error) = outcome.tensors.iter().find_map(|verdict| verdict.max_ulp)
            && self
                .largest
                .is_none_or(|largest| error.ulp.0 > largest.ulp.0)
        {
            self.largest = Some(error);
        }
        Ok(!outcome.tensors.is_empty())
    }

    fn check(&mut self, request: Request) -> Result<Option<Outcome>, CallError> {
        let is_empty = request
            .extras
            .listed
            .as_ref()
            .is_some_and(|listed| listed.len() == 0);
        if is_empty || self.searcher.reason_to_stop().is_some() {
            return Ok(None);
        }
        let Some(drawn) = self.searcher.domain.build(&request) else {
            return Ok(None);
        };
        Ok(Some(self.searcher.run(drawn)?.outcome.clone()))
    }
}

fn rows_where(listed: &Listed, test: impl Fn(&[f64]) -> bool) -> Listed {
    let places = (0..listed.len()).filter(|&place| test(&listed.row(place)));
    listed.select(&Vec::from_iter(places))
}

/// These places in the list of all of a floating dtype's bit patterns, which goes by magnitude.
fn by_magnitude(dtype: DType, places: Range<u64>) -> Listed {
    let mut tensor = Tensor::zeros(dtype, &[(places.end - places.start) as usize]);
    for (element, place) in tensor.bytes_mut().chunks_mut(dtype.size()).zip(places) {
        let bits = (place >> 1) | ((place & 1) << (dtype.bits() - 1));
        element.copy_from_slice(&bits.to_le_bytes()[..dtype.size()]);
    }
    Listed::new(vec![tensor])
}

/// The ends of a dtype's range, the values whose squares or sums leave it, and a few small ones.
fn extreme_values(dtype: DType) -> Vec<f64> {
    let mut sizes = vec![1.0, 2.0, 3.0, 7.0];
    let (least, most) = dtype.limits().unwrap_or_default();
    if let Some(format) = dtype.float() {
        let tiny = format.min_normal;
        sizes.extend([
            0.5,
            tiny,
            3.0 * tiny,
            0.3 * tiny.sqrt(),
            3.0 * format.max.sqrt(),
        ]);
        sizes.extend([0.3, 0.75, 1.0].map(|share| share * format.max));
    } else {
        // The last are those that a float32 or a float64 on the way cannot hold.
        let top = most.min((1 << 53) - 1);
        let whole = [
            most.isqrt(),
            most.isqrt() + 1,
            top / 2 + 2,
            top - 1,
            top,
            -least,
            (1 << 24) + 1,
        ];
        sizes.extend(whole.map(|size| size as f64));
    }
    sizes.sort_by(f64::total_cmp);
    sizes.dedup();
    let mut values = vec![0.0];
    values.extend(sizes.into_iter().flat_map(|size| [size, -size]));
    values.retain(|&x| dtype.is_float() || (least..=most).contains(&(x as i128)));
    values
}
