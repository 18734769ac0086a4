//! Which operators a case tests, and with what.

use std::collections::{BTreeMap, HashMap};

use rayon::prelude::*;

use super::case::Case;
use super::element;
use super::proto::{Attribute, Graph, Model, Node, Type};
use crate::outcome::Use;
use crate::tensor::DType;

/// What marks the twin of a case in which the op is replaced by its definition.
const EXPANDED: &str = "_expanded";
/// A list in an attribute is cut after this many items.
const LISTED: usize = 8;

/// What a case tests. It has no operators if the case's model cannot be read.
#[derive(Debug, Clone, Default)]
pub struct Subject {
    pub operators: BTreeMap<String, Use>,
    /// The dtypes of the graph's inputs, then those of its outputs.
    pub dtypes: Vec<&'static str>,
    /// Why the model cannot be read, if it cannot.
    pub unreadable: Option<String>,
}

impl Subject {
    /// The subject of each case, in the order of `cases`.
    pub fn of_all(cases: &[Case]) -> Vec<Self> {
        let read = |case: &Case| match case.model() {
            Ok(model) => Self::of(&model.proto),
            Err(error) => Self {
                unreadable: Some(error.to_string()),
                ..Self::default()
            },
        };
        let mut subjects: Vec<_> = cases.par_iter().map(read).collect();
        credit_twins(cases, &mut subjects);
        count_cases(&mut subjects);
        subjects
    }

    fn of(model: &Model) -> Self {
        let Some(graph) = &model.graph else {
            return Self::default();
        };
        let dtype_name = |code| element::dtype_of(code).map(DType::name);
        let mut subject = Self::default();
        let mut declared = HashMap::new();
        for value in graph.free_inputs_and_outputs() {
            let code = value.kind.as_ref().and_then(Type::element);
            if let Some(dtype) = code.and_then(dtype_name) {
                subject.dtypes.push(dtype);
                declared.insert(&value.name, dtype);
            }
        }
        for weight in &graph.initializers {
            if let Some(dtype) = dtype_name(weight.element) {
                declared.insert(&weight.name, dtype);
            }
        }
        for node in tested_nodes(model, graph) {
            let used = subject.operators.entry(operator_name(node)).or_default();
            used.opset = opset_version(model, node);
            for value in node.inputs.iter().chain(&node.outputs) {
                if let Some(&dtype) = declared.get(value) {
                    used.dtypes.insert(dtype.into());
                }
            }
            for attribute in &node.attributes {
                let values = used.attributes.entry(attribute.name.clone()).or_default();
                values.insert(spell(attribute));
            }
        }
        subject
    }

    /// The names of its operators, as in `Add+Relu`.
    pub fn op(&self) -> String {
        self.operators.keys().cloned().collect::<Vec<_>>().join("+")
    }
}

/// Gives each expanded twin the operators of its plain case. A twin tests that op, and the Casts
/// and Adds of the definition are not to blame for it.
fn credit_twins(cases: &[Case], subjects: &mut [Subject]) {
    let mut positions = HashMap::new();
    for (index, case) in cases.iter().enumerate() {
        positions.insert(case.id.as_str(), index);
    }
    for (index, case) in cases.iter().enumerate() {
        if let Some((plain_id, _)) = case.id.rsplit_once(EXPANDED)
            && let Some(&plain) = positions.get(plain_id)
            && subjects[plain].unreadable.is_none()
        {
            subjects[index].operators = subjects[plain].operators.clone();
        }
    }
}

/// Tells each use of an operator how many cases test that operator.
fn count_cases(subjects: &mut [Subject]) {
    let mut totals = HashMap::<String, usize>::new();
    for name in subjects.iter().flat_map(|subject| subject.operators.keys()) {
        *totals.entry(name.clone()).or_default() += 1;
    }
    for subject in subjects {
        for (name, used) in &mut subject.operators {
            used.cases = totals[name];
        }
    }
}

/// The nodes under test. Constants only feed them, and a lone Loop is tested without its body.
fn tested_nodes<'a>(model: &'a Model, graph: &'a Graph) -> Vec<&'a Node> {
    let computes = |node: &&Node| node.op != "Constant";
    let top_level: Vec<_> = graph.nodes.iter().filter(computes).collect();
    match top_level.len() {
        0 => model.nodes(),
        1 => top_level,
        _ => model.nodes().into_iter().filter(computes).collect(),
    }
}

/// The default domain has two names, of which this gives the empty one.
fn canonical_domain(name: &str) -> &str {
    if name == "ai.onnx" { "" } else { name }
}

fn operator_name(node: &Node) -> String {
    match canonical_domain(&node.domain) {
        "" => node.op.clone(),
        domain => format!("{domain}.{}", node.op),
    }
}

fn opset_version(model: &Model, node: &Node) -> Option<i64> {
    let domain = canonical_domain(&node.domain);
    let mut opsets = model.opsets.iter();
    let opset = opsets.find(|opset| canonical_domain(&opset.domain) == domain)?;
    Some(opset.version)
}

/// An attribute's value, as the report shows it.
fn spell(attribute: &Attribute) -> String {
    // The codes of `AttributeProto.AttributeType`.
    match attribute.kind {
        1 => format!("{:?}", attribute.float),
        2 => attribute.int.to_string(),
        3 => spell_string(&attribute.string),
        4 => "<tensor>".into(),
        5 => "<graph>".into(),
        6 => spell_list(&attribute.floats, |x| format!("{x:?}")),
        7 => spell_list(&attribute.ints, i64::to_string),
        8 => spell_list(&attribute.strings, |bytes| spell_string(bytes)),
        _ => "<other>".into(),
    }
}

/// A string is put in quotes unless it is one word.
fn spell_string(bytes: &[u8]) -> String {
    let text = String::from_utf8_lossy(bytes);
    if text.is_empty() || text.contains(char::is_whitespace) {
        format!("{text:?}")
    } else {
        text.into_owned()
    }
}

fn spell_list<T>(items: &[T], spell_item: impl Fn(&T) -> String) -> String {
    let shown: Vec<_> = items.iter().take(LISTED).map(spell_item).collect();
    let more = if items.len() > LISTED { ",…" } else { "" };
    format!("[{}{more}]", shown.join(","))
}
