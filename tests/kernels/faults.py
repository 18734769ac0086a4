"""Kernels with one departure each. The first axis of the input selects which."""

import itertools

import torch
import torch.nn.functional as F

CALLS = itertools.count()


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
        1: lambda: y,
        2: lambda: where(y, (..., slice(-3, None)), 7.0),
        3: lambda: where(y, slice(1, None), 7.0),
        4: lambda: y * 0.25,
        5: lambda: y * 0,
        6: lambda: torch.where(x > 88, torch.nan, y),
        7: lambda: F.pad(y[..., 1:-1, 1:-1], (1, 1, 1, 1), value=7.0),
        8: y.double,
        9: lambda: y[:-1],
        10: y.detach,
        11: lambda: with_gradient(y, x, lambda upstream: upstream * slope * 1.001),
        12: lambda: (x.detach().add_(1), y.detach() + (x - x.detach()) * slope)[1],
        13: lambda: with_gradient(y, x, lambda upstream: upstream.mul_(slope)),
        14: lambda: y + (next(CALLS) == 2),
        15: lambda: (y, y),
        16: lambda: torch.empty_like(x) + (x - x.detach()) * slope,
        17: lambda: where(y, (..., slice(3, None, 8)), 7.0),
    }[len(x)]()


def relu(x):
    at_zero = {1: 0.0, 2: 0.5, 3: 1.0, 4: 2.0}[len(x)]
    slope = torch.where(x == 0, at_zero, (x > 0).to(x.dtype))
    return with_gradient(x.relu(), x, lambda upstream: upstream * slope)


def max_pool2d(x, kernel_size, return_indices=False):
    """Pool each whole plane: to the last maximum, evenly to all, or wholly to all."""
    flat = x.flatten(2)
    tied = flat == flat.amax(-1, keepdim=True)
    last = flat.shape[-1] - 1 - tied.flip(-1).int().argmax(-1, keepdim=True)
    shares = {1: F.one_hot(last[..., 0], flat.shape[-1]), 2: tied / tied.sum(-1, keepdim=True)}
    share = shares.get(len(x), tied).view(x.shape)
    y = with_gradient(F.max_pool2d(x, kernel_size), x, lambda upstream: upstream * share)
    indices = last if len(x) < 3 else flat.argmin(-1, keepdim=True)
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
    """Sound, one step short of its sigmoid, or with TF32 operands."""
    g, u = gate.float(), up.float()
    kinds = {
        8: lambda: g / (1 + torch.exp(-g)) * u,
        9: lambda: g * torch.sigmoid(1.1 * g) * u,
        10: lambda: F.silu(tf32(g)) * u,
    }
    return kinds[len(gate)]().to(gate.dtype)


def true_swiglu(gate, up):
    return F.silu(gate) * up


def narrow_swiglu(gate, up):
    return (F.silu(gate.float()) * up.float()).to(gate.dtype)


def confused_swiglu(gate, up):
    return with_gradient(F.silu(gate), gate, lambda upstream: upstream * gate.sigmoid()) * up
