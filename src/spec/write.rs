//! Writes a case as a spec. Its id and its tags are left out.

use std::convert::Infallible;

use indexmap::IndexMap;

use super::literal::{listed, literals, string};
use super::scalar;
use crate::case::{
    Address, Calls, Custom, Declared, Draft, GradDraft, InputDraft, Mutation, NanRule, Reference,
    Rule, StepDraft, Terms, Upstream, place_in_list,
};
use crate::ops::Attr;
use crate::ops::bound::precision::Precision;
use crate::tensor::layout::Requested;
use crate::tensor::{Layout, Recipe, View};

/// The spec of a draft, with all given values written out in it.
pub fn inline(draft: &Draft) -> String {
    let Ok(text) = with_files(draft, |_, _| Ok::<_, Infallible>(None));
    text
}

/// The spec of a draft. `save` gets the name and the values of each input that has given ones. It
/// saves them and returns the name of their file, or returns `None` to have them written out.
pub fn with_files<E>(
    draft: &Draft,
    mut save: impl FnMut(&str, View) -> Result<Option<String>, E>,
) -> Result<String, E> {
    let mut lines = vec![format!("op: {}", word(&draft.op.name))];
    if !draft.then.is_empty() {
        lines.push(format!("then: {}", flow_list(&draft.then, step)));
    }
    if let Some(given) = &draft.reference {
        lines.push(format!("reference: {}", reference(given)));
    }
    lines.extend(custom_lines(&draft.custom));
    if let Some(order) = &draft.order {
        lines.push(format!("args: {}", words(order)));
    }
    lines.push(format!("dtype: {}", draft.dtype));
    if draft.seed != 0 {
        lines.push(format!("seed: {}", draft.seed));
    }
    lines.extend(input_lines(draft, &mut save)?);
    if !draft.op.attrs.is_empty() {
        lines.push(attrs_line(draft));
    }
    if let Some(value) = grad(draft.grad.as_ref()) {
        lines.push(format!("grad: {value}"));
    }
    lines.extend(terms_lines(&draft.terms));
    if draft.calls != Calls::Once {
        lines.push(format!("calls: {}", draft.calls.word()));
    }
    if !draft.before.is_empty() {
        lines.push("before:".into());
    }
    for (index, earlier) in draft.before.iter().enumerate() {
        let mut save = |name: &str, view: View| save(&format!("before{index}.{name}"), view);
        lines.push(earlier_call(earlier, &mut save)?);
    }
    Ok(lines.join("\n") + "\n")
}

/// An entry of `before`. It states the defaults too, as it would get the case's values otherwise.
fn earlier_call<E>(
    draft: &Draft,
    save: &mut impl FnMut(&str, View) -> Result<Option<String>, E>,
) -> Result<String, E> {
    let mut lines = vec![
        format!("dtype: {}", draft.dtype),
        format!("seed: {}", draft.seed),
    ];
    lines.extend(input_lines(draft, save)?);
    lines.push(attrs_line(draft));
    let grad = grad(draft.grad.as_ref());
    lines.push(format!("grad: {}", grad.as_deref().unwrap_or("true")));
    if let Some(order) = &draft.order {
        lines.push(format!("args: {}", words(order)));
    }
    lines.extend(outputs_lines(&draft.custom));
    Ok(format!("  - {}", lines.join("\n").replace('\n', "\n    ")))
}

fn input_lines<E>(
    draft: &Draft,
    save: &mut impl FnMut(&str, View) -> Result<Option<String>, E>,
) -> Result<Vec<String>, E> {
    let mut lines = vec!["inputs:".into()];
    for (name, given) in &draft.inputs {
        let described = input(draft, name, given, save)?;
        if let Some((list, index)) = place_in_list(name) {
            if index == 0 {
                lines.push(format!("  {}:", word(list)));
            }
            lines.push(format!("    - {described}"));
        } else {
            lines.push(format!("  {}: {described}", word(name)));
        }
    }
    Ok(lines)
}

fn attrs_line(draft: &Draft) -> String {
    // A custom op is passed `None`, where `null` would leave the attribute out.
    let none = if draft.is_custom() { "None" } else { "null" };
    format!("attrs: {}", attrs(&draft.op.attrs, none))
}

/// A map on one line, of `fields` that each read `key: value`.
fn flow_map(fields: &[String]) -> String {
    format!("{{{}}}", fields.join(", "))
}

/// A list on one line.
fn flow_list<T>(items: &[T], spell: impl Fn(&T) -> String) -> String {
    let items: Vec<_> = items.iter().map(spell).collect();
    format!("[{}]", items.join(", "))
}

fn words(texts: &[String]) -> String {
    flow_list(texts, |text| word(text))
}

fn step(step: &StepDraft) -> String {
    format!(
        "{{op: {}, attrs: {}}}",
        step.name,
        attrs(&step.attrs, "null")
    )
}

