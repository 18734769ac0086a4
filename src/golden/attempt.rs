//! A case with its golden, ready for any number of calls.

use indexmap::IndexMap;

use super::Golden;
use crate::backend::{Answer, Backend, Job, JobInput, JobSequence, Purpose};
use crate::base::digest::checksum;
use crate::case::{Case, Input, UpstreamGrad};
use crate::ops::Output;
use crate::protocol::{ALIASED, CallError, CallErrorKind, CaseNote, Sequence, Shaped, Timing};
use crate::tensor::{Role, Tensor, TensorName, View, nibbles};

/// A case and its golden, ready for any number of calls.
#[derive(Clone)]
pub struct Attempt<'a> {
    pub case: &'a Case,
    pub golden: &'a Golden,
    /// It is empty where the case is checked forward only.
    pub upstream_grads: Vec<UpstreamGrad>,
    /// The indices at which the upstream gradient is zeroed, to keep a chain off its kinks.
    upstream_zeros: Vec<usize>,
    /// The inputs of four-bit elements, as the kernel gets them.
    packed: IndexMap<&'a str, Input>,
    /// The other passes around each call.
    pub sequence: Option<Sequence>,
}

fn lacks(ability: &str) -> CallError {
    let message = format!("this backend cannot {ability}");
    CallError::new(CallErrorKind::Unsupported, message)
}

impl<'a> Attempt<'a> {
    /// Without `gradients`, the calls are forward only. It is an error if the spec's upstream
    /// gradient does not fit the golden's outputs, as a golden serves every layout of it.
    pub fn new(case: &'a Case, golden: &'a Golden, gradients: bool) -> Result<Self, CallError> {
        let mut upstream_grads = Vec::new();
        if gradients {
            upstream_grads = case.upstream_grads(&golden.outputs()).map_err(|why| {
                let message = format!("the upstream gradient does not fit: {why}");
                CallError::new(CallErrorKind::Error, message)
            })?;
        }
        let mut packed = IndexMap::new();
        for (name, input) in &case.inputs {
            packed.extend(input.packed().map(|bytes| (name.as_str(), bytes)));
        }
        Ok(Self {
            packed,
            case,
            golden,
            upstream_grads,
            upstream_zeros: golden.upstream_zeros(),
            sequence: None,
        })
    }

    /// The inputs whose gradients are asked for.
    pub fn wrt(&self) -> &[String] {
        if self.upstream_grads.is_empty() {
            &[]
        } else {
            self.case.wrt()
        }
    }

