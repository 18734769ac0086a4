"""ONNX's layers, under PyTorch's parameters, by the same rule as `onnx_maths`."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from .framework import Kernel
from .onnx_graph import Value, op, ops
from .onnx_maths import lacks
from .onnx_values import CODES
from .parameters import Ints, ints

_RESIZE_MODES = {
    "linear": "linear",
    "bilinear": "linear",
    "trilinear": "linear",
    "bicubic": "cubic",
}
_PAD_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}
# The first opsets with Pad's `wrap`, and with today's names for GridSample's modes.
_WRAPS, _LINEAR_GRID = 19, 20


def _per_axis(value: Ints, rank: int) -> tuple[int, ...]:
    values = ints(value)
    return values * rank if len(values) == 1 else values


def _batched(kernel: Kernel) -> Kernel:
    """Give a layer the batch axis that PyTorch lets a caller leave out."""

    def adapted(input: Value, *, rank: int, **rest: Any) -> Any:
        if input.ndim == rank + 2:
            return kernel(input, rank, **rest)
        result = kernel(input.unsqueeze(0), rank, **rest)
        return result.squeeze(0) if isinstance(result, Value) else [y.squeeze(0) for y in result]

    return adapted


def _window(rank: int, stride: Ints, padding: Ints, dilation: Ints = 1) -> dict[str, Any]:
    dilations = _per_axis(dilation, rank)
    return {
        "strides": _per_axis(stride, rank),
        "pads": _per_axis(padding, rank) * 2,
        "dilations": dilations if set(dilations) != {1} else None,
    }


@_batched
def _conv(
    input: Value, rank: int, weight: Value, bias: Value | None, groups: int, **sizes: Any
) -> Value:
    padding = sizes["padding"]
    window = _window(rank, **sizes | {"padding": 0 if isinstance(padding, str) else padding})
    if padding == "same":
        spans = [d * (k - 1) for d, k in zip(_per_axis(sizes["dilation"], rank), weight.shape[2:])]
        window["pads"] = [span // 2 for span in spans] + [span - span // 2 for span in spans]
    return op("Conv", input, weight, bias, group=groups, **window)


@_batched
def _conv_transpose(
    input: Value, rank: int, weight: Value, bias: Value | None, groups: int, **sizes: Ints
) -> Value:
    extra = _per_axis(sizes.pop("output_padding"), rank)
    window = _window(rank, **sizes)
    return op("ConvTranspose", input, weight, bias, group=groups, output_padding=extra, **window)


def _deform_conv2d(
    input: Value,
    offset: Value,
    weight: Value,
    bias: Value | None,
    mask: Value | None,
    **sizes: Ints,
) -> Value:
    groups = {
        "group": input.shape[1] // weight.shape[1],
        "offset_group": offset.shape[1] // (2 * math.prod(weight.shape[2:])),
    }
    return op("DeformConv", input, weight, offset, bias, mask, **groups, **_window(2, **sizes))


@_batched
def _max_pool(
    input: Value,
    rank: int,
    kernel_size: Ints,
    stride: Ints | None = None,
    ceil_mode: bool = False,
    return_indices: bool = False,
    **sizes: Ints,
) -> Value | list[Value]:
    window = _window(rank, stride or kernel_size, **sizes)
    window |= {"kernel_shape": _per_axis(kernel_size, rank), "ceil_mode": ceil_mode}
    if not return_indices:
        return op("MaxPool", input, **window)
    values, indices = ops(2, "MaxPool", input, **window)
    # ONNX counts through the whole tensor, and PyTorch through one plane.
    return [values, op("Mod", indices, indices.constant(math.prod(input.shape[2:])))]


@_batched
def _avg_pool(
    input: Value,
    rank: int,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    divisor_override: int | None = None,
    **flags: bool,
) -> Value:
    lacks("AveragePool", divisor_override=divisor_override is not None)
    window = _window(rank, stride or kernel_size, padding)
    return op("AveragePool", input, kernel_shape=_per_axis(kernel_size, rank), **window, **flags)


def _adaptive(kind: str, pool: Kernel) -> Kernel:
    @_batched
    def kernel(input: Value, rank: int, output_size: Any, **rest: bool) -> Any:
        plane = input.shape[2:]
        sizes = [
            n if size is None else size for n, size in zip(plane, _per_axis(output_size, rank))
        ]
        if set(sizes) == {1} and not rest.get("return_indices"):
            return op(f"Global{kind}", input)
        lacks(kind, uneven_windows=any(not size or n % size for n, size in zip(plane, sizes)))
        window = tuple(n // size for n, size in zip(plane, sizes))
        return pool(input, rank=rank, kernel_size=window, padding=0, **rest)

    return kernel


def _affine(like: Value, shape: tuple[int, ...], weight: Any, bias: Any) -> tuple[Value, Value]:
    """Fill in the scale and shift, which ONNX does not let a caller leave out."""
    return weight or like.constant(np.ones(shape)), bias or like.constant(np.zeros(shape))


def _stash(input: Value) -> int | None:
    """Choose the type of a norm's statistics, which is float32 unless told otherwise."""
    return CODES["float64"] if input.dtype == "float64" else None


