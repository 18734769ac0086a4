//! The command that starts a worker, here or through a launcher.

use std::collections::BTreeMap;
use std::path::{self, Path, PathBuf};
use std::process::Command;
use std::{env, io};

use super::{Installed, WorkerOptions};
use crate::base::watched;
use crate::base::words::quoted;
use crate::case::{Address, Framework, Launcher};
use crate::protocol::{self, CallError, CallErrorKind};
use crate::worker::native;

const BOOTSTRAP: &str = include_str!("../../python/bootstrap.py");

/// What a launcher's shell prints once it has read its script, and will read no more.
pub const LAUNCHED: &str = "opcheck-launched";

/// Why a worker will not start, where the worker does not say so itself.
#[derive(Debug, thiserror::Error)]
pub enum LaunchError {
    #[error(
        "this opcheck has no libtorch worker: `cargo xtask install` adds one, and `torch` needs none"
    )]
    NoLibtorch,
    #[error("cannot run {program}: {source}")]
    Program { program: PathBuf, source: io::Error },
    #[error("cannot run {program}: {source}; choose one with --python")]
    Interpreter { program: PathBuf, source: io::Error },
    #[error("it runs no ONNX models; use onnxruntime, tinygrad or onnx@FILE.py:Class")]
    NoModels,
    #[error("it does not speak protocol {}", protocol::VERSION)]
    OtherProtocol,
}

impl From<LaunchError> for CallError {
    fn from(error: LaunchError) -> Self {
        Self::new(CallErrorKind::Setup, error.to_string())
    }
}

/// The worker's program on this machine, or its Python interpreter.
pub fn program(address: &Address, installed: &Installed) -> Option<PathBuf> {
    if let Some((words, folder)) = &address.command {
        let name = &words[0];
        if name.contains('/') {
            return path::absolute(folder.join(name)).ok();
        }
        return Some(name.into());
    }
    match address.framework {
        Framework::Libtorch => installed.libtorch(),
        Framework::C => env::current_exe().ok(),
        _ => Some(installed.python(address)),
    }
}

fn arguments(address: &Address) -> Vec<&str> {
    if let Some((words, _)) = &address.command {
        words[1..].iter().map(String::as_str).collect()
    } else if address.framework == Framework::C {
        vec![native::COMMAND]
    } else if address.is_python() {
        vec!["-c", BOOTSTRAP]
    } else {
        Vec::new()
    }
}

/// The variables that a worker is given. The backend's own come before those of our environment,
/// and those before our defaults.
fn environment(address: &Address, options: WorkerOptions) -> BTreeMap<String, String> {
    // A framework's idle threads would spin, and starve the other worker and the judge.
    let mut defaults = vec![("OMP_WAIT_POLICY", "passive".to_owned())];
    if address.framework == Framework::Jax {
        // It would take three quarters of a GPU's memory, and leave none for a second worker.
        defaults.push(("XLA_PYTHON_CLIENT_PREALLOCATE", "false".to_owned()));
    }
    if let Some(threads) = options.threads {
        defaults.push(("OMP_NUM_THREADS", threads.to_string()));
    }
    let mut variables = BTreeMap::new();
    for (name, default) in defaults {
        variables.insert(name.to_owned(), env::var(name).unwrap_or(default));
    }
    variables.extend(address.env.clone());
    variables
}

/// The folder that an `exec@` command runs in. It is empty for the current one.
fn working_folder(address: &Address) -> &Path {
    match &address.command {
        Some((_, folder)) => folder,
        None => Path::new(""),
    }
}

/// The command that runs a worker on this machine.
pub fn local_command(
    address: &Address,
    program: Option<&Path>,
    options: WorkerOptions,
) -> Result<Command, LaunchError> {
    let mut command = Command::new(program.ok_or(LaunchError::NoLibtorch)?);
    command.args(arguments(address));
    command.envs(environment(address, options));
    command.envs(watched::log().map(|log| (watched::LOG_VARIABLE, log)));
    if let Some((words, folder)) = &address.command {
        let named = words.iter().map(|word| folder.join(word));
        watched::note(named.filter(|path| path.is_file()));
    }
    let folder = working_folder(address);
    if folder != Path::new("") {
        command.current_dir(folder);
    }
    Ok(command)
}

/// The command that has a launcher start a shell, which then reads the [`script`].
pub fn launcher_command(launcher: &Launcher) -> Command {
    // ssh has a shell read its arguments and srun does not, so only one plain word suits all.
    let mut words = launcher.words.iter().map(String::as_str).chain(["sh"]);
    let mut command = Command::new(words.next().unwrap_or_default());
    command.args(words);
    command
}

/// The line that turns a launcher's shell into the worker.
pub fn script(
    address: &Address,
    launcher: &Launcher,
    local_program: Option<&Path>,
    options: WorkerOptions,
) -> String {
    let enter = match &launcher.folder {
        Some(folder) => format!("cd -- {} || exit", quoted(folder)),
        None => {
            let folder = shell_path(working_folder(address), address);
            format!("cd {folder} 2>/dev/null")
        }
    };
    let mut words = Vec::new();
    for (name, value) in environment(address, options) {
        words.push(quoted(&format!("{name}={value}")));
    }
    words.push(remote_program(address, launcher, local_program));
    words.extend(arguments(address).into_iter().map(quoted));
    format!("{enter}; echo {LAUNCHED}; exec env {}\n", words.join(" "))
}

/// The shell word for the worker's program on the launcher's machine.
fn remote_program(address: &Address, launcher: &Launcher, local_program: Option<&Path>) -> String {
    if let Some((words, _)) = &address.command {
        return quoted(&words[0]);
    }
    let shares_files = launcher.folder.is_none();
    let usual_name = match (address.framework, &address.python) {
        (Framework::C, _) => "opcheck",
        (Framework::Libtorch, _) => "opcheck-libtorch",
        (_, Some(python)) if shares_files => return shell_path(python, address),
        (_, Some(python)) => return quoted(&python.to_string_lossy()),
        (_, None) => "python3",
    };
    // This machine's program is the best guess where the two share their files.
    if shares_files && let Some(program) = local_program {
        let program = shell_path(program, address);
        return format!("\"$(command -v {program} || echo {usual_name})\"");
    }
    usual_name.into()
}

/// A path of this machine as a shell word. It is made absolute, unless it is the bare name of a
/// program, which the shell is to look for.
fn shell_path(path: &Path, address: &Address) -> String {
    if path.components().count() == 1 && address.command.is_none() {
        return quoted(&path.to_string_lossy());
    }
    let absolute = path::absolute(Path::new(".").join(path)).unwrap_or_default();
    quoted(&absolute.to_string_lossy())
}
