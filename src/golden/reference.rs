//! One step of a case on its reference, with tensors in our own memory.

use std::collections::HashMap;

use indexmap::IndexMap;

use crate::backend::{
    Address, Backend, Fault, FaultKind, Feed, Installed, Job, Patience, UPSTREAM,
};
use crate::bound::{Results, Tensors};
use crate::case::Case;
use crate::ops::{Attr, Call};
use crate::protocol::Module;
use crate::tensor::{DType, Tensor, View};

/// The references that a run has needed so far.
pub struct References {
    pub default: Address,
    started: HashMap<Address, Backend>,
    pub patience: Patience,
}

impl References {
    pub fn new(default: Address, patience: Patience) -> Self {
        Self { default, started: HashMap::new(), patience }
    }

    /// The reference of the case's op. The steps of `then` always have the default one.
    pub fn address<'a>(&'a self, case: &'a Case) -> &'a Address {
        case.reference.as_ref().map_or(&self.default, |own| &own.address)
    }

    /// The worker that makes goldens.
    pub fn backend(&mut self, mut address: Address, installed: &Installed) -> &mut Backend {
        address.env = crate::memory::reusing_environment().chain(address.env).collect();
        self.untuned(address, installed)
    }

    /// A worker that is set up as a candidate's is, so that their times compare.
    pub fn untuned(&mut self, address: Address, installed: &Installed) -> &mut Backend {
        let new = |address: &Address| Backend::new(address.clone(), installed, self.patience);
        self.started.entry(address).or_insert_with_key(new)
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
}

impl Reference<'_> {
    /// Floating results come back as float64. With an upstream gradient, there are gradients.
    pub fn run(
        &mut self,
        call: &Call,
        inputs: &Tensors,
        upstream: Option<&Tensor>,
    ) -> Result<Results, Fault> {
        let call = self.prepared(call);
        let named = inputs
            .iter()
            .map(|(name, t)| (name.as_str(), t))
            .chain(upstream.map(|t| (UPSTREAM, t)));
        let narrow =
            |t: &Tensor| (t.dtype.is_float() && t.dtype != self.dtype).then(|| t.cast(self.dtype));
        let tensors: Vec<_> = named.map(|(name, tensor)| (name, tensor, narrow(tensor))).collect();
        let feeds =
            tensors.iter().map(|(name, t, cast)| (*name, Feed::Tensor(cast.as_ref().unwrap_or(t))));
        let wrt = if upstream.is_some() { &self.wrt[..] } else { &[] };
        let steps = std::slice::from_ref(&call);
        let job = Job {
            steps,
            order: self.order,
            feeds: feeds.collect(),
            wrt,
            judged: false,
            timing: None,
            spell: false,
        };
        let answer = self.backend.call(&job)?;

        let own = |view: View| match view.dtype.is_float() {
            true => Tensor::from_values(view.shape, view.to_values()),
            false => view.to_tensor(),
        };
        let odd = |what: String| Fault::new(FaultKind::Error, format!("it returned {what}"));
        let mut outputs = answer.outputs();
        while outputs.last().is_some_and(Option::is_none) {
            outputs.pop();
        }
        let outputs: Option<Vec<_>> = outputs.into_iter().map(|view| view.map(own)).collect();
        let outputs = outputs
            .filter(|all| !all.is_empty())
            .ok_or_else(|| odd("None for an output".into()))?;
        let mut grads = IndexMap::new();
        for (index, name) in wrt.iter().enumerate() {
            // An input that the result does not depend on has no gradient, which is one of zeros.
            let shape = &inputs[name].shape;
            let grad = answer.grad(index).map_or_else(|| Tensor::zeros(DType::F64, shape), own);
            if grad.shape != *shape {
                return Err(odd(format!(
                    "the shape {:?} for grad.{name}, not {shape:?}",
                    grad.shape
                )));
            }
            grads.insert(name.clone(), grad);
        }
        let updated = call.op.map_or(&[][..], |op| (op.updates)(&call)).iter();
        let after = updated
            .filter_map(|&name| Some((name.into(), answer.after(name)?.widened())))
            .collect();
        let unused = wrt.iter().enumerate().filter(|(index, _)| answer.grad(*index).is_none());
        let unused = unused.map(|(_, name)| name.clone()).collect();
        let done = answer.done;
        self.seen = Seen {
            forward_ms: done.forward_ms,
            backward_ms: done.backward_ms,
            modules: done.modules,
            unused,
        };
        Ok(Results { outputs, grads, after })
    }

    /// Where the kernel is told a floating dtype, the reference is told its own.
    fn prepared(&self, call: &Call) -> Call {
        let mut call = call.clone();
        for arg in &mut call.args {
            if matches!(arg.value, Attr::DType(dtype) if dtype.is_float()) {
                arg.value = Attr::DType(self.dtype);
            }
        }
        call
    }
}
