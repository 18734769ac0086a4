//! A case as someone asked for it, and the checks that make it a [`Case`].

use std::path::PathBuf;

use indexmap::IndexMap;

use super::upstream::takes_gradient;
use super::{Calls, Case, Custom, Declared, Grad, Input, Reference, Sharing, Terms, Upstream};
use crate::base::words;
use crate::ops::check::invalid;
use crate::ops::signature::Elements;
use crate::ops::{self, ArgumentError, Attr, Call, Meta, Op, Output};
use crate::protocol::Sequence;
use crate::tensor::generate::Stream;
use crate::tensor::layout::Requested;
use crate::tensor::{DType, Recipe, Source, nibbles, numel};

/// No machine holds a tensor of more elements, and sizes derived from it cannot overflow.
pub(super) const LARGEST: usize = 1 << 36;

/// A case that has not been checked yet. Its fields are those of [`Case`], or what they come from.
#[derive(Debug, Clone)]
pub struct Draft {
    pub id: String,
    pub origin: Option<PathBuf>,
    pub tags: Vec<String>,
    pub dtype: DType,
    pub seed: u64,
    pub op: StepDraft,
    pub then: Vec<StepDraft>,
    pub order: Option<Vec<String>>,
    /// The key is the parameter's name, followed by `.INDEX` within a list.
    pub inputs: IndexMap<String, InputDraft>,
    pub grad: Option<GradDraft>,
    pub reference: Option<Reference>,
    pub custom: Custom,
    pub terms: Terms,
    pub sharing: Sharing,
    pub calls: Calls,
    pub before: Vec<Draft>,
}

#[derive(Debug, Clone, Default)]
pub struct StepDraft {
    pub name: String,
    pub attrs: IndexMap<String, Attr>,
}

#[derive(Debug, Clone)]
pub struct InputDraft {
    pub shape: Vec<usize>,
    pub dtype: DType,
    /// Without one, the op chooses the values.
    pub recipe: Option<Recipe>,
    pub layout: Requested,
}

#[derive(Debug, Clone, Default)]
pub struct GradDraft {
    /// Without a list, every differentiable input gets a gradient.
    pub wrt: Option<Vec<String>>,
    pub upstream: Upstream,
    pub layout: Requested,
    pub may_mutate: bool,
    /// The spec says `self_check: false`.
    pub trust_reference: bool,
}

/// The name of the list that an input is in, and its index there, if it is in one.
pub fn place_in_list(input: &str) -> Option<(&str, usize)> {
    let (list, index) = input.rsplit_once('.')?;
    Some((list, index.parse().ok()?))
}

/// The parameter that an input belongs to.
pub(super) fn parameter(input: &str) -> &str {
    place_in_list(input).map_or(input, |(list, _)| list)
}

/// What the elements of an input are for, if the op has a tensor parameter of that name.
fn elements(op: Option<&Op>, input: &str) -> Option<Elements> {
    op?.param(parameter(input))?.elements()
}

impl InputDraft {
    /// The dtype of an input that names none.
    pub fn usual_dtype(op: &str, input: &str, of_case: DType) -> DType {
        match elements(ops::find(op), input) {
            Some(Elements::Index) => DType::I64,
            Some(Elements::Mask) => DType::Bool,
            _ => of_case,
        }
    }
}

/// What follows from a draft's shapes and attributes, whatever its data.
pub struct Outline {
    pub steps: Vec<Call>,
    pub outputs: Option<Vec<Output>>,
    /// The inputs that get a gradient.
    pub wrt: Vec<String>,
}

impl Draft {
    /// A draft with no inputs yet, and every default.
    pub fn new(op: StepDraft, dtype: DType) -> Self {
        Self {
            id: op.name.clone(),
            origin: None,
            tags: Vec::new(),
            dtype,
            seed: 0,
            op,
            then: Vec::new(),
            order: None,
            inputs: IndexMap::new(),
            grad: Some(GradDraft::default()),
            reference: None,
            custom: Custom::default(),
            terms: Terms::default(),
            sharing: Sharing::default(),
            calls: Calls::Once,
            before: Vec::new(),
        }
    }

