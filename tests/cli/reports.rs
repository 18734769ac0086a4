//! The four reports, and `--dump`.

use std::env;
use std::path::PathBuf;

use crate::backends::{LENGTHS, UNRULY};
use crate::support::{Ran, Scratch, repo};

const NAME: &str = "<img src=x onerror=document.title='owned'>|`&*a*]]></script>";

/// A run with a hostile name, a hostile message, and one case of most statuses.
fn reported() -> Scratch {
    let scratch = Scratch::with(&[("s.yaml", &format!("name: \"{NAME}\"\nseed: 41\n{LENGTHS}"))]);
    let reports =
        "--report out/r.json --report out/r.xml --report out/r.md --report out/r.html --dump dump";
    scratch
        .run(&format!(
            "run s.yaml -b {UNRULY} --filter 'n=[1278]' {reports}"
        ))
        .exits(1);
    scratch
}

/// The browser that `cargo xtask test` names, or else the one on `PATH`.
fn chromium() -> PathBuf {
    if let Some(named) = env::var_os("OPCHECK_TEST_CHROMIUM") {
        let named = PathBuf::from(named);
        assert!(
            named.is_file(),
            "there is no chromium at {}, which OPCHECK_TEST_CHROMIUM names",
            named.display()
        );
        return named;
    }
    let path = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&path)
        .map(|folder| folder.join("chromium"))
        .find(|program| program.is_file())
        .expect("there is no chromium: put it on PATH, or name it in OPCHECK_TEST_CHROMIUM")
}

/// What `script` returns when it runs at the end of the page, in headless Chromium.
pub fn in_browser(scratch: &Scratch, page: &str, script: &str) -> serde_json::Value {
    let probe = format!(
        "<script>document.body.textContent = '@@' + encodeURIComponent(JSON.stringify((() => {{{script}}})())) + '@@'</script></body>"
    );
    scratch.write("page.html", &scratch.read(page).replace("</body>", &probe));
    let mut browser = scratch.program(&chromium());
    browser.args([
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-sync",
    ]);
    browser.args([
        "--disable-background-networking",
        "--disable-component-update",
        "--host-resolver-rules=MAP * ~NOTFOUND",
    ]);
    // Chromium's sandbox does not start as root.
    if rustix::process::geteuid().is_root() {
        browser.arg("--no-sandbox");
    }
    browser.arg(format!(
        "--user-data-dir={}",
        scratch.path("profile").display()
    ));
    let dom = Ran::of(browser.arg("--dump-dom").arg(scratch.path("page.html")))
        .exits(0)
        .out;
    let decode = "import sys, urllib.parse as u; print(u.unquote(sys.argv[1]))";
    serde_json::from_str(
        &scratch
            .python(&["-c", decode, dom.split("@@").nth(1).unwrap()])
            .out,
    )
    .expect("the page's script ran")
}

#[test]
fn json_follows_its_published_schema() {
    let scratch = reported();
    let schema = scratch.run("schema report").exits(0).out;
    assert_eq!(
        schema,
        std::fs::read_to_string(repo("docs/report.schema.json")).unwrap(),
        "run `opcheck schema report`"
    );
    scratch.write("schema.json", &schema);
    scratch
        .run("compare s.yaml -b libtorch -b libtorch --save-baseline b.json")
        .exits(0);
    scratch
        .run("compare s.yaml -b libtorch -b libtorch --baseline b.json --report both.json")
        .exits(0);
    let validate = "
import json, jsonschema
schema, report = json.load(open('schema.json')), json.load(open('out/r.json'))
jsonschema.validate(report, schema)
jsonschema.validate(json.load(open('both.json')), schema)
print(report['version'], report['candidates'][0]['device'], report['cases'][0]['seed'])
report['cases'][0]['status'] = 'fine'
assert not jsonschema.Draft202012Validator(schema).is_valid(report)
";
    assert_eq!(scratch.python(&["-c", validate]).exits(0).out, "1 cpu 41\n");
}

