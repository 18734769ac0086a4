//! What a run prints.

use std::path::Path;

use crate::backends::{LENGTHS, UNRULY};
use crate::support::{Ran, Scratch};

#[test]
fn the_table_fits_100_columns() {
    let long = format!(
        "name: {}\n{LENGTHS}\ntolerance: {{rtol: 1.25e-10, atol: 1.25e-10}}",
        "long".repeat(40)
    );
    let ran = Scratch::with(&[("s.yaml", &long)])
        .run("run %/specs/groupnorm.yaml %/specs/deform_conv2d.yaml s.yaml --time");
    let ran = ran.exits(0).says("forward").says("ms (reference");
    let table = ran.out.split("\nwarning").next().unwrap();
    assert!(
        table.lines().all(|line| line.chars().count() <= 100),
        "{table}"
    );
}

#[test]
fn the_rerun_command_reruns_that_case_alone() {
    let spec = format!("name: \"it's $$HOME; `id`\"\n{LENGTHS}");
    let scratch = Scratch::with(&[("my specs/s.yaml", &spec)]);
    let ran = scratch
        .report(&format!(
            "run 'my specs' -b {UNRULY} --filter 'n=[189]' --golden 'my store'"
        ))
        .exits(1);
    let case = ran.case("it's $HOME; `id`[n=8]");
    assert!(case["time"]["candidate"]["forward_ms"].is_number());
    assert!(case["time"]["reference"]["forward_ms"].is_number());
    assert_eq!(case["tensors"][0]["worst"].as_array().unwrap().len(), 5);
    let again = Ran::of(
        scratch
            .program(Path::new("sh"))
            .args(["-c", case["rerun"].as_str().unwrap()]),
    );
    again.exits(1).says("1 case: 1 fail").says("1 cached");
}

#[test]
fn a_terminal_gets_a_bar_and_colour_and_a_pipe_plain_lines() {
    let scratch = Scratch::with(&[("s.yaml", LENGTHS)]);
    let piped = scratch.run("run s.yaml").exits(0).says("[9/9] pass s[n=9]");
    assert!(!(piped.out + &piped.err).contains('\x1b'));
    let on_terminal = |setting: &str| {
        let script = format!(
            "import os, pty, sys\nos.environ.pop('NO_COLOR', 0)\nos.environ.update(TERM='xterm', {setting})\npty.spawn(sys.argv[1:])"
        );
        scratch
            .python(&[
                "-c",
                &script,
                env!("CARGO_BIN_EXE_opcheck"),
                "run",
                "s.yaml",
            ])
            .exits(0)
            .out
    };
    let coloured = on_terminal("");
    assert!(
        coloured.contains("\x1b[32m") && coloured.contains("░") && !coloured.contains("[9/9]"),
        "{coloured}"
    );
    assert!(!on_terminal("NO_COLOR='1'").contains("\x1b[32m"));
}

#[test]
fn a_reader_that_leaves_early_is_no_error() {
    let scratch = Scratch::with(&[("s.yaml", LENGTHS)]);
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    Ran::of(scratch.command("run s.yaml --report r.json").stdout(writer)).exits(0);
    assert!(scratch.read("r.json").contains("s[n=9]"));
}
