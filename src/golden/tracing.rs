//! Has a custom op's reference traced, and derives its bound from the draws.

use serde::{Deserialize, Serialize};

use super::reference::StepReference;
use crate::case::{Case, Reference};
use crate::ops::bound::approx::SINGLE;
use crate::ops::bound::traced::{DRAWS, Declarable, Draws};
use crate::ops::bound::{Arith, Bounds, Results, Tensors};
use crate::ops::{Attr, Call};
use crate::protocol::{CallError, CallErrorKind, Trace, TraceErrors, TracePass, Traced};
use crate::tensor::{DType, Tensor};

/// The errors of a float64 case are drawn this much larger, to stand clear of the reference's own.
const FLOAT64_GAIN: f64 = 16.0;
/// One draw says too little of a declaration's effect on a tensor of fewer elements than this.
const FEW_ELEMENTS: usize = 32;
const PROBES_FOR_FEW: u32 = 3;
/// One round of draws crosses two kinks together once in about 40, and their effects may then cancel.
/// A result of more elements than this has enough such pairs to need a second round.
const MANY_ELEMENTS: usize = 4096;

/// A reference's results, with the bound that tracing gave.
pub struct Bounded {
    pub results: Results,
    pub bounds: Bounds,
    pub traced: Traced,
}

/// The request that runs a case's reference in float64 throughout, if that can be traced.
pub fn widening(case: &Case, reference: &mut StepReference) -> Result<Option<Trace>, CallError> {
    let is_float64 = |reference: &Reference| reference.dtype == DType::F64;
    let is_custom = case.steps.len() == 1 && case.call().op.is_none();
    if !is_custom || !case.reference.as_ref().is_none_or(is_float64) || !reference.can_trace()? {
        return Ok(None);
    }
    let floating = case.call().tensors().filter(|meta| meta.dtype.is_float());
    let dtypes = floating.map(|meta| (meta.name.clone(), meta.dtype.name().into()));
    let attributes = case.call().args.iter().filter_map(|arg| match arg.value {
        Attr::DType(dtype) if dtype.is_float() && !dtype.is_code() => Some(dtype),
        _ => None,
    });
    let coarsest = attributes.max_by(|a, b| a.unit().total_cmp(&b.unit()));
    Ok(Some(Trace {
        pass: TracePass::Wide,
        draw: 0,
        dtype: super::outputs::floating_dtype(case).name().into(),
        dtypes: dtypes.collect(),
        attribute_dtype: coarsest.map(|dtype| dtype.name().into()),
        strict_kinks: case.terms.strict_kinks,
        errors: TraceErrors::default(),
        gain: 1.0,
        concludes: None,
        codes: floating_codes(case),
        pins: Vec::new(),
    }))
}

/// The positions of the outputs that are floating codes, if any result is quantised.
fn floating_codes(case: &Case) -> Option<Vec<usize>> {
    if !case.stated_result_dtypes().any(DType::is_code) {
        return None;
    }
    let outputs = &case.custom.outputs;
    let is_code = |&position: &usize| outputs[position].dtype.is_some_and(DType::is_floating_code);
    Some((0..outputs.len()).filter(is_code).collect())
}

/// The request with the case's pinned values, each at the op of the reference that gives it.
pub fn with_pins(
    case: &Case,
    mut wide: Trace,
    reference: &mut StepReference,
    call: &Call,
    inputs: &Tensors,
) -> Result<Trace, CallError> {
    if case.custom.pinned.is_empty() {
        return Ok(wide);
    }
    reference.trace = Some(wide.clone());
    reference.run(call, inputs, None)?;
    for (position, values) in &case.custom.pinned {
        if let Some(Some(writer)) = reference.last_trace.writers.get(*position) {
            wide.pins.push((*writer, values.clone()));
        }
    }
    Ok(wide)
}

/// Whether the reference raised this, so that it may yet run in another way.
pub fn is_refusal(error: &CallError) -> bool {
    matches!(
        error.kind,
        CallErrorKind::Error | CallErrorKind::Unsupported
    )
}

/// The coarsest roundoff that a case declares, which decides what is within reach of a kink.
fn declared_roundoff(case: &Case) -> f64 {
    case.terms.tolerances.coarsest(case.terms.precision)
}

/// What a case declares that changes which of its reference's kinks get room.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct KinkTerms {
    roundoff: f64,
    strict: bool,
}

impl KinkTerms {
    pub fn of(case: &Case) -> Self {
        Self {
            roundoff: declared_roundoff(case),
            strict: case.terms.strict_kinks,
        }
    }
}

/// A series of calls on one set of inputs.
pub struct Series<'a, 'r> {
    pub case: &'a Case,
    pub reference: &'a mut StepReference<'r>,
    pub wide: &'a Trace,
    pub call: &'a Call,
    pub inputs: &'a Tensors,
    pub upstream: Option<&'a Tensor>,
}

