"""References that make tracing hard, and kernels for them. Each runs in any floating dtype."""

import numpy as np
import torch
import torch.nn.functional as F

_generator = torch.Generator().manual_seed(0)
TABLE = torch.randn(50, 64, generator=_generator)
WEIGHT = torch.randn(64, 64, generator=_generator) / 8
torch.manual_seed(0)
BLOCK = torch.nn.TransformerEncoderLayer(64, 4, 128, dropout=0.0, batch_first=True)


def in_float32(reference):
    """Make a fused kernel: it works in float32, and rounds its results once."""

    def kernel(*args, **kwargs):
        dtype = next(x.dtype for x in args if x.is_floating_point())
        wide = torch.float64 if dtype == torch.float64 else torch.float32
        result = reference(*(x.to(wide) if x.is_floating_point() else x for x in args), **kwargs)
        return result.to(dtype) if result.is_floating_point() else result

    return kernel


def own_weights(ids, dtype):
    x = TABLE.to(dtype)[ids] + 5
    return F.layer_norm(x, (64,)) @ WEIGHT.to(dtype)


def module(x, _y):
    return BLOCK.to(x.dtype)(x[None])[0]


def gated(x, y):
    return (x * y + 0.3).relu() * y


def leaky(x, y):
    z = x * 1.1 - y
    return torch.where(z > 0, z, 0.1 * z)


def clipped(x, y):
    return F.hardtanh(x * 0.9 + y, inplace=True) + (x * y - 0.1).abs() + torch.maximum(x / 3, y / 3)


def largest(x, y):
    return (x * 0.7 + y).amax(-1) + (x - y).max(0).values.sum()


def pooled(x, y):
    return F.max_pool2d((x * 0.7 + y)[None], 3, 2, 1)


def top_mean(x, y):
    return (x @ y.T).topk(4).values.softmax(-1)


def routed(x, y):
    """The routing is computed inside, so rounding can send a row to another expert."""
    choice = (x @ y[:4].T).argmax(-1)
    result = torch.zeros_like(x)
    for expert in range(4):
        rows = (choice == expert).nonzero()[:, 0]
        if len(rows):
            result[rows] = x[rows] * y[expert + 4]
    return result


def quantised(x, y):
    z = x * y
    scale = z.abs().amax(-1, keepdim=True) / 127
    return (z / scale).round().clamp(-127, 127).to(torch.int8)


def through_float8(x, y):
    return (x * y * 3).to(torch.float8_e4m3fn).to(x.dtype) + y


def rotated(x, y):
    angles = torch.arange(len(x))[:, None] * 1000.0 ** (-torch.arange(32) / 32)
    pairs = torch.view_as_complex((x * y).float().reshape(len(x), 32, 2))
    turned = pairs * torch.polar(torch.ones_like(angles), angles)
    return torch.view_as_real(turned).flatten(1).to(x.dtype)


def scanned(x, y):
    state, states = torch.zeros_like(x[0]), []
    for row, gate in zip(x, y.sigmoid()):
        state = gate * state + row
        states.append(state)
    return torch.stack(states).cumsum(-1)


def normalised(x, y):
    wide = x.float()
    return (wide * (wide.square().mean(-1, keepdim=True) + 1e-6).rsqrt()).to(x.dtype) * y


def attended(x, y):
    return F.scaled_dot_product_attention(
        x[None, None], y[None, None], y[None, None], is_causal=True
    )


def scattered(x, y):
    places = torch.arange(len(x)) % 5
    return x.new_zeros(5, 64).index_add_(0, places, x * y)


def masked(x, y):
    hidden = torch.ones(len(x), len(y), dtype=torch.bool).triu(1)
    return (x @ y.T / 8).masked_fill(hidden, -1e4)


def rescaled(x, y):
    return x * y / (x.norm().item() if x.sum() > -1e6 else 1.0)


def through_numpy(x, y):
    wide = (x * y).detach().double().numpy()
    return torch.from_numpy(np.tanh(wide)).to(x.dtype)


def scaled(reference, factor, index=...):
    """Make a kernel in which a part of the result is too large."""

    def kernel(*args, **kwargs):
        result = reference(*args, **kwargs)
        factors = torch.ones(result.shape, dtype=torch.float64)
        factors[index] = factor
        return (result * factors).to(result.dtype)

    return kernel


def resized(x, y):
    return F.interpolate((x * y).float()[None, None], (37, 100), mode="bicubic").to(x.dtype)


def ramped(x, y):
    return x * torch.linspace(-1, 1, 64, dtype=x.dtype) * y


def logistic(x, y):
    return F.binary_cross_entropy_with_logits(3 * x, (y > 0).to(x.dtype), reduction="none")


def mixed(x, y):
    with torch.autocast("cpu", torch.bfloat16):
        return F.linear(x.float(), y.float()).to(x.dtype)


def noisy(x, y):
    """Its rounding errors are far larger than those of its last step."""
    return (x + 24 + y) - 24


def mlp(x, y):
    return F.silu(x @ y.T) @ y
