"""The benchmark's workloads, described once for opcheck and for the hand-written check."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass, field
from typing import Any

ITEM_SIZES = {"float32": 4, "float16": 2}


@dataclass(frozen=True)
class Case:
    op: str
    dtype: str
    # Each input's shape, and the range that it is uniform in.
    inputs: dict[str, tuple[list[int], float, float]]
    output: list[int]
    attrs: dict[str, Any] = field(default_factory=dict)

    def spec(self) -> dict[str, Any]:
        inputs = {
            name: {"shape": s, "range": [lo, hi]} for name, (s, lo, hi) in self.inputs.items()
        }
        return {"op": self.op, "dtype": self.dtype, "inputs": inputs, "attrs": self.attrs}

    def results(self) -> int:
        """Count the elements of the output and the gradients: as many as go in."""
        return math.prod(self.output) + sum(math.prod(s) for s, _, _ in self.inputs.values())

    def own_bytes(self) -> int:
        """The inputs, the upstream gradient, the output and the gradients, in the case's dtype."""
        return 2 * self.results() * ITEM_SIZES[self.dtype]


def group_norm(shape: list[int]) -> Case:
    return Case("group_norm", "float32", {"input": (shape, -100, 100)}, shape, {"num_groups": 32})


def _small_convolutions() -> list[Case]:
    sizes = itertools.product([1, 2], [1, 2, 3, 4, 8], [2, 4, 6, 8], range(8, 13), range(8, 13))
    return [
        Case(
            "conv2d",
            "float32",
            {"input": ([n, c, h, w], -1, 1), "weight": ([k, c, 3, 3], -1, 1)},
            [n, k, h - 2, w - 2],
        )
        for n, c, k, h, w in sizes
    ]


_DEFORMED = {
    "input": ([18, 512, 29, 50], -5.0, 5.0),
    "offset": ([18, 18, 29, 50], -5.0, 5.0),
    "weight": ([512, 64, 3, 3], -0.05, 0.05),
}
_POOLED = {"input": ([256, 64, 112, 112], 0.0, 100.0)}
_WINDOW = {"kernel_size": 3, "stride": 2, "padding": 1}

WORKLOADS = {
    "group_norm": [group_norm([48, 32, 320, 320])],
    "max_pool2d": [Case("max_pool2d", "float16", _POOLED, [256, 64, 56, 56], _WINDOW)],
    "deform_conv2d": [
        Case("deform_conv2d", "float32", _DEFORMED, [18, 512, 29, 50], {"padding": 1})
    ],
    "small_conv2d": _small_convolutions(),
}
