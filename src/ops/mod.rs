//! The catalog. An op's parameters, shape rule, error model and kinks stand together in the
//! module of its family.

mod attr;
pub mod bound;
mod call;
pub mod check;
pub mod draw;
pub mod kinks;
mod layers;
mod maths;
mod patterns;
pub mod signature;
pub mod split;
#[cfg(test)]
mod tests;

use std::sync::LazyLock;

pub use attr::{Attr, Meta};
pub use call::{Arg, Call};
pub use check::ArgumentError;
use draw::{Draw, Size};
use signature::Param;
use split::Rows;

use crate::tensor::{DType, Recipe};
use bound::Model;
use kinks::Kinks;

/// A result of an op, as its shape rule describes it.
#[derive(Debug, Clone, PartialEq)]
pub struct Output {
    pub name: String,
    pub dtype: DType,
    pub shape: Vec<usize>,
}

/// A shape rule checks the arguments, and gives the outputs. Only the first is differentiated.
pub type ShapeRule = fn(&Call) -> Result<Vec<Output>, ArgumentError>;

/// A domain rule refuses the values that a spec gives an input, such as an index that is out of
/// range. It gets the input's name, and the least and greatest value that the input may hold.
pub type DomainRule = fn(&Call, &str, (f64, f64)) -> Result<(), ArgumentError>;

/// An op's entry in the catalog. Whatever differs from op to op is a field here, so no code has
/// to look at an op's name.
#[derive(Debug)]
pub struct Op {
    pub name: &'static str,
    /// The heading under which `opcheck ops` lists the op.
    pub family: &'static str,
    pub params: Vec<Param>,
    /// Part of the golden key. Raise it when our own code changes this op's reference results.
    pub revision: u32,
    pub shape: ShapeRule,
    /// The outputs that only some calls of the op have. A tolerance may name them in any case.
    pub optional_outputs: &'static [&'static str],
    /// How far from the truth rounding can take a sound kernel.
    pub model: Model,
    /// Which leading axes are independent, so that the reference can run in slices.
    pub rows: fn(&Call) -> Rows,
    /// A cut finer than `rows`, into pieces of about the given number of elements.
    pub pieces: Option<fn(&Call, usize) -> Vec<Call>>,
    /// Which results other than PyTorch's are right as well.
    pub kinks: Option<Kinks>,
    /// The recipe of a named input that has none, where a standard normal will not do.
    pub recipe: fn(&Call, &str) -> Option<Recipe>,
    pub domain: DomainRule,
    /// Fills in defaults that depend on the dtype, before the reference widens it.
    pub resolve: fn(&mut Call),
    /// The inputs that the op updates in place. Each is judged as `after.<input>`.
    pub updates: fn(&Call) -> &'static [&'static str],
    /// False where PyTorch defines no gradient, though inputs and output are floating.
    pub differentiable: fn(&Call) -> bool,
    /// What a NaN in the input counts as, in frameworks whose version of this op drops it.
    pub nan_as: Option<f64>,
    /// False where PyTorch's gradient is by design not the derivative of its forward pass.
    pub true_gradient: fn(&Call) -> bool,
    /// How it errs under `transcendentals: fast`, if that makes a difference.
    pub fast: Option<bound::fast::Approximation>,
    /// Whether libraries compute it by Winograd's tiles.
    pub has_winograd: bool,
    /// Builds one case for `opcheck probe`.
    pub probe: fn(&mut Draw),
}

impl Op {
    /// An entry with the parts that every op has. [`signature`] describes the notation of its
    /// parameters.
    fn new(name: &'static str, signature: &'static str, shape: ShapeRule, model: Model) -> Self {
        Self {
            name,
            family: "",
            params: signature::parse(signature),
            revision: 1,
            shape,
            optional_outputs: &[],
            model,
            rows: |_| Rows::NONE,
            pieces: None,
            kinks: None,
            recipe: |_, _| None,
            domain: |_, _, _| Ok(()),
            resolve: |_| {},
            updates: |_| &[],
            differentiable: |_| true,
            nan_as: None,
            true_gradient: |_| true,
            fast: None,
            has_winograd: false,
            probe: flat,
        }
    }

    fn probe(self, probe: fn(&mut Draw)) -> Self {
        Self { probe, ..self }
    }

    fn rows(self, rows: fn(&Call) -> Rows) -> Self {
        Self { rows, ..self }
    }

    fn fast(self, approximation: bound::fast::Approximation) -> Self {
        Self {
            fast: Some(approximation),
            ..self
        }
    }

    fn kinks(self, kinks: Kinks) -> Self {
        Self {
            kinks: Some(kinks),
            ..self
        }
    }

    fn recipe(self, recipe: fn(&Call, &str) -> Option<Recipe>) -> Self {
        Self { recipe, ..self }
    }

    fn domain(self, domain: DomainRule) -> Self {
        Self { domain, ..self }
    }

    fn differentiable(self, differentiable: fn(&Call) -> bool) -> Self {
        Self {
            differentiable,
            ..self
        }
    }

    fn optional_outputs(self, names: &'static [&'static str]) -> Self {
        Self {
            optional_outputs: names,
            ..self
        }
    }

    fn nan_as(self, value: f64) -> Self {
        Self {
            nan_as: Some(value),
            ..self
        }
    }

    fn true_gradient(self, true_gradient: fn(&Call) -> bool) -> Self {
        Self {
            true_gradient,
            ..self
        }
    }

    pub fn param(&self, name: &str) -> Option<&Param> {
        self.params.iter().find(|param| param.name == name)
    }
}

static CATALOG: LazyLock<Vec<Op>> = LazyLock::new(|| {
    let mut catalog = Vec::new();
    for family in layers::FAMILIES.iter().chain(maths::FAMILIES) {
        for mut op in (family.ops)() {
            op.family = family.name;
            catalog.push(op);
        }
    }
    catalog
});

/// Ops that are listed under one heading. Several modules may add to the same heading.
struct Family {
    name: &'static str,
    ops: fn() -> Vec<Op>,
}

pub fn all() -> &'static [Op] {
    &CATALOG
}

pub fn find(name: &str) -> Option<&'static Op> {
    all().iter().find(|op| op.name == name)
}

/// A shape for an op that treats every element alike.
fn any_shape(draw: &mut Draw) -> Vec<usize> {
    let rank = draw.count("rank", "1 | 0 | 2 | 4 | +3 | +5");
    let mut shape = Vec::new();
    if rank > 1 {
        shape.push(draw.size("batch", Size::Batch));
        shape.extend([3, 2, 1].iter().take(rank - 2));
    }
    if rank > 0 {
        shape.push(draw.size("length", Size::Long));
    }
    shape
}

fn flat(draw: &mut Draw) {
    let shape = any_shape(draw);
    draw.input("input", &shape);
}

/// The usual result: one tensor, of the first argument's dtype.
fn single(call: &Call, shape: &[usize]) -> Result<Vec<Output>, ArgumentError> {
    Ok(vec![Output {
        name: "output".into(),
        dtype: call.first().dtype,
        shape: shape.to_vec(),
    }])
}

/// The shape rule of an op whose result is like its first argument.
fn same_shape(call: &Call) -> Result<Vec<Output>, ArgumentError> {
    single(call, &call.first().shape)
}
