"""tinygrad's own layers, under PyTorch's parameters."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

from tinygrad import Context, dtypes, nn

from .framework import Kernel
from .parameters import Ints, ints


def _lacks(op: str, **asked: object) -> None:
    """Refuse a case that asks for any of these."""
    for name, is_asked in asked.items():
        if is_asked:
            raise NotImplementedError(f"tinygrad's {op} has no {name}")


def _per_axis(value: Ints, rank: int) -> tuple[int, ...]:
    values = ints(value)
    return values * rank if len(values) == 1 else values


def _spatial(value: Ints) -> Ints:
    """Spell equal values as one, since tinygrad tests `stride == 1` to choose Winograd."""
    values = ints(value)
    return values[0] if len(set(values)) == 1 else values


def _batched(kernel: Kernel) -> Kernel:
    """Give a convolution the batch axis that PyTorch lets a caller leave out."""

    def adapted(input: Any, weight: Any, **rest: Any) -> Any:
        if input.ndim == weight.ndim:
            return kernel(input, weight, **rest)
        return kernel(input.unsqueeze(0), weight, **rest).squeeze(0)

    return adapted


@_batched
def _conv(
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Ints = 1,
    padding: Ints | str = 0,
    dilation: Ints = 1,
    groups: int = 1,
) -> Any:
    kernel = weight.shape[2:]
    if padding == "same":
        spans = [d * (k - 1) for d, k in zip(_per_axis(dilation, len(kernel)), kernel)]
        pads: Ints = tuple(pad for span in spans[::-1] for pad in (span // 2, span - span // 2))
    else:
        pads = 0 if isinstance(padding, str) else _per_axis(padding, len(kernel))
    return input.conv2d(weight, bias, groups, _spatial(stride), _spatial(dilation), pads)


@_batched
def _conv_transpose(
    input: Any, weight: Any, bias: Any = None, groups: int = 1, **sizes: Ints
) -> Any:
    sizes = {name: _per_axis(value, weight.ndim - 2) for name, value in sizes.items()}
    return input.conv_transpose2d(weight, bias, groups, **sizes)


def _max_pool(
    input: Any,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    *,
    rank: int,
) -> Any:
    window = [_per_axis(v, rank) for v in (kernel_size, stride or kernel_size, dilation, padding)]
    result = input.max_pool2d(*window, ceil_mode=ceil_mode, return_indices=return_indices)
    return (result[0], result[1].cast(dtypes.int64)) if return_indices else result


def _avg_pool(
    input: Any,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    divisor_override: int | None = None,
    *,
    rank: int,
    **flags: bool,
) -> Any:
    _lacks("avg_pool2d", divisor_override=divisor_override is not None)
    window = _per_axis(kernel_size, rank), _per_axis(stride or kernel_size, rank)
    return input.avg_pool2d(*window, padding=_per_axis(padding, rank), **flags)


def _affine(normalized: Any, weight: Any, bias: Any, shape: tuple[int, ...]) -> Any:
    """Scale and shift, either of which PyTorch allows without the other."""
    scaled = normalized if weight is None else normalized * weight.reshape(shape)
    return scaled if bias is None else scaled + bias.reshape(shape)


def _per_channel(normalized: Any, weight: Any, bias: Any) -> Any:
    return _affine(normalized, weight, bias, (normalized.shape[1],) + (1,) * (normalized.ndim - 2))


def _batch_norm(
    input: Any,
    running_mean: Any = None,
    running_var: Any = None,
    weight: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Any:
    tracks = running_mean is not None
    layer = nn.BatchNorm(input.shape[1], eps, False, tracks, momentum)
    layer.weight, layer.bias = weight, bias
    layer.running_mean, layer.running_var = running_mean, running_var
    with Context(TRAINING=int(training)):
        return layer(input)


def _instance_norm(
    input: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5, **running: Any
) -> Any:
    _lacks("InstanceNorm", running_mean=running.get("running_mean") is not None)
    return _per_channel(nn.InstanceNorm(input.shape[1], eps, affine=False)(input), weight, bias)


def _group_norm(
    input: Any, num_groups: int, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Any:
    layer = nn.GroupNorm(num_groups, input.shape[1], eps, affine=False)
    return _per_channel(layer(input), weight, bias)


def _layer_norm(
    input: Any, normalized_shape: Ints, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Any:
    shape = ints(normalized_shape)
    return _affine(input.layernorm(tuple(range(-len(shape), 0)), eps), weight, bias, shape)


def _rms_norm(
    input: Any, normalized_shape: Ints, weight: Any = None, eps: float | None = None
) -> Any:
    shape = ints(normalized_shape)
    if eps is None:
        eps = 2.0 ** (-52 if input.dtype == dtypes.float64 else -23)
    layer = nn.RMSNorm(math.prod(shape), eps, elementwise_affine=False)
    layer.weight = None if weight is None else weight.flatten()
    return layer(input.flatten(-len(shape))).reshape(input.shape)


def _attention(query: Any, key: Any, value: Any, scale: float | None = None, **rest: Any) -> Any:
    usual = scale is None or math.isclose(scale * math.sqrt(query.shape[-1]), 1, rel_tol=1e-15)
    _lacks("scaled_dot_product_attention", scale=not usual)
    return query.scaled_dot_product_attention(key, value, **rest)


def _interpolate(
    input: Any,
    size: Ints | None = None,
    scale_factor: float | tuple[float, ...] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Any:
    plane = input.shape[2:]
    _lacks("interpolate", antialias=antialias, **{mode: mode in ("bicubic", "area")})
    if size is None:
        scales = scale_factor if isinstance(scale_factor, tuple) else (scale_factor,) * len(plane)
        exact = [length * scale for length, scale in zip(plane, scales)]
        size = tuple(map(int, exact))
        # Its coordinates come from the two sizes, which PyTorch's do only in these cases.
        agrees = recompute_scale_factor or align_corners or list(size) == exact
        _lacks("interpolate", scale_factor=not agrees)
    mode = "linear" if mode.endswith("linear") else mode
    return input.interpolate(_per_axis(size, len(plane)), mode, bool(align_corners))


def _pad(input: Any, pad: Ints, mode: str = "constant", value: float | None = None) -> Any:
    fill = value or 0
    return input.pad(ints(pad), mode, fill if input.is_floating_point() else int(fill))


def _embedding(input: Any, weight: Any, **rest: Any) -> Any:
    _lacks(
        "Embedding",
        padding_idx=rest.get("padding_idx") is not None,
        max_norm=rest.get("max_norm") is not None,
        scale_grad_by_freq=rest.get("scale_grad_by_freq"),
    )
    layer = nn.Embedding(1, 1)
    layer.weight = weight
    return layer(input)


def _cross_entropy(
    input: Any, target: Any, weight: Any = None, ignore_index: int = -100, **rest: Any
) -> Any:
    ignores = not target.is_floating_point() and ignore_index in target.numpy()
    _lacks("cross_entropy", weight=weight is not None, ignore_index=ignores)
    return input.cross_entropy(target, **rest)


def _nll_loss(input: Any, target: Any, **rest: Any) -> Any:
    if input.ndim == 1:
        return input.unsqueeze(0).nll_loss(target.unsqueeze(0), **rest).reshape(())
    return input.nll_loss(target, **rest)


def _binary_loss(method: str) -> Kernel:
    def kernel(input: Any, target: Any, weight: Any = None, **rest: Any) -> Any:
        _lacks(method, weight=weight is not None)
        return getattr(input, method)(target, **rest)

    return kernel


OPS: dict[str, Kernel] = {
    **{f"conv{rank}d": _conv for rank in (1, 2, 3)},
    **{f"conv_transpose{rank}d": _conv_transpose for rank in (1, 2, 3)},
    **{f"max_pool{rank}d": partial(_max_pool, rank=rank) for rank in (1, 2, 3)},
    **{f"avg_pool{rank}d": partial(_avg_pool, rank=rank) for rank in (1, 2, 3)},
    "batch_norm": _batch_norm,
    "instance_norm": _instance_norm,
    "group_norm": _group_norm,
    "layer_norm": _layer_norm,
    "rms_norm": _rms_norm,
    "scaled_dot_product_attention": _attention,
    "matmul": lambda input, other: input.matmul(other),
    "mm": lambda input, mat2: input.matmul(mat2),
    "bmm": lambda input, mat2: input.matmul(mat2),
    "linear": lambda input, weight, bias=None: (
        input.dot(weight) if weight.ndim == 1 else input.linear(weight.transpose(), bias)
    ),
    "interpolate": _interpolate,
    "pad": _pad,
    "embedding": _embedding,
    "cross_entropy": _cross_entropy,
    "nll_loss": _nll_loss,
    "binary_cross_entropy": _binary_loss("binary_crossentropy"),
    "binary_cross_entropy_with_logits": _binary_loss("binary_crossentropy_logits"),
}
