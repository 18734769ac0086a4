//! One step of a case on its reference, with tensors in our own memory.

use std::borrow::Cow;
use std::time::Duration;

use indexmap::IndexMap;

use crate::backend::{Backend, Installed, Job, JobInput, WorkerOptions};
use crate::case::{Address, Case, Custom, UpstreamGrad, upstream_name};
use crate::ops::bound::{Results, Tensors};
use crate::ops::{Attr, Call};
use crate::protocol::{CallError, CallErrorKind, Module};
use crate::tensor::{DType, Tensor, View};

/// Every spec may have a reference of its own, and each holds a framework in memory.
const MOST_RUNNING: usize = 4;
/// A start is not felt beside a golden that takes this many times as long.
const UNFELT: u32 = 20;

/// The references that a run has needed so far.
pub struct References {
    pub default: Address,
    /// The one that was used last comes last.
    started: IndexMap<Address, Backend>,
    pub patience: WorkerOptions,
    /// A backend that serves as the default reference, and is never stopped.
    supplied: Option<Backend>,
}

impl References {
    pub fn new(default: Address, patience: WorkerOptions) -> Self {
        Self {
            default,
            started: IndexMap::new(),
            patience,
            supplied: None,
        }
    }

    /// References whose default is this backend.
    #[cfg(test)]
    pub fn with_default(backend: Backend) -> Self {
        let options = WorkerOptions {
            timeout: Duration::from_secs(60),
            echo: false,
            threads: None,
        };
        let mut references = Self::new(backend.address.clone(), options);
        references.supplied = Some(backend);
        references
    }

    /// The reference of the case's op. The steps of `then` always have the default one.
    pub fn address<'a>(&'a self, case: &'a Case) -> &'a Address {
        case.reference
            .as_ref()
            .map_or(&self.default, |own| &own.address)
    }

    /// The worker that makes goldens.
    pub fn backend(&mut self, mut address: Address, installed: &Installed) -> &mut Backend {
        if self.supplied.is_none() || address != self.default {
            address.env = crate::base::memory::reusing_environment()
                .chain(address.env)
                .collect();
        }
        self.untuned(address, installed)
    }

    /// A worker that is set up as a candidate's is, so that their times compare.
    pub fn untuned(&mut self, address: Address, installed: &Installed) -> &mut Backend {
        if address == self.default
            && let Some(supplied) = &mut self.supplied
        {
            return supplied;
        }
        let backend = self.started.shift_remove(&address);
        let backend =
            backend.unwrap_or_else(|| Backend::new(address.clone(), installed, self.patience));
        if self.started.len() >= MOST_RUNNING {
            self.started.shift_remove_index(0);
        }
        self.started.entry(address).or_insert(backend)
    }

    /// After a golden that took this long, frees the memory that is cheap to get again. The
    /// kernel of such a case needs it more.
    pub fn make_room(&mut self, making: Duration) {
        self.started
            .retain(|_, backend| !backend.started_within(making / UNFELT));
        if making > Duration::from_secs(1) {
            crate::base::memory::release_pages();
        }
    }

    pub fn step<'a>(
        &'a mut self,
        case: &'a Case,
        index: usize,
        installed: &Installed,
    ) -> Reference<'a> {
        let own = case.reference.as_ref().filter(|_| index == 0);
        let address = own.map_or(&self.default, |own| &own.address).clone();
        Reference {
            backend: self.backend(address, installed),
            dtype: own.map_or(DType::F64, |own| own.dtype),
            order: case.order.as_deref().filter(|_| index == 0),
            custom: Some(&case.custom).filter(|_| index == 0 && case.call().op.is_none()),
            upstream_grads: &[],
            keeps_dtypes: false,
            wrt: if index == 0 {
                case.wrt().to_vec()
            } else {
                vec![case.steps[index].first().name.clone()]
            },
            seen: Seen::default(),
        }
    }
}

pub struct Reference<'a> {
    backend: &'a mut Backend,
    dtype: DType,
    order: Option<&'a [String]>,
    custom: Option<&'a Custom>,
    /// With several, their upstream gradients come as one tensor, laid end to end.
    pub upstream_grads: &'a [UpstreamGrad],
    /// Whether attributes that name a dtype reach it as the kernel gets them.
    keeps_dtypes: bool,
    wrt: Vec<String>,
    /// About the latest call.
    pub seen: Seen,
}

#[derive(Debug, Default, Clone)]
pub struct Seen {
    pub forward_ms: f64,
    pub backward_ms: Option<f64>,
    pub modules: Vec<Module>,
    /// The inputs that it gave no gradient for.
    pub unused: Vec<String>,
    /// Those of its outputs, as it gave them.
    dtypes: Vec<Option<DType>>,
    /// The dtype that it rounds to, if that is not float64.
    pub rounds_to: Option<DType>,
}

