//! The JSON Schema of a spec, for editors. The reader is stricter: it also checks shapes and values.

use serde_json::{Map, Value, json};

use super::{custom, read, tensor, tolerance};
use crate::base::words::list;
use crate::case::{Calls, Mutation, NanRule};
use crate::ops::{self, Op};
use crate::tensor::DType;
use crate::tensor::layout::Requested;

/// What each key means, wherever it stands. [`grad_property`] and [`output_property`] have the
/// exceptions.
#[rustfmt::skip]
const DESCRIPTIONS: &[(&str, &str)] = &[
    ("name", "The start of the ids, or within `cases` this case's name"),
    ("op", "An op of the catalog, or with `reference` any name"),
    ("then", "Further ops, each a name or {op, attrs}"),
    ("fused", "Your function computes the steps of `then` itself"),
    ("dtype", "The element type"),
    ("seed", "Of the generated inputs"),
    ("inputs", "The tensors, by name"),
    ("attrs", "The op's other parameters"),
    ("matrix", "A case for every combination of these lists; `$name` stands for a value"),
    ("exclude", "Combinations of the matrix to leave out"),
    ("grad", "The gradients to check, or false"),
    ("tolerance", "One rule, or one for each tensor"),
    ("tags", "Labels for --tag and --skip-tag"),
    ("reference", "Your own reference, as in torch@ref.py:function"),
    ("args", "What is passed by position, in order"),
    ("outputs", "The results in order: a list of names, or a map"),
    ("prepare", "A function that makes structured inputs, as in numpy@gen.py:fill"),
    ("raises", "The kernel has to refuse the case, with this in its message"),
    ("accumulate", "The format of the kernel's running sums"),
    ("compute", "The format of its operands and other intermediate results"),
    ("flush_to_zero", "Subnormal results may come out as zero"),
    ("algorithm", "With `winograd`, convolutions are computed by tiles"),
    ("transcendentals", "With `fast`, functions such as tanh are a GPU's approximations"),
    ("quantize", "The kernel gets codes of this format, and their scales"),
    ("block", "How many elements along each of the last axes share a scale"),
    ("scale_dtype", "The dtype of the scales"),
    ("kinks", "Whose choice passes at a tie or a kink"),
    ("nan", "What a NaN in an input does to the results"),
    ("invariant", "With `batch`, a row's bits must not depend on the other rows"),
    ("calls", "How the call stands among others"),
    ("before", "Calls that come first; each key of an entry replaces that of the case"),
    ("cases", "Each is merged over the top level"),
    ("probe", "Choices that `opcheck probe` keeps to"),
    ("shape", "The logical shape, as in [2, 3]"),
    ("format", "How the tensor is stored"),
    ("c0", "The block size of a packed format"),
    ("strides", "Exact strides, in elements"),
    ("offset", "It starts this many elements into its storage"),
    ("buffer", "The name of a storage that it shares with other inputs"),
    ("same_as", "An earlier input, whose tensor is passed again"),
    ("may_alias", "The inputs that a caller may pass for this output buffer"),
    ("range", "Uniform in [lo, hi], with hi excluded"),
    ("normal", "Normal, with [mean, std]"),
    ("values", "The elements, nested or flat"),
    ("file", "A .npy file, relative to the spec"),
    ("when", "False leaves the input out"),
    ("mutate", "The kernel writes to it"),
    ("use", "The backend, as in torch@ref.py:function"),
    ("depends", "What else the goldens depend on: {files, env}, or under `reference` packages"),
    ("files", "Files and folders, relative to the spec"),
    ("env", "The names of environment variables"),
    ("wrt", "The inputs to differentiate"),
    ("upstream", "The gradient that is sent back"),
    ("self_check", "False if the reference's gradient is meant not to be its derivative"),
    ("rule", "The kind of rule"),
    ("rtol", "An element may err by atol + rtol * abs(expected)"),
    ("atol", "An element may err by atol + rtol * abs(expected)"),
    ("ulp", "An element may be this many spacings from the rounded result"),
    ("prec", "The `ascend` rule's precision, and that for 16 bits"),
    ("prec16", "The `ascend` rule's precision, and that for 16 bits"),
    ("max", "The `peer` rule's multiple of the reference's own error"),
    ("reduction", "The length of the sums behind a custom op's tensor"),
];

