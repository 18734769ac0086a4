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
use crate::spec::{
    Diagnostic, Document, DocumentError, Loaded, Spec, SpecError, Template, attr, read, tensor,
};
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
    "algorithm",
    "transcendentals",
    "kinks",
    "nan",
    "invariant",
];

/// What a spec file gives a probe.
pub struct Opened {
    /// One for each of its specs.
    pub domains: Vec<Domain>,
    /// They include the mistakes that spoil only some cases, which the probe goes on without.
    pub warnings: Vec<Diagnostic>,
}

/// The dtypes are those that were `typed` on the command line, or else the spec's, or else the
/// `usual` ones.
pub fn open(
    mut document: Document,
    typed: &[DType],
    usual: &[DType],
) -> Result<Opened, DocumentError> {
    let mut domains = Vec::new();
    for spec in document.specs()? {
        domains.push(domain(&spec, typed, usual).map_err(|error| document.mistake(error))?);
    }
    document.roots.retain(has_cases);
    let warnings = if document.roots.is_empty() {
        Vec::new()
    } else {
        Loaded::warnings_about(&document)
    };
    Ok(Opened { domains, warnings })
}

fn has_cases(root: &Node) -> bool {
    root.has_any(&["inputs", "cases"])
}

fn domain(spec: &Spec, typed: &[DType], usual: &[DType]) -> node::Result<Domain> {
    let root = spec.root;
    let pinned = root.entries_under("probe")?;
    let subject;
    let mut dtypes = usual.to_vec();
    let mut has_usual_dtypes = false;
    if has_cases(root) {
        let templates = Template::all(root)?;
        subject = Subject::Spec(SpecSource::new(spec, &templates[0])?);
        if templates.iter().any(|template| template.has("dtype")) {
            dtypes.clear();
        }
    } else {
        root.keys(PINNING_KEYS)?;
        let op = read_op(root)?;
        let attrs = read_attrs(root, op)?;
        let grad = root.read("grad", |node| read::grad(node, Path::new("")))?;
        match root.read("dtype", read_dtypes)? {
            Some(named) => dtypes = named,
            None => has_usual_dtypes = typed.is_empty(),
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
    let name = root.read("name", Node::text)?;
    let name = name.unwrap_or_else(|| spec.usual_name.clone());
    let mut domain = Domain::new(name, subject, dtypes);
    if has_usual_dtypes {
        domain.add_whole_dtypes();
    }
    pins::apply(&mut domain, &pinned)?;
    Ok(domain)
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
    attr::refuse_none_for_word(root, op.name)?;
    for (name, entry) in node.map()? {
        if op.param(name).is_none() {
            let message = format!("{} has no parameter `{name}`", op.name);
            let fix = words::choices(name, op.params.iter().map(|param| param.name));
            return Err(SpecError::new(entry.key, message, fix));
        }
        attrs.insert(name.clone(), attr::read(&entry.node)?);
    }
    Ok(attrs)
}

fn read_dtypes(node: &Node) -> node::Result<Vec<DType>> {
    node.items().iter().map(tensor::dtype).collect()
}
