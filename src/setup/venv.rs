//! The per-user Python environment, which holds the pinned packages and with them libtorch.

use std::env;
use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{self, Path, PathBuf};
use std::process::Command;

use super::process::{self, Result};

const REQUIREMENTS: &str = include_str!("../../python/requirements.txt");
const PYTHONS: [&str; 5] = [
    "python3",
    "python3.14",
    "python3.13",
    "python3.12",
    "python3.11",
];
const UV_VERSION: &str = "0.13.15";
/// Empty while an installation is under way, and a list of its pins after it.
const STAMP: &str = "opcheck-installed.txt";

pub struct Venv {
    pub folder: PathBuf,
    pub libtorch: PathBuf,
}

impl Venv {
    /// Opens the environment, after installing or repairing it if need be. `more` holds further
    /// requirements.
    pub fn provide(more: &str) -> Result<Self> {
        let (folder, cache) = (folder()?, cache()?);
        let lines = REQUIREMENTS.lines().chain(more.lines());
        let pins: Vec<_> = lines
            .filter(|line| !line.is_empty() && !line.starts_with('#'))
            .collect();
        if let Some(venv) = Self::installed(&folder, &pins) {
            return Ok(venv);
        }
        let _lock = lock(&cache)?;
        if let Some(venv) = Self::installed(&folder, &pins) {
            return Ok(venv);
        }
        install(&cache, &folder, &pins)?;
        Self::installed(&folder, &pins)
            .ok_or_else(|| format!("{} is damaged: delete it and try again", folder.display()))
    }

    pub fn program(&self, name: &str) -> PathBuf {
        self.folder.join("bin").join(name)
    }

    fn installed(folder: &Path, pins: &[&str]) -> Option<Self> {
        let stamp = fs::read_to_string(folder.join(STAMP)).ok()?;
        pins.iter()
            .all(|pin| stamp.lines().any(|line| line == *pin))
            .then_some(())?;
        let libtorch = site_packages(folder)?.join("torch");
        libtorch.join("lib").is_dir().then(|| Self {
            folder: folder.into(),
            libtorch,
        })
    }
}

pub fn folder() -> Result<PathBuf> {
    Ok(cache()?.join(format!("torch-{}", torch_version())))
}

/// It is also that of the libtorch that tch binds.
pub fn torch_version() -> &'static str {
    let version = REQUIREMENTS
        .lines()
        .find_map(|line| line.strip_prefix("torch=="));
    version.expect("requirements.txt pins torch")
}

fn cache() -> Result<PathBuf> {
    let var = |name| {
        env::var_os(name)
            .filter(|value| !value.is_empty())
            .map(PathBuf::from)
    };
    let cache = var("OPCHECK_CACHE")
        .or_else(|| Some(var("XDG_CACHE_HOME")?.join("opcheck")))
        .or_else(|| Some(env::home_dir()?.join(".cache/opcheck")))
        .ok_or("there is no home folder: set OPCHECK_CACHE to a folder with 6 GB free")?;
    path::absolute(&cache).map_err(cannot_write(&cache))
}

/// Held until the file is dropped, or the process dies.
fn lock(cache: &Path) -> Result<File> {
    let path = cache.join("setup.lock");
    fs::create_dir_all(cache).map_err(cannot_write(cache))?;
    let file = File::create(&path).map_err(cannot_write(&path))?;
    if let Err(TryLockError::WouldBlock) = file.try_lock() {
        eprintln!("Waiting for another setup to finish");
    }
    file.lock().map_err(cannot_write(&path))?;
    Ok(file)
}

/// `None` if the environment's Python does not run.
fn site_packages(folder: &Path) -> Option<PathBuf> {
    let script = "import sysconfig; print(sysconfig.get_path('purelib'))";
    let mut python = Command::new(folder.join("bin/python"));
    process::output(python.args(["-I", "-c", script])).map(PathBuf::from)
}

/// The path of a Python that is recent enough for the pinned packages.
fn python() -> Result<String> {
    let script = "import sys; assert sys.version_info >= (3, 11); print(sys.executable)";
    let path = |name: &&str| process::output(Command::new(name).args(["-I", "-c", script]));
    PYTHONS
        .iter()
        .find_map(path)
        .ok_or_else(|| process::missing("Python 3.11 or later", "python3"))
}

fn install(cache: &Path, folder: &Path, pins: &[&str]) -> Result<()> {
    let python = python()?;
    let uv = uv(cache, &python)?;
    eprintln!(
        "Installing PyTorch and other Python packages (about 6 GB) in {}",
        folder.display()
    );
    if site_packages(folder).is_none() {
        let mut create = Command::new(&uv);
        create.args([
            "venv",
            "--quiet",
            "--no-project",
            "--allow-existing",
            "--python",
            &python,
        ]);
        process::run(create.arg(folder))?;
    }

    let stamp = folder.join(STAMP);
    // A package that was cut off halfway can look installed.
    let interrupted = fs::read(&stamp).is_ok_and(|text| text.is_empty());
    fs::write(&stamp, "").map_err(cannot_write(&stamp))?;
    let mut install = Command::new(&uv);
    // Without bytecode, every start of a worker would compile torch's sources again.
    install
        .args(["pip", "install", "--compile-bytecode", "--python"])
        .arg(folder.join("bin/python"));
    process::run(
        install
            .args(interrupted.then_some("--reinstall"))
            .args(pins),
    )?;
    fs::write(&stamp, pins.join("\n")).map_err(cannot_write(&stamp))
}

/// The user's uv, or else our own copy. It installs these packages many times faster than pip.
fn uv(cache: &Path, python: &str) -> Result<PathBuf> {
    let folder = cache.join(format!("uv-{UV_VERSION}"));
    let own = folder.join("bin/uv");
    if let Some(uv) = [Path::new("uv"), &own]
        .into_iter()
        .find(|uv| process::works(uv))
    {
        return Ok(uv.into());
    }
    // Debian and Ubuntu package the part of `venv` that installs pip separately.
    process::output(Command::new(python).args(["-I", "-c", "import ensurepip, venv"]))
        .ok_or_else(|| process::missing("Python's venv module", "python3-venv"))?;
    eprintln!("Installing uv {UV_VERSION} in {}", folder.display());
    process::run(
        Command::new(python)
            .args(["-I", "-m", "venv", "--clear"])
            .arg(&folder),
    )?;
    let mut pip = Command::new(folder.join("bin/python"));
    pip.args(["-I", "-m", "pip", "install", "--disable-pip-version-check"]);
    process::run(pip.arg(format!("uv=={UV_VERSION}")))?;
    Ok(own)
}

fn cannot_write(path: &Path) -> impl FnOnce(io::Error) -> String {
    move |error| format!("cannot write {}: {error}", path.display())
}
