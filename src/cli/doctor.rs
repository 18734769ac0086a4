//! `opcheck doctor` and `opcheck setup`: what this machine has, and how to get the rest.

use std::thread;

use super::args::EnvArgs;
use super::config::{self, Config};
use super::environment::Environment;
use super::error::CliError;
use crate::backend::Installed;
use crate::base::memory;
use crate::base::words::{bytes, count, list};
use crate::case::{Address, Framework};
use crate::golden::Store;
use crate::golden::bucket::Bucket;
use crate::outcome::Exit;
use crate::report::text::{aligned, print};
use crate::setup::process;
use crate::setup::venv::Venv;

struct Package {
    name: &'static str,
    /// What it is for, and how to get it.
    advice: &'static str,
}

const PACKAGES: &[Package] = &[
    Package {
        name: "torch",
        advice: "for -b torch: `opcheck setup`, or pip install torch",
    },
    Package {
        name: "numpy",
        advice: "for every Python backend: pip install numpy",
    },
    Package {
        name: "torchvision",
        advice: "for deform_conv2d on -b torch: pip install torchvision",
    },
    Package {
        name: "triton",
        advice: "for Triton kernels: pip install triton",
    },
    Package {
        name: "jax",
        advice: "for -b jax: pip install jax",
    },
    Package {
        name: "tinygrad",
        advice: "for -b tinygrad: pip install tinygrad, and clang for its CPU device",
    },
    Package {
        name: "onnx",
        advice: "for `opcheck onnx`: pip install onnx",
    },
    Package {
        name: "onnxruntime",
        advice: "for -b onnxruntime: pip install onnx onnxruntime",
    },
];

const COMPILERS: [&str; 3] = ["cc", "clang", "gcc"];

const NO_REFERENCE: &str = "\
There is no reference, so only --frozen runs work: run `opcheck setup`, or name a Python
that has torch and numpy with --python.";

pub fn setup() -> Result<Exit, CliError> {
    let venv = Venv::open()?;
    print(&format!(
        "PyTorch is in {}.\nopcheck uses {} wherever `python3` lacks a package.\n",
        venv.libtorch.display(),
        venv.program("python").display()
    ))?;
    Ok(Exit::Clean)
}

pub fn survey(args: &EnvArgs) -> Result<Exit, CliError> {
    let Environment {
        config,
        installed,
        goldens,
        ..
    } = Environment::new(args)?;
    let mut rows = vec![libtorch_row(&installed)];
    for package in PACKAGES {
        rows.push(package_row(package, &installed));
    }
    rows.push(compiler_row());
    rows.push(config_row(&config));
    rows.push(store_row(&goldens.store));
    if let Some(bucket) = &goldens.bucket {
        rows.push(bucket_row(bucket));
    }
    let version = env!("CARGO_PKG_VERSION");
    let table = aligned(rows, &[]).join("\n");
    print(&format!(
        "opcheck {version} on {}\n\n{table}\n\n",
        machine()
    ))?;

    let reference = &goldens.references.default;
    if !is_installed(reference, &installed) {
        print(&format!("{NO_REFERENCE}\n"))?;
        return Ok(Exit::Trouble);
    }
    print(&format!(
        "The reference is {}. `opcheck doctor -b BACKEND` tries a backend.\n",
        reference.label
    ))?;
    Ok(Exit::Clean)
}

fn machine() -> String {
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let cores = count(cores, "core");
    match memory::available() {
        Some(free) => format!("{cores}, {} of memory free", bytes(free)),
        None => cores,
    }
}

/// A backend that cannot be looked for without starting it is taken to be there.
fn is_installed(address: &Address, installed: &Installed) -> bool {
    if address.framework == Framework::Libtorch {
        return installed.libtorch().is_some();
    }
    if !address.is_python() || address.launcher.is_some() {
        return true;
    }
    let python = installed.python(address);
    let has = |package| installed.version_in(&python, package).is_some();
    has(address.package()) && has("numpy")
}

type Row = Vec<String>;

fn found(name: &str, detail: &str) -> Row {
    vec!["found".into(), name.into(), detail.into()]
}

fn missing(name: &str, advice: &str) -> Row {
    vec!["missing".into(), name.into(), advice.into()]
}

fn libtorch_row(installed: &Installed) -> Row {
    match installed.libtorch() {
        Some(path) => found("libtorch", &path.to_string_lossy()),
        None => missing(
            "libtorch",
            "optional, and starts faster than torch: `cargo xtask install` in opcheck's source",
        ),
    }
}

fn package_row(package: &Package, installed: &Installed) -> Row {
    let python = installed.python_with(package.name);
    match installed.version_in(&python, package.name) {
        Some(version) => found(package.name, &format!("{version} in {}", python.display())),
        None => missing(package.name, package.advice),
    }
}

fn compiler_row() -> Row {
    match COMPILERS.into_iter().find(|name| process::works(name)) {
        Some(compiler) => found("C compiler", compiler),
        None => missing("C compiler", "for building the libraries of -b c@…"),
    }
}

fn config_row(config: &Config) -> Row {
    let path = config.folder.join(config::FILE);
    if !path.is_file() {
        return missing(config::FILE, "optional: `opcheck init` writes one");
    }
    let mut detail = path.display().to_string();
    if config.names().next().is_some() {
        detail += &format!(", with {}", list(config.names(), "and"));
    }
    found(config::FILE, &detail)
}

fn store_row(store: &Store) -> Row {
    let stored = count(store.keys().map_or(0, |keys| keys.len()), "golden");
    found("store", &format!("{stored} in {}", store.root.display()))
}

fn bucket_row(bucket: &Bucket) -> Row {
    match bucket.keys() {
        Ok(keys) => {
            let stored = count(keys.len(), "golden");
            found("bucket", &format!("{stored} in {}", bucket.url))
        }
        Err(error) => missing("bucket", &error.to_string()),
    }
}