fn reference(reference: &Reference) -> String {
    let mut fields = vec![
        format!("use: {}", absolute(&reference.address)),
        format!("dtype: {}", reference.dtype),
    ];
    if !reference.depends.is_empty() {
        fields.push(format!("depends: {}", words(&reference.depends)));
    }
    flow_map(&fields)
}

/// An address that holds wherever the spec is saved.
fn absolute(address: &Address) -> String {
    if let Some(kernels) = &address.kernels
        && let Some(file) = &kernels.file
    {
        let as_written = format!("@{}", kernels.place);
        let absolute = format!("@{}", file.display());
        return word(&address.label.replacen(&as_written, &absolute, 1));
    }
    word(&address.label)
}

/// The lines of `prepare`, `raises`, `depends` and `outputs`.
fn custom_lines(custom: &Custom) -> Vec<String> {
    let mut lines = Vec::new();
    if let Some(address) = &custom.prepare {
        lines.push(format!("prepare: {}", absolute(address)));
    }
    if let Some(message) = &custom.raises {
        lines.push(format!("raises: {}", quoted(message)));
    }
    if !custom.depends.is_empty() {
        let files = flow_list(&custom.depends.files, |file| word(&file.to_string_lossy()));
        let env = words(&custom.depends.env);
        lines.push(format!("depends: {{files: {files}, env: {env}}}"));
    }
    lines.extend(outputs_lines(custom));
    lines
}

fn outputs_lines(custom: &Custom) -> Vec<String> {
    let mut lines = Vec::new();
    if !custom.outputs.is_empty() {
        lines.push("outputs:".into());
    }
    for declared in &custom.outputs {
        lines.push(format!("  {}: {}", word(&declared.name), output(declared)));
    }
    lines
}

fn output(declared: &Declared) -> String {
    if declared.ignored {
        return "ignore".into();
    }
    let mut fields = Vec::new();
    if let Some(dtype) = declared.dtype {
        fields.push(format!("dtype: {dtype}"));
    }
    if !declared.grad {
        fields.push("grad: false".into());
    }
    if let Some(tensor) = &declared.values {
        fields.push(format!("shape: {:?}", tensor.shape));
        fields.push(values_field(tensor.view()));
    }
    flow_map(&fields)
}

fn input<E>(
    draft: &Draft,
    name: &str,
    input: &InputDraft,
    save: &mut impl FnMut(&str, View) -> Result<Option<String>, E>,
) -> Result<String, E> {
    if let Some(original) = draft.sharing.same_as.get(name) {
        return Ok(format!("{{same_as: {}}}", word(original)));
    }
    let InputDraft { shape, dtype, .. } = input;
    let mut fields = Vec::new();
    let unshaped = &draft.custom.unshaped;
    if !unshaped.iter().any(|other| other == name) {
        fields.push(format!("shape: {shape:?}"));
    }
    let mutation = draft.custom.mutations.get(name);
    if let Some(mutation) = mutation {
        fields.push(format!("mutate: {}", mutation.word()));
    }
    if *dtype != InputDraft::usual_dtype(&draft.op.name, name, draft.dtype) {
        fields.push(format!("dtype: {dtype}"));
    }
    fields.extend(layout_fields(&input.layout));
    if let Some(buffer) = draft.sharing.buffers.get(name) {
        fields.push(format!("buffer: {}", word(buffer)));
    }
    if let Some(inputs) = draft.sharing.may_alias.get(name) {
        fields.push(format!("may_alias: {}", words(inputs)));
    }
    // The reader fills an output buffer with poison, and takes no values for it.
    if mutation == Some(&Mutation::Out) {
        return Ok(flow_map(&fields));
    }
    if let Some(Recipe::Data(bytes)) = &input.recipe {
        let view = View {
            dtype: *dtype,
            shape,
            bytes,
        };
        fields.push(match save(name, view)? {
            Some(file) => format!("file: {}", word(&file)),
            None => values_field(view),
        });
    } else if let Some(recipe) = &input.recipe {
        fields.extend(recipe_field(recipe));
    }
    Ok(flow_map(&fields))
}

fn values_field(view: View) -> String {
    format!("values: {}", listed(&literals(view), 6))
}

/// Gives `None` for data, which has no short spelling.
fn recipe_field(recipe: &Recipe) -> Option<String> {
    match recipe {
        Recipe::Range(lo, hi) => Some(format!("range: [{lo:?}, {hi:?}]")),
        Recipe::Normal(mean, std) => Some(format!("normal: [{mean:?}, {std:?}]")),
        Recipe::Constant(value) => Some(format!("normal: [{value:?}, 0]")),
        Recipe::Data(_) => None,
    }
}

fn layout_fields(requested: &Requested) -> Vec<String> {
    let mut fields = match &requested.layout {
        Layout::Contiguous => Vec::new(),
        Layout::Strides(strides) => vec![format!("strides: {strides:?}")],
        Layout::Packed(name, Some(c0)) => vec![format!("format: {name}"), format!("c0: {c0}")],
        named => vec![format!("format: {}", named.name())],
    };
    if requested.offset > 0 {
        fields.push(format!("offset: {}", requested.offset));
    }
    fields
}

