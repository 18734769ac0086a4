"""Kernels whose errors are of one size: some from narrow arithmetic, some from a wrong formula."""

import torch
import torch.nn.functional as F


def _tf32(x, half_step):
    rounded = ((x.detach().view(torch.int32) + half_step) & ~0x1FFF).view(torch.float32)
    return x + (rounded - x.detach())


class _Tf32Matmul(torch.autograd.Function):
    @staticmethod
    def forward(context, a, b, half_step):
        a, b = _tf32(a, half_step), _tf32(b, half_step)
        context.kept = a, b, half_step
        return a @ b

    @staticmethod
    def backward(context, g):
        a, b, half_step = context.kept
        g = _tf32(g.contiguous(), half_step)
        return g @ b.T, a.T @ g, None


def tf32_rounded(a, b):
    return _Tf32Matmul.apply(a, b, 0x1000)


def tf32_truncated(a, b):
    return _Tf32Matmul.apply(a, b, 0)


def bfloat16_operands(a, b):
    return a.bfloat16().float() @ b.bfloat16().float()


def narrow_sums(a, b):
    total = a.new_zeros(len(a), b.shape[1])
    for column, row in zip(a.T, b):
        total = total + torch.outer(column, row)
    return total


def half_exp(x):
    return x.half().float().exp()


def scaled_matmul(a, b):
    return a @ b * 0.9995


def short_matmul(a, b):
    return (a[:, :-8].float() @ b[:-8].float()).to(a.dtype)


def tanh_gelu(x):
    return F.gelu(x, approximate="tanh")


def unbiased_norm(x, _shape):
    wide = x.float()
    centred = wide - wide.mean(-1, keepdim=True)
    return (centred * (wide.var(-1, keepdim=True) + 1e-5).rsqrt()).to(x.dtype)


def wrong_eps(x, shape):
    return F.layer_norm(x, shape, eps=1e-3)


def short_mean(x):
    return x.sum() / (x.numel() - 1)
