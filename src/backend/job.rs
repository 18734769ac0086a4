//! One call, from our terms into the protocol's, with its tensors laid out in shared memory.

use std::io;

use indexmap::IndexMap;
use rayon::prelude::*;

use super::shared::Shared;
use crate::base::digest::{checksum, fill_and_checksum};
use crate::case::{Custom, upstream_position};
use crate::ops::{Arg, Attr, Call};
use crate::protocol::{self, ALIGNMENT, Argument, Ready, Shaped, Step, Timing, Value, Wanted};
use crate::tensor::{DType, Layout, Source, Tensor, layout, numel};

#[derive(Clone, Copy)]
pub enum JobInput<'a> {
    Tensor(&'a Tensor),
    /// Made in place, with zeros at the given row-major indices.
    Source(&'a Source, &'a Layout, &'a [usize]),
}

/// What a call is made for.
#[derive(Debug, Clone, Copy, Default)]
pub enum Purpose {
    /// To get a reference's results.
    #[default]
    Compute,
    /// To judge the results. Memory is poisoned beforehand, and the inputs' checksums are noted so
    /// that a change to them shows.
    Judge { timing: Option<Timing> },
    /// To ask how the framework spells the call. Nothing is computed.
    Spell,
    /// To call a spec's `prepare`, with the same precautions as for `Judge`.
    Prepare { seed: u64 },
}

impl Purpose {
    pub fn is_guarded(self) -> bool {
        matches!(self, Self::Judge { .. } | Self::Prepare { .. })
    }

    pub fn timing(self) -> Option<Timing> {
        match self {
            Self::Judge { timing } => timing,
            Self::Compute | Self::Spell | Self::Prepare { .. } => None,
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
    /// The op's tensors by name, and those that [`upstream_name`] names.
    pub inputs: IndexMap<&'a str, JobInput<'a>>,
    pub wrt: &'a [String],
    pub purpose: Purpose,
    /// Each result, for a worker that has to allocate them.
    pub shapes: Vec<Option<Shaped>>,
}

/// Where a tensor lies in the inputs file.
pub struct Placed {
    pub dtype: DType,
    pub wire: protocol::WireTensor,
    /// The layout that was asked for, if the backend lacks it.
    pub fallback: Option<&'static str>,
    /// In a judged call, the checksums of the row-major elements and of the storage.
    pub content: String,
    pub storage: String,
}

impl JobInput<'_> {
    fn describe(&self) -> (DType, &[usize], &Layout) {
        match self {
            Self::Tensor(tensor) => (tensor.dtype, &tensor.shape, &Layout::Contiguous),
            Self::Source(source, layout, _) => (source.dtype, &source.shape, layout),
        }
    }

    /// Writes the row-major elements. With `summed`, returns their checksum.
    fn fill(&self, bytes: &mut [u8], summed: bool) -> String {
        match self {
            Self::Tensor(tensor) => {
                let runs = bytes
                    .par_chunks_mut(1 << 20)
                    .zip(tensor.bytes().par_chunks(1 << 20));
                runs.for_each(|(to, from)| to.copy_from_slice(from));
            }
            Self::Source(source, _, []) if summed && source.broadcast.is_empty() => {
                let size = source.dtype.size();
                return fill_and_checksum(bytes, |offset, run| {
                    source.fill_plain(offset / size, run)
                });
            }
            Self::Source(source, _, zeros) => {
                source.fill(0, bytes);
                let size = source.dtype.size();
                zeros
                    .iter()
                    .for_each(|index| bytes[index * size..][..size].fill(0));
            }
        }
        if summed {
            checksum(bytes)
        } else {
            String::new()
        }
    }

    fn plan(&self, ready: &Ready, offset: usize) -> Placed {
        let (dtype, shape, layout) = self.describe();
        let has = |name: &str| ready.layouts.iter().any(|known| known == name);
        let (mut strides, mut format, mut c0, mut fallback) = (None, None, None, None);
        match layout {
            Layout::Contiguous => {}
            Layout::Packed(name, own) if has(name) => (format, c0) = (Some((*name).into()), *own),
            Layout::Packed(..) => fallback = Some(layout.name()),
            _ if has("strided") => strides = layout.strides(shape),
            _ => fallback = Some(layout.name()),
        }
        let elements = strides
            .as_ref()
            .map_or(numel(shape), |strides| layout::span(shape, strides));
        let (name, shape, bytes) = (dtype.name().into(), shape.to_vec(), elements * dtype.size());
        let wire = protocol::WireTensor {
            dtype: name,
            shape,
            strides,
            format,
            c0,
            offset,
            bytes,
        };
        Placed {
            dtype,
            wire,
            fallback,
            content: String::new(),
            storage: String::new(),
        }
    }
}

impl Job<'_> {
    /// Writes the tensors into `inputs`.
    pub fn place(
        &self,
        ready: &Ready,
        inputs: &mut Shared,
    ) -> io::Result<IndexMap<String, Placed>> {
        let (mut all, mut end) = (IndexMap::new(), 0);
        for (name, feed) in &self.inputs {
            let placed = feed.plan(ready, end);
            end = (end + placed.wire.bytes).next_multiple_of(ALIGNMENT);
            all.insert((*name).to_owned(), placed);
        }
        inputs.grow(end.max(ALIGNMENT))?;
        for (feed, placed) in self.inputs.values().zip(all.values_mut()) {
            let storage = &mut inputs.bytes_mut()[placed.wire.offset..][..placed.wire.bytes];
            if let Some(strides) = &placed.wire.strides {
                let mut plain = Tensor::zeros(placed.dtype, &placed.wire.shape);
                placed.content = feed.fill(plain.bytes_mut(), self.purpose.is_guarded());
                layout::scatter(plain.view(), strides, storage);
                placed.storage = if self.purpose.is_guarded() {
                    checksum(storage)
                } else {
                    String::new()
                };
            } else {
                placed.content = feed.fill(storage, self.purpose.is_guarded());
                placed.storage = placed.content.clone();
            }
        }
        Ok(all)
    }

    pub fn message(&self, placed: &IndexMap<String, Placed>) -> protocol::CallRequest {
        let mut upstream = Vec::new();
        for (name, placed) in placed {
            if let Some(position) = upstream_position(name) {
                upstream.resize(upstream.len().max(position + 1), Value::None);
                upstream[position] = Value::Tensor(placed.wire.clone());
            }
        }
        let declared = self.custom.iter().flat_map(|custom| &custom.outputs);
        let later = |call: &Call| Step {
            chained: Some(call.args[0].name.clone()),
            ..step(call, &call.args[1..], None, placed)
        };
        protocol::CallRequest {
            op: step(&self.steps[0], &self.steps[0].args, self.order, placed),
            then: self.steps[1..].iter().map(later).collect(),
            wrt: self.wrt.to_vec(),
            upstream,
            poison: self.purpose.is_guarded(),
            timing: self.purpose.timing(),
            spell: matches!(self.purpose, Purpose::Spell),
            outputs: declared
                .map(|own| Wanted {
                    name: own.name.clone(),
                    ignored: own.ignored,
                })
                .collect(),
            in_place: self
                .custom
                .into_iter()
                .flat_map(Custom::in_place)
                .map(Into::into)
                .collect(),
            prepare: match self.purpose {
                Purpose::Prepare { seed } => Some(seed),
                _ => None,
            },
            shapes: self.shapes.clone(),
        }
    }
}

fn step(
    call: &Call,
    args: &[Arg],
    order: Option<&[String]>,
    placed: &IndexMap<String, Placed>,
) -> Step {
    let position =
        |arg: &Arg| order.and_then(|order| order.iter().position(|name| *name == arg.name));
    let mut args: Vec<_> = args.iter().collect();
    args.sort_by_key(|arg| position(arg).unwrap_or(usize::MAX));
    let (given, defaults): (Vec<_>, Vec<_>) = args
        .into_iter()
        .partition(|arg| arg.given || position(arg).is_some());
    let argument = |arg: &Arg| Argument {
        name: arg.name.clone(),
        value: value(&arg.value, placed),
        positional: if order.is_some() {
            position(arg).is_some()
        } else {
            arg.positional
        },
    };
    Step {
        name: call.name.clone(),
        chained: None,
        args: given.into_iter().map(argument).collect(),
        defaults: defaults.into_iter().map(argument).collect(),
    }
}

fn value(attr: &Attr, placed: &IndexMap<String, Placed>) -> Value {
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
        Attr::Tensor(meta) => placed
            .get(&meta.name)
            .map_or(Value::None, |placed| Value::Tensor(placed.wire.clone())),
    }
}