impl Reference<'_> {
    /// Floating results come back as float64. With an upstream gradient, there are gradients.
    pub fn run(
        &mut self,
        call: &Call,
        inputs: &Tensors,
        upstream: Option<&Tensor>,
    ) -> Result<Results, CallError> {
        let call = self.prepared(call);
        let upstream_grads = upstream.map_or(Vec::new(), |joined| self.split(joined));
        let named = inputs.iter().map(|(name, tensor)| (name.as_str(), tensor));
        let named = named.chain(
            upstream_grads
                .iter()
                .map(|(name, tensor)| (name.as_str(), &**tensor)),
        );
        let narrow =
            |t: &Tensor| (t.dtype.is_float() && t.dtype != self.dtype).then(|| t.cast(self.dtype));
        let tensors: Vec<_> = named
            .map(|(name, tensor)| (name, tensor, narrow(tensor)))
            .collect();
        let feeds = tensors
            .iter()
            .map(|(name, t, cast)| (*name, JobInput::Tensor(cast.as_ref().unwrap_or(t))));
        let wrt = if upstream.is_some() {
            &self.wrt[..]
        } else {
            &[]
        };
        let steps = std::slice::from_ref(&call);
        let (order, custom, feeds) = (self.order, self.custom, feeds.collect());
        let job = Job {
            steps,
            order,
            custom,
            inputs: feeds,
            wrt,
            ..Job::default()
        };
        let answer = self.backend.call(&job)?;

        let own = |view: View| match view.dtype.is_float() {
            true => Tensor::from_values(view.shape, view.to_values()),
            false => view.to_tensor(),
        };
        let odd =
            |what: String| CallError::new(CallErrorKind::Error, format!("it returned {what}"));
        let mut outputs = answer.outputs();
        while outputs.last().is_some_and(Option::is_none) {
            outputs.pop();
        }
        let dtypes = outputs
            .iter()
            .map(|view| view.map(|view| view.dtype))
            .collect();
        let declared = custom.map_or(&[][..], |custom| &custom.outputs);
        if !declared.is_empty() && outputs.len() > declared.len() {
            let (count, named) = (outputs.len(), declared.len());
            return Err(odd(format!("{count} outputs, and `outputs` names {named}")));
        }
        outputs.resize(outputs.len().max(declared.len()), None);
        let output = |(position, view): (usize, Option<View>)| match declared.get(position) {
            Some(named) if named.ignored => Ok(Tensor::zeros(DType::Bool, &[0])),
            Some(named) => view
                .map(own)
                .ok_or_else(|| odd(format!("nothing for `{}`", named.name))),
            None => view
                .map(own)
                .ok_or_else(|| odd("None for an output".into())),
        };
        let outputs: Vec<_> = outputs
            .into_iter()
            .enumerate()
            .map(output)
            .collect::<Result<_, _>>()?;
        let updated = call
            .op
            .map_or(&[][..], |op| (op.updates)(&call))
            .iter()
            .copied();
        let after: Tensors = (updated.chain(custom.into_iter().flat_map(Custom::in_place)))
            .filter_map(|name| Some((name.into(), answer.after(name)?.widened())))
            .collect();
        if outputs.is_empty() && after.is_empty() {
            return Err(odd("None for an output".into()));
        }
        let mut grads = IndexMap::new();
        for (index, name) in wrt.iter().enumerate() {
            // An input that the result does not depend on has no gradient, which is one of zeros.
            let shape = &inputs[name].shape;
            let grad = answer
                .grad(index)
                .map_or_else(|| Tensor::zeros(DType::F64, shape), own);
            if grad.shape != *shape {
                return Err(odd(format!(
                    "the shape {:?} for grad.{name}, not {shape:?}",
                    grad.shape
                )));
            }
            grads.insert(name.clone(), grad);
        }

        let unused = wrt
            .iter()
            .enumerate()
            .filter(|(index, _)| answer.grad(*index).is_none());
        let unused = unused.map(|(_, name)| name.clone()).collect();
        let done = answer.done;
        self.seen = Seen {
            forward_ms: done.forward_ms,
            backward_ms: done.backward_ms,
            modules: done.modules,
            unused,
            dtypes,
            rounds_to: None,
        };
        Ok(Results {
            outputs,
            grads,
            after,
        })
    }

    /// After a run: the dtype of each output that follows an attribute, found by a second one.
    pub fn told(&mut self, call: &Call, inputs: &Tensors) -> Vec<Option<DType>> {
        let usual = std::mem::take(&mut self.seen.dtypes);
        self.keeps_dtypes = true;
        let _ = self.run(call, inputs, None);
        self.keeps_dtypes = false;
        self.seen
            .dtypes
            .iter()
            .zip(usual)
            .map(|(told, usual)| told.filter(|_| *told != usual))
            .collect()
    }

    /// The outputs that get an upstream gradient, laid out as that is.
    pub fn differentiated<'t>(&self, outputs: &'t [Tensor]) -> Cow<'t, Tensor> {
        match self.upstream_grads {
            [_, _, ..] => Cow::Owned(Tensor::joined(
                self.upstream_grads.iter().map(|own| &outputs[own.position]),
            )),
            one => Cow::Borrowed(&outputs[one.first().map_or(0, |own| own.position)]),
        }
    }

    fn split<'t>(&self, joined: &'t Tensor) -> Vec<(String, Cow<'t, Tensor>)> {
        if self.upstream_grads.len() < 2 {
            let position = self.upstream_grads.first().map_or(0, |own| own.position);
            return vec![(upstream_name(position), Cow::Borrowed(joined))];
        }
        let all = joined.values();
        let mut values = all.iter().copied();
        let part = |UpstreamGrad { name, input, .. }: &UpstreamGrad| {
            let own = values.by_ref().take(input.source.len()).collect();
            (
                name.clone(),
                Cow::Owned(Tensor::from_values(&input.source.shape, own)),
            )
        };
        self.upstream_grads.iter().map(part).collect()
    }

    /// Where the kernel is told a floating dtype, the reference is told its own.
    fn prepared(&self, call: &Call) -> Call {
        let mut call = call.clone();
        for arg in call.args.iter_mut().filter(|_| !self.keeps_dtypes) {
            if matches!(arg.value, Attr::DType(dtype) if dtype.is_float()) {
                arg.value = Attr::DType(self.dtype);
            }
        }
        call
    }
}
