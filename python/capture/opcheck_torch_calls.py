"""Records the calls that a program makes to PyTorch's functions."""

from __future__ import annotations

import inspect
import json
import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import opcheck_torch_context
import torch
from opcheck_record import (
    CATALOG,
    KEEPS_TENSORS,
    InexpressibleError,
    keep,
    needs_data,
    number,
    write,
)

#: A mask or a target is looked for in this many calls of one kind.
_SEARCHED_CALLS = 4

_ALIASES = {
    "absolute": "abs",
    "clip": "clamp",
    "concat": "cat",
    "concatenate": "cat",
    "floordiv": "floor_divide",
    "linalg_vector_norm": "vector_norm",
    "log_sigmoid": "logsigmoid",
    "mod": "remainder",
    "negative": "neg",
    "radd": "add",
    "rmul": "mul",
    "true_divide": "div",
    "truediv": "div",
}
_KEYWORDS = {"axis": "dim", "keepdims": "keepdim"}
_WITHOUT_EFFECT = {"inplace", "out", "_stacklevel"}
# torch's own functions of these names order their parameters unlike torch.nn.functional's.
_NATIVE = {
    "batch_norm": "input weight bias running_mean running_var training momentum eps",
    "instance_norm": "input weight bias running_mean running_var use_input_stats momentum eps",
    "embedding": "weight input padding_idx scale_grad_by_freq sparse",
    "deform_conv2d": "input weight offset mask bias sh sw ph pw dh dw groups offset_groups masks",
}
# These make, copy or convert a tensor, which is no work for a kernel to get wrong.
_PLUMBING = re.compile(
    r"to|type|type_as|float|double|half|bfloat16|long|int|bool|cpu|cuda|clone|contiguous|copy"
    r"|detach|reshape|flatten|get|getitem|setitem|fill|zero|uniform|normal|requires_grad|backward"
    r"|grad|deepcopy|as_tensor|tensor|(kaiming|xavier|trunc)_\w+|constant|new_\w+|\w+_like"
)
_NARROWED = re.compile(r"conv|linear|mm$|matmul|attention")


def _name(function: Any) -> str:
    name = str(getattr(function, "__name__", function)).partition(".")[0]
    if name.startswith("__i") and name[3:-2] in ("add", "sub", "mul", "truediv", "pow"):
        name = name[3:]
    name = name.strip("_").removesuffix("_with_indices")
    return _ALIASES.get(name, name)


def _tensors(value: Any) -> Iterator[Any]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, (list, tuple)):
        for item in value:
            yield from _tensors(item)


