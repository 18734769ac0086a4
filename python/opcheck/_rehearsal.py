"""Runs the reference once on copies of the example, to learn what a spec would have to state."""

from __future__ import annotations

import enum
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, field
from typing import Any

from opcheck_worker.errors import summary

from ._call import Call
from ._result import Unchecked

#: Results of these types carry no numbers.
_LABELS = (str, bytes, enum.Enum)


@dataclass
class Output:
    dtype: str
    takes_upstream: bool


@dataclass
class Rehearsal:
    outputs: dict[str, Output] = field(default_factory=dict)
    #: The inputs that the reference changes.
    changed: list[str] = field(default_factory=list)
    #: The results that are neither arrays nor numbers, each with the name of its type.
    opaque: dict[str, str] = field(default_factory=dict)
    #: The shapes of the tensors that require a gradient, and that are no inputs.
    held: list[list[int]] = field(default_factory=list)
    #: The tensors that are no inputs, and that the reference writes or replaces in its arguments.
    unseen: list[str] = field(default_factory=list)
    #: The tensors that it holds itself, and replaces with other values.
    replaced: list[str] = field(default_factory=list)


def copies(call: Call, wrt: list[str], *, wide: bool) -> list[Any]:
    """Copy each input. With `wide`, PyTorch's floating ones become float64."""
    by_name: dict[str, Any] = {}
    for given in call.inputs:
        if given.same_as:
            by_name[given.name] = by_name[given.same_as]
            continue
        array = call.library.unpacked(given.array)
        if wide and array.is_floating_point():
            array = array.detach().double()
        by_name[given.name] = call.library.copy(array, differentiate=given.name in wrt)
    return list(by_name.values())


def rehearse(call: Call, wrt: list[str]) -> Rehearsal:
    __tracebackhide__ = True
    try:
        return _rehearse(call, wrt, wide=False)
    except Exception as error:
        failure = Unchecked(f"the reference failed: {summary(error)}")
        if call.library.framework != "torch":
            raise failure from error
        try:
            # It may lack the example's dtype, and yet do for a reference.
            return _rehearse(call, wrt, wide=True)
        except Exception:  # noqa: BLE001
            raise failure from error


def _rehearse(call: Call, wrt: list[str], *, wide: bool) -> Rehearsal:
    __tracebackhide__ = True
    library = call.library
    rehearsal = Rehearsal()
    with _grad_mode(call, wrt), call.reference.preserved():
        tensors = copies(call, wrt, wide=wide)
        own_leaves = _leaves_behind(call, tensors)
        in_arguments = call.watch_arguments()
        own = call.reference.watch()
        try:
            with ExitStack() as substitutions:
                results = call.reference.results(substitutions, tensors)
        finally:
            rehearsal.unseen = in_arguments.undo_writes() + own.undo_writes()
            rehearsal.unseen += in_arguments.undo_assignments(with_new=True)
            rehearsal.replaced = own.undo_assignments(with_new=False)
    for name, leaf in results.items():
        tensor = call.reference.as_tensor(leaf)
        if tensor is not None:
            dtype = call.kernel.float_dtype if type(leaf) is float else library.dtype_name(tensor)
            rehearsal.outputs[name] = Output(dtype, library.takes_upstream(leaf))
        elif not isinstance(leaf, _LABELS):
            rehearsal.opaque[name] = type(leaf).__name__
    for given, tensor in zip(call.inputs, tensors):
        original = library.unpacked(given.array)
        original = original.to(tensor.dtype) if wide else original
        if not given.same_as and library.has_changed(tensor, original):
            rehearsal.changed.append(given.name)
    differentiable = [leaf for leaf in results.values() if library.takes_upstream(leaf)]
    for leaf in _leaves_behind(call, differentiable):
        if not any(leaf is known for known in own_leaves):
            rehearsal.held.append(list(leaf.shape))
    return rehearsal


def _grad_mode(call: Call, wrt: list[str]) -> Any:
    if call.library.framework != "torch" or not wrt:
        return nullcontext()
    import torch

    return torch.enable_grad()


def _leaves_behind(call: Call, tensors: list[Any]) -> list[Any]:
    if call.library.framework != "torch":
        return []
    from ._torch import leaves_behind

    return leaves_behind(tensors)
