//! On a machine that lacks what xtask cannot provide, `cargo xtask test` stops at once.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

/// An empty folder that stands for `PATH`, and holds the cache.
fn bare_machine(name: &str) -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    if folder.exists() {
        fs::remove_dir_all(&folder).unwrap();
    }
    fs::create_dir_all(&folder).unwrap();
    folder
}

/// Runs `xtask test`, which must refuse, and returns the lines that tell the user to install.
fn advice(machine: &Path) -> Vec<String> {
    let output = Command::new(env!("CARGO_BIN_EXE_xtask"))
        .arg("test")
        .env_clear()
        .env("PATH", machine)
        .env("OPCHECK_CACHE", machine.join("cache"))
        // Should it go on after all, it must not download 6 GB.
        .env("PIP_NO_INDEX", "1")
        .output()
        .unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(2), "{said}");
    assert!(!said.contains("Installing"), "{said}");
    said.lines()
        .filter(|line| line.contains("apt-get install"))
        .map(str::to_owned)
        .collect()
}

#[test]
fn one_command_installs_all_that_is_missing() {
    let machine = bare_machine("only-python");
    let python = env::var("OPCHECK_TEST_PYTHON").expect("run the tests with `cargo xtask test`");
    symlink(python, machine.join("python3")).unwrap();
    let advice = advice(&machine);
    assert_eq!(advice.len(), 1, "{advice:?}");
    for package in ["g++", "clang-19", "chrom"] {
        assert!(advice[0].contains(package), "{advice:?}");
    }
}

#[test]
fn a_missing_python_is_named() {
    let advice = advice(&bare_machine("no-python"));
    assert_eq!(advice.len(), 1, "{advice:?}");
    assert!(advice[0].contains("python3 python3-venv"), "{advice:?}");
}
