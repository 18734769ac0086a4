"""The parameters and buffers of PyTorch's modules, as inputs that can be given other values."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch

from .example import Example, Names

#: `torch.compile` puts this into the names of the module that it wraps.
_WRAPPER = "_orig_mod."


@dataclass
class Held:
    name: str
    tensor: Any
    is_buffer: bool


Test = Callable[[Held, Held], bool]


def is_packed(tensor: Any) -> bool:
    return str(getattr(tensor, "dtype", "")) == "torch.float4_e2m1fn_x2"


def _packing_axis(tensor: Any) -> int:
    if tensor.is_contiguous():
        return int(tensor.dim() - 1)
    adjacent = [axis for axis in range(tensor.dim()) if tensor.stride(axis) == 1]
    return max(adjacent, key=lambda axis: (tensor.size(axis) > 1, axis), default=tensor.dim() - 1)


def unpacked(tensor: Any) -> Any:
    """Give the float32 values of a tensor that has two float4 elements in each byte."""
    axis = _packing_axis(tensor)
    pairs = tensor.view(torch.uint8).long()
    codes = torch.stack([pairs & 15, pairs >> 4], axis + 1).flatten(axis, axis + 1)
    sizes = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6], dtype=torch.float32, device=tensor.device)
    return torch.cat([sizes, -sizes])[codes]


def example_of(tensor: Any) -> Example:
    if is_packed(tensor):
        strides = [2 * stride for stride in tensor.stride()]
        strides[_packing_axis(tensor)] = 1
        values = unpacked(tensor).cpu().numpy()
        return Example("float4_e2m1fn", values, strides, 2 * tensor.storage_offset())
    dtype = str(tensor.dtype).removeprefix("torch.")
    values = tensor.detach().cpu().resolve_neg()
    if dtype.startswith(("bfloat", "float8")):
        values = values.float()
    return Example(dtype, values.numpy(), list(tensor.stride()), tensor.storage_offset())


def bits(tensor: Any) -> Any:
    """Return the bytes of the elements, in row-major order."""
    dense = tensor.detach().resolve_neg().clone(memory_format=torch.contiguous_format)
    return dense.view(-1).view(torch.uint8)


def have_same_bits(first: Any, second: Any) -> bool:
    return first.shape == second.shape and bool(torch.equal(bits(first), bits(second)))


def state(modules: Sequence[Any]) -> list[Held]:
    """List each parameter and buffer once."""
    names = Names()
    found: dict[int, Held] = {}
    for module in modules:
        kinds = ((False, module.named_parameters()), (True, module.named_buffers()))
        for is_buffer, named in kinds:
            for name, tensor in named:
                if id(tensor) not in found:
                    held = Held(names.take(name.replace(_WRAPPER, "")), tensor, is_buffer)
                    found[id(tensor)] = held
    return list(found.values())


def match(
    wanted: Sequence[Held], offered: Sequence[Held], tests: Sequence[Test]
) -> dict[str, Held]:
    """Find a partner of the same shape for each wanted tensor, by one test after another."""
    matched: dict[str, Held] = {}
    left = list(offered)
    for test in tests:
        for held in wanted:
            if held.name in matched:
                continue
            for index, other in enumerate(left):
                if _is_compatible(held.tensor, other.tensor) and test(held, other):
                    matched[held.name] = left.pop(index)
                    break
    return matched


def _is_compatible(first: Any, second: Any) -> bool:
    is_of_one_kind = first.is_floating_point() == second.is_floating_point()
    return bool(first.shape == second.shape and is_of_one_kind)


def is_same(first: Held, second: Held) -> bool:
    return first.tensor is second.tensor


def is_namesake(first: Held, second: Held) -> bool:
    return first.name == second.name


def is_equal(first: Held, second: Held) -> bool:
    return first.is_buffer == second.is_buffer and are_alike(first.tensor, second.tensor)


def are_alike(first: Any, second: Any) -> bool:
    """Say whether two tensors have the same values in the narrower of their dtypes."""
    if first is second:
        return True
    narrow, wide = sorted([first, second], key=lambda tensor: tensor.element_size())
    return have_same_bits(narrow, wide.detach().to(narrow))


class Substitution:
    """Puts other tensors in the place of those that some modules hold now."""

    def __init__(self, modules: Sequence[Any]) -> None:
        self._places = [
            (table, key, tensor)
            for table in _tables(modules)
            for key, tensor in table.items()
            if tensor is not None
        ]

    @contextmanager
    def of(self, given: Mapping[int, Any]) -> Iterator[None]:
        """Substitute by the `id` of each original. One that nothing is given for gets a copy."""
        found = [table[key] for table, key, _ in self._places]
        stand_ins = dict(given)
        try:
            for table, key, tensor in self._places:
                if id(tensor) not in stand_ins:
                    copy = tensor.detach().clone()
                    stand_ins[id(tensor)] = copy.requires_grad_(tensor.requires_grad)
                table[key] = stand_ins[id(tensor)]
            yield
        finally:
            for (table, key, _), tensor in zip(self._places, found):
                table[key] = tensor

    def take_over_assignments(self, given: Mapping[int, Any]) -> None:
        """Update the given tensor wherever a module has assigned a new one in its place."""
        for table, key, tensor in self._places:
            stand_in = given.get(id(tensor))
            assigned = table[key]
            if stand_in is not None and assigned is not None and assigned is not stand_in:
                # The graph may have saved the old values, which a new version would disown.
                stand_in.data.copy_(assigned.detach())


def _tables(modules: Sequence[Any]) -> Iterator[Any]:
    parts = {id(part): part for module in modules for part in module.modules()}
    for part in parts.values():
        yield part._parameters  # noqa: SLF001
        yield part._buffers  # noqa: SLF001
