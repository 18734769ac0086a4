"""opcheck in pytest. With no GPU, run `TRITON_INTERPRET=1 pytest examples/test_kernels.py`."""

from __future__ import annotations

from typing import Any

import pytest
import torch
import torch.nn.functional as F
from liger_kernel.ops.softmax import LigerSoftmaxFunction
from transformers.models.llama.modeling_llama import LlamaConfig, LlamaMLP

import opcheck

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@pytest.mark.parametrize("width", [64, 100])
def test_ligers_softmax(width: int) -> None:
    x = torch.randn(4, width, device=DEVICE, requires_grad=True)
    opcheck.check(LigerSoftmaxFunction.apply, lambda x: x.softmax(-1), (x,))


def fused_mlp(mlp: Any, x: Any, *, swapped: bool = False) -> Any:
    """Make one product of the two projections. With `swapped`, take its halves the wrong way."""
    gate, up = F.linear(x, torch.cat([mlp.gate_proj.weight, mlp.up_proj.weight])).chunk(2, -1)
    return mlp.down_proj(F.silu(up) * gate if swapped else F.silu(gate) * up)


def test_a_fused_llama_mlp() -> None:
    mlp = LlamaMLP(LlamaConfig(hidden_size=64, intermediate_size=96)).to(DEVICE)
    x = torch.randn(2, 5, 64, device=DEVICE, requires_grad=True)
    opcheck.check(lambda x: fused_mlp(mlp, x), mlp, (x,))
    with pytest.raises(opcheck.Mismatch):
        opcheck.check(lambda x: fused_mlp(mlp, x, swapped=True), mlp, (x,))
