"""200 small tests with gradients, which pytest runs with opcheck or with `assert_close`."""

from __future__ import annotations

import os
from typing import Any

import pytest
import torch
import torch.nn.functional as F


def rms_norm(x: Any, weight: Any) -> Any:
    return x * (x.square().mean(-1, keepdim=True) + 1e-5).rsqrt() * weight


def swiglu(x: Any, weight: Any) -> Any:
    return x * x.sigmoid() * weight


KERNELS = {
    rms_norm: lambda x, weight: F.rms_norm(x, weight.shape, weight, 1e-5),
    swiglu: lambda x, weight: F.silu(x) * weight,
}


def by_hand(kernel: Any, reference: Any, args: Any) -> None:
    wide = [x.detach().double().requires_grad_() for x in args]
    got, want = kernel(*args), reference(*wide)
    upstream = torch.randn_like(got)
    got.backward(upstream)
    want.backward(upstream.double())
    pairs = [(got, want), *((x.grad, twin.grad) for x, twin in zip(args, wide))]
    for result, truth in pairs:
        torch.testing.assert_close(result, truth.to(result.dtype), rtol=1e-4, atol=1e-4)


if os.environ.get("BY_HAND"):
    check: Any = by_hand
else:
    from opcheck import check


@pytest.mark.parametrize("reference", KERNELS)
@pytest.mark.parametrize("rows", [1, 2, 3, 4, 7, 8, 16, 17, 32, 64])
@pytest.mark.parametrize("width", [8, 16, 31, 32, 64, 100, 128, 255, 256, 512])
def test_kernel(reference: Any, rows: int, width: int) -> None:
    torch.manual_seed(0)
    args = (torch.randn(rows, width, requires_grad=True), torch.randn(width, requires_grad=True))
    check(KERNELS[reference], reference, args)
