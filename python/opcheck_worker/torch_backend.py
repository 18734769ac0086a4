"""The user's own PyTorch, on any of its devices."""

from __future__ import annotations

import functools
import importlib
import re
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import torch

from . import torch_compile, torch_settings
from .channel import Message
from .errors import WorkerError, summary
from .framework import Framework, Kernel, Loaded, Stopwatch, Stored
from .settings import Setting
from .torch_devices import open_device
from .torch_layers import OPS as LAYERS
from .torch_maths import OPS as MATHS
from .torch_storage import Storage

if TYPE_CHECKING:
    from .trace import Series, Trace

_SPELLINGS = {"float4_e2m1fn": "float4_e2m1fn_x2"}
_MISSING_KERNEL = re.compile(r"not implemented for '\w+'")


class _Alias(torch.autograd.Function):  # type: ignore[misc]
    """The same memory as a tensor that is not a leaf, so that autograd lets a kernel change it."""

    @staticmethod
    def forward(_context: Any, leaf: Any) -> Any:
        return leaf.detach()

    @staticmethod
    def backward(_context: Any, gradient: Any) -> Any:
        return gradient


class Torch(Framework):
    gradients = True
    backward_can_write = True
    traces = True
    sequences = ("refilled", "kept", "interleaved", "backward_twice")
    ops = LAYERS | MATHS

    def __init__(self, device: str | None) -> None:
        self.version = str(torch.__version__)
        self.device = device or "cpu"
        self._kind = self.device.partition(":")[0]
        self._series: Series | None = None
        self._trace: Trace | None = None
        self._device = open_device(self.device)
        self.layouts = ("strided", "offset", "aliased", *self._device.formats)

    def take_over_process(self) -> None:
        self._device.use_full_precision()

    def notes(self) -> list[str]:
        return [
            f"{kind} on for {' and '.join(users)}" if users else f"{kind} off"
            for kind, users in self._device.shortcuts().items()
        ]

    def notes_for_kernels(self) -> list[str]:
        # A kernel of the user's heeds none of these. Triton's `tl.dot` has TF32 by default.
        return [
            f"PyTorch's {' and '.join(users)} with {kind}"
            if users
            else f"PyTorch's ops without {kind}"
            for kind, users in self._device.shortcuts().items()
        ]

    def settings(self) -> list[Setting]:
        return torch_settings.of_device(self._kind)

    def begin(self, call: Message, *, own_ops: bool) -> None:
        torch_compile.lift_limits()
        if call.get("wrt"):
            # The user's file may have turned gradients off as it was imported.
            torch.set_grad_enabled(True)

    def why_not_as_asked(self) -> str | None:
        why = torch_compile.why_eager()
        return why and f"the kernel ran eagerly: {why}"

    def dtype(self, name: str) -> Any:
        name = _SPELLINGS.get(name, name)
        is_beyond_mps = name == "float64" or name.startswith(("float8", "float4"))
        if not hasattr(torch, name) or (self._kind == "mps" and is_beyond_mps):
            raise NotImplementedError(f"torch {self.version} has no {name} on {self._kind}")
        return getattr(torch, name)

    def load(self, stored: Stored, *, differentiate: bool) -> Loaded:
        dtype = self.dtype(stored.dtype)
        if 0 in stored.shape:
            empty = torch.empty_strided(
                stored.shape, stored.strides, dtype=dtype, device=self._device.device
            )
            loaded = Loaded(empty)
        else:
            loaded = self._view(stored, dtype)
        if differentiate:
            _engine()
            loaded.leaf = loaded.tensor.requires_grad_()
        return loaded

    def writable(self, leaf: Any) -> Any:
        return _Alias.apply(leaf)

    def has_history(self, tensor: Any) -> bool:
        return tensor.grad_fn is not None and tensor.grad_fn.name() != "_AliasBackward"

    def _view(self, stored: Stored, dtype: Any) -> Loaded:
        if stored.neighbour:
            storage: Storage = stored.neighbour.storage
        else:
            storage = Storage(stored, dtype, self._device.device)
        plain = tensor = storage.view(stored)
        if self._kind == "cpu":
            return Loaded(tensor, storage=storage)
        if stored.format:
            tensor = self._device.packed(plain, stored.format)

        def write_back() -> None:
            if tensor is not plain:
                plain.copy_(tensor.detach())
            storage.write_back()

        def refill() -> None:
            storage.refill()
            if tensor is not plain:
                tensor.data.copy_(plain)

        return Loaded(tensor, write_back=write_back, refill=refill, storage=storage)

    def is_tensor(self, value: object) -> bool:
        return isinstance(value, torch.Tensor)

    def dtype_name(self, tensor: Any) -> str:
        return str(tensor.dtype).removeprefix("torch.")

    def store(self, tensor: Any, destination: memoryview) -> None:
        if tensor.layout != torch.strided or tensor.is_meta:
            kind = "meta" if tensor.is_meta else tensor.layout
            raise WorkerError(f"the kernel returned a {kind} tensor, not a dense one")
        values = tensor.detach()
        if self.dtype_name(values) == "float4_e2m1fn_x2":
            # PyTorch can copy such a tensor only as bytes.
            values = values.view(torch.uint8)
        torch.frombuffer(destination, dtype=values.dtype).view_as(values).copy_(values)

    def geometry(self, tensor: Any) -> object:
        # The address too, since assigning to `.data` changes an argument but not its memory.
        return tensor.shape, tensor.stride(), tensor.dtype, tensor.data_ptr()

    def follow(self, request: Message | None, inputs: Mapping[str, Any]) -> None:
        self._trace = None
        if request is None:
            return
        trace = _tracing()
        uses_limits = self._series is not None and self._series.uses_limits
        if request["pass"] == "wide" and (uses_limits or "codes" in request):
            # Only a pass that follows each op sees casts, and knows what dtype a tensor stands for.
            request = request | {"pass": "truth"}
        if self._series is None or request["pass"] in ("truth", "wide"):
            self._series = trace.Series()
        self._trace = trace.Trace(request, self._series, inputs)

    def followed(self) -> Message:
        trace, self._trace = self._trace, None
        return {"traced": trace.report()} if trace else {}

    def trace(
        self,
        kernel: functools.partial[Any],
        forward: Callable[[Kernel], list[Any]],
        leaves: list[Any],
    ) -> list[Any]:
        if self._trace is None:
            return forward(kernel)
        with self._trace.active():
            outputs = forward(kernel)
        return self._trace.finish_forward(outputs)

    def differentiate(self, pairs: list[tuple[Any, Any]], leaves: list[Any]) -> list[Any]:
        outputs, upstream = _roots(pairs)
        if not outputs:
            return [None] * len(leaves)
        backward = backward_for(outputs)
        if self._trace is None:
            return list(backward(outputs, leaves, upstream))
        self._trace.begin_backward(list(zip(outputs, upstream)))
        with self._trace.active():
            gradients = list(backward(outputs, leaves, upstream))
        self._trace.note_results(gradients)
        return gradients

    def differentiate_and_retain(self, pairs: list[tuple[Any, Any]], leaves: list[Any]) -> None:
        outputs, upstream = _roots(pairs)
        if outputs:
            backward_for(outputs)(outputs, leaves, upstream, retain=True)

    def synchronize(self) -> None:
        if self._kind != "cpu":
            getattr(torch, self._kind).synchronize()

    def poison(self, input_bytes: int) -> None:
        self._device.poison(input_bytes)

    def stopwatch(self, *, timed: bool) -> Stopwatch:
        own = self._device.stopwatch() if timed else None
        return own or super().stopwatch(timed=timed)

    def is_refusal(self, error: BaseException) -> bool:
        return isinstance(error, RuntimeError) and bool(_MISSING_KERNEL.search(str(error)))


