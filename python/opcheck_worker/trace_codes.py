"""What tracing does besides for a reference that quantises.

A code is right or wrong as a whole, so an exact step must get no error here: it would hide how a
kernel breaks a tie.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from .channel import Message
from .trace_ledger import SINGLE, dtype_of, is_arithmetic, storage_key
from .trace_rules import Rule

# Every kernel gets these right if the dtype holds the result.
_EXACT_IF_HELD = {"add", "sub", "rsub", "mul", "reciprocal", "exp2", "log2", "ldexp"}
_COPIES = {"clone", "_to_copy"}


class Exact(NamedTuple):
    """An op's result with no error, and the elements of it that every sound kernel has."""

    values: Any
    places: Any


def exact_part(op: Any, rule: Rule, args: Sequence[Any], kwargs: Any, unit: float) -> Exact | None:
    is_candidate = rule.name in _EXACT_IF_HELD or rule.name in ("div", "pow")
    if not is_candidate or "out" in kwargs or isinstance(args[0], (list, tuple)):
        return None
    values = op(args[0].clone() if rule.written else args[0], *args[1:], **kwargs)
    if values.dtype is not torch.float64:
        return None
    places = values.to(dtype_of(max(unit, SINGLE))).to(values.dtype) == values
    # A kernel may divide by way of a reciprocal, and raise to a power by way of a logarithm.
    if rule.name == "div":
        places &= _is_power_of_two(args[1], values)
    elif rule.name == "pow":
        places &= _is_power_of_two(args[0], values)
    return Exact(values, places)


def _is_power_of_two(operand: Any, like: Any) -> Any:
    numbers = torch.as_tensor(operand, dtype=like.dtype, device=like.device)
    return numbers.frexp().mantissa.abs() == 0.5


class Codes:
    """Follows the casts to codes in one call, and the ops that give each tensor its values."""

    def __init__(self, request: Message) -> None:
        #: The positions of the outputs that are floating codes.
        self.positions: list[int] = request["codes"]
        #: The numbers of the casts to 16 bits.
        self.narrowing_steps: set[int] = set()
        self._pins = dict(request.get("pins", []))
        #: By storage: each tensor of codes, and its values before the cast.
        self._casts: dict[int, tuple[Any, Any]] = {}
        #: By storage: the number of the op that computed it, and its count of elements.
        self._writers: dict[int, tuple[int, int]] = {}

    def pin(self, result: Any, step: int) -> bool:
        """Give an op's result the values that were pinned for it, and say whether there are any."""
        if step not in self._pins or len(self._pins[step]) != result.numel():
            return False
        pinned = torch.tensor(self._pins[step], dtype=torch.float64, device=result.device)
        result.copy_(pinned.view(result.shape))
        return True

    def note(
        self, rule: Rule, args: Sequence[Any], result: Any, step: int, *, narrows: bool
    ) -> None:
        """Take the result of an op, and the arguments as they were before any move at a kink.

        With `narrows`, the result stands for a dtype of 16 bits, and the operand for a wider one.
        """
        key = storage_key(result)
        source = args[0] if rule.name in _COPIES else None
        self._casts.pop(key, None)
        self._writers.pop(key, None)
        if source is not None and _is_cast_to_codes(source, result):
            self._casts[key] = (result, _unrounded(source, result))
        if not result.is_contiguous():
            return
        if source is not None and narrows:
            self.narrowing_steps.add(step)
        elif source is not None and torch.equal(source.double(), result.double()):
            step = self.writer(source) or step
        self._writers[key] = (step, result.numel())

    def writer(self, tensor: Any) -> int | None:
        """Give the number of the op whose result has just these elements, in this order."""
        if tensor is None or not tensor.is_contiguous():
            return None
        step, count = self._writers.get(storage_key(tensor), (None, 0))
        return step if count == tensor.numel() else None

    def before_cast(self, tensor: Any) -> Any:
        if tensor is None or storage_key(tensor) not in self._casts:
            return tensor
        _, values = self._casts[storage_key(tensor)]
        return values.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


def _is_cast_to_codes(source: Any, result: Any) -> bool:
    is_floating_code = result.is_floating_point() and not is_arithmetic(result.dtype)
    return bool(is_floating_code) and source.dtype is torch.float64


def _unrounded(source: Any, codes: Any) -> Any:
    """Copy the source into the layout of its codes. What the cast made NaN or infinite stays so."""
    rounded = codes.double()
    return rounded.copy_(torch.where(rounded.isfinite(), source, rounded))
