//! A golden's name: the SHA-256 of everything that determines it.
//!
//! Users' stores depend on the text that is hashed. A new line or field may be added only for the
//! cases that use it.

use std::fmt::Write;
use std::path::Path;

use super::places;
use super::step::kink_margin;
use crate::base::digest::sha256;
use crate::case::{Address, Case, Declared, Grad, NanRule, Upstream};
use crate::ops::{Attr, Call};
use crate::tensor::{DType, Layout, Recipe};

/// How many digits of a key do not depend on where the user's files are.
const PLACELESS_DIGITS: usize = 48;

/// The key by the user's files as the spec writes them, wherever they are. A golden that records
/// no [uses](super::uses) is stored under it.
pub fn of(case: &Case, default_reference: &Address) -> String {
    sha256(text(case, default_reference).as_bytes())
}

/// The key that tells the user's files apart by their places in the folder `project`. It is that
/// of [`of`] if the case has no such files, or writes just those places.
pub fn in_project(case: &Case, default_reference: &Address, project: &Path) -> String {
    let mut lines = Vec::new();
    for (role, address) in super::uses::backends(case, default_reference) {
        add_places(&mut lines, role, address, project);
    }
    let depends = &case.custom.depends;
    let mut named = Vec::new();
    for file in &depends.files {
        let place = places::in_project(file, project);
        named.push(format!("depends on file {place:?}"));
    }
    for name in &depends.env {
        named.push(format!("depends on variable {name:?}"));
    }
    named.sort();
    lines.extend(named);
    let mut key = of(case, default_reference);
    if !lines.is_empty() {
        let of_places = sha256(lines.join("\n").as_bytes());
        key.replace_range(PLACELESS_DIGITS.., &of_places[PLACELESS_DIGITS..]);
    }
    key
}

/// The start of a key, which stays the same when the user's files are moved.
pub fn without_places(key: &str) -> &str {
    &key[..PLACELESS_DIGITS]
}

fn add_places(lines: &mut Vec<String>, role: &str, address: &Address, project: &Path) {
    for kernels in address.kernels.iter().chain(&address.context) {
        if let Some(file) = &kernels.file
            && Path::new(&kernels.place).is_relative()
        {
            let place = places::in_project(file, project);
            if place != kernels.place.trim_start_matches("./") {
                lines.push(format!("{role} {:?} at {place:?}", kernels.place));
            }
        }
    }
    if address.command.is_some() {
        let folder = places::in_project(&address.working_folder(), project);
        if !folder.is_empty() {
            lines.push(format!("{role} runs in {folder:?}"));
        }
    }
}

fn text(case: &Case, default_reference: &Address) -> String {
    let reference = match &case.reference {
        Some(reference) => &reference.address,
        None => default_reference,
    };
    let mut lines = vec!["opcheck golden 1".into(), format!("dtype {}", case.dtype)];
    add_reference(&mut lines, case, reference);
    lines.extend(case.steps.iter().map(step));
    if case.steps.len() > 1 {
        lines.push(format!("then by {:?}", default_reference.identity()));
        lines.push(format!("margin {}", bits(kink_margin(case))));
    }
    add_inputs(&mut lines, case);
    if let Some(grad) = &case.grad
        && reference.has_gradients()
    {
        add_grad(&mut lines, grad);
    }
    if case.terms.nan != NanRule::Propagate {
        lines.push(format!("nan {}", case.terms.nan.word()));
    }
    if case.terms.precision.fast_transcendentals {
        lines.push("fast transcendentals".into());
    }
    add_custom(&mut lines, case);
    if case.terms.tolerances.need_peer() {
        lines.push("peer".into());
    }
    lines.join("\n")
}

fn add_reference(lines: &mut Vec<String>, case: &Case, address: &Address) {
    if case.has_reference() {
        lines.push(format!("reference {:?}", address.identity()));
    }
    if let Some(reference) = &case.reference
        && reference.dtype != DType::F64
    {
        lines.push(format!("reference dtype {}", reference.dtype));
    }
    // The user's function can tell how its arguments were passed.
    if address.kernels.is_some() {
        let mut positional = Vec::new();
        let mut given = Vec::new();
        for arg in &case.call().args {
            if arg.positional {
                positional.push(arg.name.clone());
            }
            if arg.given {
                given.push(&arg.name);
            }
        }
        given.sort();
        let positional = case.order.as_ref().unwrap_or(&positional);
        lines.push(format!("positional {positional:?}"));
        lines.push(format!("given {given:?}"));
    }
}

fn add_inputs(lines: &mut Vec<String>, case: &Case) {
    lines.push(format!("seed {}", case.seed));
    let mut inputs: Vec<_> = case.inputs.iter().collect();
    inputs.sort_by_key(|(name, _)| *name);
    for (name, input) in inputs {
        let source = &input.source;
        lines.push(format!(
            "input {name:?} {} {:?} {} {:?}",
            source.dtype,
            source.shape,
            recipe(&source.recipe),
            source.broadcast,
        ));
        if let Some(original) = case.sharing.same_as.get(name) {
            lines.push(format!("same as {original:?}"));
        }
    }
}

