//! Writes a failing case as a Python script that needs only numpy and the kernel's framework.
//!
//! The script exits with an error while the fault is there. Where it can, it has PyTorch compute
//! the truth in float64, so that it convinces someone who has never heard of opcheck.
//!
//! This file decides what goes into a script. The Python itself is in `templates/`.

use std::path::{Path, PathBuf};

use super::calls::{self, Expression, Module};
use super::context::{
    Array, Call, Check, FunctionSource, Imports, Library, Measure, NamedArray, Repeated, Script,
    Upstream, UserFunction,
};
use super::{ReproError, save_if_large, storages};
use crate::backend::{Backend, Installed, Job, JobInput, Purpose};
use crate::case::{Address, Case, Framework, Kernels, NanRule};
use crate::check::Options;
use crate::golden::{Attempt, Goldens};
use crate::judge::{Defect, TensorStatus, Verdict};
use crate::ops::bound::lean::Direction;
use crate::outcome::{Circumstance, Outcome};
use crate::spec::literal::{listed, literals};
use crate::tensor::{Role, TensorName, View, npy};

/// The elements of poison on each side of a storage, on the devices whose storages can have any.
const MARGIN: usize = 4096;

/// Returns the script's path, or `None` for a case or a kernel that no Python script can call.
pub fn script(
    folder: &Path,
    case: &Case,
    outcome: &Outcome,
    backend: &mut Backend,
    goldens: &mut Goldens,
    installed: &Installed,
    options: Options,
) -> Result<Option<PathBuf>, ReproError> {
    let is_beyond_scripts = case.is_problem() || case.custom.raises.is_some() || case.has_nibbles();
    if !backend.address.has_scripts() || is_beyond_scripts {
        return Ok(None);
    }
    let has_gradients = !options.forward_only && backend.ready()?.gradients;
    let needs_backward = may_have_run_backward(outcome) || case.calls.sequence().is_some();
    let mut case = case.clone();
    if !has_gradients || !needs_backward {
        case.grad = None;
    }
    let mut earlier = Vec::new();
    for case in &case.before {
        let golden = goldens.obtain(case, installed)?.golden;
        earlier.push((golden.prepared(case).into_owned(), golden));
    }
    let mut before = Vec::new();
    for (case, golden) in &earlier {
        before.push(Attempt::new(case, golden, has_gradients)?);
    }
    let golden = goldens.obtain(&case, installed)?.golden;
    let prepared = golden.prepared(&case);
    let case = &match &outcome.circumstance {
        None => prepared.into_owned(),
        Some(Circumstance::Aliased { buffer, input }) => prepared.aliased(buffer, input),
        Some(Circumstance::Batch { batched, .. }) => {
            let size = prepared.inputs[&batched[0]].source.shape[0];
            prepared.on_rows(batched, &Vec::from_iter(0..size))
        }
    };

    // Declared values and `nan: drop` make the golden differ from what PyTorch returns.
    let has_declared_values = case
        .custom
        .outputs
        .iter()
        .any(|output| output.values.is_some());
    let computes_truth = has_torch(backend, installed)
        && is_plain_torch(goldens.references.address(case))
        && !has_declared_values
        && case.terms.nan != NanRule::Drop;
    let builder = Builder {
        folder,
        case,
        outcome,
        attempt: Attempt::new(case, &golden, true)?.in_sequence(),
        address: backend.address.clone(),
        library: Library::of(backend.address.framework),
        computes_truth,
        imports: Imports::default(),
        prelude: String::new(),
    };
    let text = builder.build(&before, backend)?.render()?;
    super::write(folder, &outcome.id, "py", &text).map(Some)
}

/// A case that has no tensors crashed or raised, and may have done so in its backward pass.
fn may_have_run_backward(outcome: &Outcome) -> bool {
    let is_of_backward = |name: &TensorName| match name.role() {
        Role::Output => false,
        Role::Gradient => true,
        Role::After => name.subject().starts_with("upstream"),
    };
    let tensors = &outcome.tensors;
    tensors.is_empty() || tensors.iter().any(|tensor| is_of_backward(&tensor.name))
}

/// Whether the interpreter that will run the script has PyTorch.
fn has_torch(backend: &Backend, installed: &Installed) -> bool {
    let Some(python) = backend.python() else {
        return true;
    };
    let mut torch = Address::of(Framework::Torch);
    torch.python = Some(python.clone());
    installed.version(&torch).is_some()
}

