//! A launcher, over a real sshd.

use std::fs;
use std::path::Path;

use super::daemon::{Daemon, eventually, free_ports, installed, listens};
use crate::support::{Ran, Scratch, python};

const KERNELS: &str = "
import os, pathlib, re

def neg(x):
    print('noise' * 20000)
    return -x

def abs(x):
    x[-1] += 1
    return x.__abs__()

def exp(x):
    os.abort()

def sin(x):
    pathlib.Path('hung').write_text(str(os.getpid()))
    re.match('(a*)*b', 'a' * 99)

def cos(x):
    assert os.environ['GREETING'] == '''it's $HOME; \"so\"!'''
    return __import__('numpy').cos(x)
";

/// An sshd on loopback. It leaves the key `user` and the file `known_hosts` for its client.
fn start_sshd(scratch: &Scratch, port: u16) -> Daemon {
    let here = scratch.path("").display().to_string();
    for key in ["host", "user"] {
        let mut keygen = scratch.program(&installed("ssh-keygen", "openssh-client"));
        Ran::of(keygen.args(["-q", "-t", "ed25519", "-N", "", "-f", key])).exits(0);
    }
    let config = format!(
        "ListenAddress 127.0.0.1:{port}\nHostKey {here}host\nAuthorizedKeysFile {here}user.pub\nPidFile none\nStrictModes no\nUsePAM no\n"
    );
    scratch.write("sshd_config", &config);
    scratch.write(
        "known_hosts",
        &format!("[127.0.0.1]:{port} {}", scratch.read("host.pub")),
    );
    // As root, sshd needs this folder, which its service would make.
    let _ = fs::create_dir_all("/run/sshd");
    let mut sshd = scratch.program(&installed("sshd", "openssh-server"));
    Daemon::start(
        scratch,
        sshd.args(["-De", "-f", &format!("{here}sshd_config")]),
        || listens(port),
    )
}

#[test]
#[ignore = "it needs sshd: `cargo xtask services` runs it"]
fn workers_run_over_ssh_with_their_tensors_on_the_pipe() {
    let spec =
        "{op: $op, inputs: {input: {shape: [700000]}}, matrix: {op: [neg, abs, exp, sin, cos]}}";
    let scratch = Scratch::with(&[("far away/k.py", KERNELS), ("s.yaml", spec)]);
    let [port] = free_ports();
    let here = scratch.path("").display().to_string();
    let sshd = start_sshd(&scratch, port);

    let launcher = format!(
        "launcher = 'ssh -F none -p {port} -i {here}user -o IdentitiesOnly=yes -o BatchMode=yes -o UserKnownHostsFile={here}known_hosts 127.0.0.1'"
    );
    let shared =
        |name: &str, address: &str| format!("[backends.{name}]\nuse = '{address}'\n{launcher}\n");
    let board = format!(
        "{}folder = '{here}far away'\npython = '{}'\nenv = {{GREETING = '''it's $HOME; \"so\"!'''}}\n",
        shared("board", "numpy@k.py"),
        python()
    );
    let fused = shared(
        "fused",
        &format!("torch@{}", crate::support::repo("examples/fused/sound.py")),
    );
    scratch.write(
        "opcheck.toml",
        &[
            board,
            fused,
            shared("native", "c@libpool.so"),
            shared("tch", "libtorch"),
            shared("ort", "onnxruntime"),
        ]
        .concat(),
    );

    let ran = scratch
        .report("run s.yaml -b board --timeout 8")
        .exits(1)
        .says("changed its input");
    let expected = [
        ("neg", "pass"),
        ("abs", "fail"),
        ("exp", "crash"),
        ("sin", "timeout"),
        ("cos", "pass"),
    ];
    for (op, status) in expected {
        assert_eq!(
            ran.case(&format!("s[op={op}]"))["status"],
            status,
            "{}",
            ran.out
        );
    }
    let state = Path::new("/proc")
        .join(scratch.read("far away/hung"))
        .join("stat");
    let is_gone = || fs::read_to_string(&state).map_or(true, |text| text.contains(") Z "));
    assert!(eventually(is_gone), "the kernel that hung was left running");

    scratch
        .run("run %/examples/fused/add_rms_norm.yaml -b fused")
        .exits(0)
        .says("after.residual");
    scratch.compile("examples/c/max_pool.c", "libpool.so");
    scratch.run("run %/examples/c -b native").exits(0);
    scratch.run("run %/specs/maxpool.yaml -b tch").exits(0);
    scratch.run("doctor -b ort").exits(0);
    drop(sshd);
    scratch
        .run("run s.yaml -b board")
        .exits(2)
        .says("board will not start")
        .says("Connection refused");
}