/// The schema of a key's value.
fn value_schema(key: &str) -> Value {
    match key {
        "op" => suggest(ops::all().iter().map(|op| op.name)),
        "dtype" => suggest(DType::names()),
        "format" => suggest(Requested::names()),
        "rule" => suggest(tolerance::rule_names()),
        "mutate" => suggest(Mutation::WORDS.map(|(word, _)| word)),
        "compute" => suggest(["tf32", "float32", "float16", "bfloat16"]),
        "accumulate" => suggest(["fp22", "tf32", "float32", "float16", "bfloat16"]),
        "algorithm" => suggest(["direct", "winograd"]),
        "transcendentals" => suggest(["accurate", "fast"]),
        "quantize" => suggest(super::quantize::FORMATS.map(|(word, _)| word)),
        "scale_dtype" => suggest(["float32", "float16", "bfloat16"]),
        "kinks" => suggest(["any", "pytorch"]),
        "nan" => suggest(NanRule::WORDS.map(|(word, _)| word)),
        "invariant" => suggest(["batch"]),
        "calls" => suggest(Calls::all().map(Calls::word)),
        "upstream" => suggest(["random", "ones", "mean"]),
        "fused" | "flush_to_zero" | "when" | "self_check" => {
            json!({"anyOf": [{"type": "boolean"}, {}]})
        }
        "inputs" => map_of(link("input")),
        "outputs" => map_of(object(custom::OUTPUT_KEYS, output_property)),
        "grad" => object(read::GRAD_KEYS, grad_property),
        "reference" => object(custom::REFERENCE_KEYS, property),
        "depends" => object(custom::DEPENDS_KEYS, property),
        "tolerance" => json!({"anyOf": [link("rule"), map_of(link("rule"))]}),
        "cases" | "before" => json!({"items": link("case")}),
        _ => json!({}),
    }
}

/// Suggests these words, and takes anything: there are aliases, and `$name` may stand anywhere.
fn suggest<'a>(words: impl IntoIterator<Item = &'a str>) -> Value {
    let words: Vec<_> = words.into_iter().collect();
    json!({"anyOf": [{"enum": words}, {}]})
}

fn link(definition: &str) -> Value {
    json!({"$ref": format!("#/definitions/{definition}")})
}

/// Where the value is a map, it has any keys, and their values follow `schema`.
fn map_of(schema: Value) -> Value {
    json!({"additionalProperties": schema})
}

/// Where the value is a map, it has none but these keys.
fn object(keys: &[&str], property_of: fn(&str) -> Value) -> Value {
    let mut properties = Map::new();
    for &key in keys {
        properties.insert(key.into(), property_of(key));
    }
    json!({"properties": properties, "additionalProperties": false})
}

fn described(description: &str, schema: Value) -> Value {
    json!({"description": description, "allOf": [schema]})
}

fn property(key: &str) -> Value {
    let row = DESCRIPTIONS.iter().find(|(known, _)| *known == key);
    let description = row.map_or("", |(_, description)| description);
    described(description, value_schema(key))
}

fn grad_property(key: &str) -> Value {
    if key == "mutate" {
        let description = "The kernel may overwrite the upstream gradient";
        return described(description, suggest(["allow"]));
    }
    property(key)
}

fn output_property(key: &str) -> Value {
    if key == "grad" {
        return described("False gives it no upstream gradient", json!({}));
    }
    property(key)
}

/// Suggests an op's own inputs and attributes.
fn parameters(op: &Op) -> Value {
    let mut inputs = Map::new();
    let mut attrs = Map::new();
    for param in &op.params {
        let schema = json!({"description": list(&param.kinds, "or")});
        if param.elements().is_some() {
            inputs.insert(param.name.into(), schema);
        } else {
            attrs.insert(param.name.into(), schema);
        }
    }
    json!({
        "if": {"properties": {"op": {"const": op.name}}, "required": ["op"]},
        "then": {"properties": {"inputs": {"properties": inputs}, "attrs": {"properties": attrs}}},
    })
}

pub fn text() -> String {
    // An input may also be a list of inputs, and a rule may also be a name.
    let mut input = object(tensor::KEYS, property);
    input["items"] = link("input");
    let mut rule = object(tolerance::RULE_KEYS, property);
    rule["anyOf"] = value_schema("rule")["anyOf"].take();
    let case = object(read::KEYS, property);

    let mut root = object(&[read::KEYS, read::TOP_LEVEL_KEYS].concat(), property);
    root["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    root["title"] = "opcheck spec".into();
    root["type"] = "object".into();
    root["allOf"] = ops::all().iter().map(parameters).collect();
    root["definitions"] = json!({"input": input, "rule": rule, "case": case});
    format!("{root:#}\n")
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn the_schema_describes_just_the_keys_that_the_reader_knows() {
        let of_reader = [
            read::KEYS,
            read::TOP_LEVEL_KEYS,
            read::GRAD_KEYS,
            tensor::KEYS,
            tolerance::RULE_KEYS,
            custom::REFERENCE_KEYS,
            custom::DEPENDS_KEYS,
            custom::OUTPUT_KEYS,
        ];
        let of_reader: BTreeSet<_> = of_reader.concat().into_iter().collect();
        let of_schema: BTreeSet<_> = DESCRIPTIONS.iter().map(|(key, _)| *key).collect();
        assert_eq!(of_schema, of_reader);
    }
}