    /// Checks the shapes and attributes, without a look at the data.
    pub fn outline(&self) -> Result<Outline, ArgumentError> {
        let call = self.call()?;
        if self.custom.raises.is_some() {
            // The arguments are meant to be wrong, so the op's own rules do not apply.
            return Ok(Outline {
                steps: vec![Call { op: None, ..call }],
                outputs: None,
                wrt: Vec::new(),
            });
        }
        let mut outputs = outputs_of(&call)?;
        let mut steps = vec![call];
        for (index, step) in self.then.iter().enumerate() {
            let at_step = |error: ArgumentError| ArgumentError {
                at: format!("then.{index}"),
                ..error
            };
            let previous = outputs.as_ref().map(|outputs| &outputs[0]);
            let call = step.call_after(previous, self.dtype).map_err(at_step)?;
            if previous.is_some() {
                outputs = outputs_of(&call).map_err(at_step)?;
            }
            steps.push(call);
        }
        for output in outputs.as_deref().unwrap_or_default() {
            if numel(&output.shape) > LARGEST {
                let problem = format!("the output would have the shape {:?}", output.shape);
                let fix = "no machine holds that: use smaller sizes";
                return Err(invalid("op", problem, fix));
            }
        }
        Ok(Outline {
            wrt: self.wrt(&steps[0], outputs.as_deref())?,
            steps,
            outputs,
        })
    }

    /// Checks everything, and makes the case.
    ///
    /// An error's `at` is a parameter, or a path such as `then.0`, `grad.wrt` or `args`.
    pub fn finish(&self) -> Result<Case, ArgumentError> {
        let Outline {
            steps,
            mut outputs,
            wrt,
        } = self.outline()?;
        let call = &steps[0];
        let custom = self.checked_custom(call, outputs.as_deref_mut())?;
        self.check_order(call)?;
        let mut inputs = IndexMap::with_capacity(self.inputs.len());
        for name in self.inputs.keys() {
            inputs.insert(name.clone(), self.input(call, name)?);
        }
        self.check_sharing()?;
        if wrt.is_empty() && self.calls.sequence().is_some_and(Sequence::needs_gradients) {
            let problem = format!("`{}` needs a backward pass", self.calls.word());
            return Err(invalid(
                "calls",
                problem,
                "check a gradient, or remove `calls`",
            ));
        }
        let case = Case {
            id: self.id.clone(),
            origin: self.origin.clone(),
            tags: self.tags.clone(),
            dtype: self.dtype,
            seed: self.seed,
            order: self.order.clone(),
            inputs,
            grad: self.grad(wrt),
            steps,
            outputs,
            reference: self.reference.clone(),
            custom,
            terms: self.terms.clone(),
            sharing: self.sharing.clone(),
            calls: self.calls,
            before: self.earlier_cases()?,
        };
        if let Some(outputs) = &case.outputs
            && let Err(error) = case.upstream_grads(outputs)
        {
            let fix = "the upstream gradient has the shape of the output";
            return Err(invalid("grad", error.to_string(), fix));
        }
        Ok(case)
    }

    fn earlier_cases(&self) -> Result<Vec<Case>, ArgumentError> {
        let mut cases = Vec::new();
        for (index, draft) in self.before.iter().enumerate() {
            let mut case = draft.finish().map_err(|error| ArgumentError {
                at: format!("before.{index}"),
                ..error
            })?;
            case.id = format!("{} (earlier call {})", self.id, index + 1);
            cases.push(case);
        }
        Ok(cases)
    }

    fn grad(&self, wrt: Vec<String>) -> Option<Grad> {
        let grad = self.grad.as_ref()?;
        if wrt.is_empty() {
            return None;
        }
        Some(Grad {
            wrt,
            upstream: grad.upstream.clone(),
            layout: grad.layout.clone(),
            may_mutate: grad.may_mutate,
            self_check: !grad.trust_reference,
        })
    }

    fn input(&self, call: &Call, name: &str) -> Result<Input, ArgumentError> {
        let original = self.sharing.original(name);
        let draft = &self.inputs[original];
        let layout = draft.layout.fit(&draft.shape).map_err(|error| {
            let fix = "choose a format that suits the shape";
            invalid(name, error.to_string(), fix)
        })?;
        let recipe = match &draft.recipe {
            Some(recipe) => recipe.clone(),
            None => usual_recipe(call, original, draft.dtype),
        };
        let source = Source {
            dtype: draft.dtype,
            shape: draft.shape.clone(),
            recipe,
            stream: Stream::new(self.seed, original),
            broadcast: layout.broadcast_axes(&draft.shape),
        };
        source
            .check()
            .map_err(|error| invalid(name, error.to_string(), "change the values or the dtype"))?;
        // What `prepare` makes is held against the op's domain when it has been made.
        if self.custom.prepare.is_none()
            && let Some(op) = call.op
            && let Some(extent) = source.extent()
        {
            (op.domain)(call, name, extent)?;
        }
        let input = Input {
            source,
            layout: layout.clone(),
            offset: draft.layout.offset,
        };
        if nibbles::carrier(draft.dtype).is_some() {
            check_packing(call, name, &input)?;
        }
        Ok(input)
    }

