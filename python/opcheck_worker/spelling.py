"""Spells out what a binding does with a library, for a script that has to run without opcheck."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

_OPERATORS = "add sub mul truediv floordiv mod pow matmul and or lt le gt ge neg invert getitem"


class _Recorder:
    def __init__(self, is_tensor: Callable[[object], bool]) -> None:
        self.is_tensor = is_tensor
        self.latest = ""
        # Updates in place, which the result's own expression does not mention.
        self.effects: list[str] = []

    def wrap(self, value: Any, text: str) -> Any:
        """Follow whatever may lead to a tensor. Sizes and the like are spelt as their values."""
        if isinstance(value, (tuple, list)) and any(map(self.is_tensor, value)):
            return tuple(self.wrap(item, f"{text}[{i}]") for i, item in enumerate(value))
        return _Spelt(self, value, text) if self.is_tensor(value) or callable(value) else value


class _Spelt:
    """A value, with the expression that gives it."""

    def __init__(self, recorder: _Recorder, value: Any, text: str) -> None:
        self.spelt = (recorder, value, text)

    def __repr__(self) -> str:
        return self.spelt[2]

    def __getattr__(self, name: str) -> Any:
        recorder, value, text = self.spelt
        return recorder.wrap(getattr(value, name), f"{text}.{name}")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        recorder, function, text = self.spelt
        spelt = [*map(repr, args), *(f"{name}={value!r}" for name, value in kwargs.items())]
        recorder.latest = call = f"{text}({', '.join(spelt)})"
        if text.endswith(".assign"):
            recorder.effects.append(call)
        plain = {name: _plain(value) for name, value in kwargs.items()}
        return recorder.wrap(function(*_plain(args), **plain), call)

    def __instancecheck__(self, other: object) -> bool:
        return isinstance(_plain(other), self.spelt[1])


def _forward(name: str) -> Callable[..., Any]:
    return lambda self, *args: self.__getattr__(name)(*args)


for _stem in _OPERATORS.split():
    for _name in (f"__{_stem}__", f"__r{_stem}__"):
        setattr(_Spelt, _name, _forward(_name))


def _plain(value: Any) -> Any:
    if type(value) in (tuple, list):
        return type(value)(map(_plain, value))
    return value.spelt[1] if type(value) is _Spelt else value


@contextlib.contextmanager
def _followed_class(recorder: _Recorder) -> Iterator[None]:
    """Follow the bindings' uses of the name `Tensor` as well."""
    own = [module for name, module in sys.modules.items() if name.endswith(("_layers", "_maths"))]
    scopes = [vars(m) for m in own if m.__package__ == __package__ and hasattr(m, "Tensor")]
    originals = [scope["Tensor"] for scope in scopes]
    for scope in scopes:
        scope["Tensor"] = _Spelt(recorder, scope["Tensor"], "Tensor")
    try:
        yield
    finally:
        for scope, original in zip(scopes, originals):
            scope["Tensor"] = original


def spell(is_tensor: Callable[[object], bool], steps: list[partial[Any]]) -> str:
    """Return the expression of the steps, or of as much of them as ran before one raised."""
    recorder = _Recorder(is_tensor)

    def named(name: str, value: Any) -> Any:
        if isinstance(value, list):
            return [named(f"{name}.{index}", item) for index, item in enumerate(value)]
        return _Spelt(recorder, value, f't["{name}"]') if is_tensor(value) else value

    given: tuple[Any, ...] = ()
    with _followed_class(recorder), contextlib.suppress(Exception):
        for step in steps:
            keywords = {name: named(name, value) for name, value in step.keywords.items()}
            result = step.func(*given[:1], **keywords)
            given = result if isinstance(result, tuple) else (result,)
        effects = "".join(f"{effect}, " for effect in recorder.effects)
        return f"({effects}{result!r})[-1]" if effects else repr(result)
    return recorder.latest
