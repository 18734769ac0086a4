"""Score `opcheck probe` on the zoo, and `opcheck run` on the fused one, for `cargo xtask zoo`."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import score_fused

HERE = Path(__file__).parent

# Several kinds of fault, and a few sound kernels.
QUICK = (
    "max_pool2d_duplicate_ties",
    "max_pool2d_split_ties",
    "layer_norm_upstream_strides",
    "matmul_tf32",
    "matmul_split_k",
    "softmax_masked_prefix",
    "sum_lost_update",
    "sigmoid_mutates_input",
    "sigmoid_exp2",
    "adamw",
    "jsd_loss",
    "softcap_attention",
)


def probe(opcheck: str, entry: dict[str, Any], seed: int) -> tuple[bool, str]:
    """Return whether the probe agrees with the kernel's label, and what it found."""
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.json")
        command = [opcheck, "probe", entry["op"], "-b", f"torch@{HERE / entry['kernel']}"]
        command += ["--dtype", ",".join(entry["dtypes"]), "--seed", str(seed)]
        command += ["--python", sys.executable, "--report", str(report)]
        run = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
        if run.returncode not in (0, 1):
            return False, f"exit status {run.returncode}: {run.stderr or run.stdout}".strip()
        cases = json.loads(report.read_text())["cases"]
    findings = [f"{case['status']}: {case['trigger']}" for case in cases if "trigger" in case]
    shares = [t["used"] for case in cases for t in case["tensors"] if t["status"] == "pass"]
    found = "; ".join(findings) or f"{len(cases)} cases, {max(shares):.0%} of the bound at most"
    # A faulty kernel that merely raises has not been caught being wrong.
    caught = any(case["status"] == "fail" for case in cases)
    return (not findings if entry["sound"] else caught), found


def score(opcheck: str, entries: list[dict[str, Any]], seed: int) -> bool:
    """Return whether every probe agrees with its kernel's label."""
    agreed: dict[bool, list[bool]] = {True: [], False: []}
    for entry in entries:
        started = time.monotonic()
        right, found = probe(opcheck, entry, seed)
        agreed[entry["sound"]].append(right)
        words = ("FLAGGED", "passed") if entry["sound"] else ("MISSED", "caught")
        seconds = time.monotonic() - started
        print(f"{words[right]:8}{entry['name']:32}{seconds:5.1f} s  {found}", flush=True)
    faulty, sound = agreed[False], agreed[True]
    print(f"\n{sum(faulty)} of {len(faulty)} faulty kernels caught")
    print(f"{sound.count(False)} of {len(sound)} sound kernels flagged\n")
    return all(faulty + sound)


def main() -> int:
    parser = argparse.ArgumentParser(prog="cargo xtask zoo", description=__doc__)
    parser.add_argument("opcheck", help=argparse.SUPPRESS)
    parser.add_argument("names", nargs="*", help="only these ops or kernels, or `fused`")
    parser.add_argument("--quick", action="store_true", help="only the part that CI runs")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--seeds", type=int, help="how many a sound fused kernel gets (20)")
    options = parser.parse_intermixed_args()
    zoo = json.loads((HERE / "zoo.json").read_text())
    names = {*options.names, *(QUICK if options.quick else ())}
    fused_ops = {score_fused.op_of(entry) for entry in score_fused.ZOO}
    if "fused" in names:
        names = (names - {"fused"}) | fused_ops
    plain = {entry[key] for entry in zoo for key in ("name", "op")}
    fused = fused_ops | {entry["name"] for entry in score_fused.ZOO}
    if unknown := names - plain - fused:
        parser.error(f"the zoo has no {', '.join(sorted(unknown))}")

    is_right = True
    if not names or names & plain:
        chosen = [entry for entry in zoo if not names or names & {entry["name"], entry["op"]}]
        is_right &= score(options.opcheck, chosen, options.seed)
    if not names or names & fused:
        seeds = options.seeds or (2 if options.quick else 20)
        is_right &= score_fused.score(options.opcheck, names & fused, options.seed, seeds)
    return 0 if is_right else 1


if __name__ == "__main__":
    sys.exit(main())
