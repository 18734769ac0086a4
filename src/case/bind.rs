//! Matches a draft's inputs and attributes with the parameters of an op.

use indexmap::IndexMap;

use super::draft::{LARGEST, parameter};
use super::{Draft, StepDraft};
use crate::base::words::{self, list};
use crate::ops::check::invalid;
use crate::ops::signature::{Elements, Kind, Param};
use crate::ops::{self, Arg, ArgumentError, Attr, Call, Meta, Op, Output};
use crate::tensor::{DType, numel};

/// Parameters for which a spec may give one integer, though PyTorch's function needs a list.
const LISTS: &[&str] = &["normalized_shape", "dims"];

/// Arguments by the name of their parameter.
type Arguments = IndexMap<String, Attr>;

impl Draft {
    /// The call of the first step. It has no `op` if only the spec's reference, or the spec itself,
    /// knows what it does.
    pub(super) fn call(&self) -> Result<Call, ArgumentError> {
        let name = &self.op.name;
        let given = self.arguments()?;
        let has_reference = self.reference.is_some();
        match ops::find(name) {
            Some(op) if !has_reference || self.is_ordinary_call_of(op, &given) => bind(op, &given),
            None if !has_reference && !self.custom.is_self_contained() => Err(unknown_op(name)),
            _ => Ok(self.custom_call(given)),
        }
    }

    /// Whether the first step has no signature in the catalog to go by.
    pub fn is_custom(&self) -> bool {
        self.call().is_ok_and(|call| call.op.is_none())
    }

    /// Whether there is an input of this name, or a list of them.
    pub fn has_input(&self, name: &str) -> bool {
        self.inputs.keys().any(|input| parameter(input) == name)
    }

    /// Whether a spec with a reference means this op, rather than a kernel that shares its name.
    fn is_ordinary_call_of(&self, op: &Op, given: &Arguments) -> bool {
        self.custom.outputs.is_empty()
            && self.custom.in_place().next().is_none()
            && given.keys().all(|name| op.param(name).is_some())
    }

    /// A call with no signature to go by. Inputs are passed by position, and attributes by name.
    fn custom_call(&self, given: Arguments) -> Call {
        let args = given.into_iter().map(|(name, value)| Arg {
            positional: !self.op.attrs.contains_key(&name),
            name,
            value,
            given: true,
        });
        Call {
            name: self.op.name.clone(),
            op: None,
            args: args.collect(),
        }
    }

