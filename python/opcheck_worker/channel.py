"""The control channel, moved to where no kernel's output can reach it."""

from __future__ import annotations

import contextlib
import ctypes
import io
import json
import os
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
        data = json.dumps(reply, ensure_ascii=False).encode("utf-8", "replace") + b"\n"
        while data:
            data = data[os.write(self._replies, data) :]


def _unbuffer_prints() -> None:
    """Make sure that whatever a kernel printed before it died has reached stderr."""
    for name, fd in (("stdout", 1), ("stderr", 2)):
        raw = io.FileIO(fd, "w", closefd=False)
        setattr(sys, name, io.TextIOWrapper(raw, "utf-8", "backslashreplace", write_through=True))
    libc = ctypes.CDLL(None)
    for symbol in ("stdout", "__stdoutp"):
        with contextlib.suppress(ValueError):
            libc.setvbuf(ctypes.c_void_p.in_dll(libc, symbol), None, _IONBF, ctypes.c_size_t(0))
