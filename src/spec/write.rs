//! Writes a case as a spec.

use indexmap::IndexMap;

use super::literal::{listed, literals, string};
use crate::case::{Address, Declared, Draft, GradDraft, InputDraft, Mutation, Rule, Upstream};
use crate::ops::Attr;
use crate::ops::bound::precision::Precision;
use crate::tensor::layout::Requested;
use crate::tensor::{Layout, Recipe, Tensor, View};

/// Saves an input and names its file, or leaves it to be written out in the text.
type Save<'a> = dyn FnMut(&str, View) -> Result<Option<String>, String> + 'a;

pub fn text(draft: &Draft, save: &mut Save) -> Result<String, String> {
    let mut lines = vec![format!("op: {}", word(&draft.op.name))];
    if !draft.then.is_empty() {
        let steps = draft
            .then
            .iter()
            .map(|step| format!("{{op: {}, attrs: {}}}", step.name, attrs(&step.attrs)));
        lines.push(format!("then: [{}]", steps.collect::<Vec<_>>().join(", ")));
    }
    if let Some(reference) = &draft.reference {
        let depends: Vec<_> = reference.depends.iter().map(|name| word(name)).collect();
        let depends = if depends.is_empty() {
            String::new()
        } else {
            format!(", depends: [{}]", depends.join(", "))
        };
        let (name, dtype) = (absolute(&reference.address), reference.dtype);
        lines.push(format!(
            "reference: {{use: {name}, dtype: {dtype}{depends}}}"
        ));
    }
    let custom = &draft.custom;
    lines.extend(
        custom
            .prepare
            .iter()
            .map(|own| format!("prepare: {}", absolute(own))),
    );
    lines.extend(
        custom
            .raises
            .iter()
            .map(|text| format!("raises: {}", string(&text.replace('$', "$$")))),
    );
    lines.extend((!custom.outputs.is_empty()).then(|| "outputs:".into()));
    lines.extend(
        custom
            .outputs
            .iter()
            .map(|own| format!("  {}: {}", word(&own.name), output(own))),
    );
    lines.extend(draft.order.iter().map(|order| {
        format!(
            "args: [{}]",
            order
                .iter()
                .map(|name| word(name))
                .collect::<Vec<_>>()
                .join(", ")
        )
    }));
    lines.push(format!("dtype: {}", draft.dtype));
    lines.extend((draft.seed != 0).then(|| format!("seed: {}", draft.seed)));
    lines.push("inputs:".into());
    for (name, input) in &draft.inputs {
        let described = self::input(draft, name, input, save)?;
        match name.split_once('.') {
            None => lines.push(format!("  {}: {described}", word(name))),
            Some((list, index)) => {
                lines.extend((index == "0").then(|| format!("  {}:", word(list))));
                lines.push(format!("    - {described}"));
            }
        }
    }
    lines
        .extend((!draft.op.attrs.is_empty()).then(|| format!("attrs: {}", attrs(&draft.op.attrs))));
    lines.extend(grad(draft.grad.as_ref()).map(|grad| format!("grad: {grad}")));
    let terms = &draft.terms;
    lines.extend(declarations(terms.precision));
    let flags = [
        (terms.strict_kinks, "kinks: pytorch"),
        (terms.drops_nan, "nan: drop"),
        (terms.fused, "fused: true"),
    ];
    lines.extend(flags.iter().filter(|flag| flag.0).map(|flag| flag.1.into()));
    for (index, (name, own)) in terms.tolerances.iter().enumerate() {
        lines.extend((index == 0).then(|| "tolerance:".into()));
        lines.push(format!("  {}: {}", word(name), rule(*own)));
    }
    Ok(lines.join("\n") + "\n")
}

/// An address that holds wherever the spec is saved.
fn absolute(address: &Address) -> String {
    let own = address
        .kernels
        .as_ref()
        .and_then(|own| Some((&own.place, own.file.as_ref()?)));
    word(&own.map_or(address.label.clone(), |(place, file)| {
        address
            .label
            .replacen(&format!("@{place}"), &format!("@{}", file.display()), 1)
    }))
}

fn output(own: &Declared) -> String {
    let given = |own: &Tensor| {
        format!(
            "shape: {:?}, values: {}",
            own.shape,
            listed(&literals(own.view()), 6)
        )
    };
    let fields = [
        own.dtype.map(|dtype| format!("dtype: {dtype}")),
        (!own.grad).then(|| "grad: false".into()),
        own.values.as_deref().map(given),
    ];
    let fields: Vec<_> = fields.into_iter().flatten().collect();
    if own.ignored {
        "ignore".into()
    } else {
        format!("{{{}}}", fields.join(", "))
    }
}

