//! One call of the worker under test, and the rules that every answer has to keep.

use crate::backend::{Answer, Backend, Job, JobInput, Purpose};
use crate::case::Case;
use crate::ops::Output;
use crate::protocol::{CallError, CallErrorKind, Shaped, Timing};
use crate::tensor::{DType, Tensor};

/// The bytes of each tensor that a call gave, or `None` for one that the worker left out.
pub struct Results {
    pub outputs: Vec<Option<Vec<u8>>>,
    pub gradients: Vec<Option<Vec<u8>>>,
}

/// How a call differs from the plain one.
#[derive(Clone, Copy)]
pub enum Variation {
    Plain,
    /// This many bytes lie in the inputs file ahead of the tensors.
    Padded(usize),
    Timed(Timing),
    WithGradients,
}

/// A way in which a worker breaks the protocol.
#[derive(Debug, thiserror::Error)]
pub enum Violation {
    #[error("`grads` does not have one value for each name in `wrt`")]
    GradientCount,
    #[error("its outputs do not have the op's shapes")]
    Shapes,
    #[error("it changed the inputs file")]
    ChangedInputs,
    #[error("a time is negative")]
    NegativeTime,
    #[error("its outputs differ from those of the first call")]
    OutputsDiffer,
    #[error("it answered `done`")]
    TookUnknownOp,
    #[error("it had to be killed")]
    NoExit,
}

impl From<Violation> for CallError {
    fn from(violation: Violation) -> Self {
        Self::new(CallErrorKind::Error, violation.to_string())
    }
}

pub fn call(
    backend: &mut Backend,
    case: &Case,
    variation: Variation,
) -> Result<Results, CallError> {
    let outputs = case.outputs.as_deref().unwrap_or_default();
    let mut padding = 0;
    let mut timing = None;
    let mut upstream_grads = Vec::new();
    match variation {
        Variation::Plain => {}
        Variation::Padded(bytes) => padding = bytes,
        Variation::Timed(asked) => timing = Some(asked),
        Variation::WithGradients => {
            upstream_grads = case.upstream_grads(outputs).unwrap_or_default();
        }
    }

    let filler = Tensor::zeros(DType::U8, &[padding]);
    let mut job = Job {
        steps: &case.steps,
        purpose: Purpose::Judge { timing },
        ..Job::default()
    };
    job.inputs.insert("<filler>", JobInput::Tensor(&filler));
    let upstream_inputs = upstream_grads.iter().map(|grad| (&grad.name, &grad.input));
    for (name, input) in case.inputs.iter().chain(upstream_inputs) {
        let source = JobInput::Generated(input, &[]);
        job.inputs.insert(name, source);
    }
    if !upstream_grads.is_empty() {
        job.wrt = case.wrt();
    }
    if backend.ready()?.buffers {
        job.shapes = outputs.iter().map(|output| Some(shaped(output))).collect();
    }

    let answer = backend.call(&job)?;
    check_answer(&answer, case, job.wrt.len())?;
    let gradients = (0..answer.done.grads.len()).map(|index| answer.grad(index));
    Ok(Results {
        outputs: answer
            .outputs()
            .into_iter()
            .map(|view| Some(view?.bytes.to_vec()))
            .collect(),
        gradients: gradients.map(|view| Some(view?.bytes.to_vec())).collect(),
    })
}

fn shaped(output: &Output) -> Shaped {
    Shaped {
        name: output.name.clone(),
        dtype: output.dtype.name().into(),
        shape: output.shape.clone(),
    }
}

fn check_answer(answer: &Answer, case: &Case, gradients_asked: usize) -> Result<(), Violation> {
    let done = &answer.done;
    if !done.forward_only && done.grads.len() != gradients_asked {
        return Err(Violation::GradientCount);
    }
    let shapes = answer.outputs().into_iter().map(|view| Some(view?.shape));
    let expected = case.outputs.iter().flatten();
    if shapes.ne(expected.map(|output| Some(&output.shape[..]))) {
        return Err(Violation::Shapes);
    }
    for name in answer.placed.keys() {
        if answer.changed(name) && !case.updated().contains(&name.as_str()) {
            return Err(Violation::ChangedInputs);
        }
    }
    let are_times_valid = done.forward_ms >= 0.0 && done.backward_ms.is_none_or(|ms| ms >= 0.0);
    if !are_times_valid {
        return Err(Violation::NegativeTime);
    }
    Ok(())
}
