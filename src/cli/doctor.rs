//! `opcheck doctor` and `opcheck setup`: what this machine has, and how to get the rest.

use super::args::EnvArgs;
use super::config;
use super::environment::Environment;
use super::error::CliError;
use crate::base::words::{bytes, count, list};
use crate::case::Framework;
use crate::golden::bucket::BucketError;
use crate::outcome::Exit;
use crate::report::text::{aligned, print};
use crate::setup::process;
use crate::setup::venv::Venv;

/// Each Python package, what it is for, and how to get it.
const PACKAGES: &[(&str, &str)] = &[
    (
        "torch",
        "for -b torch: `opcheck setup`, or pip install torch",
    ),
    ("numpy", "for every Python backend: pip install numpy"),
    (
        "torchvision",
        "for deform_conv2d on -b torch: pip install torchvision",
    ),
    ("triton", "for Triton kernels: pip install triton"),
    ("jax", "for -b jax: pip install jax"),
    (
        "tinygrad",
        "for -b tinygrad: pip install tinygrad, and clang for its CPU device",
    ),
    ("onnx", "for `opcheck onnx`: pip install onnx"),
    (
        "onnxruntime",
        "for -b onnxruntime: pip install onnx onnxruntime",
    ),
];

pub fn setup() -> Result<Exit, CliError> {
    let venv = Venv::provide("")?;
    let (python, torch) = (venv.program("python"), venv.libtorch.display());
    print(&format!(
        "PyTorch is in {torch}.\nopcheck uses {} wherever `python3` lacks a package.\n",
        python.display()
    ))?;
    Ok(Exit::Clean)
}

pub fn survey(place: &EnvArgs) -> Result<Exit, CliError> {
    let Environment {
        config,
        installed,
        goldens,
        ..
    } = Environment::new(place)?;
    let mut rows = Vec::new();
    let mut row = |name: &str, found: Result<String, String>| {
        rows.push(vec![
            if found.is_ok() { "found" } else { "missing" }.into(),
            name.into(),
            found.unwrap_or_else(|how| how),
        ]);
    };
    let optional =
        "optional, and starts faster than torch: `cargo xtask install` in opcheck's source";
    row(
        "libtorch",
        installed
            .libtorch()
            .map(|path| path.display().to_string())
            .ok_or(optional.into()),
    );
    for (package, how) in PACKAGES {
        let python = installed.python_with(package);
        let found = installed
            .version_in(&python, package)
            .map(|version| format!("{version} in {}", python.display()));
        row(package, found.ok_or((*how).into()));
    }
    let compiler = ["cc", "clang", "gcc"]
        .into_iter()
        .find(|name| process::works(name));
    row(
        "C compiler",
        compiler
            .map(Into::into)
            .ok_or("for building the libraries of -b c@…".into()),
    );
    let names = if config.names().next().is_some() {
        format!(", with {}", list(config.names(), "and"))
    } else {
        String::new()
    };
    let file = Some(config.folder.join(config::FILE)).filter(|path| path.is_file());
    row(
        config::FILE,
        file.map(|path| format!("{}{names}", path.display()))
            .ok_or("optional: `opcheck init` writes one".into()),
    );
    let stored = count(goldens.store.keys().map_or(0, |keys| keys.len()), "golden");
    row(
        "store",
        Ok(format!("{stored} in {}", goldens.store.root.display())),
    );
    if let Some(bucket) = &goldens.bucket {
        let listed = bucket
            .keys()
            .map(|keys| format!("{} in {}", count(keys.len(), "golden"), bucket.url));
        row(
            "bucket",
            listed.map_err(|miss: BucketError| miss.describe(bucket)),
        );
    }

    let cores = count(
        std::thread::available_parallelism().map_or(1, usize::from),
        "core",
    );
    let memory = crate::base::memory::available().map_or(String::new(), |free| {
        format!(", {} of memory free", bytes(free))
    });
    let reference = &goldens.references.default;
    let has = |package| {
        installed
            .version_in(&installed.python(reference), package)
            .is_some()
    };
    let is_ready = match reference.framework {
        Framework::Libtorch => installed.libtorch().is_some(),
        _ => {
            !reference.is_python()
                || reference.launcher.is_some()
                || (has(reference.package()) && has("numpy"))
        }
    };
    let verdict = match is_ready {
        true => format!("The reference is {}. `opcheck doctor -b BACKEND` tries a backend.", reference.label),
        false => "There is no reference, so only --frozen runs work: run `opcheck setup`, or name a Python\nthat has torch and numpy with --python.".into(),
    };
    let (version, table) = (env!("CARGO_PKG_VERSION"), aligned(rows, &[]).join("\n"));
    print(&format!(
        "opcheck {version} on {cores}{memory}\n\n{table}\n\n{verdict}\n"
    ))?;
    Ok(if is_ready { Exit::Clean } else { Exit::Trouble })
}
