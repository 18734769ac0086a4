"""Takes nested arguments and results apart, and puts them together with other leaves."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from types import SimpleNamespace
from typing import Any

#: The keys, indices and attributes that lead to a leaf.
Path = tuple[Any, ...]


def children(value: Any) -> list[tuple[Any, Any]] | None:
    if isinstance(value, Mapping):
        return list(value.items())
    if isinstance(value, (tuple, list)):
        return list(enumerate(value))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value)]
    if isinstance(value, SimpleNamespace):
        return list(vars(value).items())
    return None


def leaves(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    items = children(value)
    if items is None:
        yield path, value
        return
    for key, child in items:
        yield from leaves(child, (*path, key))


def rebuilt(value: Any, replace: Callable[[Path, Any], Any], path: Path = ()) -> Any:
    """Copy the containers, with what `replace` gives for each leaf."""
    items = children(value)
    if items is None:
        return replace(path, value)
    new = {key: rebuilt(child, replace, (*path, key)) for key, child in items}
    return copy_with(value, new)


def copy_with(value: Any, new: dict[Any, Any]) -> Any:
    """Copy a container, with these children."""
    if isinstance(value, tuple):
        make = getattr(value, "_make", type(value))
        return make(list(new.values()))
    if isinstance(value, Mapping) and not isinstance(value, MutableMapping):
        return new
    twin = copy.copy(value)
    for key, child in new.items():
        assign(twin, key, child)
    return twin


def assign(container: Any, key: Any, child: Any) -> None:
    if isinstance(container, (MutableMapping, list)):
        container[key] = child
    else:
        # A dataclass may be frozen.
        object.__setattr__(container, key, child)
