//! Calling cargo, always in the same way: any difference costs minutes of C++ in torch-sys.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::process::Result;
use crate::venv::Venv;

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

pub fn with_libtorch(subcommand: &str, venv: &Venv) -> Command {
    let mut cargo = plain();
    cargo.args([
        subcommand,
        "--release",
        "--features",
        "libtorch",
        "--locked",
        "--workspace",
    ]);
    cargo.env("LIBTORCH", &venv.libtorch);
    cargo
}

pub fn workspace() -> PathBuf {
    let xtask = env::var_os("CARGO_MANIFEST_DIR").unwrap_or(env!("CARGO_MANIFEST_DIR").into());
    Path::new(&xtask).join("..")
}

/// Where `opcheck` is built. xtask itself lies in `debug`, beside it, wherever `target` may be.
pub fn opcheck() -> Result<PathBuf> {
    let xtask = env::current_exe().map_err(|error| format!("cannot locate xtask: {error}"))?;
    let target = xtask
        .ancestors()
        .nth(2)
        .ok_or("xtask is not in cargo's target folder")?;
    Ok(target.join("release/opcheck"))
}
