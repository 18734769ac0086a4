"""Sound kernels. Their keyword arguments are the steps that `quant_faults.py` replaces."""

from __future__ import annotations

from typing import Any

import torch

#: The sizes that float4_e2m1fn holds, in the order of their codes.
SIZES = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
MIDPOINTS = (SIZES[1:] + SIZES[:-1]) / 2


def nearest_even(sizes: Any) -> Any:
    below = torch.bucketize(sizes, MIDPOINTS)
    above = torch.bucketize(sizes, MIDPOINTS, right=True)
    return torch.where(below % 2 == 0, below, above)


def low_first(codes: Any) -> Any:
    return codes[..., ::2] | codes[..., 1::2] << 4


def unchanged(tensor: Any) -> Any:
    return tensor


def _float4(values: Any, to_code: Any, pack: Any) -> Any:
    codes = to_code(values.abs()) | values.signbit() * 8
    return pack(codes.flatten(-2).to(torch.uint8)).view(torch.float4_e2m1fn_x2)


def mxfp4(
    x: Any, *, to_code: Any = nearest_even, pack: Any = low_first, place: Any = unchanged
) -> tuple[Any, Any]:
    blocks = x.float().unflatten(-1, (-1, 32))
    exponents = blocks.abs().amax(-1).view(torch.int32) >> 23
    biased = (exponents - 2).clamp(min=0)
    inverse = (127.0 - place(biased)).exp2()
    scale = biased.to(torch.uint8).view(torch.float8_e8m0fnu)
    return scale, _float4(blocks * inverse[..., None], to_code, pack)


def nvfp4(
    x: Any,
    tensor_scale: Any,
    *,
    to_code: Any = nearest_even,
    pack: Any = low_first,
    place: Any = unchanged,
) -> tuple[Any, Any]:
    blocks = x.float().unflatten(-1, (-1, 16))
    wanted = blocks.abs().amax(-1) * (1 / (6 * tensor_scale))
    scale = wanted.clamp(2**-6, 448).to(torch.float8_e4m3fn)
    inverse = 1 / tensor_scale / place(scale.float())
    return scale, _float4(blocks * inverse[..., None], to_code, pack)


def block_matmul(a: Any, a_scale: Any, b: Any, b_scale: Any, *, place: Any = unchanged) -> Any:
    b_scale = place(b_scale).repeat_interleave(128, 0)
    total = torch.zeros(len(a), len(b))
    for block, (left, right) in enumerate(zip(a.float().split(128, 1), b.float().split(128, 1))):
        total += left @ right.T * a_scale[:, block, None] * b_scale[:, block]
    return total


def int4_matmul(
    x: Any, w: Any, w_scale: Any, *, shifts: tuple[int, int] = (0, 4), place: Any = unchanged
) -> Any:
    nibbles = torch.stack([w >> shift & 15 for shift in shifts], -1).flatten(-2)
    codes = (nibbles.to(torch.int8) ^ 8) - 8
    weights = codes.to(x.dtype) * place(w_scale).repeat_interleave(64, 1)
    return (x.float() @ weights.float().T).to(x.dtype)
