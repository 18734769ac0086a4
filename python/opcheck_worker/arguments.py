"""Turns the values of a call into a framework's, and notices what a kernel did to them."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

from .channel import Message
from .errors import WorkerError
from .framework import Framework, Loaded, Stored
from .memory import SharedFile, page_in


class Arguments:
    """The values of one run of a call."""

    def __init__(
        self,
        framework: Framework,
        inputs: SharedFile,
        *,
        timed: bool,
        writable: bool = False,
        shift: int = 0,
    ) -> None:
        """With a `shift`, each tensor is taken from that many bytes further on."""
        self._writable = writable
        self._framework = framework
        self._inputs = inputs
        self._timed = timed
        self._shift = shift
        self._loaded: dict[str, tuple[Loaded, object]] = {}
        self._by_identity: dict[int, Loaded] = {}
        self._by_offset: dict[int, Loaded] = {}
        self._stored: dict[str, memoryview] = {}
        self._held: dict[str, bytes] = {}
        self.bytes = 0

    def decode(self, value: Any, name: str, wrt: Collection[str] = ()) -> Any:
        """Build a value. Its tensors are known as `name`, or `name.INDEX` within a sequence."""
        if value == "none":
            return None
        ((kind, content),) = value.items()
        if kind in ("bool", "int", "str"):
            return content
        if kind == "float":
            return float(content)
        if kind == "dtype":
            return self._framework.dtype(content)
        if kind == "sequence":
            items = [self.decode(item, f"{name}.{i}", wrt) for i, item in enumerate(content)]
            return items if any(map(self._framework.is_tensor, items)) else tuple(items)
        if kind == "tensor":
            return self._load(content, name, differentiate=name in wrt)
        raise NotImplementedError(f"values of kind `{kind}`")

    def leaf(self, name: str) -> Any:
        if name not in self._loaded:
            raise WorkerError(f"cannot differentiate `{name}`, which is not a tensor argument")
        return self._loaded[name][0].leaf

    def tensors(self) -> dict[str, Any]:
        return {name: loaded.tensor for name, (loaded, _) in self._loaded.items()}

    def refill(self) -> None:
        """Have each tensor hold what the file does now. It is then decoded as the same object."""
        for loaded, _ in self._loaded.values():
            if loaded.refill:
                loaded.refill()
            if self._framework.has_history(loaded.tensor):
                loaded.tensor = self._framework.writable(loaded.leaf)

    def hold(self, names: Collection[str]) -> None:
        """Keep what these tensors hold now as their results, whatever a later pass does to them."""
        for name, (loaded, _) in self._loaded.items():
            if name in names:
                if loaded.write_back:
                    loaded.write_back()
                self._held[name] = bytes(self._stored[name])

    def settle(self) -> list[str]:
        """Write changed copies back, and name the tensors whose shape or strides changed."""
        changed = []
        for name, (loaded, geometry) in self._loaded.items():
            if self._framework.geometry(loaded.tensor) != geometry:
                changed.append(name)
            elif loaded.write_back:
                loaded.write_back()
        for name, content in self._held.items():
            self._stored[name][:] = content
        return changed

    def _load(self, tensor: Message, name: str, *, differentiate: bool) -> Any:
        if "c0" in tensor:
            raise NotImplementedError("this backend chooses a packed format's C0 itself")
        if name in self._loaded:
            return self._loaded[name][0].tensor
        identity = tensor.get("identity")
        stored = self._locate(tensor)
        if identity in self._by_identity:
            loaded = self._by_identity[identity]
        else:
            if self._timed:
                page_in(stored.data)
            self.bytes += len(stored.data)
            loaded = self._framework.load(stored, differentiate=differentiate)
            if differentiate and self._writable:
                loaded.tensor = self._framework.writable(loaded.tensor)
        if identity is not None:
            self._by_identity[identity] = loaded
        if 0 not in stored.shape:
            self._by_offset[tensor["offset"]] = loaded
        self._stored[name] = stored.data
        self._loaded[name] = (loaded, self._framework.geometry(loaded.tensor))
        return loaded.tensor

    def _locate(self, tensor: Message) -> Stored:
        shape = tuple(tensor["shape"])
        strides = tensor.get("strides")
        offset = tensor["offset"] + self._shift
        margin = tensor.get("margin", 0)
        block = self._inputs.region(offset - margin, tensor["bytes"] + 2 * margin)
        return Stored(
            dtype=tensor["dtype"],
            shape=shape,
            strides=_row_major(shape) if strides is None else tuple(strides),
            format=tensor.get("format"),
            data=block[margin : len(block) - margin],
            start=tensor.get("start", 0),
            block=block,
            margin=margin,
            neighbour=self._by_offset.get(tensor["offset"]),
        )


def _row_major(shape: Sequence[int]) -> tuple[int, ...]:
    strides, step = [], 1
    for size in reversed(shape):
        strides.append(step)
        step *= max(size, 1)
    return tuple(reversed(strides))