impl Series<'_, '_> {
    pub fn run(mut self) -> Result<Bounded, CallError> {
        let results = self.pass(self.request(TracePass::Truth, 0), true)?;
        let traced = self.reference.last_trace.clone();
        let working = Arith::of(self.case.dtype).working.unit;
        let gain = if working < SINGLE { FLOAT64_GAIN } else { 1.0 };
        let rounding = Trace {
            errors: TraceErrors {
                pointwise: working,
                sums: working,
                operands: 0.0,
                narrow: true,
                fast: self.case.terms.precision.fast_transcendentals,
            },
            gain,
            ..self.request(TracePass::Rounding, 0)
        };

        let mut all: Vec<_> = results.all().map(|one| Draws::new(one, gain)).collect();
        let forward = results.outputs.len() + results.after.len();
        for (draws, name) in all[forward..].iter_mut().zip(results.grads.keys()) {
            draws.watch_ties_of(&self.inputs[name]);
        }
        self.draw(&rounding, DRAWS, &mut all, Draws::add_rounding)?;
        for draws in &mut all {
            draws.finish_rounding();
        }
        if traced.has_kinks {
            self.measure_declared_reach(rounding, working)?;
        }
        self.probe(Declarable::Compute, &mut all, forward)?;
        self.probe(Declarable::Accumulate, &mut all, forward)?;
        if self.reference.last_trace.near_kinks {
            let kinks = self.request(TracePass::Kinks, 0);
            let has_many = all.iter().any(|draws| draws.truth().len() > MANY_ELEMENTS);
            let count = if has_many { 2 * DRAWS } else { DRAWS };
            self.draw(&kinks, count, &mut all, Draws::add_kinks)?;
        }

        let errors = all.into_iter().enumerate().map(|(index, draws)| {
            if index < forward {
                draws.into_errors(traced.longest_forward_sum, working, false)
            } else {
                draws.into_errors(traced.longest_sum, working, true)
            }
        });
        let mut bounds = Bounds::in_order_of(&results, errors);
        for (position, errors) in bounds.outputs.iter_mut().enumerate() {
            if let Some(params) = &mut errors.traits.traced {
                params.is_narrowed = traced.narrowed.contains(&position);
            }
        }
        Ok(Bounded {
            results,
            bounds,
            traced,
        })
    }

    fn request(&self, pass: TracePass, draw: u32) -> Trace {
        Trace {
            pass,
            draw,
            ..self.wide.clone()
        }
    }

    fn pass(&mut self, request: Trace, with_gradients: bool) -> Result<Results, CallError> {
        self.reference.trace = Some(request);
        let upstream = if with_gradients { self.upstream } else { None };
        self.reference.run(self.call, self.inputs, upstream)
    }

    fn draw<'t>(
        &mut self,
        request: &Trace,
        count: usize,
        all: &mut [Draws<'t>],
        add: fn(&mut Draws<'t>, usize, &Tensor),
    ) -> Result<(), CallError> {
        for draw in 0..count {
            let mut request = request.clone();
            request.draw = draw as u32;
            let results = self.pass(request, true)?;
            for (draws, moved) in all.iter_mut().zip(results.all()) {
                add(draws, draw, moved);
            }
        }
        Ok(())
    }

    /// A kernel that is declared to be coarser can reach kinks that are further off.
    fn measure_declared_reach(
        &mut self,
        mut request: Trace,
        working: f64,
    ) -> Result<(), CallError> {
        let declared = declared_roundoff(self.case);
        if declared <= working {
            return Ok(());
        }
        request.gain = 1.0;
        request.errors.operands = declared;
        let terms = &self.case.terms;
        request.errors.sums = working.max(terms.tolerances.coarsest_sums(terms.precision));
        for draw in DRAWS..2 * DRAWS {
            request.draw = draw as u32;
            self.pass(request.clone(), false)?;
        }
        Ok(())
    }

    /// Measures what a declaration would add. The first `forward` results are not gradients.
    fn probe(
        &mut self,
        kind: Declarable,
        all: &mut [Draws],
        forward: usize,
    ) -> Result<(), CallError> {
        let is_small =
            |draws: &Draws| draws.truth().dtype.is_float() && draws.truth().len() < FEW_ELEMENTS;
        let has_small_gradient = all[forward..].iter().any(is_small);
        let count = if all.iter().any(is_small) {
            PROBES_FOR_FEW
        } else {
            1
        };
        for draw in 0..count {
            let mut request = self.request(TracePass::Probe, draw);
            match kind {
                Declarable::Compute => request.errors.operands = SINGLE,
                Declarable::Accumulate => {
                    request.errors.sums = SINGLE;
                    request.concludes = (draw + 1 == count).then_some(DRAWS as u32);
                }
            }
            let results = self.pass(request, draw == 0 || has_small_gradient)?;
            for (draws, moved) in all.iter_mut().zip(results.all()) {
                if draw == 0 || is_small(draws) {
                    draws.add_probe(kind, SINGLE, moved);
                }
            }
        }
        Ok(())
    }
}
