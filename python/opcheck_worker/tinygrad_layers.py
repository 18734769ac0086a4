"""tinygrad's own operators, under PyTorch's parameters."""

from __future__ import annotations

import math
from typing import Any

from tinygrad import Tensor, dtypes, nn

from .framework import Kernel
from .parameters import Ints, axes, ints, pair


def _conv2d(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Ints = 1,
    padding: Ints | str = 0,
    dilation: Ints = 1,
    groups: int = 1,
) -> Any:
    if padding == "same":
        height, width = (d * (k - 1) for d, k in zip(pair(dilation), weight.shape[2:]))
        pads: Ints = (width // 2, width - width // 2, height // 2, height - height // 2)
    else:
        pads = 0 if isinstance(padding, str) else pair(padding)
    batch = input if input.ndim == weight.ndim else input.unsqueeze(0)
    output = batch.conv2d(weight, bias, groups, _spatial(stride), _spatial(dilation), pads)
    return output if batch is input else output.squeeze(0)


def _spatial(value: Ints) -> Ints:
    """Spell equal values as one, since tinygrad tests `stride == 1` to choose Winograd."""
    height, width = pair(value)
    return height if height == width else (height, width)


def _max_pool2d(
    input: Any,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    window = pair(kernel_size), pair(stride or kernel_size), pair(dilation), pair(padding)
    result = input.max_pool2d(*window, ceil_mode=ceil_mode, return_indices=return_indices)
    return (result[0], result[1].cast(dtypes.int64)) if return_indices else result


def _avg_pool2d(
    input: Any,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    divisor_override: int | None = None,
    **flags: bool,
) -> Any:
    window = pair(kernel_size), pair(stride or kernel_size)
    if divisor_override is None:
        return input.avg_pool2d(*window, padding=pair(padding), **flags)
    # A mean can be rescaled only where every window has the same divisor.
    if flags.get("ceil_mode"):
        raise NotImplementedError("tinygrad's avg_pool2d has no divisor_override with ceil_mode")
    factor = math.prod(pair(kernel_size)) / divisor_override
    return input.avg_pool2d(*window, padding=pair(padding)) * factor


def _affine(normalized: Any, weight: Any, bias: Any, shape: tuple[int, ...]) -> Any:
    """Scale and shift, either of which PyTorch allows without the other."""
    scaled = normalized if weight is None else normalized * weight.reshape(shape)
    return scaled if bias is None else scaled + bias.reshape(shape)


def _group_norm(
    input: Any, num_groups: int, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Any:
    channels = input.shape[1]
    normalized = nn.GroupNorm(num_groups, channels, eps, affine=False)(input)
    return _affine(normalized, weight, bias, (channels,) + (1,) * (input.ndim - 2))


def _layer_norm(
    input: Any, normalized_shape: Ints, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Any:
    shape = ints(normalized_shape)
    return _affine(input.layernorm(tuple(range(-len(shape), 0)), eps), weight, bias, shape)


def _softplus(input: Any, beta: float = 1.0, threshold: float = 20.0) -> Any:
    # tinygrad has no threshold. From PyTorch's default on, it moves the result by under 1e-8.
    if threshold < 20.0:
        raise NotImplementedError("tinygrad's softplus has no threshold")
    return input.softplus(beta)


def _attention(query: Any, key: Any, value: Any, scale: float | None = None, **rest: Any) -> Any:
    if scale is not None and not math.isclose(scale * math.sqrt(query.shape[-1]), 1, rel_tol=1e-15):
        raise NotImplementedError("tinygrad's scaled_dot_product_attention has no scale")
    return query.scaled_dot_product_attention(key, value, **rest)


def _reduction(method: Kernel) -> Kernel:
    return lambda input, dim=None, **rest: method(input, axes(dim, input.ndim), **rest)


def _along(method: Kernel) -> Kernel:
    return lambda input, dim: method(input, axis=dim)


OPS: dict[str, Kernel] = {
    "avg_pool2d": _avg_pool2d,
    "conv2d": _conv2d,
    "cumsum": _along(Tensor.cumsum),
    "gelu": lambda input, approximate="none": input.gelu(approximate),
    "group_norm": _group_norm,
    "layer_norm": _layer_norm,
    "log_softmax": _along(Tensor.log_softmax),
    "logsumexp": _reduction(Tensor.logsumexp),
    "matmul": lambda input, other: input.matmul(other),
    "max_pool2d": _max_pool2d,
    "mean": _reduction(Tensor.mean),
    "relu": lambda input: input.relu(),
    "scaled_dot_product_attention": _attention,
    "sigmoid": lambda input: input.sigmoid(),
    "softmax": _along(Tensor.softmax),
    "softplus": _softplus,
    "sum": _reduction(Tensor.sum),
    "tanh": lambda input: input.tanh(),
    "var": _reduction(Tensor.var),
}
