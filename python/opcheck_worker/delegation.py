"""Tells whether a solution does any work of its own, or only calls its reference's ops."""

from __future__ import annotations

import sys
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten

#: These compute nothing.
_MOVES = {
    *("_to_copy", "clone", "copy", "_unsafe_view", "_local_scalar_dense", "empty", "empty_like"),
    *("empty_strided", "new_empty", "zeros", "zeros_like", "new_zeros"),
}


@dataclass
class Work:
    ops: set[str] = field(default_factory=set)
    #: Something other than PyTorch's ops has written to a tensor.
    has_own_code: bool = False


class _Watch(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, inputs: list[Any]) -> None:
        super().__init__()
        self.work = Work()
        #: Each storage that has been seen, and a copy of it as PyTorch left it, by its address.
        self._storages: dict[int, tuple[Any, Any]] = {}
        self._remember(inputs)

    def __torch_dispatch__(self, op: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        operands = _tensors((args, kwargs))
        self.verify(operands)
        result = op(*args, **(kwargs or {}))
        name = op.overloadpacket.__name__.removesuffix("_")
        if not op.is_view and name not in _MOVES:
            self.work.ops.add(f"{op.namespace}::{name}")
        self._remember(operands + _tensors(result))
        return result

    def verify(self, tensors: list[Any]) -> None:
        for tensor in tensors:
            known = self._storages.get(tensor.untyped_storage().data_ptr())
            if known and not torch.equal(*known):
                self.work.has_own_code = True

    def knows(self, tensor: Any) -> bool:
        return tensor.untyped_storage().data_ptr() in self._storages

    def _remember(self, tensors: list[Any]) -> None:
        for tensor in tensors:
            storage = tensor.untyped_storage()
            whole = torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(storage)
            self._storages[storage.data_ptr()] = (whole, whole.clone())


def _tensors(value: Any) -> list[Any]:
    return [leaf for leaf in tree_flatten(value)[0] if isinstance(leaf, torch.Tensor)]


def watch(model: Any, inputs: list[Any]) -> Work:
    dynamo = sys.modules.get("torch._dynamo")
    if dynamo and dynamo.utils.counters["frames"]["total"]:
        # Compiled code is the compiler's own, and would run eagerly under a mode.
        return Work(has_own_code=True)
    watcher = _Watch(_tensors(inputs))
    with watcher:
        outputs = _tensors(model(*inputs))
    watcher.verify(outputs)
    watcher.work.has_own_code |= not all(map(watcher.knows, outputs))
    return watcher.work


def is_delegated(solution: Work, reference: Work) -> bool:
    return not solution.has_own_code and solution.ops <= reference.ops
