"""Describes tensors that somebody holds as the inputs of a spec."""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

#: A larger offset into a storage is cut by multiples of this, which keeps its alignment.
_OFFSET_STEP = 4096


@dataclass
class Example:
    dtype: str
    #: Its elements, in a dtype that a `.npy` file can name.
    values: NDArray[Any]
    #: In elements. None stands for row-major.
    strides: list[int] | None = None
    offset: int = 0
    _file: str | None = None

    @property
    def is_floating(self) -> bool:
        return "float" in self.dtype

    @property
    def takes_gradient(self) -> bool:
        return self.is_floating and not self.dtype.startswith(("float8", "float4"))

    @property
    def has_plain_strides(self) -> bool:
        """Whether a spec can state them: each axis repeats, or steps over all faster ones."""
        if self.strides is None or self.values.size == 0:
            return True
        span = 1
        for stride, size in sorted(zip(self.strides, self.values.shape)):
            if stride != 0 and size > 1:
                if stride < span:
                    return False
                span += stride * (size - 1)
        return True

    def save(self, folder: str) -> str:
        if self._file is None:
            descriptor, self._file = tempfile.mkstemp(".npy", dir=folder)
            with os.fdopen(descriptor, "wb") as file:
                np.save(file, self.values)
        return self._file.replace("$", "$$")

    def entry(self, folder: str, case_dtype: str) -> dict[str, Any]:
        entry: dict[str, Any] = {"shape": list(self.values.shape), "file": self.save(folder)}
        if self.dtype != case_dtype or not self.is_floating:
            entry["dtype"] = self.dtype
        if self.strides is not None and self.values.size and self.has_plain_strides:
            strides = [max(stride, 0) for stride in self.strides]
            if strides != _row_major(self.values.shape):
                entry["strides"] = strides
        if self.offset and self.values.size:
            entry["offset"] = min(self.offset, _OFFSET_STEP + self.offset % _OFFSET_STEP)
        return entry


def _row_major(shape: tuple[int, ...]) -> list[int]:
    return [int(np.prod(shape[axis + 1 :])) for axis in range(len(shape))]


def case_dtype(examples: Iterable[Example]) -> str:
    """Choose the dtype of the first tensor that a kernel could compute in."""
    return next((example.dtype for example in examples if example.takes_gradient), "float32")


class Names:
    """Hands out names that a spec allows, each once."""

    def __init__(self) -> None:
        self._taken: set[str] = set()

    def take(self, wanted: str) -> str:
        parts = [re.sub(r"\W", "_", part, flags=re.ASCII) or "_" for part in wanted.split(".")]
        # In a spec, a number after the last dot is the index in a list.
        while len(parts) > 1 and parts[-1].isdigit():
            parts[-2:] = ["_".join(parts[-2:])]
        name = ".".join(parts)
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name


def loosen(
    entries: Mapping[str, dict[str, Any]],
    examples: Mapping[str, Example],
    fixed: Collection[str],
    fixed_sizes: Iterable[int],
) -> dict[str, list[int]]:
    """Take from the entries all that a probe may vary, and return the matrix of their sizes.

    Integers, masks and the `fixed` inputs keep their values, and so their sizes. Axes of one size
    vary together.
    """
    free = [name for name in entries if name not in fixed and _is_free(examples[name])]
    kept = {0, 1, *fixed_sizes}
    for name in entries.keys() - free:
        kept.update(examples[name].values.shape)
    variables: dict[int, str] = {}
    for name in free:
        entry = entries[name]
        if "same_as" in entry:
            continue
        for key in ("file", "strides", "offset"):
            entry.pop(key, None)
        for axis, size in enumerate(examples[name].values.shape):
            if size not in kept:
                variable = variables.setdefault(size, f"{name.replace('.', '_')}_dim{axis}")
                entry["shape"][axis] = f"${variable}"
        low, high = float(examples[name].values.min()), float(examples[name].values.max())
        # A later input of one sign may be a variance, a rate or a probability.
        if name != free[0] and (low >= 0 or high <= 0):
            entry |= {"range": [low, high]} if low < high else {"normal": [low, 0]}
    return {variable: [size] for size, variable in variables.items()}


def _is_free(example: Example) -> bool:
    values = example.values
    return example.is_floating and values.size > 0 and bool(np.isfinite(values).all())