fn add_grad(lines: &mut Vec<String>, grad: &Grad) {
    let mut wrt = grad.wrt.clone();
    wrt.sort();
    let upstream = match &grad.upstream {
        Upstream::Random => "random".into(),
        Upstream::Ones => "ones".into(),
        Upstream::Mean => "mean".into(),
        Upstream::Recipe(upstream) => recipe(upstream),
        Upstream::Values(values) => recipe(&Recipe::of_values(DType::F64, values)),
    };
    // A layout changes the values only where it repeats them.
    let repeated_axes = match &grad.layout.layout {
        Layout::Broadcast => "first".into(),
        Layout::Strides(strides) => {
            let axes = (0..strides.len()).filter(|&axis| strides[axis] == 0);
            format!("{:?}", axes.collect::<Vec<_>>())
        }
        _ => "[]".into(),
    };
    lines.push(format!("grad {wrt:?} {upstream} {repeated_axes}"));
    if !grad.self_check {
        lines.push("no self-check".into());
    }
}

fn add_custom(lines: &mut Vec<String>, case: &Case) {
    let custom = &case.custom;
    lines.extend(custom.outputs.iter().map(declared_output));
    let mut in_place: Vec<_> = custom.in_place().collect();
    in_place.sort_unstable();
    for name in in_place {
        lines.push(format!("in place {name:?}"));
    }
    if let Some(prepare) = &custom.prepare {
        lines.push(format!("prepare {:?}", prepare.identity()));
    }
    if custom.raises.is_some() {
        lines.push("raises".into());
    }
}

fn declared_output(output: &Declared) -> String {
    // Every field is named, so that a new one cannot be left out of the key unnoticed.
    let Declared {
        name,
        ignored,
        dtype,
        grad,
        values,
    } = output;
    let dtype = dtype.map_or("", DType::name);
    let given = match values {
        Some(values) => {
            let digest = sha256(values.bytes());
            format!("{} {:?} {digest}", values.dtype, values.shape)
        }
        None => String::new(),
    };
    format!("output {name:?} {ignored} {dtype} {grad} {given}")
}

fn step(call: &Call) -> String {
    let revision = call.op.map_or(0, |op| op.revision);
    format!("op {:?} revision {revision}{}", call.name, arguments(call))
}

/// A call's arguments, each after a space. Calls that mean the same are spelled alike.
pub fn arguments(call: &Call) -> String {
    let mut text = String::new();
    let mut args: Vec<_> = call.args.iter().collect();
    args.sort_by_key(|arg| &arg.name);
    for arg in args {
        let value = argument(call, &arg.name, &arg.value);
        let default = call.op.and_then(|op| op.param(&arg.name)?.default.as_ref());
        // A parameter at its default is left out, so that an op can gain one without changing keys.
        let is_default = default.is_some_and(|default| argument(call, &arg.name, default) == value);
        if !is_default {
            let _ = write!(text, " {:?}={value}", arg.name);
        }
    }
    text
}

/// The spelling of a value for one of a call's parameters. A known op's integers are spelled as it
/// reads them, so that `2` and `[2, 2]` are alike where they mean the same.
fn argument(call: &Call, name: &str, value: &Attr) -> String {
    let is_integers = match value {
        Attr::Int(_) => true,
        Attr::List(items) => items.iter().all(|item| matches!(item, Attr::Int(_))),
        _ => false,
    };
    if is_integers && call.op.is_some() {
        let mut with_value = call.clone();
        with_value.set(name, value.clone());
        let integers = with_value.ints(name);
        if !integers.is_empty() {
            return format!("{integers:?}");
        }
    }
    attr(value)
}

fn attr(value: &Attr) -> String {
    match value {
        Attr::None => "none".into(),
        Attr::Bool(flag) => flag.to_string(),
        Attr::Int(n) => n.to_string(),
        Attr::Float(x) => bits(*x),
        Attr::Str(text) => format!("text:{}", sha256(text.as_bytes())),
        Attr::DType(dtype) => format!("dtype:{dtype}"),
        Attr::List(items) => {
            let items: Vec<_> = items.iter().map(attr).collect();
            format!("[{}]", items.join(","))
        }
        Attr::Tensor(_) => "tensor".into(),
    }
}

fn recipe(recipe: &Recipe) -> String {
    match recipe {
        Recipe::Range(low, high) => format!("range:{}:{}", bits(*low), bits(*high)),
        Recipe::Normal(mean, std) => format!("normal:{}:{}", bits(*mean), bits(*std)),
        Recipe::Constant(value) => format!("constant:{}", bits(*value)),
        Recipe::Data(bytes) => format!("data:{}", sha256(bytes)),
    }
}

/// A number by its bits, which no change in how numbers are printed can alter.
fn bits(x: f64) -> String {
    if x.is_nan() {
        "nan".into()
    } else {
        format!("f{:016x}", x.to_bits())
    }
}
