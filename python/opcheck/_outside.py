"""Watches the tensors that a reference can reach, and that are no inputs of the check."""

from __future__ import annotations

import inspect
from collections import deque
from collections.abc import Iterable
from typing import Any

from ._library import Library

#: How many attributes and items deep the search goes, and how many objects it looks at.
_DEPTH = 4
_MOST_OBJECTS = 5000
#: A module's parameters and buffers are substituted in a call, and so are out of harm's way.
_SUBSTITUTED = ("_parameters", "_buffers")


class Outside:
    def __init__(self, library: Library, roots: dict[str, Any], substituted: Iterable[Any]) -> None:
        self._library = library
        self._substituted = {id(part) for module in substituted for part in module.modules()}
        #: Each array with its name and a copy, and each dict or list likewise.
        self._arrays: list[tuple[str, Any, Any]] = []
        self._tables: list[tuple[str, Any, dict[Any, Any]]] = []
        pending = deque((name, value, 0) for name, value in roots.items())
        seen: set[int] = set()
        while pending and len(seen) < _MOST_OBJECTS:
            name, value, depth = pending.popleft()
            if id(value) not in seen and depth <= _DEPTH:
                seen.add(id(value))
                pending.extend(
                    (f"{name}.{key}", item, depth + 1) for key, item in self._note(name, value)
                )

    def _note(self, name: str, value: Any) -> list[tuple[Any, Any]]:
        """Remember a value as it is now, and return what it holds."""
        if self._library.is_writable(value):
            self._arrays.append((name, value, self._library.copy(value, differentiate=False)))
            return []
        if isinstance(value, tuple):
            return list(enumerate(value))
        if inspect.ismodule(value) or inspect.isclass(value) or inspect.isroutine(value):
            return []
        table = value if isinstance(value, (dict, list)) else getattr(value, "__dict__", None)
        if not isinstance(table, (dict, list)):
            return []
        items = _items(table)
        self._tables.append((name, table, items))
        skipped = _SUBSTITUTED if id(value) in self._substituted else ()
        return [(key, item) for key, item in items.items() if key not in skipped]

    def undo_writes(self) -> list[str]:
        """Put back the elements of the arrays that have been written, and name those."""
        written = []
        for name, array, copy in self._arrays:
            if self._library.has_changed(copy, array):
                self._library.restore(array, copy)
                written.append(name)
        return written

    def undo_assignments(self, *, with_new: bool) -> list[str]:
        """Put back the arrays that have been replaced, and name those that got other values.

        With `with_new`, do so for the places that held no array before, too.
        """
        replaced = []
        for name, table, before in self._tables:
            keys = [key for key, now in _items(table).items() if self._is_new(now, before.get(key))]
            keys = [key for key in keys if with_new or self._library.holds(before.get(key))]
            if not keys:
                continue
            replaced.append(f"{name}.{keys[0]}")
            if isinstance(table, list):
                table[:] = before.values()
            else:
                table.clear()
                table.update(before)
        return replaced

    def _is_new(self, now: Any, before: Any) -> bool:
        library = self._library
        if now is before or not library.is_writable(now):
            return False
        if not library.holds(before):
            return True
        return library.has_changed(library.copy(before, differentiate=False), now)


def _items(table: Any) -> dict[Any, Any]:
    return dict(enumerate(table)) if isinstance(table, list) else dict(table)