    /// Calls the kernel on the inputs that the golden was made from.
    pub fn call<'b>(
        &self,
        backend: &'b mut Backend,
        timing: Option<Timing>,
    ) -> Result<Answer<'b>, CallError> {
        if !self.case.sharing.same_as.is_empty() && !backend.ready()?.has_layout(ALIASED) {
            return Err(lacks("pass one tensor for two arguments"));
        }
        let mut job = self.job(backend)?;
        let others;
        if let Some(kind) = self.sequence {
            others = self.other_contents();
            let inputs = others
                .iter()
                .map(|(name, input)| (*name, JobInput::Generated(input, &[])))
                .collect();
            if backend.ready()?.has_sequence(kind) {
                job.sequence = Some(JobSequence { kind, inputs });
            } else if kind == Sequence::Refilled {
                // Such a worker has no tensors that last, but gets these at the same addresses.
                let earlier = self.job(backend)?;
                backend.call(&Job { inputs, ..earlier })?;
            } else {
                return Err(lacks(&format!("carry out `calls: {}`", kind.word())));
            }
        }
        job.purpose = Purpose::Judge { timing };
        let answer = backend.call(&job)?;
        self.check_inputs(&answer)?;
        Ok(answer)
    }

    /// The guarded call of the case alone.
    pub fn job(&self, backend: &mut Backend) -> Result<Job<'_>, CallError> {
        let case = self.case;
        let mut inputs = IndexMap::new();
        for (name, input) in &case.inputs {
            let input = self.packed.get(name.as_str()).unwrap_or(input);
            inputs.insert(name.as_str(), JobInput::Generated(input, &[]));
        }
        for grad in &self.upstream_grads {
            inputs.insert(grad.name.as_str(), self.upstream_input(grad));
        }
        let is_fused = case.terms.fused && backend.address.can_fuse();
        let steps = if is_fused {
            &case.steps[..1]
        } else {
            &case.steps[..]
        };
        let shapes = if backend.ready()?.buffers {
            self.result_shapes()
        } else {
            Vec::new()
        };
        Ok(Job {
            steps,
            order: case.order.as_deref(),
            custom: Some(&case.custom),
            inputs,
            wrt: self.wrt(),
            purpose: Purpose::Judge { timing: None },
            shapes,
            sharing: Some(&case.sharing),
            case: backend.is_recorded.then(|| CaseNote {
                id: case.id.clone(),
                updated: case.updated().into_iter().map(String::from).collect(),
            }),
            ..Job::default()
        })
    }

    /// The inputs and the upstream gradients by name, as the other passes of a sequence get them.
    pub fn other_contents(&self) -> Vec<(&str, Input)> {
        let mut others = Vec::new();
        for (name, input) in &self.case.inputs {
            let original = self.case.sharing.original(name);
            let other = input.with_other_contents(original);
            others.push((name.as_str(), other.packed().unwrap_or(other)));
        }
        for grad in &self.upstream_grads {
            others.push((&grad.name, grad.input.with_other_contents(&grad.name)));
        }
        others
    }

    /// The same, among the other passes that the case's `calls` asks for.
    pub fn in_sequence(mut self) -> Self {
        let has_gradients = !self.upstream_grads.is_empty();
        let sequence = self.case.calls.sequence();
        self.sequence = sequence.filter(|kind| has_gradients || !kind.needs_gradients());
        self
    }

    /// A copy of what the kernel gave for one of the golden's tensors.
    pub fn result(&self, answer: &Answer, tensor: &TensorName) -> Option<Tensor> {
        let returned = self.as_returned(answer, tensor)?;
        let mut judged = self.golden.tensors();
        let unpacked = judged.find(|one| one.name == tensor).and_then(|expected| {
            nibbles::unpack(returned.view(), expected.dtype, expected.values.shape)
        });
        Some(unpacked.unwrap_or(returned))
    }

    fn as_returned(&self, answer: &Answer, tensor: &TensorName) -> Option<Tensor> {
        let subject = tensor.subject();
        match tensor.role() {
            Role::Output => {
                let mut judged = self.golden.tensors();
                let index = judged.position(|expected| expected.name == tensor)?;
                let position = self.case.position(subject, index);
                answer.outputs().get(position)?.map(View::to_tensor)
            }
            Role::Gradient => {
                let index = self.wrt().iter().position(|input| input == subject)?;
                answer.grad(index).map(View::to_tensor)
            }
            Role::After => answer.after(subject),
        }
    }

    /// An upstream gradient as the kernel gets it.
    pub fn upstream(&self, grad: &UpstreamGrad) -> Tensor {
        self.upstream_input(grad).to_tensor()
    }

    /// The checksums of a call's results. Two calls share them if they agree to the bit.
    pub fn fingerprint(&self, answer: &Answer) -> Vec<String> {
        let grads = (0..self.wrt().len()).map(|index| answer.grad(index));
        let mut checksums = Vec::new();
        for result in answer.outputs().into_iter().chain(grads) {
            checksums.push(checksum(result.map_or(&[], |view| view.bytes)));
        }
        for name in self.case.updated() {
            if let Some(updated) = answer.after(name) {
                checksums.push(checksum(updated.bytes()));
            }
        }
        checksums
    }

    fn upstream_input<'s>(&'s self, grad: &'s UpstreamGrad) -> JobInput<'s> {
        JobInput::Generated(&grad.input, &self.upstream_zeros)
    }

    /// Checks that the generator has made the bits that the golden was made from.
    fn check_inputs(&self, answer: &Answer) -> Result<(), CallError> {
        for (name, placed) in &answer.placed {
            let original = self.case.sharing.original(name);
            let recorded = self.golden.manifest.inputs.get(original);
            let made = if self.packed.contains_key(name.as_str()) {
                &self.case.inputs[name].source.checksum()
            } else {
                &placed.content_checksum
            };
            if recorded.is_some_and(|checksum| checksum != made) {
                let message = format!(
                    "`{name}` comes out differently here than where the golden was made: \
                     run `opcheck regen-golden`"
                );
                return Err(CallError::new(CallErrorKind::Unavailable, message));
            }
        }
        Ok(())
    }

    /// The dtype and shape of each result that is known, at its place among the kernel's results.
    fn result_shapes(&self) -> Vec<Option<Shaped>> {
        let outputs = match &self.case.outputs {
            Some(known) => known.clone(),
            None => self.golden.outputs(),
        };
        let mut shapes = vec![None; self.case.custom.outputs.len()];
        for (index, output) in outputs.into_iter().enumerate() {
            let Output {
                name,
                mut dtype,
                mut shape,
            } = output;
            if let Some(carrier) = nibbles::carrier(dtype)
                && let Some(last) = shape.last_mut()
            {
                dtype = carrier;
                *last /= 2;
            }
            let position = self.case.position(&name, index);
            shapes.resize(shapes.len().max(position + 1), None);
            shapes[position] = Some(Shaped {
                name,
                dtype: dtype.name().into(),
                shape,
            });
        }
        shapes
    }
}
