//! A case with its golden, ready for any number of calls.

use super::Golden;
use crate::backend::{Answer, Backend, Job, JobInput, Purpose};
use crate::base::digest::checksum;
use crate::case::{Case, UpstreamGrad};
use crate::ops::Output;
use crate::protocol::{CallError, CallErrorKind, Shaped, Timing};
use crate::tensor::{Tensor, TensorName, View};

/// A case and its golden, ready for any number of calls.
#[derive(Clone)]
pub struct Attempt<'a> {
    pub case: &'a Case,
    pub golden: &'a Golden,
    /// Empty where the case is checked forward only.
    pub upstream_grads: Vec<UpstreamGrad>,
    doubt: Vec<usize>,
}

impl<'a> Attempt<'a> {
    pub fn new(case: &'a Case, golden: &'a Golden, gradients: bool) -> Self {
        let upstream_grads = gradients
            .then(|| case.upstream_grads(&golden.outputs()).ok())
            .flatten();
        let (upstream_grads, doubt) = (upstream_grads.unwrap_or_default(), golden.doubt());
        Self {
            case,
            golden,
            upstream_grads,
            doubt,
        }
    }

    pub fn wrt(&self) -> &[String] {
        if self.upstream_grads.is_empty() {
            &[]
        } else {
            self.case.wrt()
        }
    }

    pub fn call<'b>(
        &self,
        backend: &'b mut Backend,
        timing: Option<Timing>,
    ) -> Result<Answer<'b>, CallError> {
        let case = self.case;
        let inputs = case.inputs.iter().map(|(name, input)| {
            (
                name.as_str(),
                JobInput::Source(&input.source, &input.layout, &[]),
            )
        });
        let upstream = self
            .upstream_grads
            .iter()
            .map(|UpstreamGrad { name, input, .. }| {
                (
                    name.as_str(),
                    JobInput::Source(&input.source, &input.layout, &self.doubt),
                )
            });
        let feeds = inputs.chain(upstream).collect();
        let fused = case.terms.fused && backend.address.can_fuse();
        let steps = if fused {
            &case.steps[..1]
        } else {
            &case.steps[..]
        };
        let order = case.order.as_deref();
        let shapes = if backend.ready()?.buffers {
            self.shapes()
        } else {
            Vec::new()
        };
        let answer = backend.call(&Job {
            shapes,
            steps,
            order,
            custom: Some(&case.custom),
            inputs: feeds,
            wrt: self.wrt(),
            purpose: Purpose::Judge { timing },
            ..Job::default()
        })?;
        let recorded = &self.golden.manifest.inputs;
        match answer.placed.iter().find(|(name, placed)| {
            recorded
                .get(*name)
                .is_some_and(|sum| *sum != placed.content_checksum)
        }) {
            Some((name, _)) => Err(CallError::new(
                CallErrorKind::Unavailable,
                format!(
                    "`{name}` comes out differently here than where the golden was made: run `opcheck regen-golden`"
                ),
            )),
            None => Ok(answer),
        }
    }

    fn shapes(&self) -> Vec<Option<Shaped>> {
        let mut shapes = vec![None; self.case.custom.outputs.len()];
        let outputs = self
            .case
            .outputs
            .clone()
            .unwrap_or_else(|| self.golden.outputs());
        for (index, Output { name, dtype, shape }) in outputs.into_iter().enumerate() {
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

    /// A copy of what the kernel gave for one of the golden's tensors.
    pub fn result(&self, answer: &Answer, tensor: &TensorName) -> Option<Tensor> {
        let view = match tensor.split_once('.') {
            Some(("grad", name)) => answer.grad(self.wrt().iter().position(|own| own == name)?),
            Some((_, name)) => return answer.after(name),
            None => {
                let index = self.golden.tensors().position(|own| own.name == tensor)?;
                *answer.outputs().get(self.case.position(tensor, index))?
            }
        };
        view.map(View::to_tensor)
    }

    /// As the kernel gets it.
    pub fn upstream(&self, flow: &UpstreamGrad) -> Tensor {
        let mut tensor = flow.input.source.tensor();
        let size = tensor.dtype.size();
        self.doubt
            .iter()
            .for_each(|index| tensor.bytes_mut()[index * size..][..size].fill(0));
        tensor
    }

    /// What two calls have in common if their results are the same to the bit.
    pub fn fingerprint(&self, answer: &Answer) -> Vec<String> {
        let grads = (0..self.wrt().len()).map(|index| answer.grad(index));
        let results = answer
            .outputs()
            .into_iter()
            .chain(grads)
            .map(|view| checksum(view.map_or(&[], |view| view.bytes)));
        let after = self
            .case
            .updated()
            .into_iter()
            .filter_map(|name| answer.after(name));
        results
            .chain(after.map(|tensor| checksum(tensor.bytes())))
            .collect()
    }
}
