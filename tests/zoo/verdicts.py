"""Check `opcheck run`'s verdicts on the zoo, with no tolerance written.

Every faulty kernel has to fail on its witness. Every sound kernel has to pass on all the
witnesses of its op, and on the cases of `seeds.yaml`. With `--traced`, each op gets a name that the
catalog does not have, so that its bound comes from tracing PyTorch's function.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml
from evidence import Witness, pytorch
from witnesses import WITNESSES

HERE = Path(__file__).parent
ZOO = json.loads((HERE / "zoo.json").read_text())
POSITIONAL = {
    "max_pool2d": "input kernel_size",
    "avg_pool2d": "input kernel_size",
    "conv2d": "input weight",
    "deform_conv2d": "input offset weight",
    "group_norm": "input num_groups",
    "layer_norm": "input normalized_shape",
    "matmul": "input other",
    "scaled_dot_product_attention": "query key value",
}

#: Before an op's name, it makes the op a custom one.
UNKNOWN = "my_"
REFERENCES = f"""
import sys
sys.path.insert(0, {str(HERE)!r})
from evidence import pytorch
for op in {sorted({entry["op"] for entry in ZOO})}:
    globals()[{UNKNOWN!r} + op] = pytorch(op)
"""

Entry = dict[str, Any]


def as_custom(case: Entry) -> Entry:
    """Rename a case's op, and pass its arguments as the catalog would."""
    names = POSITIONAL.get(case["op"], "input").split()
    return case | {"op": UNKNOWN + case["op"], "reference": "torch@references.py", "args": names}


def seeded_spec(folder: Path, seeds: int, traced: bool) -> Path:
    text = yaml.safe_load((HERE / "seeds.yaml").read_text())
    text["matrix"]["seed"] = list(range(seeds))
    cases = []
    for case in text["cases"]:
        for op in case.pop("matrix", {"op": [case["op"]]})["op"]:
            single = case | {"name": op, "op": op}
            cases.append(as_custom(single) if traced else single)
    path = folder / "seeds.json"
    path.write_text(json.dumps(text | {"cases": cases}))
    return path


def saved(folder: Path, name: str, tensor: torch.Tensor) -> dict[str, str]:
    np.save(folder / f"{name}.npy", tensor.contiguous().numpy())
    return {"file": f"{name}.npy"}


def spec(folder: Path, fault: Entry, witness: Witness, traced: bool) -> Path:
    """Write a witness as a spec, with a case for each dtype in which the label holds."""
    name, op = fault["name"], fault["op"]
    given = dict(zip(POSITIONAL.get(op, "input dim").split(), witness.args, strict=False))
    given |= witness.kwargs
    tensors = {key: value for key, value in given.items() if isinstance(value, torch.Tensor)}
    upstream = witness.upstream(*pytorch(op)(*witness.args, **witness.kwargs).shape)
    text = {
        "op": op,
        "dtype": "$dtype",
        "matrix": {"dtype": fault["dtypes"]},
        "inputs": {
            key: saved(folder, f"{name}.{key}", value) | {"strides": value.stride()}
            for key, value in tensors.items()
        },
        "attrs": {key: value for key, value in given.items() if key not in tensors},
        "grad": {"upstream": saved(folder, name, upstream), "strides": upstream.stride()},
    }
    path = folder / f"{name}.json"
    path.write_text(json.dumps(as_custom(text) if traced else text))
    return path


def teams(sound: bool) -> Iterator[list[Entry]]:
    """Group kernels so that no op is in a group twice, and one worker can serve a whole group."""
    waiting = [entry for entry in ZOO if entry["sound"] == sound]
    while waiting:
        team = list({entry["op"]: entry for entry in waiting}.values())
        waiting = [entry for entry in waiting if entry not in team]
        yield team


def run(opcheck: str, folder: Path, team: list[Entry], arguments: list[Any]) -> list[Entry]:
    """Return the cases of these kernels' ops."""
    lines = [f"import sys\nsys.path.insert(0, {str(HERE)!r})"]
    for entry in team:
        file, function = entry["kernel"].split(":")
        lines.append(f"from {Path(file).stem} import {function} as {entry['op']}")
        lines.append(f"{UNKNOWN}{entry['op']} = {entry['op']}")
    (folder / "team.py").write_text("\n".join(lines))
    command = [opcheck, "run", *arguments, "-b", "torch@team.py", "--python", sys.executable]
    command += ["--report", "out/report.json"]
    ran = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if not (folder / "out/report.json").exists():
        sys.exit(ran.stderr)
    cases = json.loads((folder / "out/report.json").read_text())["cases"]
    (folder / "out/report.json").unlink()
    for case in cases:
        case["op"] = case["op"].removeprefix(UNKNOWN)
    return [case for case in cases if any(entry["op"] == case["op"] for entry in team)]


def share(tensor: Entry) -> float:
    return max(map(float, [tensor["used"], *tensor.get("whole", {}).values()]))


def is_undefined(case: Entry) -> bool:
    """Say whether a witness leaves a whole tensor without a verdict, as a masked row does."""
    has_no_verdict = "no element has a verdict" in case.get("message", "")
    return case["status"] == "unchecked" and has_no_verdict and not case["id"].startswith("seeds/")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("opcheck")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--traced", action="store_true")
    options = parser.parse_args()
    opcheck, mistakes = str(Path(options.opcheck).resolve()), 0
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        faults = [entry for entry in ZOO if not entry["sound"]]
        (folder / "references.py").write_text(REFERENCES)
        specs = {
            fault["name"]: spec(folder, fault, WITNESSES[fault["name"]], options.traced)
            for fault in faults
        }
        for team in teams(sound=False):
            calls = max(WITNESSES[entry["name"]].calls for entry in team)
            own = [specs[entry["name"]] for entry in team]
            cases = run(opcheck, folder, team, [*own, f"--repeat={calls}"])
            for entry in team:
                mine = [case for case in cases if case["op"] == entry["op"]]
                passed = [case["dtype"] for case in mine if case["status"] != "fail"]
                mistakes += len(passed) == len(mine)
                if passed:
                    verdict = "MISSED" if len(passed) == len(mine) else "caught"
                    print(f"{verdict} {entry['name']}, but not in {', '.join(passed)}")

        seeds = seeded_spec(folder, options.seeds, options.traced)
        largest, count, undefined = (0.0, ""), 0, 0
        for team in teams(sound=True):
            kernels = {entry["op"]: entry["name"] for entry in team}
            for case in run(opcheck, folder, team, [*specs.values(), seeds]):
                label, count = f"{kernels[case['op']]} on {case['id']}", count + 1
                if is_undefined(case):
                    undefined += 1
                elif case["status"] != "pass":
                    mistakes += 1
                    print(f"FLAGGED {label}: {case['status']} {case.get('message', '')}")
                elif case["id"].startswith("seeds/"):
                    # Another valid choice at a kink may lie anywhere within the tolerance.
                    plain = [tensor for tensor in case["tensors"] if not tensor["at_kinks"]]
                    largest = max([largest, *((share(tensor), label) for tensor in plain)])
    print(f"{len(faults)} faulty kernels, and {count} cases of sound ones: {mistakes} mistakes")
    print(f"{undefined} of those cases have a tensor that is undefined")
    print(f"largest share used over {options.seeds} seeds: {largest[0]:.0%}, by {largest[1]}")
    return 1 if mistakes else 0


if __name__ == "__main__":
    sys.exit(main())
