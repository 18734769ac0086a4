//! The bindings: each op's name, and how to call libtorch for it. One module per family.

mod layers;
mod maths;

use tch::{TchError, Tensor};

use crate::args::Args;
use crate::error::{Error, Result};

type Outputs = Result<Vec<Tensor>>;
type Binding = (&'static str, fn(&Args) -> Outputs);

pub fn apply(args: &Args) -> Outputs {
    let op = &args.op;
    let mut bindings = layers::FAMILIES
        .iter()
        .chain(maths::FAMILIES)
        .copied()
        .flatten();
    let Some((_, binding)) = bindings.find(|(name, _)| name == op) else {
        return Err(Error::Unsupported(format!(
            "libtorch has no binding for `{op}`"
        )));
    };
    let outputs = binding(args)?;
    // A result computed without one of the caller's arguments must never become a golden.
    match args.ignored() {
        Some(name) => Err(Error::Unsupported(format!(
            "libtorch's `{op}` takes no `{name}`"
        ))),
        None => Ok(outputs),
    }
}

fn one(output: std::result::Result<Tensor, TchError>) -> Outputs {
    Ok(vec![output?])
}
