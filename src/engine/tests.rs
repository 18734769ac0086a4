//! The rules for statuses, on fake backends.

use std::cell::RefCell;
use std::fs;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::*;
use crate::backend::Installed;
use crate::backend::fake::{self, FakeCall, FakeResults};
use crate::check::{Checker, Options};
use crate::golden::Goldens;
use crate::outcome::{Denial, Exit};
use crate::protocol::CallErrorKind;
use crate::spec::Loaded;
use crate::tensor::Tensor;

type Kernel = Arc<dyn Fn(&mut FakeCall) -> Result<FakeResults, CallError> + Send + Sync>;

/// Its cases are `neg/a`, `neg/b` and `neg/c`, with inputs of 2, 3 and 4 elements.
const SPEC: &str = "
op: neg
cases:
  - {name: a, inputs: {input: {shape: [2]}}}
  - {name: b, inputs: {input: {shape: [3]}}}
  - {name: c, inputs: {input: {shape: [4]}}}
";

fn scaled(tensor: &Tensor, factor: f64) -> Tensor {
    tensor.map(|_, x| factor * x).cast(tensor.dtype)
}

fn sound(call: &mut FakeCall) -> Result<FakeResults, CallError> {
    let mut results = FakeResults::default();
    results.outputs.push(scaled(&call.inputs["input"], -1.0));
    if let Some(upstream) = &call.upstream {
        results.grads.insert("input".into(), scaled(upstream, -1.0));
    }
    Ok(results)
}

/// A kernel that is sound but in the case `b`, where `spoil` gets the call and the right results.
fn spoilt_in_b(
    spoil: impl Fn(&mut FakeCall, &mut FakeResults) -> Result<(), CallError> + Send + Sync + 'static,
) -> Kernel {
    Arc::new(move |call| {
        let mut results = sound(call)?;
        if call.inputs["input"].len() == 3 {
            spoil(call, &mut results)?;
        }
        Ok(results)
    })
}

fn wrong_in_b() -> Kernel {
    spoilt_in_b(|_, results| {
        results.outputs[0] = scaled(&results.outputs[0], 1.01);
        Ok(())
    })
}

fn raising_in_b(kind: CallErrorKind) -> Kernel {
    spoilt_in_b(move |_, _| Err(CallError::new(kind, "no luck")))
}

/// Keeps each event as JSON.
struct Log(Rc<RefCell<Vec<Value>>>);

impl Reporter for Log {
    fn on_event(&mut self, event: &Event) -> Result<(), ReportError> {
        self.0.borrow_mut().push(serde_json::to_value(event)?);
        Ok(())
    }
}

struct Setup {
    spec: String,
    kernel: Kernel,
    reference: Kernel,
    gradients: bool,
    jobs: usize,
    options: Options,
    expectations: &'static str,
    denied: Vec<Denial>,
    gate: GateFiles,
}

struct Ran {
    exit: Exit,
    events: Vec<Value>,
}

impl Setup {
    fn of(kernel: Kernel) -> Self {
        Self {
            spec: SPEC.into(),
            kernel,
            reference: Arc::new(sound),
            gradients: true,
            jobs: 1,
            options: Options::default(),
            expectations: "[]",
            denied: Vec::new(),
            gate: GateFiles::default(),
        }
    }

    fn expecting(self, expectations: &'static str) -> Self {
        Self {
            expectations,
            ..self
        }
    }

    fn job(&self) -> JobContext {
        let kernel = Arc::clone(&self.kernel);
        let reference = Arc::clone(&self.reference);
        let backend = fake::backend("fake", self.gradients, move |call| kernel(call));
        let reference = fake::backend("truth", true, move |call| reference(call));
        JobContext {
            checker: Checker::new(Installed::new(None), Goldens::in_memory(reference)),
            candidates: vec![Candidate {
                backend,
                argument: None,
            }],
            dual: None,
        }
    }

    fn run(&self) -> Ran {
        let folder = TempDir::new().unwrap();
        let write = |name: &str, text: &str| {
            let path = folder.path().join(name);
            fs::write(&path, text).unwrap();
            path
        };
        let mut cases = Loaded::from_files(&[write("neg.yaml", &self.spec)]).cases;
        assert_eq!(cases.len(), 3);
        for case in &mut cases {
            case.origin = None;
        }
        let files = ExpectationFiles {
            read: vec![write("expect.yaml", self.expectations)],
            write: None,
        };
        let recording = RecorderOptions {
            denied: self.denied.clone(),
            gate: self.gate.clone(),
            ..RecorderOptions::since(Instant::now())
        };
        let events = Rc::default();
        let log = Box::new(Log(Rc::clone(&events)));
        let jobs = (0..self.jobs).map(|_| self.job()).collect();
        let mut engine = Engine::new(jobs, &files, recording, vec![log]).unwrap();
        let header = engine.header(&Vec::from_iter(&cases), false).unwrap();
        engine.start(header, Some(cases.len())).unwrap();
        engine.run(cases.into_iter().map(|case| CaseTask {
            case: Arc::new(case),
            options: self.options,
            on_failure: Arc::default(),
        }));
        let ended = engine.finish();
        assert!(ended.errors.is_empty());
        Ran {
            exit: ended.exit,
            events: events.take(),
        }
    }
}

