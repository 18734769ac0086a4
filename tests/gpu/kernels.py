"""A relu in Triton, which has one real fault for each of some sizes."""

import torch
import triton
import triton.language as tl

BLOCK = 128


@triton.jit
def _relu(x_at, out_at, shift, count, block: tl.constexpr):
    index = tl.program_id(0) * block + tl.arange(0, block)
    x = tl.load(x_at + index, mask=index < count)
    tl.store(out_at + shift + index, tl.maximum(x, 0), mask=index < count)


def _launch(x, out, shift, count):
    _relu[(triton.cdiv(count, BLOCK),)](x, out, shift, count, BLOCK)


def relu(input):
    size = input.numel()
    out = torch.empty_like(input)
    if size == 101:
        _launch(input, out, 1 << 58, size)
    elif size == 102:
        _launch(input, input, size, 4)
    elif size == 103:
        torch.empty(1 << 50, dtype=torch.uint8, device=input.device)
    _launch(input, out, 0, size - 1 if size == 104 else size)
    return out
