//! The golden store.

use std::fs;
use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};

use crate::backends::{LENGTHS, UNRULY, eventually};
use crate::support::{Ran, Scratch};

const POOL: &str = "op: max_pool2d\ninputs: {input: {shape: [2, 3, 8, 8], range: [0, 1]}}\nattrs: {kernel_size: 3, stride: 2}\n";

/// A reference that leaves a mark each time it starts.
fn with_own_reference() -> Scratch {
    Scratch::with(&[
        (
            "s.yaml",
            "op: double\nreference: numpy@ref.py:double\ninputs: {x: {shape: [5]}}",
        ),
        (
            "ref.py",
            "from gain import GAIN\nopen('starts', 'a').write('x')\ndef double(x): return GAIN * x",
        ),
        ("gain.py", "GAIN = 2"),
        ("k.py", "def double(x): return x + x"),
    ])
}

/// Users' stores depend on these keys. A change here is a break, never a fix.
#[test]
fn keys_have_known_answers() {
    let chain = "op: conv2d\nthen: [relu]\ndtype: float16\nseed: 7\ngrad: {upstream: mean, wrt: [weight]}\n\
        inputs: {input: {values: [[[[1, 2]]]]}, weight: {shape: [2, 1, 1, 1], format: broadcast}}";
    let scratch = with_own_reference();
    scratch.write("a.yaml", POOL);
    scratch.write("b.yaml", chain);
    scratch.run("regen-golden .").exits(0);
    let keys: Vec<_> = scratch
        .list("golden")
        .iter()
        .map(|key| key[..16].to_owned())
        .collect();
    assert_eq!(
        keys,
        ["031f8b5de0b183fc", "d963d683ae866218", "f3944cf406dfb867"]
    );
}

#[test]
fn whatever_changes_the_result_changes_the_key() {
    let changes = [
        "{seed: 1}",
        "{dtype: float16}",
        "{attrs: {padding: 1}}",
        "{then: [relu]}",
        "{grad: false}",
        "{grad: {upstream: ones}}",
        "{grad: {format: broadcast}}",
        "{inputs: {input: {range: [0, 2]}}}",
        "{inputs: {input: {format: broadcast}}}",
        "{nan: drop}",
        "{}",
    ];
    let scratch = Scratch::with(&[("s.yaml", &format!("{POOL}cases: [{}]", changes.join(", ")))]);
    scratch.run("run s.yaml").exits(0).says("0 cached");
    assert_eq!(scratch.list("golden").len(), changes.len());
}

#[test]
fn a_second_run_starts_no_reference_until_one_of_its_files_changes() {
    let scratch = with_own_reference();
    let run = |flags: &str| scratch.run(&format!("run s.yaml -b numpy@k.py {flags}"));
    run("").exits(0).says("1 computed");
    run("").exits(0).says("1 cached");
    assert_eq!(scratch.read("starts"), "x");
    scratch.write("gain.py", "GAIN = 3");
    scratch
        .run("golden verify s.yaml")
        .exits(1)
        .says("stale: gain.py has changed");
    run("--frozen").exits(0).says("stale");
    run("").exits(1).says("gain.py has changed");
    fs::remove_file(scratch.path("ref.py")).unwrap();
    run("--frozen").exits(1).says("1 cached");
}

/// Goldens are opened ahead of their cases, in batches.
#[test]
fn each_of_many_cases_gets_its_own_sound_golden() {
    let seeds: Vec<_> = (0..300).collect();
    let spec = format!(
        "{{op: neg, inputs: {{input: {{shape: [9]}}}}, seed: $s, matrix: {{s: {seeds:?}}}}}"
    );
    let skips = r"[{match: ['=1\d\d'], status: skip, reason: several batches}]";
    let scratch = Scratch::with(&[("s.yaml", &spec), ("skips.yaml", skips)]);
    let first = scratch.report("run s.yaml").exits(0);
    let file = |id: &str| {
        scratch.path(&format!(
            "golden/{}/output.npy",
            first.case(id)["golden"].as_str().unwrap()
        ))
    };
    fs::copy(file("s[s=240]"), file("s[s=250]")).unwrap();
    let second = scratch.report("run s.yaml --expect skips.yaml").exits(0);
    let second = second
        .says("199 cached, 1 computed")
        .says("does not match its checksum");
    assert_eq!(second.case("s[s=250]")["cached"], false);
}

#[test]
fn a_newer_reference_makes_a_golden_stale() {
    let scratch = with_own_reference();
    scratch.run("regen-golden s.yaml").exits(0);
    scratch.write(
        "site/numpy-99.0.dist-info/METADATA",
        "Metadata-Version: 2.1\nName: numpy\nVersion: 99.0\n",
    );
    let verify = Ran::of(
        scratch
            .command("golden verify s.yaml")
            .env("PYTHONPATH", scratch.path("site")),
    );
    verify.exits(1).says("numpy 99.0 is newer");
    assert_eq!(scratch.read("starts"), "x");
}

#[test]
fn frozen_makes_nothing() {
    let scratch = Scratch::with(&[("s.yaml", POOL)]);
    scratch
        .run("run s.yaml --frozen")
        .exits(2)
        .says("regen-golden");
    assert!(scratch.list("golden").is_empty());
    scratch.run("regen-golden s.yaml").exits(0);
    scratch
        .run("run s.yaml --frozen --forward-only")
        .exits(0)
        .says("forward only");
}