def _bind(op: str, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """Name the arguments as the catalog does."""
    names = CATALOG[op]
    if inspect.isfunction(function) and "_tensor" not in function.__module__:
        signature = inspect.signature(function)
        if all(own.kind != own.VAR_POSITIONAL for own in signature.parameters.values()):
            bound = signature.bind(*args, **kwargs).arguments
            usual = {name: own.default for name, own in signature.parameters.items()}
            return {
                n: v for n, v in bound.items() if type(v) is not type(usual[n]) or v != usual[n]
            }
    if op in ("permute", "flip") and len(args) > 2:
        args = (args[0], args[1:])
    if op == "where" and function is torch.Tensor.where:
        names = ["input", "condition", "other"]
    names = _NATIVE[op].split() if op in _NATIVE else names
    bound = dict(zip(names, args)) | {_KEYWORDS.get(name, name): v for name, v in kwargs.items()}
    if op == "deform_conv2d":
        pairs = {"stride": "s", "padding": "p", "dilation": "d"}
        bound |= {name: [bound[f"{c}h"], bound[f"{c}w"]] for name, c in pairs.items()}
        bound["mask"] = bound["mask"] if bound["masks"] else None
        return {name: bound[name] for name in CATALOG[op]}
    return bound


def _encode(value: Any, measure: Callable[[Any], dict[str, Any]]) -> Any:
    if isinstance(value, torch.Tensor):
        return {"tensor": _describe(value) | measure(value.detach())}
    if isinstance(value, (list, tuple)):
        return [_encode(item, measure) for item in value]
    if isinstance(value, torch.dtype):
        return {"dtype": _dtype(value)}
    if isinstance(value, float):
        return number(value)
    if value is None or isinstance(value, (bool, int, str)):
        return value
    raise InexpressibleError(f"an argument is a {type(value).__name__}")


def _dtype(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")


def _describe(tensor: Any) -> dict[str, Any]:
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_meta or tensor.is_complex():
        raise InexpressibleError("a tensor is not dense and real")
    return {
        "dtype": _dtype(tensor.dtype),
        "shape": list(tensor.shape),
        "strides": None if tensor.is_contiguous() else list(tensor.stride()),
        "grad": tensor.requires_grad and torch.is_grad_enabled(),
    }


def _widened(tensor: Any) -> Any:
    is_narrow = tensor.is_floating_point() and tensor.element_size() < 4
    return tensor.float() if is_narrow else tensor


def _extent(tensor: Any) -> tuple[float, float] | None:
    """Give the least and the greatest of the finite values."""
    values = _widened(tensor.detach())
    if values.numel() == 0:
        return None
    least, most = float(values.min()), float(values.max())
    if math.isfinite(least) and math.isfinite(most):
        return least, most
    return _extent(values[values.isfinite()])


def _measure(tensor: Any, *, keeps_all: bool, keeps_odd: bool) -> dict[str, Any]:
    if tensor.numel() == 0:
        return {}
    values = _widened(tensor)
    is_odd = keeps_odd and needs_data(_dtype(tensor.dtype), tensor.numel(), float(values.min()))
    data = keep(values.cpu().numpy()) if keeps_all or is_odd else None
    return {"range": list(_extent(values) or ()), "data": data}


class _Kind:
    """What has been recorded of the calls that differ only in their values."""

    def __init__(self) -> None:
        self.calls = 0
        self.modules: set[str] = set()
        self.largest = -1.0
        self._extents: dict[int, tuple[float, float]] = {}

    def widen(self, extents: list[tuple[float, float] | None]) -> bool:
        """Take in the extent of each of a call's tensors, and say whether any was new."""
        before = dict(self._extents)
        for index, extent in enumerate(extents):
            if extent:
                least, most = self._extents.get(index, extent)
                self._extents[index] = (min(least, extent[0]), max(most, extent[1]))
        return self._extents != before


def _if_new(kind: _Kind, bound: dict[str, Any]) -> dict[str, Any] | None:
    """Describe a call, unless the earlier ones of its kind have said all that it would."""
    extents = [_extent(tensor) for tensor in _tensors(list(bound.values()))]
    module = opcheck_torch_context.running_module()
    kind.calls += 1
    is_early = kind.calls <= _SEARCHED_CALLS
    if not kind.widen(extents) and module in kind.modules and not is_early:
        return None
    kind.modules.add(module)
    largest = max((abs(end) for extent in extents for end in extent or ()), default=0.0)
    keeps_all = KEEPS_TENSORS and largest > kind.largest
    kind.largest = max(kind.largest, largest)
    measure = partial(_measure, keeps_all=keeps_all, keeps_odd=is_early and not KEEPS_TENSORS)
    arguments = {name: _encode(value, measure) for name, value in bound.items()}
    return {"args": arguments, "modules": [module] if module else [], "whole": keeps_all}


def _is_autocast(device: str) -> bool:
    try:
        return bool(torch.is_autocast_enabled(device))
    except TypeError:
        return bool(torch.is_autocast_enabled() or torch.is_autocast_cpu_enabled())


def _follow_autocast(op: str, arguments: dict[str, Any], result: Any) -> None:
    """Give the inputs the dtype that autocast gave them, after this mode saw them."""
    if _is_autocast(result.device.type) and (_NARROWED.search(op) or result.dtype == torch.float32):
        for value in arguments.values():
            if isinstance(value, dict) and "float" in value.get("tensor", {}).get("dtype", ""):
                value["tensor"]["dtype"] = _dtype(result.dtype)


class Recorder(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self._seen: Counter[str] = Counter()
        self._opened: list[Any] = []
        self._kinds: dict[str, _Kind] = defaultdict(_Kind)

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        op, kwargs = _name(function), kwargs or {}
        if op not in CATALOG:
            return self._other(op, function, types, args, kwargs)
        # Before the call, which may change them.
        record = self._record(op, function, args, kwargs)
        result = function(*args, **kwargs)
        results = list(_tensors(result))
        if record and results:
            _follow_autocast(op, record["args"], results[0])
            write({"op": op, **record, "shape": list(results[0].shape)})
        return result

    def _record(self, op: str, function: Any, args: Any, kwargs: Any) -> dict[str, Any] | None:
        try:
            bound = _bind(op, function, args, kwargs)
            bound = {n: v for n, v in bound.items() if n not in _WITHOUT_EFFECT and v is not None}
            if bound.pop("dropout_p", 0):
                self._refuse(op, "it is recorded without its dropout")
            plain = {name: _encode(value, lambda _: {}) for name, value in bound.items()}
            return _if_new(
                self._kinds[json.dumps([op, plain, _is_autocast("cpu"), _is_autocast("cuda")])],
                bound,
            )
        # Whatever goes wrong here, the program has to run on.
        except Exception as error:  # noqa: BLE001
            self._refuse(op, str(error).partition("\n")[0] or type(error).__name__)
            return None

    def _other(self, op: str, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        redispatch = getattr(torch.overrides, "redispatch_function", None)
        if op == "multi_head_attention_forward" and redispatch and function not in self._opened:
            # It is written in Python, of ops that the catalog has.
            self._opened.append(function)
            try:
                with self:
                    return redispatch(function, types, args, kwargs)
            finally:
                self._opened.pop()
        result = function(*args, **kwargs)
        if op not in self._seen and not _PLUMBING.fullmatch(op):
            given = list(_tensors([*args, *kwargs.values()]))
            in_place = str(getattr(function, "__name__", "")).endswith("_")
            made = (own for own in _tensors(result) if not _is_view(own, given))
            if given and (
                (in_place and result is args[0]) or "foreach" in op or any(True for _ in made)
            ):
                self._seen[op] += 1
                write({"op": op, "why": ""})
        return result

    def _refuse(self, op: str, why: str) -> None:
        self._seen[op + why] += 1
        if self._seen[op + why] == 1:
            write({"op": op, "why": why})


def _is_view(result: Any, given: list[Any]) -> bool:
    return result._base is not None or any(result is own for own in given)  # noqa: SLF001


def start() -> None:
    opcheck_torch_context.start()
    Recorder().__enter__()
