"""What each float64 tensor of a traced reference would be, if it ran in the case's dtypes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch

SINGLE = 2.0**-24
DOUBLE = 2.0**-53

_UNITS = {
    torch.float64: DOUBLE,
    torch.float32: SINGLE,
    torch.float16: 2.0**-11,
    torch.bfloat16: 2.0**-8,
}


class UntraceableError(NotImplementedError):
    """The reference does something that tracing cannot follow."""


def is_arithmetic(dtype: Any) -> bool:
    """Say whether PyTorch computes in this floating dtype, as it does not in float8."""
    return dtype in _UNITS


def unit_of(dtype: Any) -> float:
    """Return the unit roundoff. Arithmetic on float8 is in bfloat16 at the least."""
    return _UNITS.get(dtype, _UNITS[torch.bfloat16])


def dtype_of(unit: float) -> Any:
    return next(dtype for dtype, own in _UNITS.items() if own == unit)


def holds(unit: float, tensor: Any) -> bool:
    """Say whether the dtype with this roundoff holds every element of a float64 tensor."""
    return bool(torch.equal(tensor.to(dtype_of(unit)).to(tensor.dtype), tensor))


class Value(NamedTuple):
    """What is known of the elements of one storage."""

    #: The roundoff of the dtype that `.dtype` would name.
    stated: float
    #: The roundoff of arithmetic on them. A narrow input does not make a float32 case narrow.
    unit: float
    #: The roundoff of the coarsest format that is known to hold them exactly.
    held: float
    #: They come from integers and constants alone, by exact steps.
    is_constant: bool = False
    #: Every sound kernel has just these values, so that rounding takes none across a kink.
    is_exact: bool = False
    #: They outlive the call, as the reference's own weights do, so nothing may change them.
    is_foreign: bool = False
    #: They were computed in the forward pass.
    is_forward: bool = False
    #: They come from a relu, whose backward pass reads which of them are zero.
    is_gated: bool = False
    #: They were allocated, and no traced op has written them.
    is_unwritten: bool = False
    #: They lie on the grid that this draw rounds to, as inputs do not.
    is_on_grid: bool = False
    #: The number of the op that wrote them last.
    step: int = 0


_FOREIGN = Value(DOUBLE, DOUBLE, DOUBLE, is_foreign=True)


class Ledger:
    """The values of one call, by storage, so that views share them."""

    def __init__(self, case_unit: float, attribute_unit: float, default_unit: float) -> None:
        self.case_unit = case_unit
        self.in_backward = False
        #: The coarsest dtype that the reference was given, or has read from a tensor.
        self._seen_unit = attribute_unit
        #: The dtype that it was given, or has read last.
        self.latest_unit = attribute_unit
        self.has_given_limits = False
        self._default_unit = default_unit
        self._values: dict[int, Value] = {}
        self._asked: Value | None = None

    def of(self, tensor: Any) -> Value:
        if tensor.dtype is not torch.float64 and tensor.dtype is not torch.complex128:
            unit = unit_of(tensor.dtype)
            return Value(unit, min(unit, self.case_unit), unit, is_foreign=True)
        return self._values.get(storage_key(tensor), _FOREIGN)

    def record(self, tensor: Any, value: Value) -> None:
        self._values[storage_key(tensor)] = value

    def forget(self, tensor: Any) -> None:
        """Drop what is known of an earlier storage at the address of this new one."""
        self._values.pop(storage_key(tensor), None)

    def record_input(self, tensor: Any, dtype: Any) -> None:
        unit = unit_of(dtype)
        self.record(tensor, Value(unit, min(unit, self.case_unit), unit, is_exact=True))

    def note_dtype_read(self, tensor: Any) -> None:
        if tensor.dtype is torch.float64:
            self.latest_unit = self.of(tensor).stated
            self._seen_unit = max(self._seen_unit, self.latest_unit)

    def meaning_of(self, dtype: Any) -> Value:
        """Return what a cast to this dtype asks for.

        Every `.dtype` reads as float64, so float64 stands for the coarsest that has been read.
        """
        if dtype is torch.float64:
            unit = self._seen_unit
            return Value(unit, min(unit, self.case_unit), unit)
        unit = unit_of(dtype)
        return Value(unit, unit, unit)

    @contextmanager
    def asking(self, value: Value) -> Iterator[None]:
        """Give this dtype to all that is computed meanwhile."""
        self._asked = value
        try:
            yield
        finally:
            self._asked = None

    def promoted(self, operands: Sequence[Any], values: Sequence[Value]) -> Value:
        """Return the dtype of an op's result, as the `stated` and `unit` of a value."""
        if self._asked is not None:
            return self._asked
        if not values:
            return Value(self._default_unit, self._default_unit, self._default_unit)
        if len(values) == 1:
            return values[0]
        # As in PyTorch, a tensor without axes does not widen one that has some.
        deciding = [value for tensor, value in zip(operands, values) if tensor.dim()] or values
        # A gradient has the dtype of its tensor, so it is narrow if anything that it meets is.
        choose = max if self.in_backward else min
        return choose(deciding, key=lambda value: (value.unit, value.stated))


def storage_key(tensor: Any) -> int:
    return int(tensor.untyped_storage()._cdata)  # noqa: SLF001
