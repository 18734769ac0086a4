"""tinygrad's own pointwise functions, reductions and data movement, under PyTorch's parameters."""

from __future__ import annotations

from typing import Any

from tinygrad import Tensor, dtypes

from .framework import Kernel
from .parameters import Ints, axes, ints

# Methods that have PyTorch's name, and take its parameters in the order given here.
_METHODS = {
    "": """
        abs acos acosh asin asinh atan atanh ceil cos cosh erf exp exp2 floor hardsigmoid hardswish
        log log10 log2 logsigmoid mish neg reciprocal relu relu6 rsqrt selu sigmoid sign silu sin
        sinh softsign sqrt square tan tanh trunc
    """,
    "other": "fmod logaddexp maximum minimum mul",
    "alpha": "celu elu",
    "approximate": "gelu",
    "diagonal": "tril triu",
    "dim": "logcumsumexp",
    "dim dtype": "log_softmax softmax",
    "dim index": "gather",
    "exponent": "pow",
    "min max": "clamp",
    "min_val max_val": "hardtanh",
    "negative_slope": "leaky_relu",
}


def _method(name: str, parameters: list[str]) -> Kernel:
    return lambda input, **rest: getattr(input, name)(*(rest[key] for key in parameters))


def _lacks(op: str, parameter: str, value: object, default: object) -> None:
    if value != default:
        raise NotImplementedError(f"tinygrad's {op} has no {parameter}")


def _softplus(input: Any, beta: float = 1.0, threshold: float = 20.0) -> Any:
    # From PyTorch's default on, the threshold moves the result by under 1e-8.
    _lacks("softplus", "threshold", min(threshold, 20.0), 20.0)
    return input.softplus(beta)


def _round(input: Any, decimals: int = 0) -> Any:
    _lacks("round", "decimals", decimals, 0)
    return input.round()


def _unscaled(name: str) -> Kernel:
    def kernel(input: Any, other: Any, alpha: float = 1) -> Any:
        _lacks(name, "alpha", alpha, 1)
        return getattr(input, name)(other)

    return kernel


def _total_dtype(input: Any, dtype: Any) -> Any:
    """Ask for int64, in which PyTorch adds up and multiplies integers of every width."""
    return dtypes.int64 if dtype is None and not input.is_floating_point() else dtype


def _reduction(method: Kernel) -> Kernel:
    return lambda input, dim=None, **rest: method(input, axes(dim, input.ndim), **rest)


def _total(method: Kernel) -> Kernel:
    return lambda input, dim=None, keepdim=False, dtype=None: method(
        input, axes(dim, input.ndim), keepdim, _total_dtype(input, dtype)
    )


def _cast(input: Any, dtype: Any) -> Any:
    return input if dtype is None else input.cast(dtype)


def _mean(input: Any, dim: Ints | None = None, keepdim: bool = False, dtype: Any = None) -> Any:
    return _cast(input, dtype).mean(axes(dim, input.ndim), keepdim)


def _logsumexp(input: Any, dim: Ints, keepdim: bool = False) -> Any:
    named = axes(dim, input.ndim)
    if len(named) == 1:
        return input.logsumexp(named[0], keepdim)
    _lacks("logsumexp", "way to drop several dimensions", keepdim, True)
    return input.logsumexp(named, keepdim)


def _scan(method: Kernel) -> Kernel:
    return lambda input, dim, dtype=None: method(_cast(input, _total_dtype(input, dtype)), dim)


def _spread(method: Kernel) -> Kernel:
    def kernel(
        input: Any,
        dim: Ints | None = None,
        unbiased: bool | None = None,
        keepdim: bool = False,
        correction: float | None = None,
    ) -> Any:
        lost = int(unbiased is not False) if correction is None else correction
        return method(input, axes(dim, input.ndim), keepdim, lost)

    return kernel


def _position(method: Kernel) -> Kernel:
    def kernel(input: Any, dim: int | None = None, keepdim: bool = False) -> Any:
        if dim is None:
            _lacks(method.__name__, "keepdim without a dim", keepdim, False)
        return method(input, dim, keepdim).cast(dtypes.int64)

    return kernel


def _normalize(input: Any, p: float = 2.0, dim: Ints = 1, eps: float = 1e-12) -> Any:
    _lacks("normalize", "infinite p", abs(p) == float("inf"), False)
    return input.normalize(p, dim, eps)


def _sort(input: Any, dim: int = -1, descending: bool = False, stable: bool = False) -> Any:
    del stable  # tinygrad's sort always is.
    values, indices = input.sort(dim, descending)
    return values, indices.cast(dtypes.int64)


def _topk(input: Any, k: int, dim: int = -1, largest: bool = True, **rest: bool) -> Any:
    values, indices = input.topk(k, dim, largest, rest.get("sorted", True))
    return values, indices.cast(dtypes.int64)


def _index_select(input: Any, dim: int, index: Any) -> Any:
    _lacks("indexing", "0-d tensors", input.ndim == 0, False)
    return input[(slice(None),) * (dim % input.ndim) + (index.flatten(),)]


OPS: dict[str, Kernel] = {
    **{
        name: _method(name, parameters.split())
        for parameters, names in _METHODS.items()
        for name in names.split()
    },
    "add": _unscaled("add"),
    "amax": _reduction(Tensor.max),
    "amin": _reduction(Tensor.min),
    "argmax": _position(Tensor.argmax),
    "argmin": _position(Tensor.argmin),
    "cat": lambda tensors, dim=0: Tensor.cat(*tensors, dim=dim),
    "cumprod": _scan(Tensor.cumprod),
    "cumsum": _scan(Tensor.cumsum),
    "div": lambda input, other, rounding_mode=None: input.div(other, rounding_mode=rounding_mode),
    "flip": lambda input, dims: input.flip(ints(dims)),
    "floor_divide": lambda input, other: input // other,
    "index_select": _index_select,
    "logsumexp": _logsumexp,
    "mean": _mean,
    "normalize": _normalize,
    "permute": lambda input, dims: input.permute(ints(dims)),
    "prod": _total(Tensor.prod),
    "remainder": _method("mod", ["other"]),
    "round": _round,
    "scatter_add": lambda input, dim, index, src: input.scatter_reduce(dim, index, src, "sum"),
    "softplus": _softplus,
    "sort": _sort,
    "std": _spread(Tensor.std),
    "sub": _unscaled("sub"),
    "sum": _total(Tensor.sum),
    "topk": _topk,
    "var": _spread(Tensor.var),
    "where": lambda condition, input, other: condition.where(input, other),
}
