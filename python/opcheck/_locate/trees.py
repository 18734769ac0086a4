"""Walks arguments and results. Unlike a check, it looks into objects too, such as caches."""

from __future__ import annotations

import enum
import inspect
import sys
from collections.abc import Callable, Mapping, MutableMapping
from typing import Any

from .. import _nested
from .._nested import Path
from .snapshots import Point

#: An object that lies deeper is taken as it is.
_DEEPEST = 10
_LIBRARIES = {"builtins", "torch", "numpy", "logging", *getattr(sys, "stdlib_module_names", ())}
_PLAIN = {type(None), bool, int, float, str, Point}

Replace = Callable[[Path, Any], Any]


def children(value: Any, path: Path = ()) -> dict[Any, Any] | None:
    if type(value) in _PLAIN or len(path) > _DEEPEST:
        return None
    if (items := _nested.children(value)) is not None:
        return dict(items)
    is_foreign = type(value).__module__.partition(".")[0] in _LIBRARIES
    is_code = callable(value) or inspect.ismodule(value) or isinstance(value, enum.Enum)
    if is_foreign or is_code or hasattr(value, "__dlpack__") or not hasattr(value, "__dict__"):
        return None
    return dict(vars(value))


def leaves(value: Any, path: Path = ()) -> dict[Path, Any]:
    items = children(value, path)
    if items is None:
        return {path: value}
    found: dict[Path, Any] = {}
    for key, child in items.items():
        found |= leaves(child, (*path, key))
    return found


def mutable_containers(value: Any, path: Path = ()) -> dict[Path, Any]:
    items = children(value, path)
    found = {path: value} if items is not None and _is_mutable(value) else {}
    for key, child in (items or {}).items():
        found |= mutable_containers(child, (*path, key))
    return found


def rebuilt(
    value: Any, replace: Replace, path: Path = (), kept: Mapping[Path, Any] | None = None
) -> Any:
    """Copy the containers, with what `replace` gives for each leaf, or `kept` for any path."""
    if kept and path in kept:
        return kept[path]
    items = children(value, path)
    if items is None:
        return replace(path, value)
    new = {key: rebuilt(child, replace, (*path, key), kept) for key, child in items.items()}
    return _nested.copy_with(value, new)


def replaced(value: Any, replace: Callable[[Any], Any], path: Path = ()) -> Any:
    """Replace each leaf. Only a container that cannot be changed is copied."""
    items = children(value, path)
    if items is None:
        return replace(value)
    new = {key: replaced(child, replace, (*path, key)) for key, child in items.items()}
    return _with_children(value, items, new)


def updated(live: Any, before: Any, after: Any, thaw: Replace, path: Path = ()) -> Any:
    """Do to `live` what turned `before` into `after`. `thaw` gives each leaf that has changed."""
    of_live, of_before, of_after = (children(value, path) for value in (live, before, after))
    if of_live is None or of_before is None or of_after is None:
        return live if is_same(before, after) else rebuilt(after, thaw, path)
    new = {key: child for key, child in of_live.items() if key in of_after or key not in of_before}
    for key, child in of_after.items():
        if key in of_live and key in of_before:
            new[key] = updated(of_live[key], of_before[key], child, thaw, (*path, key))
        elif key not in of_before:
            new[key] = rebuilt(child, thaw, (*path, key))
    return _with_children(live, of_live, new)


def is_same(first: Any, second: Any) -> bool:
    """Compare two leaves. Of all but numbers and text, only one object is the same."""
    return first is second or (isinstance(first, (int, float, str)) and first == second)


def _is_mutable(value: Any) -> bool:
    return isinstance(value, MutableMapping) or not isinstance(value, (tuple, Mapping))


def _with_children(value: Any, old: dict[Any, Any], new: dict[Any, Any]) -> Any:
    changed = {key: child for key, child in new.items() if key not in old or old[key] is not child}
    removed = old.keys() - new.keys()
    if not changed and not removed:
        return value
    if not _is_mutable(value):
        return _nested.copy_with(value, new)
    if isinstance(value, list):
        value[:] = new.values()
        return value
    for key in removed:
        del (value if isinstance(value, MutableMapping) else vars(value))[key]
    for key, child in changed.items():
        _nested.assign(value, key, child)
    return value
