//! Writes a failing case as a Python script that needs only numpy and the kernel's framework.
//!
//! It exits with an error while the fault is there. Where it can, it has PyTorch compute the
//! truth in float64, so that it convinces someone who has never heard of opcheck.

use std::path::{Path, PathBuf};

use super::calls::chain;
use super::{INLINE, comment, listed, literals, save, string};
use crate::backend::{Backend, Installed, Job, JobInput, Purpose};
use crate::case::{Address, Case, Framework, Input, Kernels, UpstreamGrad};
use crate::check::Options;
use crate::golden::{Attempt, Golden, Goldens};
use crate::judge::{Defect, TensorStatus, Verdict};
use crate::outcome::Outcome;
use crate::tensor::npy::holding as in_numpy;
use crate::tensor::{Layout, View};

/// tinygrad's CPU device compiles with `clang`, which may go by a versioned name alone.
const CLANG: &str = "\nos.environ.setdefault(\"CC\", shutil.which(\"clang-19\") or \"clang\")\n";

const TORCH: &str = "
def tensor(name, dtype, strides=None, truth=False):
    plain = torch.tensor(data[name]).to(dtype)
    if truth:
        return plain.double() if plain.is_floating_point() else plain
    if strides is None or plain.numel() == 0:
        return plain.to(DEVICE)
    span = 1 + sum((size - 1) * stride for size, stride in zip(plain.shape, strides))
    storage = torch.zeros(span, dtype=dtype)
    storage[torch.arange(span).as_strided(plain.shape, strides)] = plain
    return storage.to(DEVICE).as_strided(plain.shape, strides)
";

/// `None` for a kernel that no Python script can call.
pub fn script(
    folder: &Path,
    case: &Case,
    outcome: &Outcome,
    backend: &mut Backend,
    goldens: &mut Goldens,
    installed: &Installed,
    options: Options,
) -> Result<Option<PathBuf>, String> {
    if !backend.address.has_scripts() || case.custom.raises.is_some() {
        return Ok(None);
    }
    let forward = !outcome.tensors.is_empty()
        && outcome.tensors.iter().all(|tensor| {
            !tensor.name.starts_with("grad.") && !tensor.name.starts_with("after.upstream")
        });
    let gradients =
        !forward && !options.forward_only && backend.ready().is_ok_and(|ready| ready.gradients);
    let case = &Case {
        grad: case.grad.clone().filter(|_| gradients),
        ..case.clone()
    };
    let golden = goldens
        .obtain(case, installed)
        .map_err(|fault| fault.message)?
        .golden;
    let case = &*golden.prepared(case);
    let has_torch = backend.python().is_none_or(|python| {
        installed
            .version(&Address {
                python: Some(python.clone()),
                ..Address::of(Framework::Torch)
            })
            .is_some()
    });
    let by_torch = has_torch
        && goldens.references.address(case).identity() == "torch"
        && case.custom.outputs.iter().all(|own| own.values.is_none())
        && !case.terms.drops_nan;
    let attempt = Attempt::new(case, &golden, true);
    let mut script = Script {
        folder,
        case,
        outcome,
        golden: &golden,
        attempt,
        by_torch,
        address: backend.address.clone(),
    };
    let text = script.text(backend)?;
    super::write(folder, &outcome.id, "py", &text).map(Some)
}

struct Script<'a> {
    folder: &'a Path,
    case: &'a Case,
    outcome: &'a Outcome,
    golden: &'a Golden,
    attempt: Attempt<'a>,
    /// Whether the script computes the truth itself, rather than holding the golden's.
    by_torch: bool,
    address: Address,
}

