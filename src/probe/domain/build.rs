//! Builds a case from choices: the dtype, then the op's shapes and attributes, then where each input
//! lies and its data, then the gradients, and last the calls around it.

use super::memory::{self, Placing};
use super::{
    CALLS, CatalogOp, Chooser, DTYPE, Domain, Drawn, Extras, GRADIENTS, NO_GRADIENTS, REVISITED,
    Subject, UPSTREAM, spelling, took,
};
use crate::case::{
    Calls, Case, Draft, GradDraft, InputDraft, NanRule, Outline, StepDraft, Upstream,
};
use crate::ops::draw::{Data, Draw, MOST_ELEMENTS, Slot};
use crate::ops::{ArgumentError, Call};
use crate::probe::data::{self, Kind, Target};
use crate::protocol::Sequence;
use crate::spec::SpecError;
use crate::tensor::layout::{LayoutError, Requested};
use crate::tensor::{DType, Recipe, UnknownDType, numel};

/// A spec's cases may always be this many times as large as the inputs of its first.
const SPEC_HEADROOM: usize = 4;
/// The same for a case that is meant to be large.
const MOST_WHEN_LARGE: usize = 1 << 27;
const ALL_GRADIENTS: &str = "all";

/// Why some choices make no case.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("the case has no `{0}`")]
    PinUnused(String),
    #[error("the case is too big to probe")]
    TooBig,
    #[error("the case cannot have another shape")]
    Rigid,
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

pub fn case(
    domain: &Domain,
    seed: u64,
    extras: &Extras,
    chooser: &mut Chooser,
) -> Result<(Draft, Case), Refusal> {
    let (mut draft, mut slots) = shaped(domain, seed, extras, chooser)?;
    let mut allowance = if extras.is_large {
        MOST_WHEN_LARGE
    } else {
        domain.subject.most_elements()
    };
    for input in draft.inputs.values() {
        spend(&mut allowance, &input.shape)?;
    }
    // Data has no bearing on shapes, so the outputs are known before any data is made.
    let outline = draft.outline()?;
    for output in outline.outputs.iter().flatten() {
        spend(&mut allowance, &output.shape)?;
    }

    let mut builder = Builder {
        domain,
        written: written(&draft, &outline),
        draft: &mut draft,
        outline: &outline,
        chooser,
    };
    builder.choose_sharing(&mut slots);
    for slot in &slots {
        builder.fill_input(slot)?;
    }
    let has_gradients = builder.choose_gradients();
    let is_revisited = builder.choose_calls(has_gradients);
    apply_to_filled(extras, &mut draft)?;
    if is_revisited && !extras.is_earlier {
        draft.before = calls_before_revisit(domain, &draft, chooser)?;
    }
    // A row that stands alone has no batch to depend on.
    if domain.has_batch && !has_batch(&outline.steps[0]) {
        draft.terms.batch_invariant = false;
    }
    let case = draft.finish()?;
    Ok((draft, case))
}

/// Whether the catalog knows the call's results to be independent along its first axis.
pub fn has_batch(call: &Call) -> bool {
    call.op.is_some_and(|op| (op.rows)(call).axes > 0)
}

