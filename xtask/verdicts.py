"""Save opcheck's verdicts, or compare them with saved ones, to show that a change moves none.

A part is a list of opcheck commands. Each runs on an empty golden store. What is recorded is its
exit status, its JSON report and the manifests of its goldens, less times and temporary paths.
Records are comparable only on one machine, since PyTorch rounds differently on other CPUs.
"""

from __future__ import annotations

import argparse
import gzip
import json
import os
import runpy
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
ZOO = ROOT / "tests/zoo"

DEFAULT_PARTS = ("specs", "examples", "zoo", "onnx", "known-faults")
#: ONNX leaves an input of these cases uninitialised, so their checksums differ on each export.
UNSTABLE_ONNX_CASES = "test_groupedmatmul_transB_empty_2_0"
DIFFERENCES_SHOWN = 12

#: A command's arguments, by the name that it is recorded under.
Commands = dict[str, list[str]]


def examples() -> Commands:
    folder = ROOT / "examples"
    pool_specs = f"{ROOT}/specs/maxpool.yaml"
    pool = f"torch@{folder}/max_pool.py"
    reference = f"onnx@{folder}/onnx_backend.py:Reference"
    return {
        "c": ["run", f"{folder}/c", "-b", "c@libmax_pool.so"],
        "fused sound": ["run", f"{folder}/fused", "-b", f"torch@{folder}/fused/sound.py"],
        "fused faulty": ["run", f"{folder}/fused", "-b", f"torch@{folder}/fused/faulty.py"],
        "jax": ["run", f"{folder}/jax", "-b", f"jax@{folder}/jax/kernels.py"],
        "liger": ["run", f"{folder}/liger", "-b", f"torch@{folder}/liger/kernels.py"],
        "triton": ["run", f"{folder}/triton", "-b", f"torch@{folder}/triton/kernels.py"],
        "max_pool sound": ["run", pool_specs, "-b", f"{pool}:fixed"],
        "max_pool faulty": ["run", pool_specs, "-b", f"{pool}:max_pool"],
        "max_pool probe": ["probe", f"{folder}/max_pool.yaml", "-b", f"{pool}:max_pool"],
        "onnx_backend": ["onnx", "-b", reference, "--include", "test_conv"],
    }


def zoo() -> Commands:
    quick = runpy.run_path(str(ZOO / "score.py"))["QUICK"]
    commands = {}
    for kernel in json.loads((ZOO / "zoo.json").read_text()):
        if kernel["name"] in quick:
            backend = f"torch@{ZOO / kernel['kernel']}"
            dtypes = ",".join(kernel["dtypes"])
            commands[kernel["name"]] = ["probe", kernel["op"], "-b", backend, "--dtype", dtypes]
    return commands


def known_faults() -> Commands:
    """One command for each spec, because some of these faults damage the worker's heap."""
    specs = sorted((ROOT / "specs/known-faults").glob("torch_*.yaml"))
    return {spec.stem: ["run", str(spec), "-b", "libtorch"] for spec in specs}


def commands_of(part: str) -> Commands:
    if part == "specs":
        return {"specs": ["run", f"{ROOT}/specs", "-b", "libtorch"]}
    if part == "examples":
        return examples()
    if part == "zoo":
        return zoo()
    if part == "onnx":
        return {"onnxruntime": ["onnx", "-b", "onnxruntime"]}
    if part == "known-faults":
        return known_faults()
    if part.startswith("probe:"):
        op = part.removeprefix("probe:")
        return {op: ["probe", op, "-b", "libtorch"]}
    sys.exit(f"there is no part `{part}`")


def compile_c_example(folder: Path) -> None:
    source = ROOT / "examples/c/max_pool.c"
    command = ["cc", "-shared", "-fPIC", "-O2", f"-I{ROOT}/include", str(source)]
    subprocess.run([*command, "-o", "libmax_pool.so", "-lm"], cwd=folder, check=True)


def read_json(path: Path, placeholders: dict[Path, str]) -> Any:
    text = path.read_text()
    for volatile, placeholder in placeholders.items():
        text = text.replace(str(volatile), placeholder)
    return json.loads(text)


