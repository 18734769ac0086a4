"""Measure opcheck against a hand-written check, and at scale. `cargo xtask bench` runs this."""

from __future__ import annotations

import argparse
import json
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from os import cpu_count
from pathlib import Path
from typing import Any

import daily
import numpy as np
from measure import Measured, measure
from workloads import WORKLOADS, group_norm

HERE = Path(__file__).resolve().parent
PHASES = ("golden", "inputs", "worker", "judge")

# The quickest counts, on both sides: the first may have to read its cache back from the disk.
WARM_RUNS = 3

IDLE = {"op": "relu", "inputs": {"input": {"shape": [1]}}}

# Wrong in one element past the reach of a 32-bit index.
ONE_WRONG = """
def relu(x):
    y = x.relu()
    y[2**31 + 5] += 1
    return y
"""


class Bench:
    def __init__(self, opcheck: str, folder: Path) -> None:
        self.opcheck, self.folder = opcheck, folder

    def run(
        self, spec: Any, backend: str = "torch", status: int | None = 0
    ) -> tuple[Measured, Any]:
        """Run a spec, or the specs at a path. Return the measures and the report."""
        if not isinstance(spec, Path):
            (self.folder / "spec.json").write_text(json.dumps(spec))
        command = [self.opcheck, "run", str(spec if isinstance(spec, Path) else "spec.json")]
        command += ["-b", backend, "--python", sys.executable, "--report", "report.json"]
        command += ["--golden", "golden"]
        measured = measure(command, self.folder, status)
        return measured, json.loads((self.folder / "report.json").read_text())

    def stored(self) -> int:
        return sum(file.stat().st_size for file in (self.folder / "golden").glob("*/*"))

    def forget(self) -> None:
        for name in ("golden", "cache"):
            shutil.rmtree(self.folder / name, ignore_errors=True)


def phases(report: Any) -> dict[str, float]:
    """Seconds, summed over the cases."""
    times = [case["time"] for case in report["cases"]]
    passes = [own["candidate"] for own in times]
    kernel = sum(own["forward_ms"] + (own["backward_ms"] or 0) for own in passes) / 1e3
    split = {name: sum(own["phases"][f"{name}_ms"] for own in times) / 1e3 for name in PHASES}
    return {"start": report["summary"]["start_seconds"], "kernel": kernel, **split}


def describe(label: str, measured: Measured, report: Any) -> str:
    parts = ", ".join(f"{name} {seconds:.2f}" for name, seconds in phases(report).items())
    times = f"{measured.seconds:.1f} s, {measured.cpu_seconds:.1f} s of CPU"
    sizes = f"{measured.peak_bytes / 1e9:.2f} GB, {measured.read_bytes / 1e9:.2f} GB from disk"
    return f"  {label}: {times}, {sizes} ({parts})"


def read_bandwidth() -> float:
    """Bytes a second, with every core reading its own GB."""
    parts = [np.ones(1 << 27, np.uint64) for _ in range(min(cpu_count() or 1, 8))]
    with ThreadPoolExecutor(len(parts)) as pool:
        times = []
        for _ in range(3):
            started = time.perf_counter()
            list(pool.map(np.max, parts))
            times.append(time.perf_counter() - started)
    return sum(part.nbytes for part in parts) / min(times)


def side_by_side(name: str, bench: Bench) -> None:
    cases = WORKLOADS[name]
    spec = {"cases": [case.spec() for case in cases]}
    alone = [sys.executable, str(HERE / "by_hand.py"), name]
    by_hand = [*alone, "cache"]
    cold, cold_report = bench.run(spec)
    warm, report = min((bench.run(spec) for _ in range(WARM_RUNS)), key=lambda run: run[0].seconds)
    stored = bench.stored()
    bench.forget()
    their_cold, *others = (measure(by_hand, bench.folder) for _ in range(1 + WARM_RUNS))
    their_warm = min(others, key=lambda run: run.seconds)
    theirs, ours = json.loads(their_warm.output), phases(report)
    # opcheck readies memory while its worker starts, so only an idle start counts as import.
    importing = min(ours["start"], phases(bench.run(IDLE)[1])["start"])
    outside = warm.seconds - importing - ours["kernel"]
    their_outside = theirs["checking"] - theirs["kernel"]
    results, own = sum(case.results() for case in cases), max(case.own_bytes() for case in cases)
    judged = sum(case.own_bytes() / 2 for case in cases) + stored
    # The kernel alone holds the case's tensors once, beside its framework and its scratch memory.
    allowed = own + measure(alone, bench.folder).peak_bytes

    print(describe("cold", cold, cold_report), describe("warm", warm, report), sep="\n")
    for label, other in (("cold", their_cold), ("warm", their_warm)):
        sizes = f"{other.peak_bytes / 1e9:.2f} GB, {other.read_bytes / 1e9:.2f} GB from disk"
        print(f"  by hand, {label}: {other.seconds:.1f} s, {sizes}")
    print(f"  warm, outside import and kernel: {outside:.2f} s against {their_outside:.2f} s,")
    print(f"    {outside / their_outside:.2f}x, and {1e3 * outside / len(cases):.2f} ms a case")
    print(f"  warm, whole run: {warm.seconds / their_warm.seconds:.2f}x")
    print(f"  cold, whole run: {cold.seconds / their_cold.seconds:.2f}x")
    print(f"  the case's own tensors: {own / 1e9:.2f} GB")
    print(f"  twice those, with the kernel's framework and scratch: {allowed / 1e9:.2f} GB")
    print(f"  judging: {judged / ours['judge'] / 1e9:.1f} GB/s")
    print(f"  store: {stored / (4 * results):.2f}x the results in float32")


