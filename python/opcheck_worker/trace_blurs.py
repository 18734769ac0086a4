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


# The largest errors under `transcendentals: fast`. src/ops/bound/fast.rs has them for the catalog.


def _of_tanh(x: Any) -> Any:
    return 2.0**-11 * _finite(x).abs().clamp(max=1.0)


def _of_sigmoid(x: Any) -> Any:
    return 0.5 * _of_tanh(0.5 * x)


def _of_silu_slope(args: Sequence[Any], _result: Any) -> Any:
    return _finite(args[0] * (1 + args[1].abs())) * _of_sigmoid(args[1])


def _of_gelu_slope(args: Sequence[Any], _result: Any) -> Any:
    x = args[1]
    return _finite(args[0] * (0.5 + x.abs() * (0.8 + 0.11 * x * x))) * _of_tanh(x)


APPROXIMATIONS: dict[str, Blur] = {
    "tanh": lambda _, result: _of_tanh(result),
    "sigmoid": lambda _, result: 0.5 * _of_tanh(2 * result - 1),
    "silu": lambda args, _: _finite(args[0]) * _of_sigmoid(args[0]),
    "gelu": lambda args, _: 0.5 * _finite(args[0]) * _of_tanh(args[0]),
    "silu_backward": _of_silu_slope,
    "gelu_backward": _of_gelu_slope,
    **dict.fromkeys(("sin", "cos"), lambda args, _: 2.0**-20 + 2.0**-23 * _finite(args[0]).abs()),
    **dict.fromkeys(("log", "log2", "log10"), lambda *_: 2.0**-22),
}