def _roots(pairs: list[tuple[Any, Any]]) -> tuple[list[Any], list[Any]]:
    """List the outputs that a gradient can flow back from, and their upstream gradients."""
    pairs = [(output, gradient) for output, gradient in pairs if output.requires_grad]
    outputs = [output for output, _ in pairs]
    return outputs, [gradient.to(output.device, output.dtype) for output, gradient in pairs]


def backward_for(outputs: list[Any]) -> Callable[..., Any]:
    """Choose a function like `autograd.grad`, under which active modes see each step."""
    is_plain = _engine() and not torch.overrides.has_torch_function(outputs)
    return _run_backward if is_plain else _grad


def _grad(
    outputs: list[Any], leaves: list[Any], upstream: list[Any], *, retain: bool = False
) -> Any:
    return torch.autograd.grad(outputs, leaves, upstream, retain_graph=retain, allow_unused=True)


def _run_backward(
    outputs: list[Any], leaves: list[Any], upstream: list[Any], *, retain: bool = False
) -> Any:
    """Do as `autograd.grad`, without the check of shapes for which it imports sympy (a second)."""
    engine = torch.autograd.Variable._execution_engine  # noqa: SLF001
    run = getattr(torch.autograd.graph, "_engine_run_backward", engine.run_backward)
    create = False
    allow_unused = True
    arguments = (tuple(outputs), tuple(upstream), retain, create, tuple(leaves), allow_unused)
    return run(*arguments, accumulate_grad=False)


@functools.cache
def _engine() -> bool:
    """Run a first backward pass, outside any kernel's time. Say whether `_run_backward` works."""
    leaf = torch.zeros(1, device="cpu", requires_grad=True)
    try:
        return bool(_run_backward([leaf * 2], [leaf], [torch.ones(1, device="cpu")])[0] == 2)
    except (AttributeError, TypeError, RuntimeError):
        torch.autograd.grad(leaf, leaf, leaf.detach())
        return False


def _tracing() -> Any:
    try:
        return importlib.import_module(".trace", __package__)
    except (ImportError, AttributeError) as error:
        message = f"torch {torch.__version__} is too old for it ({summary(error)})"
        raise NotImplementedError(message) from None