#[test]
fn junit_and_markdown_keep_text_as_text() {
    let scratch = reported();
    let read = "
import xml.etree.ElementTree as E
suite = E.parse('out/r.xml').getroot()[0]
print(*(suite.get(key) for key in ('tests', 'failures', 'errors')))
print(suite.find('testcase').get('name'))
print(suite.find('properties/*[@name=\"seed\"]').get('value'), suite.find('testcase/error').get('message'))
";
    let ran = scratch.python(&["-c", read]).exits(0).says(&format!(
        "4 1 2 {NAME}[n=1] 41 ValueError: bad <b>stride</b>"
    ));
    assert!(!ran.out.contains('\x1b'));

    let markdown = scratch.read("out/r.md");
    let outside_fences: String = markdown.split("```").step_by(2).collect();
    assert!(!outside_fences.contains("<img"));
    assert!(!outside_fences.contains("<b>"));
    assert!(markdown.contains("seed 41"));
    let rows: Vec<_> = outside_fences
        .lines()
        .filter(|line| line.starts_with('|'))
        .collect();
    assert!(
        rows.len() == 6 && rows.iter().all(|row| row.matches('|').count() == 9),
        "{markdown}"
    );
    scratch
        .run("run s.yaml --report r.txt")
        .exits(2)
        .says("must end in");
}

#[test]
fn the_page_filters_and_draws_and_keeps_text_as_text() {
    let script = "
        const rows = () => [...document.querySelectorAll('tr.case')];
        const all = rows().length, status = document.getElementById('status');
        const message = document.querySelector('tr.detail').textContent;
        status.value = 'fail';
        status.dispatchEvent(new Event('input'));
        rows()[0].click();
        const pixel = document.querySelector('canvas').getContext('2d').getImageData(0, 0, 1, 1).data;
        return {all, ids: rows().map(row => row.cells[1].textContent), message, red: pixel[0] > 2 * pixel[2],
            injected: document.querySelectorAll('img, b').length, title: document.title,
            matrix: document.getElementById('matrix').textContent, bars: document.querySelectorAll('#histogram .bars > div').length};";
    let seen = in_browser(&reported(), "out/r.html", script);
    assert_eq!(seen["all"], 4);
    assert_eq!(seen["injected"], 0);
    assert_eq!(seen["bars"], 10);
    assert_eq!(seen["red"], true);
    assert_eq!(seen["ids"], serde_json::json!([format!("{NAME}[n=8]")]));
    assert_eq!(seen["title"], "opcheck report");
    assert!(
        seen["message"]
            .as_str()
            .unwrap()
            .contains("bad <b>stride</b>")
    );
    assert!(
        seen["matrix"]
            .as_str()
            .unwrap()
            .contains("relu1 pass, 1 error, 1 unsupported, 1 fail"),
        "{seen}"
    );
}

#[test]
fn the_page_holds_10000_cases_in_a_small_tree() {
    let hundred = format!("{:?}", (0..100).collect::<Vec<_>>());
    let spec = format!(
        "op: relu\ngrad: false\ntags: [t$a, t$b]\ninputs: {{input: {{shape: [9]}}}}\nmatrix: {{a: {hundred}, b: {hundred}}}"
    );
    let scratch = Scratch::with(&[("s.yaml", &spec)]);
    scratch
        .run("run s.yaml --report r.html --report r.md")
        .exits(0);
    let script = "
        const nodes = document.querySelectorAll('*').length, search = document.getElementById('search');
        search.value = 'a=99,';
        search.dispatchEvent(new Event('input'));
        return [nodes < 2000, document.getElementById('shown').textContent];";
    assert_eq!(
        in_browser(&scratch, "r.html", script),
        serde_json::json!([true, "1–100 of 100"])
    );
    assert!(scratch.read("r.md").len() < 1 << 20);
}

#[test]
fn dump_saves_a_failing_cases_tensors() {
    let check = "
import glob, numpy as n
[folder] = glob.glob('dump/*n_8*')
x, got, golden = (n.load(f'{folder}/{name}.npy') for name in ('input.input', 'got.output', 'golden.output'))
assert (golden == x.clip(0)).all() and (got == golden + 1).all()
print(len(glob.glob('dump/*')))
";
    assert_eq!(reported().python(&["-c", check]).exits(0).out, "2\n");
}
