"""Chooses the rows of a large weight whose gradients get a verdict."""

from __future__ import annotations

from typing import Any

import torch

#: A weight of more elements is judged by some of its rows.
LARGEST_WHOLE = 1 << 16
_ELEMENTS = 1 << 14
_FEWEST = 8
_MOST = 64
#: The elements that are compared at a time.
_RUN = 1 << 20


def choose(weight: Any, got: Any, truth: Any) -> Any:
    """Take the rows that differ most from float64, the largest, and some that are evenly spaced."""
    length = len(weight)
    count = min(max(_ELEMENTS * length // weight.numel(), _FEWEST), _MOST)
    chosen = [torch.linspace(0, length - 1, count // 4, dtype=torch.float64).round().long()]
    errors, sizes = [], []
    step = max(_RUN * length // weight.numel(), 1)
    for start in range(0, length, step):
        own, right = (_part(gradient, weight, start, step) for gradient in (got, truth))
        errors.append((own - right).abs_().amax(1).nan_to_num_(torch.inf))
        sizes.append(right.abs().amax(1).nan_to_num_(0.0))
    error, size = torch.cat(errors), torch.cat(sizes)
    scores = (error, (error / size).nan_to_num_(0.0), size)
    chosen += [score.topk(min(count // 4, length)).indices for score in scores]
    return torch.cat(chosen).unique()


def _part(gradient: Any, weight: Any, start: int, count: int) -> Any:
    rows = (weight if gradient is None else gradient)[start : start + count]
    rows = rows.to_dense().to("cpu", torch.float64).reshape(len(rows), -1)
    return torch.zeros_like(rows) if gradient is None else rows
