//! The bindings: each op's name, and how to call libtorch for it. One module per family.

mod layers;
mod maths;

use tch::{TchError, Tensor};

pub use layers::DeformShapeError;

use crate::args::Args;
use crate::error::{Result, Unsupported};

type Outputs = Result<Vec<Tensor>>;

/// An op's name, and the function that computes it. A binding that fits on one line is a closure,
/// whose parameter `a` is the op's arguments.
type Binding = (&'static str, fn(&Args) -> Outputs);

pub fn apply(args: &Args) -> Outputs {
    let families = layers::FAMILIES.iter().chain(maths::FAMILIES);
    let mut bindings = families.copied().flatten();
    let Some((_, compute)) = bindings.find(|(name, _)| *name == args.op) else {
        let op = args.op.clone();
        return Err(Unsupported::Op { op }.into());
    };
    let outputs = compute(args)?;
    // A result computed without one of the caller's arguments must never become a golden.
    if let Some(name) = args.first_unread() {
        let op = args.op.clone();
        let name = name.into();
        return Err(Unsupported::Argument { op, name }.into());
    }
    Ok(outputs)
}

/// The outputs of an op that has only one.
fn one(output: std::result::Result<Tensor, TchError>) -> Outputs {
    Ok(vec![output?])
}
