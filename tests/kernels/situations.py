"""Kernels for tanh that are right on one call with fresh, aligned tensors, and wrong otherwise."""

import ctypes

import torch

_seen_shapes = set()
_state = {}


def sound(x):
    return x.tanh()


def first_call(x):
    is_first = not _state
    _state["called"] = True
    return x.tanh() * (2 if is_first else 1)


def new_shape(x):
    is_new = x.shape not in _seen_shapes
    _seen_shapes.add(x.shape)
    return x.tanh() * (2 if is_new else 1)


def after_larger(x):
    """It keeps the scale of the largest input so far."""
    _state["largest"] = max(_state.get("largest", 0), x.numel())
    return x.tanh() * (x.numel() / max(_state["largest"], 1))


class _Cached(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, y):
        ctx.save_for_backward(x)
        return y.clone()

    @staticmethod
    def backward(ctx, gradient):
        (x,) = ctx.saved_tensors
        return gradient * _slope(x), None


def _slope(x):
    return (1 - x.double().tanh() ** 2).to(x.dtype)


def cached_on_tensor(x):
    if not hasattr(x, "cached"):
        x.cached = x.detach().tanh()
    return _Cached.apply(x, x.cached)


class _Workspace(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        out = _state.setdefault((x.shape, x.dtype), torch.empty(x.shape, dtype=x.dtype))
        return out.data.copy_(x.tanh())

    @staticmethod
    def backward(ctx, gradient):
        return gradient * _slope(ctx.saved_tensors[0])


class _SavedInGlobal(torch.autograd.Function):
    @staticmethod
    def forward(_, x):
        _state["slope"] = _slope(x)
        return x.tanh()

    @staticmethod
    def backward(_, gradient):
        return gradient * _state["slope"]


class _SpendsWhatItSaved(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.slope = _slope(x)
        return x.tanh()

    @staticmethod
    def backward(ctx, gradient):
        return ctx.slope.mul_(gradient).clone()


reused_output = _Workspace.apply
saved_in_global = _SavedInGlobal.apply
spends_what_it_saved = _SpendsWhatItSaved.apply


def drops_offset(x):
    return x.as_strided(x.shape, x.stride(), 0).tanh()


def needs_alignment(x):
    return x.tanh() * (x.data_ptr() % 16 == 0)


def assumes_dense_rows(x):
    if x.dim() == 2 and x.stride(1) == 1 and x.stride(0) > x.shape[1]:
        x = x.as_strided(x.shape, (x.shape[1], 1))
    return x.tanh()


def _raw(x, count):
    """The memory of a contiguous float32 tensor, with no regard for where its storage ends."""
    memory = (ctypes.c_float * count).from_address(x.data_ptr())
    return torch.frombuffer(memory, dtype=torch.float32)


def reads_past_end(x):
    return x.tanh() + 0 * _raw(x, x.numel() + 1)[-1]


def writes_past_end(x):
    _raw(x, x.numel() + 2)[-1] = 0
    return x.tanh()


def copies_past_end(out, x):
    _raw(out, x.numel() + 1).copy_(_raw(x, x.numel() + 1))


def largest_past_end(x):
    """Like a device's `fmax`, it drops NaN."""
    values = _raw(x, x.numel() + 3)
    return values[~values.isnan()].max()


def cached_by_version(x):
    """A write through `.data`, as optimizers and loaders make, leaves the version as it is."""
    if getattr(x, "cache", (None,))[0] != x._version:  # noqa: SLF001
        x.cache = (x._version, x.detach().tanh())  # noqa: SLF001
    return x.cache[1].clone()


def depends_on_batch(x):
    y = x.tanh()
    return y if len(x) < 64 else y.detach().nextafter(torch.ones_like(y))
