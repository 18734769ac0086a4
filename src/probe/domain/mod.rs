//! The space of cases that a probe explores.
//!
//! A case is drawn by making named choices. Each is of one *level* of a *factor*: `dtype` is a
//! factor, and `float16` one of its levels. A factor's first level is its plainest.

mod abilities;
mod build;
mod choice;
mod extras;
mod memory;
#[cfg(test)]
mod opinfo_tests;
mod spelling;
mod stretch;

pub use abilities::Abilities;
pub use build::Refusal;
pub use choice::{
    CALLS, Choice, Chooser, DTYPE, Decide, GRADIENTS, NO_GRADIENTS, REVISITED, UPSTREAM,
    data_factor, is_data,
};
pub use extras::{Extras, Listed, Removal};
use indexmap::IndexMap;
pub use memory::SHARING;
pub use stretch::Stretch;

use super::source::SpecSource;
use crate::case::{Case, Draft, GradDraft, Terms};
use crate::ops::{Attr, Op};
use crate::tensor::{DType, numel};

/// The dtypes that an op is probed in besides the usual floating ones, if it takes them.
const WHOLE_DTYPES: [DType; 5] = [DType::I32, DType::I64, DType::I8, DType::U8, DType::Bool];

/// A level for each of some factors. The others stay at their first.
pub type Picks = IndexMap<String, Attr>;

/// The levels that a spec gives some factors, in place of their usual ones.
pub type Pins = IndexMap<String, Vec<Attr>>;

pub struct Domain {
    pub name: String,
    pub subject: Subject,
    /// It is empty if the subject is a spec that names its dtypes.
    pub dtypes: Vec<DType>,
    /// Further dtypes, which nobody has asked for.
    pub optional_dtypes: Vec<DType>,
    pub abilities: Abilities,
    /// The ranks of a custom op's first output: that of the plainest case, and then those of the
    /// levels that change it.
    pub output_ranks: Vec<(Picks, usize)>,
    /// Every case has `invariant: batch`.
    pub batch_invariant: bool,
    /// The plainest case has a batch.
    has_batch: bool,
    pub pins: Pins,
    /// The pinned factors that are sizes. A case that does not use one of them would break the pin,
    /// and is dropped.
    pub pinned_sizes: Vec<String>,
}

/// Where a domain's shapes and attributes come from.
pub enum Subject {
    Catalog(CatalogOp),
    /// A spec that has inputs of its own.
    Spec(SpecSource),
}

/// An op of the catalog, and what holds for all its cases.
pub struct CatalogOp {
    pub op: &'static Op,
    /// These override the attributes that are drawn.
    pub attrs: IndexMap<String, Attr>,
    pub terms: Terms,
    pub grad: Option<GradDraft>,
}

/// All that it takes to build a case.
#[derive(Clone, Default)]
pub struct Request {
    pub picks: Picks,
    pub extras: Extras,
    /// It seeds the case's data.
    pub seed: u64,
}

impl Request {
    pub fn of(picks: Picks, seed: u64) -> Self {
        Self {
            picks,
            extras: Extras::default(),
            seed,
        }
    }

    pub fn with(mut self, name: &str, level: Attr) -> Self {
        self.picks.insert(name.into(), level);
        self
    }

    pub fn with_word(self, name: &str, word: &str) -> Self {
        self.with(name, Attr::Str(word.into()))
    }

    /// Sets a factor back to its first level.
    pub fn without(mut self, name: &str) -> Self {
        self.picks.swap_remove(name);
        self
    }
}

/// A valid case, and the choices that led to it.
#[derive(Clone)]
pub struct Drawn {
    pub choices: Vec<Choice>,
    pub extras: Extras,
    pub draft: Draft,
    pub case: Case,
}

/// Choices that led to no case.
pub struct Dropped {
    pub choices: Vec<Choice>,
    pub refusal: Refusal,
}

impl Drawn {
    pub fn picks(&self) -> Picks {
        self.choices
            .iter()
            .map(|choice| (choice.factor.name.clone(), choice.level.clone()))
            .collect()
    }

    pub fn request(&self) -> Request {
        Request {
            picks: self.picks(),
            extras: self.extras.clone(),
            seed: self.draft.seed,
        }
    }

    /// Whether the case took every one of these levels.
    pub fn has(&self, picks: &Picks) -> bool {
        took(&self.choices, picks)
    }

    /// Whether a kernel may turn the case down with any clear exception.
    pub fn is_optional(&self) -> bool {
        self.extras.is_optional() || self.choices.iter().any(Choice::is_optional)
    }

    /// Whether the case is in a dtype that nobody has asked for.
    pub fn has_optional_dtype(&self) -> bool {
        let mut choices = self.choices.iter();
        choices.any(|choice| choice.is_common(DTYPE) && choice.is_optional())
    }

    pub fn shapes(&self) -> Vec<&[usize]> {
        let inputs = self.draft.inputs.values();
        inputs.map(|input| &input.shape[..]).collect()
    }

    /// The number of elements in the inputs and the outputs.
    pub fn size(&self) -> usize {
        let inputs = self.case.inputs.values().map(|input| input.source.len());
        let outputs = self.case.outputs.iter().flatten();
        inputs
            .chain(outputs.map(|output| numel(&output.shape)))
            .sum()
    }

