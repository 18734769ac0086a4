//! Builds a case from choices: the dtype, then the op's shapes and attributes, then each input's
//! layout and data, then the gradients.

use super::{CatalogOp, Chooser, DTYPE, Domain, GRADIENTS, NO_GRADIENTS, Subject, UPSTREAM};
use crate::case::{Case, Draft, GradDraft, InputDraft, StepDraft, Upstream};
use crate::ops::draw::{Data, Draw, Slot};
use crate::ops::{ArgumentError, Call};
use crate::probe::data::{self, Kind, Target};
use crate::spec::SpecError;
use crate::tensor::layout::{LayoutError, Requested};
use crate::tensor::{DType, Recipe, UnknownDType, numel};

/// The elements in all the tensors of one case. Larger cases cost much, and set off no more faults.
const MOST_ELEMENTS: usize = 600_000;
/// A spec's cases may always be this many times as large as the inputs of its first.
const SPEC_HEADROOM: usize = 4;
const ALL_GRADIENTS: &str = "all";

/// Why some choices make no case.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("the case has no `{0}`")]
    PinUnused(String),
    #[error("the case is too big to probe")]
    TooBig,
    #[error("{}", .0.problem)]
    Arguments(Box<ArgumentError>),
    #[error("{}", .0.message)]
    Spec(Box<SpecError>),
    #[error(transparent)]
    DType(#[from] UnknownDType),
    #[error(transparent)]
    Layout(#[from] LayoutError),
}

impl From<ArgumentError> for Refusal {
    fn from(error: ArgumentError) -> Self {
        Self::Arguments(Box::new(error))
    }
}

impl From<SpecError> for Refusal {
    fn from(error: SpecError) -> Self {
        Self::Spec(Box::new(error))
    }
}

pub fn case(domain: &Domain, seed: u64, chooser: &mut Chooser) -> Result<(Draft, Case), Refusal> {
    let dtype = choose_dtype(&domain.dtypes, chooser)?;
    let (mut draft, slots) = match &domain.subject {
        Subject::Catalog(op) => op.draft(dtype.unwrap_or(DType::F32), seed, chooser),
        Subject::Spec(source) => source.draft(dtype, chooser)?,
    };
    for name in &domain.pinned_sizes {
        if chooser.chosen(name).is_none() {
            return Err(Refusal::PinUnused(name.clone()));
        }
    }
    draft.id = domain.name.clone();
    draft.seed = seed;

    let mut allowance = domain.subject.most_elements();
    for input in draft.inputs.values() {
        spend(&mut allowance, &input.shape)?;
    }
    // Data has no bearing on shapes, so the outputs are known before any data is made.
    let outline = draft.outline()?;
    for output in outline.outputs.iter().flatten() {
        spend(&mut allowance, &output.shape)?;
    }

    for slot in &slots {
        let input = &mut draft.inputs[&slot.name];
        fill_input(input, slot, &outline.steps, seed, chooser)?;
    }
    if let Some(grad) = &mut draft.grad
        && !outline.wrt.is_empty()
    {
        // A custom op's output is taken to be like its first input. If not, the case is dropped.
        let output_shape = match &outline.outputs {
            Some(outputs) => &outputs[0].shape,
            None => &outline.steps[0].first().shape,
        };
        choose_gradients(grad, &outline.wrt, output_shape, chooser);
    }
    let case = draft.finish()?;
    Ok((draft, case))
}

impl Subject {
    fn most_elements(&self) -> usize {
        match self {
            Self::Catalog(_) => MOST_ELEMENTS,
            Self::Spec(source) => MOST_ELEMENTS.max(SPEC_HEADROOM * source.plain_size),
        }
    }
}

impl CatalogOp {
    /// Has the op choose its shapes and attributes. The inputs have no layout or data yet.
    fn draft(&self, dtype: DType, seed: u64, chooser: &mut Chooser) -> (Draft, Vec<Slot>) {
        let mut choose = |factor| chooser.level(factor);
        let mut draw = Draw::new(dtype, seed, &mut choose);
        (self.op.probe)(&mut draw);
        draw.attrs.extend(self.attrs.clone());
        let step = StepDraft {
            name: self.op.name.into(),
            attrs: draw.attrs,
        };
        let mut draft = Draft::new(step, draw.dtype);
        draft.terms = self.terms.clone();
        draft.grad = self.grad.clone();
        for slot in &draw.inputs {
            let usual_dtype = InputDraft::usual_dtype(self.op.name, &slot.name, draw.dtype);
            let input = InputDraft {
                shape: slot.shape.clone(),
                dtype: slot.dtype.unwrap_or(usual_dtype),
                recipe: None,
                layout: Requested::default(),
            };
            draft.inputs.insert(slot.name.clone(), input);
        }
        (draft, draw.inputs)
    }
}

fn choose_dtype(dtypes: &[DType], chooser: &mut Chooser) -> Result<Option<DType>, UnknownDType> {
    if dtypes.is_empty() {
        return Ok(None);
    }
    let names: Vec<_> = dtypes.iter().map(|dtype| dtype.name()).collect();
    DType::try_from(chooser.common(DTYPE.into(), &names)).map(Some)
}

/// Takes a tensor's elements from those that the case may still have.
fn spend(allowance: &mut usize, shape: &[usize]) -> Result<(), Refusal> {
    *allowance = allowance.checked_sub(numel(shape)).ok_or(Refusal::TooBig)?;
    Ok(())
}

/// Chooses an input's layout, unless a spec gave it, and then its data.
fn fill_input(
    input: &mut InputDraft,
    slot: &Slot,
    steps: &[Call],
    seed: u64,
    chooser: &mut Chooser,
) -> Result<(), LayoutError> {
    let call = &steps[0];
    if !input.layout.is_given() {
        let is_literal = matches!(slot.data, Data::Values(_) | Data::Fixed(Recipe::Data(_)));
        let is_updated = call
            .op
            .is_some_and(|op| (op.updates)(call).contains(&slot.name.as_str()));
        let may_broadcast = !is_literal && !is_updated;
        input.layout = chooser.layout(&slot.name, &slot.shape, may_broadcast);
    }

    let mut kinds = data::kinds(slot, input.dtype);
    // Only for a lone op of the catalog is it known what NaN and the infinities should give.
    if call.op.is_none() || steps.len() > 1 {
        kinds.retain(|kind| kind.class().is_finite());
    }
    let kind = if kinds.is_empty() {
        Kind::Normal
    } else {
        chooser.data(&slot.name, &kinds)
    };
    let target = Target {
        slot,
        dtype: input.dtype,
        seed,
        repeats: &input.layout.fit(&slot.shape)?.broadcast_axes(&slot.shape),
    };
    input.recipe = target.recipe(kind);
    Ok(())
}

/// Kernels branch on which gradients are needed, and on whether any is.
fn choose_gradients(
    grad: &mut GradDraft,
    wrt: &[String],
    output_shape: &[usize],
    chooser: &mut Chooser,
) {
    let mut levels = vec![ALL_GRADIENTS, NO_GRADIENTS];
    if wrt.len() > 1 {
        levels.extend(wrt.iter().map(String::as_str));
    }
    match chooser.common(GRADIENTS.into(), &levels).as_str() {
        ALL_GRADIENTS => {}
        NO_GRADIENTS => {
            grad.wrt = Some(Vec::new());
            return;
        }
        input => grad.wrt = Some(vec![input.into()]),
    }
    if grad.layout.is_given() || grad.upstream != Upstream::Random {
        return;
    }
    grad.layout = chooser.layout(UPSTREAM, output_shape, true);
    if chooser.data(UPSTREAM, &[Kind::Normal, Kind::Positive]) == Kind::Positive {
        grad.upstream = Upstream::Recipe(Recipe::Range(0.0, 1.0));
    }
}
