//! Tests that build opcheck as others do: `cargo xtask packages`.
//!
//! They share `target/packages`, and build without optimisation, which is three times as quick.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;
use std::{env, fs};

use crate::support::{Ran, Scratch, python, repo};

const SPEC: &str = "{op: gelu, inputs: {input: {shape: [300]}}}";

const CHECK: &str = "
import numpy as np, opcheck
x = np.linspace(-3, 3, 50, dtype=np.float32)
assert opcheck.check(lambda x: x * x, np.square, (x,)).status == 'pass'
try:
    opcheck.check(lambda x: x * abs(x), np.square, (x,))
except opcheck.Mismatch:
    print('caught')
";

/// Builds into the shared folder would write over each other's programs.
static BUILDING: Mutex<()> = Mutex::new(());

fn target() -> PathBuf {
    Path::new(env!("CARGO_BIN_EXE_opcheck"))
        .ancestors()
        .nth(2)
        .unwrap()
        .join("packages")
}

/// Cargo, without the variables that `cargo test` sets: build scripts that watch them would rerun.
fn plain_cargo(scratch: &Scratch) -> Command {
    outside_cargo(scratch.program(Path::new(env!("CARGO"))))
}

fn outside_cargo(mut command: Command) -> Command {
    let prefixes = [
        "CARGO_PKG",
        "CARGO_MANIFEST",
        "CARGO_BIN",
        "OUT_DIR",
        "LIBTORCH",
    ];
    for (name, _) in env::vars() {
        if prefixes.iter().any(|prefix| name.starts_with(prefix)) {
            command.env_remove(name);
        }
    }
    command
}

fn cargo(scratch: &Scratch, arguments: &[&str]) {
    build(plain_cargo(scratch).args(arguments));
}

fn build(command: &mut Command) {
    let _alone = BUILDING.lock();
    command
        .env("CARGO_TARGET_DIR", target())
        .env("CARGO_PROFILE_DEV_DEBUG", "false")
        .env("CARGO_INCREMENTAL", "0")
        .env("MATURIN_PEP517_ARGS", "--profile dev");
    Ran::of(command).exits(0);
}

/// Installs into a new environment, `root`.
fn pip_install(scratch: &Scratch, package: &str) {
    scratch.python(&["-m", "venv", "--clear", "root"]).exits(0);
    let mut pip = outside_cargo(scratch.program(&scratch.path("root/bin/pip")));
    build(pip.args(["install", "--no-cache-dir", package]));
}

fn assert_the_package_works(scratch: &Scratch) {
    Ran::of(&mut installed(scratch, &["ops", "gelu"]))
        .exits(0)
        .says("approximate");
    let mut python = scratch.program(&scratch.path("root/bin/python"));
    python
        .env_remove("OPCHECK_PROGRAM")
        .env_remove("PYTHONPATH");
    Ran::of(python.args(["-c", CHECK])).exits(0).says("caught");
    shell(scratch, "test -f root/lib/*/site-packages/opcheck/py.typed");
}

fn shell(scratch: &Scratch, script: &str) {
    Ran::of(
        scratch
            .program(Path::new("sh"))
            .args(["-ec", script, "sh", &repo("")]),
    )
    .exits(0);
}

/// Commits the working tree as it is into the folder `source`, and returns its URL.
fn commit_source(scratch: &Scratch) -> String {
    let commit = r#"mkdir source; (cd "$1"; git ls-files -zco --exclude-standard | tar c --null --ignore-failed-read -T -) | tar x -C source
        cd source; git init -q; git add -A; git -c user.name=test -c user.email=test@localhost commit -qm all"#;
    shell(scratch, commit);
    format!("file://{}", scratch.path("source").display())
}

/// The installed program in an empty folder, with no interpreter chosen and nothing set up.
fn installed(scratch: &Scratch, arguments: &[&str]) -> Command {
    let mut command = scratch.program(&scratch.path("root/bin/opcheck"));
    fs::create_dir_all(scratch.path("empty")).unwrap();
    command
        .current_dir(scratch.path("empty"))
        .env_remove("OPCHECK_PYTHON")
        .env("OPCHECK_CACHE", scratch.path("cache"));
    command.args(arguments);
    command
}

#[test]
#[ignore = "it builds for minutes: `cargo xtask packages` runs it"]
fn the_crate_installs_and_runs_on_the_users_pytorch() {
    let scratch = Scratch::with(&[("s.yaml", SPEC)]);
    cargo(
        &scratch,
        &[
            "package",
            "--manifest-path",
            &repo("Cargo.toml"),
            "--no-verify",
            "--allow-dirty",
            "--locked",
        ],
    );
    let name = concat!("opcheck-", env!("CARGO_PKG_VERSION"));
    fs::copy(
        target().join(format!("package/{name}.crate")),
        scratch.path("crate"),
    )
    .unwrap();
    shell(&scratch, "tar xzf crate");
    for file in ["LICENSE-MIT", "LICENSE-APACHE", "include/opcheck.h"] {
        assert!(scratch.path(name).join(file).is_file(), "{file}");
    }
    cargo(
        &scratch,
        &[
            "install", "--debug", "--locked", "--root", "root", "--path", name,
        ],
    );
    fs::remove_dir_all(scratch.path(name)).unwrap();

    let path = format!(
        "{}:{}",
        Path::new(&python()).parent().unwrap().display(),
        env::var("PATH").unwrap()
    );
    let ran = Ran::of(installed(&scratch, &["run", "../s.yaml"]).env("PATH", path));
    ran.exits(0)
        .says("reference: torch 2.")
        .says("1 case: 1 pass");
}

