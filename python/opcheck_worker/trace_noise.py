"""Random rounding errors, the same for the same draw."""

from __future__ import annotations

import math
import random
from typing import Any, NamedTuple

import numpy as np
import torch

#: A rounding's root mean square, as a share of the unit roundoff.
ROUNDING = 0.42

#: How many runs the terms of a long sum are cut into.
RUNS = 8

_HALF = 2.0**-11
# Adding this and taking it away again rounds to a multiple of float16's smallest step.
_HALF_SUBNORMALS = 1.5 * 2.0**28
_OFFSETS = 1 << 16
_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2
_SAMPLES = 64
_STRETCHES = 5


class Runs(NamedTuple):
    """The errors that neighbouring terms of a sum share.

    A running total errs in proportion to its size. Where signs come in runs, that is far above both
    the terms and the final sum.
    """

    terms: int
    deviation: float
    #: The further deviation of a run whose terms round alike.
    alike: float


class Table:
    """Random numbers with a mean of 0 and a deviation of 1. Slices of them serve every op."""

    def __init__(self) -> None:
        self._by_device: dict[Any, Any] = {}

    def part(self, start: int, shape: Any, device: Any) -> Any:
        count = math.prod(shape)
        numbers = self._by_device.get(device)
        if numbers is None or len(numbers) < count + _OFFSETS:
            # A longer table begins as a shorter one does.
            drawn = np.random.default_rng(0).uniform(-math.sqrt(3), math.sqrt(3), count + _OFFSETS)
            numbers = self._by_device[device] = torch.from_numpy(drawn).to(device)
        return numbers[start : start + count].view(shape)


class Noise:
    """The errors of one draw."""

    def __init__(self, table: Table, draw: int, gain: float) -> None:
        self._table = table
        self._random = random.Random(draw)
        self._gain = gain
        self._scale = 2.0 ** ((draw + 1) * _GOLDEN_RATIO % 1)
        self._one = torch.ones((), dtype=torch.float64)

    def numbers(self, shape: Any, device: Any) -> Any:
        return self._table.part(self._random.randrange(_OFFSETS), shape, device)

    def shaken(self, tensor: Any, deviation: float, runs: Runs | None = None) -> Any:
        """Return a copy in which each element has this relative error, and that of its runs."""
        if tensor.is_complex():
            parts = torch.view_as_real(tensor.resolve_conj())
            return torch.view_as_complex(self.shaken(parts, deviation).contiguous())
        factors = self._factors(tensor, deviation)
        # A sum may run along the last axes of the tensor, or along its first.
        if runs:
            self._add_in_runs(factors, runs.terms // RUNS, runs.deviation + runs.alike)
            self._add_in_runs(factors, tensor.numel() // RUNS, runs.deviation)
        return tensor * factors

    def _add_in_runs(self, factors: Any, length: int, deviation: float) -> None:
        count = factors.numel() // max(length, 1)
        errors = self.numbers((count, 1), factors.device)
        in_runs = factors.view(-1)[: count * length].view(count, length)
        in_runs.add_(errors, alpha=deviation * self._gain)

    def shake(self, tensor: Any, deviation: float) -> None:
        parts = _real(tensor)
        parts.mul_(self._factors(parts, deviation))

    def blur(self, tensor: Any, size: Any, deviation: float) -> None:
        """Add errors in proportion to `size`."""
        numbers = self.numbers(tensor.shape, tensor.device)
        if isinstance(size, float):
            tensor.add_(numbers, alpha=size * deviation * self._gain)
        else:
            tensor.addcmul_(numbers, size, value=deviation * self._gain)

    def rounded(self, tensor: Any, unit: float) -> Any:
        copy = tensor.clone()
        self.round(copy, unit)
        return copy

    def round(self, tensor: Any, unit: float) -> None:
        """Round to a format of this roundoff, whose grid is stretched anew for each draw.

        Unlike independent errors, this does what real rounding does to equal values, to values
        that are rounded already, and to a term that is too small to register.
        """
        parts = _real(tensor).mul_(self._scale)
        dropped_bits = 53 + round(math.log2(unit * self._gain))
        parts.view(torch.int64).add_(1 << (dropped_bits - 1)).bitwise_and_(-1 << dropped_bits)
        if unit == _HALF:
            parts.add_(_HALF_SUBNORMALS).sub_(_HALF_SUBNORMALS)
        parts.div_(self._scale)

    def _factors(self, tensor: Any, deviation: float) -> Any:
        # A factor leaves an infinity as it is, where a sum could make a NaN of it.
        numbers = self.numbers(tensor.shape, tensor.device)
        return torch.add(self._one, numbers, alpha=deviation * self._gain)


def alike(tensor: Any, count: int, unit: float, span: int) -> float:
    """Estimate the share of terms that round the same way, in a sum of `count` of them.

    They are taken to be like the most alike of a few stretches of `span` elements of the tensor.
    """
    span = min(span, tensor.numel())
    if tensor.is_complex() or span < 2:
        return 1.0
    size = min(_SAMPLES, span)
    within = (np.arange(size) + np.arange(size) * _GOLDEN_RATIO % 1) * (span / size)
    stretches = tensor.numel() // span
    starts = np.unique(np.floor(np.arange(_STRETCHES) * _GOLDEN_RATIO % 1 * stretches)) * span
    places = (tensor.numel() - span - starts[:, None] + within).astype(np.int64)
    samples = tensor.take(torch.from_numpy(places).to(tensor.device)).detach().cpu().numpy()
    return max(_alike_share(np.sort(sample), count, unit) for sample in samples)


def _alike_share(values: Any, count: int, unit: float) -> float:
    size = len(values)
    values = values[np.isfinite(values) & (values != 0)]
    if len(values) < 2:
        return 0.0
    low, middle, high = (values[len(values) * quarter // 4] for quarter in (1, 2, 3))
    # Terms that differ by less than the last place of the running total round as equal ones do.
    if high - low <= unit * count * abs(middle):
        return float(len(values) / size)
    equal = np.abs(values[:, None] - values) <= 16 * unit * np.abs(values)
    return math.sqrt((equal.sum() - len(values)) / (size * (size - 1)))


def _real(tensor: Any) -> Any:
    return torch.view_as_real(tensor) if tensor.is_complex() else tensor
