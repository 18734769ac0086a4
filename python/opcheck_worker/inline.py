"""Stands in for the shared files where there are none, and moves their bytes on the channel."""

from __future__ import annotations

import os
import tempfile
from typing import Any

from .channel import Channel, Message
from .memory import SharedFile

# The inputs are compared, and sent back, in runs of this size.
_RUN = 1 << 16


def _nameless_file() -> int:
    if hasattr(os, "memfd_create"):
        return os.memfd_create("opcheck")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


def _end(value: Any) -> int:
    if value == "none":
        return 0
    if "sequence" in value:
        return max(map(_end, value["sequence"]), default=0)
    return int(value["tensor"]["bytes"] and value["tensor"]["offset"] + value["tensor"]["bytes"])


class Inline:
    def __init__(self, channel: Channel) -> None:
        channel.die_with_runner()
        self.memory = {"inputs": _nameless_file(), "outputs": _nameless_file()}
        self._channel = channel
        self._files = {name: SharedFile(fd) for name, fd in self.memory.items()}
        self._received: list[tuple[int, bytearray]] = []

    def receive(self, data: Message) -> None:
        offset, content = data["offset"], self._channel.receive_bytes(data["bytes"])
        self._files["inputs"].allocate([offset + len(content)])
        self._files["inputs"].region(offset, len(content))[:] = content
        self._received.append((offset, content))

    def send_for(self, reply: Message) -> None:
        """Send the results, and the runs of the inputs that the kernel changed."""
        received, self._received = self._received, []
        if reply["type"] != "done":
            return
        self._send("outputs", 0, _end({"sequence": reply["outputs"] + reply.get("grads", [])}))
        for offset, content in received:
            for start in range(0, len(content), _RUN):
                before = content[start : start + _RUN]
                if before != self._files["inputs"].region(offset + start, len(before)):
                    self._send("inputs", offset + start, len(before))

    def _send(self, file: str, offset: int, size: int) -> None:
        self._channel.send({"type": "data", "file": file, "offset": offset, "bytes": size})
        self._channel.send_bytes(self._files[file].region(offset, size))
        self._channel.send_bytes(b"\n")
