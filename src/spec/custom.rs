//! Reads the keys of fused and custom kernels: `reference`, `outputs`, `prepare`, `raises` and
//! `depends`.

use std::path::{self, Path};
use std::sync::Arc;

use super::error::{Span, SpecError};
use super::node::{Node, Result, Value};
use super::tensor::{self, TensorReader};
use crate::case::{Address, Custom, Declared, Depends, Reference};
use crate::tensor::{DType, Recipe, View};

pub const REFERENCE_KEYS: &[&str] = &["use", "dtype", "depends"];
pub const DEPENDS_KEYS: &[&str] = &["files", "env"];
pub const OUTPUT_KEYS: &[&str] = &["dtype", "grad", "values", "file", "shape"];
/// No output can have these names, because `tolerance` has another meaning for them.
const RESERVED: &[&str] = &["grad", "after", "default"];

/// Reads `outputs`, `prepare`, `raises` and `depends`. The rest of a [`Custom`] comes from the inputs.
pub fn read(spec: &Node, folder: &Path) -> Result<Custom> {
    let outputs = spec.read("outputs", |node| outputs(node, folder))?;
    let depends = spec.read("depends", |node| depends(node, folder))?;
    Ok(Custom {
        outputs: outputs.unwrap_or_default(),
        prepare: spec.read("prepare", |node| prepare(node, folder))?,
        raises: spec.read("raises", raises)?,
        depends: depends.unwrap_or_default(),
        ..Custom::default()
    })
}

/// Whether an input or an output can have this name.
pub fn is_name(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_alphanumeric() || c == '_')
}

/// Reads an address alone, or a map that has one under `use`.
pub fn reference(node: &Node, folder: &Path) -> Result<Reference> {
    let named = if node.is_map() {
        node.keys(REFERENCE_KEYS)?;
        let missing = || node.not("`{use: torch@ref.py:function}`");
        node.get("use").ok_or_else(missing)?
    } else {
        node
    };
    Ok(Reference {
        address: address(named, folder, "write it as `torch@ref.py:function`")?,
        dtype: node.read("dtype", floating_dtype)?.unwrap_or(DType::F64),
        depends: node.read("depends", packages)?.unwrap_or_default(),
    })
}

fn packages(node: &Node) -> Result<Vec<String>> {
    if node.is_map() {
        let fix = "for files and variables, put `depends` beside `reference`";
        return Err(node.problem("the `depends` of a reference is a list of packages", fix));
    }
    node.texts()
}

fn depends(node: &Node, folder: &Path) -> Result<Depends> {
    if !node.is_map() {
        return Err(node.not("`{files: […], env: […]}`"));
    }
    node.keys(DEPENDS_KEYS)?;
    let mut depends = Depends::default();
    for item in node.get("files").map_or(&[][..], Node::items) {
        let file = path::absolute(folder.join(item.text()?));
        let fix = "name a file or a folder, relative to the spec";
        depends
            .files
            .push(file.map_err(|error| item.problem(error.to_string(), fix))?);
    }
    for item in node.get("env").map_or(&[][..], Node::items) {
        let name = item.text()?;
        if name.is_empty() || name.contains(['=', '\0']) {
            return Err(item.not("the name of an environment variable"));
        }
        depends.env.push(name);
    }
    Ok(depends)
}

fn address(node: &Node, folder: &Path, fix: &str) -> Result<Address> {
    Address::parse(&node.text()?, folder).map_err(|error| node.problem(error.to_string(), fix))
}

fn floating_dtype(node: &Node) -> Result<DType> {
    let dtype = tensor::dtype(node)?;
    if !dtype.is_float() {
        return Err(node.not("a floating dtype"));
    }
    Ok(dtype)
}

fn prepare(node: &Node, folder: &Path) -> Result<Address> {
    let fix = "write it as `numpy@gen.py:function`";
    let address = address(node, folder, fix)?;
    let kernels = address.functions();
    let names_function = kernels.is_some_and(|kernels| kernels.function.is_some());
    if !names_function || !address.is_python() {
        return Err(node.problem("this names no Python function", fix));
    }
    Ok(address)
}

fn raises(node: &Node) -> Result<String> {
    match &node.value {
        Value::Str(text) if !text.trim().is_empty() => Ok(text.clone()),
        _ if node.bare.is_some() => node.text(),
        _ => Err(node.not("a part of the error's message")),
    }
}

/// Reads a list of names, or a map from names to descriptions.
fn outputs(node: &Node, folder: &Path) -> Result<Vec<Declared>> {
    let mut outputs = Vec::<Declared>::new();
    if let Value::List(items) = &node.value {
        for item in items {
            let name = item.text()?;
            check_output_name(&name, item.span)?;
            if outputs.iter().any(|earlier| earlier.name == name) {
                return Err(item.problem(format!("`{name}` is given twice"), "rename one"));
            }
            outputs.push(Declared::named(&name));
        }
    } else {
        for (name, entry) in node.entries()? {
            check_output_name(name, entry.key)?;
            outputs.push(output(name, &entry.node, folder)?);
        }
    }
    Ok(outputs)
}

fn check_output_name(name: &str, span: Span) -> Result<()> {
    if is_name(name) && !RESERVED.contains(&name) {
        return Ok(());
    }
    let message = format!("`{name}` cannot name an output");
    let fix = "use letters, digits and `_`, and not `grad`, `after` or `default`";
    Err(SpecError::new(span, message, fix))
}

/// Reads the word `ignore`, or a map.
fn output(name: &str, node: &Node, folder: &Path) -> Result<Declared> {
    let mut declared = Declared::named(name);
    if !node.is_map() {
        declared.ignored = node.word(&[("ignore", true)])?;
        return Ok(declared);
    }
    node.keys(OUTPUT_KEYS)?;
    declared.dtype = node.read("dtype", tensor::dtype)?;
    if node.one_of(&["values", "file"])?.is_some() {
        read_values(&mut declared, node, folder)?;
    } else if let Some(shape) = node.get("shape") {
        return Err(shape.problem("an output has the reference's shape", "remove `shape`"));
    }
    declared.grad = node.read("grad", Node::flag)?.unwrap_or(true);
    Ok(declared)
}

/// Gives an output its expected values. If they are not floating, they give it its dtype too.
fn read_values(declared: &mut Declared, node: &Node, folder: &Path) -> Result<()> {
    // Floating values are not rounded to the output's dtype, as no reference's results are.
    let reader = TensorReader {
        folder,
        usual_dtype: DType::F64,
        is_prepared: false,
    };
    let exact_dtype = declared.dtype.filter(|dtype| !dtype.is_float());
    let given = reader.tensor(node, exact_dtype)?;
    if let Some(Recipe::Data(bytes)) = &given.recipe {
        let view = View {
            dtype: given.dtype,
            shape: &given.shape,
            bytes,
        };
        declared.values = Some(Arc::new(view.to_tensor()));
    }
    if declared.dtype.is_none() && !given.dtype.is_float() {
        declared.dtype = Some(given.dtype);
    }
    Ok(())
}
