//! A case's call, as Python.

use super::string;
use crate::case::Case;
use crate::ops::{Arg, Attr, Call};

/// The families whose ops are in `torch.nn.functional`, and the ops that are an exception to theirs.
const FUNCTIONAL: &[&str] = &[
    "convolutions",
    "pools",
    "norms",
    "attention",
    "resampling",
    "embedding",
    "losses",
    "softmaxes",
    "activations",
];
const EXCEPTIONS: &[&str] = &[
    "linear",
    "normalize",
    "logsumexp",
    "logcumsumexp",
    "group_norm",
    "sigmoid",
    "tanh",
];

/// The op and its `then`, as the user's function or as PyTorch's. With `resolved`, as the
/// reference computes it.
pub fn chain(case: &Case, framework: &str, by_user: bool, resolved: bool) -> String {
    let first = if resolved {
        case.call().resolved()
    } else {
        case.call().clone()
    };
    let order = case.order.as_deref().filter(|_| by_user);
    let function = if by_user {
        "kernel".into()
    } else {
        pytorch(&first)
    };
    let start = format!(
        "{function}({})",
        arguments(&first.args, order, framework, resolved).join(", ")
    );
    let later = case
        .steps
        .windows(2)
        .filter(|_| !(by_user && case.terms.fused));
    later.fold(start, |inner, pair| {
        let several = pair[0]
            .op
            .and_then(|op| (op.shape)(&pair[0]).ok())
            .is_some_and(|outputs| outputs.len() > 1);
        let inner = if several { inner + "[0]" } else { inner };
        format!(
            "{}({})",
            pytorch(&pair[1]),
            [
                vec![inner],
                arguments(&pair[1].args[1..], None, "torch", resolved)
            ]
            .concat()
            .join(", ")
        )
    })
}

/// PyTorch's own function for an op of the catalog.
fn pytorch(call: &Call) -> String {
    let functional = crate::ops::find(&call.name)
        .is_some_and(|op| FUNCTIONAL.contains(&op.family) != EXCEPTIONS.contains(&op.name));
    match call.name.as_str() {
        "deform_conv2d" => "torchvision.ops.deform_conv2d".into(),
        "vector_norm" => "torch.linalg.vector_norm".into(),
        name => format!("{}.{name}", if functional { "F" } else { "torch" }),
    }
}

fn arguments(args: &[Arg], order: Option<&[String]>, framework: &str, truth: bool) -> Vec<String> {
    fn value(attr: &Attr, framework: &str, truth: bool) -> String {
        match attr {
            Attr::None => "None".into(),
            Attr::Bool(flag) => if *flag { "True" } else { "False" }.into(),
            Attr::Str(text) => string(text),
            Attr::DType(dtype) if truth => {
                format!(
                    "torch.{}",
                    if dtype.is_float() {
                        "float64"
                    } else {
                        dtype.name()
                    }
                )
            }
            Attr::DType(dtype) => format!(
                "{}.{dtype}",
                match framework {
                    "tinygrad" => "dtypes",
                    "numpy" => "np",
                    other => other,
                }
            ),
            Attr::Tensor(meta) => format!("t[{}]", string(&meta.name)),
            Attr::List(items) => {
                let items: Vec<_> = items
                    .iter()
                    .map(|item| value(item, framework, truth))
                    .collect();
                format!(
                    "({}{})",
                    items.join(", "),
                    if items.len() == 1 { "," } else { "" }
                )
            }
            number => number.to_string(),
        }
    }
    let position = |arg: &Arg| match order {
        Some(order) => order.iter().position(|name| *name == arg.name),
        None => arg.positional.then_some(0),
    };
    let mut given: Vec<_> = args
        .iter()
        .filter(|arg| arg.given || position(arg).is_some())
        .collect();
    given.sort_by_key(|arg| position(arg).unwrap_or(usize::MAX));
    let spell = |arg: &Arg| {
        let value = value(&arg.value, framework, truth);
        let is_name = arg
            .name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || c == '_')
            && !["lambda", "in", "from", "is"].contains(&arg.name.as_str());
        match position(arg) {
            Some(_) => value,
            None if is_name => format!("{}={value}", arg.name),
            None => format!("**{{{}: {value}}}", string(&arg.name)),
        }
    };
    given.into_iter().map(spell).collect()
}
