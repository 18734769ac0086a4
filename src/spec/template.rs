//! One entry of `cases` laid over the top level, with its matrix values still open.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::path::Path;

use indexmap::IndexMap;

use super::matrix::{self, Combination};
use super::merge::merge;
use super::node::{Entry, Map, Node, Result, Value};
use super::read;
use crate::case::Draft;

pub struct Template {
    top: Node,
    pub own: Node,
    /// The keys `matrix` and `exclude`, merged.
    matrix: Node,
}

/// The matrix names that something has mentioned.
pub type Used = RefCell<BTreeSet<String>>;

fn is_matrix(key: &str) -> bool {
    key == "matrix" || key == "exclude"
}

fn only(node: &Node, keep: impl Fn(&str) -> bool) -> Node {
    let entries = node
        .map()
        .into_iter()
        .flatten()
        .filter(|(key, _)| keep(key));
    node.with(Value::Map(
        entries
            .map(|(key, entry)| (key.clone(), entry.clone()))
            .collect(),
    ))
}

impl Template {
    /// A spec without `cases` has one.
    pub fn all(root: &Node) -> Result<Vec<Self>> {
        if root.map().is_err() {
            return Err(root.not("a spec: a map with the keys `op` and `inputs`"));
        }
        root.keys(&[read::KEYS, &["cases", "probe"]].concat())?;
        let whole = [root.with(Value::Map(Map::new()))];
        let entries = root.get("cases").map_or(Ok(&whole[..]), Node::list)?;
        if let Some(cases) = root.get("cases").filter(|_| entries.is_empty()) {
            return Err(cases.problem("there are no cases", "add one, or remove `cases`"));
        }
        let template = |entry: &Node| {
            entry.keys(read::KEYS)?;
            let top = only(root, |key| key != "cases" && !is_matrix(key));
            Ok(Self {
                top,
                own: entry.clone(),
                matrix: merge(&only(root, is_matrix), &only(entry, is_matrix)),
            })
        };
        entries.iter().map(template).collect()
    }

    pub fn has(&self, key: &str) -> bool {
        self.own
            .get(key)
            .or(self.top.get(key))
            .or(self.matrix.get(key))
            .is_some()
    }

    pub fn set(&mut self, key: &str, value: Value) {
        let entry = Entry {
            key: self.own.span,
            node: self.own.with(value),
        };
        if let Value::Map(map) = &mut self.own.value {
            map.insert(key.into(), entry);
        }
    }

    /// Its name as written, or else its place among the cases.
    pub fn name(&self, index: usize) -> String {
        self.own
            .get("name")
            .map_or((index + 1).to_string(), Node::spelling)
    }

    pub fn axes(&self) -> Result<Vec<(&str, &[Node])>> {
        matrix::axes(&self.matrix)
    }

    /// Whether a matrix value stands in the shape of an input.
    pub fn sizes_something(&self, name: &str) -> bool {
        let inputs = [&self.top, &self.own]
            .into_iter()
            .filter_map(|level| level.get("inputs")?.map().ok())
            .flatten();
        let shapes = inputs
            .flat_map(|(_, entry)| entry.node.items())
            .filter_map(|input| input.get("shape"));
        shapes
            .flat_map(Node::items)
            .any(|size| matrix::mentions(&size.spelling(), name))
    }

    pub fn combinations<'a>(&'a self, used: &'a Used) -> Result<Vec<Combination<'a>>> {
        matrix::combinations(&self.matrix, used)
    }

    /// An error if the matrix excludes these values.
    pub fn combination<'a>(
        &self,
        values: IndexMap<&'a str, &'a Node>,
        used: &'a Used,
    ) -> Result<Combination<'a>> {
        matrix::admit(&self.matrix, vec![values], used).map(|mut one| one.swap_remove(0))
    }

    /// The id of a case, and the place to point at if it is taken. `number` stands in for a name.
    pub fn id(
        &self,
        values: &Combination,
        path: &Path,
        number: Option<usize>,
    ) -> Result<(String, super::problem::Span)> {
        let name = |level: &Node| {
            values
                .substitute(&only(level, |key| key == "name"))
                .read("name", Node::text)
        };
        let stem = name(&self.top)?.unwrap_or(
            path.file_stem()
                .unwrap_or_default()
                .to_string_lossy()
                .into(),
        );
        let own = name(&self.own)?.or(number.map(|number| number.to_string()));
        let place = self
            .own
            .get("name")
            .or(self.top.get("name"))
            .unwrap_or(&self.own)
            .span;
        Ok((
            own.map_or(stem.clone(), |own| format!("{stem}/{own}")) + &values.suffix(),
            place,
        ))
    }

    pub fn spec(&self, values: &Combination) -> Node {
        merge(&values.substitute(&self.top), &values.substitute(&self.own))
    }

    pub fn draft(&self, values: &Combination, path: &Path) -> Result<Draft> {
        read::draft(&self.spec(values), path)
    }
}
