"""Users' numpy functions, forward only."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .errors import WorkerError
from .framework import Framework, Loaded, Stored


def view(stored: Stored, dtype: DTypeLike) -> NDArray[Any]:
    """Return a stored tensor in place, with its elements read as `dtype`."""
    if 0 in stored.shape:
        return np.empty(stored.shape, dtype)
    size = np.dtype(dtype).itemsize
    strides = [stride * size for stride in stored.strides]
    return np.ndarray(stored.shape, dtype, stored.data, stored.start * size, strides)


class Numpy(Framework):
    layouts = ("strided", "offset", "aliased")
    sequences = ("refilled", "kept")

    def __init__(self, device: str | None) -> None:
        if device not in (None, "cpu"):
            raise WorkerError(f"numpy has no device `{device}`")
        self.version = np.__version__
        self.device = "cpu"

    def dtype(self, name: str) -> Any:
        if name.startswith(("bfloat", "float8", "float4", "int4", "uint4")):
            raise NotImplementedError(f"numpy has no {name}")
        return np.dtype(name)

    def load(self, stored: Stored, *, differentiate: bool) -> Loaded:
        return Loaded(view(stored, self.dtype(stored.dtype)))

    def is_tensor(self, value: object) -> bool:
        return isinstance(value, (np.ndarray, np.generic))

    def dtype_name(self, tensor: Any) -> str:
        return str(tensor.dtype.name)

    def store(self, tensor: Any, destination: memoryview) -> None:
        np.copyto(np.ndarray(tensor.shape, tensor.dtype.newbyteorder("="), destination), tensor)

    def geometry(self, tensor: Any) -> object:
        return tensor.shape, tensor.strides, tensor.dtype
