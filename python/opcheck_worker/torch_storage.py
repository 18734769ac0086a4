"""One storage of the inputs file, on one of PyTorch's devices."""

from __future__ import annotations

from typing import Any

import torch

from .framework import Stored


class Storage:
    """On the CPU it is the file's own memory, and elsewhere a copy of that."""

    def __init__(self, stored: Stored, dtype: Any, device: Any) -> None:
        # Only CUDA's storages are plain addresses, which can be narrowed to leave margins outside.
        has_margins = device.type == "cuda" and stored.margin > 0
        self._dtype = dtype
        # Every device can copy bytes, though it may lack a kernel to copy this dtype.
        plain = torch.uint8 if dtype.itemsize == 1 else dtype
        self._host = torch.frombuffer(stored.block if has_margins else stored.data, dtype=plain)
        self._block = self._host.to(device)
        self._storage = self._block.untyped_storage()
        if has_margins:
            self._storage = self._storage[stored.margin : stored.margin + len(stored.data)]

    def view(self, stored: Stored) -> Any:
        """Make a tensor whose changes autograd does not lay to any other of this storage."""
        tensor = self._block.new_empty(0, dtype=self._dtype)
        return tensor.set_(self._storage, stored.start, stored.shape, stored.strides)

    def write_back(self) -> None:
        after = self._block.cpu().view(torch.uint8)
        before = self._host.view(torch.uint8)
        if not torch.equal(after, before):
            before.copy_(after)

    def refill(self) -> None:
        self._block.copy_(self._host)
