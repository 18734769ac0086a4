//! A spec as the domain of a probe.
//!
//! A spec without `inputs` pins some choices of a catalog op. A spec with them gives its own shapes:
//! the probe then varies its matrix, and whatever layouts and data it leaves unsaid.

mod inputs;
mod pins;

use std::path::Path;

use indexmap::IndexMap;
pub use inputs::SpecSource;

use super::domain::{CatalogOp, Domain, Subject};
use crate::base::words;
use crate::case::GradDraft;
use crate::ops::{self, Attr, Op};
use crate::spec::node::{self, Node};
use crate::spec::{Document, DocumentError, SpecError, Template, read, tensor};
use crate::tensor::DType;

/// The keys that a spec without inputs may have.
const PINNING_KEYS: &[&str] = &[
    "name",
    "op",
    "dtype",
    "attrs",
    "probe",
    "grad",
    "tolerance",
    "accumulate",
    "compute",
    "flush_to_zero",
    "kinks",
    "nan",
];

/// The dtypes are those that were `typed` on the command line, or else the spec's, or else the
/// `usual` ones.
pub fn open(path: &Path, typed: &[DType], usual: &[DType]) -> Result<Domain, DocumentError> {
    let document = Document::open(path)?;
    domain(&document, typed, usual).map_err(|error| document.mistake(error))
}

fn domain(document: &Document, typed: &[DType], usual: &[DType]) -> node::Result<Domain> {
    let root = &document.root;
    let pinned = root.entries_under("probe")?;
    let subject;
    let mut dtypes = usual.to_vec();
    if root.get("inputs").is_some() || root.get("cases").is_some() {
        let templates = Template::all(root)?;
        subject = Subject::Spec(SpecSource::new(document, &templates[0])?);
        if templates.iter().any(|template| template.has("dtype")) {
            dtypes.clear();
        }
    } else {
        root.keys(PINNING_KEYS)?;
        let op = read_op(root)?;
        let attrs = read_attrs(root, op)?;
        let grad = root.read("grad", |node| read::grad(node, Path::new("")))?;
        if let Some(named) = root.read("dtype", read_dtypes)? {
            dtypes = named;
        }
        subject = Subject::Catalog(CatalogOp {
            op,
            attrs,
            terms: read::terms(root)?,
            grad: grad.unwrap_or(Some(GradDraft::default())),
        });
    }
    if !typed.is_empty() {
        dtypes = typed.to_vec();
    }
    let mut domain = Domain::new(name(document), subject, dtypes);
    pins::apply(&mut domain, &pinned)?;
    Ok(domain)
}

/// The spec's `name`, or else its file's.
fn name(document: &Document) -> String {
    if let Some(node) = document.root.get("name")
        && let Ok(name) = node.text()
    {
        return name;
    }
    let stem = document.path.file_stem().unwrap_or_default();
    stem.to_string_lossy().into()
}

fn read_op(root: &Node) -> node::Result<&'static Op> {
    let Some(node) = root.get("op") else {
        return Err(root.problem("`op` is missing", "add `op: relu`"));
    };
    let name = node.text()?;
    ops::find(&name).ok_or_else(|| {
        let fix = words::choices(&name, ops::all().iter().map(|op| op.name));
        node.problem(format!("there is no op `{name}`"), fix)
    })
}

fn read_attrs(root: &Node, op: &Op) -> node::Result<IndexMap<String, Attr>> {
    let mut attrs = IndexMap::new();
    let Some(node) = root.get("attrs") else {
        return Ok(attrs);
    };
    for (name, entry) in node.map()? {
        if op.param(name).is_none() {
            let message = format!("{} has no parameter `{name}`", op.name);
            let fix = words::choices(name, op.params.iter().map(|param| param.name));
            return Err(SpecError::new(entry.key, message, fix));
        }
        attrs.insert(name.clone(), read::attr(&entry.node)?);
    }
    Ok(attrs)
}

fn read_dtypes(node: &Node) -> node::Result<Vec<DType>> {
    node.items().iter().map(tensor::dtype).collect()
}
