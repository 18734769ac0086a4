"""PyTorch's own layers. Most need no adapter, as their parameters are opcheck's."""

from __future__ import annotations

import importlib
import inspect
from typing import Any

import torch
import torch.nn.functional as F

from .errors import summary
from .framework import Kernel
from .parameters import Ints, ints, pair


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


def _windowed(function: Kernel) -> Kernel:
    """Adapt a function that takes one number for all axes, but not a list of one or a None."""

    def kernel(input: Any, **rest: Any) -> Any:
        given = {name: value for name, value in rest.items() if value is not None}
        lone = {name: v[0] for name, v in given.items() if isinstance(v, tuple) and len(v) == 1}
        return function(input, **given | lone)

    return kernel


def _trailing_norm(name: str) -> Kernel:
    def kernel(input: Any, normalized_shape: Ints, **rest: Any) -> Any:
        if not hasattr(F, name):
            raise NotImplementedError(f"torch {torch.__version__} has no {name}")
        return getattr(F, name)(input, ints(normalized_shape), **rest)

    return kernel


def _attention(query: Any, enable_gqa: bool = False, **rest: Any) -> Any:
    if enable_gqa:
        # Not by TorchVersion, which in old releases needs pkg_resources.
        if tuple(map(int, torch.__version__.split(".")[:2])) < (2, 5):
            raise NotImplementedError("enable_gqa needs torch 2.5")
        rest["enable_gqa"] = True
    return F.scaled_dot_product_attention(query, **rest)


def _weighted(loss: Kernel) -> Kernel:
    """Adapt a loss that has a weight only in recent versions."""
    has_weight = "weight" in inspect.signature(loss).parameters

    def kernel(input: Any, weight: Any = None, **rest: Any) -> Any:
        if weight is None:
            return loss(input, **rest)
        if not has_weight:
            raise NotImplementedError(f"{loss.__name__} has no weight in torch {torch.__version__}")
        return loss(input, weight=weight, **rest)

    return kernel


def _grid_sample(input: Any, align_corners: bool | None = None, **rest: Any) -> Any:
    # None means False, with a warning.
    return F.grid_sample(input, align_corners=bool(align_corners), **rest)


def _pad(input: Any, pad: Ints, **rest: Any) -> Any:
    return F.pad(input, ints(pad), **rest)


_WINDOWED = "conv conv_transpose max_pool avg_pool adaptive_max_pool adaptive_avg_pool"

OPS: dict[str, Kernel] = {
    **{
        f"{family}{rank}d": _windowed(getattr(F, f"{family}{rank}d"))
        for family in _WINDOWED.split()
        for rank in (1, 2, 3)
    },
    "deform_conv2d": _deform_conv2d,
    "batch_norm": F.batch_norm,
    "instance_norm": F.instance_norm,
    # F.group_norm would refuse a lone group of one element, which libtorch computes.
    "group_norm": torch.group_norm,
    "layer_norm": _trailing_norm("layer_norm"),
    "rms_norm": _trailing_norm("rms_norm"),
    "scaled_dot_product_attention": _attention,
    "matmul": torch.matmul,
    "mm": torch.mm,
    "bmm": torch.bmm,
    "linear": F.linear,
    "addmm": torch.addmm,
    "baddbmm": torch.baddbmm,
    "interpolate": F.interpolate,
    "grid_sample": _grid_sample,
    "pad": _pad,
    "embedding": F.embedding,
    "mse_loss": _weighted(F.mse_loss),
    "l1_loss": _weighted(F.l1_loss),
    "smooth_l1_loss": F.smooth_l1_loss,
    "huber_loss": _weighted(F.huber_loss),
    "cross_entropy": F.cross_entropy,
    "nll_loss": F.nll_loss,
    "binary_cross_entropy": F.binary_cross_entropy,
    "binary_cross_entropy_with_logits": F.binary_cross_entropy_with_logits,
    "kl_div": F.kl_div,
}
