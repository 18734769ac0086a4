"""The control channel, moved to where no kernel's output can reach it."""

from __future__ import annotations

import contextlib
import ctypes
import io
import json
import os
import select
import signal
import sys
from typing import Any

Message = dict[str, Any]

_IONBF = 2


class Channel:
    """Takes over stdin and stdout. Afterwards stdin is empty and stdout leads to stderr."""

    def __init__(self) -> None:
        self._requests = os.dup(0)
        self._replies = os.dup(1)
        null = os.open(os.devnull, os.O_RDWR)
        os.dup2(null, 0)
        os.dup2(2, 1)
        # Now that stdin is at its end, this returns just what the bootstrap read ahead.
        self._pending = sys.stdin.buffer.read()
        _unbuffer_prints()

        # A forked child that kept the pipes open would hide this process's death from the runner.
        def disconnect() -> None:
            os.dup2(null, self._requests, inheritable=False)
            os.dup2(null, self._replies, inheritable=False)

        os.register_at_fork(after_in_child=disconnect)

    def die_with_runner(self) -> None:
        """Fork a process that kills this one, should it hang on after the channel has closed.

        The runner cannot kill a worker on another machine, and a thread would need the GIL.
        """
        channel, (lifeline, held), worker = os.dup(self._requests), os.pipe(), os.getpid()
        if os.fork() == 0:
            for descriptor in (1, 2, held):
                os.close(descriptor)
            events = select.poll()
            events.register(channel, getattr(select, "POLLRDHUP", select.POLLHUP))
            events.register(lifeline, select.POLLIN)
            events.poll()
            if not select.select([lifeline], [], [], 0.2)[0]:
                os.kill(worker, signal.SIGKILL)
            os._exit(0)
        os.close(channel)
        os.close(lifeline)

    def receive_bytes(self, size: int) -> bytearray:
        """Read what follows a `data` message, and its newline."""
        data, self._pending = bytearray(self._pending[: size + 1]), self._pending[size + 1 :]
        while len(data) <= size:
            chunk = os.read(self._requests, min(size + 1 - len(data), 1 << 20))
            if not chunk:
                raise BrokenPipeError
            data += chunk
        del data[size:]
        return data

    def send_bytes(self, data: bytes | memoryview) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[os.write(self._replies, rest) :]

    def receive(self) -> Message | None:
        """Return the next request, or None once the runner has hung up."""
        while b"\n" not in self._pending:
            chunk = os.read(self._requests, 1 << 16)
            if not chunk:
                return None
            self._pending += chunk
        line, _, self._pending = self._pending.partition(b"\n")
        request: Message = json.loads(line)
        return request

    def send(self, reply: Message) -> None:
        # Escaped to ASCII, a lone surrogate would be JSON that strict parsers refuse.
        self.send_bytes(json.dumps(reply, ensure_ascii=False).encode("utf-8", "replace") + b"\n")


def _unbuffer_prints() -> None:
    """Make sure that whatever a kernel printed before it died has reached stderr."""
    for name, fd in (("stdout", 1), ("stderr", 2)):
        raw = io.FileIO(fd, "w", closefd=False)
        setattr(sys, name, io.TextIOWrapper(raw, "utf-8", "backslashreplace", write_through=True))
    libc = ctypes.CDLL(None)
    for symbol in ("stdout", "__stdoutp"):
        with contextlib.suppress(ValueError):
            libc.setvbuf(ctypes.c_void_p.in_dll(libc, symbol), None, _IONBF, ctypes.c_size_t(0))
