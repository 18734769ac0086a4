//! The JSON Schema of a spec, for editors. The reader is stricter: it also checks shapes and values.

use serde_json::{Map, Value, json};

use super::{custom, read, tensor, tolerance};
use crate::base::words::list;
use crate::ops::{self, Op};
use crate::tensor::DType;
use crate::tensor::layout::Requested;

/// Suggests these, and takes anything: there are aliases, and `$name` may stand anywhere.
fn suggest<'a>(words: impl IntoIterator<Item = &'a str>) -> Value {
    json!({"anyOf": [{"enum": words.into_iter().collect::<Vec<_>>()}, {}]})
}

fn link(name: &str) -> Value {
    json!({"$ref": format!("#/definitions/{name}")})
}

fn each(schema: Value) -> Value {
    json!({"additionalProperties": schema})
}

/// Where the value is a map, it has none but these keys.
fn map(keys: &[&str], describe: fn(&str) -> (&'static str, Value)) -> Value {
    let property = |key: &&str| {
        let (text, schema) = describe(key);
        (
            (*key).to_owned(),
            json!({"description": text, "allOf": [schema]}),
        )
    };
    json!({"properties": keys.iter().map(property).collect::<Map<_, _>>(), "additionalProperties": false})
}

/// A key has one meaning wherever it stands, but for those that `within_*` describe.
fn describe(key: &str) -> (&'static str, Value) {
    let (any, flag) = (json!({}), || json!({"anyOf": [{"type": "boolean"}, {}]}));
    let formats = || suggest(["tf32", "float32", "float16", "bfloat16"]);
    match key {
        "name" => (
            "The start of the ids, or within `cases` this case's name",
            any,
        ),
        "op" => (
            "An op of the catalog, or with `reference` any name",
            suggest(ops::all().iter().map(|op| op.name)),
        ),
        "then" => ("Further ops, each a name or {op, attrs}", any),
        "fused" => ("Your function computes the steps of `then` itself", flag()),
        "dtype" => ("The element type", suggest(DType::names())),
        "seed" => ("Of the generated inputs", any),
        "inputs" => ("The tensors, by name", each(link("input"))),
        "attrs" => ("The op's other parameters", any),
        "matrix" => (
            "A case for every combination of these lists; `$name` stands for a value",
            any,
        ),
        "exclude" => ("Combinations of the matrix to leave out", any),
        "grad" => (
            "The gradients to check, or false",
            map(read::GRAD_KEYS, within_grad),
        ),
        "tolerance" => (
            "One rule, or one for each tensor",
            json!({"anyOf": [link("rule"), each(link("rule"))]}),
        ),
        "tags" => ("Labels for --tag and --skip-tag", any),
        "reference" => (
            "Your own reference, as in torch@ref.py:function",
            map(custom::REFERENCE_KEYS, describe),
        ),
        "args" => ("What is passed by position, in order", any),
        "outputs" => (
            "The results in order: a list of names, or a map",
            each(map(custom::OUTPUT_KEYS, within_output)),
        ),
        "prepare" => (
            "A function that makes structured inputs, as in numpy@gen.py:fill",
            any,
        ),
        "raises" => (
            "The kernel has to refuse the case, with this in its message",
            any,
        ),
        "accumulate" => ("The format of the kernel's running sums", formats()),
        "compute" => (
            "The format of its operands and other intermediate results",
            formats(),
        ),
        "flush_to_zero" => ("Subnormal results may come out as zero", flag()),
        "kinks" => (
            "Whose choice passes at a tie or a kink",
            suggest(["any", "pytorch"]),
        ),
        "nan" => (
            "Whether a NaN wins a comparison",
            suggest(["propagate", "drop"]),
        ),
        "cases" => (
            "Each is merged over the top level",
            json!({"items": link("case")}),
        ),
        "probe" => ("Choices that `opcheck probe` keeps to", any),
        "shape" => ("The logical shape, as in [2, 3]", any),
        "format" => ("How the tensor is stored", suggest(Requested::names())),
        "c0" => ("The block size of a packed format", any),
        "strides" => ("Exact strides, in elements", any),
        "range" => ("Uniform in [lo, hi], with hi excluded", any),
        "normal" => ("Normal, with [mean, std]", any),
        "values" => ("The elements, nested or flat", any),
        "file" => ("A .npy file, relative to the spec", any),
        "when" => ("False leaves the input out", flag()),
        "mutate" => (
            "The kernel writes to it",
            suggest(["check", "allow", "out"]),
        ),
        "use" => ("The backend, as in torch@ref.py:function", any),
        "depends" => ("Python packages whose versions the goldens depend on", any),
        "wrt" => ("The inputs to differentiate", any),
        "upstream" => (
            "The gradient that is sent back",
            suggest(["random", "ones", "mean"]),
        ),
        "self_check" => (
            "False if the reference's gradient is meant not to be its derivative",
            flag(),
        ),
        "rule" => (
            "The kind of rule",
            suggest(["auto", "exact", "torch", "ascend", "peer"]),
        ),
        "rtol" | "atol" => ("An element may err by atol + rtol * abs(expected)", any),
        "ulp" => (
            "An element may be this many spacings from the rounded result",
            any,
        ),
        "prec" | "prec16" => ("The `ascend` rule's precision, and that for 16 bits", any),
        "max" => (
            "The `peer` rule's multiple of the reference's own error",
            any,
        ),
        "reduction" => ("The length of the sums behind a custom op's tensor", any),
        _ => ("", any),
    }
}

fn within_grad(key: &str) -> (&'static str, Value) {
    match key {
        "mutate" => (
            "The kernel may overwrite the upstream gradient",
            suggest(["allow"]),
        ),
        _ => describe(key),
    }
}

fn within_output(key: &str) -> (&'static str, Value) {
    match key {
        "grad" => ("False gives it no upstream gradient", json!({})),
        _ => describe(key),
    }
}

/// Suggests an op's own inputs and attributes.
fn parameters(op: &Op) -> Value {
    let named = |tensors: bool| {
        let own = op
            .params
            .iter()
            .filter(|param| param.elements().is_some() == tensors);
        let described = own.map(|param| {
            let text = list(&param.kinds, "or");
            (param.name.to_owned(), json!({"description": text}))
        });
        json!({"properties": described.collect::<Map<_, _>>()})
    };
    json!({
        "if": {"properties": {"op": {"const": op.name}}, "required": ["op"]},
        "then": {"properties": {"inputs": named(true), "attrs": named(false)}},
    })
}

pub fn text() -> String {
    let (mut input, mut rule) = (
        map(tensor::KEYS, describe),
        map(tolerance::RULE_KEYS, describe),
    );
    input["items"] = link("input");
    rule["anyOf"] = describe("rule").1["anyOf"].take();
    let mut root = map(&[read::KEYS, &["cases", "probe"]].concat(), describe);
    root["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    root["title"] = "opcheck spec".into();
    root["type"] = "object".into();
    root["allOf"] = ops::all().iter().map(parameters).collect();
    root["definitions"] = json!({"input": input, "rule": rule, "case": map(read::KEYS, describe)});
    format!("{root:#}\n")
}

#[cfg(test)]
mod tests {
    #[test]
    fn every_key_is_described() {
        assert!(!super::text().contains(r#""description": """#));
    }
}