/// Whether this is PyTorch with none of the user's code.
fn is_plain_torch(address: &Address) -> bool {
    address.identity() == Address::of(Framework::Torch).identity()
}

impl Library {
    fn of(framework: Framework) -> Self {
        match framework {
            Framework::Torch | Framework::TorchCompile | Framework::Libtorch => Self::Torch,
            Framework::Tinygrad => Self::Tinygrad,
            _ => Self::Numpy,
        }
    }
}

struct Builder<'a> {
    folder: &'a Path,
    case: &'a Case,
    outcome: &'a Outcome,
    attempt: Attempt<'a>,
    address: Address,
    library: Library,
    /// Whether the script computes the truth itself, rather than holding the golden's values.
    computes_truth: bool,
    /// What the parts that have been built so far need.
    imports: Imports,
    prelude: String,
}

impl<'a> Builder<'a> {
    fn build(mut self, before: &[Attempt], backend: &mut Backend) -> Result<Script, ReproError> {
        let heading = self.heading(backend)?;
        let functions = self.functions();
        let case = self.call(&self.attempt.clone(), "", backend)?;
        let mut earlier = Vec::new();
        for (index, attempt) in before.iter().enumerate() {
            earlier.push(self.call(attempt, &format!("before{index}."), backend)?);
        }
        let mut other_batch = None;
        if let Some(Circumstance::Batch { batched, rows }) = &self.outcome.circumstance {
            let other = self.case.on_rows(batched, rows);
            let attempt = Attempt::new(&other, self.attempt.golden, false)?;
            other_batch = Some(self.call(&attempt, "batch.", backend)?);
        }
        let truth = self
            .computes_truth
            .then(|| self.import_for(calls::truth(self.case)));
        let mut checks = Vec::new();
        for tensor in self.failed_tensors() {
            checks.push(self.check(tensor)?);
        }
        let device = self.address.device.clone();
        let named = device.as_deref().unwrap_or("cpu");
        let kind = named.split_once(':').map_or(named, |(kind, _)| kind);
        let has_margins = kind == "cpu" || kind == "cuda";
        Ok(Script {
            device_kind: kind.into(),
            env: self.address.env.clone().into_iter().collect(),
            heading,
            library: self.library,
            margin: if has_margins { MARGIN } else { 0 },
            device,
            functions,
            has_context: self.address.context.is_some(),
            case,
            before: earlier,
            other_batch,
            sequence: self.attempt.sequence,
            changes_inputs: !self.case.custom.mutations.is_empty(),
            outputs: self.output_names(),
            may_return_dict: !self.case.custom.outputs.is_empty(),
            truth,
            checks,
            runs: self.outcome.repeat.map_or(1, |repeat| repeat.runs),
            imports: self.imports,
            prelude: self.prelude,
        })
    }

    fn failed_tensors(&self) -> impl Iterator<Item = &'a Verdict> + use<'a> {
        let tensors = self.outcome.tensors.iter();
        tensors.filter(|tensor| tensor.status == TensorStatus::Fail)
    }

    fn heading(&self, backend: &mut Backend) -> Result<String, ReproError> {
        let mut sentences = Vec::new();
        for tensor in self.failed_tensors() {
            let message = tensor.message.as_deref().unwrap_or_default();
            sentences.push(format!("{}: {message}", tensor.name));
        }
        sentences.extend(self.outcome.message.clone());
        if let Some(trigger) = &self.outcome.trigger {
            sentences.push(format!("It fails {trigger}"));
        }
        let ready = backend.ready()?;
        Ok(format!(
            "{} on {} ({} {}, {}). {}.",
            self.case.call().name,
            self.address.label,
            ready.framework,
            ready.version,
            ready.device,
            sentences.join(". ")
        ))
    }

    /// The user's kernel and context manager, if there are any.
    fn functions(&mut self) -> Vec<UserFunction> {
        let mut functions = Vec::new();
        if let Some(kernels) = self.address.functions() {
            functions.push(user_function("kernel", kernels, &self.case.call().name));
        }
        if let Some(context) = &self.address.context {
            functions.push(user_function("context", context, ""));
        }
        for function in &functions {
            self.imports.sys = true;
            match function.source {
                FunctionSource::File { .. } => self.imports.runpy = true,
                FunctionSource::Module { .. } => self.imports.importlib = true,
            }
        }
        functions
    }

