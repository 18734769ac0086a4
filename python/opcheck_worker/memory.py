"""The two files that the worker shares with the runner."""

from __future__ import annotations

import mmap
import os

from .errors import WorkerError

ALIGNMENT = 64


class SharedFile:
    """A mapping that follows its file as it grows.

    An outgrown mapping is only dropped, never closed: a kernel may still hold a view of it.
    """

    def __init__(self, fd: int, access: int = mmap.ACCESS_WRITE) -> None:
        os.set_inheritable(fd, False)
        self._fd = fd
        self._access = access
        self._view = memoryview(bytearray())

    def region(self, offset: int, size: int) -> memoryview:
        if size == 0:
            return memoryview(bytearray())
        end = offset + size
        if end > len(self._view):
            length = os.fstat(self._fd).st_size
            if end > length:
                raise WorkerError(f"a tensor ends at byte {end} of a file of {length} bytes")
            self._view = memoryview(mmap.mmap(self._fd, length, access=self._access))
        return self._view[offset:end]

    def allocate(self, sizes: list[int]) -> list[int]:
        """Lay regions out from the start of the file, growing it to fit. Return their offsets."""
        offsets, end = [], 0
        for size in sizes:
            offsets.append(end)
            end += -(-size // ALIGNMENT) * ALIGNMENT
        if end > len(self._view) and end > os.fstat(self._fd).st_size:
            os.ftruncate(self._fd, end)
        return offsets

    def snapshot(self) -> bytes:
        return bytes(self.region(0, os.fstat(self._fd).st_size))

    def scratch(self) -> SharedFile:
        """Return a copy-on-write twin, whose changes the runner never sees."""
        return SharedFile(self._fd, mmap.ACCESS_COPY)


def page_in(region: memoryview) -> None:
    """Touch every page, so that a timed kernel does not pay for mapping them."""
    region[:: mmap.PAGESIZE].tobytes()
