"""SiLU in Triton, forward and backward."""

from __future__ import annotations

from typing import Any

import torch
import triton
import triton.language as tl

_BLOCK = 256


@triton.jit  # type: ignore[untyped-decorator]
def _silu(x_at: Any, upstream_at: Any, out_at: Any, size: Any, block: tl.constexpr) -> None:
    index = tl.program_id(0) * block + tl.arange(0, block)
    x = tl.load(x_at + index, mask=index < size).to(tl.float32)
    gate = tl.sigmoid(x)
    if upstream_at is None:
        result = x * gate
    else:
        upstream = tl.load(upstream_at + index, mask=index < size).to(tl.float32)
        result = upstream * gate * (1 + x * (1 - gate))
    tl.store(out_at + index, result, mask=index < size)


def _launch(x: Any, upstream: Any = None) -> Any:
    out = torch.empty_like(x)
    _silu[(triton.cdiv(x.numel(), _BLOCK),)](x, upstream, out, x.numel(), _BLOCK)
    return out


class _Silu(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, x: Any) -> Any:
        context.save_for_backward(x)
        return _launch(x)

    @staticmethod
    def backward(context: Any, upstream: Any) -> Any:
        return _launch(context.saved_tensors[0], upstream.contiguous())


def silu(input: Any) -> Any:
    return _Silu.apply(input.contiguous())
