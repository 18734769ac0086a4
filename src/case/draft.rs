//! A case as someone asked for it, and the checks that make it a [`Case`].

use std::path::PathBuf;

use indexmap::IndexMap;

use super::{Case, Custom, Grad, Input, Mutation, Reference, Terms, Upstream};
use crate::base::words::{self, list};
use crate::ops::check::invalid;
use crate::ops::signature::{Elements, Kind, Param};
use crate::ops::{self, Arg, ArgumentError, Attr, Call, Meta, Op, Output};
use crate::tensor::generate::Stream;
use crate::tensor::layout::Requested;
use crate::tensor::{DType, Recipe, Source, numel};

/// No machine holds a tensor of more elements, and sizes derived from it cannot overflow.
const LARGEST: usize = 1 << 36;
/// Parameters for which a spec may give one integer, though PyTorch's function needs a list.
const LISTS: &[&str] = &["normalized_shape", "dims"];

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
    /// By the parameter's name, followed by `.INDEX` within a list.
    pub inputs: IndexMap<String, InputDraft>,
    pub grad: Option<GradDraft>,
    pub reference: Option<Reference>,
    pub custom: Custom,
    pub terms: Terms,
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
    pub recipe: Option<Recipe>,
    pub layout: Requested,
}

#[derive(Debug, Clone, Default)]
pub struct GradDraft {
    pub wrt: Option<Vec<String>>,
    pub upstream: Upstream,
    pub layout: Requested,
    pub may_mutate: bool,
    pub trust_reference: bool,
}

/// The parameter that an input belongs to.
fn parameter(input: &str) -> &str {
    input.split('.').next().unwrap_or(input)
}

impl InputDraft {
    /// The dtype of an input that names none.
    pub fn usual_dtype(op: &str, input: &str, of_case: DType) -> DType {
        match ops::find(op).and_then(|op| op.param(parameter(input))?.elements()) {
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
    /// With no inputs yet, and every default.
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
        }
    }

    pub fn outline(&self) -> Result<Outline, ArgumentError> {
        let call = self.call()?;
        if self.custom.raises.is_some() {
            // The arguments are meant to be wrong, so the op's own rules do not apply.
            let steps = vec![Call { op: None, ..call }];
            return Ok(Outline {
                steps,
                outputs: None,
                wrt: Vec::new(),
            });
        }
        let mut outputs = call.op.map(|op| (op.shape)(&call)).transpose()?;
        let mut steps = vec![call];
        for (index, step) in self.then.iter().enumerate() {
            let at = |invalid: ArgumentError| ArgumentError {
                at: format!("then.{index}"),
                ..invalid
            };
            let given = outputs.as_ref().map(|outputs| &outputs[0]);
            let (call, next) = chained(step, given, self.dtype).map_err(at)?;
            steps.push(call);
            outputs = next;
        }
        if let Some(big) = outputs
            .iter()
            .flatten()
            .find(|output| numel(&output.shape) > LARGEST)
        {
            let problem = format!("the output would have the shape {:?}", big.shape);
            return Err(invalid(
                "op",
                problem,
                "no machine holds that: use smaller sizes",
            ));
        }
        Ok(Outline {
            wrt: self.wrt(&steps[0], outputs.as_deref())?,
            steps,
            outputs,
        })
    }

    /// A complaint's `at` is a parameter, or a path such as `then.0`, `grad.wrt` or `args`.
    pub fn finish(&self) -> Result<Case, ArgumentError> {
        let Outline {
            steps,
            mut outputs,
            wrt,
        } = self.outline()?;
        let custom = self.checked_custom(&steps[0], &mut outputs)?;
        let grad = self.grad.clone().filter(|_| !wrt.is_empty()).map(|grad| {
            let GradDraft {
                upstream,
                layout,
                may_mutate,
                trust_reference,
                ..
            } = grad;
            Grad {
                wrt,
                upstream,
                layout,
                may_mutate,
                self_check: !trust_reference,
            }
        });
        let inputs = self
            .inputs
            .iter()
            .map(|(name, input)| Ok((name.clone(), self.input(&steps[0], name, input)?)));
        let case = Case {
            id: self.id.clone(),
            origin: self.origin.clone(),
            tags: self.tags.clone(),
            dtype: self.dtype,
            seed: self.seed,
            order: self.checked_order(&steps[0])?,
            inputs: inputs.collect::<Result<_, ArgumentError>>()?,
            grad,
            steps,
            outputs,
            reference: self.reference.clone(),
            custom,
            terms: self.terms.clone(),
        };
        if let Some(outputs) = &case.outputs {
            let fix = "the upstream gradient has the shape of the output";
            case.upstream_grads(outputs)
                .map_err(|problem| invalid("grad", problem, fix))?;
        }
        Ok(case)
    }

