"""What a check needs of the library whose arrays the caller holds."""

from __future__ import annotations

import random
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opcheck_worker.example import Example


class Library:
    """numpy, and the defaults for the others."""

    #: The framework and device of the workers.
    framework = "numpy"
    device: str | None = None
    has_gradients = False

    def holds(self, value: object) -> bool:
        """Say whether this is an array that becomes an input."""
        return isinstance(value, np.ndarray)

    def example(self, array: Any) -> Example:
        strides = [stride // array.itemsize for stride in array.strides]
        is_aligned = all(stride % array.itemsize == 0 for stride in array.strides)
        return Example(
            dtype=array.dtype.name,
            values=storable(array),
            strides=strides if is_aligned else [-1] * array.ndim,
            offset=array.ctypes.data % 16 // array.itemsize,
        )

    def unpacked(self, array: Any) -> Any:
        """Give an input as a reference gets it, with each element on its own."""
        return array

    def dtype_name(self, tensor: Any) -> str:
        return str(tensor.dtype.name)

    def wants_gradient(self, _array: Any) -> bool:
        return False

    def copy(self, array: Any, *, differentiate: bool) -> Any:  # noqa: ARG002
        """Make a contiguous tensor of the workers' framework, which a function may change."""
        return np.array(array, order="C")

    def has_changed(self, copy: Any, array: Any) -> bool:
        return bool(copy.tobytes() != array.tobytes())

    def is_writable(self, value: object) -> bool:
        """Say whether this is an array that a function could change, and `restore` put back."""
        is_array = isinstance(value, np.ndarray) and value.flags.writeable
        return is_array and type(self) is Library

    def restore(self, array: Any, copy: Any) -> None:
        array[...] = copy

    def overlap(self, first: Any, second: Any) -> bool:
        are_arrays = isinstance(first, np.ndarray) and isinstance(second, np.ndarray)
        return are_arrays and np.shares_memory(first, second)

    def extras(self, _array: Any) -> dict[str, Any]:
        """Give the attributes that the caller has set on an array."""
        return {}

    def lend(self, tensor: Any, _like: Any, _extras: Mapping[str, Any]) -> Any:
        """Give a worker's tensor the type and device of the array that it stands for."""
        return tensor

    def adopt(self, value: Any) -> Any:
        """Turn a result into a tensor of the workers' framework. Return None if it is no array."""
        if isinstance(value, (np.ndarray, np.generic)):
            return value
        return np.from_dlpack(value) if speaks_dlpack(value) else None

    def number(self, value: float, dtype: str) -> Any:
        return np.array(value, dtype)

    def takes_upstream(self, _result: Any) -> bool:
        """Say whether a gradient can flow back from what a function returned."""
        return False

    @contextmanager
    def preserved(self) -> Iterator[None]:
        """Leave the random state as it was found."""
        of_python = random.getstate()
        of_numpy = np.random.get_state()  # noqa: NPY002
        try:
            yield
        finally:
            random.setstate(of_python)
            np.random.set_state(of_numpy)  # noqa: NPY002


class Foreign(Library):
    """Any other arrays, which travel as those of a `carrier` by DLPack."""

    def __init__(self, carrier: Library) -> None:
        self._carrier = carrier
        self.framework = carrier.framework
        self.device = carrier.device

    def holds(self, value: object) -> bool:
        return speaks_dlpack(value)

    def example(self, array: Any) -> Example:
        return self._carrier.example(self.adopt(array))

    def dtype_name(self, tensor: Any) -> str:
        return self._carrier.dtype_name(tensor)

    def copy(self, array: Any, *, differentiate: bool) -> Any:
        return self._carrier.copy(self.adopt(array), differentiate=differentiate)

    def has_changed(self, copy: Any, array: Any) -> bool:
        return self._carrier.has_changed(copy, self.adopt(array))

    def lend(self, tensor: Any, like: Any, _extras: Mapping[str, Any]) -> Any:
        """Use the `from_dlpack` of the array's class, namespace or package, or else its class."""
        if isinstance(like, np.ndarray):
            return np.from_dlpack(tensor)
        homes = [type(like), sys.modules.get(type(like).__module__.partition(".")[0])]
        if hasattr(like, "__array_namespace__"):
            homes.insert(1, like.__array_namespace__())
        makers = [getattr(home, "from_dlpack", None) for home in homes]
        return next(filter(None, makers), type(like))(tensor)

    def adopt(self, value: Any) -> Any:
        return self._carrier.adopt(value)

    def number(self, value: float, dtype: str) -> Any:
        return self._carrier.number(value, dtype)


def speaks_dlpack(value: object) -> bool:
    return hasattr(value, "__dlpack__") and not isinstance(value, type)


def storable(array: Any) -> NDArray[Any]:
    """Widen a floating dtype that a `.npy` file cannot name."""
    values = np.asarray(array)
    is_narrow = values.dtype.name.startswith(("bfloat", "float8"))
    return values.astype(np.float32) if is_narrow else values


#: DLPack's number for the CPU.
_CPU = 1


def named(framework: str, device: object) -> Library:
    """Choose the library for a probe that has no example."""
    if framework == "torch":
        from ._torch import Torch

        return Torch(str(device or "cpu"))
    if framework == "jax":
        from ._jax import Jax

        return Jax(str(device) if device else None)
    if framework == "numpy":
        return Library()
    raise ValueError(f"the framework must be torch, jax or numpy, not {framework!r}")


def of(values: Sequence[Any]) -> Library:
    """Choose the library for these arguments, parameters and buffers."""
    torch = sys.modules.get("torch")
    if torch and (tensors := [value for value in values if isinstance(value, torch.Tensor)]):
        from ._torch import Torch

        return Torch.of(tensors)
    jax = sys.modules.get("jax")
    if jax and (arrays := [value for value in values if isinstance(value, jax.Array)]):
        from ._jax import Jax

        return Jax.of(arrays[0])
    others = [value for value in values if speaks_dlpack(value)]
    others = [value for value in others if not isinstance(value, np.ndarray)]
    if not others:
        return Library()
    if all(value.__dlpack_device__()[0] == _CPU for value in others):
        return Foreign(Library())
    from ._torch import Torch

    return Foreign(Torch.of([Torch("cpu").adopt(value) for value in others]))
