"""Keeps code under `torch.compile` compiled, and notices where it ran eagerly all the same."""

from __future__ import annotations

import functools
import inspect
import os
import sys
from typing import Any

import torch

from .after_import import after_import
from .settings import Setting

# By default, a function runs eagerly once it has been compiled for 8 kinds of argument.
_LIMITS = (
    "recompile_limit",
    "accumulated_recompile_limit",
    "cache_size_limit",
    "accumulated_cache_size_limit",
)
_NO_LIMIT = 1 << 30
_EAGER_STANCES = (
    "force_eager",
    "eager_on_recompile",
    "eager_then_compile",
    "aot_eager_then_compile",
)
_TURNED_OFF = (
    "torch.compile is turned off, as by `config.disable`, TORCH_COMPILE_DISABLE or "
    "TORCHDYNAMO_DISABLE"
)

#: Why functions that are meant to be compiled have been entered in a way that runs them eagerly.
_reasons: set[str] = set()


def lift_limits() -> None:
    if dynamo := _dynamo():
        for name in _LIMITS:
            if getattr(dynamo.config, name, _NO_LIMIT) != _NO_LIMIT:
                setattr(dynamo.config, name, _NO_LIMIT)


def why_eager() -> str | None:
    """Say why compiled code has run eagerly since this was last asked, if it has."""
    dynamo = _dynamo()
    if not dynamo:
        return None
    if _is_off_unwatched(dynamo):
        _reasons.add(_TURNED_OFF)
    frames = dynamo.utils.counters["frames"]
    has_given_up = frames["ok"] != frames["total"]
    if has_given_up or _TURNED_OFF in _reasons:
        # Otherwise the function would stay eager, and later cases would show no sign of it.
        dynamo.reset()
        frames.clear()
    why = min(_reasons, default=None)
    _reasons.clear()
    if has_given_up and not why:
        return "torch.compile gave up on a function (`fullgraph=True` shows why)"
    return why


def settings() -> list[Setting]:
    """List the compiler's switches. Until it is imported, they read as None."""
    return [Setting(_read_stance, _write_stance), Setting(_read_disable, _write_disable)]


def _read_stance() -> Any:
    dynamo = _dynamo()
    return dynamo and getattr(dynamo.eval_frame, "_stance", None)


def _write_stance(stance: Any) -> None:
    eval_frame = _dynamo().eval_frame
    eval_frame._set_stance(stance or eval_frame.DynamoStance())  # noqa: SLF001


def _read_disable() -> Any:
    dynamo = _dynamo()
    return dynamo and dynamo.config.disable


def _write_disable(value: Any) -> None:
    usual = os.environ.get("TORCH_COMPILE_DISABLE") == "1"
    _dynamo().config.disable = usual if value is None else value


def _dynamo() -> Any:
    """Return PyTorch's compiler, if anything has imported it."""
    return sys.modules.get("torch._dynamo")


def _is_off_unwatched(dynamo: Any) -> bool:
    """Whether anything is compiled and the compiler is off, in a release that has no stances."""
    if hasattr(dynamo.eval_frame, "_callback_from_stance") or not dynamo.config.disable:
        return False
    return bool(dynamo.eval_frame.always_optimize_code_objects.values)


def _watch(eval_frame: Any) -> None:
    if hasattr(eval_frame, "_callback_from_stance"):
        _watch_entries(eval_frame)
    if hasattr(eval_frame, "_NullDecorator"):
        _watch_refusals(eval_frame._NullDecorator)  # noqa: SLF001


def _watch_entries(eval_frame: Any) -> None:
    """Read the switches as each compiled function is entered, since a call may put them back."""
    choose = eval_frame._callback_from_stance  # noqa: SLF001

    def watched(callback: Any) -> Any:
        # Under `torch.compiler.disable`, there is no callback.
        if callable(callback):
            stance = _read_stance().stance
            if _read_disable():
                _reasons.add(_TURNED_OFF)
            elif stance in _EAGER_STANCES:
                _reasons.add(f"torch.compile has the stance `{stance}`")
        return choose(callback)

    eval_frame._callback_from_stance = watched  # noqa: SLF001


def _watch_refusals(decorator: Any) -> None:
    """Mark what `torch.compile` hands back as it is, under TORCHDYNAMO_DISABLE."""
    decorate = decorator.__call__

    def watched(self: Any, function: Any) -> Any:
        function = decorate(self, function)
        return _marked(function) if os.environ.get("TORCHDYNAMO_DISABLE") == "1" else function

    decorator.__call__ = watched


def _marked(function: Any) -> Any:
    if isinstance(function, torch.nn.Module):
        function.register_forward_pre_hook(lambda *_: _reasons.add(_TURNED_OFF))
        return function
    if inspect.isclass(function):
        function.__call__ = _marked(function.__call__)  # type: ignore[method-assign]
        return function

    @functools.wraps(function)
    def marked(*args: Any, **kwargs: Any) -> Any:
        _reasons.add(_TURNED_OFF)
        return function(*args, **kwargs)

    return marked


# The user's file may import the compiler at any time, and it takes seconds to import.
after_import("torch._dynamo.eval_frame", _watch)
