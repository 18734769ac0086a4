//! The `sbatch` recipe, and `srun` as a launcher, on a Slurm of one node.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use super::daemon::{Daemon, free_ports, installed};
use crate::support::{Ran, Scratch, repo};

/// A cluster of one node, with its files in `here`. `control` and `node` are its daemons' ports.
fn slurm_conf(here: &str, host: &str, user: &str, control: u16, node: u16) -> String {
    format!(
        "ClusterName=test\nSlurmctldHost={host}(127.0.0.1)\nSlurmctldPort={control}\nSlurmdPort={node}
SlurmUser={user}\nSlurmdUser={user}\nAuthInfo=socket={here}munge.socket
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
StateSaveLocation={here}state\nSlurmdSpoolDir={here}spool
SlurmctldPidFile={here}slurmctld.pid\nSlurmdPidFile={here}slurmd.pid
ProctrackType=proctrack/linuxproc\nTaskPlugin=task/none\nMpiDefault=none\nMailProg=/bin/true
SelectType=select/cons_tres\nSelectTypeParameters=CR_CPU\nSlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
NodeName={host} NodeAddr=127.0.0.1 CPUs=2\nPartitionName=all Nodes={host} Default=YES State=UP\n"
    )
}

#[test]
#[ignore = "it needs Slurm: `cargo xtask services` runs it"]
fn the_recipe_checks_shards_and_merges_them() {
    let scratch = Scratch::with(&[("state/.keep", ""), ("spool/.keep", "")]);
    let [control, node] = free_ports();
    let here = scratch.path("").display().to_string();
    let said = |program: &str, flag: &str| {
        Ran::of(Command::new(program).arg(flag))
            .out
            .trim()
            .to_owned()
    };
    let host = said("hostname", "-s");
    let user = said("id", "-un");
    let config = slurm_conf(&here, &host, &user, control, node);
    scratch.write("slurm.conf", &config);
    let bin = Path::new(env!("CARGO_BIN_EXE_opcheck")).parent().unwrap();
    let within = |mut command: Command| {
        let path = format!("{}:{}", bin.display(), env::var("PATH").unwrap());
        command
            .env("SLURM_CONF", scratch.path("slurm.conf"))
            .env("PATH", path);
        command
    };
    let slurm = |name: &str| within(scratch.program(&installed(name, "slurm-wlm")));

    Ran::of(slurm("mungekey").args(["--create", "--keyfile", "munge.key"])).exits(0);
    let files = ["key", "pid", "seed"].map(|kind| format!("--{kind}-file={here}munge.{kind}"));
    let mut munged = slurm("munged");
    munged
        .args([
            "--foreground",
            "--force",
            &format!("--socket={here}munge.socket"),
        ])
        .args(files);
    let _munged = Daemon::start(&scratch, &mut munged, || {
        scratch.path("munge.socket").exists()
    });
    let _control = Daemon::start(&scratch, slurm("slurmctld").arg("-Di"), || {
        super::daemon::listens(control)
    });
    let is_idle = || Ran::of(slurm("sinfo").args(["-h", "-o", "%t"])).out.trim() == "idle";
    let _node = Daemon::start(&scratch, slurm("slurmd").args(["-D", "-N", &host]), is_idle);

    let submit = |arguments: &[&str]| {
        Ran::of(
            within(scratch.program(Path::new(&repo("examples/slurm/submit.sh")))).args(arguments),
        )
    };
    let spec = repo("specs/maxpool.yaml");
    let whole = scratch
        .report("run %/specs/maxpool.yaml")
        .exits(0)
        .cases()
        .len();
    submit(&["3", &spec])
        .exits(0)
        .says(&format!("{whole} cases: {whole} pass"));
    let run = scratch
        .path("opcheck-runs")
        .join(&scratch.list("opcheck-runs")[0]);
    assert!(
        fs::read_to_string(run.join("report.html"))
            .unwrap()
            .contains("maxpool/negative")
    );
    let faulty = format!("torch@{}:max_pool", repo("examples/max_pool.py"));
    submit(&["2", &spec, "-b", &faulty])
        .exits(1)
        .says("FAIL maxpool/negative");

    scratch.write(
        "opcheck.toml",
        "[backends.node]\nuse = 'libtorch'\nlauncher = 'srun'",
    );
    Ran::of(&mut within(
        scratch.command("run %/specs/maxpool.yaml -b node"),
    ))
    .exits(0)
    .says(&format!("{whole} pass"));
}
