//! Which operators a case tests, and with what.

use std::collections::{BTreeMap, HashMap};

use rayon::prelude::*;

use super::case::Case;
use super::element::Element;
use super::proto::{Attribute, Model, Node};
use crate::outcome::Use;

/// What marks the twin of a case in which the op is replaced by its definition.
const EXPANDED: &str = "_expanded";
/// Longer lists in attributes are cut.
const LISTED: usize = 8;

/// It is empty if the case's model cannot be read.
#[derive(Debug, Clone, Default)]
pub struct Subject {
    pub operators: BTreeMap<String, Use>,
    /// Those of the graph's inputs, then those of its outputs.
    pub dtypes: Vec<&'static str>,
}

impl Subject {
    /// In the order of `cases`.
    pub fn of_all(cases: &[Case]) -> Vec<Self> {
        let read = |case: &Case| case.model().map(|model| Self::of(&model.proto));
        let mut all: Vec<_> = cases
            .par_iter()
            .map(|case| read(case).unwrap_or_default())
            .collect();
        // A twin tests its op, and the Casts and Adds of the definition are not to blame for it.
        let places: HashMap<_, _> = cases.iter().map(|case| &case.id[..]).zip(0..).collect();
        for (index, case) in cases.iter().enumerate() {
            let plain = case
                .id
                .rsplit_once(EXPANDED)
                .and_then(|(id, _)| places.get(id));
            if let Some(operators) = plain.map(|&plain: &usize| all[plain].operators.clone()) {
                all[index].operators = operators;
            }
        }
        let mut totals = HashMap::<String, usize>::new();
        for name in all.iter().flat_map(|subject| subject.operators.keys()) {
            *totals.entry(name.clone()).or_default() += 1;
        }
        for (name, used) in all.iter_mut().flat_map(|subject| &mut subject.operators) {
            used.cases = totals[name];
        }
        all
    }

    fn of(model: &Model) -> Self {
        let Some(graph) = &model.graph else {
            return Self::default();
        };
        let name = |code| Element::of_code(code).map(Element::name);
        let ends = graph.free_inputs().into_iter().chain(&graph.outputs);
        let ends = ends.filter_map(|end| Some((&end.name, name(end.kind.as_ref()?.element()?)?)));
        let weights = graph
            .initializers
            .iter()
            .filter_map(|w| Some((&w.name, name(w.element)?)));
        let dtypes = ends.clone().map(|end| end.1).collect();
        let declared: HashMap<_, _> = ends.chain(weights).collect();

        // Constants only feed the op under test, and a lone Loop's body is only its pretext.
        let mut nodes: Vec<&Node> = graph.nodes.iter().filter(|n| n.op != "Constant").collect();
        if nodes.len() != 1 {
            let only_constants = nodes.is_empty();
            nodes = model.nodes();
            nodes.retain(|node| only_constants || node.op != "Constant");
        }
        let mut operators = BTreeMap::<_, Use>::new();
        for node in nodes {
            let domain = |name| if name == "ai.onnx" { "" } else { name };
            let own = domain(node.domain.as_str());
            let name = if own.is_empty() {
                node.op.clone()
            } else {
                format!("{own}.{}", node.op)
            };
            let used = operators.entry(name).or_default();
            let opset = model
                .opsets
                .iter()
                .find(|opset| domain(opset.domain.as_str()) == own);
            used.opset = opset.map(|opset| opset.version);
            let values = node.inputs.iter().chain(&node.outputs);
            used.dtypes
                .extend(values.filter_map(|value| Some(declared.get(value)?.to_string())));
            for attribute in &node.attributes {
                used.attributes
                    .entry(attribute.name.clone())
                    .or_default()
                    .insert(spell(attribute));
            }
        }
        Self { operators, dtypes }
    }

    pub fn op(&self) -> String {
        self.operators.keys().cloned().collect::<Vec<_>>().join("+")
    }
}

fn spell(attribute: &Attribute) -> String {
    let text = |bytes: &Vec<u8>| match String::from_utf8_lossy(bytes) {
        word if !word.is_empty() && !word.contains(char::is_whitespace) => word.into_owned(),
        words => format!("{words:?}"),
    };
    let list = |items: &mut dyn ExactSizeIterator<Item = String>| {
        let more = if items.len() > LISTED { ",…" } else { "" };
        format!(
            "[{}{more}]",
            items.take(LISTED).collect::<Vec<_>>().join(",")
        )
    };
    // The codes of `AttributeProto.AttributeType`.
    match attribute.kind {
        1 => format!("{:?}", attribute.float),
        2 => attribute.int.to_string(),
        3 => text(&attribute.string),
        4 => "<tensor>".into(),
        5 => "<graph>".into(),
        6 => list(&mut attribute.floats.iter().map(|x| format!("{x:?}"))),
        7 => list(&mut attribute.ints.iter().map(i64::to_string)),
        8 => list(&mut attribute.strings.iter().map(text)),
        _ => "<other>".into(),
    }
}
