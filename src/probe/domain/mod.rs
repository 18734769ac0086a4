//! The space of cases that a probe explores.
//!
//! A case is drawn by making named choices. Each is of one *level* of a *factor*: `dtype` is a
//! factor, and `float16` one of its levels. A factor's first level is its plainest.

mod build;
mod choice;

pub use build::Refusal;
pub use choice::{Choice, Chooser, DTYPE, Decide, GRADIENTS, NO_GRADIENTS, UPSTREAM, is_data};
use indexmap::IndexMap;

use super::source::SpecSource;
use crate::case::{Case, Draft, GradDraft, Terms};
use crate::ops::{Attr, Op};
use crate::tensor::{DType, numel};

/// A level for each of some factors. The others stay at their first.
pub type Picks = IndexMap<String, Attr>;

/// The levels that a spec gives some factors, in place of their usual ones.
pub type Pins = IndexMap<String, Vec<Attr>>;

pub struct Domain {
    pub name: String,
    pub subject: Subject,
    /// It is empty if the subject is a spec that names its dtypes.
    pub dtypes: Vec<DType>,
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

/// A valid case, and the choices that led to it.
#[derive(Clone)]
pub struct Drawn {
    pub choices: Vec<Choice>,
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

    /// Whether the case took every one of these levels.
    pub fn has(&self, picks: &Picks) -> bool {
        picks.iter().all(|(name, level)| {
            let mut choices = self.choices.iter();
            choices.any(|choice| choice.factor.name == *name && choice.level == *level)
        })
    }

    /// The number of elements in the inputs and the outputs.
    pub fn size(&self) -> usize {
        let inputs = self.case.inputs.values().map(|input| input.source.len());
        let outputs = self.case.outputs.iter().flatten();
        inputs
            .chain(outputs.map(|output| numel(&output.shape)))
            .sum()
    }
}

impl Domain {
    pub fn new(name: String, subject: Subject, dtypes: Vec<DType>) -> Self {
        Self {
            name,
            subject,
            dtypes,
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

    /// The case of these picks. A factor that does not offer its pick takes its first level.
    pub fn pick(&self, picks: &Picks, seed: u64) -> Option<Drawn> {
        let mut decide = |choice: &Choice, _: &[Choice]| match picks.get(&choice.factor.name) {
            Some(level) if choice.offers(level) => level.clone(),
            _ => choice.level.clone(),
        };
        self.draw(seed, &mut decide).ok()
    }

    /// Builds a case, and asks `decide` for each level. `seed` seeds the case's data.
    pub fn draw<'a>(&'a self, seed: u64, decide: &'a mut Decide<'a>) -> Result<Drawn, Dropped> {
        let mut chooser = Chooser::new(&self.pins, decide);
        let built = build::case(self, seed, &mut chooser);
        let choices = chooser.into_choices();
        match built {
            Ok((draft, case)) => Ok(Drawn {
                choices,
                draft,
                case,
            }),
            Err(refusal) => Err(Dropped { choices, refusal }),
        }
    }
}
