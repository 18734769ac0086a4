"""A max pool as one might first write it: pad, cut into windows, take each one's maximum.

It has a bug that inputs in [0, 1) never show. `fixed` is the same kernel without it.

    opcheck run specs/maxpool.yaml -b torch@examples/max_pool.py:max_pool --filter '3x3|negative'
    opcheck probe examples/max_pool.yaml -b torch@examples/max_pool.py:max_pool
"""

from __future__ import annotations

import math
from typing import Any, Union

import torch.nn.functional as F

Pair = Union[int, tuple[int, int]]


def _pair(value: Pair) -> tuple[int, int]:
    return (value, value) if isinstance(value, int) else value


def _pool(
    border: float, x: Any, kernel_size: Pair, stride: Pair = 0, padding: Pair = 0, **others: Any
) -> Any:
    if any(others.values()):
        raise NotImplementedError(f"this pool has no {' or '.join(others)}")
    (height, width), (down, across) = _pair(kernel_size), _pair(stride or kernel_size)
    top, left = _pair(padding)
    padded = F.pad(x, (left, left, top, top), value=border)
    return padded.unfold(-2, height, down).unfold(-2, width, across).flatten(-2).max(-1).values


def max_pool(x: Any, kernel_size: Pair, **options: Any) -> Any:
    return _pool(0.0, x, kernel_size, **options)


def fixed(x: Any, kernel_size: Pair, **options: Any) -> Any:
    return _pool(-math.inf, x, kernel_size, **options)
