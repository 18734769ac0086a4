"""The reference's modules, weights and state that stand for the model's."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from opcheck_worker import torch_modules

from . import trees
from .recording import Call
from .snapshots import Point, Snapshots
from .state import State, modules_by_name


@dataclass(eq=False)
class Weight:
    """A parameter of the reference."""

    name: str
    own: Any
    #: The model's parameter for it, if there is one.
    partner: Any
    #: The dtype that the model holds it in.
    dtype: Any


class Counterparts:
    def __init__(self, reference: Any, root: Call, snapshots: Snapshots) -> None:
        self.modules = modules_by_name(reference)
        self.snapshots = snapshots
        held = [*reference.parameters(), *reference.buffers()]
        self.device = held[0].device if held else torch.device("cpu")
        #: The model's state as the run began, by whole names.
        self._initial: dict[str, Any] = root.before["state"]
        self._alike: dict[tuple[int, int], bool] = {}

    def weights(self, call: Call) -> list[Weight]:
        own = _parameters(self.modules[call.name])
        offered = _parameters(call.module)
        tests = [torch_modules.is_namesake, torch_modules.is_equal]
        matched = torch_modules.match(own, offered, tests)
        floating = [held.tensor for held in offered if _is_arithmetic(held.tensor.dtype)]
        usual = max(floating, key=lambda tensor: tensor.numel()).dtype if floating else None
        weights = []
        for held in own:
            partner = matched[held.name].tensor if held.name in matched else None
            dtype = usual if partner is None else partner.dtype
            if dtype is None or not _is_arithmetic(held.tensor.dtype):
                dtype = held.tensor.dtype
            weights.append(Weight(held.name, held.tensor, partner, dtype))
        return weights

    def is_alike(self, weight: Weight) -> bool:
        """Say whether the model's has the same values, in the narrower of the two dtypes."""
        if weight.partner is None:
            return False
        key = (id(weight.own), id(weight.partner))
        if key not in self._alike:
            self._alike[key] = torch_modules.are_alike(weight.own, weight.partner)
        return self._alike[key]

    def values(self, weight: Weight) -> Any:
        """Give the reference's values, rounded as the model's are."""
        source = weight.partner if self.is_alike(weight) else weight.own
        return source.detach().to(self.device, weight.dtype)

    def state(self, call: Call) -> tuple[dict[str, Any], dict[Point, str]]:
        """Give the reference's state for a call. What the run has changed comes from the model.

        Return also the name of each tensor that has other values in the model.
        """
        state = {}
        differing: dict[Point, str] = {}
        for name, own in State(self.modules[call.name]).read().items():
            current = call.before["state"].get(name)
            initial = self._initial.get(f"{call.name}.{name}" if call.name else name)
            has_changed = name in call.before["state"] and not _are_equal(current, initial)
            if has_changed or (isinstance(own, torch.Tensor) and self._is_like(own, current)):
                state[name] = current
            else:
                state[name] = trees.rebuilt(own, partial(self._own, like=current))
                if isinstance(own, torch.Tensor) and isinstance(current, Point):
                    differing[state[name]] = name
        return state, differing

    def _is_like(self, own: Any, current: Any) -> bool:
        if not isinstance(current, Point) or current.snapshot is None:
            return False
        own = torch.view_as_real(own.resolve_conj()) if own.is_complex() else own
        recorded = current.snapshot.load()
        is_of_one_kind = own.is_floating_point() == recorded.is_floating_point()
        return is_of_one_kind and torch_modules.are_alike(own.cpu(), recorded)

    def _own(self, _path: Any, leaf: Any, like: Any) -> Any:
        if not isinstance(leaf, torch.Tensor):
            return leaf
        snapshot = like.snapshot if isinstance(like, Point) else None
        if snapshot and _is_arithmetic(leaf.dtype) and _is_arithmetic(snapshot.dtype):
            leaf = leaf.to(snapshot.dtype)
        return Point(snapshot=self.snapshots.take(leaf), device=leaf.device)


def _parameters(module: Any) -> list[torch_modules.Held]:
    return [held for held in torch_modules.state([module]) if not held.is_buffer]


def _is_arithmetic(dtype: Any) -> bool:
    return bool(dtype.is_floating_point and dtype.itemsize > 1)


def _are_equal(first: Any, second: Any) -> bool:
    """Compare two recorded values."""
    of_first, of_second = trees.leaves(first), trees.leaves(second)
    if of_first.keys() != of_second.keys():
        return False
    return all(_is_equal_leaf(leaf, of_second[path]) for path, leaf in of_first.items())


def _is_equal_leaf(first: Any, second: Any) -> bool:
    if isinstance(first, Point) and isinstance(second, Point) and first.snapshot:
        return first.snapshot.equals(second.snapshot)
    return trees.is_same(first, second)
