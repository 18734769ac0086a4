"""Has `opcheck.check` pass a sound kernel and fail a wrong one, on the device that is named."""

import sys

import torch
import torch.nn.functional as F

import opcheck


def reference(x, weight):
    return F.silu(F.rms_norm(x, x.shape[-1:]) @ weight)


def wrong(x, weight):
    return F.silu(F.layer_norm(x, x.shape[-1:]) @ weight)


for dtype in (torch.float32, torch.bfloat16):
    shapes = [(16, 256), (256, 32)]
    args = [torch.randn(s, dtype=dtype, device=sys.argv[1], requires_grad=True) for s in shapes]
    print(opcheck.check(reference, reference, args))
    try:
        opcheck.check(wrong, reference, args)
    except AssertionError as failure:
        print(str(failure).splitlines()[0])
    else:
        sys.exit(f"the wrong kernel passed in {dtype}")
