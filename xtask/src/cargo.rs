//! Calling cargo, always in the same way: any difference costs minutes of C++ in torch-sys.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::error::{Error, Result};

/// What `cargo run` tells xtask about itself. Build scripts that watch these would run again.
const LEAKED: [&str; 2] = ["CARGO_PKG_", "CARGO_MANIFEST_"];
/// torch-sys would prefer these to `LIBTORCH`.
const RIVALS: &str = "LIBTORCH_";

/// Cargo in the caller's folder, where a relative `CARGO_TARGET_DIR` means what it did for xtask.
pub fn plain() -> Command {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with(RIVALS) || LEAKED.iter().any(|prefix| text.starts_with(prefix)) {
            cargo.env_remove(&name);
        }
    }
    cargo
}

pub fn with_libtorch(subcommand: &str, libtorch: &Path) -> Command {
    let mut cargo = plain();
    cargo.args([subcommand, "--release", "--locked", "--workspace"]);
    cargo.args(["--features", "libtorch"]);
    cargo.env("LIBTORCH", libtorch);
    cargo
}

pub fn workspace() -> PathBuf {
    let xtask = env::var_os("CARGO_MANIFEST_DIR").unwrap_or(env!("CARGO_MANIFEST_DIR").into());
    Path::new(&xtask).join("..")
}

/// Cargo's target folder, wherever it may be. xtask itself lies in its `debug`.
pub fn target() -> Result<PathBuf> {
    let xtask = env::current_exe().map_err(|source| Error::Locate { source })?;
    let target = xtask.ancestors().nth(2).ok_or(Error::OutsideTarget)?;
    Ok(target.to_owned())
}

/// Where one of the project's programs is built.
pub fn built(name: &str) -> Result<PathBuf> {
    Ok(target()?.join("release").join(name))
}

/// Where `cargo install` puts programs.
pub fn install_folder() -> Option<PathBuf> {
    let named = env::var_os("CARGO_INSTALL_ROOT").or_else(|| env::var_os("CARGO_HOME"));
    let root = match named {
        Some(root) => PathBuf::from(root),
        None => env::home_dir()?.join(".cargo"),
    };
    Some(root.join("bin"))
}
