"""tinygrad, which is lazy and gets a plain copy of every tensor."""

from __future__ import annotations

import functools
import importlib.metadata
import operator
import os
from typing import Any

import numpy as np
from tinygrad import Device, Tensor, dtypes, helpers
from tinygrad.uop.ops import Ops

from . import clang
from .errors import WorkerError, summary
from .framework import COMMON_DTYPES, ITEM_SIZES, Framework, Loaded, Stored
from .numpy_backend import view
from .tinygrad_layers import OPS as LAYERS
from .tinygrad_maths import OPS as MATHS

_SPELLINGS = {"float8_e4m3fn": "fp8e4m3", "float8_e5m2": "fp8e5m2"}
_DTYPES = {name: getattr(dtypes, _SPELLINGS.get(name, name)) for name in COMMON_DTYPES}
_NAMES = {dtype: name for name, dtype in _DTYPES.items()}


class Tinygrad(Framework):
    gradients = True
    ops = LAYERS | MATHS

    def __init__(self, device: str | None) -> None:
        try:
            self.version = importlib.metadata.version("tinygrad")
        except importlib.metadata.PackageNotFoundError:
            self.version = "unknown"
        # Its pool of compiling processes only pays in a search, and outlives a killed worker.
        if hasattr(helpers, "PARALLEL") and not {"PARALLEL", "BEAM"} & os.environ.keys():
            helpers.PARALLEL.value = 0
        wanted = (device or os.environ.get("DEV", "")).upper()
        found = clang.choose() if not wanted or wanted.startswith("CPU") else None
        try:
            if device:
                helpers.DEV.value = os.environ["DEV"] = device
            self.device = str(Device.DEFAULT)
            uses_clang = "Clang" in type(Device.default.compiler).__name__
            (Tensor([1.0]) + 1).tolist()
        except Exception as error:
            if found is None and wanted in ("", "CPU", "CPU:CLANG"):
                raise _no_clang() from error
            name = wanted or "its default device"
            raise WorkerError(f"tinygrad cannot run on {name}: {summary(error)}") from error
        # The trial kernel proves nothing if it came from tinygrad's cache of binaries.
        if uses_clang and found is None:
            raise _no_clang()
        self._lacks_bfloat16 = uses_clang and (found or 0) < clang.BFLOAT16_VERSION

    def dtype(self, name: str) -> Any:
        if name == "bfloat16" and self._lacks_bfloat16:
            raise NotImplementedError(f"tinygrad needs clang {clang.BFLOAT16_VERSION} for bfloat16")
        if name not in _DTYPES:
            raise NotImplementedError(f"opcheck cannot give tinygrad a tensor of {name}")
        return _DTYPES[name]

    def lacks(self, dtype: str) -> bool:
        native = Device[self.device].renderer.supported_dtypes()
        return super().lacks(dtype) or _DTYPES[dtype] not in native

    def load(self, stored: Stored, *, differentiate: bool) -> Loaded:
        dtype = self.dtype(stored.dtype)
        bits = view(stored, f"u{ITEM_SIZES[stored.dtype]}")
        if bits.size:
            tensor = Tensor(bits.tobytes(), dtype=dtype).realize().reshape(stored.shape)
        else:
            tensor = Tensor.empty(*stored.shape, dtype=dtype)

        def write_back() -> None:
            after = np.frombuffer(_memory(tensor), bits.dtype).reshape(bits.shape)
            np.copyto(bits, after, where=after != bits)

        # `assign` would redirect `tensor`, and its gradient with it.
        leaf = Tensor(tensor.uop) if differentiate else None
        return Loaded(tensor, leaf, write_back if bits.size else None)

    def is_tensor(self, value: object) -> bool:
        return isinstance(value, Tensor)

    def dtype_name(self, tensor: Any) -> str:
        return _NAMES.get(tensor.dtype, str(tensor.dtype))

    def store(self, tensor: Any, destination: memoryview) -> None:
        destination[:] = _memory(tensor)

    def geometry(self, tensor: Any) -> object:
        return tensor.shape, tensor.dtype

    def differentiate(self, pairs: list[tuple[Any, Any]], leaves: list[Any]) -> list[Any]:
        parts: list[list[Any]] = [[] for _ in leaves]
        for output, upstream in pairs:
            if not output.is_floating_point():
                continue
            # tinygrad would answer zeros for a leaf that the output does not depend on.
            reached = output.uop.toposort(lambda node: node.op is not Ops.DETACH)
            used = [index for index, leaf in enumerate(leaves) if leaf.uop in reached]
            targets = [leaves[index] for index in used]
            gradients = output.gradient(*targets, gradient=upstream.cast(output.dtype))
            for index, gradient in zip(used, gradients):
                parts[index].append(gradient)
        return [functools.reduce(operator.add, part) if part else None for part in parts]

    def realize(self, tensors: list[Any]) -> list[Any]:
        dense = [None if tensor is None else self._dense(tensor) for tensor in tensors]
        if pending := [tensor for tensor in dense if tensor is not None and tensor.numel()]:
            Tensor.realize(*pending)
        return dense

    def _dense(self, tensor: Any) -> Any:
        """Force a buffer on a view or a constant, either of which `realize` would leave be."""
        return tensor.clone(self.device) if tensor.device is None else tensor.contiguous()

    def synchronize(self) -> None:
        Device[self.device].synchronize()

    def poison(self, input_bytes: int) -> None:
        allocator = Device[self.device].allocator
        if hasattr(allocator, "free_cache"):
            allocator.free_cache()


def _no_clang() -> WorkerError:
    chosen = os.environ.get("CC")
    problem = f"CC is {chosen}, which is not a working clang" if chosen else "none is on PATH"
    return WorkerError(f"tinygrad's CPU device needs clang, and {problem}; {clang.ADVICE}")


def _memory(tensor: Any) -> memoryview:
    """Return a tensor's bytes. `numpy()` would copy them, and widen bfloat16 and float8."""
    data: memoryview = tensor._buffer().as_memoryview(allow_zero_copy=True)  # noqa: SLF001
    return data.cast("B")
