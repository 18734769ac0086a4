//! One entry of `cases` laid over the top level, with its matrix values still open.

use std::path::Path;

use indexmap::IndexMap;

use super::error::{Span, SpecError};
use super::matrix::{self, Combination, UsedNames};
use super::merge::merge;
use super::node::{Map, MapEntry, Node, Result, Value};
use super::read;
use crate::base::words;
use crate::case::Draft;

pub struct Template {
    /// The top level of the file, without its cases and its matrix.
    top: Node,
    /// The entry of `cases`. It is an empty map if the file has none.
    case: Node,
    /// The keys `matrix` and `exclude` of both levels, merged.
    matrix: Node,
}

pub struct CaseId {
    pub text: String,
    /// What to point at if the id cannot be used.
    pub span: Span,
}

fn is_matrix(key: &str) -> bool {
    key == "matrix" || key == "exclude"
}

/// A copy of a map with only the keys that `keep` accepts.
fn only(node: &Node, keep: impl Fn(&str) -> bool) -> Node {
    let mut kept = Map::new();
    if let Value::Map(map) = &node.value {
        for (key, entry) in map {
            if keep(key) {
                kept.insert(key.clone(), entry.clone());
            }
        }
    }
    node.with(Value::Map(kept))
}

fn map_under<'a>(node: &'a Node, key: &str) -> Option<&'a Map> {
    match &node.get(key)?.value {
        Value::Map(map) => Some(map),
        _ => None,
    }
}

impl Template {
    /// One template for each entry of `cases`. A spec without `cases` has just one.
    pub fn all(root: &Node) -> Result<Vec<Self>> {
        if !root.is_map() {
            return Err(root.not("a spec: a map with the keys `op` and `inputs`"));
        }
        root.keys(&[read::KEYS, read::TOP_LEVEL_KEYS].concat())?;
        let Some(cases) = root.get("cases") else {
            let empty = root.with(Value::Map(Map::new()));
            return Ok(vec![Self::new(root, &empty)?]);
        };
        let entries = cases.list()?;
        if entries.is_empty() {
            return Err(cases.problem("there are no cases", "add one, or remove `cases`"));
        }
        entries.iter().map(|case| Self::new(root, case)).collect()
    }

    fn new(root: &Node, case: &Node) -> Result<Self> {
        case.keys(read::KEYS)?;
        Ok(Self {
            top: only(root, |key| key != "cases" && !is_matrix(key)),
            case: case.clone(),
            matrix: merge(&only(root, is_matrix), &only(case, is_matrix)),
        })
    }

    /// The entry of `cases`, as it was written.
    pub(super) fn case_level(&self) -> &Node {
        &self.case
    }

    /// Whether either level gives this key.
    pub fn has(&self, key: &str) -> bool {
        let parts = [&self.case, &self.top, &self.matrix];
        parts.iter().any(|part| part.get(key).is_some())
    }

    /// A warning for each null that removes nothing, but is spelled much like what it could remove.
    pub(super) fn idle_removals(&self) -> Vec<SpecError> {
        let mut warnings = Vec::new();
        for section in ["inputs", "outputs", "attrs", "tolerance"] {
            let Some(inherited) = map_under(&self.top, section) else {
                continue;
            };
            let Some(entries) = map_under(&self.case, section) else {
                continue;
            };
            for (name, entry) in entries {
                if entry.node.is_null()
                    && !inherited.contains_key(name)
                    && let Some(near) = words::nearest(name, inherited.keys().map(String::as_str))
                {
                    let message = format!("the top level has no `{name}` to remove");
                    let fix = format!("did you mean `{near}`?");
                    warnings.push(SpecError::new(entry.key, message, fix));
                }
            }
        }
        warnings
    }

    /// Gives a key this value, as if the entry of `cases` did.
    pub fn set(&mut self, key: &str, value: Value) {
        let entry = MapEntry {
            key: self.case.span,
            node: self.case.with(value),
        };
        if let Value::Map(map) = &mut self.case.value {
            map.insert(key.into(), entry);
        }
    }

    /// Its name as written, or else its place among the cases.
    pub fn name(&self, index: usize) -> String {
        match self.case.get("name") {
            Some(name) => name.spelling(),
            None => (index + 1).to_string(),
        }
    }

    /// Each name of the matrix, with its values.
    pub fn axes(&self) -> Result<Vec<(&str, &[Node])>> {
        matrix::axes(&self.matrix)
    }

    /// Whether a matrix value stands in the shape of an input.
    pub fn sizes_something(&self, name: &str) -> bool {
        let mut sizes = input_sizes(&self.top);
        sizes.extend(input_sizes(&self.case));
        sizes
            .iter()
            .any(|size| matrix::mentions(&size.spelling(), name))
    }

    pub fn combinations<'a>(&'a self, used: &'a UsedNames) -> Result<Vec<Combination<'a>>> {
        matrix::combinations(&self.matrix, used)
    }

    /// The combination of these values. It is an error if the matrix excludes them.
    pub fn combination<'a>(
        &self,
        values: IndexMap<&'a str, &'a Node>,
        used: &'a UsedNames,
    ) -> Result<Combination<'a>> {
        let mut admitted = matrix::without_excluded(&self.matrix, vec![values], used)?;
        Ok(admitted.swap_remove(0))
    }

    /// The id of a case. `usual_name` stands in for the spec's name, and `number` for the case's.
    pub(super) fn id(
        &self,
        values: &Combination,
        usual_name: &str,
        number: Option<usize>,
    ) -> Result<CaseId> {
        let name_in = |level: &Node| {
            let substituted = values.substitute(&only(level, |key| key == "name"));
            match substituted.entry("name") {
                Some(entry) if entry.node.is_none() => entry.node.text().map(Some),
                _ => substituted.read("name", Node::text),
            }
        };
        let mut text = name_in(&self.top)?.unwrap_or(usual_name.into());
        if let Some(name) = name_in(&self.case)? {
            text += &format!("/{name}");
        } else if let Some(number) = number {
            text += &format!("/{number}");
        }
        text += &values.suffix();
        let name = self.case.get("name").or(self.top.get("name"));
        let span = name.unwrap_or(&self.case).span;
        Ok(CaseId { text, span })
    }

    /// The tree of one case, in which substitution and merging are done.
    pub fn spec(&self, values: &Combination) -> Node {
        merge(
            &values.substitute(&self.top),
            &values.substitute(&self.case),
        )
    }

    pub fn draft(&self, values: &Combination, path: &Path) -> Result<Draft> {
        read::draft(&self.spec(values), path)
    }
}

/// Every size in the shapes of the inputs that one level gives.
fn input_sizes(level: &Node) -> Vec<&Node> {
    let mut sizes = Vec::new();
    for (_, entry) in level.entries_under("inputs").unwrap_or_default() {
        for input in entry.node.items() {
            if let Some(shape) = input.get("shape") {
                sizes.extend(shape.items());
            }
        }
    }
    sizes
}
