"""The ops whose usual formula cancels, as `1 + erf(x)` does, and the size of the terms that do.

Such an op errs in proportion to those terms, however small its result is.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from .trace_ledger import SINGLE

#: Gives that size, as a float or for each element, from the op's arguments and one of its results.
Blur = Callable[[Sequence[Any], Any], Any]


def _finite(tensor: Any) -> Any:
    return tensor.nan_to_num(0.0, 0.0, 0.0)


def _one(_args: Sequence[Any], _result: Any) -> float:
    return 1.0


def _first_operand(args: Sequence[Any], _result: Any) -> Any:
    return _finite(args[0])


def _logits(args: Sequence[Any], result: Any) -> Any:
    if result.shape != args[0].shape:
        return _finite(result)
    weight = args[2] if len(args) > 2 and args[2] is not None else 1.0
    return _finite((args[0].abs() + 1) * weight + result.abs())


def _overflowed(args: Sequence[Any], result: Any) -> Any:
    """Below -87, `exp(-x)` overflows float32, and a sigmoid that is about subnormal becomes 0."""
    is_lost = (args[0] < -87) & (args[0] > -110)
    return _finite(result) * is_lost / SINGLE


def _ends(args: Sequence[Any], _result: Any) -> float:
    return max(abs(float(end)) for end in args[:2])


def _start(args: Sequence[Any], _result: Any) -> float:
    return abs(float(args[0])) if len(args) > 1 else 0.0


def _coordinates(args: Sequence[Any], result: Any) -> Any:
    """A sampling coordinate errs in proportion to the length of its axis."""
    images = [item for item in (*args[:2], result) if getattr(item, "ndim", 0) > 2]
    longest = max(max(image.shape[2:]) for image in images)
    axes = tuple(range(2, result.dim()))
    size = _finite(result).square().mean(axes, keepdim=True)
    if args[0].shape[:2] == result.shape[:2]:
        size = size.maximum(_finite(args[0]).square().mean(axes, keepdim=True))
    return size.sqrt() * longest / 3


def _squared_norms(args: Sequence[Any], result: Any) -> Any:
    rows, columns = (points.square().sum(-1) for points in args[:2])
    squares = rows[..., :, None] + columns[..., None, :]
    return _finite(squares / result.maximum((SINGLE * squares).sqrt()))


_BY_NAMES: dict[str, Blur] = {
    "tanh elu celu softplus log_sigmoid_forward hardsigmoid": _one,
    "_log_softmax logsumexp logaddexp logaddexp2": _one,
    "gelu mish gelu_backward mish_backward silu_backward": _first_operand,
    "binary_cross_entropy_with_logits": _logits,
    "sigmoid silu": _overflowed,
    "linspace": _ends,
    "arange": _start,
    "_euclidean_dist": _squared_norms,
}
_BLURS = {name: blur for names, blur in _BY_NAMES.items() for name in names.split()}


def blur_of(name: str) -> Blur | None:
    is_resampling = "upsample" in name and "nearest" not in name
    return _coordinates if is_resampling or "grid_sampler" in name else _BLURS.get(name)
