"""The inputs of an ONNX model: the user's, those that lie beside it, or random ones."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from opcheck_worker.errors import WorkerError

from .graph import Graph
from .graph_runs import DATA_SET, loaded

#: The size of a named dimension that is not the first.
_USUAL_SIZE = 16


def of(graph: Graph, request: Mapping[str, Any]) -> tuple[dict[str, Any], str]:
    """Return also where they are from."""
    beside = Path(request["model"]).with_name(DATA_SET)
    if request["inputs"] is not None:
        return _given(graph, request["inputs"]), "those of --inputs"
    if beside.is_dir() and not request["dims"]:
        return _stored(graph, beside), f"those in {beside}"
    sizes = {name: int(size) for name, _, size in (own.rpartition("=") for own in request["dims"])}
    feeds = _random(graph, sizes)
    shapes = ", ".join(f"{name} {list(array.shape)}" for name, array in feeds.items())
    return feeds, f"random ({shapes}); see --dim and --inputs"


def _given(graph: Graph, entries: list[dict[str, Any]]) -> dict[str, Any]:
    names = [value.name for value in graph.inputs]
    arrays = {entry["name"]: loaded(entry) for entry in entries}
    if list(arrays) == [""] and len(names) == 1:
        arrays = {names[0]: arrays[""]}
    if sorted(arrays) != sorted(names):
        found = ", ".join(name or "one without a name" for name in arrays)
        raise WorkerError(f"the model's inputs are {', '.join(names)}, and --inputs has {found}")
    for value in graph.inputs:
        _require_fit(value, arrays[value.name])
    return arrays


def _require_fit(value: Any, array: Any) -> None:
    kind = value.type.tensor_type
    dtype = helper.tensor_dtype_to_np_dtype(kind.elem_type)
    sizes = [dim.dim_value or dim.dim_param or "?" for dim in kind.shape.dim]
    fits = len(sizes) == array.ndim and all(
        isinstance(size, str) or size == own for size, own in zip(sizes, array.shape)
    )
    if array.dtype != dtype or (kind.HasField("shape") and not fits):
        raise WorkerError(
            f"the model takes `{value.name}` as {dtype} {sizes}, "
            f"and it is given as {array.dtype} {list(array.shape)}"
        )


def _stored(graph: Graph, folder: Path) -> dict[str, Any]:
    feeds = {}
    for index, value in enumerate(graph.inputs):
        data = (folder / f"input_{index}.pb").read_bytes()
        if value.type.HasField("sequence_type"):
            feeds[value.name] = numpy_helper.to_list(onnx.SequenceProto.FromString(data))
        else:
            feeds[value.name] = numpy_helper.to_array(onnx.TensorProto.FromString(data))
    return feeds


def _random(graph: Graph, sizes: dict[str, int]) -> dict[str, Any]:
    dims = [own for value in graph.inputs for own in enumerate(value.type.tensor_type.shape.dim)]
    named = {dim.dim_param for _, dim in dims if dim.dim_param}
    if strangers := sizes.keys() - named:
        known = ", ".join(sorted(named)) or "none"
        raise WorkerError(
            f"the graph has no dimension `{min(strangers)}`; its named ones are: {known}"
        )
    sizes = {dim.dim_param: 1 for axis, dim in dims if axis == 0 and dim.dim_param} | sizes
    generator = np.random.default_rng(0)
    feeds = {}
    for value in graph.inputs:
        kind = value.type.tensor_type
        if not kind.HasField("shape"):
            raise WorkerError(f"`{value.name}` is no tensor of a known rank: pass --inputs")
        shape = [
            dim.dim_value or sizes.get(dim.dim_param, _USUAL_SIZE if axis else 1)
            for axis, dim in enumerate(kind.shape.dim)
        ]
        dtype = helper.tensor_dtype_to_np_dtype(kind.elem_type)
        numbers: Any
        if "float" in dtype.name:
            numbers = generator.standard_normal(shape)
        elif rows := _table_rows(graph, value.name):
            numbers = generator.integers(0, rows, shape)
        else:
            # Ones are a mask that hides nothing.
            numbers = np.ones(shape)
        feeds[value.name] = np.asarray(numbers).astype(dtype)
    return feeds


def _table_rows(graph: Graph, name: str) -> int:
    """Count the rows of the smallest table in which this input is looked up, if there is one."""
    lookups = [node for node in graph.nodes if node.op_type == "Gather" and node.input[1] == name]
    tables = [graph.values[node.input[0]] for node in lookups if node.input[0] in graph.values]
    return min((min(table.shape[:1]) for table in tables), default=0)
