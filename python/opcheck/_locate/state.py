"""What a module keeps from one call to the next: its buffers and its plain attributes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch

from . import trees

#: A module's whole call, hooks included, goes through this attribute if it is set.
CALL = "_compiled_call_impl"
_OWN = {*vars(torch.nn.Module()), CALL}
_KINDS = (torch.Tensor, int, float, list, tuple, dict, type(None))


def clean(name: str) -> str:
    """Take out of a name what `torch.compile` has put in."""
    return ".".join(part for part in name.split(".") if part != "_orig_mod")


class State:
    def __init__(self, module: Any) -> None:
        self._parts = [(clean(name), part) for name, part in module.named_modules()]

    def places(self) -> dict[str, tuple[dict[str, Any], str]]:
        """Give the table and the key of each value, by its name within the module."""
        found = {}
        for prefix, part in self._parts:
            for table in (part._buffers, vars(part)):  # noqa: SLF001
                for key, value in table.items():
                    if key not in _OWN and isinstance(value, _KINDS) and not _has_weights(value):
                        found[f"{prefix}.{key}" if prefix else key] = (table, key)
        return found

    def buffer_names(self) -> set[str]:
        tables = {id(part._buffers) for _, part in self._parts}  # noqa: SLF001
        return {name for name, (table, _) in self.places().items() if id(table) in tables}

    def read(self) -> dict[str, Any]:
        return {name: table[key] for name, (table, key) in self.places().items()}

    def write(self, values: Mapping[str, Any]) -> None:
        for name, (table, key) in self.places().items():
            if name in values:
                table[key] = values[name]

    @contextmanager
    def preserved(self) -> Iterator[None]:
        """Put every attribute, buffer and parameter back, though not their elements."""
        tables = [vars(part) for _, part in self._parts]
        tables += [table[key] for table in tables for key in ("_buffers", "_parameters")]
        # Those of a scripted module are no dicts, and stay as they are.
        found = [(table, dict(table)) for table in tables if isinstance(table, dict)]
        try:
            yield
        finally:
            for table, items in found:
                table.clear()
                table.update(items)

    @contextmanager
    def on_copies(self) -> Iterator[None]:
        """Have the module work on copies of its state."""
        with self.preserved():
            self.write(copied(self.read()))
            yield


def _has_weights(value: Any) -> bool:
    """A recurrent layer lists its own parameters."""
    kinds = (torch.nn.Parameter, torch.nn.Module)
    return any(isinstance(leaf, kinds) for leaf in trees.leaves(value).values())


def copied(value: Any, convert: Callable[[Any], Any] = lambda tensor: tensor) -> Any:
    """Copy containers and tensors. A tensor that occurs twice is copied once."""
    copies: dict[int, Any] = {}

    def copy(_path: Any, leaf: Any) -> Any:
        if not isinstance(leaf, torch.Tensor):
            return leaf
        if id(leaf) not in copies:
            twin = convert(leaf.detach()).clone()
            # A leaf of the graph could not be changed in place.
            copies[id(leaf)] = twin.requires_grad_().clone() if leaf.requires_grad else twin
            vars(copies[id(leaf)]).update(vars(leaf))
        return copies[id(leaf)]

    return trees.rebuilt(value, copy)


def modules_by_name(model: Any) -> dict[str, Any]:
    """Under a name that is given twice, a compiled module gives way to the one that it wraps."""
    return {clean(name): part for name, part in model.named_modules(remove_duplicate=False)}