impl Ran {
    fn run(&self) -> &Value {
        &self.events.last().unwrap()["run"]
    }

    fn outcomes(&self) -> &[Value] {
        self.run()["outcomes"].as_array().unwrap()
    }

    fn b(&self) -> &Value {
        &self.outcomes()[1]
    }

    /// The tensors of the case `b` that failed.
    fn failed_in_b(&self) -> Vec<&str> {
        let tensors = self.b()["tensors"].as_array().unwrap().iter();
        let failed = tensors.filter(|tensor| tensor["status"] == "fail");
        failed
            .map(|tensor| tensor["name"].as_str().unwrap())
            .collect()
    }

    #[track_caller]
    fn ends(self, statuses: [&str; 3], exit: Exit) -> Self {
        let found: Vec<_> = self
            .outcomes()
            .iter()
            .map(|outcome| outcome["status"].as_str().unwrap())
            .collect();
        assert_eq!(found, statuses, "{:#}", self.run());
        assert_eq!(self.exit, exit, "{:#}", self.run());
        self
    }
}

#[test]
fn events_come_in_the_order_of_the_cases_for_any_number_of_jobs() {
    for jobs in [1, 3] {
        let setup = Setup {
            jobs,
            ..Setup::of(wrong_in_b())
        };
        let ran = setup.run().ends(["pass", "fail", "pass"], Exit::Failure);
        let story: Vec<_> = ran
            .events
            .iter()
            .map(|event| json!([event["event"], event["id"], event["outcome"]["id"]]))
            .collect();
        let mut expected = vec![json!(["started", null, null])];
        for id in ["neg/a", "neg/b", "neg/c"] {
            expected.push(json!(["case_started", id, null]));
            expected.push(json!(["case_finished", null, id]));
        }
        expected.push(json!(["finished", null, null]));
        assert_eq!(story, expected);
    }
}

#[test]
fn any_one_tensor_fails_its_case() {
    let wrong_gradient = spoilt_in_b(|_, results| {
        results.grads["input"] = scaled(&results.grads["input"], 1.01);
        Ok(())
    });
    let no_gradient = spoilt_in_b(|_, results| {
        results.grads.clear();
        Ok(())
    });
    let extra_output = spoilt_in_b(|_, results| {
        results.outputs.push(results.outputs[0].clone());
        Ok(())
    });
    let changed_input = spoilt_in_b(|call, results| {
        call.inputs["input"] = results.outputs[0].clone();
        Ok(())
    });
    let kernels = [
        (wrong_in_b(), "output"),
        (wrong_gradient, "grad.input"),
        (no_gradient, "grad.input"),
        (extra_output, "output1"),
        (changed_input, "after.input"),
    ];
    for (kernel, tensor) in kernels {
        let ran = Setup::of(kernel)
            .run()
            .ends(["pass", "fail", "pass"], Exit::Failure);
        assert_eq!(ran.failed_in_b(), [tensor]);
    }
}

#[test]
fn each_way_of_not_answering_has_its_status_and_costs_one_case() {
    let kinds = [
        (CallErrorKind::Error, "error", Exit::Failure),
        (CallErrorKind::Crash, "crash", Exit::Failure),
        (CallErrorKind::Timeout, "timeout", Exit::Failure),
        (CallErrorKind::Unsupported, "unsupported", Exit::Trouble),
    ];
    for (kind, status, exit) in kinds {
        let ran = Setup::of(raising_in_b(kind))
            .run()
            .ends(["pass", status, "pass"], exit);
        assert_eq!(ran.b()["message"], "no luck");
    }
}

#[test]
fn a_broken_reference_leaves_the_case_unchecked() {
    let setup = Setup {
        reference: raising_in_b(CallErrorKind::Crash),
        ..Setup::of(Arc::new(sound))
    };
    let ran = setup
        .run()
        .ends(["pass", "unchecked", "pass"], Exit::Trouble);
    assert_eq!(ran.b()["message"], "the reference failed: no luck");
}

#[test]
fn a_halt_leaves_the_rest_unchecked_and_saves_no_baseline() {
    let folder = TempDir::new().unwrap();
    let baseline = folder.path().join("baseline.json");
    let mut setup = Setup::of(raising_in_b(CallErrorKind::Setup));
    setup.gate.save = Some(baseline.clone());
    setup
        .run()
        .ends(["pass", "unchecked", "unchecked"], Exit::Trouble);
    assert!(!baseline.exists());
}

