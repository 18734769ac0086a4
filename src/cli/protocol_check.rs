//! `opcheck doctor -b`: holds a worker to the protocol. Whether its values are right is for `run`.

use std::time::Duration;

use super::args::EnvArgs;
use super::environment::Environment;
use super::error::CliError;
use crate::backend::{Backend, Job, JobInput, Purpose};
use crate::case::{Address, Case, Launcher};
use crate::ops::{self, Call, Output};
use crate::outcome::Exit;
use crate::probe::{Domain, Picks};
use crate::protocol::{CallError, CallErrorKind, Shaped, Timing};
use crate::report::text::{indented, print, wrapped};
use crate::tensor::{DType, Tensor};

const TIMEOUT: Duration = Duration::from_secs(30);

/// What a call gave: its outputs and then its gradients, in bytes.
type Results = Vec<Option<Vec<u8>>>;

/// How a call departs from the plain one.
#[derive(Default, Clone, Copy)]
struct Twist {
    /// The bytes that lie in the inputs file ahead of the tensors.
    ahead: usize,
    timing: Option<Timing>,
    gradients: bool,
}

fn complaint(message: &str) -> CallError {
    CallError::new(CallErrorKind::Error, message)
}

fn call(backend: &mut Backend, case: &Case, twist: Twist) -> Result<Results, CallError> {
    let outputs = case.outputs.as_deref().unwrap_or_default();
    let upstream_grads = if twist.gradients {
        case.upstream_grads(outputs).unwrap_or_default()
    } else {
        Vec::new()
    };
    let filler = Tensor::zeros(DType::U8, &[twist.ahead]);
    let inputs = case
        .inputs
        .iter()
        .chain(upstream_grads.iter().map(|flow| (&flow.name, &flow.input)));
    let inputs = inputs.map(|(name, own)| {
        (
            name.as_str(),
            JobInput::Source(&own.source, &own.layout, &[]),
        )
    });
    let shaped = |own: &Output| {
        Some(Shaped {
            name: own.name.clone(),
            dtype: own.dtype.name().into(),
            shape: own.shape.clone(),
        })
    };
    let job = Job {
        steps: &case.steps,
        inputs: [("<filler>", JobInput::Tensor(&filler))]
            .into_iter()
            .chain(inputs)
            .collect(),
        wrt: if upstream_grads.is_empty() {
            &[]
        } else {
            case.wrt()
        },
        shapes: if backend.ready()?.buffers {
            outputs.iter().map(shaped).collect()
        } else {
            Vec::new()
        },
        purpose: Purpose::Judge {
            timing: twist.timing,
        },
        ..Job::default()
    };
    let answer = backend.call(&job)?;
    let done = &answer.done;
    if !done.forward_only && done.grads.len() != job.wrt.len() {
        return Err(complaint(
            "`grads` does not have one value for each name in `wrt`",
        ));
    }
    if answer
        .outputs()
        .iter()
        .map(|view| view.map(|own| own.shape))
        .ne(outputs.iter().map(|own| Some(&own.shape[..])))
    {
        return Err(complaint("its outputs do not have the op's shapes"));
    }
    if answer
        .placed
        .keys()
        .any(|name| answer.changed(name) && !case.updated().contains(&name.as_str()))
    {
        return Err(complaint("it changed the inputs file"));
    }
    if ![done.forward_ms]
        .into_iter()
        .chain(done.backward_ms)
        .all(|ms| ms >= 0.0)
    {
        return Err(complaint("a time is negative"));
    }
    let views = answer
        .outputs()
        .into_iter()
        .chain((0..done.grads.len()).map(|index| answer.grad(index)));
    Ok(views
        .map(|view| view.map(|own| own.bytes.to_vec()))
        .collect())
}

/// The plainest case of the first op that the worker takes.
fn subject(backend: &mut Backend) -> Result<Option<(Case, Results)>, CallError> {
    let named = backend
        .address
        .functions()
        .and_then(|own| own.function.clone());
    let first = named
        .iter()
        .map(String::as_str)
        .chain(["relu"])
        .filter_map(ops::find);
    let mut refusal = None;
    for op in first.chain(ops::all()) {
        let Some(drawn) = Domain::of(op, vec![DType::F32]).pick(&Picks::new(), 0) else {
            continue;
        };
        match call(backend, &drawn.case, Twist::default()) {
            Ok(results) => return Ok(Some((drawn.case, results))),
            Err(fault) if fault.kind == CallErrorKind::Unsupported => {}
            // One function gets every op, and rightly fails on all but its own.
            Err(fault) if fault.kind == CallErrorKind::Error && named.is_some() => {
                refusal = refusal.or(Some(fault))
            }
            Err(fault) => return Err(fault),
        }
    }
    refusal.map_or(Ok(None), Err)
}