def _batch_norm(
    input: Value,
    running_mean: Value | None,
    running_var: Value | None,
    weight: Value | None,
    bias: Value | None,
    training: bool,
    eps: float,
    **_: float,
) -> Value:
    # Its running variance is the biased one, and a graph cannot update its inputs.
    lacks("BatchNormalization", update_in_place=training and running_mean is not None)
    channels = input.shape[1:2]
    affine = _affine(input, channels, weight, bias)
    # Training updates these, so a runtime that merges equal constants must find no twin of them.
    mean = running_mean or input.constant(np.full(channels, 2))
    variance = running_var or input.constant(np.full(channels, 3))
    inputs, mode = (input, *affine, mean, variance), training or None
    return ops(3 if mode else 1, "BatchNormalization", *inputs, epsilon=eps, training_mode=mode)[0]


def _instance_norm(
    input: Value, weight: Value | None, bias: Value | None, eps: float, **running: Any
) -> Value:
    lacks("InstanceNormalization", running_statistics=running.get("running_mean") is not None)
    affine = _affine(input, input.shape[1:2], weight, bias)
    return op("InstanceNormalization", input, *affine, epsilon=eps)


def _group_norm(
    input: Value, num_groups: int, weight: Value | None, bias: Value | None, eps: float
) -> Value:
    affine = _affine(input, input.shape[1:2], weight, bias)
    settings = {"num_groups": num_groups, "epsilon": eps, "stash_type": _stash(input)}
    return op("GroupNormalization", input, *affine, **settings)


def _layer_norm(
    input: Value, normalized_shape: Ints, weight: Value | None, bias: Value | None, eps: float
) -> Value:
    shape = ints(normalized_shape)
    scale = weight or input.constant(np.ones(shape))
    settings = {"axis": -len(shape), "epsilon": eps, "stash_type": _stash(input)}
    return op("LayerNormalization", input, scale, bias, **settings)


def _rms_norm(
    input: Value, normalized_shape: Ints, weight: Value | None, eps: float | None
) -> Value:
    shape = ints(normalized_shape)
    if eps is None:
        eps = 2.0 ** (-52 if input.dtype == "float64" else -23)
    scale = weight or input.constant(np.ones(shape))
    lacks("RMSNormalization", type_promotion=scale.dtype != input.dtype)
    settings = {"axis": -len(shape), "epsilon": eps, "stash_type": _stash(input)}
    return op("RMSNormalization", input, scale, **settings)


def _attention(
    query: Value, key: Value, value: Value, attn_mask: Value | None, dropout_p: float, **rest: Any
) -> Value:
    tensors = (query, key, value)
    batches = {tensor.shape[:-3] for tensor in tensors}
    ranks = {tensor.ndim for tensor in tensors}
    lacks(
        "Attention",
        dropout=dropout_p,
        broadcast_batch=len(batches) > 1 or len(ranks) > 1,
        second_batch_axis=query.ndim > 4,
        # Its definition takes the root of the scale, and 0 stands for the default.
        such_scale=rest["scale"] is not None and rest["scale"] <= 0,
    )
    whole = [
        tensor.reshape(*(1, 1, *tensor.shape)[-4:]) if ranks != {4} else tensor
        for tensor in tensors
    ]
    heads = [tensor.shape[1] for tensor in whole]
    lacks("Attention", broadcast_heads=heads[1] != heads[2] or heads[0] < heads[1])
    if attn_mask and attn_mask.shape[-2:] != (lengths := (query.shape[-2], key.shape[-2])):
        # A mask that is shorter than the keys would be padded, not broadcast.
        attn_mask = op("Expand", attn_mask, shape=lengths)
    result = op("Attention", *whole, attn_mask, is_causal=rest["is_causal"], scale=rest["scale"])
    return result if ranks == {4} else result.reshape(*query.shape[:-1], value.shape[-1])


def _linear(input: Value, weight: Value, bias: Value | None) -> Value:
    if weight.ndim == 1:
        lacks("MatMul", bias=bias)
        return op("MatMul", input, weight)
    if input.ndim == 2:
        return op("Gemm", input, weight, bias, transB=1)
    rows = input.reshape(math.prod(input.shape[:-1]), input.shape[-1])
    return _linear(rows, weight, bias).reshape(*input.shape[:-1], weight.shape[0])


