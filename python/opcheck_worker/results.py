"""Checks what a kernel returned, and writes it to the outputs file."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from .channel import Message
from .errors import WorkerError
from .framework import ITEM_SIZES, Framework
from .memory import SharedFile


def as_declared(result: object, wanted: list[Message]) -> object:
    """Order a dict by the names that the spec gives the outputs, and drop the ignored ones."""
    if isinstance(result, Mapping):
        if strangers := [key for key in result if all(key != own["name"] for own in wanted)]:
            raise WorkerError(f"the kernel returned `{strangers[0]}`, which `outputs` lacks")
        result = [result.get(own["name"]) for own in wanted]
    items = list(result) if isinstance(result, (tuple, list)) else [result]
    ignored = {index for index, own in enumerate(wanted) if own["ignored"]}
    return [None if index in ignored else item for index, item in enumerate(items)]


def as_outputs(framework: Framework, result: object) -> list[Any]:
    """Return a kernel's result as a list, each item a tensor or None."""
    if framework.is_tensor(result):
        return [result]
    if not isinstance(result, (tuple, list)):
        raise WorkerError(f"the kernel returned {_kind(result)}, not a tensor")
    for index, item in enumerate(result):
        if item is not None and not framework.is_tensor(item):
            raise WorkerError(f"the kernel returned {_kind(item)} as output {index}, not a tensor")
    return list(result)


def export(
    framework: Framework, tensors: list[Any], outputs: SharedFile, earlier: Sequence[Any] = ()
) -> list[Any]:
    """Write tensors just as they are, and return the values that describe them.

    They go after the `earlier` values, which this function returned for the same reply.
    """
    headers = [None if tensor is None else _header(framework, tensor) for tensor in tensors]
    taken = [0 if value == "none" else value["tensor"]["bytes"] for value in earlier]
    sizes = [header["bytes"] if header else 0 for header in headers]
    offsets = outputs.allocate(taken + sizes)[len(taken) :]
    for tensor, header, offset in zip(tensors, headers, offsets):
        if header and header["bytes"]:
            header["offset"] = offset
            framework.store(tensor, outputs.region(offset, header["bytes"]))
    return [{"tensor": header} if header else "none" for header in headers]


def contents(framework: Framework, tensors: list[Any]) -> list[bytearray]:
    """Copy the bytes that each tensor holds now."""
    copies = []
    for tensor in tensors:
        copy = bytearray(0 if tensor is None else _header(framework, tensor)["bytes"])
        if copy:
            framework.store(tensor, memoryview(copy))
        copies.append(copy)
    return copies


def _header(framework: Framework, tensor: Any) -> dict[str, Any]:
    dtype = framework.dtype_name(tensor)
    if dtype not in ITEM_SIZES:
        raise WorkerError(f"the kernel returned a tensor of {dtype}, which opcheck cannot read")
    shape = [int(size) for size in tensor.shape]
    size = math.prod(shape) * ITEM_SIZES[dtype]
    return {"dtype": dtype, "shape": shape, "offset": 0, "bytes": size}


def _kind(value: object) -> str:
    if value is None:
        return "None"
    cls = type(value)
    return f"a value of type {cls.__module__}.{cls.__qualname__}".replace("builtins.", "")