    /// The names of the inputs that are not output buffers.
    pub fn read_inputs(&self) -> Vec<&String> {
        let names = self.draft.inputs.keys();
        names
            .filter(|name| !self.draft.custom.is_output_buffer(name))
            .collect()
    }
}

fn took(choices: &[Choice], picks: &Picks) -> bool {
    picks.iter().all(|(name, level)| {
        let mut choices = choices.iter();
        choices.any(|choice| choice.factor.name == *name && choice.level == *level)
    })
}

impl Domain {
    pub fn new(name: String, subject: Subject, dtypes: Vec<DType>) -> Self {
        Self {
            name,
            subject,
            dtypes,
            optional_dtypes: Vec::new(),
            abilities: Abilities::all(),
            output_ranks: Vec::new(),
            batch_invariant: false,
            has_batch: false,
            pins: Pins::new(),
            pinned_sizes: Vec::new(),
        }
    }

    /// The whole domain of an op of the catalog.
    pub fn of(op: &'static Op, dtypes: Vec<DType>) -> Self {
        let subject = Subject::Catalog(CatalogOp {
            op,
            attrs: IndexMap::new(),
            terms: Terms::default(),
            grad: Some(GradDraft::default()),
        });
        Self::new(op.name.into(), subject, dtypes)
    }

    /// Takes note of what the plainest case is like, once all pins are set.
    pub fn settle(&mut self) {
        let plainest = self.build(&Request::default());
        self.has_batch = plainest.is_some_and(|drawn| build::has_batch(drawn.case.call()));
    }

    /// Adds the integer dtypes and bool, as far as the plainest case can have them.
    pub fn add_whole_dtypes(&mut self) {
        self.optional_dtypes = WHOLE_DTYPES.into();
        let is_taken = |dtype: &DType| {
            let request = Request::default().with_word(DTYPE, dtype.name());
            self.build(&request).is_some()
        };
        self.optional_dtypes = WHOLE_DTYPES.into_iter().filter(is_taken).collect();
    }

    /// The case of these picks. A factor that does not offer its pick takes its first level.
    pub fn pick(&self, picks: &Picks, seed: u64) -> Option<Drawn> {
        self.build(&Request::of(picks.clone(), seed))
    }

    pub fn build(&self, request: &Request) -> Option<Drawn> {
        let picks = &request.picks;
        let mut decide = |choice: &Choice, _: &[Choice]| match picks.get(&choice.factor.name) {
            Some(level) if choice.offers(level) => level.clone(),
            _ => choice.level.clone(),
        };
        self.draw_with(request.seed, &request.extras, &mut decide)
            .ok()
    }

    /// The choices that come up beside these picks. It is quick, as every size stays plain.
    pub fn sketch(&self, picks: &Picks) -> Vec<Choice> {
        let mut decide = |choice: &Choice, _: &[Choice]| match picks.get(&choice.factor.name) {
            Some(level) if choice.offers(level) && !choice.factor.is_size => level.clone(),
            _ => choice.level.clone(),
        };
        match self.draw(0, &mut decide) {
            Ok(drawn) => drawn.choices,
            Err(dropped) => dropped.choices,
        }
    }

    /// Builds a case, and asks `decide` for each level. `seed` seeds the case's data.
    pub fn draw<'a>(&'a self, seed: u64, decide: &'a mut Decide<'a>) -> Result<Drawn, Dropped> {
        self.draw_with(seed, &Extras::default(), decide)
    }

    fn draw_with<'a>(
        &'a self,
        seed: u64,
        extras: &Extras,
        decide: &'a mut Decide<'a>,
    ) -> Result<Drawn, Dropped> {
        let mut chooser = Chooser::new(&self.pins, decide);
        let built = build::case(self, seed, extras, &mut chooser);
        let choices = chooser.into_choices();
        match built {
            Ok((draft, case)) => Ok(Drawn {
                choices,
                extras: extras.clone(),
                draft,
                case,
            }),
            Err(refusal) => Err(Dropped { choices, refusal }),
        }
    }

    /// A case that is like this one but for its shapes, which are larger if they can be.
    pub fn with_other_shape(&self, drawn: &Drawn) -> Option<Drawn> {
        let mut alike = Request::of(drawn.picks(), drawn.draft.seed.wrapping_add(1)).without(CALLS);
        alike.extras.is_earlier = true;
        let mut requests = Vec::new();
        for choice in drawn.choices.iter().filter(|choice| choice.is_free_size()) {
            let size = choice.level.as_int().unwrap_or(0);
            requests.push(
                alike
                    .clone()
                    .with(&choice.factor.name, Attr::Int(2 * size.max(1))),
            );
        }
        if let Subject::Catalog(_) = self.subject
            && let Some((name, input)) = drawn.draft.inputs.first()
        {
            for (axis, size) in input.shape.iter().enumerate().rev() {
                let mut request = alike.clone();
                request.extras.stretch = Some(Stretch {
                    input: name.clone(),
                    axis,
                    size: 2 * size.max(&1),
                });
                requests.push(request);
            }
        }
        alike.picks.retain(|name, _| name == DTYPE);
        requests.push(alike);
        let mut cases = requests.iter().filter_map(|request| self.build(request));
        cases.find(|other| other.shapes() != drawn.shapes())
    }
}
