"""Older versions of ops, which onnx's evaluator computes as it does the latest, or wrongly."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from onnx.reference.op_run import OpRun


class _OverRows(OpRun):  # type: ignore[misc]
    """Before opset 13, all axes from `axis` on count as one, and `axis` is 1 by default."""

    op_domain = ""

    def _run(self, x: Any, **_defaults: Any) -> tuple[Any]:
        axis = next((own.i for own in self.onnx_node.attribute if own.name == "axis"), 1)
        rows = x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))
        shifted = rows - rows.max(1, keepdims=True, initial=-np.inf)
        return (self.of_shifted(shifted).reshape(x.shape),)

    def of_shifted(self, rows: Any) -> Any:
        raise NotImplementedError


class Softmax(_OverRows):
    def of_shifted(self, rows: Any) -> Any:
        return np.exp(rows) / np.exp(rows).sum(1, keepdims=True)


class LogSoftmax(_OverRows):
    def of_shifted(self, rows: Any) -> Any:
        return rows - np.log(np.exp(rows).sum(1, keepdims=True))


class Hardmax(_OverRows):
    def of_shifted(self, rows: Any) -> Any:
        return (np.arange(rows.shape[1]) == rows.argmax(1)[:, None]).astype(rows.dtype)


class BatchNormalization(OpRun):  # type: ignore[misc]
    """Before opset 14, a node of one output uses the given statistics, whatever its `momentum`."""

    op_domain = ""

    def _run(self, x: Any, *statistics: Any, epsilon: float = 1e-5, **_others: Any) -> tuple[Any]:
        if len(self.onnx_node.output) > 1:
            raise NotImplementedError("an old BatchNormalization in training mode")
        scale, bias, mean, variance = (
            own.reshape(own.shape + (1,) * (x.ndim - 1 - own.ndim)) for own in statistics
        )
        return ((x - mean) / np.sqrt(variance + epsilon) * scale + bias,)


#: Each with the first opset in which the evaluator's own is right.
_UNTIL = {Softmax: 13, LogSoftmax: 13, Hardmax: 13, BatchNormalization: 14}


def for_model(model: Any) -> list[type]:
    versions = [own.version for own in model.opset_import if own.domain in ("", "ai.onnx")]
    return [op for op, until in _UNTIL.items() if versions and versions[0] < until]
