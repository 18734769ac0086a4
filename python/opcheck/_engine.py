"""The child process that makes goldens and judges. `src/cli/serve` is the other end."""

from __future__ import annotations

import atexit
import json
import os
import subprocess
import sysconfig
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Protocol

from ._result import Unchecked

Message = dict[str, Any]


class Workers(Protocol):
    """Answers what the engine asks of its workers."""

    def answer(self, worker: int, request: Message, engine: int) -> Message:
        """Reply to a request of the worker protocol. `engine` is the id of that process."""

    def close(self, worker: int) -> None:
        """Forget a worker."""


class Engine:
    def __init__(self) -> None:
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        program = _program()
        try:
            # In a session of its own, it outlives a Ctrl-C that a debugger takes.
            self._process = subprocess.Popen(
                [program, "serve"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self._errors,
                start_new_session=True,
                env={**os.environ, "NO_COLOR": "1"},
            )
        except OSError as error:
            self._errors.close()
            raise Unchecked(f"cannot run {program}: {error}") from None

    def ask(self, request: Message, workers: Workers | None) -> Message:
        self._send(request)
        while True:
            message = self._receive()
            if message["type"] == "request" and workers:
                self._send(workers.answer(message["worker"], message["request"], self._process.pid))
            elif message["type"] == "close" and workers:
                workers.close(message["worker"])
            else:
                return message

    def stop(self, *, at_once: bool = False) -> None:
        if at_once:
            self._process.terminate()
        with suppress(BrokenPipeError):
            self._process.communicate()
        self._errors.close()

    def _send(self, message: Message) -> None:
        assert self._process.stdin
        line = json.dumps(message, ensure_ascii=False).encode("utf-8", "replace")
        # If it has died, the wait for its reply says why.
        with suppress(BrokenPipeError):
            self._process.stdin.write(line + b"\n")
            self._process.stdin.flush()

    def _receive(self) -> Message:
        assert self._process.stdout
        line = self._process.stdout.readline()
        if not line:
            status = self._process.wait()
            self._errors.seek(0)
            printed = self._errors.read().decode(errors="replace")
            raise Unchecked(f"opcheck's engine ended with the status {status}\n{printed}".strip())
        message: Message = json.loads(line)
        return message


#: There is one, unless checks have run in several threads at once or within each other.
_idle: list[Engine] = []


def ask(request: Message, workers: Workers | None = None) -> Message:
    """Have an engine carry out a request. Raises ValueError if it finds a mistake in that."""
    __tracebackhide__ = True
    with _borrowed() as engine:
        reply = engine.ask({"folder": os.getcwd(), **request}, workers)
    if reply["type"] == "refused":
        raise ValueError(reply["message"])
    return reply


@contextmanager
def _borrowed() -> Iterator[Engine]:
    try:
        engine = _idle.pop()
    except IndexError:
        engine = Engine()
    try:
        yield engine
    except BaseException:
        # It is in the middle of a request.
        engine.stop(at_once=True)
        raise
    _idle.append(engine)


def _program() -> str:
    """Find the command that was installed with this package."""
    if chosen := os.environ.get("OPCHECK_PROGRAM"):
        return chosen
    package = Path(__file__).parent
    # These are a prefix's `lib/pythonX.Y/site-packages`, and the folder of `pip install --target`.
    folders = [*(root / "bin" for root in list(package.parents)[3:4]), package.parent / "bin"]
    folders.append(Path(sysconfig.get_path("scripts")))
    for folder in folders:
        if (folder / "opcheck").is_file():
            return str(folder / "opcheck")
    raise Unchecked("the `opcheck` command is not installed beside this package: install it again")


@atexit.register
def _stop_all() -> None:
    while _idle:
        _idle.pop().stop()


os.register_at_fork(after_in_child=_idle.clear)