/// The draft with its shapes and attributes. The inputs have no data yet, or what a spec gave them.
fn shaped(
    domain: &Domain,
    seed: u64,
    extras: &Extras,
    chooser: &mut Chooser,
) -> Result<(Draft, Vec<Slot>), Refusal> {
    let dtype = choose_dtype(domain, chooser)?;
    let (mut draft, mut slots) = match &domain.subject {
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
    draft.terms.batch_invariant |= domain.batch_invariant;
    if let Some(stretch) = &extras.stretch
        && !stretch.apply(&mut draft, &mut slots, &domain.pins)
    {
        return Err(Refusal::Rigid);
    }
    if let Some(listed) = &extras.listed {
        listed.apply(&mut draft, &mut slots);
        if draft.is_custom() && draft.terms.nan == NanRule::Propagate {
            draft.terms.nan = NanRule::Ignore;
        }
    }
    if extras.is_optional() {
        draft.terms.batch_invariant = false;
    }
    if let Subject::Catalog(CatalogOp { op, attrs, .. }) = &domain.subject {
        let fixed: Vec<_> = attrs
            .keys()
            .chain(domain.pins.keys())
            .map(String::as_str)
            .collect();
        spelling::choose(op, &mut draft, &fixed, chooser);
    }
    Ok((draft, slots))
}

fn apply_to_filled(extras: &Extras, draft: &mut Draft) -> Result<(), Refusal> {
    for removal in &extras.removals {
        if let Some(input) = draft.finish()?.inputs.get(&removal.input) {
            let ordinary = removal.special.removed_from(&input.source.tensor());
            for (name, input) in &mut draft.inputs {
                if draft.sharing.original(name) == removal.input {
                    input.recipe = Some(ordinary.clone());
                }
            }
        }
    }
    if extras.is_first {
        draft.calls = Calls::First;
    }
    if !extras.before.is_empty() {
        draft.before = extras.before.clone();
    }
    Ok(())
}

/// A call at the draft's shape, and then one at another.
fn calls_before_revisit(
    domain: &Domain,
    draft: &Draft,
    chooser: &Chooser,
) -> Result<Vec<Draft>, Refusal> {
    let drawn = Drawn {
        choices: chooser.choices().to_vec(),
        extras: Extras::default(),
        draft: draft.clone(),
        case: draft.finish()?,
    };
    let other = domain.with_other_shape(&drawn).ok_or(Refusal::Rigid)?;
    let mut first = drawn.draft;
    first.seed = draft.seed.wrapping_add(2);
    Ok(vec![first, other.draft])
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

fn choose_dtype(domain: &Domain, chooser: &mut Chooser) -> Result<Option<DType>, UnknownDType> {
    if domain.dtypes.is_empty() {
        return Ok(None);
    }
    let names = |dtypes: &[DType]| Vec::from_iter(dtypes.iter().map(|dtype| dtype.name()));
    let name = chooser.word(
        DTYPE,
        &names(&domain.dtypes),
        &names(&domain.optional_dtypes),
    );
    DType::try_from(name).map(Some)
}

/// Takes a tensor's elements from those that the case may still have.
fn spend(allowance: &mut usize, shape: &[usize]) -> Result<(), Refusal> {
    *allowance = allowance.checked_sub(numel(shape)).ok_or(Refusal::TooBig)?;
    Ok(())
}

/// The inputs that the kernel may write to, be it through an output that lies over them.
fn written(draft: &Draft, outline: &Outline) -> Vec<String> {
    let updated = outline.steps[0].updated().iter().map(|&name| name.into());
    let aliased = draft.sharing.may_alias.values().flatten();
    let declared = draft.custom.mutations.keys().chain(aliased);
    declared.cloned().chain(updated).collect()
}

/// Makes the choices that come after the shapes.
struct Builder<'a, 'c> {
    domain: &'a Domain,
    draft: &'a mut Draft,
    outline: &'a Outline,
    written: Vec<String>,
    chooser: &'a mut Chooser<'c>,
}

impl Builder<'_, '_> {
    fn choose_sharing(&mut self, slots: &mut [Slot]) {
        let abilities = &self.domain.abilities;
        memory::choose_sharing(self.draft, slots, &self.written, abilities, self.chooser);
    }

    /// Chooses an input's layout, unless that is settled, and then its data.
    fn fill_input(&mut self, slot: &Slot) -> Result<(), LayoutError> {
        let name = &slot.name;
        if let Some(original) = self.draft.sharing.same_as.get(name) {
            self.draft.inputs[name] = self.draft.inputs[original].clone();
            return Ok(());
        }
        if !memory::has_given_place(self.draft, name) {
            let is_literal = matches!(slot.data, Data::Values(_) | Data::Fixed(Recipe::Data(_)));
            let placing = Placing {
                name,
                label: &format!("`{name}`"),
                shape: &slot.shape,
                may_broadcast: !is_literal && !self.written.contains(name),
            };
            self.draft.inputs[name].layout = placing.choose(&self.domain.abilities, self.chooser);
        }
        let kind = self.choose_data(slot);
        let input = &mut self.draft.inputs[name];
        let target = Target {
            slot,
            dtype: input.dtype,
            seed: self.draft.seed,
            repeats: &input.layout.fit(&slot.shape)?.broadcast_axes(&slot.shape),
        };
        input.recipe = target.recipe(kind);
        Ok(())
    }

    fn choose_data(&mut self, slot: &Slot) -> Kind {
        let dtype = self.draft.inputs[&slot.name].dtype;
        let is_custom = self.draft.is_custom();
        let terms = &mut self.draft.terms;
        let mut kinds = data::kinds(slot, dtype);
        if self.outline.steps.len() > 1 || (is_custom && terms.nan == NanRule::Drop) {
            // It is not known what NaN and the infinities should give.
            kinds.retain(|kind| kind.class().is_finite());
        } else if is_custom {
            data::add_non_finite(slot, dtype, &mut kinds);
        }
        if self.domain.optional_dtypes.contains(&dtype) && slot.is_limited() {
            // The true products would not fit.
            kinds.retain(|kind| *kind != Kind::Huge);
        }
        if kinds.is_empty() {
            return Kind::Normal;
        }
        let is_optional =
            |kind: Kind| kind.is_optional() || (is_custom && !kind.class().is_finite());
        let kind = self.chooser.data(&slot.name, &kinds, is_optional);
        if is_custom && !kind.class().is_finite() {
            terms.nan = NanRule::Ignore;
        }
        kind
    }

    /// Kernels branch on which gradients are needed, and on whether any is. Returns whether any is.
    fn choose_gradients(&mut self) -> bool {
        let wrt = &self.outline.wrt;
        let output_shape = self.output_shape();
        let Some(grad) = &mut self.draft.grad else {
            return false;
        };
        if wrt.is_empty() {
            return false;
        }
        let mut levels = vec![ALL_GRADIENTS, NO_GRADIENTS];
        if wrt.len() > 1 {
            levels.extend(wrt.iter().map(String::as_str));
        }
        match self.chooser.word(GRADIENTS, &levels, &[]).as_str() {
            ALL_GRADIENTS => {}
            NO_GRADIENTS => {
                grad.wrt = Some(Vec::new());
                return false;
            }
            input => grad.wrt = Some(vec![input.into()]),
        }
        choose_upstream(grad, &output_shape, self.domain, self.chooser);
        true
    }

    /// The shape of the first output. Of a custom op's, only the rank is known.
    fn output_shape(&self) -> Vec<usize> {
        if let Some(outputs) = &self.outline.outputs {
            return outputs[0].shape.clone();
        }
        let Some(((_, plain), changed)) = self.domain.output_ranks.split_first() else {
            return self.outline.steps[0].first().shape.clone();
        };
        let applies = changed
            .iter()
            .filter(|(picks, _)| took(self.chooser.choices(), picks));
        let rank = applies.map(|(_, rank)| rank).min().unwrap_or(plain);
        vec![2; *rank]
    }

    /// Chooses the passes around the call, unless a spec gave them. Returns whether the shape is to
    /// be revisited.
    fn choose_calls(&mut self, has_gradients: bool) -> bool {
        if self.draft.calls != Calls::Once || !self.draft.before.is_empty() {
            return false;
        }
        let abilities = &self.domain.abilities;
        let mut sequences = Sequence::ALL.to_vec();
        sequences.retain(|&sequence| abilities.has_sequence(sequence, has_gradients));
        let mut words: Vec<_> = sequences.iter().map(|sequence| sequence.word()).collect();
        words.push(REVISITED);
        let word = self.chooser.word(CALLS, &[Calls::Once.word()], &words);
        let calls = Calls::all().find(|calls| calls.word() == word);
        self.draft.calls = calls.unwrap_or_default();
        word == REVISITED
    }
}

fn choose_upstream(grad: &mut GradDraft, shape: &[usize], domain: &Domain, chooser: &mut Chooser) {
    if grad.layout.is_given() || grad.layout.offset > 0 || grad.upstream != Upstream::Random {
        return;
    }
    let placing = Placing {
        name: UPSTREAM,
        label: "the upstream gradient",
        shape,
        may_broadcast: true,
    };
    grad.layout = placing.choose(&domain.abilities, chooser);
    let kinds = [Kind::Normal, Kind::Positive];
    if chooser.data(UPSTREAM, &kinds, Kind::is_optional) == Kind::Positive {
        grad.upstream = Upstream::Recipe(Recipe::Range(0.0, 1.0));
    }
}