    /// The names of the files of its large arrays have `prefix` in them.
    fn call(
        &mut self,
        attempt: &Attempt,
        prefix: &str,
        backend: &mut Backend,
    ) -> Result<Call, ReproError> {
        let case = attempt.case;
        let mut call = Call {
            expression: self.expression(case, backend)?,
            storages: storages::of(attempt, self.library),
            wrt: attempt.wrt().to_vec(),
            ..Call::default()
        };
        for (name, input) in &case.inputs {
            if let Some(original) = case.sharing.same_as.get(name) {
                call.repeated.push(Repeated {
                    name: name.clone(),
                    original: original.clone(),
                });
            }
            let values = input.source.tensor();
            call.data.push(self.named(prefix, name, values.view())?);
        }
        for grad in &attempt.upstream_grads {
            let values = attempt.upstream(grad);
            call.data
                .push(self.named(prefix, &grad.label(), values.view())?);
            call.upstreams.push(Upstream {
                position: grad.position,
                name: grad.label(),
            });
        }
        if attempt.sequence.is_some() {
            for (array, (_, other)) in call.data.iter().zip(attempt.other_contents()) {
                let values = other.source.tensor();
                call.other_data
                    .push(self.named("other.", &array.name, values.view())?);
            }
        }
        Ok(call)
    }

    fn named(&mut self, prefix: &str, name: &str, view: View) -> Result<NamedArray, ReproError> {
        Ok(NamedArray {
            name: name.into(),
            values: self.array(&format!("{prefix}{name}"), view)?,
        })
    }

    /// A large array is saved beside the script, under a file name that has `name` in it.
    fn array(&mut self, name: &str, view: View) -> Result<Array, ReproError> {
        if let Some(file) = save_if_large(self.folder, &self.outcome.id, name, view)? {
            self.imports.pathlib = true;
            return Ok(Array::File { file });
        }
        Ok(Array::Inline {
            elements: listed(&literals(view), 4),
            dtype: npy::holding(view.dtype).name(),
            shape: format!("{:?}", view.shape),
        })
    }

    fn output_names(&self) -> Vec<String> {
        let declared = &self.case.custom.outputs;
        if declared.is_empty() {
            let outputs = self.attempt.golden.outputs();
            outputs.into_iter().map(|output| output.name).collect()
        } else {
            declared.iter().map(|output| output.name.clone()).collect()
        }
    }

    /// The expression's source, once the modules that it calls into are imported.
    fn import_for(&mut self, expression: Expression) -> String {
        self.imports.functional |= expression.modules.contains(&Module::Functional);
        self.imports.torchvision |= expression.modules.contains(&Module::Vision);
        expression.source
    }

    /// The candidate's call, as a Python expression.
    fn expression(&mut self, case: &Case, backend: &mut Backend) -> Result<String, ReproError> {
        let eager = self.eager_expression(case, backend)?;
        if self.address.framework == Framework::TorchCompile {
            return Ok(format!(
                "torch.compile(lambda: {eager}, fullgraph=True, dynamic=False)()"
            ));
        }
        Ok(eager)
    }

    fn eager_expression(
        &mut self,
        case: &Case,
        backend: &mut Backend,
    ) -> Result<String, ReproError> {
        let is_torch = self.library == Library::Torch;
        if self.address.functions().is_none() {
            if is_torch {
                return Ok(self.import_for(calls::by_torch(case)));
            }
            return self.spelled_by_worker(case, backend);
        }
        if !is_torch && case.steps.len() > 1 && !case.terms.fused {
            return Err(ReproError::ChainOutsideTorch {
                id: case.id.clone(),
            });
        }
        Ok(self.import_for(calls::by_user(case, self.address.framework)))
    }

