//! The space of cases that a probe explores, as named choices.

use indexmap::IndexMap;

use super::data::{self, Target};
use super::source::SpecSource;
use crate::case::{Case, Draft, GradDraft, InputDraft, StepDraft, Terms, Upstream};
use crate::ops::draw::{Data, Draw, Factor, Slot};
use crate::ops::{Attr, Op};
use crate::tensor::layout::Requested;
use crate::tensor::{DType, numel};

/// Elements in all the tensors of one case. Larger ones cost much, and add no trigger.
const LARGEST: usize = 600_000;

pub const DTYPE: &str = "dtype";
pub const GRADIENTS: &str = "gradients";
pub const UPSTREAM: &str = "upstream";

/// A level for each of some factors. The others stay at their first.
pub type Picks = IndexMap<String, Attr>;

pub enum Subject {
    Catalog {
        op: &'static Op,
        attrs: IndexMap<String, Attr>,
        terms: Terms,
        grad: Option<GradDraft>,
    },
    /// A spec that has inputs of its own.
    Spec(SpecSource),
}

pub struct Domain {
    pub name: String,
    pub subject: Subject,
    pub dtypes: Vec<DType>,
    /// Factors whose levels a spec has replaced.
    pub pins: IndexMap<String, Vec<Attr>>,
    /// The pinned sizes. A case in which one of them has no say would break the pin.
    pub sized: Vec<String>,
}

/// A factor that a case met, and the level that it took.
#[derive(Debug, Clone)]
pub struct Choice {
    pub factor: Factor,
    pub level: Attr,
    pub pinned: bool,
    /// Whether every op has it, rather than this op alone.
    pub common: bool,
}

impl Choice {
    pub fn is_plain(&self) -> bool {
        self.level == self.factor.levels[0]
    }

    pub fn data(&self) -> Option<&'static data::Kind> {
        match &self.level {
            Attr::Str(kind) if self.common && self.factor.name.ends_with(".data") => {
                data::find(kind)
            }
            _ => None,
        }
    }
}

#[derive(Clone)]
pub struct Drawn {
    pub choices: Vec<Choice>,
    pub draft: Draft,
    pub case: Case,
}

impl Drawn {
    pub fn picks(&self) -> Picks {
        self.choices
            .iter()
            .map(|choice| (choice.factor.name.clone(), choice.level.clone()))
            .collect()
    }

    /// The elements in its inputs and outputs.
    pub fn size(&self) -> usize {
        let outputs = self
            .case
            .outputs
            .iter()
            .flatten()
            .map(|output| numel(&output.shape));
        self.case
            .inputs
            .values()
            .map(|input| input.source.len())
            .chain(outputs)
            .sum()
    }
}

/// Asked for the level of each factor as it comes up, with the choices so far.
pub type Decide<'a> = dyn FnMut(&Choice, &[Choice]) -> Attr + 'a;

pub struct Chooser<'a> {
    pins: &'a IndexMap<String, Vec<Attr>>,
    decide: &'a mut Decide<'a>,
    pub choices: Vec<Choice>,
}

impl Chooser<'_> {
    pub fn choose(&mut self, mut factor: Factor, common: bool) -> Attr {
        if let Some(known) = self
            .choices
            .iter()
            .find(|choice| choice.factor.name == factor.name)
        {
            return known.level.clone();
        }
        let pin = self.pins.get(&factor.name);
        factor.levels = pin.cloned().unwrap_or(factor.levels);
        let mut choice = Choice {
            level: factor.levels[0].clone(),
            factor,
            pinned: pin.is_some(),
            common,
        };
        choice.level = (self.decide)(&choice, &self.choices);
        self.choices.push(choice.clone());
        choice.level
    }

    fn word(&mut self, name: String, words: &[&str]) -> String {
        let levels = words.iter().map(|&word| Attr::Str(word.into())).collect();
        self.choose(
            Factor {
                name,
                levels,
                is_size: false,
            },
            true,
        )
        .to_string()
    }

    fn layout(&mut self, of: &str, shape: &[usize], may_repeat: bool) -> Requested {
        let fits =
            |name: &&str| Requested::format(name).is_some_and(|format| format.fit(shape).is_ok());
        let all = [
            "contiguous",
            "channels_last",
            "transposed",
            "sliced",
            "broadcast",
        ];
        let names: Vec<_> = all
            .into_iter()
            .take(4 + usize::from(may_repeat))
            .filter(fits)
            .collect();
        Requested::format(&self.word(format!("{of}.format"), &names)).unwrap_or_default()
    }
}

impl Domain {
    pub fn of(op: &'static Op, dtypes: Vec<DType>) -> Self {
        let subject = Subject::Catalog {
            op,
            attrs: IndexMap::new(),
            terms: Terms::default(),
            grad: Some(GradDraft::default()),
        };
        Self {
            name: op.name.into(),
            subject,
            dtypes,
            pins: IndexMap::new(),
            sized: Vec::new(),
        }
    }

    /// The case of these picks. One that a factor no longer offers gives way to its first level.
    pub fn pick(&self, picks: &Picks, seed: u64) -> Option<Drawn> {
        let mut decide = |choice: &Choice, _: &[Choice]| {
            let offered = |level: &&Attr| {
                choice.factor.levels.contains(level) || (choice.factor.is_size && !choice.pinned)
            };
            picks
                .get(&choice.factor.name)
                .filter(offered)
                .unwrap_or(&choice.level)
                .clone()
        };
        self.draw(seed, &mut decide).ok()
    }

