"""Kernels with one departure each, which a test chooses by name.

An op of the catalog takes no argument that could name a fault. So that one worker can serve them
all, tests/cli/faults.rs gives each name a length of the first axis, and lists these in faults.json.
"""

import itertools
import json
from pathlib import Path

import torch
import torch.nn.functional as F

CALLS = itertools.count()


def fault_of(x):
    return json.loads(Path("faults.json").read_text())[str(len(x))]


def with_gradient(y, x, gradient):
    """Return y's values, with `gradient(upstream)` flowing back to x."""

    class Custom(torch.autograd.Function):
        forward = staticmethod(lambda _context, _x: y.detach().clone())
        backward = staticmethod(lambda _context, upstream: gradient(upstream))

    return Custom.apply(x)


def where(y, index, value):
    y = y.clone()
    y[index] = value
    return y


def tanh(x):
    y = torch.tanh(x)
    slope = 1 - y.detach() ** 2
    return {
        "sound": lambda: y,
        "last_columns": lambda: where(y, (..., slice(-3, None)), 7.0),
        "later_batches": lambda: where(y, slice(1, None), 7.0),
        "quartered": lambda: y * 0.25,
        "zeros": lambda: y * 0,
        "overflows": lambda: torch.where(x > 88, torch.nan, y),
        "border": lambda: F.pad(y[..., 1:-1, 1:-1], (1, 1, 1, 1), value=7.0),
        "wrong_dtype": y.double,
        "one_batch": lambda: y[:1],
        "no_gradient": y.detach,
        "scaled_gradient": lambda: with_gradient(y, x, lambda upstream: upstream * slope * 1.001),
        "changes_input": lambda: (x.detach().add_(1), y.detach() + (x - x.detach()) * slope)[1],
        "changes_upstream": lambda: with_gradient(y, x, lambda upstream: upstream.mul_(slope)),
        "third_call": lambda: y + (next(CALLS) == 2),
        "two_outputs": lambda: (y, y),
        "uninitialised": lambda: torch.empty_like(x) + (x - x.detach()) * slope,
        "eighth_columns": lambda: where(y, (..., slice(3, None, 8)), 7.0),
    }[fault_of(x)]()


def relu(x):
    at_zero = {"slope_0": 0.0, "slope_half": 0.5, "slope_1": 1.0, "slope_2": 2.0}[fault_of(x)]
    slope = torch.where(x == 0, at_zero, (x > 0).to(x.dtype))
    return with_gradient(x.relu(), x, lambda upstream: upstream * slope)


def max_pool2d(x, kernel_size, return_indices=False):
    """Pool each whole plane: to the last maximum, evenly to all, or wholly to all."""
    flat = x.flatten(2)
    tied = flat == flat.amax(-1, keepdim=True)
    last = flat.shape[-1] - 1 - tied.flip(-1).int().argmax(-1, keepdim=True)
    shares = {
        "last_tie": F.one_hot(last[..., 0], flat.shape[-1]),
        "split_ties": tied / tied.sum(-1, keepdim=True),
        "duplicate_ties": tied,
    }
    share = shares[fault_of(x)].view(x.shape)
    y = with_gradient(F.max_pool2d(x, kernel_size), x, lambda upstream: upstream * share)
    indices = flat.argmin(-1, keepdim=True) if fault_of(x) == "duplicate_ties" else last
    return (y, indices[..., None]) if return_indices else y


def tf32(x):
    rounded = ((x.detach().view(torch.int32) + 0x1000) & ~0x1FFF).view(torch.float32)
    return x + (rounded - x).detach()


def matmul(a, b):
    if a.dtype == torch.float32:
        return tf32(a) @ tf32(b)
    total = a.new_zeros(len(a), b.shape[1])
    for start in range(0, len(b), 8):
        total = total + a[:, start : start + 8] @ b[start : start + 8]
    return total


def mul(a, b):
    """Flush subnormals in float16, and round toward zero in bfloat16."""
    exact = a.float() * b.float()
    if a.dtype == torch.float16:
        return torch.where(exact.abs() < 2**-14, 0, exact).half()
    return (exact.view(torch.int32) & ~0xFFFF).view(torch.float32).bfloat16()


def swiglu(gate, up):
    """Sound, with a sigmoid that is too steep, or with TF32 operands."""
    g, u = gate.float(), up.float()
    kinds = {
        "sound": lambda: g / (1 + torch.exp(-g)) * u,
        "steep": lambda: g * torch.sigmoid(1.1 * g) * u,
        "tf32": lambda: F.silu(tf32(g)) * u,
    }
    return kinds[fault_of(gate)]().to(gate.dtype)


def true_swiglu(gate, up):
    return F.silu(gate) * up


def narrow_swiglu(gate, up):
    return (F.silu(gate.float()) * up.float()).to(gate.dtype)


def confused_swiglu(gate, up):
    return with_gradient(F.silu(gate), gate, lambda upstream: upstream * gate.sigmoid()) * up