    /// The inputs, with those of a list gathered, and then the attributes.
    fn arguments(&self) -> Result<Arguments, ArgumentError> {
        let mut given = Arguments::new();
        for (name, input) in &self.inputs {
            // The other axes of an empty tensor still count, as its strides follow from them.
            let sizes: Vec<_> = input.shape.iter().map(|&size| size.max(1)).collect();
            if numel(&sizes) > LARGEST {
                let problem = format!("no machine holds a tensor of the shape {:?}", input.shape);
                return Err(invalid(name, problem, "use smaller sizes"));
            }
            let tensor = Attr::Tensor(Meta::new(name, input.dtype, &input.shape));
            let argument = given
                .entry(parameter(name).to_owned())
                .or_insert(Attr::List(Vec::new()));
            match argument {
                Attr::List(items) if parameter(name) != name => items.push(tensor),
                _ => *argument = tensor,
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
}

fn op_names() -> impl Iterator<Item = &'static str> {
    ops::all().iter().map(|op| op.name)
}

fn unknown_op(name: &str) -> ArgumentError {
    let fix = match words::nearest(name, op_names()) {
        Some(near) => format!("did you mean `{near}`?"),
        None => "`opcheck ops` lists the ops; any other needs a `reference`".into(),
    };
    invalid("op", format!("there is no op `{name}`"), fix)
}

impl StepDraft {
    /// The call of a step of `then`, which takes `previous` as its first argument. Where that
    /// output is not known yet, a scalar of `dtype` stands in for it.
    pub(super) fn call_after(
        &self,
        previous: Option<&Output>,
        dtype: DType,
    ) -> Result<Call, ArgumentError> {
        let Some(op) = ops::find(&self.name) else {
            let fix = words::choices(&self.name, op_names());
            return Err(invalid("", format!("there is no op `{}`", self.name), fix));
        };
        let first = op.params[0].name;
        let input = match previous {
            Some(output) => Meta::new(first, output.dtype, &output.shape),
            None => Meta::new(first, dtype, &[]),
        };
        let mut given = self.attrs.clone();
        given.insert(first.into(), Attr::Tensor(input));
        bind(op, &given)
    }
}

/// The call with an argument for every parameter of the op, in the op's order.
fn bind(op: &'static Op, given: &Arguments) -> Result<Call, ArgumentError> {
    if let Some(name) = given.keys().find(|name| op.param(name).is_none()) {
        let problem = format!("{} has no parameter `{name}`", op.name);
        let fix = words::choices(name, op.params.iter().map(|param| param.name));
        return Err(invalid(name, problem, fix));
    }
    let mut args = Vec::with_capacity(op.params.len());
    for param in &op.params {
        let value = given.get(param.name).filter(|value| **value != Attr::None);
        args.push(Arg {
            name: param.name.into(),
            value: value_of(op, param, value)?,
            given: value.is_some() || param.positional,
            positional: param.positional,
        });
    }
    let call = Call {
        name: op.name.into(),
        op: Some(op),
        args,
    };
    for tensor in call.tensors() {
        check_dtype(op, tensor)?;
    }
    Ok(call)
}

/// The given value as the parameter takes it, or else the parameter's default.
fn value_of(op: &Op, param: &Param, given: Option<&Attr>) -> Result<Attr, ArgumentError> {
    let name = param.name;
    let wanted = || list(param.kinds.iter().map(Kind::to_string), "or");
    let is_tensor = matches!(param.kinds[0], Kind::Tensor(_) | Kind::Tensors(_));
    let section = if is_tensor { "inputs" } else { "attrs" };
    let value = match (given, &param.default) {
        (Some(value), _) => param.admit(value).ok_or_else(|| {
            let mut fix = format!("give {}, under `{section}`", wanted());
            if param.admit(&unquoted(value)).is_some() {
                fix = format!("remove the quotes, and {fix}");
            }
            invalid(name, format!("`{name}` cannot be {}", shown(value)), fix)
        })?,
        (None, Some(default)) => default.clone(),
        (None, None) => {
            let fix = format!("add `{name}` under `{section}`: {}", wanted());
            return Err(invalid(section, format!("{} needs `{name}`", op.name), fix));
        }
    };
    if matches!(value, Attr::Int(_)) && LISTS.contains(&name) {
        return Ok(Attr::List(vec![value]));
    }
    Ok(value)
}

/// A value for a message. Text has quotes if it could be taken for a number or a list.
fn shown(value: &Attr) -> String {
    match value {
        Attr::Str(text) if !text.starts_with(char::is_alphabetic) || unquoted(value) != *value => {
            format!("the text {text:?}")
        }
        Attr::List(items) => {
            let items: Vec<_> = items.iter().map(shown).collect();
            format!("[{}]", items.join(", "))
        }
        other => other.to_string(),
    }
}

/// What a value would be if its texts had no quotes.
fn unquoted(value: &Attr) -> Attr {
    match value {
        Attr::Str(text) => match text.as_str() {
            "true" | "True" | "TRUE" => Attr::Bool(true),
            "false" | "False" | "FALSE" => Attr::Bool(false),
            "None" | "null" | "Null" | "NULL" => Attr::None,
            _ => {
                let integer = text.parse().map(Attr::Int);
                let number = integer.or_else(|_| text.parse().map(Attr::Float));
                number.unwrap_or_else(|_| value.clone())
            }
        },
        Attr::List(items) => Attr::List(items.iter().map(unquoted).collect()),
        other => other.clone(),
    }
}

fn check_dtype(op: &Op, tensor: &Meta) -> Result<(), ArgumentError> {
    let Meta { name, dtype, .. } = tensor;
    let param = op.param(parameter(name));
    let mut wanted = Vec::new();
    for kind in param.map_or(&[][..], |param| &param.kinds) {
        let (Kind::Tensor(elements) | Kind::Tensors(elements)) = kind else {
            continue;
        };
        let is_bool = *dtype == DType::Bool;
        let (fits, description) = match elements {
            Elements::Floating | Elements::Constant => (dtype.is_float(), "a floating dtype"),
            Elements::Index => (!dtype.is_float() && !is_bool, "an integer dtype"),
            Elements::Mask => (is_bool, "the dtype bool"),
            Elements::Any => (true, "any dtype"),
        };
        if fits {
            return Ok(());
        }
        wanted.push(description);
    }
    let problem = format!("`{name}` of {} cannot be {dtype}", op.name);
    let fix = format!("give it {}", list(wanted, "or"));
    Err(invalid(name, problem, fix))
}
