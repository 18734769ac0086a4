//! Builds the Python packages.

use std::env;
use std::process::{Command, ExitCode};

use crate::error::Result;
use crate::{cargo, process};

/// zig links against an old glibc, and for another architecture, with no container.
const TOOLS: [&str; 2] = ["maturin==1.17.3", "ziglang==0.15.2"];
const TARGETS: [&str; 2] = ["x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"];

pub fn build() -> Result<ExitCode> {
    let tools = cargo::target()?.join("wheel-tools");
    process::run(Command::new("python3").args(["-m", "venv"]).arg(&tools))?;
    let mut pip = Command::new(tools.join("bin/pip"));
    process::run(pip.args(["install", "--quiet"]).args(TOOLS))?;

    // maturin finds zig through the first Python on the path.
    let mut path = tools.join("bin").into_os_string();
    path.push(":");
    path.push(env::var_os("PATH").unwrap_or_default());
    let maturin = || {
        let mut maturin = Command::new(tools.join("bin/maturin"));
        maturin.current_dir(cargo::workspace()).env("PATH", &path);
        maturin
    };
    process::run(maturin().arg("sdist"))?;
    for target in TARGETS {
        let mut build = maturin();
        build.args(["build", "--release", "--locked", "--zig"]);
        build.args(["--compatibility", "manylinux_2_17", "--target", target]);
        process::run(&mut build)?;
    }
    Ok(ExitCode::SUCCESS)
}
