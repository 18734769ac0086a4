"""Measures the waits of someone who edits a kernel: after a save, and after crashes."""

from __future__ import annotations

import json
import signal
import statistics
import subprocess
import sys
import time
from pathlib import Path

SAVES = 7
RUNS = 3
SOUND = "def relu(input): return input.relu()\n"
CRASHING = "import os\ndef relu(input): os.abort()\n"


def measure(opcheck: str, folder: Path) -> None:
    inputs = {"input": {"shape": ["$size"]}}
    spec = {"op": "relu", "inputs": inputs, "matrix": {"size": list(range(100, 120))}}
    (folder / "spec.json").write_text(json.dumps(spec))
    command = [opcheck, "run", "spec.json", "-b", "torch@kernel.py", "--python", sys.executable]
    passing, crashing = (_run(command, folder, kernel) for kernel in (SOUND, CRASHING))
    print(f"  20 cases that pass: {passing:.1f} s")
    print(f"  20 cases that crash: {crashing:.1f} s, {crashing / passing:.2f}x")
    print(f"  from a save to the verdict: {_after_save(command, folder):.2f} s")


def _run(command: list[str], folder: Path, kernel: str) -> float:
    (folder / "kernel.py").write_text(kernel)
    times = []
    for _ in range(RUNS):
        started = time.perf_counter()
        done = subprocess.run(command, cwd=folder, capture_output=True, check=False)
        times.append(time.perf_counter() - started)
        if done.returncode != (kernel == CRASHING):
            raise RuntimeError(done.stderr.decode())
    return min(times)


def _after_save(command: list[str], folder: Path) -> float:
    times = []
    (folder / "kernel.py").write_text(SOUND)
    with subprocess.Popen(
        [*command, "--watch"], cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    ) as watcher:
        verdicts = (line for line in watcher.stderr or () if line.startswith(b"watching"))
        next(verdicts)
        for save in range(SAVES):
            started = time.perf_counter()
            (folder / "kernel.py").write_text(f"{SOUND}# {save}\n")
            next(verdicts)
            times.append(time.perf_counter() - started)
        watcher.send_signal(signal.SIGINT)
    return statistics.median(times)
