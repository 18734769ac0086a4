//! One call, and its translation from our terms into the protocol's.

use indexmap::IndexMap;

use super::placement::{JobInput, Placements};
use crate::case::{Custom, Sharing, upstream_position};
use crate::ops::{Arg, Attr, Call};
use crate::protocol::{
    Argument, CallRequest, CaseNote, Sequence, SequenceRequest, Shaped, Step, Timing, Trace, Value,
    Wanted,
};

/// What a call is made for.
#[derive(Debug, Clone, Copy, Default)]
pub enum Purpose {
    /// To get a reference's results.
    #[default]
    Compute,
    /// To judge the results. The call is guarded.
    Judge { timing: Option<Timing> },
    /// To ask how the framework spells the call. Nothing is computed.
    Spell,
    /// To call a spec's `prepare`. The call is guarded.
    Prepare { seed: u64 },
}

impl Purpose {
    /// Whether memory is poisoned before the call, and the inputs' checksums are noted so that a
    /// change to them shows.
    pub(super) fn is_guarded(self) -> bool {
        matches!(self, Self::Judge { .. } | Self::Prepare { .. })
    }

    /// How many times the worker runs the kernel.
    pub(super) fn runs(self) -> u32 {
        self.timing()
            .map_or(1, |timing| timing.warmup + timing.runs)
    }

    fn timing(self) -> Option<Timing> {
        match self {
            Self::Judge { timing } => timing,
            Self::Compute | Self::Spell | Self::Prepare { .. } => None,
        }
    }

    fn prepare_seed(self) -> Option<u64> {
        match self {
            Self::Prepare { seed } => Some(seed),
            Self::Compute | Self::Judge { .. } | Self::Spell => None,
        }
    }
}

#[derive(Default)]
pub struct Job<'a> {
    /// The op, then the framework's own ops that follow it.
    pub steps: &'a [Call],
    /// The op's positional arguments, if they are not the usual ones.
    pub order: Option<&'a [String]>,
    pub custom: Option<&'a Custom>,
    /// The op's tensors by name, and the upstream gradients under the names that
    /// [`upstream_name`](crate::case::upstream_name) gives.
    pub inputs: IndexMap<&'a str, JobInput<'a>>,
    /// The inputs to differentiate with respect to.
    pub wrt: &'a [String],
    pub purpose: Purpose,
    /// The dtype and shape of each result, for a worker that has to allocate them.
    pub shapes: Vec<Option<Shaped>>,
    pub trace: Option<&'a Trace>,
    pub sharing: Option<&'a Sharing>,
    pub sequence: Option<JobSequence<'a>>,
    pub case: Option<CaseNote>,
}

/// The passes that surround a call.
pub struct JobSequence<'a> {
    pub kind: Sequence,
    /// The job's inputs with other contents.
    pub inputs: IndexMap<&'a str, JobInput<'a>>,
}

impl<'a> Job<'a> {
    /// The storage that an input shares with others, if it does.
    pub(super) fn buffer_of(&self, name: &str) -> Option<&'a str> {
        Some(self.sharing?.buffers.get(name)?)
    }

    /// The input whose tensor is passed for this one, if that is another.
    pub(super) fn original_of(&self, name: &str) -> Option<&'a str> {
        Some(self.sharing?.same_as.get(name)?)
    }

    /// `shift` is how far after its inputs the other contents lie.
    pub(super) fn request(&self, placed: &Placements, shift: usize) -> CallRequest {
        let op = &self.steps[0];
        let later_steps = self.steps[1..].iter();
        let mut outputs = Vec::new();
        let mut in_place = Vec::new();
        if let Some(custom) = self.custom {
            for declared in &custom.outputs {
                outputs.push(Wanted {
                    name: declared.name.clone(),
                    ignored: declared.ignored,
                });
            }
            in_place.extend(custom.in_place().map(String::from));
        }
        CallRequest {
            op: step(&op.name, &op.args, self.order, placed),
            then: later_steps.map(|call| chained_step(call, placed)).collect(),
            wrt: self.wrt.to_vec(),
            upstream: upstream_grads(placed),
            poison: self.purpose.is_guarded(),
            timing: self.purpose.timing(),
            spell: matches!(self.purpose, Purpose::Spell),
            outputs,
            in_place,
            prepare: self.purpose.prepare_seed(),
            shapes: self.shapes.clone(),
            trace: self.trace.cloned(),
            case: self.case.clone(),
            sequence: self.sequence.as_ref().map(|sequence| SequenceRequest {
                kind: sequence.kind,
                shift,
            }),
        }
    }
}

/// The upstream gradients, each at the position of its output.
fn upstream_grads(placed: &Placements) -> Vec<Value> {
    let mut grads = Vec::new();
    for (name, tensor) in placed {
        if let Some(position) = upstream_position(name) {
            grads.resize(grads.len().max(position + 1), Value::None);
            grads[position] = Value::Tensor(tensor.wire.clone());
        }
    }
    grads
}

/// A step whose first argument is the first output of the step before.
fn chained_step(call: &Call, placed: &Placements) -> Step {
    Step {
        chained: Some(call.args[0].name.clone()),
        ..step(&call.name, &call.args[1..], None, placed)
    }
}

/// With an `order`, the arguments that it names come first, and only they are positional.
fn step(name: &str, args: &[Arg], order: Option<&[String]>, placed: &Placements) -> Step {
    let position = |arg: &Arg| order?.iter().position(|name| *name == arg.name);
    let mut sorted: Vec<_> = args.iter().collect();
    sorted.sort_by_key(|arg| position(arg).unwrap_or(usize::MAX));

    let mut step = Step {
        name: name.into(),
        chained: None,
        args: Vec::new(),
        defaults: Vec::new(),
    };
    for arg in sorted {
        let is_in_order = position(arg).is_some();
        let argument = Argument {
            name: arg.name.clone(),
            value: value(&arg.value, placed),
            positional: if order.is_some() {
                is_in_order
            } else {
                arg.positional
            },
        };
        if arg.given || is_in_order {
            step.args.push(argument);
        } else {
            step.defaults.push(argument);
        }
    }
    step
}

fn value(attr: &Attr, placed: &Placements) -> Value {
    match attr {
        Attr::None => Value::None,
        Attr::Bool(flag) => Value::Bool(*flag),
        Attr::Int(n) => Value::Int(*n),
        Attr::Float(x) => Value::Float(format!("{x:?}")),
        Attr::Str(text) => Value::Str(text.clone()),
        Attr::DType(dtype) => Value::Dtype(dtype.name().into()),
        Attr::List(items) => {
            Value::Sequence(items.iter().map(|item| value(item, placed)).collect())
        }
        Attr::Tensor(meta) => match placed.get(&meta.name) {
            Some(tensor) => Value::Tensor(tensor.wire.clone()),
            None => Value::None,
        },
    }
}
