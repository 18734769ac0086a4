"""Follows which module is running, and notes the kernels that are no functions of PyTorch's."""

from __future__ import annotations

import inspect
import threading
import weakref
from types import ModuleType
from typing import Any

import torch
from opcheck_record import write

_names: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()
_running: list[str] = []
_noted: set[str] = set()


def running_module() -> str:
    return _running[-1] if _running else ""


def start() -> None:
    _follow_modules()
    _note_autograd_functions()


def _follow_modules() -> None:
    """Hooks would make some modules take another path."""
    call = torch.nn.Module._call_impl  # noqa: SLF001

    def followed(module: Any, /, *args: Any, **kwargs: Any) -> Any:
        if threading.current_thread() is not threading.main_thread() or not module.__hash__:
            return call(module, *args, **kwargs)
        if module not in _names:
            for name, part in module.named_modules():
                if part.__hash__:
                    _names[part] = name or type(module).__name__
        _running.append(_names[module])
        try:
            return call(module, *args, **kwargs)
        finally:
            _running.pop()

    torch.nn.Module._call_impl = followed  # noqa: SLF001


def _note(name: str, why: str) -> None:
    if name not in _noted:
        _noted.add(name)
        write({"op": name, "why": why})


def _note_autograd_functions() -> None:
    # It is a class method, written in Python or in C, so it has to be bound anew for each class.
    apply = inspect.getattr_static(torch.autograd.Function, "apply")

    def noted(cls: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not cls.__module__.startswith("torch."):
            _note(cls.__name__, "it is an autograd function, with a backward pass of its own")
        return apply.__get__(None, cls)(*args, **kwargs)

    torch.autograd.Function.apply = classmethod(noted)


def note_triton_kernels(jit: ModuleType) -> None:
    """Every launch, be it tuned or interpreted, begins with `kernel[grid]`."""
    with_grid = jit.KernelInterface.__getitem__

    def noted(kernel: Any, grid: Any) -> Any:
        function = kernel
        while hasattr(function, "fn"):
            function = function.fn
        _note(getattr(function, "__name__", type(kernel).__name__), "it is a Triton kernel")
        return with_grid(kernel, grid)

    jit.KernelInterface.__getitem__ = noted