fn input(draft: &Draft, name: &str, input: &InputDraft, save: &mut Save) -> Result<String, String> {
    let InputDraft { shape, dtype, .. } = input;
    let (mutation, mut fields) = (draft.custom.mutations.get(name), Vec::new());
    if !draft.custom.unshaped.iter().any(|own| own == name) {
        fields.push(format!("shape: {shape:?}"));
    }
    fields.extend(mutation.map(|how| format!("mutate: {}", how.word())));
    if *dtype != InputDraft::usual_dtype(&draft.op.name, name, draft.dtype) {
        fields.push(format!("dtype: {dtype}"));
    }
    fields.extend(layout(&input.layout));
    fields.extend(match &input.recipe {
        _ if mutation == Some(&Mutation::Out) => None,
        Some(Recipe::Data(bytes)) => {
            let view = View {
                dtype: *dtype,
                shape,
                bytes,
            };
            let inline = || format!("values: {}", listed(&literals(view), 6));
            Some(save(name, view)?.map_or_else(inline, |file| format!("file: {}", word(&file))))
        }
        other => other.as_ref().and_then(random),
    });
    Ok(format!("{{{}}}", fields.join(", ")))
}

/// `None` for data, which has no short spelling.
fn random(recipe: &Recipe) -> Option<String> {
    match recipe {
        Recipe::Range(lo, hi) => Some(format!("range: [{lo:?}, {hi:?}]")),
        Recipe::Normal(mean, std) => Some(format!("normal: [{mean:?}, {std:?}]")),
        Recipe::Constant(value) => Some(format!("normal: [{value:?}, 0]")),
        Recipe::Data(_) => None,
    }
}

fn layout(requested: &Requested) -> Option<String> {
    match &requested.layout {
        Layout::Contiguous => None,
        Layout::Strides(strides) => Some(format!("strides: {strides:?}")),
        Layout::Packed(name, Some(c0)) => Some(format!("format: {name}, c0: {c0}")),
        named => Some(format!("format: {}", named.name())),
    }
}

fn grad(grad: Option<&GradDraft>) -> Option<String> {
    let Some(grad) = grad.filter(|grad| grad.wrt.as_ref().is_none_or(|wrt| !wrt.is_empty())) else {
        return Some("false".into());
    };
    let upstream = match &grad.upstream {
        Upstream::Random => None,
        Upstream::Ones => Some("ones".into()),
        Upstream::Mean => Some("mean".into()),
        Upstream::Recipe(recipe) => random(recipe).map(|recipe| format!("{{{recipe}}}")),
        Upstream::Values(values) => Some(format!("{{values: {values:?}}}")),
    };
    let fields = [
        grad.wrt.as_ref().map(|wrt| {
            format!(
                "wrt: [{}]",
                wrt.iter()
                    .map(|name| word(name))
                    .collect::<Vec<_>>()
                    .join(", ")
            )
        }),
        upstream.map(|upstream| format!("upstream: {upstream}")),
        layout(&grad.layout),
        grad.may_mutate.then(|| "mutate: allow".into()),
        grad.trust_reference.then(|| "self_check: false".into()),
    ];
    let fields: Vec<_> = fields.into_iter().flatten().collect();
    (!fields.is_empty()).then(|| format!("{{{}}}", fields.join(", ")))
}

fn attrs(attrs: &IndexMap<String, Attr>) -> String {
    fn value(attr: &Attr) -> String {
        match attr {
            Attr::Str(text) => word(text),
            Attr::List(items) => {
                format!(
                    "[{}]",
                    items.iter().map(value).collect::<Vec<_>>().join(", ")
                )
            }
            other => other.to_string(),
        }
    }
    let fields = attrs
        .iter()
        .map(|(name, attr)| format!("{}: {}", word(name), value(attr)));
    format!("{{{}}}", fields.collect::<Vec<_>>().join(", "))
}

fn declarations(
    Precision {
        accumulate,
        compute,
        flush_to_zero,
        reduction,
    }: Precision,
) -> Vec<String> {
    let fields = [
        accumulate.map(|format| format!("accumulate: {format}")),
        compute.map(|format| format!("compute: {format}")),
        flush_to_zero.then(|| "flush_to_zero: true".into()),
        reduction.map(|length| format!("reduction: {length}")),
    ];
    fields.into_iter().flatten().collect()
}

fn rule(rule: Rule) -> String {
    match rule {
        Rule::Auto(own) => {
            format!(
                "{{{}}}",
                [vec!["rule: auto".into()], declarations(own)]
                    .concat()
                    .join(", ")
            )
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

/// Text that a spec reads back as the same text.
fn word(text: &str) -> String {
    let plain = text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c))
        && !["true", "false", "null"].contains(&text.to_lowercase().as_str());
    if plain {
        text.into()
    } else {
        string(&text.replace('$', "$$"))
    }
}
