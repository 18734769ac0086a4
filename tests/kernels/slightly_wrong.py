"""Every op of the catalog, computed in float64 and rounded once, with one element made wrong.

SPOIL says where: in each of the `outputs`, in each of the `gradients`, or in `nothing`.
"""

import os

import torch
import torchvision

SPOIL = os.environ["SPOIL"]
# The error in units of the dtype's roundoff, by the dtype's size in bytes. It is the same for every
# op, and at most twice what the loosest bound of the catalog allows.
ROUNDOFFS = {8: 512, 4: 512, 2: 48, 1: 24}


def spoilt(tensor, dtype):
    """Move the element of the largest size. `dtype` is the one that it will be rounded to."""
    flat = tensor.detach().flatten().clone()
    if not tensor.is_floating_point():
        flat[0] += 1
        return flat.view(tensor.shape)
    sizes = flat.abs().nan_to_num(0, 0, 0)
    place = sizes.argmax()
    error = ROUNDOFFS[dtype.itemsize] * torch.finfo(dtype).eps / 2
    flat[place] += error * (flat[place] if sizes[place] > 0 else 1)
    return flat.view(tensor.shape)


class Widen(torch.autograd.Function):
    @staticmethod
    def forward(context, tensor):
        context.dtype = tensor.dtype
        return tensor.to(torch.float64, copy=True)

    @staticmethod
    def backward(context, gradient):
        if SPOIL == "gradients":
            gradient = spoilt(gradient, context.dtype)
        return gradient.to(context.dtype)


class Narrow(torch.autograd.Function):
    @staticmethod
    def forward(_context, tensor, dtype):
        if SPOIL == "outputs":
            tensor = spoilt(tensor, dtype)
        return tensor.to(dtype, copy=True)

    @staticmethod
    def backward(_context, gradient):
        return gradient.double(), None


def __getattr__(op):
    modules = [torch.nn.functional, torch, torch.linalg, torchvision.ops]
    functions = [getattr(module, op) for module in modules if hasattr(module, op)]
    if op.startswith("_") or not functions:
        raise AttributeError(op)

    def kernel(*args, **kwargs):
        dtypes = []

        def widen(value):
            if isinstance(value, (list, tuple)):
                return [widen(item) for item in value]
            if not (torch.is_tensor(value) and value.is_floating_point()):
                return value
            dtypes.append(value.dtype)
            return Widen.apply(value)

        def narrow(result):
            if result.is_floating_point():
                return Narrow.apply(result, dtypes[0])
            return spoilt(result, result.dtype) if SPOIL == "outputs" else result

        named = {name: widen(value) for name, value in kwargs.items()}
        results = functions[0](*widen(args), **named)
        if torch.is_tensor(results):
            return narrow(results)
        return tuple(narrow(result) for result in results)

    return kernel
