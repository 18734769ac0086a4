"""ONNX's reference evaluator behind ONNX's Backend interface. Put your runtime in its place.

opcheck onnx -b onnx@examples/onnx_backend.py:Reference
"""

from __future__ import annotations

from typing import Any

from onnx import ModelProto
from onnx.backend.base import Backend, BackendRep
from onnx.reference import ReferenceEvaluator


class Prepared(BackendRep):  # type: ignore[misc]
    def __init__(self, model: ModelProto) -> None:
        # It raises NotImplementedError for an op that it lacks, which opcheck calls `unsupported`.
        self.evaluator = ReferenceEvaluator(model)
        weights = {tensor.name for tensor in model.graph.initializer}
        self.names = [value.name for value in model.graph.input if value.name not in weights]

    def run(self, inputs: list[Any], **_options: Any) -> tuple[Any, ...]:
        return tuple(self.evaluator.run(None, dict(zip(self.names, inputs))))


class Reference(Backend):  # type: ignore[misc]
    @classmethod
    def prepare(cls, model: ModelProto, _device: str = "CPU", **_options: Any) -> Prepared:
        return Prepared(model)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device == "CPU"
