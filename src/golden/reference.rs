//! Runs one step of a case on its reference, with tensors in our own memory.

use std::borrow::Cow;

use super::References;
use super::error::ReferenceError;
use super::tracing::KinkTerms;
use super::uses::Reads;
use crate::backend::{Answer, Backend, Installed, Job, JobInput};
use crate::case::{Case, Custom, UpstreamGrad, upstream_name};
use crate::ops::bound::{Results, Tensors};
use crate::ops::{Attr, Call};
use crate::protocol::{CallError, Trace, Traced};
use crate::tensor::{DType, Tensor, TensorName, View, nibbles, npy};

/// The reference of one step of a case.
pub struct StepReference<'a> {
    backend: &'a mut Backend,
    /// The dtype that it gets floating tensors in.
    dtype: DType,
    order: Option<&'a [String]>,
    /// What the spec declares, if the step is a custom op.
    custom: Option<&'a Custom>,
    /// With several, their values are passed around as one tensor, laid end to end.
    upstream_grads: &'a [UpstreamGrad],
    wrt: Vec<String>,
    /// What its worker has read, as of the latest call.
    reads: &'a mut Reads,
    /// What the latest call showed, besides its results.
    pub last_run: RunInfo,
    /// How its calls are traced, if they are, and what the latest one showed of that.
    pub trace: Option<Trace>,
    pub last_trace: Traced,
    /// The dtypes in which the latest call returned its outputs.
    last_dtypes: Vec<Option<DType>>,
}

/// What the manifest records about the runs of a reference.
#[derive(Debug, Default, Clone)]
pub struct RunInfo {
    pub forward_ms: f64,
    pub backward_ms: Option<f64>,
    /// The inputs that it gave no gradient for.
    pub unused: Vec<String>,
    /// The dtype that it rounds to, if that is not float64.
    pub rounds_to: Option<DType>,
    /// What of it could not be traced, if anything.
    pub untraced: Option<String>,
    /// If it was traced and has kinks, the declarations that their room is for.
    pub kink_terms: Option<KinkTerms>,
}

impl<'a> StepReference<'a> {
    /// The reference of the step at `index`.
    pub fn new(
        case: &'a Case,
        index: usize,
        upstream_grads: &'a [UpstreamGrad],
        references: &'a mut References,
        reads: &'a mut Reads,
        installed: &Installed,
    ) -> Self {
        let mut address = &references.default;
        let mut dtype = DType::F64;
        let mut order = None;
        let mut custom = None;
        let wrt;
        if index == 0 {
            if let Some(reference) = &case.reference {
                address = &reference.address;
                dtype = reference.dtype;
            }
            if case.call().op.is_none() {
                custom = Some(&case.custom);
            }
            order = case.order.as_deref();
            wrt = case.wrt().to_vec();
        } else {
            wrt = vec![case.steps[index].first().name.clone()];
        }
        let address = address.clone();
        Self {
            backend: references.backend(address, installed),
            dtype,
            order,
            custom,
            upstream_grads,
            wrt,
            reads,
            last_run: RunInfo::default(),
            trace: None,
            last_trace: Traced::default(),
            last_dtypes: Vec::new(),
        }
    }

    /// Whether any code of the user's takes part in its calls.
    pub fn runs_user_code(&self) -> bool {
        self.backend.address.runs_user_code()
    }

    pub fn can_trace(&mut self) -> Result<bool, CallError> {
        Ok(self.backend.ready()?.traces)
    }

    /// Floating results come back as float64. With an upstream gradient, there are gradients too.
    pub fn run(
        &mut self,
        call: &Call,
        inputs: &Tensors,
        upstream: Option<&Tensor>,
    ) -> Result<Results, CallError> {
        self.run_as_written(&self.with_own_dtype(call), inputs, upstream)
    }

    /// Where the kernel is told a floating dtype, the reference is told its own.
    fn with_own_dtype(&self, call: &Call) -> Call {
        let mut call = call.clone();
        for arg in &mut call.args {
            if matches!(arg.value, Attr::DType(dtype) if dtype.is_float()) {
                arg.value = Attr::DType(self.dtype);
            }
        }
        call
    }

