"""Python imports this as it starts, because `opcheck capture` puts its folder on PYTHONPATH.

It waits for the program to import torch, and then starts the recorder.
"""

from __future__ import annotations

import importlib
import importlib.util
import sys
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType

from opcheck_after_import import after_import


def start(_torch: ModuleType) -> None:
    importlib.import_module("opcheck_torch_calls").start()
    context = importlib.import_module("opcheck_torch_context")
    after_import("triton.runtime.jit", context.note_triton_kernels)


def run_shadowed() -> None:
    """Run the environment's own sitecustomize, which this one hides."""
    others = [entry for entry in sys.path if Path(entry) != Path(__file__).parent]
    spec = PathFinder.find_spec("sitecustomize", others)
    if spec and spec.loader:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


after_import("torch", start)
run_shadowed()
