"""The kernels of `quant_kernels.py`, each with one fault."""

from __future__ import annotations

from functools import partial
from typing import Any

import quant_kernels as sound
import torch


def _toward_zero(sizes: Any) -> Any:
    return torch.bucketize(sizes, sound.SIZES[1:], right=True)


def _ties_away(sizes: Any) -> Any:
    return torch.bucketize(sizes, sound.MIDPOINTS, right=True)


def _high_first(codes: Any) -> Any:
    return codes[..., ::2] << 4 | codes[..., 1::2]


def _last_block_off(scales: Any) -> Any:
    """The last block of each row takes the scale of the one before."""
    return torch.cat([scales[..., :-1], scales[..., -2:-1]], -1)


mxfp4_truncates = partial(sound.mxfp4, to_code=_toward_zero)
mxfp4_ties_away = partial(sound.mxfp4, to_code=_ties_away)
mxfp4_swaps_nibbles = partial(sound.mxfp4, pack=_high_first)
mxfp4_scale_off = partial(sound.mxfp4, place=_last_block_off)

nvfp4_truncates = partial(sound.nvfp4, to_code=_toward_zero)
nvfp4_ties_away = partial(sound.nvfp4, to_code=_ties_away)
nvfp4_swaps_nibbles = partial(sound.nvfp4, pack=_high_first)
nvfp4_scale_off = partial(sound.nvfp4, place=_last_block_off)

block_matmul_scale_off = partial(sound.block_matmul, place=_last_block_off)

int4_matmul_swaps_nibbles = partial(sound.int4_matmul, shifts=(4, 0))
int4_matmul_scale_off = partial(sound.int4_matmul, place=_last_block_off)
