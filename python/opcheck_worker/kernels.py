"""Loads the user's file or module, and finds the function for an op."""

from __future__ import annotations

import importlib
import importlib.util
import inspect
import os
import sys
from importlib.machinery import EXTENSION_SUFFIXES, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Protocol

from .channel import Message
from .errors import WorkerError, summary
from .framework import Kernel
from .sources import Sources

if TYPE_CHECKING:
    from .problem import Runner

_NAMES_SHOWN = 20
#: The name of an op that is a problem's model is this, and then the problem's file.
PROBLEM_PREFIX = "Model of "


class UserCode(Protocol):
    """What an executor needs of the code that it runs."""

    def function(self, op: str) -> Kernel:
        """Find the function for an op."""

    def check_arguments(self, step: Message) -> None:
        """Raise if the function's signature does not admit the call, so that it never began."""

    def modules(self) -> list[Message]:
        """List the user's files that have been loaded."""

    def is_delegated(self, op: str) -> bool:
        """Say whether the op's latest call left all its work to the reference's own ops."""


class UserKernels:
    def __init__(self, file: str | None, module: str | None, function: str | None) -> None:
        file = file and os.path.abspath(file)
        self._origin = file or module or ""
        self._function = function
        self._runners: dict[str, Runner] = {}
        if file and not Path(file).is_file():
            raise WorkerError(f"there is no file {file}")
        name = _module_name(Path(file)) if file else self._origin
        home = str(Path(file).parent if file else Path.cwd())
        self._sources = Sources(entry=name, home=home)
        sys.path.insert(0, home)
        sys.argv = [self._origin]
        self.module = self._import(name, file)

        # A module that the framework had already imported has not been seen.
        path = getattr(self.module, "__file__", None)
        if path and os.path.abspath(path) not in self._sources.hashes and Path(path).is_file():
            self._sources.record(path)
        if function and not callable(getattr(self.module, function, None)):
            raise WorkerError(f"{self._origin} has no function `{function}`; {self._available()}")

    def function(self, op: str) -> Kernel:
        if op.startswith(PROBLEM_PREFIX):
            return self._runner(op)
        name = self._function or op
        found: Kernel | None = getattr(self.module, name, None)
        if not callable(found):
            raise NotImplementedError(f"{self._origin} has no function `{name}`")
        return found

    def _runner(self, op: str) -> Runner:
        if op not in self._runners:
            from .problem import Runner  # noqa: PLC0415

            name = self._function or "ModelNew"
            if not hasattr(self.module, name):
                raise NotImplementedError(f"{self._origin} has no class `{name}`")
            self._runners[op] = Runner(op.removeprefix(PROBLEM_PREFIX), getattr(self.module, name))
        return self._runners[op]

    def is_delegated(self, op: str) -> bool:
        return op in self._runners and self._runners[op].is_delegated()

    def check_arguments(self, step: Message) -> None:
        positional = sum(bool(argument.get("positional")) for argument in step["args"])
        keywords = [argument["name"] for argument in step["args"] if not argument.get("positional")]
        name = self._function or step["name"]
        check_signature(self.function(step["name"]), name, positional, keywords)

    def modules(self) -> list[Message]:
        return [{"path": path, "sha256": sha} for path, sha in self._sources.hashes.items()]

    def _import(self, name: str, file: str | None) -> ModuleType:
        try:
            return _import_file(name, file) if file else importlib.import_module(name)
        except (Exception, SystemExit) as error:
            missing = error.name if isinstance(error, ModuleNotFoundError) else None
            if not file and f"{name}.".startswith(f"{missing}."):
                where = f"{Path.cwd()} or {sys.executable}"
                raise WorkerError(f"there is no module {name} in {where}") from None
            raise WorkerError(f"cannot import {self._origin}: {summary(error)}") from error

    def _available(self) -> str:
        public = {
            name: value
            for name, value in vars(self.module).items()
            if callable(value) and not isinstance(value, type) and not name.startswith("_")
        }
        home = self.module.__name__
        own = [name for name, value in public.items() if getattr(value, "__module__", "") == home]
        names = sorted(own or public)
        if not names:
            return "it has none at all"
        more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
        return f"it has {', '.join(names[:_NAMES_SHOWN])}{more}"


def check_signature(function: Kernel, name: str, positional: int, keywords: list[str]) -> None:
    """Raise if a function cannot be called with so many arguments, and these keywords."""
    try:
        signature = inspect.signature(function, follow_wrapped=False)
    except (TypeError, ValueError):
        # Many compiled functions have no signature.
        return
    for keyword in keywords:
        if not _takes(signature, keyword):
            raise NotImplementedError(f"`{name}` takes no keyword `{keyword}`")
    try:
        signature.bind(*[None] * positional, **dict.fromkeys(keywords))
    except TypeError as error:
        raise WorkerError(f"`{name}` cannot be called as the case asks: {error}") from None


def _takes(signature: inspect.Signature, keyword: str) -> bool:
    try:
        signature.bind_partial(**{keyword: None})
    except TypeError:
        return False
    return True


def _module_name(file: Path) -> str:
    """Choose the name by which its neighbours would import a file, unless that is taken."""
    stem = file.name.partition(".")[0]
    return f"opcheck_user_{stem}" if not stem or stem in sys.modules else stem


def _import_file(name: str, file: str) -> ModuleType:
    compiled = file.endswith(tuple(EXTENSION_SUFFIXES))
    loader = None if compiled else SourceFileLoader(name, file)
    spec = importlib.util.spec_from_file_location(name, file, loader=loader)
    assert spec
    assert spec.loader
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