    /// Checks that `args` lists only arguments of the call, and none of them twice.
    fn check_order(&self, call: &Call) -> Result<(), ArgumentError> {
        let names = || call.args.iter().map(|arg| arg.name.as_str());
        let order = self.order.as_deref().unwrap_or_default();
        for (index, name) in order.iter().enumerate() {
            if !names().any(|known| known == name) {
                let problem = format!("`{name}` is neither an input nor an attribute");
                return Err(invalid("args", problem, words::choices(name, names())));
            }
            if order[..index].contains(name) {
                let problem = format!("`{name}` is listed twice");
                return Err(invalid("args", problem, "list it once"));
            }
        }
        Ok(())
    }

    /// The inputs that get a gradient: those that the spec asks for, or else all that can have one.
    fn wrt(&self, call: &Call, outputs: Option<&[Output]>) -> Result<Vec<String>, ArgumentError> {
        let Some(grad) = &self.grad else {
            return Ok(Vec::new());
        };
        let mut wrt = Vec::new();
        for input in call.tensors() {
            if self.can_have_gradient(call, input) && self.is_differentiable(call, outputs) {
                wrt.push(input.name.clone());
            }
        }
        let Some(asked) = &grad.wrt else {
            return Ok(wrt);
        };
        // The name of a list stands for all the tensors in it.
        let covers = |name: &str, input: &str| input == name || parameter(input) == name;
        for name in asked {
            if !wrt.iter().any(|input| covers(name, input)) {
                return Err(no_such_gradient(name, &wrt));
            }
        }
        // A tensor that is passed twice has one gradient, under both of its names.
        let mut originals = Vec::new();
        for input in &wrt {
            if asked.iter().any(|name| covers(name, input)) {
                originals.push(self.sharing.original(input).to_owned());
            }
        }
        wrt.retain(|input| {
            originals
                .iter()
                .any(|name| name == self.sharing.original(input))
        });
        Ok(wrt)
    }

    pub(super) fn can_have_gradient(&self, call: &Call, input: &Meta) -> bool {
        let is_output_buffer = self.custom.is_output_buffer(&input.name);
        let holds_data = matches!(
            elements(call.op, &input.name),
            None | Some(Elements::Floating | Elements::Any)
        );
        takes_gradient(input.dtype) && holds_data && !is_output_buffer
    }

    /// Whether the call has a derivative, and an output that a gradient can be sent back through.
    fn is_differentiable(&self, call: &Call, outputs: Option<&[Output]>) -> bool {
        let declared = &self.custom.outputs;
        let has_derivative = match call.op {
            Some(op) => {
                let mut main = declared.iter().filter(|output| output.name == "output");
                main.all(Declared::wants_upstream) && (op.differentiable)(call)
            }
            None => {
                let any_wanted =
                    declared.is_empty() || declared.iter().any(Declared::wants_upstream);
                self.reference.is_some() && any_wanted
            }
        };
        has_derivative && outputs.is_none_or(|outputs| outputs[0].dtype.is_float())
    }
}

fn check_packing(call: &Call, name: &str, input: &Input) -> Result<(), ArgumentError> {
    let dtype = input.source.dtype;
    if call.op.is_some() {
        let problem = format!("{} does not take {dtype}", call.name);
        let fix = "give the op a name and a `reference` of your own";
        return Err(invalid(name, problem, fix));
    }
    if input.packing_axis().is_none() {
        let problem = format!("`{name}` cannot have two elements of {dtype} in each byte");
        let fix = "its fastest axis needs an even size and a stride of 1, and any other stride \
                   or offset must be even";
        return Err(invalid(name, problem, fix));
    }
    Ok(())
}

/// The outputs by the op's shape rule. Those of a custom op are not known.
fn outputs_of(call: &Call) -> Result<Option<Vec<Output>>, ArgumentError> {
    match call.op {
        Some(op) => (op.shape)(call).map(Some),
        None => Ok(None),
    }
}

/// The values of an input for which the spec gives none.
fn usual_recipe(call: &Call, input: &str, dtype: DType) -> Recipe {
    if let Some(op) = call.op
        && let Some(recipe) = (op.recipe)(call, input)
    {
        return recipe;
    }
    match dtype.limits() {
        None => Recipe::Normal(0.0, 1.0),
        Some((least, most)) => Recipe::Range(least.max(-10) as f64, (most + 1).min(10) as f64),
    }
}

fn no_such_gradient(name: &str, differentiable: &[String]) -> ArgumentError {
    let problem = format!("`{name}` is not a differentiable input of this case");
    let fix = if differentiable.is_empty() {
        "this case has no gradients: write `grad: false`".into()
    } else {
        words::choices(name, differentiable.iter().map(String::as_str))
    };
    invalid("grad.wrt", problem, fix)
}
