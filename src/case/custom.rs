//! What a spec says of a fused or custom kernel, beyond its reference.

use std::sync::Arc;

use indexmap::IndexMap;

use super::Draft;
use crate::base::words;
use crate::case::Address;
use crate::ops::check::invalid;
use crate::ops::{ArgumentError, Call, Output};
use crate::tensor::{DType, Recipe, Tensor, numel};

#[derive(Debug, Clone, Default)]
pub struct Custom {
    /// Every result in order, or none if the spec names none.
    pub outputs: Vec<Declared>,
    /// By the name of the input.
    pub mutations: IndexMap<String, Mutation>,
    /// The function that makes structured inputs.
    pub prepare: Option<Address>,
    /// The inputs whose shape is left to it.
    pub unshaped: Vec<String>,
    /// The kernel has to refuse the case, with this in its message.
    pub raises: Option<String>,
}

#[derive(Debug, Clone)]
pub struct Declared {
    pub name: String,
    pub ignored: bool,
    pub dtype: Option<DType>,
    /// Whether it gets an upstream gradient, if it can have one.
    pub grad: bool,
    /// They take the place of the reference's.
    pub values: Option<Arc<Tensor>>,
}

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

    /// Says how its values differ in shape from the reference's result, if they do.
    pub fn misfit(&self, shape: &[usize]) -> Option<String> {
        let own = &self.values.as_ref()?.shape;
        let fits = own == shape || (own.len() == 1 && own[0] == numel(shape));
        (!fits).then(|| {
            format!(
                "the values of `{}` have the shape {own:?}, not {shape:?}",
                self.name
            )
        })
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
}

impl Draft {
    /// Checks the custom keys against the call. For an op of the catalog, it lists every output in
    /// the op's order, and gives `outputs` the declared dtypes.
    pub(super) fn checked_custom(
        &self,
        call: &Call,
        outputs: &mut Option<Vec<Output>>,
    ) -> Result<Custom, ArgumentError> {
        let mut custom = self.custom.clone();
        let declared = &self.custom.outputs;
        if !declared.is_empty() && !self.then.is_empty() {
            let fix = "have the reference compute the steps of `then`";
            return Err(invalid(
                "outputs",
                "`outputs` and `then` exclude each other",
                fix,
            ));
        }
        let all_ignored = !declared.is_empty() && declared.iter().all(|output| output.ignored);
        if all_ignored && custom.in_place().next().is_none() {
            let fix = "judge one of them, or an input with `mutate: check`";
            return Err(invalid("outputs", "every output is ignored", fix));
        }
        for name in custom.mutations.keys() {
            let input = &self.inputs[name];
            let fitted = input.layout.fit(&input.shape);
            if fitted.is_ok_and(|layout| !layout.broadcast_axes(&input.shape).is_empty()) {
                let problem = format!("`{name}` cannot be written to, as its elements overlap");
                return Err(invalid(
                    name,
                    problem,
                    "give it a layout with no stride of 0",
                ));
            }
        }
        let (Some(op), Some(outputs)) = (call.op, outputs) else {
            return Ok(custom);
        };
        let needs_reference = "for a kernel of another kind, give a `reference`";
        if let Some(name) = custom
            .in_place()
            .find(|name| !(op.updates)(call).contains(name))
        {
            let problem = format!("{} does not write to `{name}`", op.name);
            return Err(invalid(
                name,
                problem,
                format!("use `mutate: allow`; {needs_reference}"),
            ));
        }
        if let Some(name) = custom.unshaped.first() {
            return Err(invalid(
                name,
                "this input has no `shape`",
                "add one, as in `shape: [2, 3]`",
            ));
        }
        let names = || outputs.iter().map(|output| output.name.as_str());
        if let Some(own) = declared
            .iter()
            .find(|own| !names().any(|name| name == own.name))
        {
            let fix = format!("{}; {needs_reference}", words::choices(&own.name, names()));
            return Err(invalid(
                "outputs",
                format!("{} has no output `{}`", op.name, own.name),
                fix,
            ));
        }
        custom.outputs.clear();
        for output in outputs.iter_mut().filter(|_| !declared.is_empty()) {
            let own = declared.iter().find(|own| own.name == output.name);
            let own = own
                .cloned()
                .unwrap_or_else(|| Declared::named(&output.name));
            if let Some(problem) = own.misfit(&output.shape) {
                return Err(invalid("outputs", problem, "make them agree"));
            }
            if own
                .dtype
                .is_some_and(|dtype| dtype.is_float() != output.dtype.is_float())
            {
                let problem = format!("`{}` of {} cannot have that dtype", own.name, op.name);
                return Err(invalid(
                    "outputs",
                    problem,
                    format!("use one like {}", output.dtype),
                ));
            }
            output.dtype = own.dtype.unwrap_or(output.dtype);
            custom.outputs.push(own);
        }
        Ok(custom)
    }
}