impl Script<'_> {
    fn failed(&self) -> impl Iterator<Item = &Verdict> {
        self.outcome
            .tensors
            .iter()
            .filter(|tensor| tensor.status == TensorStatus::Fail)
    }

    fn text(&mut self, backend: &mut Backend) -> Result<String, String> {
        let ready = backend.ready().map_err(|fault| fault.message)?.clone();
        let what = self.failed().map(|tensor| {
            format!(
                "{}: {}",
                tensor.name,
                tensor.message.as_deref().unwrap_or_default()
            )
        });
        let what: Vec<_> = what
            .chain(self.outcome.message.clone())
            .chain(self.outcome.trigger.iter().map(|t| format!("It {t}")))
            .collect();
        let (op, name) = (&self.case.call().name, &self.address.label);
        let mut text = comment(&format!(
            "{op} on {name} ({} {}, {}). {}.",
            ready.framework,
            ready.version,
            ready.device,
            what.join(". ")
        ));
        let is_torch = self.address.package() == "torch";
        let body = [
            self.data()?,
            if is_torch || self.by_torch {
                self.in_torch()
            } else {
                String::new()
            },
        ];
        let body = body.concat() + &self.elsewhere(backend)? + &self.checks()?;

        let imports = [
            ("import importlib\n", "importlib."),
            ("import os\n", "Tensor("),
            ("import runpy\n", "runpy."),
            ("import shutil\n", "Tensor("),
            ("import sys\n", "sys."),
            ("from math import inf, nan\n", ""),
            ("from pathlib import Path\n", "Path("),
            ("\nimport numpy as np\n", ""),
            ("import torch\n", "torch."),
            ("import torch.nn.functional as F\n", "F."),
            ("import torchvision\n", "torchvision."),
            ("from tinygrad import Tensor, dtypes\n", "Tensor("),
            (CLANG, "Tensor("),
        ];
        let body = self.kernel() + &body;
        text.extend(
            imports
                .iter()
                .filter(|import| body.contains(import.1))
                .map(|import| import.0),
        );
        Ok(text + "\n" + &body)
    }

    /// Loads the user's function.
    fn kernel(&self) -> String {
        let device = string(self.address.device.as_deref().unwrap_or("cpu"));
        let mut text = if self.address.package() == "torch" || self.by_torch {
            format!("DEVICE = {device}\n")
        } else {
            String::new()
        };
        if let Some(kernels) = self.address.functions() {
            text += &load("kernel", kernels, &self.case.call().name);
        }
        text.extend(
            self.address
                .context
                .iter()
                .map(|context| load("context", context, "")),
        );
        text
    }

    fn array(&self, name: &str, view: View) -> Result<String, String> {
        Ok(match view.len() > INLINE {
            true => format!(
                "np.load(Path(__file__).with_name({}))",
                string(&save(self.folder, &self.outcome.id, name, view)?)
            ),
            false => format!(
                "np.array({}, \"{}\").reshape({:?})",
                listed(&literals(view), 4),
                in_numpy(view.dtype),
                view.shape
            ),
        })
    }

    fn tensors(&self) -> impl Iterator<Item = (String, &Input)> {
        let inputs = self
            .case
            .inputs
            .iter()
            .map(|(name, input)| (name.clone(), input));
        inputs.chain(
            self.attempt
                .upstream_grads
                .iter()
                .map(|flow| (flow.label(), &flow.input)),
        )
    }

    fn data(&self) -> Result<String, String> {
        let mut text = "data = {\n".to_owned();
        let inputs = self
            .case
            .inputs
            .iter()
            .map(|(name, own)| (name.clone(), own.source.tensor()));
        let upstream_grads = self
            .attempt
            .upstream_grads
            .iter()
            .map(|own| (own.label(), self.attempt.upstream(own)));
        for (name, tensor) in inputs.chain(upstream_grads) {
            text += &format!(
                "    {}: {},\n",
                string(&name),
                self.array(&name, tensor.view())?
            );
        }
        Ok(text + "}\n\n")
    }

    /// The body of a function that calls the op and gathers its results by name.
    fn gather(&self, call: &str, gradients: &str) -> String {
        let outputs: Vec<_> = match &self.case.custom.outputs[..] {
            [] => self
                .golden
                .outputs()
                .iter()
                .map(|own| string(&own.name))
                .collect(),
            declared => declared.iter().map(|own| string(&own.name)).collect(),
        };
        let mut text = format!("    y = {call}\n    names = [{}]\n", outputs.join(", "));
        if !self.case.custom.outputs.is_empty() {
            text += "    y = [y.get(name) for name in names] if isinstance(y, dict) else y\n";
        }
        text += "    y = y if isinstance(y, (tuple, list)) else [y]\n";
        text += "    results = dict(zip(names, y))\n";
        if !self.attempt.upstream_grads.is_empty() {
            let pair =
                |own: &UpstreamGrad| format!("(y[{}], t[{}])", own.position, string(&own.label()));
            let pairs: Vec<_> = self.attempt.upstream_grads.iter().map(pair).collect();
            text += &format!("    ys, gs = zip({})\n", pairs.join(", "));
            text += "    if all(y.shape == g.shape for y, g in zip(ys, gs)):\n";
            text += &format!("        grads = {gradients}\n");
            text +=
                "        results |= {f\"grad.{name}\": grad for name, grad in zip(wrt, grads)}\n";
        }
        text + "    return results | {f\"after.{name}\": value for name, value in t.items()}\n\n"
    }

    fn wrt(&self) -> String {
        let names = self.attempt.wrt().iter().map(|name| string(name));
        format!("    wrt = [{}]\n", names.collect::<Vec<_>>().join(", "))
    }

    fn in_torch(&self) -> String {
        let mut text = format!("{TORCH}\n\ndef in_torch(truth):\n    t = {{\n");
        for (name, Input { source, layout }) in self.tensors() {
            let strides = layout
                .strides(&source.shape)
                .map_or("None".into(), |strides| format!("{strides:?}"));
            text += &format!(
                "        {0}: tensor({0}, torch.{1}, {strides}, truth),\n",
                string(&name),
                source.dtype
            );
        }
        text += &format!(
            "    }}\n{}    leaves = [t[name].requires_grad_() for name in wrt]\n",
            self.wrt()
        );
        if !self.case.custom.mutations.is_empty() {
            text +=
                "    t |= {name: t[name].clone() for name in wrt}  # A leaf cannot be changed.\n";
        }
        let own = chain(
            self.case,
            self.address.package(),
            self.address.kernels.is_some() && self.address.package() == "torch",
            false,
        );
        let call = match chain(self.case, self.address.package(), false, true) {
            truth if self.by_torch && truth != own => format!("{truth} if truth else {own}"),
            _ => own,
        };
        text + &self.gather(
            &call,
            "torch.autograd.grad(ys, leaves, gs, allow_unused=True)",
        )
    }

    /// The candidate, where it is not PyTorch.
    fn elsewhere(&self, backend: &mut Backend) -> Result<String, String> {
        let (case, framework) = (self.case, self.address.package());
        let mut text = "\ndef candidate():\n    t = {\n".to_owned();
        for (name, Input { source, layout }) in self.tensors() {
            let (name, dtype) = (string(&name), source.dtype);
            text += &match (framework, layout.strides(&source.shape)) {
                ("tinygrad", _) => {
                    let device = self
                        .address
                        .device
                        .as_ref()
                        .map_or(String::new(), |device| {
                            format!(", device={}", string(device))
                        });
                    format!(
                        "        {name}: Tensor(data[{name}].astype(\"{}\"){device}).cast(dtypes.{dtype}).realize(),\n",
                        in_numpy(dtype)
                    )
                }
                (_, Some(strides)) => {
                    format!("        {name}: strided(data[{name}], {strides:?}),\n")
                }
                _ => format!("        {name}: data[{name}].copy(),\n"),
            };
        }
        text += &format!("    }}\n{}", self.wrt());
        let call = match (framework, self.address.functions()) {
            ("torch", _) => return Ok(String::new()),
            (_, Some(_)) if case.steps.len() == 1 || case.terms.fused => {
                chain(self.case, self.address.package(), true, false)
            }
            (_, Some(_)) => {
                return Err(format!(
                    "no script for {}: only `torch` can apply `then` outside opcheck",
                    case.id
                ));
            }
            (_, None) => {
                let feeds = case.inputs.iter().map(|(name, input)| {
                    (
                        name.as_str(),
                        JobInput::Source(&input.source, &Layout::Contiguous, &[]),
                    )
                });
                let (steps, feeds) = (&case.steps[..], feeds.collect());
                let job = Job {
                    steps,
                    inputs: feeds,
                    purpose: Purpose::Spell,
                    ..Job::default()
                };
                let done = backend.call(&job).map_err(|fault| fault.message)?.done;
                text.insert_str(0, &done.prelude);
                done.source
                    .filter(|source| !source.is_empty())
                    .ok_or(format!(
                        "no script for {}: {framework} cannot spell its call",
                        case.id
                    ))?
            }
        };
        let gradients = match self.attempt.upstream_grads.len() {
            1 => "ys[0].gradient(*(t[name] for name in wrt), gradient=gs[0])",
            _ => "sum((y * g).sum() for y, g in zip(ys, gs)).gradient(*(t[name] for name in wrt))",
        };
        text += &self.gather(&call, gradients);
        let helper = "
def strided(array, strides):
    storage = np.zeros(1 + np.dot(array.shape, strides), array.dtype)
    view = np.lib.stride_tricks.as_strided(storage, array.shape, np.multiply(strides, array.itemsize))
    view[...] = array
    return view

";
        Ok(if text.contains("strided(") {
            format!("{helper}{text}")
        } else {
            text
        })
    }

    fn checks(&self) -> Result<String, String> {
        let (run, plain) = match self.address.package() {
            "torch" => (
                "in_torch(truth=False)",
                "{}.detach().cpu().double().numpy()",
            ),
            "tinygrad" => (
                "candidate()",
                "{}.realize().cast(dtypes.float64 if {}.dtype.itemsize > 4 else dtypes.float32).numpy()",
            ),
            _ => ("candidate()", "np.asarray({}, \"float64\")"),
        };
        let within = self
            .address
            .context
            .as_ref()
            .map(|_| "    with context():\n    ");
        let mut text = format!("{}    results = {run}\n", within.unwrap_or_default());
        if self.failed().next().is_none() {
            text += &format!(
                "    for got in results.values():\n        {}\n",
                plain.replace("{}", "got")
            );
        }
        for tensor in self.failed() {
            let name = string(&tensor.name);
            let Some(expected) = self
                .golden
                .tensors()
                .find(|expected| *expected.name == tensor.name)
            else {
                text += &match tensor.name.strip_prefix("after.") {
                    Some(input) => format!(
                        "    got = {}\n    assert np.array_equal(got, data[{}], equal_nan=True), \"an input was changed\"\n",
                        plain.replace("{}", &format!("results[{name}]")),
                        string(input)
                    ),
                    None => format!(
                        "    sys.exit({})\n",
                        string(tensor.message.as_deref().unwrap_or_default())
                    ),
                };
                continue;
            };
            text += &format!("    got = results.get({name})\n");
            let shape = expected.values.shape;
            text += &match tensor.defect {
                Some(Defect::Missing) => format!(
                    "    assert got is not None, {}\n",
                    string(&format!("{} is missing", tensor.name))
                ),
                Some(Defect::Shape) => format!(
                    "    assert list(got.shape) == {shape:?}, f\"the shape is {{list(got.shape)}}, not {shape:?}\"\n"
                ),
                Some(Defect::DType) => {
                    let same = if self.address.package() == "tinygrad" {
                        "got.dtype == dtypes.{}"
                    } else {
                        "str(got.dtype).split(\".\")[-1] == \"{}\""
                    };
                    format!(
                        "    assert {}, f\"the dtype is {{got.dtype}}, not {}\"\n",
                        same.replace("{}", expected.dtype.name()),
                        expected.dtype
                    )
                }
                _ => {
                    let want = match self.by_torch {
                        true => format!("in_torch(truth=True)[{name}].detach().double().numpy()"),
                        false => {
                            self.array(&format!("expected.{}", tensor.name), expected.values)?
                        }
                    };
                    format!(
                        "    got = {}\n    want = {want}\n{}",
                        plain.replace("{}", "got"),
                        comparison(tensor)
                    )
                }
            };
        }
        let runs = self.outcome.repeat.map_or(1, |repeat| repeat.runs);
        Ok(match runs {
            1 => format!(
                "\n{}print(\"the fault does not show\")\n",
                textwrap::dedent(&text)
            ),
            _ => format!("\nfor _ in range({runs}):\n{text}print(\"the fault does not show\")\n"),
        })
    }
}