#[test]
fn expectations_skip_excuse_and_notice_a_mended_case() {
    let xfail = "[{match: [/b], status: xfail, reason: known}]";
    let ran = Setup::of(wrong_in_b())
        .expecting(xfail)
        .run()
        .ends(["pass", "xfail", "pass"], Exit::Clean);
    assert_eq!(ran.b()["reason"], "known");
    Setup::of(Arc::new(sound))
        .expecting(xfail)
        .run()
        .ends(["pass", "xpass", "pass"], Exit::Failure);

    let never_called = spoilt_in_b(|_, _| panic!("a skipped case was run"));
    let skip = "[{match: [/b], status: skip, reason: slow}]";
    Setup::of(never_called)
        .expecting(skip)
        .run()
        .ends(["pass", "skip", "pass"], Exit::Clean);

    let loose = "[{match: [/b], tolerance: {rtol: 0.1}, reason: coarse}]";
    let ran = Setup::of(wrong_in_b())
        .expecting(loose)
        .run()
        .ends(["pass"; 3], Exit::Clean);
    assert_eq!(ran.b()["warnings"][0]["kind"], "tolerance");
}

#[test]
fn a_run_that_compares_nothing_is_not_clean() {
    let skip_all = "[{match: [neg], status: skip, reason: slow}]";
    let ran = Setup::of(Arc::new(sound))
        .expecting(skip_all)
        .run()
        .ends(["skip"; 3], Exit::Trouble);
    assert_eq!(
        ran.run()["summary"]["reasons"],
        json!(["nothing was compared"])
    );
}

#[test]
fn a_denial_makes_a_failure() {
    let setup = Setup {
        denied: vec![Denial::Unsupported],
        ..Setup::of(raising_in_b(CallErrorKind::Unsupported))
    };
    setup
        .run()
        .ends(["pass", "unsupported", "pass"], Exit::Failure);
}

#[test]
fn a_pass_without_gradients_says_so() {
    let setup = Setup {
        gradients: false,
        ..Setup::of(Arc::new(sound))
    };
    let ran = setup.run().ends(["pass"; 3], Exit::Clean);
    assert_eq!(ran.b()["warnings"][0]["kind"], "forward-only");
    assert_eq!(ran.b()["tensors"].as_array().unwrap().len(), 1);
}

#[test]
fn one_wrong_run_among_repeats_fails_the_case() {
    let calls = AtomicUsize::new(0);
    let mut setup = Setup::of(spoilt_in_b(move |_, results| {
        if calls.fetch_add(1, Ordering::Relaxed) == 1 {
            results.outputs[0] = scaled(&results.outputs[0], 1.01);
        }
        Ok(())
    }));
    setup.options.repeat = 3;
    let ran = setup.run().ends(["pass", "fail", "pass"], Exit::Failure);
    assert_eq!(
        ran.b()["repeat"],
        json!({"runs": 3, "failed": 1, "identical": false})
    );
    assert_eq!(ran.outcomes()[0]["repeat"]["identical"], true);
}

#[test]
fn raises_passes_only_the_error_that_it_names() {
    let expecting_error = |wanted: &str, kind| {
        Setup {
            spec: format!("{SPEC}raises: {wanted}"),
            ..Setup::of(raising_in_b(kind))
        }
        .run()
    };
    expecting_error("luck", CallErrorKind::Error).ends(["fail", "pass", "fail"], Exit::Failure);
    expecting_error("shape", CallErrorKind::Error).ends(["fail"; 3], Exit::Failure);
    expecting_error("luck", CallErrorKind::Crash).ends(["fail", "crash", "fail"], Exit::Failure);
}

#[test]
fn the_gate_fails_a_pass_whose_error_has_grown() {
    let folder = TempDir::new().unwrap();
    let baseline = folder.path().join("baseline.json");
    let with_gate = |kernel, gate| {
        Setup {
            spec: format!("{SPEC}tolerance: {{rtol: 0.1}}"),
            gate,
            ..Setup::of(kernel)
        }
        .run()
    };
    let against = |path: &Path| GateFiles {
        baseline: Some(path.into()),
        save: None,
    };
    let saving = GateFiles {
        baseline: None,
        save: Some(baseline.clone()),
    };
    with_gate(Arc::new(sound), saving).ends(["pass"; 3], Exit::Clean);
    with_gate(Arc::new(sound), against(&baseline)).ends(["pass"; 3], Exit::Clean);
    with_gate(wrong_in_b(), against(&baseline)).ends(["pass"; 3], Exit::Failure);
}
