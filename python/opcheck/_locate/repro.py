"""Writes a faulty layer, its reference and its real tensors, with a script to judge them."""

from __future__ import annotations

import os
import sys
import sysconfig
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from . import trees
from .counterparts import Counterparts
from .recording import Call
from .snapshots import Point
from .state import State
from .verdicts import stem

_VERSION = 1
_SCRIPT = '''"""Judges a layer again, on the tensors that it was given. Exits with 1 if it is wrong.

`case` has the `layer`, its `reference`, their `args` and `kwargs`, and the `upstream` gradients.
"""

import os
import sys
from pathlib import Path

# The layer's classes are imported from here, so an edit to them shows.
sys.path += {paths!r}
# The command that wrote this script judges, if there was one and it is still there.
program = {program!r}
if os.path.isfile(program):
    os.environ.setdefault("OPCHECK_PROGRAM", program)

import torch

from opcheck._locate.repro import judge_again

case = torch.load(Path(__file__).with_suffix(".pt"), weights_only=False)
found = judge_again(case)
print(found)
sys.exit(found.report["summary"]["exit"])
'''


def write(call: Call, counterparts: Counterparts, terms: Mapping[str, Any], folder: Path) -> Path:
    import cloudpickle

    tensors: dict[Point, Any] = {}

    def thaw(_path: Any, leaf: Any) -> Any:
        if not isinstance(leaf, Point) or leaf.snapshot is None:
            return leaf
        if leaf not in tensors:
            tensor = leaf.snapshot.load().to(leaf.device, copy=True)
            tensor = torch.view_as_complex(tensor) if leaf.snapshot.is_complex else tensor
            tensors[leaf] = tensor.requires_grad_(leaf.requires_grad)
        return tensors[leaf]

    scene = trees.rebuilt(call.before, thaw)
    outputs = trees.leaves(call.result).items()
    gradients = {path: x.gradient for path, x in outputs if isinstance(x, Point) and x.gradient}
    reference = counterparts.modules[call.name]
    case = {
        "version": _VERSION,
        "layer": call.module,
        "reference": reference,
        "args": scene["args"],
        "kwargs": scene["kwargs"],
        "upstream": {path: gradient.load().clone() for path, gradient in gradients.items()},
        "autocast": call.autocast,
        "options": {**terms, "grad": None if call.has_gradients else False},
    }
    folder.mkdir(parents=True, exist_ok=True)
    script = folder / f"{stem(call.name)}.py"
    with State(call.module).preserved(), State(reference).preserved():
        State(reference).write(trees.rebuilt(counterparts.state(call)[0], thaw))
        State(call.module).write(scene["state"])
        torch.save(case, script.with_suffix(".pt"), pickle_module=cloudpickle)
    program = os.environ.get("OPCHECK_PROGRAM", "")
    script.write_text(_SCRIPT.format(paths=_own_paths(), program=program), encoding="utf-8")
    return script


def _own_paths() -> list[str]:
    installed = tuple(sysconfig.get_paths()[key] for key in ("stdlib", "purelib", "platlib"))
    folders = [str(Path(entry).resolve()) for entry in sys.path if Path(entry).is_dir()]
    return [folder for folder in dict.fromkeys(folders) if not folder.startswith(installed)]


def judge_again(case: Mapping[str, Any]) -> Any:
    """Scripts that users have kept call this, so it has to go on taking every version."""
    from .modules import locate

    options = {**case["options"], "repro": None}
    device = "cuda" if torch.cuda.is_available() else "cpu"
    with torch.autocast(device, case["autocast"], enabled=case["autocast"] is not None):
        arguments = case["layer"], case["reference"], case["args"], case["kwargs"]
        return locate(*arguments, options, upstream=case["upstream"] or None)
