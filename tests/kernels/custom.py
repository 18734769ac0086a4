"""References, kernels and inputs for the tests of custom ops."""

import contextlib

import torch
from torch.overrides import TorchFunctionMode


def pair(x, out_dtype):
    return (x * 2).to(out_dtype), None, x.sin()


def product(a, b, bias):
    return (a.float() @ b.float()).to(a.dtype) + bias


def quantise(x, scale):
    return (x / scale).round().clamp(-127, 127).to(torch.int8)


def fill(out, x):
    out.copy_(x.exp())


def peer(x):
    return x.softmax(-1)


def reference(*args, **kwargs):
    """All of the above in one worker, told apart by the attribute `kind`."""
    return globals()[kwargs.pop("kind")](*args, **kwargs)


def sound(*args, kind, **kwargs):
    if kind == "pair":
        y, _, z = pair(*args, **kwargs)
        return {"z": z, "y": y, "scratch": "any value"}
    if kind == "product":
        a, b, bias = args
        return sum(a[:, k, None] * b[k] for k in range(len(b))) + bias
    if kind == "quantise":
        return (args[0] * (1 / args[1])).add(0.5).floor().clamp(-127, 127).to(torch.int8)
    return reference(*args, kind=kind, **kwargs)


def faulty(*args, kind, **kwargs):
    x = args[0]
    if kind == "pair":
        return (x * 2).to(kwargs["out_dtype"]), None, x.detach().sin() + 0 * x
    if kind == "product":
        return x.half().float() @ args[1] + args[2]
    if kind == "quantise":
        return (x / args[1]).clamp(-127, 127).to(torch.int8)
    if kind == "fill":
        return fill(x[:-1], args[1][:-1])
    return x.softmax(-1) * 1.01


class _Takeover(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        return result * 1.001 if function is torch.tanh else result


@contextlib.contextmanager
def takeover():
    with _Takeover():
        yield
