"""Keeps a reference in float64 whatever it casts to, and notes in a ledger what it asked for."""

from __future__ import annotations

from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from .torch_releases import autocast_dtype
from .trace_ledger import DOUBLE, Ledger, UntraceableError, Value, is_arithmetic
from .trace_limits import with_defaults

_NAMED_CASTS = {"float": torch.float32, "half": torch.float16, "bfloat16": torch.bfloat16}
_CASTS = {*_NAMED_CASTS, "double", "to", "type", "type_as"}
# The numbers that these draw depend on the dtype, so they keep the one that was asked for.
_RANDOM = {"rand", "randn", "normal", "rand_like", "randn_like"}
# After these, other code computes on the elements.
_EXITS = {
    "numpy": "numpy",
    "__array__": "numpy",
    "tolist": "Python",
    "data_ptr": "native code",
    "__dlpack__": "another library",
}
# Autograd copies the operand of these before they run, and the copy would miss a move at a kink.
_KINKED_IN_PLACE = {"abs_", "clamp_", "clamp_min_", "clamp_max_", "clip_"}
# Under `torch.autocast`, these round their operands to its dtype.
_AUTOCAST = {
    *("linear", "matmul", "__matmul__", "__rmatmul__", "mm", "bmm", "mv", "einsum", "prelu"),
    *("addmm", "addmv", "addbmm", "baddbmm", "scaled_dot_product_attention"),
    *(f"conv{kind}{rank}d" for kind in ("", "_transpose") for rank in (1, 2, 3)),
    "multi_head_attention_forward",
}
_GET_DTYPE = torch.Tensor.dtype.__get__


class Widening(TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, ledger: Ledger, default_dtype: Any) -> None:
        super().__init__()
        self._ledger = ledger
        self._default_dtype = default_dtype
        #: Each narrower tensor that the reference has used, and its float64 copy, by `id`.
        self._twins: dict[int, tuple[Any, Any]] = {}
        #: Why the call cannot be traced. The reference may have caught the exception.
        self.obstacle: str | None = None

    def __torch_function__(self, func: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = getattr(func, "__name__", "")
        if name == "__get__" and func == _GET_DTYPE:
            self._ledger.note_dtype_read(args[0])
            return func(*args)
        if name == "__set__":
            return func(*args)
        if name in _RANDOM:
            return self._draw(func, name, args, kwargs)
        self._check_exit(name, args, kwargs)
        if name in _CASTS and (asked := self._cast_target(name, args, kwargs)):
            return self._cast(func, name, asked, args, kwargs)

        args, kwargs = with_defaults(self._ledger, name, args, kwargs)
        dtype = _floating_dtype(args, kwargs)
        args = self.widened(args)
        kwargs = {key: self.widened(value) for key, value in kwargs.items()}
        if name in _AUTOCAST:
            args = [self._autocast(item) for item in args]
            kwargs = {key: self._autocast(value) for key, value in kwargs.items()}
        if dtype is not None:
            with self._ledger.asking(self._ledger.meaning_of(dtype)):
                return func(*args, **kwargs)
        if name in _KINKED_IN_PLACE and args:
            return args[0].copy_(getattr(args[0].clone(), name[:-1])(*args[1:], **kwargs))
        if kwargs.get("inplace") is True and args:
            return args[0].copy_(func(args[0].clone(), *args[1:], **kwargs | {"inplace": False}))
        return func(*args, **kwargs)

    def widened(self, item: Any) -> Any:
        """Put float64 in the place of every narrower tensor and dtype."""
        if isinstance(item, torch.Tensor):
            is_narrow = item.dtype is not torch.float64 and is_arithmetic(item.dtype)
            return self._twin(item) if is_narrow else item
        if type(item) in (tuple, list):
            return type(item)([self.widened(part) for part in item])
        if isinstance(item, torch.dtype) and is_arithmetic(item):
            return torch.float64
        return item

    def forget_copies(self) -> None:
        self._twins.clear()

    def _autocast(self, item: Any) -> Any:
        """Note the cast that autocast would make, as it leaves float64 alone."""
        if not isinstance(item, torch.Tensor) or item.dtype is not torch.float64:
            return item
        dtype = autocast_dtype(item.device.type)
        if dtype is None or self._ledger.of(item).stated == DOUBLE:
            return item
        asked = self._ledger.meaning_of(dtype)
        return self._cast(torch.Tensor.double, "double", asked, (item,), {})

    def _twin(self, tensor: Any) -> Any:
        if id(tensor) not in self._twins:
            twin = tensor.to(torch.float64)
            self._ledger.record(twin, self._ledger.of(tensor))
            self._twins[id(tensor)] = (tensor, twin)
        return self._twins[id(tensor)][1]

    def _draw(self, func: Any, name: str, args: Any, kwargs: Any) -> Any:
        if name in ("rand", "randn") and kwargs.get("dtype") is None:
            kwargs = kwargs | {"dtype": self._default_dtype}
        return self.widened(func(*args, **kwargs))

    def _check_exit(self, name: str, args: Any, kwargs: Any) -> None:
        if name in _EXITS and args[0].is_floating_point():
            self.obstacle = f"it hands a tensor to {_EXITS[name]}"
        elif name == "view" and any(
            isinstance(item, torch.dtype)
            and (item.is_floating_point or args[0].is_floating_point())
            for item in (*args, *kwargs.values())
        ):
            self.obstacle = "it reinterprets the bits of a tensor"
        else:
            return
        raise UntraceableError(self.obstacle)

    def _cast_target(self, name: str, args: Any, kwargs: Any) -> Value | None:
        """Return what a cast asks for, if that is a floating dtype to compute in."""
        if name == "double":
            return Value(DOUBLE, DOUBLE, DOUBLE)
        if (dtype := _NAMED_CASTS.get(name, _floating_dtype(args, kwargs))) is not None:
            return self._ledger.meaning_of(dtype)
        for model in (*args[1:], *kwargs.values()):
            if isinstance(model, torch.Tensor) and is_arithmetic(model.dtype):
                value = self._ledger.of(model)
                return Value(value.stated, value.unit, value.stated)
        return None

    def _cast(self, func: Any, name: str, asked: Value, args: Any, kwargs: Any) -> Any:
        ledger = self._ledger
        args = self.widened(args)
        kwargs = {key: self.widened(value) for key, value in kwargs.items()}
        source = args[0]
        with ledger.asking(asked):
            result = source.double() if name in _NAMED_CASTS else func(*args, **kwargs)
        if result is not source:
            return result
        before = ledger.of(source)
        if before.is_foreign:
            # The reference may keep the result, as `Module.to` does. Each use rounds it.
            ledger.record(source, before._replace(stated=asked.stated, unit=asked.unit))
        if before.is_foreign or (before.stated, before.unit) == (asked.stated, asked.unit):
            return source
        result = self._copy_as(source, asked)
        if result.requires_grad:
            own = Value(before.stated, before.unit, before.stated)
            result.register_hook(lambda gradient: self._copy_as(gradient, own))
        return result

    def _copy_as(self, tensor: Any, value: Value) -> Any:
        if tensor is None:
            return None
        with self._ledger.asking(value):
            return tensor.to(torch.float64, copy=True)


def _floating_dtype(args: Any, kwargs: Any) -> Any:
    for item in (*args, *kwargs.values()):
        if isinstance(item, torch.dtype) and is_arithmetic(item):
            return item
    return None
