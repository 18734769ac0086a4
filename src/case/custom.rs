//! What a spec says of a fused or custom kernel, beyond its reference.

use std::path::PathBuf;
use std::sync::Arc;

use indexmap::IndexMap;

use super::{Address, Draft};
use crate::base::words;
use crate::ops::check::invalid;
use crate::ops::{ArgumentError, Call, Op, Output};
use crate::tensor::{DType, Recipe, Tensor, numel};

const NEEDS_REFERENCE: &str = "for a kernel of another kind, give a `reference`";

#[derive(Debug, Clone, Default)]
pub struct Custom {
    /// Every result in order, or none if the spec names none.
    pub outputs: Vec<Declared>,
    /// What the kernel may do to an input, by the name of the input.
    pub mutations: IndexMap<String, Mutation>,
    /// The function that makes structured inputs.
    pub prepare: Option<Address>,
    /// The inputs whose shape is left to `prepare`.
    pub unshaped: Vec<String>,
    /// The kernel has to refuse the case, with this in its message.
    pub raises: Option<String>,
    pub depends: Depends,
    /// Values for the reference to go on from, in place of those of its outputs at these positions.
    /// No spec has any, and a golden that is made with them is never stored.
    pub pinned: Vec<(usize, Vec<f64>)>,
}

/// What a golden depends on, though its worker cannot see that.
#[derive(Debug, Clone, Default)]
pub struct Depends {
    /// The absolute paths of files and folders.
    pub files: Vec<PathBuf>,
    /// The names of environment variables.
    pub env: Vec<String>,
}

impl Depends {
    pub fn is_empty(&self) -> bool {
        self.files.is_empty() && self.env.is_empty()
    }
}

/// An entry of a spec's `outputs`.
#[derive(Debug, Clone)]
pub struct Declared {
    pub name: String,
    pub ignored: bool,
    pub dtype: Option<DType>,
    /// Whether it gets an upstream gradient, if it can have one.
    pub grad: bool,
    /// Expected values, which take the place of the reference's.
    pub values: Option<Arc<Tensor>>,
}

/// An input's `mutate`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Mutation {
    /// The input is updated in place, and judged.
    Check,
    /// It is scratch memory.
    Allow,
    /// It is an output buffer: poisoned before the call, and judged after it.
    Out,
}

impl Mutation {
    /// How a spec spells each variant, in the order of the variants.
    pub const WORDS: [(&str, Self); 3] = [
        ("check", Self::Check),
        ("allow", Self::Allow),
        ("out", Self::Out),
    ];

    pub fn word(self) -> &'static str {
        Self::WORDS[self as usize].0
    }

    /// What an output buffer holds before the call.
    pub fn poison(dtype: DType) -> Recipe {
        Recipe::Constant(match dtype.limits() {
            None => f64::NAN,
            Some((0, most)) => most.min(1 << 52) as f64,
            Some((least, _)) => least as f64,
        })
    }
}

impl Declared {
    pub fn named(name: &str) -> Self {
        Self {
            name: name.into(),
            ignored: false,
            dtype: None,
            grad: true,
            values: None,
        }
    }

    /// Whether the spec lets a gradient be sent back through this output.
    pub fn wants_upstream(&self) -> bool {
        self.grad && !self.ignored
    }

    /// Says how its values differ in shape from the reference's result, if they do.
    pub fn misfit(&self, shape: &[usize]) -> Option<String> {
        let given = &self.values.as_ref()?.shape;
        // A flat list may stand for any shape with as many elements.
        if given == shape || *given == [numel(shape)] {
            return None;
        }
        let name = &self.name;
        Some(format!(
            "the values of `{name}` have the shape {given:?}, not {shape:?}"
        ))
    }

    /// Checks the declaration against what the op gives.
    fn check(&self, op: &Op, output: &Output) -> Result<(), ArgumentError> {
        if let Some(problem) = self.misfit(&output.shape) {
            return Err(invalid("outputs", problem, "make them agree"));
        }
        if let Some(dtype) = self.dtype
            && dtype.is_float() != output.dtype.is_float()
        {
            let problem = format!("`{}` of {} cannot have that dtype", self.name, op.name);
            let fix = format!("use one like {}", output.dtype);
            return Err(invalid("outputs", problem, fix));
        }
        Ok(())
    }
}

impl Custom {
    /// The inputs that hold results after the call.
    pub fn in_place(&self) -> impl Iterator<Item = &str> {
        let judged = self
            .mutations
            .iter()
            .filter(|(_, how)| **how != Mutation::Allow);
        judged.map(|(name, _)| name.as_str())
    }