/// The lines that give `name` a function of the user's.
fn load(name: &str, kernels: &Kernels, op: &str) -> String {
    let function = string(kernels.function.as_deref().unwrap_or(op));
    let found = match &kernels.file {
        Some(file) if file.extension().is_some_and(|end| end == "py") => {
            format!(
                "runpy.run_path({})[{function}]",
                string(&file.to_string_lossy())
            )
        }
        file => {
            let stem = file
                .as_ref()
                .and_then(|file| file.file_name()?.to_str()?.split('.').next());
            format!(
                "getattr(importlib.import_module({}), {function})",
                string(stem.unwrap_or(&kernels.place))
            )
        }
    };
    format!(
        "sys.path.insert(0, {})\n{name} = {found}\n",
        string(&kernels.home().to_string_lossy())
    )
}

fn comparison(tensor: &Verdict) -> String {
    let name = &tensor.name;
    let Some(worst) = tensor.worst.first() else {
        let limit = tensor.rms.0 / tensor.share();
        let measure = match tensor.whole.is_some_and(|whole| whole.rms.0 > 1.0) {
            true => "np.sqrt(np.nanmean((got - want) ** 2))",
            false => "abs(np.nanmean((got - want) * np.sign(want))) * 2",
        };
        let limit = if measure.starts_with("abs") {
            tensor.rms.0
        } else {
            limit
        };
        return format!(
            "    error = {measure}\n    assert error <= {limit:.3e}, f\"{name} errs by {{error:.3g}} overall, more than rounding explains\"\n"
        );
    };
    let index: String = worst.index.iter().map(|at| format!("{at}, ")).collect();
    let index = format!(
        "({})",
        if worst.index.len() > 1 {
            index.trim_end_matches(", ")
        } else {
            index.trim_end()
        }
    );
    format!(
        "    got, want = got[{index}], want[{index}]\n    right = np.isclose(got, want, rtol=0, atol={:e}, equal_nan=True)\n    assert right, f\"{name}{:?} is {{got}}, and should be {{want}}\"\n",
        worst.tolerance.0 as f32, worst.index
    )
}