def _addmm(input: Value, mat1: Value, mat2: Value, beta: float, alpha: float) -> Value:
    # With a beta of 0, PyTorch does not even look at the input.
    return op("Gemm", mat1, mat2, input if beta else None, alpha=alpha, beta=beta)


def _interpolate(
    input: Value, size: Ints | None, scale_factor: Any, mode: str, align_corners: Any, **rest: Any
) -> Value:
    nearest = mode.startswith("nearest")
    lacks("Resize", **{f"{mode} mode": not nearest and mode not in _RESIZE_MODES})
    # PyTorch's filter is cut off at the edges, where ONNX's goes on.
    lacks("Resize", such_antialiasing=rest["antialias"])
    plane = input.shape[2:]
    if size is None:
        scales = scale_factor if isinstance(scale_factor, tuple) else (scale_factor,) * len(plane)
        exact = [length * scale for length, scale in zip(plane, scales)]
        size = tuple(map(int, exact))
        if not (rest["recompute_scale_factor"] or align_corners or list(size) == exact):
            lacks("Resize", float64_scale=any(float(np.float32(s)) != s for s in scales))
            return _resize(input, mode, False, input.constant((1, 1, *scales), "float32"))
    sizes = input.constant((*input.shape[:2], *_per_axis(size, len(plane))), "int64")
    return _resize(input, mode, align_corners, None, sizes)


def _resize(input: Value, mode: str, align_corners: Any, *target: Value | None) -> Value:
    coordinates = "align_corners" if align_corners else "half_pixel"
    settings = {"mode": _RESIZE_MODES.get(mode, "nearest")}
    if mode == "nearest":
        coordinates, settings["nearest_mode"] = "asymmetric", "floor"
    elif mode == "nearest-exact":
        settings["nearest_mode"] = "round_prefer_ceil"
    return op(
        "Resize", input, None, *target, coordinate_transformation_mode=coordinates, **settings
    )


def _grid_sample(input: Value, grid: Value, mode: str, **rest: Any) -> Value:
    renamed = input.opset >= _LINEAR_GRID
    lacks("GridSample", **{f"volumes in opset {input.opset}": input.ndim > 4 and not renamed})
    return op("GridSample", input, grid, mode=mode.removeprefix("bi") if renamed else mode, **rest)


def _pad(input: Value, pad: Ints, mode: str, value: float | None) -> Value:
    lacks("Pad", **{f"wrap in opset {input.opset}": mode == "circular" and input.opset < _WRAPS})
    pads = (*ints(pad), *[0] * (2 * input.ndim - len(ints(pad))))
    lacks("Pad", cropping_in_this_mode=mode != "constant" and min(pads, default=0) < 0)
    fill = input.constant(value) if value is not None and mode == "constant" else None
    return op("Pad", input, None, fill, pads=pads[-2::-2] + pads[::-2], mode=_PAD_MODES[mode])


def _embedding(input: Value, weight: Value, max_norm: float | None, **_: Any) -> Value:
    lacks("Gather", max_norm=max_norm is not None)
    return op("Gather", weight, input)


def _class_loss(name: str) -> Kernel:
    def kernel(input: Value, target: Value, weight: Value | None, **rest: Any) -> Value:
        lacks(name, label_smoothing=rest.pop("label_smoothing", 0), soft_targets=target.is_float)
        if input.ndim > 1:
            return op(name, input, target, weight, **rest)
        return op(name, input.unsqueeze(0), target.reshape(1), weight, **rest).reshape()

    return kernel


_WINDOWED = {
    "conv": _conv,
    "conv_transpose": _conv_transpose,
    "max_pool": _max_pool,
    "avg_pool": _avg_pool,
    "adaptive_max_pool": _adaptive("MaxPool", _max_pool),
    "adaptive_avg_pool": _adaptive("AveragePool", _avg_pool),
}

OPS: dict[str, Kernel] = {
    **{
        f"{family}{rank}d": partial(kernel, rank=rank)
        for family, kernel in _WINDOWED.items()
        for rank in (1, 2, 3)
    },
    "deform_conv2d": _deform_conv2d,
    "batch_norm": _batch_norm,
    "instance_norm": _instance_norm,
    "group_norm": _group_norm,
    "layer_norm": _layer_norm,
    "rms_norm": _rms_norm,
    "scaled_dot_product_attention": _attention,
    "matmul": lambda input, other: op("MatMul", input, other),
    "mm": lambda input, mat2: op("MatMul", input, mat2),
    "bmm": lambda input, mat2: op("MatMul", input, mat2),
    "linear": _linear,
    "addmm": _addmm,
    "interpolate": _interpolate,
    "grid_sample": _grid_sample,
    "pad": _pad,
    "embedding": _embedding,
    "cross_entropy": _class_loss("SoftmaxCrossEntropyLoss"),
    "nll_loss": _class_loss("NegativeLogLikelihoodLoss"),
}
