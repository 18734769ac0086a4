"""Finds the modules that a callable holds, and pairs their tensors with those of another."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from opcheck_worker.torch_modules import Substitution


@dataclass
class Pair:
    """A parameter or buffer of the reference, and the kernel's own for it."""

    name: str
    of_kernel: Any
    of_reference: Any
    is_buffer: bool
    kernels_name: str


def modules(function: Callable[..., Any], arguments: Iterable[Any]) -> list[Any]:
    """List the modules that it is, is bound to, names, or is given."""
    torch = sys.modules.get("torch")
    if torch is None:
        return []
    found = [*named_by(function, torch.nn.Module).values(), *arguments]
    by_id = {id(value): value for value in found if isinstance(value, torch.nn.Module)}
    return list(by_id.values())


def named_by(function: Any, module_class: type | tuple[()] = ()) -> dict[str, Any]:
    """Find the values that a callable's own code names, with their attributes that it names."""
    if isinstance(function, module_class):
        return {"self": function}
    if isinstance(function, functools.partial):
        given = {f"args[{index}]": value for index, value in enumerate(function.args)}
        return named_by(function.func, module_class) | given | function.keywords
    named = {"self": function.__self__} if inspect.ismethod(function) else {}
    function = getattr(function, "__func__", function)
    if not inspect.isfunction(function):
        return named or {"self": function}
    code = function.__code__
    named |= {f"default{index}": value for index, value in enumerate(function.__defaults__ or ())}
    for name, cell in zip(code.co_freevars, function.__closure__ or ()):
        # A cell may be empty.
        with suppress(ValueError):
            named[name] = cell.cell_contents
    named |= {name: function.__globals__.get(name) for name in code.co_names}
    for name, value in list(named.items()):
        attributes = {} if inspect.ismodule(value) else getattr(value, "__dict__", {})
        named |= {f"{name}.{key}": attributes[key] for key in code.co_names if key in attributes}
    return named


def pairs(of_kernel: list[Any], of_reference: list[Any]) -> list[Pair]:
    """Pair tensors that are one object, then those of one name, then those of equal values."""
    if not of_kernel or not of_reference:
        return []
    from opcheck_worker import torch_modules

    tests = [torch_modules.is_same, torch_modules.is_namesake, torch_modules.is_equal]
    wanted = torch_modules.state(of_reference)
    matched = torch_modules.match(wanted, torch_modules.state(of_kernel), tests)
    return [
        Pair(
            held.name,
            matched[held.name].tensor,
            held.tensor,
            held.is_buffer,
            matched[held.name].name,
        )
        for held in wanted
        if held.name in matched
    ]


def substitution(held: list[Any]) -> Substitution | None:
    if not held:
        return None
    from opcheck_worker.torch_modules import Substitution

    return Substitution(held)