#[derive(Default)]
struct Findings(Exit);

impl Findings {
    fn note<T>(&mut self, what: &str, result: Result<T, CallError>) -> Result<Option<T>, String> {
        let fault = result.as_ref().err();
        let why = fault.map_or(String::new(), |own| {
            wrapped(8, &own.message) + &indented(8, &own.detail)
        });
        print(&format!(
            "{:6}{what}\n{why}",
            if fault.is_some() { "FAIL" } else { "ok" }
        ))?;
        self.0 = if fault.is_some() {
            Exit::Failure
        } else {
            self.0
        };
        Ok(result.ok())
    }
}

pub fn check(name: &str, place: &EnvArgs) -> Result<Exit, CliError> {
    let setting = Environment::for_job(place, TIMEOUT, 1)?;
    let (mut backend, mut findings) = (setting.candidate(Some(name))?.backend, Findings::default());
    let ready = backend.ready()?.clone();
    let abilities = [ready.gradients.then(|| "gradients".into())]
        .into_iter()
        .flatten();
    let abilities: String = abilities
        .chain(ready.layouts)
        .chain(ready.notes)
        .map(|own| format!(", {own}"))
        .collect();
    findings.note(
        &format!(
            "answers `hello`: {} {} on {}{abilities}",
            ready.framework, ready.version, ready.device
        ),
        Ok(()),
    )?;

    let (case, plain) = match subject(&mut backend) {
        Ok(Some(found)) => found,
        Ok(None) => {
            return Err(
                "it takes no op of the catalog in float32, so its calls were not checked"
                    .to_owned()
                    .into(),
            );
        }
        Err(fault) => {
            return Ok(findings
                .note::<()>("answers a call", Err(fault))
                .map(|_| findings.0)?);
        }
    };
    findings.note(&format!("answers a call of {}", case.call().name), Ok(()))?;
    // Gives the gradients, which follow the outputs.
    let same = |backend: &mut Backend, twist| {
        let results = call(backend, &case, twist)?;
        let gradients = results.strip_prefix(&plain[..]).map(<[_]>::to_vec);
        gradients.ok_or_else(|| complaint("its outputs differ from those of the first call"))
    };
    findings.note(
        "writes its outputs anew for each call",
        same(&mut backend, Twist::default()),
    )?;
    findings.note(
        "follows the inputs file as it grows",
        same(
            &mut backend,
            Twist {
                ahead: 5 << 20,
                ..Twist::default()
            },
        ),
    )?;
    let timing = Some(Timing { warmup: 1, runs: 2 });
    findings.note(
        "takes `timing`",
        same(
            &mut backend,
            Twist {
                timing,
                ..Twist::default()
            },
        ),
    )?;
    if ready.gradients {
        match same(
            &mut backend,
            Twist {
                gradients: true,
                ..Twist::default()
            },
        ) {
            Ok(gradients) if gradients.iter().all(Option::is_none) => print(&format!(
                "no    gives gradients of {}, so `wrt` was not checked\n",
                case.call().name
            ))?,
            result => findings
                .note("gives the gradients that `wrt` names", result)
                .map(drop)?,
        }
    }
    if backend
        .address
        .functions()
        .is_none_or(|own| own.function.is_none())
    {
        let mut stranger = case.clone();
        stranger.steps[0] = Call {
            name: "no_such_op".into(),
            ..case.call().clone()
        };
        let refused = match call(&mut backend, &stranger, Twist::default()) {
            Err(fault) if fault.kind == CallErrorKind::Unsupported => {
                same(&mut backend, Twist::default())
            }
            other => other.and(Err(complaint("it answered `done`"))),
        };
        findings.note(
            "answers `unsupported` to an op that it lacks, and goes on",
            refused,
        )?;
    }
    let exits = backend.ready().is_ok() && backend.hang_up();
    findings.note(
        "exits when its stdin closes",
        exits
            .then_some(())
            .ok_or_else(|| complaint("it had to be killed")),
    )?;
    backend.from_the_future = true;
    findings.note(
        "ignores fields that it does not know",
        same(&mut backend, Twist::default()),
    )?;

    if backend.address.launcher.is_none() {
        let mut apart = setting.backend(Address {
            launcher: Some(Launcher::default()),
            ..backend.address.clone()
        });
        match same(&mut apart, Twist::default()) {
            Ok(_) => findings
                .note("takes tensors on the pipe, as under a launcher", Ok(()))
                .map(drop)?,
            Err(fault) => print(&format!(
                "no    takes tensors on the pipe, which only a launcher needs\n{}",
                wrapped(8, &fault.message)
            ))?,
        }
    }
    Ok(findings.0)
}
