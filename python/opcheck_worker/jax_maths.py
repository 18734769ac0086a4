"""JAX's own pointwise functions, reductions and data movement, under PyTorch's parameters."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp
import jax.scipy.special

from .framework import Kernel
from .parameters import Ints, axes, ints

_IN_NUMPY = """
    abs acos acosh asin asinh atan atanh ceil cos cosh exp exp2 expm1 floor log log10 log1p log2
    reciprocal sign sin sinh sqrt square tan tanh trunc
"""
_IN_NN = {
    "hardsigmoid": "hard_sigmoid",
    "hardswish": "hard_swish",
    "logsigmoid": "log_sigmoid",
    "softsign": "soft_sign",
    **{name: name for name in ("mish", "relu", "relu6", "selu", "sigmoid", "silu")},
}
_PAIRWISE = "atan2 floor_divide fmod logaddexp maximum minimum remainder"


def only(condition: object, what: str) -> None:
    if not condition:
        raise NotImplementedError(f"jax has no {what}")


def _unary(function: Kernel) -> Kernel:
    return lambda input: function(input)


def _pairwise(function: Kernel) -> Kernel:
    return lambda input, other: function(input, other)


def _axis(input: Any, dim: Ints | None) -> Any:
    return axes(dim, input.ndim) if input.ndim else None


def _cast(input: Any, dtype: Any) -> Any:
    return input if dtype is None else input.astype(dtype)


def _reduction(function: Kernel) -> Kernel:
    def kernel(input: Any, dim: Ints | None, keepdim: bool, dtype: Any = None) -> Any:
        return function(_cast(input, dtype), axis=_axis(input, dim), keepdims=keepdim)

    return kernel


def _along(function: Kernel) -> Kernel:
    """Adapt a function that keeps the shape, and takes no scalar."""

    def kernel(input: Any, dim: int, dtype: Any = None) -> Any:
        only(dim is not None, "default axis")
        is_float = jnp.issubdtype(input.dtype, jnp.floating)
        vector = jnp.atleast_1d(_cast(input, dtype or (None if is_float else "int64")))
        return function(vector, axis=dim % vector.ndim).reshape(input.shape)

    return kernel


def _spread(function: Kernel) -> Kernel:
    def kernel(input: Any, dim: Any, unbiased: Any, keepdim: bool, correction: Any) -> Any:
        ddof = int(unbiased is not False) if correction is None else correction
        return function(input, axis=_axis(input, dim), keepdims=keepdim, ddof=ddof)

    return kernel


def _position(function: Kernel) -> Kernel:
    return lambda input, dim, keepdim: function(
        input, axis=dim if input.ndim else None, keepdims=keepdim
    )


def _div(input: Any, other: Any, rounding_mode: str | None) -> Any:
    only(rounding_mode != "trunc", "division that truncates")
    return jnp.floor_divide(input, other) if rounding_mode else jnp.divide(input, other)


def _softplus(input: Any, beta: float, threshold: float) -> Any:
    only((beta, threshold) == (1, 20), "softplus with a beta or a threshold")
    return jax.nn.softplus(input)


def _hardtanh(input: Any, min_val: float, max_val: float) -> Any:
    only((min_val, max_val) == (-1, 1), "hardtanh with other limits")
    return jax.nn.hard_tanh(input)


def _sort(input: Any, dim: int, descending: bool, stable: bool) -> Any:
    only(input.ndim, "sort of a scalar")
    indices = jnp.argsort(input, dim, descending=descending, stable=bool(stable))
    return jnp.take_along_axis(input, indices, dim), indices.astype("int64")


def _vector_norm(input: Any, ord: float, dim: Ints | None, keepdim: bool, dtype: Any) -> Any:
    axis = _axis(input, dim)
    return jnp.linalg.vector_norm(_cast(input, dtype), axis=axis, keepdims=keepdim, ord=ord)


def _index_select(input: Any, dim: int, index: Any) -> Any:
    only(input.ndim, "selection from a scalar")
    return jnp.take(input, jnp.atleast_1d(index), dim)


def _scaled(other: Any, alpha: float) -> Any:
    return other if alpha == 1 else alpha * other


OPS: dict[str, Kernel] = {
    **{name: _unary(getattr(jnp, name)) for name in _IN_NUMPY.split()},
    **{name: _unary(getattr(jax.nn, own)) for name, own in _IN_NN.items()},
    **{name: _pairwise(getattr(jnp, name)) for name in _PAIRWISE.split()},
    **{name: _reduction(getattr(jnp, name)) for name in ("amax", "amin", "mean", "prod", "sum")},
    "add": lambda input, other, alpha: input + _scaled(other, alpha),
    "argmax": _position(jnp.argmax),
    "argmin": _position(jnp.argmin),
    "cat": lambda tensors, dim: jnp.concatenate(tensors, dim),
    "celu": lambda input, alpha: jax.nn.celu(input, alpha),
    "clamp": lambda input, min, max: jnp.clip(input, min, max),
    "cumprod": _along(jnp.cumprod),
    "cumsum": _along(jnp.cumsum),
    "div": _div,
    "elu": lambda input, alpha: jax.nn.elu(input, alpha),
    "erf": _unary(jax.scipy.special.erf),
    "erfc": _unary(jax.scipy.special.erfc),
    "flip": lambda input, dims: jnp.flip(input, ints(dims) if input.ndim else None),
    "gelu": lambda input, approximate: jax.nn.gelu(input, approximate == "tanh"),
    "glu": lambda input, dim: jax.nn.glu(input, dim),
    "hardtanh": _hardtanh,
    "index_select": _index_select,
    "leaky_relu": lambda input, negative_slope: jax.nn.leaky_relu(input, negative_slope),
    "log_softmax": _along(jax.nn.log_softmax),
    "logcumsumexp": _along(jax.lax.cumlogsumexp),
    "logsumexp": _reduction(jax.nn.logsumexp),
    "mul": _pairwise(jnp.multiply),
    "neg": _unary(jnp.negative),
    "permute": lambda input, dims: jnp.transpose(input, ints(dims)),
    "pow": lambda input, exponent: jnp.power(input, exponent),
    "round": lambda input, decimals: jnp.round(input, decimals),
    "rsqrt": _unary(jax.lax.rsqrt),
    "softmax": _along(jax.nn.softmax),
    "softplus": _softplus,
    "sort": _sort,
    "std": _spread(jnp.std),
    "sub": lambda input, other, alpha: input - _scaled(other, alpha),
    "tril": lambda input, diagonal: jnp.tril(input, diagonal),
    "triu": lambda input, diagonal: jnp.triu(input, diagonal),
    "var": _spread(jnp.var),
    "vector_norm": _vector_norm,
    "where": lambda condition, input, other: jnp.where(condition, input, other),
}