    /// Asks the worker how its framework writes the case's call.
    fn spelled_by_worker(
        &mut self,
        case: &Case,
        backend: &mut Backend,
    ) -> Result<String, ReproError> {
        let inputs = case.inputs.iter();
        let inputs = inputs.map(|(name, input)| (name.as_str(), JobInput::Generated(input, &[])));
        let job = Job {
            steps: &case.steps,
            inputs: inputs.collect(),
            purpose: Purpose::Spell,
            ..Job::default()
        };
        let done = backend.call(&job)?.done;
        let call = done.source.unwrap_or_default();
        if call.is_empty() {
            return Err(ReproError::CannotSpell {
                id: case.id.clone(),
                framework: self.address.framework,
            });
        }
        // The prelude of `onnx@` loads the user's class, and leaves these imports to the script.
        if let Some(class) = &self.address.kernels {
            self.imports.sys = true;
            self.imports.runpy |= class.file.is_some();
            self.imports.importlib |= class.file.is_none();
        }
        // The first call to be spelled is the one that is checked.
        if self.prelude.is_empty() {
            self.prelude = done.prelude;
        }
        Ok(call)
    }

    /// The check that shows why a tensor failed.
    fn check(&mut self, verdict: &Verdict) -> Result<Check, ReproError> {
        let name = &verdict.name;
        let tensor = name.to_string();
        if verdict.defect == Some(Defect::Stray) {
            return Ok(Check::InBounds);
        }
        if let Some(Circumstance::Batch { rows, .. }) = &self.outcome.circumstance {
            let rows = rows.len();
            return Ok(Check::Batch { tensor, rows });
        }
        let golden = self.attempt.golden;
        let Some(expected) = golden.tensors().find(|expected| expected.name == name) else {
            if name.role() == Role::After {
                let input = name.subject().into();
                return Ok(Check::Unchanged { tensor, input });
            }
            self.imports.sys = true;
            let message = verdict.message.clone().unwrap_or_default();
            return Ok(Check::Exit { message });
        };
        Ok(match verdict.defect {
            Some(Defect::Missing) => Check::Present { tensor },
            Some(Defect::Shape) => Check::Shape {
                tensor,
                shape: format!("{:?}", expected.values.shape),
            },
            Some(Defect::DType) => Check::Dtype {
                tensor,
                dtype: expected.dtype.name(),
            },
            _ => {
                let expected = if self.computes_truth {
                    None
                } else {
                    Some(self.array(&format!("expected.{name}"), expected.values)?)
                };
                Check::Values {
                    tensor,
                    expected,
                    measure: measure(verdict),
                }
            }
        })
    }
}

/// `default_name` is the function's name if the address gives none.
fn user_function(variable: &'static str, kernels: &Kernels, default_name: &str) -> UserFunction {
    let source = match &kernels.file {
        Some(file) if file.extension().is_some_and(|end| end == "py") => FunctionSource::File {
            path: file.to_string_lossy().into(),
        },
        file => {
            // A compiled extension is imported by the first part of its file's name.
            let file_name = file.as_ref().and_then(|file| file.file_name()?.to_str());
            let stem = file_name.and_then(|name| name.split('.').next());
            FunctionSource::Module {
                module: stem.unwrap_or(&kernels.place).into(),
            }
        }
    };
    UserFunction {
        variable,
        name: kernels.function.as_deref().unwrap_or(default_name).into(),
        source,
        folder: kernels.home().to_string_lossy().into(),
    }
}

/// The worst element, if one is out of tolerance. Otherwise the tensor failed as a whole.
fn measure(verdict: &Verdict) -> Measure {
    if let Some(worst) = verdict.worst.first() {
        let index: Vec<_> = worst.index.iter().map(usize::to_string).collect();
        return Measure::Element {
            index_tuple: calls::tuple(&index),
            index_list: format!("{:?}", worst.index),
            tolerance: format!("{:e}", worst.tolerance.0 as f32),
            is_whole: verdict.dtype.ends_with("int64"),
        };
    }
    if let Some(leaning) = &verdict.leaning {
        return Measure::Lean {
            index: leaning.index.clone().unwrap_or_default(),
            is_factor: leaning.direction == Direction::Factor,
            limit: format!("{:.3e}", leaning.error.abs() / 2.0),
        };
    }
    let rms = verdict.rms.0;
    if verdict.whole.is_some_and(|whole| whole.rms.0 > 1.0) {
        Measure::Rms {
            limit: format!("{:.3e}", rms / verdict.share()),
        }
    } else {
        Measure::Bias {
            limit: format!("{rms:.3e}"),
        }
    }
}
