//! `--watch`: every save gets a verdict, on the new code.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

use crate::daily::RELU;
use crate::support::Scratch;

const ONE: &str = "op: relu\ngrad: false\ninputs: {input: {shape: [9]}}";
const SCALED: &str = "def relu(input): return input.clip(0) * FACTOR";

struct Watch {
    child: Child,
    lines: Receiver<String>,
}

impl Watch {
    fn start(scratch: &Scratch, flags: &str) -> Self {
        Self::of(Self::command(scratch, flags))
    }

    fn command(scratch: &Scratch, flags: &str) -> Command {
        scratch.command(&format!("run s.yaml -b numpy@k.py --watch {flags}"))
    }

    fn of(mut command: Command) -> Self {
        command.stdout(Stdio::null()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let stderr = BufReader::new(child.stderr.take().unwrap());
        let (sender, lines) = mpsc::channel();
        thread::spawn(move || {
            for line in stderr.lines() {
                let _ = sender.send(line.unwrap());
            }
        });
        Self { child, lines }
    }

    #[track_caller]
    fn next_run_says(&self, wanted: &str) {
        let line = || self.lines.recv_timeout(Duration::from_secs(90)).unwrap();
        let run = std::iter::repeat_with(line).take_while(|line| !line.starts_with("watching"));
        let said = run.collect::<Vec<_>>().join("\n");
        assert!(said.contains(wanted), "no `{wanted}` in:\n{said}");
    }

    fn interrupt(&mut self) -> Option<i32> {
        let _ = kill_process(Pid::from_child(&self.child), Signal::INT);
        self.child.wait().unwrap().code()
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        if matches!(self.child.try_wait(), Ok(None)) {
            self.interrupt();
        }
    }
}

fn assert_all_gone(pids: &str) {
    for pid in pids.split_whitespace() {
        let status = fs::read_to_string(format!("/proc/{pid}/status"));
        assert!(
            status.is_err() || status.unwrap().contains("zombie"),
            "{pid} lives on"
        );
    }
}

#[test]
fn it_runs_the_new_code_with_the_last_failures_first_and_leaves_no_process() {
    let kernel = "import os, helper
open('pids', 'a').write(f'{os.getpid()} {os.getppid()} ')
def relu(input): return input.clip(0) + (len(input) == helper.WRONG)";
    let scratch = Scratch::with(&[("s.yaml", RELU), ("k.py", kernel)]);
    let mut watch = Watch::start(&scratch, "");
    watch.next_run_says("No module named");
    scratch.write("helper.py", "WRONG = (");
    watch.next_run_says("SyntaxError");
    scratch.write("helper.py", "WRONG = 20");
    watch.next_run_says("[10/14] fail s[n=20]");
    scratch.write("helper.py", "WRONG = 99");
    watch.next_run_says("[1/14] pass s[n=20]");
    scratch.write("s.yaml", &RELU.replace("24]", "99]"));
    watch.next_run_says("[14/14] fail s[n=99]");
    assert_eq!(watch.interrupt(), Some(130));
    assert_all_gone(&scratch.read("pids"));
}

#[test]
fn it_follows_what_a_kernel_reads_and_loads_but_not_what_it_writes() {
    let kernel = format!(
        "import ctypes, os
runs = open('runs').read() if os.path.exists('runs') else ''
open('runs', 'w').write(runs + 'x')
FACTOR = float(open('factor').read()) * ctypes.CDLL('./l.so').factor()\n{SCALED}"
    );
    let scratch = Scratch::with(&[("s.yaml", ONE), ("k.py", &kernel), ("factor", "1")]);
    let build = |factor: u32| {
        scratch.write("l.c", &format!("int factor(void) {{ return {factor}; }}"));
        let mut cc = scratch.program("cc".as_ref());
        cc.args(["-shared", "-fPIC", "l.c", "-o", "new.so"]);
        assert!(cc.status().unwrap().success());
        fs::rename(scratch.path("new.so"), scratch.path("l.so")).unwrap();
    };
    build(1);
    let watch = Watch::start(&scratch, "");
    watch.next_run_says("pass");
    build(2);
    watch.next_run_says("fail");
    scratch.write("factor", "0.5");
    watch.next_run_says("pass");

    // As with `cp -p`, the size and the time of modification stay.
    let path = scratch.path("factor");
    let modified = fs::metadata(&path).unwrap().modified().unwrap();
    let copy = scratch.path("copy");
    fs::write(&copy, "0.7").unwrap();
    fs::File::open(&copy)
        .unwrap()
        .set_modified(modified)
        .unwrap();
    fs::rename(copy, path).unwrap();
    watch.next_run_says("fail");
    thread::sleep(Duration::from_millis(500));
    assert_eq!(scratch.read("runs"), "xxxx");
}

#[test]
fn mending_a_crash_a_hang_or_a_missing_file_sets_off_a_run() {
    let spec = "op: relu\ngrad: false\ninputs: {input: {file: x.npy}}";
    let kernel = "def relu(input):\n    import helper\n    return input.clip(0)";
    let scratch = Scratch::with(&[
        ("s.yaml", spec),
        ("k.py", kernel),
        ("helper.py", "import os; os.abort()"),
    ]);
    let watch = Watch::start(&scratch, "");
    watch.next_run_says("x.npy");
    let save = "import numpy, os; numpy.save('y.npy', numpy.ones(3)); os.rename('y.npy', 'x.npy')";
    scratch.python(&["-c", save]).exits(0);
    watch.next_run_says("crash");

    let hang = "import os, time
open('part', 'w').write(f'{os.getpid()} {os.getppid()}'); os.rename('part', 'pids'); time.sleep(600)";
    scratch.write("helper.py", hang);
    let has_begun = |_| {
        thread::sleep(Duration::from_millis(100));
        scratch.path("pids").exists()
    };
    assert!((0..900).any(has_begun));
    scratch.write("helper.py", "");
    watch.next_run_says("pass");
    assert_all_gone(&scratch.read("pids"));
}

#[test]
fn a_module_that_was_imported_before_the_fork_is_imported_again() {
    let kernel = format!("from early import FACTOR\n{SCALED}");
    let scratch = Scratch::with(&[
        ("s.yaml", ONE),
        ("k.py", &kernel),
        ("lib/sitecustomize.py", "import early"),
        ("lib/early.py", "FACTOR = 1"),
    ]);
    let mut command = Watch::command(&scratch, "");
    command.env("PYTHONPATH", scratch.path("lib"));
    let watch = Watch::of(command);
    watch.next_run_says("pass");
    scratch.write("lib/early.py", "FACTOR = 2.5");
    watch.next_run_says("fail");
}

#[test]
fn no_old_verdict_stays_in_a_report_or_keeps_a_case_from_running() {
    let kernel = |factor: &str| format!("FACTOR = {factor}\n{SCALED}");
    let scratch = Scratch::with(&[("s.yaml", ONE), ("k.py", &kernel("2"))]);
    let watch = Watch::start(&scratch, "--last-failed --report r.json");
    watch.next_run_says("[1/1] fail");
    scratch.write("k.py", &kernel("1"));
    watch.next_run_says("[1/1] pass");
    scratch.write("k.py", &kernel("("));
    watch.next_run_says("removed r.json");
    assert!(!scratch.path("r.json").exists());
    scratch.write("k.py", &kernel("3"));
    watch.next_run_says("[1/1] fail");
}