#[test]
#[ignore = "it builds for minutes: `cargo xtask packages` runs it"]
fn a_git_url_installs_and_runs_after_setup() {
    let scratch = Scratch::with(&[("s.yaml", SPEC)]);
    let url = commit_source(&scratch);
    cargo(
        &scratch,
        &[
            "install", "--debug", "--locked", "--root", "root", "--git", &url, "opcheck",
        ],
    );
    fs::remove_dir_all(scratch.path("source")).unwrap();

    // A Python of its own hides any PyTorch that this machine has.
    scratch
        .python(&["-m", "venv", "--without-pip", "bare"])
        .exits(0);
    let path = format!(
        "{}:{}",
        scratch.path("bare/bin").display(),
        env::var("PATH").unwrap()
    );
    let run = |arguments: &[&str]| Ran::of(installed(&scratch, arguments).env("PATH", &path));
    run(&["run", "../s.yaml"]).exits(2).says("opcheck setup");
    run(&["doctor"]).exits(2).says("There is no reference");
    run(&["setup"]).exits(0);
    run(&["doctor"]).exits(0);
    run(&["run", "../s.yaml"]).exits(0).says("1 case: 1 pass");
}

#[test]
#[ignore = "it builds for minutes: `cargo xtask packages` runs it"]
fn xtask_installs_the_libtorch_worker_too() {
    let scratch = Scratch::with(&[("s.yaml", SPEC)]);
    let mut xtask = plain_cargo(&scratch);
    Ran::of(
        xtask
            .current_dir(repo(""))
            .args(["xtask", "install"])
            .arg(scratch.path("root/bin")),
    )
    .exits(0);
    Ran::of(&mut installed(&scratch, &["run", "../s.yaml"]))
        .exits(0)
        .says("reference: libtorch");
}

#[test]
#[ignore = "it builds for minutes: `cargo xtask packages` runs it"]
fn candle_is_a_backend_through_the_worker_library() {
    let scratch = Scratch::new();
    cargo(
        &scratch,
        &[
            "install",
            "--debug",
            "--locked",
            "--root",
            "root",
            "--path",
            &repo("examples/candle"),
        ],
    );
    let ran =
        scratch.report("run %/examples/candle -b exec@root/bin/candle-worker --time --deny weak");
    assert_eq!(
        ran.exits(0)
            .says("with candle")
            .tensor("layers/conv", "grad.weight")["status"],
        "pass"
    );
    scratch
        .run("doctor -b exec@root/bin/candle-worker")
        .exits(0)
        .says("ok takes tensors on the pipe");
}

#[test]
#[ignore = "it builds for minutes: `cargo xtask packages` runs it"]
fn pip_installs_a_git_url() {
    let scratch = Scratch::new();
    let url = commit_source(&scratch);
    pip_install(&scratch, &format!("git+{url}"));
    fs::remove_dir_all(scratch.path("source")).unwrap();
    assert_the_package_works(&scratch);
}

#[test]
#[ignore = "it builds for minutes: `cargo xtask packages` runs it"]
fn pip_installs_the_wheels_and_the_source_archive() {
    let scratch = Scratch::with(&[("s.yaml", SPEC)]);
    let mut xtask = plain_cargo(&scratch);
    Ran::of(xtask.current_dir(repo("")).args(["xtask", "wheels"])).exits(0);
    let stem = target().with_file_name(concat!("wheels/opcheck-", env!("CARGO_PKG_VERSION")));
    let stem = stem.display();
    let wheel = |cpu: &str| format!("{stem}-py3-none-manylinux2014_{cpu}.manylinux_2_17_{cpu}.whl");
    for package in [wheel(env::consts::ARCH), format!("{stem}.tar.gz")] {
        pip_install(&scratch, &package);
        assert_the_package_works(&scratch);
    }

    // The emulated program must find the golden that the native one made, and agree with it.
    scratch
        .run("run s.yaml -b torch --reference torch")
        .exits(0);
    let unzip = ["-m", "zipfile", "--extract", &wheel("aarch64"), "arm"];
    scratch.python(&unzip).exits(0);
    shell(&scratch, "install arm/*/scripts/opcheck arm/program");
    let emulated = |backend: &str| {
        let mut qemu = scratch.program(Path::new("qemu-aarch64"));
        qemu.args([
            "-L",
            "/usr/aarch64-linux-gnu",
            "arm/program",
            "run",
            "s.yaml",
        ]);
        Ran::of(qemu.args(["--reference", "torch", "--frozen", "-b", backend]))
    };
    emulated("torch").exits(0).says("1 case: 1 pass");
    emulated("torch@torch:relu").exits(1).says("1 case: 1 fail");
}
