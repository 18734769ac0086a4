"""PyTorch's own pointwise functions, reductions and data movement."""

from __future__ import annotations

from typing import Any

import torch
import torch.nn.functional as F

from .framework import Kernel
from .parameters import Ints, axes, ints

# These need no adapter, as their parameters are opcheck's.
_IN_FUNCTIONAL = """
    celu elu gelu glu hardshrink hardsigmoid hardswish hardtanh leaky_relu log_softmax logsigmoid
    mish normalize prelu relu relu6 selu silu softmax softplus softshrink softsign tanhshrink
    threshold
"""
_IN_TORCH = """
    abs acos acosh add argmax argmin asin asinh atan atan2 atanh cat ceil clamp cos cosh cumprod
    cumsum div erf erfc exp exp2 expm1 floor floor_divide fmod gather index_select log log10 log1p
    log2 logaddexp logcumsumexp maximum minimum mul neg norm pow reciprocal remainder rsqrt
    scatter_add sigmoid sign sin sinh sort sqrt square sub tan tanh topk tril triu trunc
"""


def _reduction(function: Kernel) -> Kernel:
    """Adapt a function that takes `keepdim` only together with `dim`."""
    return lambda input, dim=None, **rest: function(input, dim=axes(dim, input.ndim), **rest)


def _spread(function: Kernel) -> Kernel:
    """Adapt a function that takes either `unbiased` or `correction`, and neither as None."""

    def kernel(
        input: Any,
        dim: Ints | None = None,
        unbiased: bool | None = None,
        keepdim: bool = False,
        correction: float | None = None,
    ) -> Any:
        if unbiased is None:
            return function(input, dim, correction=correction, keepdim=keepdim)
        return function(input, dim, unbiased, keepdim)

    return kernel


def _prod(input: Any, dim: int | None = None, keepdim: bool = False, dtype: Any = None) -> Any:
    if dim is None:
        return torch.prod(input, dtype=dtype)
    return torch.prod(input, dim, keepdim, dtype=dtype)


def _round(input: Any, decimals: int = 0) -> Any:
    return torch.round(input, decimals=decimals) if decimals else torch.round(input)


OPS: dict[str, Kernel] = {
    **{name: getattr(F, name) for name in _IN_FUNCTIONAL.split()},
    **{name: getattr(torch, name) for name in _IN_TORCH.split()},
    "amax": _reduction(torch.amax),
    "amin": _reduction(torch.amin),
    "flip": lambda input, dims: torch.flip(input, ints(dims)),
    "logsumexp": _reduction(torch.logsumexp),
    "mean": _reduction(torch.mean),
    "permute": lambda input, dims: torch.permute(input, ints(dims)),
    "prod": _prod,
    "round": _round,
    "std": _spread(torch.std),
    "sum": _reduction(torch.sum),
    "var": _spread(torch.var),
    "vector_norm": lambda input, **rest: torch.linalg.vector_norm(input, **rest),
    "where": lambda condition, input, other: torch.where(condition, input, other),
}
