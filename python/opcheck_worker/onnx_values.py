"""ONNX's values, between the protocol and numpy: arrays, lists of them, and None."""

from __future__ import annotations

import functools
import importlib
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .channel import Message
from .errors import WorkerError
from .memory import SharedFile

# In the order of `TensorProto.DataType`, which counts from 1.
_ELEMENTS = """
    float32 uint8 int8 uint16 int16 int32 int64 string bool float16 float64 uint32 uint64 complex64
    complex128 bfloat16 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz uint4 int4
    float4_e2m1fn float8_e8m0fnu uint2 int2 float6_e2m3fn float6_e3m2fn
"""
CODES = {name: code for code, name in enumerate(_ELEMENTS.split(), start=1)}
NAMES = {code: name for name, code in CODES.items()}

_PREFIX = 8


def is_native(name: str) -> bool:
    """Say whether numpy has an element type of its own accord."""
    return CODES[name] < CODES["bfloat16"]


@functools.cache
def numpy_dtype(name: str) -> np.dtype[Any]:
    if is_native(name):
        return np.dtype(object if name == "string" else name)
    try:
        scalar: type[np.generic] = getattr(importlib.import_module("ml_dtypes"), name)
    except (ImportError, AttributeError):
        raise NotImplementedError(f"{name} needs a recent release of ml_dtypes") from None
    return np.dtype(scalar)


@functools.cache
def element(dtype: np.dtype[Any]) -> str:
    name = "string" if dtype.kind in "OSUT" else dtype.name
    if name not in CODES:
        raise WorkerError(f"the backend returned a tensor of {name}, which ONNX does not have")
    return name


def decode(value: Any, inputs: SharedFile) -> Any:
    if value == "none":
        return None
    if "sequence" in value:
        return [decode(item, inputs) for item in value["sequence"]]
    tensor = value["tensor"]
    data = inputs.region(tensor["offset"], tensor["bytes"])
    if tensor["dtype"] == "string":
        return _strings(data, math.prod(tensor["shape"])).reshape(tensor["shape"])
    return np.ndarray(tensor["shape"], numpy_dtype(tensor["dtype"]), data)


def _strings(data: memoryview, count: int) -> NDArray[Any]:
    strings, end = np.empty(count, object), 0
    for index in range(count):
        start = end + _PREFIX
        end = start + int.from_bytes(data[end:start], "little")
        strings[index] = str(data[start:end], "utf-8", "surrogateescape")
    return strings


def encode(results: list[Any], outputs: SharedFile) -> list[Any]:
    """Write results just as they are, and return the values that describe them."""
    tensors: list[tuple[Message, bytes]] = []

    def describe(result: Any) -> Any:
        if result is None:
            return "none"
        if isinstance(result, (list, tuple)):
            return {"sequence": [describe(item) for item in result]}
        array = np.asarray(result)
        dtype = element(array.dtype)
        if dtype == "string":
            data = b"".join(map(_framed, array.flat))
        else:
            data = array.astype(numpy_dtype(dtype), copy=False).tobytes()
        header = {"dtype": dtype, "shape": array.shape, "bytes": len(data)}
        tensors.append((header, data))
        return {"tensor": header}

    values = [describe(result) for result in results]
    for (header, data), offset in zip(tensors, outputs.allocate([len(t[1]) for t in tensors])):
        header["offset"] = offset
        outputs.region(offset, len(data))[:] = data
    return values


def _framed(item: object) -> bytes:
    data = item.encode("utf-8", "surrogateescape") if isinstance(item, str) else item
    if not isinstance(data, bytes):
        raise WorkerError(f"the backend returned a {type(item).__name__}, not a tensor")
    return len(data).to_bytes(_PREFIX, "little") + data