    /// The inputs, with those of a list gathered, and then the attributes.
    fn given(&self) -> Result<IndexMap<String, Attr>, ArgumentError> {
        let mut given = IndexMap::new();
        for (name, input) in &self.inputs {
            let sizes = input
                .shape
                .iter()
                .map(|&size| size.max(1))
                .collect::<Vec<_>>();
            if numel(&sizes) > LARGEST {
                let problem = format!("no machine holds a tensor of the shape {:?}", input.shape);
                return Err(invalid(name, problem, "use smaller sizes"));
            }
            let tensor = Attr::Tensor(Meta::new(name, input.dtype, &input.shape));
            match given
                .entry(parameter(name).to_owned())
                .or_insert(Attr::List(Vec::new()))
            {
                Attr::List(items) if name.contains('.') => items.push(tensor),
                slot => *slot = tensor,
            }
        }
        for (name, value) in &self.op.attrs {
            if given.insert(name.clone(), value.clone()).is_some() {
                let problem = format!("`{name}` is both an input and an attribute");
                return Err(invalid(name, problem, "remove one of them"));
            }
        }
        Ok(given)
    }

    fn call(&self) -> Result<Call, ArgumentError> {
        let (name, given) = (&self.op.name, self.given()?);
        let plain = self.custom.outputs.is_empty() && self.custom.in_place().next().is_none();
        let known = |op: &Op| plain && given.keys().all(|name| op.param(name).is_some());
        match ops::find(name) {
            Some(op) if self.reference.is_none() || known(op) => bind(op, given),
            None if self.reference.is_none() && !self.custom.is_self_contained() => {
                let fix = match words::nearest(name, ops::all().iter().map(|op| op.name)) {
                    Some(near) => format!("did you mean `{near}`?"),
                    None => "`opcheck ops` lists the ops; any other needs a `reference`".into(),
                };
                Err(invalid("op", format!("there is no op `{name}`"), fix))
            }
            _ => {
                let arg = |(name, value): (String, Attr)| {
                    let positional = !self.op.attrs.contains_key(&name);
                    Arg {
                        name,
                        value,
                        given: true,
                        positional,
                    }
                };
                Ok(Call {
                    name: name.clone(),
                    op: None,
                    args: given.into_iter().map(arg).collect(),
                })
            }
        }
    }

    fn input(&self, call: &Call, name: &str, draft: &InputDraft) -> Result<Input, ArgumentError> {
        let InputDraft { shape, dtype, .. } = draft.clone();
        let misfit = |problem| invalid(name, problem, "choose a format that suits the shape");
        let layout = draft.layout.fit(&shape).map_err(misfit)?.clone();
        let usual = || call.op.and_then(|op| (op.recipe)(call, name));
        let recipe = draft
            .recipe
            .clone()
            .or_else(usual)
            .unwrap_or(match dtype.limits() {
                None => Recipe::Normal(0.0, 1.0),
                Some((least, most)) => {
                    Recipe::Range(least.max(-10) as f64, (most + 1).min(10) as f64)
                }
            });
        let (stream, broadcast) = (Stream::new(self.seed, name), layout.broadcast_axes(&shape));
        let source = Source {
            dtype,
            shape,
            recipe,
            stream,
            broadcast,
        };
        source
            .check()
            .map_err(|problem| invalid(name, problem, "change the values or the dtype"))?;
        // What `prepare` makes is held against the op's domain when it has been made.
        let op = call.op.filter(|_| self.custom.prepare.is_none());
        if let Some((op, extent)) = op.zip(source.extent()) {
            (op.domain)(call, name, extent)?;
        }
        Ok(Input { source, layout })
    }

    fn checked_order(&self, call: &Call) -> Result<Option<Vec<String>>, ArgumentError> {
        let names = || call.args.iter().map(|arg| arg.name.as_str());
        let order = self.order.as_deref().unwrap_or_default();
        for (index, name) in order.iter().enumerate() {
            if !names().any(|known| known == name) {
                let problem = format!("`{name}` is neither an input nor an attribute");
                return Err(invalid("args", problem, words::choices(name, names())));
            }
            if order[..index].contains(name) {
                return Err(invalid(
                    "args",
                    format!("`{name}` is listed twice"),
                    "list it once",
                ));
            }
        }
        Ok(self.order.clone())
    }