    /// The dtype of each output that follows an attribute. It is found after a [`Self::run`], by
    /// running the same call with its attributes as the kernel gets them, and seeing what changes.
    pub fn dtypes_set_by_attributes(
        &mut self,
        call: &Call,
        inputs: &Tensors,
    ) -> Result<Vec<Option<DType>>, CallError> {
        let usual_dtypes = std::mem::take(&mut self.last_dtypes);
        let mut dtypes = vec![None; usual_dtypes.len()];
        if self.run_as_written(call, inputs, None).is_ok() {
            for (position, dtype) in self.changed_dtypes(&usual_dtypes) {
                dtypes[position] = Some(dtype);
            }
            return Ok(dtypes);
        }
        // The reference may lack the kernel's dtype, as numpy lacks bfloat16. Any other shows as
        // well which outputs follow an attribute.
        let stand_in = if self.dtype == DType::F32 {
            DType::F64
        } else {
            DType::F32
        };
        for (index, arg) in call.args.iter().enumerate() {
            if let Attr::DType(asked) = arg.value
                && asked.is_float()
            {
                let mut changed = self.with_own_dtype(call);
                changed.args[index].value = Attr::DType(stand_in);
                self.run_as_written(&changed, inputs, None)?;
                for (position, _) in self.changed_dtypes(&usual_dtypes) {
                    dtypes[position] = Some(asked);
                }
            }
        }
        Ok(dtypes)
    }

    /// The position and dtype of each output of the last run whose dtype is not the `usual` one.
    fn changed_dtypes(&self, usual: &[Option<DType>]) -> Vec<(usize, DType)> {
        let mut changed = Vec::new();
        for (position, (last, usual)) in self.last_dtypes.iter().zip(usual).enumerate() {
            if let Some(dtype) = last
                && last != usual
            {
                changed.push((position, *dtype));
            }
        }
        changed
    }

    /// The outputs that get an upstream gradient, laid out as that gradient is.
    pub fn differentiated<'t>(&self, outputs: &'t [Tensor]) -> Cow<'t, Tensor> {
        match self.upstream_grads {
            [] => Cow::Borrowed(&outputs[0]),
            [only] => Cow::Borrowed(&outputs[only.position]),
            several => {
                let parts = several.iter().map(|grad| &outputs[grad.position]);
                Cow::Owned(Tensor::joined(parts))
            }
        }
    }

    fn run_as_written(
        &mut self,
        call: &Call,
        inputs: &Tensors,
        upstream: Option<&Tensor>,
    ) -> Result<Results, CallError> {
        let mut tensors = Vec::new();
        for (name, tensor) in inputs {
            tensors.push((name.clone(), Cow::Borrowed(tensor)));
        }
        let mut wrt: &[String] = &[];
        if let Some(upstream) = upstream {
            tensors.extend(self.split_upstream(upstream));
            wrt = &self.wrt;
        }
        for (_, tensor) in &mut tensors {
            if tensor.dtype.is_float() && tensor.dtype != self.dtype {
                *tensor = Cow::Owned(tensor.cast(self.dtype));
            } else if nibbles::carrier(tensor.dtype).is_some() {
                *tensor = Cow::Owned(tensor.cast(npy::holding(tensor.dtype)));
            }
        }
        let job_inputs = tensors
            .iter()
            .map(|(name, tensor)| (name.as_str(), JobInput::Tensor(tensor)));
        let answer = self.backend.call(&Job {
            steps: std::slice::from_ref(call),
            order: self.order,
            custom: self.custom,
            inputs: job_inputs.collect(),
            wrt,
            trace: self.trace.as_ref(),
            ..Job::default()
        })?;

        let mut returned = answer.outputs();
        while returned.last().is_some_and(Option::is_none) {
            returned.pop();
        }
        let outputs = copy_outputs(&returned, self.custom)?;
        let after = copy_updated_inputs(&answer, call, self.custom);
        if outputs.is_empty() && after.is_empty() {
            return Err(ReferenceError::NoneForOutput.into());
        }
        let grads = copy_grads(&answer, wrt, inputs)?;

        let dtypes = returned.iter().map(|view| view.map(|view| view.dtype));
        self.last_dtypes = dtypes.collect();
        let unused = (0..wrt.len()).filter(|&index| answer.grad(index).is_none());
        self.last_run = RunInfo {
            unused: unused.map(|index| wrt[index].clone()).collect(),
            forward_ms: answer.done.forward_ms,
            backward_ms: answer.done.backward_ms,
            ..RunInfo::default()
        };
        self.last_trace = answer.done.traced.clone().unwrap_or_default();
        *self.reads = answer.done.into();
        Ok(Results {
            outputs,
            grads,
            after,
        })
    }

    /// Each output's upstream gradient, under the name that a job gives it.
    fn split_upstream<'t>(&self, joined: &'t Tensor) -> Vec<(String, Cow<'t, Tensor>)> {
        if self.upstream_grads.len() < 2 {
            let position = self.upstream_grads.first().map_or(0, |grad| grad.position);
            return vec![(upstream_name(position), Cow::Borrowed(joined))];
        }
        let all_values = joined.values();
        let mut remaining = all_values.iter().copied();
        let mut parts = Vec::new();
        for grad in self.upstream_grads {
            let source = &grad.input.source;
            let values = remaining.by_ref().take(source.len()).collect();
            let part = Tensor::from_values(&source.shape, values);
            parts.push((grad.name.clone(), Cow::Owned(part)));
        }
        parts
    }
}

