"""The pytest plugin, in pytest runs of its own."""

import json

import pytest

SUITE = """
import os, numpy as np, opcheck, pytest

def kernel(x):
    return (np.tanh(x.astype("float64")) * float(os.environ.get("FACTOR", 1))).astype(x.dtype)

@pytest.mark.parametrize("size", [1000, 2000])
def test_tanh(size):
    x = np.random.default_rng(0).standard_normal(size).astype("float32")
    opcheck.check(kernel, np.tanh, (x,), tolerance={"rtol": 1e-3})
    opcheck.check(kernel, np.tanh, (2 * x,), tolerance={"rtol": 1e-3})

def test_expected():
    with pytest.raises(opcheck.Mismatch):
        opcheck.check(np.sin, np.tanh, (np.ones(3),))
"""


@pytest.fixture
def run(pytester):
    pytester.makepyfile(test_suite=SUITE)
    return lambda *args: pytester.runpytest_subprocess("-p", "opcheck.pytest_plugin", *args)


def test_a_failure_shows_the_table_and_the_diagnosis(run, monkeypatch):
    monkeypatch.setenv("FACTOR", "2")
    ran = run("-k", "1000")
    ran.assert_outcomes(failed=1, deselected=2)
    ran.stdout.fnmatch_lines(["*case and tensor*", "*1,000 of 1,000 elements are wrong*"])
    assert "_run.py" not in ran.stdout.str()


@pytest.mark.parametrize("workers", [[], ["-n", "2"]])
def test_reports_and_the_gate_go_by_test_id(run, pytester, monkeypatch, workers):
    files = ["--opcheck-report=r.json", "--opcheck-report=r.html"]
    assert run(*workers, *files, "--opcheck-save-baseline=b.json").ret == 0
    cases = json.loads((pytester.path / "r.json").read_text())["cases"]
    assert [(case["id"].partition("::")[2], case["status"]) for case in cases] == [
        ("test_expected", "xfail"),
        ("test_tanh[1000]", "pass"),
        ("test_tanh[1000]/2", "pass"),
        ("test_tanh[2000]", "pass"),
        ("test_tanh[2000]/2", "pass"),
    ]
    assert run(*workers, "--opcheck-baseline=b.json").ret == 0
    assert run("--opcheck-baseline=b.json", "-k", "1000").ret == 0
    monkeypatch.setenv("FACTOR", "1.0001")
    ran = run(*workers, "--opcheck-baseline=b.json")
    ran.assert_outcomes(passed=3)
    ran.stdout.fnmatch_lines(["*the gate fails on 4 changes*"])
    assert ran.ret == 1


def test_a_gate_that_compared_nothing_does_not_pass(run):
    assert run("--opcheck-save-baseline=b.json").ret == 0
    assert run("--opcheck-baseline=b.json", "-k", "expected").ret == 1


@pytest.mark.parametrize("flag", ["--opcheck-baseline=none.json", "--opcheck-report=r.txt"])
def test_a_bad_file_stops_the_run_before_any_test(run, flag):
    ran = run(flag)
    assert ran.ret == pytest.ExitCode.USAGE_ERROR
    assert flag.partition("=")[2] in ran.stderr.str()


def test_spec_files_are_collected(run, pytester):
    spec = "op: abs\ninputs: {input: {shape: [$n]}}\nmatrix: {n: [3, 40]}"
    pytester.makefile(".yaml", sizes=spec)
    pytester.makepyfile(k="def abs(x): return x.__abs__() * (x.size < 10)")
    ran = run("sizes.yaml", "--opcheck-backend=numpy@k.py", "--opcheck-report=r.json")
    ran.assert_outcomes(passed=1, failed=1)
    ran.stdout.fnmatch_lines(["*40 of 40 elements are wrong*", "*rerun: *"])
    pytester.makeini("[pytest]\nopcheck_specs = *.yaml")
    pytester.makefile(".toml", opcheck='backend = "numpy@k.py"')
    run("-n", "2").assert_outcomes(passed=4, failed=1)
    pytester.makefile(".yaml", sizes=spec.replace("abs", "abss"))
    run().stdout.fnmatch_lines(["*did you mean `abs`?*"])


def test_a_run_that_does_not_use_it_loads_nothing(run, pytester):
    unused = "import sys\ndef test(): assert not {'numpy', 'opcheck._engine'} & set(sys.modules)"
    pytester.makepyfile(test_suite=unused)
    run().assert_outcomes(passed=1)


def test_one_engine_serves_the_whole_run(run, pytester):
    counting = """
import os, subprocess
def test_last():
    children = open(f"/proc/self/task/{os.getpid()}/children").read().split()
    assert len(children) == 1
    assert len(os.listdir("/proc/self/fd")) < 30
"""
    pytester.makepyfile(test_suite=SUITE + counting)
    run().assert_outcomes(passed=4)
