//! A golden's name: the SHA-256 of everything that determines it.
//!
//! Users' stores depend on this text. A new field may be added only where a case uses it.

use std::fmt::Write;

use crate::base::digest::sha256;
use crate::case::{Address, Case, Declared, Upstream};
use crate::ops::{Attr, Call};
use crate::tensor::{DType, Layout, Recipe};

pub fn of(case: &Case, default_reference: &Address) -> String {
    sha256(text(case, default_reference).as_bytes())
}

fn text(case: &Case, default_reference: &Address) -> String {
    let mut lines = vec![
        "opcheck golden 1".to_owned(),
        format!("dtype {}", case.dtype),
    ];
    let reference = case
        .reference
        .as_ref()
        .map_or(default_reference, |own| &own.address);
    if case.has_reference() {
        lines.push(format!("reference {:?}", reference.identity()));
    }
    if let Some(own) = case
        .reference
        .as_ref()
        .filter(|own| own.dtype != DType::F64)
    {
        lines.push(format!("reference dtype {}", own.dtype));
    }
    if reference.kernels.is_some() {
        // A function can tell how its arguments were passed.
        let args = case.call().args.iter();
        let positional = args
            .clone()
            .filter(|arg| arg.positional)
            .map(|arg| arg.name.clone());
        lines.push(format!(
            "positional {:?}",
            case.order.clone().unwrap_or(positional.collect())
        ));
        let mut given: Vec<_> = args.filter(|arg| arg.given).map(|arg| &arg.name).collect();
        given.sort();
        lines.push(format!("given {given:?}"));
    }
    lines.extend(case.steps.iter().map(step));
    if case.steps.len() > 1 {
        lines.push(format!("then by {:?}", default_reference.identity()));
        lines.push(format!("margin {}", bits(super::margin(case))));
    }
    lines.push(format!("seed {}", case.seed));
    let mut inputs: Vec<_> = case.inputs.iter().collect();
    inputs.sort_by_key(|(name, _)| *name);
    for (name, input) in inputs {
        let source = &input.source;
        let (dtype, shape, repeats) = (source.dtype, &source.shape, &source.broadcast);
        lines.push(format!(
            "input {name:?} {dtype} {shape:?} {} {repeats:?}",
            recipe(&source.recipe)
        ));
    }
    if let Some(grad) = case.grad.as_ref().filter(|_| reference.has_gradients()) {
        let mut wrt = grad.wrt.clone();
        wrt.sort();
        let upstream = match &grad.upstream {
            Upstream::Random => "random".into(),
            Upstream::Ones => "ones".into(),
            Upstream::Mean => "mean".into(),
            Upstream::Recipe(own) => recipe(own),
            Upstream::Values(values) => recipe(&Recipe::of_values(DType::F64, values)),
        };
        let repeats = match &grad.layout.layout {
            Layout::Broadcast => "first".into(),
            Layout::Strides(all) => {
                format!(
                    "{:?}",
                    (0..all.len()).filter(|&i| all[i] == 0).collect::<Vec<_>>()
                )
            }
            _ => "[]".into(),
        };
        lines.push(format!("grad {wrt:?} {upstream} {repeats}"));
        lines.extend((!grad.self_check).then(|| "no self-check".into()));
    }
    lines.extend(case.terms.drops_nan.then(|| "nan drop".into()));
    lines.extend(custom(case));
    lines.join("\n")
}

fn custom(case: &Case) -> Vec<String> {
    let (custom, mut lines) = (&case.custom, Vec::new());
    for Declared {
        name,
        ignored,
        dtype,
        grad,
        values,
    } in &custom.outputs
    {
        let dtype = dtype.map_or("", DType::name);
        let given = values
            .as_ref()
            .map(|own| format!("{} {:?} {}", own.dtype, own.shape, sha256(own.bytes())));
        lines.push(format!(
            "output {name:?} {ignored} {dtype} {grad} {}",
            given.unwrap_or_default()
        ));
    }
    let mut in_place: Vec<_> = custom.in_place().collect();
    in_place.sort_unstable();
    lines.extend(
        in_place
            .into_iter()
            .map(|name| format!("in place {name:?}")),
    );
    lines.extend(
        custom
            .prepare
            .as_ref()
            .map(|own| format!("prepare {:?}", own.identity())),
    );
    let flags = [
        (custom.raises.is_some(), "raises"),
        (case.terms.tolerances.need_peer(), "peer"),
    ];
    lines.extend(flags.iter().filter(|flag| flag.0).map(|flag| flag.1.into()));
    lines
}

fn step(call: &Call) -> String {
    // A parameter at its default is left out, so that an op can gain one without changing keys.
    let spelt = |name: &str, value: &Attr| {
        let mut one = call.clone();
        one.set(name, value.clone());
        match (value, one.ints(name)) {
            (Attr::Int(_) | Attr::List(_), ints) if call.op.is_some() && !ints.is_empty() => {
                let exact = matches!(value, Attr::List(items) if items.iter().any(|i| !matches!(i, Attr::Int(_))));
                if exact {
                    attr(value)
                } else {
                    format!("{ints:?}")
                }
            }
            _ => attr(value),
        }
    };
    let mut args: Vec<_> = call.args.iter().collect();
    args.sort_by_key(|arg| &arg.name);
    let mut text = format!(
        "op {:?} revision {}",
        call.name,
        call.op.map_or(0, |op| op.revision)
    );
    for arg in args {
        let default = call.op.and_then(|op| op.param(&arg.name)?.default.as_ref());
        let value = spelt(&arg.name, &arg.value);
        if default.is_none_or(|default| spelt(&arg.name, default) != value) {
            let _ = write!(text, " {:?}={value}", arg.name);
        }
    }
    text
}

fn attr(value: &Attr) -> String {
    match value {
        Attr::None => "none".into(),
        Attr::Bool(flag) => flag.to_string(),
        Attr::Int(n) => n.to_string(),
        Attr::Float(x) => bits(*x),
        Attr::Str(text) => format!("text:{}", sha256(text.as_bytes())),
        Attr::DType(dtype) => format!("dtype:{dtype}"),
        Attr::List(items) => format!("[{}]", items.iter().map(attr).collect::<Vec<_>>().join(",")),
        Attr::Tensor(_) => "tensor".into(),
    }
}

fn recipe(recipe: &Recipe) -> String {
    match recipe {
        Recipe::Range(lo, hi) => format!("range:{}:{}", bits(*lo), bits(*hi)),
        Recipe::Normal(mean, std) => format!("normal:{}:{}", bits(*mean), bits(*std)),
        Recipe::Constant(value) => format!("constant:{}", bits(*value)),
        Recipe::Data(bytes) => format!("data:{}", sha256(bytes)),
    }
}

fn bits(x: f64) -> String {
    if x.is_nan() {
        "nan".into()
    } else {
        format!("f{:016x}", x.to_bits())
    }
}