    pub fn is_output_buffer(&self, input: &str) -> bool {
        self.mutations.get(input) == Some(&Mutation::Out)
    }

    /// Whether the result at this position is left unjudged.
    pub fn ignores(&self, position: usize) -> bool {
        self.outputs
            .get(position)
            .is_some_and(|output| output.ignored)
    }

    /// Whether the spec itself says all that the kernel has to do.
    pub fn is_self_contained(&self) -> bool {
        let is_given = |output: &Declared| output.ignored || output.values.is_some();
        let all_given = !self.outputs.is_empty() && self.outputs.iter().all(is_given);
        self.raises.is_some() || (all_given && self.in_place().next().is_none())
    }

    /// Refuses what only a custom op can have.
    fn check_inputs(&self, op: &Op, call: &Call) -> Result<(), ArgumentError> {
        for name in self.in_place() {
            if !(op.updates)(call).contains(&name) {
                let problem = format!("{} does not write to `{name}`", op.name);
                let fix = format!("use `mutate: allow`; {NEEDS_REFERENCE}");
                return Err(invalid(name, problem, fix));
            }
        }
        if let Some(name) = self.unshaped.first() {
            let fix = "add one, as in `shape: [2, 3]`";
            return Err(invalid(name, "this input has no `shape`", fix));
        }
        Ok(())
    }

    /// Declares every output of the op, in the op's order, and gives `outputs` the declared dtypes.
    fn declare_all(&mut self, op: &Op, outputs: &mut [Output]) -> Result<(), ArgumentError> {
        let by_spec = std::mem::take(&mut self.outputs);
        let names = || outputs.iter().map(|output| output.name.as_str());
        for Declared { name, .. } in &by_spec {
            if !names().any(|known| known == name) {
                let problem = format!("{} has no output `{name}`", op.name);
                let fix = format!("{}; {NEEDS_REFERENCE}", words::choices(name, names()));
                return Err(invalid("outputs", problem, fix));
            }
        }
        for output in outputs {
            let declared = match by_spec.iter().find(|found| found.name == output.name) {
                Some(declared) => declared.clone(),
                None => Declared::named(&output.name),
            };
            declared.check(op, output)?;
            output.dtype = declared.dtype.unwrap_or(output.dtype);
            self.outputs.push(declared);
        }
        Ok(())
    }
}

impl Draft {
    /// Checks the custom keys against the call. If they name an output of an op of the catalog, the
    /// result lists all of that op's, and `outputs` get the declared dtypes.
    pub(super) fn checked_custom(
        &self,
        call: &Call,
        outputs: Option<&mut [Output]>,
    ) -> Result<Custom, ArgumentError> {
        self.check_declared_outputs()?;
        self.check_mutated_layouts()?;
        let mut custom = self.custom.clone();
        if let Some(op) = call.op
            && let Some(outputs) = outputs
        {
            custom.check_inputs(op, call)?;
            if !custom.outputs.is_empty() {
                custom.declare_all(op, outputs)?;
            }
        }
        Ok(custom)
    }

    fn check_declared_outputs(&self) -> Result<(), ArgumentError> {
        let declared = &self.custom.outputs;
        if declared.is_empty() {
            return Ok(());
        }
        if !self.then.is_empty() {
            let problem = "`outputs` and `then` exclude each other";
            let fix = "have the reference compute the steps of `then`";
            return Err(invalid("outputs", problem, fix));
        }
        let all_ignored = declared.iter().all(|output| output.ignored);
        if all_ignored && self.custom.in_place().next().is_none() {
            let fix = "judge one of them, or an input with `mutate: check`";
            return Err(invalid("outputs", "every output is ignored", fix));
        }
        Ok(())
    }

    /// Checks that each element of an input that the kernel may write to has its own memory.
    fn check_mutated_layouts(&self) -> Result<(), ArgumentError> {
        for name in self.custom.mutations.keys() {
            let input = &self.inputs[name];
            // A layout that does not fit is reported when the input is made.
            if let Ok(layout) = input.layout.fit(&input.shape)
                && !layout.broadcast_axes(&input.shape).is_empty()
            {
                let problem = format!("`{name}` cannot be written to, as its elements overlap");
                let fix = "give it a layout with no stride of 0";
                return Err(invalid(name, problem, fix));
            }
        }
        Ok(())
    }
}
