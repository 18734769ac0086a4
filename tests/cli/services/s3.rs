//! Goldens in a bucket, on SeaweedFS.

use std::fs;
use std::path::Path;
use std::process::Command;

use super::daemon::{Daemon, free_ports, installed, listens};
use crate::support::{Ran, Scratch};

const USERS: &str = r#"{"identities": [{"name": "test", "actions": ["Admin", "Read", "Write", "List"],
  "credentials": [{"accessKey": "test-key", "secretKey": "test-secret"}]}]}"#;

/// The large case's output travels in parts.
const SPEC: &str =
    "{op: neg, inputs: {input: {shape: [$n]}}, grad: false, matrix: {n: [5, 4500000]}}";

/// SeaweedFS on loopback, with the bucket `team`.
struct Server {
    endpoint: String,
    daemon: Daemon,
}

fn start_server(scratch: &Scratch) -> Server {
    let ports: [u16; 8] = free_ports();
    let mut weed = scratch.program(&installed("weed", "seaweedfs from conda-forge"));
    weed.args([
        "server",
        "-dir=data",
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
        "-master.telemetry=false",
    ]);
    weed.args([
        "-s3",
        "-s3.config=users.json",
        "-s3.port.iceberg=0",
        "-master.volumeSizeLimitMB=64",
        "-volume.max=32",
    ]);
    for (index, part) in ["s3", "master", "volume", "filer"].into_iter().enumerate() {
        weed.args([
            format!("-{part}.port={}", ports[2 * index]),
            format!("-{part}.port.grpc={}", ports[2 * index + 1]),
        ]);
    }
    let endpoint = format!("http://127.0.0.1:{}", ports[0]);
    let is_ready = || {
        if !listens(ports[0]) {
            return false;
        }
        let made_bucket = put(scratch, &endpoint, "team", "");
        let wrote_object = put(scratch, &endpoint, "team/note", "hello");
        made_bucket || wrote_object
    };
    let daemon = Daemon::start(scratch, &mut weed, is_ready);
    Server { endpoint, daemon }
}

/// Makes a bucket or an object, and returns whether the server took it.
fn put(scratch: &Scratch, endpoint: &str, path: &str, body: &str) -> bool {
    let mut curl = scratch.program(Path::new("curl"));
    curl.args([
        "-sSf",
        "--noproxy",
        "*",
        "--aws-sigv4",
        "aws:amz:us-east-1:s3",
        "-u",
        "test-key:test-secret",
    ]);
    curl.args([
        "-H",
        "x-amz-content-sha256: UNSIGNED-PAYLOAD",
        "-X",
        "PUT",
        "--data-binary",
        body,
    ]);
    Ran::of(curl.arg(format!("{endpoint}/{path}"))).code == 0
}

/// A command on a machine whose local cache is the folder of that name.
fn command_on(scratch: &Scratch, endpoint: &str, machine: &str, line: &str) -> Command {
    let mut command = scratch.command(&format!("{line} --golden-cache {machine}"));
    for (name, _) in std::env::vars() {
        if name.starts_with("AWS_") {
            command.env_remove(name);
        }
    }
    command
        .env("AWS_ENDPOINT_URL", endpoint)
        .env("AWS_REGION", "us-east-1")
        .env("NO_PROXY", "127.0.0.1");
    command
        .env("AWS_ACCESS_KEY_ID", "test-key")
        .env("AWS_SECRET_ACCESS_KEY", "test-secret");
    command
}

#[test]
#[ignore = "it needs SeaweedFS: `cargo xtask services` runs it"]
fn machines_share_goldens_and_outlive_the_bucket() {
    let scratch = Scratch::with(&[("users.json", USERS), ("s.yaml", SPEC), ("data/.keep", "")]);
    let Server { endpoint, daemon } = start_server(&scratch);
    let command = |machine: &str, line: &str| command_on(&scratch, &endpoint, machine, line);
    let in_folder = |folder: &str, machine: &str, line: &str| {
        let line = format!("{line} --golden s3://team/{folder}");
        Ran::of(&mut command(machine, &line))
    };
    let on = |machine: &str, line: &str| in_folder("goldens", machine, line);
    let elsewhere = |machine: &str, line: &str| in_folder("other", machine, line);

    let ran = on("a", "run s.yaml").exits(0).says("0 cached, 2 computed");
    assert!(!ran.has("warning"));
    on("b", "run s.yaml --frozen").exits(0).says("2 cached");
    on("c", "golden pull").exits(0).says("pulled 2 goldens");
    on("c", "golden pull s.yaml")
        .exits(0)
        .says("pulled 0 goldens")
        .says("2 on both sides");
    scratch.run("golden verify s.yaml --golden c").exits(0);

    elsewhere("d", "golden pull s.yaml")
        .exits(2)
        .says("there is no golden of s[n=5]");
    elsewhere("c", "golden push")
        .exits(0)
        .says("pushed 2 goldens");
    elsewhere("d", "run s.yaml --frozen").exits(0);

    for key in scratch.list("a") {
        let path = format!("team/goldens/{key}/output.npy");
        assert!(put(&scratch, &endpoint, &path, "damaged"));
    }
    on("e", "golden pull")
        .exits(2)
        .says("output.npy does not match its checksum");
    assert_eq!(scratch.list("e"), [""; 0]);
    on("e", "run s.yaml")
        .exits(0)
        .says("the golden in s3://team/goldens is damaged")
        .says("2 computed");
    on("f", "run s.yaml --frozen").exits(0).says("2 cached");

    let mut stranger = command("g", "run s.yaml --golden s3://team/goldens");
    Ran::of(stranger.env("AWS_SECRET_ACCESS_KEY", "wrong"))
        .exits(0)
        .says("s3://team/goldens failed")
        .says("2 computed");
    drop(daemon);
    on("h", "run s.yaml")
        .exits(0)
        .says("s3://team/goldens failed")
        .says("so it was recomputed");
    let ran = on("a", "run s.yaml").exits(0).says("2 cached");
    assert!(!ran.has("warning"));
    fs::remove_dir_all(scratch.path("a")).unwrap();
    on("a", "run s.yaml --frozen")
        .exits(2)
        .says("--frozen makes none");
    on("b", "golden push")
        .exits(2)
        .says("s3://team/goldens failed");
}
