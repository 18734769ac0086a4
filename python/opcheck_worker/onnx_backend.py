"""An ONNX runtime as a framework: a call becomes a graph, which runs once it is whole."""

from __future__ import annotations

from functools import partial
from time import perf_counter
from typing import Any

import numpy as np
import onnx

from .channel import Message
from .errors import WorkerError
from .framework import Framework, Loaded, Stored
from .numpy_backend import view
from .onnx_graph import RUN_GRAPH, Graph, Value
from .onnx_layers import OPS as LAYERS
from .onnx_maths import OPS as MATHS
from .onnx_runtime import Loaded as LoadedModel
from .onnx_runtime import Runtime
from .onnx_values import element, numpy_dtype

#: The first with Attention and RMSNormalization.
DEFAULT_OPSET = 23
# Before this, Softmax and others meant something else.
_OLDEST_OPSET = 13


class Lowering(Framework):
    ops = LAYERS | MATHS

    def __init__(self, runtime: Runtime, opset: int | None) -> None:
        newest = onnx.defs.onnx_opset_version()
        self._opset = min(DEFAULT_OPSET, newest) if opset is None else opset
        if not _OLDEST_OPSET <= self._opset <= newest:
            raise WorkerError(f"choose an opset from {_OLDEST_OPSET} to {newest}")
        self._runtime = runtime
        self.version, self.device = runtime.version, runtime.device
        self._latest: tuple[bytes, LoadedModel] | None = None
        self._running = 0.0

    def notes(self) -> list[str]:
        return [f"opset {self._opset}", *self._runtime.notes()]

    def dtype(self, name: str) -> Any:
        return name

    def load(self, stored: Stored, *, differentiate: bool) -> Loaded:
        return Loaded(Value(self._opset, stored.dtype, view(stored, numpy_dtype(stored.dtype))))

    def is_tensor(self, value: object) -> bool:
        return isinstance(value, Value)

    def dtype_name(self, tensor: Any) -> str:
        return str(tensor.dtype)

    def store(self, tensor: Any, destination: memoryview) -> None:
        np.copyto(np.ndarray(tensor.shape, tensor.array.dtype, destination), tensor.array)

    def clock(self) -> float:
        """Stand still but while a graph runs, since a user builds and loads it only once."""
        return self._running

    def realize(self, tensors: list[Any]) -> list[Any]:
        if not tensors:
            return []
        graph = Graph(tensors)
        model = graph.model().SerializeToString()
        if not self._latest or self._latest[0] != model:
            self._latest = (model, self._runtime.load(model, None))
        feeds = {graph.names[value]: value.array for value in graph.inputs}
        started = perf_counter()
        results = self._latest[1](feeds)
        self._running += perf_counter() - started
        return [Value(self._opset, element(y.dtype), y) for y in map(np.asarray, results)]

    def spell(self, steps: list[partial[Any]]) -> Message:
        given: dict[Value, str] = {}
        for name, value in steps[0].keywords.items():
            if isinstance(value, list):
                given |= {item: f't["{name}.{index}"]' for index, item in enumerate(value)}
            elif isinstance(value, Value):
                given[value] = f't["{name}"]'
        outputs: list[Value] = []
        for step in steps:
            result = step(*outputs[:1])
            outputs = [result] if isinstance(result, Value) else list(result)
        prelude = f"\nfrom onnx import helper, numpy_helper{self._runtime.prelude()}\n{RUN_GRAPH}\n"
        return {"source": Graph(outputs).spell(given), "prelude": prelude}
