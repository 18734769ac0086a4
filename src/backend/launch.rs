//! The command that starts a worker, here or through a launcher.

use std::collections::BTreeMap;
use std::path::{self, Path, PathBuf};
use std::process::Command;

use super::{Installed, WorkerOptions};
use crate::base::words::quoted;
use crate::case::{Address, Framework, Kernels, Launcher};
use crate::protocol::{self, Callable, Hello};
use crate::worker::native;

const BOOTSTRAP: &str = include_str!("../../python/bootstrap.py");

/// What a launcher's shell prints once it has read its script, and will read no more.
pub const LAUNCHED: &str = "opcheck-launched";

/// The program on this machine.
pub fn program(address: &Address, installed: &Installed) -> Option<PathBuf> {
    match (address.framework, &address.command) {
        (_, Some((words, folder))) if words[0].contains('/') => {
            path::absolute(folder.join(&words[0])).ok()
        }
        (_, Some((words, _))) => Some(words[0].clone().into()),
        (Framework::Libtorch, _) => installed.libtorch(),
        (Framework::C, _) => std::env::current_exe().ok(),
        _ => Some(installed.python(address)),
    }
}

fn arguments(address: &Address) -> Vec<&str> {
    match &address.command {
        Some((words, _)) => words[1..].iter().map(String::as_str).collect(),
        None if address.framework == Framework::C => vec![native::COMMAND],
        None if address.is_python() => vec!["-c", BOOTSTRAP],
        None => Vec::new(),
    }
}

fn environment(address: &Address, patience: WorkerOptions) -> BTreeMap<String, String> {
    // A framework's idle threads would spin, and starve the other worker and the judge.
    let threads = patience
        .threads
        .map(|count| ("OMP_NUM_THREADS", count.to_string()));
    let usual = [("OMP_WAIT_POLICY", "passive".into())]
        .into_iter()
        .chain(threads);
    let usual = usual.map(|(name, value)| (name.into(), std::env::var(name).unwrap_or(value)));
    usual.chain(address.env.clone()).collect()
}

/// The command, and under a launcher the script to send to it.
pub fn command(
    address: &Address,
    program: Option<&Path>,
    patience: WorkerOptions,
) -> Result<(Command, Option<String>), String> {
    if let Some(launcher) = &address.launcher {
        // ssh has a shell read its arguments and srun does not, so only one plain word suits all.
        let mut words = launcher.words.iter().map(String::as_str).chain(["sh"]);
        let mut command = Command::new(words.next().unwrap_or_default());
        command.args(words);
        return Ok((command, Some(script(address, launcher, program, patience))));
    }
    let absent = "this opcheck has no libtorch worker: `cargo xtask install` adds one, and `torch` needs none";
    let mut command = Command::new(program.ok_or(absent)?);
    command
        .args(arguments(address))
        .envs(environment(address, patience));
    if let Some((_, folder)) = address
        .command
        .as_ref()
        .filter(|own| own.1 != Path::new(""))
    {
        command.current_dir(folder);
    }
    Ok((command, None))
}

fn script(
    address: &Address,
    launcher: &Launcher,
    program: Option<&Path>,
    patience: WorkerOptions,
) -> String {
    let whole = |path: &Path| match path.components().count() {
        1 if address.command.is_none() => quoted(&path.to_string_lossy()),
        _ => quoted(
            &path::absolute(Path::new(".").join(path))
                .unwrap_or_default()
                .to_string_lossy(),
        ),
    };
    let enter = match (&launcher.folder, &address.command) {
        (Some(folder), _) => format!("cd -- {} || exit", quoted(folder)),
        (None, own) => {
            format!(
                "cd {} 2>/dev/null",
                whole(own.as_ref().map_or(Path::new(""), |own| &own.1))
            )
        }
    };
    // This machine's program is the best guess where the two share their files.
    let guess = |usual: &str| match program.filter(|_| launcher.folder.is_none()) {
        Some(own) => format!("\"$(command -v {} || echo {usual})\"", whole(own)),
        None => usual.into(),
    };
    let program = match (&address.command, &address.python, address.framework) {
        (Some((words, _)), ..) => quoted(&words[0]),
        (_, _, Framework::C) => guess("opcheck"),
        (_, _, Framework::Libtorch) => guess("opcheck-libtorch"),
        (_, Some(python), _) if launcher.folder.is_some() => quoted(&python.to_string_lossy()),
        (_, Some(python), _) => whole(python),
        _ => guess("python3"),
    };
    let variables = environment(address, patience).into_iter();
    let variables: String = variables
        .map(|(name, value)| quoted(&format!("{name}={value}")) + " ")
        .collect();
    let arguments: String = arguments(address)
        .into_iter()
        .map(|word| format!(" {}", quoted(word)))
        .collect();
    format!("{enter}; echo {LAUNCHED}; exec env {variables}{program}{arguments}\n")
}

/// All but its `memory` and `models`.
pub fn hello(address: &Address) -> Hello {
    let elsewhere = address
        .launcher
        .as_ref()
        .is_some_and(|own| own.folder.is_some());
    let callable = |kernels: &Kernels| Callable {
        file: (kernels.file.as_ref()).map(|file| {
            if elsewhere {
                kernels.place.clone()
            } else {
                file.to_string_lossy().into()
            }
        }),
        module: kernels.file.is_none().then(|| kernels.place.clone()),
        function: kernels.function.clone(),
    };
    let own = address.kernels.as_ref().map(callable);
    let (file, module, function) = own.map_or((None, None, None), |own| {
        (own.file, own.module, own.function)
    });
    Hello {
        protocol: protocol::VERSION,
        framework: address.framework.name().into(),
        device: address.device.clone(),
        file,
        module,
        function,
        context: address.context.as_ref().map(callable),
        memory: None,
        models: false,
    }
}
