"""JAX's own convolutions, windows, products and attention, under PyTorch's parameters."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .framework import Kernel
from .jax_maths import only
from .parameters import Ints, ints


def _each(value: Ints, rank: int) -> tuple[int, ...]:
    return ints(value) * rank if len(ints(value)) == 1 else ints(value)


def _biased(output: Any, bias: Any, rank: int) -> Any:
    return output if bias is None else output + bias.reshape(-1, *[1] * rank)


def _conv(
    input: Any, weight: Any, bias: Any, stride: Ints, padding: Any, dilation: Ints, groups: int
) -> Any:
    rank = weight.ndim - 2
    pads = padding.upper() if isinstance(padding, str) else [(p, p) for p in _each(padding, rank)]
    is_batch = input.ndim == weight.ndim
    output = lax.conv_general_dilated(
        input if is_batch else input[None],
        weight,
        _each(stride, rank),
        pads,
        rhs_dilation=_each(dilation, rank),
        feature_group_count=groups,
    )
    return _biased(output if is_batch else output[0], bias, rank)


def _window(
    rank: int, input: Any, kernel_size: Ints, stride: Any, padding: Ints, dilation: Ints = 1
) -> dict[str, Any]:
    outer = (1,) * (input.ndim - rank)
    return {
        "window_dimensions": outer + _each(kernel_size, rank),
        "window_strides": outer + _each(stride or kernel_size, rank),
        "padding": [(0, 0)] * len(outer) + [(p, p) for p in _each(padding, rank)],
        "window_dilation": outer + _each(dilation, rank),
    }


def _max_pool(rank: int, input: Any, ceil_mode: bool, return_indices: bool, **window: Any) -> Any:
    only(not (ceil_mode or return_indices), "pool with ceil_mode or indices")
    only(set(ints(window["dilation"])) == {1}, "gradient of a dilated pool")
    is_float = jnp.issubdtype(input.dtype, jnp.floating)
    least = np.array(-np.inf if is_float else jnp.iinfo(input.dtype).min, input.dtype)
    return lax.reduce_window(input, least, lax.max, **_window(rank, input, **window))


def _avg_pool(
    rank: int,
    input: Any,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: int | None = None,
    **window: Any,
) -> Any:
    only(not ceil_mode, "pool with ceil_mode")
    window, zero = _window(rank, input, **window), np.zeros((), input.dtype)
    total = lax.reduce_window(input, zero, lax.add, **window)
    if divisor_override or count_include_pad:
        return total / (divisor_override or math.prod(window["window_dimensions"]))
    return total / lax.reduce_window(jnp.ones_like(input), zero, lax.add, **window)


def _layer_norm(input: Any, normalized_shape: Ints, weight: Any, bias: Any, eps: float) -> Any:
    output = jax.nn.standardize(input, range(-len(ints(normalized_shape)), 0), epsilon=eps)
    output = output if weight is None else output * weight
    return (output if bias is None else output + bias).astype(input.dtype)


def _attention(
    query: Any, key: Any, value: Any, attn_mask: Any, is_causal: bool, scale: Any, **_rest: Any
) -> Any:
    only(query.ndim == 4 and key.shape == value.shape, "attention of these shapes")
    only(query.shape[0] == key.shape[0], "attention that broadcasts")
    is_mask = attn_mask is not None and attn_mask.dtype == bool
    masks = {"mask" if is_mask else "bias": attn_mask}
    heads_last = (own.swapaxes(1, 2) for own in (query, key, value))
    output = jax.nn.dot_product_attention(*heads_last, is_causal=is_causal, scale=scale, **masks)
    return output.swapaxes(1, 2)


def _pad(input: Any, pad: Ints, mode: str, value: float | None) -> Any:
    pairs = list(zip(ints(pad)[::2], ints(pad)[1::2]))[::-1]
    widths = [(0, 0)] * (input.ndim - len(pairs)) + pairs
    if mode == "constant":
        return lax.pad(input, np.array(value or 0, input.dtype), [(*own, 0) for own in widths])
    only(min(ints(pad)) >= 0, "negative padding in this mode")
    return jnp.pad(input, widths, {"replicate": "edge", "circular": "wrap"}.get(mode, mode))


def _linear(input: Any, weight: Any, bias: Any) -> Any:
    return input @ weight.T if bias is None else input @ weight.T + bias


def _embedding(input: Any, weight: Any, padding_idx: Any, max_norm: Any, **rest: Any) -> Any:
    is_plain = padding_idx is None and max_norm is None and not rest["scale_grad_by_freq"]
    only(is_plain, "embedding with these options")
    return jnp.take(weight, input, 0)


OPS: dict[str, Kernel] = {
    **{f"conv{rank}d": _conv for rank in (1, 2, 3)},
    **{f"max_pool{rank}d": partial(_max_pool, rank) for rank in (1, 2, 3)},
    **{f"avg_pool{rank}d": partial(_avg_pool, rank) for rank in (1, 2, 3)},
    "bmm": lambda input, mat2: input @ mat2,
    "embedding": _embedding,
    "layer_norm": _layer_norm,
    "linear": _linear,
    "matmul": lambda input, other: input @ other,
    "mm": lambda input, mat2: input @ mat2,
    "pad": _pad,
    "scaled_dot_product_attention": _attention,
}
