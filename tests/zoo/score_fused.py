"""Score `opcheck run` on the zoo of fused kernels, whose bounds come from tracing."""

import json
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

FOLDER = Path(__file__).parent / "fused"
ZOO: list[dict[str, Any]] = json.loads((FOLDER / "zoo.json").read_text())
#: The most that a median tolerance may be, in errors of the sound kernels.
LOOSEST = 150

Entry = dict[str, Any]


def op_of(entry: Entry) -> str:
    return Path(entry["spec"]).stem


def run(opcheck: str, folder: Path, entry: Entry, seeds: range) -> list[Entry]:
    """Return the cases of one kernel, in the dtypes of its label."""
    text = (FOLDER / entry["spec"]).read_text()
    seeded = text.replace("\nmatrix: {", f"\nseed: $seed\nmatrix: {{seed: {list(seeds)}, ")
    (folder / entry["spec"]).write_text(seeded)
    command = [opcheck, "run", entry["spec"], "-b", f"torch@{entry['kernel']}"]
    command += ["--filter", f"dtype=({'|'.join(entry['dtypes'])})"]
    command += ["--python", sys.executable, "--report", "report.json"]
    ran = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if ran.returncode not in (0, 1):
        sys.exit(f"{entry['name']}: exit status {ran.returncode}\n{ran.stdout}{ran.stderr}")
    cases: list[Entry] = json.loads((folder / "report.json").read_text())["cases"]
    return cases


def share(tensor: Entry) -> float:
    return max(map(float, [tensor["used"], *tensor.get("whole", {}).values()]))


def largest_share(cases: list[Entry]) -> float:
    return max(share(tensor) for case in cases for tensor in case["tensors"])


def score_kernel(entry: Entry, cases: list[Entry]) -> bool:
    """Print whether the verdicts agree with the kernel's label, and return that."""
    by_dtype = [[case for case in cases if case["dtype"] == dtype] for dtype in entry["dtypes"]]
    if entry["sound"]:
        is_right = all(case["status"] == "pass" for case in cases)
        found = f"{len(cases)} cases, {largest_share(cases):.0%} of the bound at most"
    else:
        is_right = all(any(case["status"] == "fail" for case in some) for some in by_dtype)
        found = f"{min(map(largest_share, by_dtype)):.3g} times the bound at least"
    words = ("FLAGGED", "passed") if entry["sound"] else ("MISSED", "caught")
    print(f"{words[is_right]:8}{entry['name']:46}{found}", flush=True)
    return is_right


def looseness(cases: list[Entry]) -> Iterator[tuple[str, float]]:
    """Give, for each dtype, the median over the tensors of the tolerance over the worst error."""
    for dtype in dict.fromkeys(case["dtype"] for case in cases):
        tensors = [tensor for case in cases if case["dtype"] == dtype for tensor in case["tensors"]]
        shares = [float(tensor["used"]) for tensor in tensors]
        yield dtype, statistics.median(1 / used for used in shares if used > 0)


def score(opcheck: str, names: Collection[str], first_seed: int, seeds: int) -> bool:
    """Score these kernels or ops, or all if none is named. Return whether the zoo is satisfied."""
    chosen = [entry for entry in ZOO if not names or {entry["name"], op_of(entry)} & {*names}]
    agreed: dict[bool, list[bool]] = {True: [], False: []}
    ratios: list[float] = []
    for op in dict.fromkeys(map(op_of, chosen)):
        sound_cases = []
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(shutil.copytree(FOLDER, Path(scratch, "fused")))
            for entry in (entry for entry in chosen if op_of(entry) == op):
                count = seeds if entry["sound"] else 1
                cases = run(opcheck, folder, entry, range(first_seed, first_seed + count))
                agreed[entry["sound"]].append(score_kernel(entry, cases))
                sound_cases += cases if entry["sound"] else []
        for dtype, ratio in looseness(sound_cases):
            print(f"{'':8}{op} in {dtype}: the median tolerance is {ratio:.1f} times the error")
            ratios.append(ratio)
    faulty, sound = agreed[False], agreed[True]
    print(f"\n{sum(faulty)} of {len(faulty)} faulty fused kernels caught")
    print(f"{sound.count(False)} of {len(sound)} sound fused kernels flagged")
    return all(faulty + sound) and all(ratio <= LOOSEST for ratio in ratios)
