"""The arithmetic that GPUs have by design, done on a CPU, and kernels with faults besides.

The tensor cores follow the model of Khattak and Mikaitis (arXiv:2512.07004) for the H100.
"""

import torch
import torch.nn.functional as F


def _exponent(x):
    return torch.frexp(x).exponent.masked_fill(x == 0, -900) - 1


def _truncated(x, last_place):
    step = last_place.clamp(min=-900).double().exp2()
    return (x / step).trunc() * step


def _tensor_core(a, b):
    """Each group of products is aligned with the total, and every term loses its low bits."""
    group, digits = (32, 13) if a.element_size() == 1 else (16, 25)
    a, b = a.float().double(), b.float().double()
    total = torch.zeros(len(a), b.shape[1], dtype=torch.float64)
    for left, right in zip(a.split(group, 1), b.split(group, 0)):
        largest = (_exponent(left)[:, :, None] + _exponent(right)).amax(1)
        last_place = largest.maximum(_exponent(total)) - digits
        products = _truncated(left[:, :, None] * right, last_place[:, None])
        total = products.sum(1) + _truncated(total, last_place)
        total = _truncated(total, _exponent(total) - min(digits, 23))
    return total.float()


def matmul(input, other):
    return _tensor_core(input, other).to(input.dtype)


def scaled_mm(out, a, b, scale_a, scale_b):
    out.copy_(_tensor_core(a, b) * scale_a * scale_b)


def scaled_mm_promoted(out, a, b, scale_a, scale_b):
    parts = map(_tensor_core, a.split(128, 1), b.split(128, 0))
    out.copy_(sum(parts) * scale_a * scale_b)


def scaled_mm_without_last_term(out, a, b, scale_a, scale_b):
    scaled_mm(out, a[:, :-1], b[:-1], scale_a, scale_b)


def _winograd_matrices():
    """Derive F(4, 3) by Toom and Cook's method, from the points 0, ±1, ±2 and infinity."""
    points = torch.tensor([0, 1, -1, 2, -2], dtype=torch.float64)

    def powers(count):
        return torch.cat([points[:, None] ** torch.arange(count), torch.eye(count)[-1:]])

    image = powers(6).inverse().T
    # Scaled so that the image's transform has small whole numbers, as libraries have it.
    scales = torch.tensor([4, 6, 6, 24, 24, 1.0])[:, None]
    return (image * scales).round().float(), (powers(3) / scales).float(), powers(4).T.float()


def winograd(input, weight, padding):
    of_image, of_weight, of_result = _winograd_matrices()
    tiles = F.pad(input, [padding] * 4).unfold(2, 6, 4).unfold(3, 6, 4)
    tiles = of_image @ tiles @ of_image.T
    products = torch.einsum("nchwij,kcij->nkhwij", tiles, of_weight @ weight @ of_weight.T)
    results = of_result @ products @ of_result.T
    return results.transpose(3, 4).flatten(4).flatten(2, 3)


def winograd_with_edge_repeated(input, weight, padding):
    return winograd(F.pad(input, [padding] * 4, mode="replicate"), weight, 0)


def _approximate_tanh(x):
    """It has the largest relative error that PTX allows `tanh.approx`, in fine ripples."""
    ripples = torch.sin(x.detach().double() * 2000)
    return (x.double().tanh() * (1 + ripples * 2**-11)).clamp(-1, 1).float()


def gelu(input, approximate, cubic=0.044715):
    assert approximate == "tanh"
    x = input.float()
    return (0.5 * x * (1 + _approximate_tanh(0.7978845608 * (x + cubic * x**3)))).to(input.dtype)


def gelu_without_cube(input, approximate):
    return gelu(input, approximate, cubic=0.0)


def silu(input):
    half = 0.5 * input.float()
    return (half + half * _approximate_tanh(half)).to(input.dtype)


def swiglu(gate, up):
    return (silu(gate.float()) * up.float()).to(gate.dtype)


def swiglu_with_gelu(gate, up):
    return gelu(gate, "tanh") * up


def swiglu_reference(gate, up):
    return F.silu(gate) * up