/// A copy of a result, in float64 if it is floating.
fn copy_widened(view: View) -> Tensor {
    if view.dtype == DType::F4Pair
        && let Some(unpacked) = nibbles::unpack_rows(view, DType::F4E2M1)
    {
        unpacked.widened()
    } else if view.dtype.is_float() {
        Tensor::from_values(view.shape, view.to_values())
    } else {
        view.to_tensor()
    }
}

/// The outputs in order. An empty tensor takes the place of one that the spec ignores.
fn copy_outputs(
    returned: &[Option<View>],
    custom: Option<&Custom>,
) -> Result<Vec<Tensor>, ReferenceError> {
    let declared = custom.map_or(&[][..], |custom| &custom.outputs);
    let mut outputs = Vec::new();
    if declared.is_empty() {
        for view in returned {
            outputs.push(copy_widened(view.ok_or(ReferenceError::NoneForOutput)?));
        }
        return Ok(outputs);
    }
    if returned.len() > declared.len() {
        return Err(ReferenceError::TooManyOutputs {
            returned: returned.len(),
            declared: declared.len(),
        });
    }
    for (position, output) in declared.iter().enumerate() {
        if output.ignored {
            outputs.push(Tensor::zeros(DType::Bool, &[0]));
        } else if let Some(Some(view)) = returned.get(position) {
            let mut view = *view;
            // Bytes can stand for float4 only as pairs.
            if output.dtype == Some(DType::F4E2M1) && view.dtype == DType::U8 {
                view.dtype = DType::F4Pair;
            }
            outputs.push(copy_widened(view));
        } else {
            let name = output.name.clone();
            return Err(ReferenceError::MissingOutput { name });
        }
    }
    Ok(outputs)
}

/// The inputs that the op updates in place, as it left them.
fn copy_updated_inputs(answer: &Answer, call: &Call, custom: Option<&Custom>) -> Tensors {
    let mut names: Vec<&str> = Vec::new();
    if let Some(op) = call.op {
        names.extend((op.updates)(call));
    }
    if let Some(custom) = custom {
        names.extend(custom.in_place());
    }
    let mut updated = Tensors::new();
    for name in names {
        if let Some(tensor) = answer.after(name) {
            updated.insert(name.into(), tensor.widened());
        }
    }
    updated
}

fn copy_grads(
    answer: &Answer,
    wrt: &[String],
    inputs: &Tensors,
) -> Result<Tensors, ReferenceError> {
    let mut grads = Tensors::new();
    for (index, name) in wrt.iter().enumerate() {
        let shape = &inputs[name].shape;
        let grad = match answer.grad(index) {
            Some(view) => copy_widened(view),
            // An input that the result does not depend on gets no gradient, which means zeros.
            None => Tensor::zeros(DType::F64, shape),
        };
        if grad.shape != *shape {
            return Err(ReferenceError::GradientShape {
                name: TensorName::gradient(name),
                returned: grad.shape,
                expected: shape.clone(),
            });
        }
        grads.insert(name.clone(), grad);
    }
    Ok(grads)
}