    /// An error holds the choices of a case that the op refuses, or that is too big, and why.
    pub fn draw<'a>(
        &'a self,
        seed: u64,
        decide: &'a mut Decide<'a>,
    ) -> Result<Drawn, (Vec<Choice>, String)> {
        let mut chooser = Chooser {
            pins: &self.pins,
            decide,
            choices: Vec::new(),
        };
        match self.build(seed, &mut chooser) {
            Ok((draft, case)) => Ok(Drawn {
                choices: chooser.choices,
                draft,
                case,
            }),
            Err(why) => Err((chooser.choices, why)),
        }
    }

    fn build(&self, seed: u64, chooser: &mut Chooser) -> Result<(Draft, Case), String> {
        let names: Vec<_> = self.dtypes.iter().map(|dtype| dtype.name()).collect();
        let dtype = (!names.is_empty())
            .then(|| DType::try_from(chooser.word(DTYPE.into(), &names)))
            .transpose()?;
        let (mut draft, slots) = match &self.subject {
            Subject::Spec(source) => source.draft(dtype, chooser)?,
            Subject::Catalog {
                op,
                attrs,
                terms,
                grad,
            } => {
                let mut choose = |factor| chooser.choose(factor, false);
                let mut draw = Draw::new(dtype.unwrap_or(DType::F32), seed, &mut choose);
                (op.probe)(&mut draw);
                draw.attrs.extend(attrs.clone());
                let input = |slot: &Slot| {
                    let dtype = slot
                        .dtype
                        .unwrap_or(InputDraft::usual_dtype(op.name, &slot.name, draw.dtype));
                    let input = InputDraft {
                        shape: slot.shape.clone(),
                        dtype,
                        recipe: None,
                        layout: Requested::default(),
                    };
                    (slot.name.clone(), input)
                };
                let inputs = draw.inputs.iter().map(input).collect();
                let op = StepDraft {
                    name: op.name.into(),
                    attrs: draw.attrs,
                };
                (
                    Draft {
                        inputs,
                        terms: terms.clone(),
                        grad: grad.clone(),
                        ..Draft::new(op, draw.dtype)
                    },
                    draw.inputs,
                )
            }
        };
        let is_met = |name: &&String| {
            chooser
                .choices
                .iter()
                .any(|choice| choice.factor.name == **name)
        };
        if let Some(name) = self.sized.iter().find(|name| !is_met(name)) {
            return Err(format!("the case has no `{name}`"));
        }
        (draft.id, draft.seed) = (self.name.clone(), seed);
        let elements = |shapes: &mut dyn Iterator<Item = &Vec<usize>>| {
            shapes.fold(0_usize, |sum, s| sum.saturating_add(numel(s)))
        };
        let size = elements(&mut draft.inputs.values().map(|input| &input.shape));
        let limit = LARGEST.max(self.spec_size());
        if size > limit {
            return Err("the case is too big to probe".into());
        }
        // Data has no bearing on shapes, so the outputs are known before any is made.
        let outline = draft.outline().map_err(|invalid| invalid.problem)?;
        if size + elements(&mut outline.outputs.iter().flatten().map(|output| &output.shape))
            > limit
        {
            return Err("the case is too big to probe".into());
        }
        let call = &outline.steps[0];
        let updated = call.op.map_or(&[][..], |op| (op.updates)(call));
        for slot in &slots {
            let input = &mut draft.inputs[&slot.name];
            if !input.layout.is_given() {
                let literal = matches!(
                    slot.data,
                    Data::Values(_) | Data::Fixed(crate::tensor::Recipe::Data(_))
                );
                input.layout = chooser.layout(
                    &slot.name,
                    &slot.shape,
                    !literal && !updated.contains(&slot.name.as_str()),
                );
            }
            let kinds = data::kinds(
                slot,
                input.dtype,
                call.op.is_none() || outline.steps.len() > 1,
            );
            let kind = if kinds.is_empty() {
                String::new()
            } else {
                chooser.word(format!("{}.data", slot.name), &kinds)
            };
            let repeats = input.layout.fit(&slot.shape)?.broadcast_axes(&slot.shape);
            input.recipe = Target {
                slot,
                dtype: input.dtype,
                seed,
                repeats: &repeats,
            }
            .recipe(&kind);
        }
        if let Some(grad) = draft.grad.as_mut().filter(|_| !outline.wrt.is_empty()) {
            // Kernels branch on which gradients are needed, and on whether any is.
            let singles = outline
                .wrt
                .iter()
                .filter(|_| outline.wrt.len() > 1)
                .map(String::as_str);
            let which = chooser.word(
                GRADIENTS.into(),
                &["all", "none"]
                    .into_iter()
                    .chain(singles)
                    .collect::<Vec<_>>(),
            );
            match which.as_str() {
                "all" => {}
                "none" => grad.wrt = Some(Vec::new()),
                _ => grad.wrt = Some(vec![which.clone()]),
            }
            if which != "none" && !grad.layout.is_given() && grad.upstream == Upstream::Random {
                // A custom op's output is taken to be like its first input. If not, the case is dropped.
                let like = outline
                    .outputs
                    .as_ref()
                    .map_or(&call.first().shape, |outputs| &outputs[0].shape);
                grad.layout = chooser.layout(UPSTREAM, like, true);
                if chooser.word(format!("{UPSTREAM}.data"), &["normal", "positive"]) == "positive" {
                    grad.upstream = Upstream::Recipe(crate::tensor::Recipe::Range(0.0, 1.0));
                }
            }
        }
        let case = draft.finish().map_err(|invalid| invalid.problem)?;
        Ok((draft, case))
    }

    /// A spec's own sizes are never too big.
    fn spec_size(&self) -> usize {
        match &self.subject {
            Subject::Spec(source) => 4 * source.plain_size,
            Subject::Catalog { .. } => 0,
        }
    }
}
