"""References get each code as a number, and return values that are not yet rounded to codes."""

from __future__ import annotations

from typing import Any

import torch


def mxfp4(x: Any, **_format: Any) -> tuple[Any, Any]:
    blocks = x.float().unflatten(-1, (-1, 32))
    largest = blocks.abs().amax(-1, keepdim=True)
    scale = (largest.log2().floor() - 2).clamp(min=-127).exp2()
    return scale[..., 0], (blocks / scale).flatten(-2)


def nvfp4(x: Any, tensor_scale: Any) -> tuple[Any, Any]:
    blocks = x.float().unflatten(-1, (-1, 16))
    largest = blocks.abs().amax(-1, keepdim=True)
    scale = (largest / 6 / tensor_scale).clamp(2**-6, 448).to(torch.float8_e4m3fn)
    return scale[..., 0], (blocks / (scale.float() * tensor_scale)).flatten(-2)


def block_matmul(a: Any, a_scale: Any, b: Any, b_scale: Any) -> Any:
    a = a * a_scale.repeat_interleave(128, 1)
    b = b * b_scale.repeat_interleave(128, 0).repeat_interleave(128, 1)
    return a @ b.T


def int4_matmul(x: Any, w: Any, w_scale: Any) -> Any:
    return x @ (w * w_scale.repeat_interleave(64, 1)).T
