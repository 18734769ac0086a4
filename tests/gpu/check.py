"""Tries opcheck on a GPU, and writes one report. It needs PyTorch and Triton, and no network."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
PROBED = ("matmul", "conv2d", "softmax", "layer_norm", "scaled_dot_product_attention")
#: The statuses that are right for each case of faults.yaml.
FAULTS = {
    "illegal_address": {"error", "crash"},
    "after_illegal_address": {"pass"},
    "out_of_bounds": {"fail"},
    "out_of_memory": {"unchecked"},
    "after_out_of_memory": {"pass"},
    "unwritten": {"fail"},
}
#: The seconds that each step may take. Together they are under eight minutes.
LIMITS = {"specs": 150, "compare": 50, "triton": 40, "probe": 110, "python": 60, "faults": 60}
SHOWN_LINES = 150


def commands(program, device):
    stock = f"torch:{device}"
    triton = ROOT / "examples/triton"
    compared = [ROOT / f"specs/{op}.yaml" for op in ("products", "softmax", "norms")]
    return {
        "specs": [program, "run", ROOT / "specs", "-b", stock],
        "compare": [program, "compare", *compared, "-b", "torch", "-b", stock],
        "triton": [program, "run", triton, "-b", f"{stock}@{triton}/kernels.py", "--time"],
        "probe": [program, "probe", *PROBED, "-b", stock, "--budget", "12"],
        "python": [sys.executable, HERE / "in_python.py", device],
        "faults": [program, "run", HERE / "faults.yaml", "-b", f"{stock}@{HERE}/kernels.py"],
    }


def wrong_statuses(report):
    cases = json.loads(report.read_text())["cases"] if report.exists() else []
    found = {case["id"].removeprefix("faults/"): case["status"] for case in cases}
    return [
        f"{name} is {found.get(name)}" for name in FAULTS if found.get(name) not in FAULTS[name]
    ]


def run(name, command, folder, environment):
    """Return what went wrong, and what was printed."""
    report = folder / f"{name}.json"
    log = folder / f"{name}.txt"
    extra = ["--report", report] if name == "faults" else []
    with log.open("w") as output:
        options = {"cwd": folder, "env": environment, "stdout": output, "stderr": output}
        try:
            done = subprocess.run([*command, *extra], timeout=LIMITS[name], check=False, **options)
        except subprocess.TimeoutExpired:
            return [f"it took over {LIMITS[name]} s"], log.read_text(errors="replace")
    problems = [f"exit status {done.returncode}"] if done.returncode else []
    return wrong_statuses(report) if extra else problems, log.read_text(errors="replace")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--opcheck", type=Path, default=ROOT / "target/release/opcheck")
    parser.add_argument(
        "--device", default="cuda", help="as PyTorch names it; cpu tries the script"
    )
    parser.add_argument("--report", type=Path, default=Path("gpu-report.md"))
    parser.add_argument("--only", nargs="+", choices=LIMITS, default=list(LIMITS))
    options = parser.parse_args()
    program = options.opcheck.resolve()
    if not program.is_file():
        parser.error(f"there is no {program}: build it, or name it with --opcheck")
    environment = os.environ | {
        "OPCHECK_PYTHON": sys.executable,
        "OPCHECK_PROGRAM": str(program),
        "PYTHONPATH": str(ROOT / "python"),
        "PYTHONDONTWRITEBYTECODE": "1",
        "TRITON_INTERPRET": "1" if options.device == "cpu" else "0",
    }

    sections, sound = [], 0
    with tempfile.TemporaryDirectory() as folder:
        for name in options.only:
            started = time.monotonic()
            command = commands(program, options.device)[name]
            problems, text = run(name, command, Path(folder), environment)
            heading = f"{name}: {'; '.join(problems) or 'ok'} ({time.monotonic() - started:.0f} s)"
            print(heading, flush=True)
            lines = text.splitlines()
            if len(lines) > SHOWN_LINES and not problems:
                lines = [*lines[:3], "…", *lines[-SHOWN_LINES // 10 :]]
            sections.append("\n".join([f"## {heading}\n", *(f"    {line}" for line in lines)]))
            sound += not problems
    title = f"# opcheck on {options.device}: {sound} of {len(sections)} steps went as they should"
    options.report.write_text("\n\n".join([title, *sections]) + "\n")
    print(f"wrote {options.report}")
    return int(sound < len(sections))


if __name__ == "__main__":
    sys.exit(main())
