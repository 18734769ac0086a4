"""PyTorch's own operators. Most need no adapter, as their parameters are opcheck's."""

from __future__ import annotations

import importlib
from typing import Any

import torch
import torch.nn.functional as F

from .errors import summary
from .framework import Kernel
from .parameters import Ints, axes, ints, pair


def _deform_conv2d(
    input: Any, stride: Ints = 1, padding: Ints = 0, dilation: Ints = 1, **tensors: Any
) -> Any:
    try:
        ops = importlib.import_module("torchvision.ops")
    except (ImportError, RuntimeError) as error:  # The latter if built for another torch.
        raise NotImplementedError(f"deform_conv2d needs torchvision: {summary(error)}") from None
    return ops.deform_conv2d(
        input, stride=pair(stride), padding=pair(padding), dilation=pair(dilation), **tensors
    )


def _layer_norm(input: Any, normalized_shape: Ints, **rest: Any) -> Any:
    return F.layer_norm(input, ints(normalized_shape), **rest)


def _logsumexp(input: Any, dim: Ints | None = None, keepdim: bool = False) -> Any:
    return torch.logsumexp(input, axes(dim, input.ndim), keepdim)


def _attention(query: Any, enable_gqa: bool = False, **rest: Any) -> Any:
    if enable_gqa:
        if torch.__version__ < "2.5":  # A TorchVersion, which compares as a version.
            raise NotImplementedError("enable_gqa needs torch 2.5")
        rest["enable_gqa"] = True
    return F.scaled_dot_product_attention(query, **rest)


def _reduction(function: Kernel) -> Kernel:
    """Adapt a function that takes `keepdim` only together with `dim`."""
    return lambda input, dim=None, **rest: function(input, dim=dim, **rest)


OPS: dict[str, Kernel] = {
    "avg_pool2d": F.avg_pool2d,
    "conv2d": F.conv2d,
    "cumsum": torch.cumsum,
    "deform_conv2d": _deform_conv2d,
    "gelu": F.gelu,
    # F.group_norm would refuse a lone group of one element, which libtorch computes.
    "group_norm": torch.group_norm,
    "layer_norm": _layer_norm,
    "log_softmax": F.log_softmax,
    "logsumexp": _logsumexp,
    "matmul": torch.matmul,
    "max_pool2d": F.max_pool2d,
    "mean": _reduction(torch.mean),
    "relu": F.relu,
    "scaled_dot_product_attention": _attention,
    "sigmoid": torch.sigmoid,
    "softmax": F.softmax,
    "softplus": F.softplus,
    "sum": _reduction(torch.sum),
    "tanh": torch.tanh,
    "var": _reduction(torch.var),
}
