"""Runs a command, and measures its time and the memory of all its processes together."""

from __future__ import annotations

import contextlib
import resource
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Measured:
    seconds: float
    cpu_seconds: float
    # Anonymous and shared memory. Mapped files are left out: the kernel drops them at will.
    peak_bytes: int
    # What came from the disk, and not from the page cache.
    read_bytes: int
    output: str


def _family(pid: int) -> list[int]:
    children = []
    with contextlib.suppress(OSError):
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return [pid, *(member for child in children for member in _family(int(child)))]


def _memory(pid: int) -> int:
    """Count the runner's shared files once, whole, and each process's own pages."""
    total = 0
    with contextlib.suppress(OSError):
        for member in _family(pid):
            lines = Path(f"/proc/{member}/status").read_text().splitlines()
            total += sum(1024 * int(line.split()[1]) for line in lines if "RssAnon" in line)
        for descriptor in Path(f"/proc/{pid}/fd").iterdir():
            with contextlib.suppress(OSError):
                if "memfd:" in str(descriptor.readlink()):
                    total += 512 * descriptor.stat().st_blocks
    return total


def _spent() -> tuple[float, int]:
    """Return the seconds of CPU and the bytes from disk that children have taken so far."""
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime, 512 * usage.ru_inblock


def measure(command: list[str], folder: Path, status: int | None = 0) -> Measured:
    """Run a command that has to exit with `status`, if any. Memory is sampled every 20 ms."""
    with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
        started, before, peak = time.perf_counter(), _spent(), 0
        process = subprocess.Popen(command, cwd=folder, stdout=out, stderr=err)
        while process.poll() is None:
            peak = max(peak, _memory(process.pid))
            time.sleep(0.02)
        seconds = time.perf_counter() - started
        out.seek(0)
        err.seek(0)
        if status not in (None, process.returncode):
            ends = f"{out.read()[-4000:]}\n{err.read()[-2000:]}"
            sys.exit(f"{' '.join(command)} exited with {process.returncode}:\n{ends}")
        after = _spent()
        return Measured(seconds, after[0] - before[0], peak, after[1] - before[1], out.read())
