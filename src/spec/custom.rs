//! Reads the keys of fused and custom kernels: `reference`, `outputs`, `prepare` and `raises`.

use std::path::Path;
use std::sync::Arc;

use super::node::{Node, Result, Value};
use super::{SpecError, tensor};
use crate::case::{Address, Custom, Declared, Reference};
use crate::tensor::{DType, Recipe, View};

pub const REFERENCE_KEYS: &[&str] = &["use", "dtype", "depends"];
pub const OUTPUT_KEYS: &[&str] = &["dtype", "grad", "values", "file", "shape"];
/// `tolerance` has another meaning for these.
const RESERVED: &[&str] = &["grad", "after", "default"];

/// All but what the inputs say.
pub fn read(spec: &Node, folder: &Path) -> Result<Custom> {
    Ok(Custom {
        outputs: spec
            .read("outputs", |node| outputs(node, folder))?
            .unwrap_or_default(),
        prepare: spec.read("prepare", |node| prepare(node, folder))?,
        raises: spec.read("raises", raises)?,
        ..Custom::default()
    })
}

pub fn is_name(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_alphanumeric() || c == '_')
}

pub fn reference(node: &Node, folder: &Path) -> Result<Reference> {
    let name = match node.map() {
        Ok(_) => {
            node.keys(REFERENCE_KEYS)?;
            node.get("use")
                .ok_or_else(|| node.not("`{use: torch@ref.py:function}`"))?
        }
        Err(_) => node,
    };
    let address = Address::parse(&name.text()?, folder)
        .map_err(|message| name.problem(message, "write it as `torch@ref.py:function`"))?;
    let floating = |node: &Node| {
        Some(tensor::dtype(node)?)
            .filter(|d| d.is_float())
            .ok_or_else(|| node.not("a floating dtype"))
    };
    Ok(Reference {
        address,
        dtype: node.read("dtype", floating)?.unwrap_or(DType::F64),
        depends: node.read("depends", Node::texts)?.unwrap_or_default(),
    })
}

fn prepare(node: &Node, folder: &Path) -> Result<Address> {
    let fix = "write it as `numpy@gen.py:function`";
    let address = Address::parse(&node.text()?, folder).map_err(|why| node.problem(why, fix))?;
    match address
        .functions()
        .is_some_and(|own| own.function.is_some())
        && address.is_python()
    {
        true => Ok(address),
        false => Err(node.problem("this names no Python function", fix)),
    }
}

fn raises(node: &Node) -> Result<String> {
    match &node.value {
        Value::Str(text) if !text.trim().is_empty() => Ok(text.clone()),
        _ => Err(node.not("a part of the error's message")),
    }
}

fn outputs(node: &Node, folder: &Path) -> Result<Vec<Declared>> {
    let named = |name: &str, at| match is_name(name) && !RESERVED.contains(&name) {
        true => Ok(Declared::named(name)),
        false => {
            let fix = "use letters, digits and `_`, and not `grad`, `after` or `default`";
            Err(SpecError::new(
                at,
                format!("`{name}` cannot name an output"),
                fix,
            ))
        }
    };
    let Value::List(items) = &node.value else {
        let each = node
            .entries()?
            .map(|(name, own)| output(named(name, own.key)?, &own.node, folder));
        return each.collect();
    };
    let mut all = Vec::<Declared>::new();
    for item in items {
        let own = named(&item.text()?, item.span)?;
        if all.iter().any(|other| other.name == own.name) {
            return Err(item.problem(format!("`{}` is given twice", own.name), "rename one"));
        }
        all.push(own);
    }
    Ok(all)
}

fn output(plain: Declared, node: &Node, folder: &Path) -> Result<Declared> {
    if node.map().is_err() {
        return node.word(&[(
            "ignore",
            Declared {
                ignored: true,
                ..plain
            },
        )]);
    }
    node.keys(OUTPUT_KEYS)?;
    let (mut dtype, mut values) = (node.read("dtype", tensor::dtype)?, None);
    if node.one_of(&["values", "file"])?.is_some() {
        // They are not rounded to the output's dtype, as no reference's results are.
        let exact = dtype.filter(|dtype| !dtype.is_float());
        let given = tensor::described(node, exact, DType::F64, folder, false)?;
        if let Some(Recipe::Data(bytes)) = &given.recipe {
            let view = View {
                dtype: given.dtype,
                shape: &given.shape,
                bytes,
            };
            values = Some(Arc::new(view.to_tensor()));
        }
        dtype = dtype.or(Some(given.dtype).filter(|dtype| !dtype.is_float()));
    } else if let Some(shape) = node.get("shape") {
        return Err(shape.problem("an output has the reference's shape", "remove `shape`"));
    }
    Ok(Declared {
        dtype,
        values,
        grad: node.read("grad", Node::flag)?.unwrap_or(true),
        ..plain
    })
}
