"""tinygrad's OnnxRunner."""

from __future__ import annotations

import contextlib
import importlib
import re
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from tinygrad import Tensor

from .framework import COMMON_DTYPES
from .onnx_runtime import Loaded, Runtime
from .onnx_values import NAMES, element, is_native, numpy_dtype
from .tinygrad_backend import Tinygrad

# Its parser has an enum of what it knows of each of these, and no other way to refuse the rest.
_UNKNOWN = re.compile(r"'?(.+?)'? is not a valid (OnnxDataType|AttributeType|Domain)")


class TinygradRuntime(Runtime):
    def __init__(self, device: str | None) -> None:
        self._library = Tinygrad(device)
        self.version, self.device = self._library.version, self._library.device
        # Importing it makes tensors, so the device and its compiler have to be chosen first.
        self._runner = importlib.import_module("tinygrad.nn.onnx").OnnxRunner

    def lacks(self, dtype: str) -> bool:
        return self._library.lacks(dtype)

    def load(self, model: bytes, path: str | None) -> Loaded:
        with _refusals():
            return partial(self._run, self._runner(path or Tensor(model, device="PYTHON")))

    def _run(self, runner: Any, feeds: dict[str, Any]) -> list[Any]:
        with _refusals():
            results = runner({name: self._feed(value) for name, value in feeds.items()})
        return [self._fetch(result) for result in results.values()]

    def _feed(self, value: Any) -> Any:
        if isinstance(value, list):
            return [self._feed(item) for item in value]
        if value is None or is_native(element(value.dtype)):
            return value
        dtype = self._library.dtype(element(value.dtype))
        return Tensor(value.tobytes(), dtype=dtype).reshape(value.shape)

    def _fetch(self, result: Any) -> Any:
        if isinstance(result, list):
            return [self._fetch(item) for item in result]
        if not self._library.is_tensor(result):
            return result
        name = self._library.dtype_name(result)
        if name not in COMMON_DTYPES or is_native(name):
            return result.numpy()
        # `numpy()` would widen it to float32.
        self._library.dtype(name)
        array = np.empty(result.shape, numpy_dtype(name))
        if array.size:
            (dense,) = self._library.realize([result])
            self._library.store(dense, array.reshape(-1).view(np.uint8).data)
        return array


@contextlib.contextmanager
def _refusals() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        if not (found := _UNKNOWN.fullmatch(str(error))):
            raise
        value, enum = found.groups()
        if enum == "OnnxDataType":
            what = NAMES.get(int(value), f"element type {value}")
        else:
            what = f"{'domain' if enum == 'Domain' else 'attribute type'} {value}"
        raise NotImplementedError(f"tinygrad's ONNX runner has no {what}") from None
