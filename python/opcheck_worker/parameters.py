"""The shorthands that PyTorch allows in an op's parameters."""

from __future__ import annotations

from typing import Union

Ints = Union[int, tuple[int, ...]]


def ints(value: Ints) -> tuple[int, ...]:
    return (value,) if isinstance(value, int) else value


def pair(value: Ints) -> tuple[int, ...]:
    """Expand one number, bare or in a sequence, to both spatial axes."""
    values = ints(value)
    return values * 2 if len(values) == 1 else values


def axes(dim: Ints | None, rank: int) -> tuple[int, ...]:
    """List the axes of a reduction, where naming none means all."""
    return tuple(range(rank)) if dim is None or dim == () else ints(dim)
