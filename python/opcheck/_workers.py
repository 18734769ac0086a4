"""Serves as the engine's workers, within the caller's own process."""

from __future__ import annotations

import os
from bdb import BdbQuit
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, Protocol

from opcheck_worker import errors, framework, handshake, kernels
from opcheck_worker.channel import Message
from opcheck_worker.executor import Executor
from opcheck_worker.framework import Kernel


class Function(Protocol):
    def call(self, cleanup: ExitStack, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Make a forward pass. What is put on `cleanup` lasts until after the backward pass."""


class Plain:
    """A function that is called with just what the engine sends."""

    def __init__(self, function: Kernel) -> None:
        self._function = function

    def call(self, _cleanup: ExitStack, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        try:
            return self._function(*args, **kwargs)
        except TypeError:
            name = getattr(self._function, "__name__", "the kernel")
            kernels.check_signature(self._function, name, len(args), list(kwargs))
            raise


class _Hosted:
    """A function, as an executor takes the user's code."""

    def __init__(self, function: Function) -> None:
        self._function = function
        self.cleanup = ExitStack()

    def function(self, _op: str) -> Kernel:
        return lambda *args, **kwargs: self._function.call(self.cleanup, args, kwargs)

    def check_arguments(self, _step: Message) -> None:
        """Leave that to the function."""

    def modules(self) -> list[Message]:
        return []

    def is_delegated(self, _op: str) -> bool:
        return False


@dataclass
class _Worker:
    role: str | None
    executor: Executor
    cleanup: ExitStack
    descriptors: dict[str, int]


class Workers:
    def __init__(self, functions: Mapping[str, Function]) -> None:
        """Each function's key is the module that the engine's `hello` names."""
        self._functions = functions
        self._running: dict[int, _Worker] = {}
        #: What each function raised in its latest call, if it did.
        self.raised: dict[str | None, BaseException] = {}

    @contextmanager
    def running(self) -> Iterator[Workers]:
        try:
            yield self
        finally:
            for worker in list(self._running):
                self.close(worker)

    def answer(self, worker: int, request: Message, engine: int) -> Message:
        __tracebackhide__ = True
        if request["type"] == "hello":
            try:
                return self._start(worker, request, engine)
            except errors.WorkerError as error:
                return errors.failure(error)
        running = self._running[worker]
        self.raised.pop(running.role, None)
        with running.cleanup:
            return running.executor.answer(request, lambda error: self._note(running.role, error))

    def close(self, worker: int) -> None:
        if running := self._running.pop(worker, None):
            for descriptor in running.descriptors.values():
                os.close(descriptor)

    def _note(self, role: str | None, error: BaseException) -> None:
        # Ctrl-C, a debugger's `quit` and `pytest.skip` are not for the engine to judge.
        if not isinstance(error, Exception) or isinstance(error, BdbQuit):
            raise error
        self.raised[role] = error

    def _start(self, worker: int, hello: Message, engine: int) -> Message:
        library = framework.start(hello["framework"], hello["device"], is_guest=True)
        role = hello["module"]
        user = _Hosted(self._functions[role]) if role else None
        descriptors = {
            name: os.open(f"/proc/{engine}/fd/{number}", os.O_RDWR)
            for name, number in hello["memory"].items()
        }
        executor = Executor(library, user, None, descriptors)
        cleanup = user.cleanup if user else ExitStack()
        self._running[worker] = _Worker(role, executor, cleanup, descriptors)
        return handshake.ready_for_calls(hello, library, has_kernels=user is not None)
