"""The verdict on what a backend has made of some nodes, given their very inputs."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
from onnx import helper

from opcheck_worker.errors import summary
from opcheck_worker.example import Example
from opcheck_worker.framework import COMMON_DTYPES

from .._call import output_name
from .._library import storable
from . import verdicts
from .graph import RANDOM, Graph
from .graph_truth import Truth, are_equal, is_arithmetic, tensors
from .verdicts import Outcome

#: The constants of these are terms that may cancel. Those of others may be exponents or scales,
#: which cannot be moved to find a bound.
_SUMMING = ("Add", "Sub", "Sum", "Conv", "ConvTranspose", "Gemm")


class _Function:
    def __init__(self, function: Callable[[Sequence[Any]], list[Any]]) -> None:
        self._function = function

    def call(self, _cleanup: ExitStack, args: tuple[Any, ...], _kwargs: dict[str, Any]) -> Any:
        return self._function(args)


def judge(
    graph: Graph, part: Sequence[int], results: Mapping[str, Any], terms: Mapping[str, Any]
) -> Outcome:
    given = tensors({name: graph.values[name] for name in graph.read(part)})
    got = tensors(results)
    if why := _obstacle(graph, part, given, got):
        return verdicts.outcome("unchecked", why)
    if why := _wrong_dtype(graph, got):
        return verdicts.outcome("fail", why)
    try:
        truth = Truth(graph, part, list(results))
        right = tensors(truth.compute())
    except Exception as error:  # noqa: BLE001
        why = summary(error).partition(", list of")[0][:200]
        return verdicts.outcome("unchecked", f"onnx's evaluator cannot compute it: {why}")
    if right.keys() != got.keys():
        return verdicts.outcome("fail", "a sequence has the wrong length")
    if all(are_equal(got[name], right[name]) for name in got):
        return verdicts.outcome("pass") | {"reason": "its results are exact"}
    if any(is_arithmetic(value) and np.isnan(value).any() for value in given.values()):
        return verdicts.outcome("unchecked", "it is given a NaN")
    if odd := [one.dtype.name for one in got.values() if one.dtype.name not in COMMON_DTYPES]:
        return verdicts.outcome("unchecked", f"its {odd[0]} is not exact, and has no bound")
    moved = _moved_inputs(graph, part)
    functions = {
        "kernel": _Function(lambda _: list(got.values())),
        "reference": _Function(
            lambda args: list(tensors(truth.compute(dict(zip(moved, args)))).values())
        ),
    }
    with tempfile.TemporaryDirectory(prefix="opcheck-") as folder:
        spec = _spec({name: given[name] for name in moved}, got, folder)
        return verdicts.ask({**spec, **terms}, "numpy", functions, folder)


def is_random(graph: Graph, index: int) -> bool:
    node = graph.nodes[index]
    is_training = node.op_type == "Dropout" and len(node.input) > 2 and node.input[2]
    return node.op_type in RANDOM or bool(is_training and graph.values[node.input[2]])


def _obstacle(
    graph: Graph, part: Sequence[int], given: Mapping[str, Any], got: Mapping[str, Any]
) -> str | None:
    if any(is_random(graph, index) for index in part):
        return "it draws random numbers"
    if any(value is None for value in (*given.values(), *got.values())):
        return "it takes or gives strings, or an empty optional"
    return None


def _wrong_dtype(graph: Graph, got: Mapping[str, Any]) -> str | None:
    for name, array in got.items():
        code = graph.types[name].tensor_type.elem_type if name in graph.types else 0
        if code and array.dtype != (dtype := helper.tensor_dtype_to_np_dtype(code)):
            return f"`{name}` is {array.dtype}, and should be {dtype}"
    return None


def _moved_inputs(graph: Graph, part: Sequence[int]) -> list[str]:
    """Choose the inputs that are shaken to find a bound."""
    floating = [name for name in graph.read(part) if is_arithmetic(graph.values[name])]
    nodes = [graph.nodes[index] for index in part]
    summing = [own for own in nodes if own.op_type in _SUMMING or "Normalization" in own.op_type]
    terms = {name for node in summing for name in node.input}
    return [name for name in floating if name not in graph.constants or name in terms] or floating[
        :1
    ]


def _spec(inputs: Mapping[str, Any], got: Mapping[str, Any], folder: str) -> dict[str, Any]:
    floating = [array.dtype for array in (*inputs.values(), *got.values()) if is_arithmetic(array)]
    dtype = min(floating, key=lambda own: own.itemsize).name if floating else "float32"
    examples = [Example(array.dtype.name, storable(array)) for array in inputs.values()]
    entries = {f"input{index}": one.entry(folder, dtype) for index, one in enumerate(examples)}
    outputs = {output_name((i,)): {"dtype": one.dtype.name} for i, one in enumerate(got.values())}
    spec = {
        "reference": "numpy@reference:unknown",
        "dtype": dtype,
        # A spec has to have an input, though a node need not.
        "inputs": entries or {"unused": {"shape": [1]}},
        "outputs": outputs,
        "grad": False,
    }
    has_infinity = any(np.isinf(array).any() for array in inputs.values())
    return spec | {"nan": "ignore"} if has_infinity else spec
