//! Runs the tests of the Python package, which are in `tests/python`, on the built program.

use std::path::Path;

use crate::support::{Ran, Scratch, python, repo};

fn pytest(file: &str) -> Ran {
    let scratch = Scratch::new();
    let mut command = scratch.program(Path::new(&python()));
    command
        .args(["-m", "pytest", "-q", "-p", "no:cacheprovider", &repo(file)])
        .env("PYTHONPATH", repo("python"))
        .env("OPCHECK_PROGRAM", env!("CARGO_BIN_EXE_opcheck"))
        .env("OPCHECK_CACHE", scratch.path("cache"))
        .env("TRITON_INTERPRET", "1");
    Ran::of(&mut command).exits(0)
}

#[test]
fn functions_are_checked() {
    pytest("tests/python/test_check.py");
}

#[test]
fn modules_are_checked() {
    pytest("tests/python/test_modules.py");
}

#[test]
fn state_around_the_tensors_is_checked_or_refused() {
    pytest("tests/python/test_state.py");
}

#[test]
fn other_libraries_are_checked() {
    pytest("tests/python/test_libraries.py");
}

#[test]
fn examples_are_probed() {
    pytest("tests/python/test_probe.py");
}

#[test]
fn faulty_modules_are_located() {
    pytest("tests/python/test_locate.py");
}

#[test]
fn the_plugin_gives_reports_and_the_gate() {
    pytest("tests/python/test_plugin.py");
}

#[test]
fn the_example_checks_liger_and_a_fused_mlp() {
    pytest("examples/test_kernels.py").says("3 passed");
}