    fn wrt(&self, call: &Call, outputs: Option<&[Output]>) -> Result<Vec<String>, ArgumentError> {
        let Some(grad) = &self.grad else {
            return Ok(Vec::new());
        };
        let declared = &self.custom.outputs;
        let has_flow = match call.op {
            Some(_) => declared
                .iter()
                .all(|own| own.name != "output" || (own.grad && !own.ignored)),
            None if self.reference.is_none() => false,
            None => declared.is_empty() || declared.iter().any(|own| own.grad && !own.ignored),
        };
        let differentiable = |meta: &&Meta| {
            let elements = call
                .op
                .and_then(|op| op.param(parameter(&meta.name))?.elements());
            meta.dtype.is_float()
                && meta.dtype.size() > 1
                && has_flow
                && self.custom.mutations.get(&meta.name) != Some(&Mutation::Out)
                && matches!(elements, None | Some(Elements::Floating | Elements::Any))
                && call.op.is_none_or(|op| (op.differentiable)(call))
                && outputs.is_none_or(|outputs| outputs[0].dtype.is_float())
        };
        let mut wrt: Vec<_> = call
            .tensors()
            .filter(differentiable)
            .map(|t| t.name.clone())
            .collect();
        if let Some(asked) = &grad.wrt {
            let names = |name: &str, input: &str| input == name || parameter(input) == name;
            if let Some(name) = asked
                .iter()
                .find(|name| !wrt.iter().any(|i| names(name, i)))
            {
                let fix = match wrt.is_empty() {
                    true => "this case has no gradients: write `grad: false`".into(),
                    false => words::choices(name, wrt.iter().map(String::as_str)),
                };
                let problem = format!("`{name}` is not a differentiable input of this case");
                return Err(invalid("grad.wrt", problem, fix));
            }
            wrt.retain(|input| asked.iter().any(|name| names(name, input)));
        }
        Ok(wrt)
    }
}

/// A step of `then`, and its outputs if those of the step before are known.
fn chained(
    step: &StepDraft,
    given: Option<&Output>,
    dtype: DType,
) -> Result<(Call, Option<Vec<Output>>), ArgumentError> {
    let Some(op) = ops::find(&step.name) else {
        let fix = words::choices(&step.name, ops::all().iter().map(|op| op.name));
        return Err(invalid("", format!("there is no op `{}`", step.name), fix));
    };
    let first = op.params[0].name;
    let meta = given.map_or(Meta::new(first, dtype, &[]), |o| {
        Meta::new(first, o.dtype, &o.shape)
    });
    let mut args = step.attrs.clone();
    args.insert(first.into(), Attr::Tensor(meta));
    let call = bind(op, args)?;
    let outputs = given.map(|_| (op.shape)(&call)).transpose()?;
    Ok((call, outputs))
}

/// Matches arguments with an op's parameters.
fn bind(op: &'static Op, given: IndexMap<String, Attr>) -> Result<Call, ArgumentError> {
    if let Some(name) = given.keys().find(|name| op.param(name).is_none()) {
        let fix = words::choices(name, op.params.iter().map(|param| param.name));
        return Err(invalid(
            name,
            format!("{} has no parameter `{name}`", op.name),
            fix,
        ));
    }
    let arg = |param: &Param| {
        let name = param.name;
        let given = given.get(name).filter(|value| **value != Attr::None);
        let wanted = || list(param.kinds.iter().map(Kind::to_string), "or");
        let is_tensor = matches!(param.kinds[0], Kind::Tensor(_) | Kind::Tensors(_));
        let place = if is_tensor { "inputs" } else { "attrs" };
        let value = match (given, &param.default) {
            (Some(value), _) => param.admit(value).ok_or_else(|| {
                let fix = format!("give {}, under `{place}`", wanted());
                invalid(name, format!("`{name}` cannot be {value}"), fix)
            })?,
            (None, Some(default)) => default.clone(),
            (None, None) => {
                let fix = format!("add `{name}` under `{place}`: {}", wanted());
                return Err(invalid(place, format!("{} needs `{name}`", op.name), fix));
            }
        };
        let value = match value {
            Attr::Int(_) if LISTS.contains(&name) => Attr::List(vec![value]),
            other => other,
        };
        let Param { positional, .. } = *param;
        Ok(Arg {
            name: name.into(),
            value,
            given: given.is_some() || positional,
            positional,
        })
    };
    let args = op.params.iter().map(arg).collect::<Result<_, _>>()?;
    let call = Call {
        name: op.name.into(),
        op: Some(op),
        args,
    };
    call.tensors().try_for_each(|meta| check_dtype(op, meta))?;
    Ok(call)
}

fn check_dtype(op: &Op, Meta { name, dtype, .. }: &Meta) -> Result<(), ArgumentError> {
    let admits = |kind: &Kind| match kind {
        Kind::Tensor(elements) | Kind::Tensors(elements) => Some(match elements {
            Elements::Floating | Elements::Constant => (dtype.is_float(), "a floating dtype"),
            Elements::Index => (
                !dtype.is_float() && *dtype != DType::Bool,
                "an integer dtype",
            ),
            Elements::Mask => (*dtype == DType::Bool, "the dtype bool"),
            Elements::Any => (true, "any dtype"),
        }),
        _ => None,
    };
    let kinds = op
        .param(parameter(name))
        .map_or(&[][..], |param| &param.kinds);
    let verdicts: Vec<_> = kinds.iter().filter_map(admits).collect();
    if verdicts.iter().any(|verdict| verdict.0) {
        return Ok(());
    }
    let fix = format!(
        "give it {}",
        list(verdicts.iter().map(|verdict| verdict.1), "or")
    );
    Err(invalid(
        name,
        format!("`{name}` of {} cannot be {dtype}", op.name),
        fix,
    ))
}
