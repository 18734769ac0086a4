"""Computes nodes in float64, with the evaluator of the onnx package."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from . import graph_old_ops
from .graph import Graph, subgraphs

_NARROW = (TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16)
#: The attributes that name an element type.
_TYPES = ("to", "dtype", "softmax_precision")


def is_arithmetic(value: Any) -> bool:
    name = value.dtype.name if hasattr(value, "dtype") else ""
    return name in ("float64", "float32", "float16", "bfloat16")


def widened(value: Any) -> Any:
    if isinstance(value, list):
        return [widened(item) for item in value]
    return value.astype(np.float64) if is_arithmetic(value) else value


class Truth:
    def __init__(self, graph: Graph, part: Sequence[int], outputs: Sequence[str]) -> None:
        self._outputs = list(outputs)
        self._values = {name: widened(graph.values[name]) for name in graph.read(part)}
        untyped = helper.make_empty_tensor_value_info
        nodes = [graph.nodes[index] for index in part]
        ends = [[untyped(name) for name in names] for names in (self._values, outputs)]
        model = graph.around(helper.make_graph(nodes, "part", *ends))
        for holder in (model.graph, *model.functions):
            _widen(holder.node)
        self._evaluator = ReferenceEvaluator(model, new_ops=graph_old_ops.for_model(model))

    def compute(self, replaced: Mapping[str, Any] | None = None) -> dict[str, Any]:
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")
            results = self._evaluator.run(None, {**self._values, **(replaced or {})})
        return {name: widened(result) for name, result in zip(self._outputs, results)}


def _widen(nodes: Sequence[Any]) -> None:
    for node in nodes:
        for attribute in node.attribute:
            if attribute.name in _TYPES and attribute.i in _NARROW:
                attribute.i = TensorProto.DOUBLE
            elif attribute.HasField("t"):
                _widen_tensor(attribute.t)
            elif node.op_type == "Constant" and attribute.name.startswith("value_float"):
                values = np.array(helper.get_attribute_value(attribute), np.float64)
                attribute.CopyFrom(helper.make_attribute("value", numpy_helper.from_array(values)))
        for graph in subgraphs(node):
            _widen(graph.node)
            for tensor in graph.initializer:
                _widen_tensor(tensor)


def _widen_tensor(tensor: onnx.TensorProto) -> None:
    if tensor.data_type in _NARROW:
        tensor.CopyFrom(
            numpy_helper.from_array(widened(numpy_helper.to_array(tensor)), tensor.name)
        )


def tensors(values: Mapping[str, Any]) -> dict[str, Any]:
    """Spread the items of sequences out."""
    flat: dict[str, Any] = {}
    for name, value in values.items():
        if isinstance(value, list):
            flat |= tensors({f"{name}.{index}": item for index, item in enumerate(value)})
        else:
            flat[name] = None if value is None else np.asarray(value)
    return flat


def are_equal(got: Any, truth: Any) -> bool:
    """Say whether a result is the correctly rounded one."""
    if got is None or truth is None or got.shape != truth.shape:
        return False
    with np.errstate(all="ignore"):
        right = truth.astype(got.dtype) if is_arithmetic(got) else truth
        return bool(((got == right) | ((got != got) & (right != right))).all())  # noqa: PLR0124
