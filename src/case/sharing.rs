//! Inputs that share their memory.

use indexmap::IndexMap;

use super::{Draft, InputDraft};
use crate::base::words;
use crate::ops::ArgumentError;
use crate::ops::check::invalid;
use crate::tensor::{Layout, layout, numel, shape};

/// Each map is by the name of an input.
#[derive(Debug, Clone, Default)]
pub struct Sharing {
    /// The name of a storage that it lies in with other inputs.
    pub buffers: IndexMap<String, String>,
    /// The input whose very tensor is passed for it too.
    pub same_as: IndexMap<String, String>,
    /// The inputs that a caller may pass for this output buffer.
    pub may_alias: IndexMap<String, Vec<String>>,
}

impl Sharing {
    /// The input whose tensor is passed for this one. For most inputs, that is their own name.
    pub fn original<'a>(&'a self, name: &'a str) -> &'a str {
        self.same_as.get(name).map_or(name, String::as_str)
    }

    /// Whether this input's tensor is passed more than once.
    pub fn is_repeated(&self, name: &str) -> bool {
        self.same_as.contains_key(name) || self.same_as.values().any(|first| first == name)
    }
}

impl Draft {
    /// The inputs' layouts must have been found to fit.
    pub(super) fn check_sharing(&self) -> Result<(), ArgumentError> {
        for (name, original) in &self.sharing.same_as {
            self.check_same(name, original)?;
        }
        for (name, inputs) in &self.sharing.may_alias {
            for input in inputs {
                self.check_alias(name, input)?;
            }
        }
        let mut members = IndexMap::<&str, Vec<&str>>::new();
        for (name, buffer) in &self.sharing.buffers {
            members.entry(buffer).or_default().push(name);
        }
        for (buffer, names) in members {
            self.check_buffer(buffer, &names)?;
        }
        Ok(())
    }

    fn check_same(&self, name: &str, original: &str) -> Result<(), ArgumentError> {
        let outline = self.outline()?;
        let call = &outline.steps[0];
        let updated = call.updated();
        if self.custom.mutations.contains_key(original)
            || updated.contains(&original)
            || updated.contains(&name)
        {
            let problem = format!("`{original}` is written to, and so cannot be `{name}` as well");
            let fix = "for an output buffer, use `may_alias`";
            return Err(invalid(name, problem, fix));
        }
        let mut pair = call
            .tensors()
            .filter(|meta| meta.name == name || meta.name == original);
        let mut has_gradient = || pair.next().map(|meta| self.can_have_gradient(call, meta));
        if has_gradient() != has_gradient() {
            let problem = format!("only one of `{name}` and `{original}` can have a gradient");
            return Err(invalid(name, problem, "give each a tensor of its own"));
        }
        Ok(())
    }

    fn check_alias(&self, name: &str, input: &str) -> Result<(), ArgumentError> {
        if !self.custom.is_output_buffer(name) {
            let problem = "only an output buffer takes `may_alias`";
            return Err(invalid(name, problem, "add `mutate: out`"));
        }
        let Some(other) = self.inputs.get(input) else {
            let fix = words::choices(input, self.inputs.keys().map(String::as_str));
            return Err(invalid(name, format!("there is no input `{input}`"), fix));
        };
        let buffer = &self.inputs[name];
        let fix = "name an input that the kernel only reads, of the same shape and dtype";
        let why = if self.custom.mutations.contains_key(input) {
            "is written to as well"
        } else if other.shape != buffer.shape || other.dtype != buffer.dtype {
            "has another shape or dtype"
        } else if !other.layout.layout.broadcast_axes(&other.shape).is_empty() {
            "has elements that overlap"
        } else if self.sharing.is_repeated(input) {
            "is passed twice already"
        } else {
            return Ok(());
        };
        let problem = format!("`{name}` cannot lie over `{input}`, which {why}");
        Err(invalid(name, problem, fix))
    }

    /// Checks that no element of the storage belongs to two of these inputs.
    fn check_buffer(&self, buffer: &str, names: &[&str]) -> Result<(), ArgumentError> {
        let first = &self.inputs[names[0]];
        for (index, name) in names.iter().enumerate() {
            let input = &self.inputs[*name];
            if input.dtype != first.dtype || matches!(input.layout.layout, Layout::Packed(..)) {
                let problem = format!("`{name}` cannot lie in `{buffer}`");
                let fix = "give the inputs of one buffer the same dtype, and no packed format";
                return Err(invalid(name, problem, fix));
            }
            for earlier in &names[..index] {
                if overlap(&self.inputs[*earlier], input) {
                    let problem = format!("`{name}` overlaps `{earlier}` in `{buffer}`");
                    let fix = "set `offset` and `strides` so that each has elements of its own";
                    return Err(invalid(name, problem, fix));
                }
            }
        }
        Ok(())
    }
}

/// Whether two inputs of one storage have an element in common.
fn overlap(a: &InputDraft, b: &InputDraft) -> bool {
    let strides = |input: &InputDraft| input.layout.layout.strides_or_row_major(&input.shape);
    let end =
        |input: &InputDraft| input.layout.offset + layout::span(&input.shape, &strides(input));
    if end(a) <= b.layout.offset || end(b) <= a.layout.offset {
        return false;
    }
    let of_a = strides(a);
    let mut slowest_first: Vec<_> = strides(b).into_iter().zip(&b.shape).collect();
    slowest_first.retain(|&(stride, &size)| stride > 0 && size > 1);
    slowest_first.sort_unstable_by(|x, y| y.cmp(x));
    let is_in_b = |place: usize| {
        let Some(mut rest) = place.checked_sub(b.layout.offset) else {
            return false;
        };
        for &(stride, &size) in &slowest_first {
            rest -= stride * (rest / stride).min(size - 1);
        }
        rest == 0
    };
    let place = |index| a.layout.offset + shape::locate(index, &a.shape, &of_a);
    numel(&b.shape) > 0 && (0..numel(&a.shape)).map(place).any(is_in_b)
}