#[test]
fn any_damage_is_noticed_and_repaired() {
    let scratch = Scratch::with(&[("s.yaml", POOL)]);
    scratch.run("run s.yaml").exits(0);
    let entry = format!("golden/{}", scratch.list("golden")[0]);
    // A harm gives the new content of a file, or `None` to remove it.
    type Harm = fn(Vec<u8>) -> Option<Vec<u8>>;
    let harms: [Harm; 3] = [
        |bytes| Some(bytes[..bytes.len() / 2].to_vec()),
        |mut bytes| {
            let at = bytes.len() - 9;
            bytes[at] ^= 1;
            Some(bytes)
        },
        |_| None,
    ];
    for (name, harm) in scratch
        .list(&entry)
        .iter()
        .flat_map(|name| harms.map(|harm| (name, harm)))
    {
        let path = scratch.path(&format!("{entry}/{name}"));
        match harm(fs::read(&path).unwrap()) {
            Some(bytes) => fs::write(&path, bytes).unwrap(),
            None => fs::remove_file(&path).unwrap(),
        }
        scratch.run("golden verify").exits(1);
        scratch.run("run s.yaml").exits(0).says("1 computed");
        scratch.run("golden verify s.yaml").exits(0);
    }
}

#[test]
fn numpy_opens_an_entry() {
    let spec = "op: exp\ninputs: {input: {values: [0, $x]}}\ndtype: float16\nmatrix: {x: [1, 200]}\ngrad: false";
    let scratch = Scratch::with(&[("s.yaml", spec)]);
    scratch.run("run s.yaml").exits(0);
    let show = "import glob, numpy as n\nfor a in sorted(map(n.load, glob.glob('golden/*/output.npy')), key=max): print(a.dtype, f'{a[1]:.4g}')";
    assert_eq!(
        scratch.python(&["-c", show]).exits(0).out,
        "float32 2.718\nfloat64 7.226e+86\n"
    );
}

#[test]
fn runs_can_share_a_store() {
    let scratch = Scratch::new();
    let lines = [
        "run %/specs/maxpool.yaml",
        "regen-golden %/specs/maxpool.yaml",
        "run %/specs/maxpool.yaml",
    ];
    std::thread::scope(|scope| {
        for line in lines {
            scope.spawn(|| scratch.run(line).exits(0));
        }
    });
    scratch.run("golden verify %/specs/maxpool.yaml").exits(0);
    assert!(scratch.list("golden").iter().all(|name| name.len() == 64));
}

#[test]
fn gc_takes_what_a_killed_run_left_and_nothing_of_the_users() {
    let stranger = format!("golden/{}/output.npy", "a".repeat(64));
    let scratch = Scratch::with(&[
        ("specs/deep/p.yaml", POOL),
        ("s.yaml", LENGTHS),
        ("golden/notes.txt", ""),
        (&stranger, ""),
    ]);
    scratch.run("regen-golden specs s.yaml -r").exits(0);
    let mut command = scratch.command(&format!("run s.yaml --filter 4 --reference {UNRULY}"));
    let mut child = command
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    eventually(|| scratch.path("pids").exists());
    assert!(
        !scratch
            .run("golden gc specs s.yaml")
            .exits(0)
            .has("unfinished"),
        "a live draft must stay"
    );
    child.kill().unwrap();
    child.wait().unwrap();
    let pids = scratch.read("pids");
    let (_worker, sleeper) = pids.split_once(' ').unwrap();
    let sleeper = Pid::from_raw(sleeper.parse().unwrap()).unwrap();
    let _ = kill_process(sleeper, Signal::KILL);

    scratch.run("golden verify s.yaml").exits(0);
    scratch
        .run("golden gc --dry-run")
        .exits(0)
        .says("would remove 9 goldens");
    scratch
        .run("golden gc")
        .exits(0)
        .says("removed 9 goldens")
        .says("1 unfinished");
    assert_eq!(scratch.list("golden").len(), 3);
    assert!(scratch.path(&stranger).exists() && scratch.path("golden/notes.txt").exists());
    scratch
        .run("golden list specs -r")
        .exits(0)
        .says("1 golden in");
}

#[test]
fn a_store_that_cannot_be_written_costs_a_warning() {
    let scratch = Scratch::with(&[("s.yaml", POOL)]);
    scratch
        .run("run s.yaml --golden s.yaml/golden")
        .exits(0)
        .says("cannot write to");
    scratch
        .run("regen-golden s.yaml --golden s.yaml/golden")
        .exits(2);
}

#[test]
fn a_golden_that_is_made_in_slices_is_the_whole_result() {
    let spec = "
dtype: float64
tolerance: {rtol: 1.0e-9, atol: 1.0e-9}
cases:
  - name: conv
    op: conv2d
    then: [relu]
    inputs: {input: {shape: [5, 2, 500, 500]}, weight: {shape: [2, 2, 1, 2]}, bias: {shape: [2]}}
  - name: norm
    op: group_norm
    inputs: {input: {shape: [2, 6, 600, 600]}, weight: {shape: [6]}, bias: {shape: [6]}}
    attrs: {num_groups: 3}
";
    Scratch::with(&[("s.yaml", spec)])
        .run("run s.yaml")
        .exits(0);
}