def record(opcheck: Path, arguments: list[str]) -> dict[str, Any]:
    """Run one command in an empty folder, and return all of its result that should not change."""
    environment = os.environ | {
        "OPCHECK_PYTHON": sys.executable,
        "OMP_NUM_THREADS": "1",
        "PYTHONDONTWRITEBYTECODE": "1",
        "TRITON_INTERPRET": "1",
    }
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name).resolve()
        if "c@libmax_pool.so" in arguments:
            compile_c_example(folder)
        command = [str(opcheck), *arguments, "--report", "report.json"]
        run = subprocess.run(
            command, cwd=folder, env=environment, capture_output=True, text=True, check=False
        )
        if not (folder / "report.json").exists():
            sys.exit(f"`{' '.join(command)}` wrote no report:\n{run.stderr}")

        placeholders = {
            folder: "<folder>",
            opcheck: "opcheck",
            Path(sys.executable): "python",
            ROOT: "<root>",
        }
        report = read_json(folder / "report.json", placeholders)
        goldens = {
            path.parent.name: read_json(path, placeholders)
            for path in sorted(folder.glob("golden/*/manifest.json"))
        }

    del report["summary"]["seconds"]
    del report["summary"]["start_seconds"]
    for case in report["cases"]:
        case.pop("time", None)
        if case["id"].startswith(UNSTABLE_ONNX_CASES):
            case.pop("golden", None)
    for manifest in goldens.values():
        # A manifest's own checksum covers its times.
        for key in ("forward_ms", "backward_ms", "sha256"):
            manifest.pop(key, None)
    return {"exit status": run.returncode, "report": report, "goldens": goldens}


def differences(where: str, saved: Any, now: Any) -> Iterator[str]:
    if saved == now:
        return
    if isinstance(saved, dict) and isinstance(now, dict):
        for key in saved | now:
            old = saved.get(key, "<absent>")
            new = now.get(key, "<absent>")
            yield from differences(f"{where} > {key}", old, new)
    elif isinstance(saved, list) and isinstance(now, list):
        if len(saved) != len(now):
            yield f"{where}\n    saved: {len(saved)} items\n    now:   {len(now)} items"
        for index, (old, new) in enumerate(zip(saved, now)):
            label = old.get("id", old.get("name", index)) if isinstance(old, dict) else index
            yield from differences(f"{where} > {label}", old, new)
    else:
        yield f"{where}\n    saved: {json.dumps(saved):.300}\n    now:   {json.dumps(now):.300}"


def main() -> int:
    parser = argparse.ArgumentParser(prog="cargo xtask verdicts", description=__doc__)
    parser.add_argument("opcheck", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("action", choices=["save", "compare"])
    parser.add_argument("folder", type=Path, help="where the records are kept")
    parser.add_argument(
        "parts", nargs="*", help=f"{', '.join(DEFAULT_PARTS)} (by default, all these), or probe:OP"
    )
    options = parser.parse_args()
    opcheck = options.opcheck.resolve()

    changed = False
    for part in options.parts or DEFAULT_PARTS:
        commands = commands_of(part)
        path = options.folder / f"{part.replace(':', '-')}.json.gz"
        if options.action == "compare" and not path.exists():
            sys.exit(f"{part} has not been saved in {options.folder}")

        started = time.monotonic()
        records = {name: record(opcheck, arguments) for name, arguments in commands.items()}
        cases = sum(len(one["report"]["cases"]) for one in records.values())
        summary = f"{cases} cases, {time.monotonic() - started:.0f} s"

        if options.action == "save":
            options.folder.mkdir(parents=True, exist_ok=True)
            path.write_bytes(gzip.compress(json.dumps(records).encode()))
            print(f"{part}: saved ({summary})", flush=True)
            continue
        saved = json.loads(gzip.decompress(path.read_bytes()))
        found = list(islice(differences(part, saved, records), DIFFERENCES_SHOWN))
        print(f"{part}: {'CHANGED' if found else 'unchanged'} ({summary})", flush=True)
        for difference in found:
            print(f"  {difference}")
            changed = True
    return 1 if changed else 0


if __name__ == "__main__":
    sys.exit(main())