def machine(bench: Bench) -> None:
    idle, _ = bench.run(IDLE)
    print(f"  read bandwidth: {read_bandwidth() / 1e9:.1f} GB/s")
    print(f"  opcheck and two idle workers: {idle.peak_bytes / 1e9:.2f} GB")


def large(bench: Bench) -> None:
    for path in sorted((HERE.parents[1] / "specs/large").glob("*.yaml")):
        measured, report = bench.run(path, status=None)
        print(describe(f"{path.stem}, cold", measured, report))
        print(
            f"    {report['summary']['counts']}, {bench.stored() / 1e9:.1f} GB stored", flush=True
        )
        for case in report["cases"]:
            for tensor in (own for own in case["tensors"] if own["status"] == "fail"):
                print(f"    {case['id']} {tensor['name']}: {tensor['message']},", tensor["max_abs"])
        bench.forget()


def scale(bench: Bench) -> None:
    specs: dict[str, Any] = {}
    for batch in (10, 100):
        specs[f"group_norm [{batch},32,320,320]"] = group_norm([batch, 32, 320, 320]).spec()
    for count in (10_000, 100_000):
        inputs, matrix = {"input": {"shape": [64]}}, {"seed": list(range(count))}
        specs[f"{count} cases"] = {"op": "neg", "inputs": inputs, "seed": "$seed", "matrix": matrix}
    for label, spec in specs.items():
        for state in ("cold", "warm"):
            print(describe(f"{label}, {state}", *bench.run(spec, "libtorch")))
        bench.forget()


def huge(bench: Bench) -> None:
    inputs = {"input": {"shape": [2**31 + 4096], "range": [-1, 1]}}
    spec = {"op": "relu", "dtype": "float16", "inputs": inputs, "grad": False}
    print(describe("2^31 + 4096 elements, cold", *bench.run(spec)))
    (bench.folder / "one_wrong.py").write_text(ONE_WRONG)
    output = bench.run(spec, "torch@one_wrong.py", status=1)[1]["cases"][0]["tensors"][0]
    print(f"  with one made wrong: {output['mismatched']} found, at {output['worst'][0]['index']}")


def in_pytest(bench: Bench) -> None:
    def run(*variables: str) -> float:
        command = ["env", f"PYTHONPATH={HERE.parents[1] / 'python'}", *variables]
        command += [f"OPCHECK_PROGRAM={bench.opcheck}", f"OPCHECK_CACHE={bench.folder / 'cache'}"]
        command += [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
        return measure([*command, str(HERE / "small_checks.py")], bench.folder).seconds

    by_hand = min(run("BY_HAND=1") for _ in range(WARM_RUNS))
    cold = run()
    warm = min(run() for _ in range(WARM_RUNS))
    print(f"  assert_close: {by_hand:.1f} s")
    for label, seconds in (("cold", cold), ("warm", warm)):
        print(f"  opcheck.check, {label}: {seconds:.1f} s, {seconds / by_hand:.2f}x")


def main() -> None:
    usual: dict[str, Callable[[Bench], None]] = {"machine": machine}
    usual |= {name: partial(side_by_side, name) for name in WORKLOADS}
    usual["pytest"] = in_pytest
    usual["daily"] = lambda bench: daily.measure(bench.opcheck, bench.folder)
    parts = usual | {"large": large, "scale": scale, "huge": huge}
    parser = argparse.ArgumentParser(prog="cargo xtask bench", description=__doc__)
    parser.add_argument("opcheck", help=argparse.SUPPRESS)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(parts)}; default: the first seven")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"there is no part {', '.join(sorted(unknown))}")
    for name in options.parts or usual:
        print(name, flush=True)
        # Not in /tmp, which may be memory.
        with tempfile.TemporaryDirectory(dir=Path(options.opcheck).parent) as folder:
            parts[name](Bench(options.opcheck, Path(folder)))
        sys.stdout.flush()


if __name__ == "__main__":
    main()
