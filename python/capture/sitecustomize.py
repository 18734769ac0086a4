"""Python imports this as it starts, because `opcheck capture` puts its folder on PYTHONPATH.

It waits for the program to import torch, and then starts the recorder.
"""

from __future__ import annotations

import importlib
import importlib.util
import sys
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType


class AfterTorch:
    """A finder that only adds a step to the loading of torch."""

    def __init__(self) -> None:
        self._searching = False

    def find_spec(self, name: str, _path: object, _target: object = None) -> ModuleSpec | None:
        if name != "torch" or self._searching:
            return None
        self._searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._searching = False
        if spec and spec.loader:
            load = spec.loader.exec_module

            def exec_module(module: ModuleType) -> None:
                load(module)
                importlib.import_module("opcheck_torch_calls").start()

            spec.loader.exec_module = exec_module  # type: ignore[method-assign]
        return spec


def run_shadowed() -> None:
    """Run the environment's own sitecustomize, which this one hides."""
    others = [entry for entry in sys.path if Path(entry) != Path(__file__).parent]
    spec = PathFinder.find_spec("sitecustomize", others)
    if spec and spec.loader:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


sys.meta_path.insert(0, AfterTorch())
run_shadowed()
