"""Runs ONNX models on the backend under test, by way of the engine."""

from __future__ import annotations

import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from opcheck_worker.onnx_values import numpy_dtype

from .. import _engine
from .verdicts import Outcome, outcome

DATA_SET = "test_data_set_0"


class BackendError(Exception):
    """The backend gave no results."""

    def __init__(self, found: Outcome) -> None:
        super().__init__(found["message"])
        self.found = found


class Backend:
    def __init__(self, request: Mapping[str, Any]) -> None:
        self._settings = {
            key: request[key] for key in ("backend", "python", "timeout", "show_output")
        }
        #: How a report names it, once it has started.
        self.party: dict[str, Any] = {}

    def run(self, model: Any, values: Mapping[str, Any]) -> dict[str, Any]:
        with tempfile.TemporaryDirectory(prefix="opcheck-") as folder:
            save_case(Path(folder), model, values)
            reply = _engine.ask({"type": "infer", "case": folder, **self._settings})
            self.party = reply["backend"]
            if reply["failure"]:
                raise BackendError(reply["failure"])
            names = [value.name for value in model.graph.output]
            if len(reply["outputs"]) != len(names):
                counts = f"{len(reply['outputs'])} outputs, and should return {len(names)}"
                raise BackendError(outcome("fail", f"the backend returned {counts}"))
            return dict(zip(names, map(loaded, reply["outputs"])))


def save_case(folder: Path, model: Any, values: Mapping[str, Any]) -> None:
    """Write a model and its inputs, in ONNX's layout for tests."""
    (folder / DATA_SET).mkdir(parents=True, exist_ok=True)
    onnx.save(model, folder / "model.onnx")
    fixed = {tensor.name for tensor in model.graph.initializer}
    names = [value.name for value in model.graph.input if value.name not in fixed]
    for index, name in enumerate(names):
        convert = (
            numpy_helper.from_list if isinstance(values[name], list) else numpy_helper.from_array
        )
        data = convert(values[name], name).SerializeToString()
        (folder / DATA_SET / f"input_{index}.pb").write_bytes(data)


def loaded(saved: Any) -> Any:
    """Read a value that the engine has saved. Strings and empty optionals become None."""
    if isinstance(saved, list):
        return [loaded(item) for item in saved]
    if saved is None or saved["dtype"] == "string":
        return None
    return np.fromfile(saved["file"], numpy_dtype(saved["dtype"])).reshape(saved["shape"])
