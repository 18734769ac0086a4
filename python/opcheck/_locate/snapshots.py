"""Copies of tensors, which are kept on disk so that memory holds one layer at a time."""

from __future__ import annotations

import math
import os
from dataclasses import dataclass
from typing import Any

import torch

from opcheck_worker.framework import COMMON_DTYPES


@dataclass(eq=False)
class Snapshot:
    """A complex tensor is kept as pairs of real numbers."""

    file: str
    dtype: Any
    shape: list[int]
    is_complex: bool
    has_nan: bool
    has_infinity: bool

    def load(self) -> Any:
        """Map the file. Changes to the tensor do not reach it."""
        size = math.prod(self.shape) * self.dtype.itemsize
        if size == 0:
            return torch.empty(self.shape, dtype=self.dtype, device="cpu")
        stored = torch.from_file(
            self.file, shared=False, size=size, dtype=torch.uint8, device="cpu"
        )
        return stored.view(self.dtype).view(self.shape).detach()

    def entry(self) -> dict[str, Any]:
        """Describe it as an input of a spec."""
        file = self.file.replace("$", "$$")
        return {"file": file, "dtype": dtype_name(self.dtype), "shape": self.shape}

    def equals(self, other: Snapshot | None) -> bool:
        if other is None or (self.dtype, self.shape) != (other.dtype, other.shape):
            return False
        return other is self or bool(torch.equal(_bytes(self.load()), _bytes(other.load())))


@dataclass(eq=False)
class Slot:
    """Where the backward pass leaves a gradient."""

    gradient: Snapshot | None = None


@dataclass(eq=False)
class Point(Slot):
    """A tensor as it went into a call, or came out of one."""

    #: It is None for a tensor that is not dense, or of a dtype that opcheck lacks.
    snapshot: Snapshot | None = None
    requires_grad: bool = False
    device: Any = "cpu"
    #: The argument that the call has turned into this, in place.
    overwrites: Point | None = None


class Snapshots:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        self._count = 0
        #: The latest one of each place in memory.
        self._latest: dict[Any, Snapshot] = {}

    def take(self, tensor: Any) -> Snapshot | None:
        if tensor.layout != torch.strided or tensor.is_nested or tensor.is_meta:
            return None
        values = tensor.detach().as_subclass(torch.Tensor).resolve_conj().resolve_neg()
        values = torch.view_as_real(values) if tensor.is_complex() else values
        if dtype_name(values.dtype) not in COMMON_DTYPES:
            return None
        place = (values.device, values.data_ptr(), values.dtype, values.shape, tensor.is_complex())
        values = values.cpu().contiguous()
        # A kernel can write a tensor without a new version, so only the contents tell.
        known = self._latest.get(place)
        if known is None or not torch.equal(_bytes(known.load()), _bytes(values)):
            known = self._latest[place] = self._save(values, is_complex=tensor.is_complex())
        return known

    def _save(self, values: Any, *, is_complex: bool) -> Snapshot:
        self._count += 1
        file = os.path.join(self.folder, f"{self._count}.bin")
        with open(file, "wb") as opened:
            opened.write(_bytes(values).numpy().data)
        has_nan = has_infinity = False
        if values.is_floating_point():
            numbers = values.float() if values.element_size() == 1 else values
            if not numbers.sum().isfinite():
                has_nan, has_infinity = bool(numbers.isnan().any()), bool(numbers.isinf().any())
        return Snapshot(file, values.dtype, list(values.shape), is_complex, has_nan, has_infinity)


def dtype_name(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")


def _bytes(contiguous: Any) -> Any:
    return contiguous.as_strided([contiguous.numel()], [1]).view(torch.uint8)