/// The value of `grad`, or `None` if it would say nothing but the defaults.
fn grad(grad: Option<&GradDraft>) -> Option<String> {
    let Some(grad) = grad else {
        return Some("false".into());
    };
    let mut fields = Vec::new();
    if let Some(wrt) = &grad.wrt {
        if wrt.is_empty() {
            return Some("false".into());
        }
        fields.push(format!("wrt: {}", words(wrt)));
    }
    if let Some(value) = upstream(&grad.upstream) {
        fields.push(format!("upstream: {value}"));
    }
    fields.extend(layout_fields(&grad.layout));
    if grad.may_mutate {
        fields.push("mutate: allow".into());
    }
    if grad.trust_reference {
        fields.push("self_check: false".into());
    }
    if fields.is_empty() {
        return None;
    }
    Some(flow_map(&fields))
}

/// The value of `upstream`, or `None` for the default.
fn upstream(upstream: &Upstream) -> Option<String> {
    match upstream {
        Upstream::Random => None,
        Upstream::Ones => Some("ones".into()),
        Upstream::Mean => Some("mean".into()),
        Upstream::Recipe(recipe) => Some(flow_map(&[recipe_field(recipe)?])),
        Upstream::Values(values) => Some(format!("{{values: {values:?}}}")),
    }
}

/// `none` is the spelling of an attribute that is null.
fn attrs(attrs: &IndexMap<String, Attr>, none: &str) -> String {
    let mut fields = Vec::new();
    for (name, value) in attrs {
        let value = match value {
            Attr::None => none.into(),
            Attr::Str(text) if super::attr::is_word_of_catalog(name, text) => text.clone(),
            other => attr(other),
        };
        fields.push(format!("{}: {value}", key(name)));
    }
    flow_map(&fields)
}

fn attr(value: &Attr) -> String {
    match value {
        Attr::Str(text) => word(text),
        Attr::List(items) => flow_list(items, attr),
        other => other.to_string(),
    }
}

fn terms_lines(terms: &Terms) -> Vec<String> {
    let mut lines = precision_fields(terms.precision);
    if terms.strict_kinks {
        lines.push("kinks: pytorch".into());
    }
    if terms.nan != NanRule::Propagate {
        lines.push(format!("nan: {}", terms.nan.word()));
    }
    if terms.batch_invariant {
        lines.push("invariant: batch".into());
    }
    if terms.fused {
        lines.push("fused: true".into());
    }
    for (index, (name, given)) in terms.tolerances.iter().enumerate() {
        if index == 0 {
            lines.push("tolerance:".into());
        }
        lines.push(format!("  {}: {}", word(name), rule(*given)));
    }
    lines
}

fn precision_fields(precision: Precision) -> Vec<String> {
    let mut fields = Vec::new();
    if let Some(format) = precision.accumulate {
        fields.push(format!("accumulate: {format}"));
    }
    if let Some(format) = precision.compute {
        fields.push(format!("compute: {format}"));
    }
    if precision.flush_to_zero {
        fields.push("flush_to_zero: true".into());
    }
    if precision.winograd {
        fields.push("algorithm: winograd".into());
    }
    if precision.fast_transcendentals {
        fields.push("transcendentals: fast".into());
    }
    if let Some(length) = precision.reduction {
        fields.push(format!("reduction: {length}"));
    }
    fields
}

fn rule(rule: Rule) -> String {
    match rule {
        Rule::Auto(precision) => {
            let mut fields = vec!["rule: auto".into()];
            fields.extend(precision_fields(precision));
            flow_map(&fields)
        }
        Rule::Close { rtol, atol } => format!("{{rtol: {rtol:?}, atol: {atol:?}}}"),
        Rule::Torch => "torch".into(),
        Rule::Ascend { prec, prec16 } => {
            format!("{{rule: ascend, prec: {prec:?}, prec16: {prec16:?}}}")
        }
        Rule::Peer(times) => format!("{{rule: peer, max: {times:?}}}"),
        Rule::Ulp(count) => format!("{{ulp: {count}}}"),
        Rule::Exact => "exact".into(),
    }
}

/// Text that a spec reads back as the same text. It is in quotes only where it needs them.
fn word(text: &str) -> String {
    if is_plain(text) {
        text.into()
    } else {
        quoted(text)
    }
}

/// The same for a key, in which a dollar sign means nothing.
fn key(text: &str) -> String {
    if is_plain(text) {
        text.into()
    } else {
        string(text)
    }
}

fn is_plain(text: &str) -> bool {
    let is_plain_char = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
    text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text.chars().all(is_plain_char)
        && scalar::is_text(text)
        && super::attr::qualified_dtype(text).is_none()
        && super::attr::likely_meaning(text).is_none()
}

/// Text in quotes, in which no dollar sign is taken for a mention of the matrix.
fn quoted(text: &str) -> String {
    string(&text.replace('$', "$$"))
}
