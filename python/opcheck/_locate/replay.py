"""Runs the reference's module for one call, with the model's own results for its children.

What is left is the module's own work. Its sources are its arguments and its children's results.
Its results are what it returns, what it changes, and the arguments that it gives its children.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol

import torch

from .._call import output_name, positional_names
from .._nested import Path
from . import trees
from .counterparts import Counterparts, Weight
from .recording import Call
from .snapshots import Point
from .state import CALL, State


class UnlikeError(Exception):
    """The reference does not make these calls as the model does."""

    def __init__(self, calls: list[Call]) -> None:
        super().__init__(f"the reference calls `{calls[0].name}` in another way")
        self.calls = calls


class Feed(Protocol):
    """Gives one pass its tensors, and takes its results."""

    def source(self, point: Point, name: str) -> Any:
        """Give the tensor for a point."""

    def weight(self, weight: Weight) -> Any:
        """Give the tensor for a parameter."""

    def overwrite(self, live: Any, point: Point, name: str) -> Any:
        """Put a source's values into a tensor, and return what then holds them."""

    def is_written(self, live: Any, point: Point) -> bool:
        """Say whether the tensor for a point has been changed."""

    def result(self, name: str, live: Any, recorded: Any, *, is_update: bool) -> None:
        """Take one result of the reference's, and the model's own for it."""


@dataclass
class Piece:
    """A call, and the calls within it whose results are given."""

    call: Call
    given: list[Call]
    #: The other calls within it, whose work counts as its own.
    absorbed: list[Call]
    counterparts: Counterparts
    #: The arguments that the reference's module writes, for each call that has been rehearsed.
    writes: Mapping[Call, set[Path]]
    #: Whether a child also overwrites the arguments that only the model's overwrites.
    keeps_overwrites: bool = False
    weights: list[Weight] = field(init=False)
    state: dict[str, Any] = field(init=False)
    differing_state: dict[Point, str] = field(init=False)

    def __post_init__(self) -> None:
        self.weights = self.counterparts.weights(self.call)
        self.state, self.differing_state = self.counterparts.state(self.call)


@dataclass
class Seen:
    """What a pass shows besides its results."""

    #: The arguments that the reference has written.
    writes: set[Path] = field(default_factory=set)
    #: The outputs that the model does not give.
    missing: list[str] = field(default_factory=list)
    #: The state that the reference has changed, and that the model does not keep in that way.
    private: list[str] = field(default_factory=list)


class Replay:
    """One pass."""

    def __init__(self, piece: Piece, feed: Feed) -> None:
        self._piece = piece
        self._feed = feed
        self._module = piece.counterparts.modules[piece.call.name]
        self._live: dict[Point, Any] = {}
        self._pending: dict[int, list[Call]] = defaultdict(list)
        for child in sorted(piece.given, key=lambda child: child.order):
            self._pending[id(piece.counterparts.modules[child.name])].append(child)
        self._seen = Seen()

    def run(self) -> Seen:
        call = self._piece.call
        state = State(self._module)
        recorded = _named(self._module, call.before) | {"self": self._piece.state}
        scene = trees.rebuilt(recorded, self._thaw)
        given = trees.leaves(scene)
        names = list(scene)[: len(call.before["args"])]
        args = [scene[name] for name in names]
        kwargs = {name: scene[name] for name in call.before["kwargs"]}
        with state.preserved(), self._substituted(), self._modes():
            state.write(scene["self"])
            result = self._module._call_impl(*args, **kwargs)  # noqa: SLF001
            scene["self"] = state.read()
        if unmade := [child for calls in self._pending.values() for child in calls]:
            raise UnlikeError(self._namesakes(unmade))
        self._take_outputs(result)
        self._take_updates(scene, given, trees.leaves(recorded), result)
        return self._seen

    def _thaw(self, path: Path, leaf: Any, prefix: str = "") -> Any:
        if not isinstance(leaf, Point):
            return leaf
        if leaf not in self._live:
            self._live[leaf] = self._feed.source(leaf, prefix + _label(path))
        return self._live[leaf]

    @contextmanager
    def _substituted(self) -> Iterator[None]:
        piece = self._piece
        stand_ins = {id(weight.own): self._feed.weight(weight) for weight in piece.weights}
        for part in self._module.modules():
            table = part._parameters  # noqa: SLF001
            for key, own in list(table.items()):
                table[key] = stand_ins.get(id(own), own)
                if isinstance(part, torch.nn.RNNBase) and own is not None:
                    # It compares its weights' dtype with its input's before it calls any op.
                    table[key] = table[key].to(torch.float64)
        with ExitStack() as stack:
            for name in {child.name for child in piece.given}:
                module = piece.counterparts.modules[name]
                stack.callback(vars(module).__setitem__, CALL, vars(module).get(CALL))
                vars(module)[CALL] = partial(self._stand_in, module)
            yield

    @contextmanager
    def _modes(self) -> Iterator[None]:
        call = self._piece.call
        device = self._piece.counterparts.device.type
        is_on = call.autocast is not None
        autocast = torch.autocast(device, call.autocast, enabled=is_on, cache_enabled=False)
        with torch.set_grad_enabled(call.has_gradients), autocast:
            yield

    def _namesakes(self, calls: list[Call]) -> list[Call]:
        """If the two make a different number of calls to a module, none can be paired."""
        names = {call.name for call in calls}
        return [child for child in self._piece.given if child.name in names]

    def _stand_in(self, module: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Take a child's arguments as results, and do what the model's child did."""
        if not self._pending[id(module)]:
            modules = self._piece.counterparts.modules
            raise UnlikeError([call for call in self._piece.given if modules[call.name] is module])
        child = self._pending[id(module)].pop(0)
        own_name = self._piece.call.name
        label = child.name.removeprefix(f"{own_name}.")
        state = State(module)
        scene = _named(module, {"args": args, "kwargs": kwargs})
        before = _named(module, child.before)
        self._take_arguments(child, label, scene, before)

        scene["self"] = state.read()
        before["self"] = child.before["state"]
        after = _named(module, child.after) | {"self": child.after["state"]}
        thaw = partial(self._thaw, prefix=f"{label}.")
        self._overwrite(child, label, trees.leaves(scene), trees.leaves(after))
        trees.updated(scene, before, after, thaw)
        state.write(scene["self"])
        containers = trees.mutable_containers(scene)
        paths = {path: _renamed(module, child, own) for path, own in child.returned.items()}
        kept = {path: containers[own] for path, own in paths.items() if own in containers}
        result = trees.rebuilt(
            child.result, lambda path, x: thaw((output_name(path),), x), (), kept
        )
        for point in trees.leaves([child.result, after]).values():
            if isinstance(point, Point):
                self._live.pop(point, None)
        return result

    def _take_arguments(self, child: Call, label: str, scene: Any, recorded: Any) -> None:
        live, wanted = (_significant(trees.leaves(value)) for value in (scene, recorded))
        if live.keys() != wanted.keys() or not all(_fits(live[p], wanted[p]) for p in live):
            raise UnlikeError([child])
        taken = set()
        for path, point in wanted.items():
            if isinstance(point, Point) and point not in taken:
                taken.add(point)
                self._feed.result(f"to {label} {_label(path)}", live[path], point, is_update=False)

    def _overwrite(
        self, child: Call, label: str, live: dict[Path, Any], after: dict[Path, Any]
    ) -> None:
        """Change a child's arguments in place, where the reference's child would."""
        of_reference = self._piece.writes.get(child)
        for path, point in after.items():
            tensor = live.get(path)
            if not isinstance(point, Point) or not isinstance(tensor, torch.Tensor):
                continue
            is_shared = path[0] == "self" or of_reference is None or path in of_reference
            source = point if point.overwrites else None
            if source is None and of_reference and path in of_reference:
                source = child.result if isinstance(child.result, Point) else None
            is_due = is_shared or self._piece.keeps_overwrites
            if source and source not in self._live and is_due and _fits(tensor, source):
                self._live[source] = self._feed.overwrite(tensor, source, f"{label}.{_label(path)}")

    def _take_outputs(self, result: Any) -> None:
        live = _numbers(trees.leaves(result))
        recorded = _numbers(trees.leaves(self._piece.call.result))
        if not live.keys() & recorded.keys() and len(live) == len(recorded):
            recorded = dict(zip(live, recorded.values()))
        taken = set()
        for path, leaf in live.items():
            if path not in recorded:
                self._seen.missing.append(output_name(path))
            elif (id(leaf), id(recorded[path])) not in taken:
                taken.add((id(leaf), id(recorded[path])))
                self._feed.result(output_name(path), leaf, recorded[path], is_update=False)

    def _take_updates(
        self, scene: Any, given: dict[Path, Any], before: dict[Path, Any], result: Any
    ) -> None:
        call = self._piece.call
        of_model = trees.leaves(_named(self._module, call.before) | {"self": call.before["state"]})
        after = trees.leaves(_named(self._module, call.after) | {"self": call.after["state"]})
        returned = {id(leaf) for leaf in trees.leaves(result).values()}
        buffers = State(self._module).buffer_names()
        taken = {leaf for leaf in trees.leaves(call.result).values() if isinstance(leaf, Point)}
        for path, leaf in _numbers(trees.leaves(scene)).items():
            is_written = isinstance(before.get(path), Point) and leaf is given[path]
            is_written = is_written and self._feed.is_written(leaf, before[path])
            is_new = is_written or not trees.is_same(leaf, given.get(path))
            recorded = after.get(path)
            model_changes = not trees.is_same(recorded, of_model.get(path))
            is_state = path[0] == "self"
            if is_written and not is_state:
                self._seen.writes.add(path)
            if is_state and is_new and not model_changes and path[1] not in buffers:
                self._seen.private.append(path[1])
            elif recorded is None or (isinstance(recorded, Point) and recorded in taken):
                continue
            elif is_new:
                if model_changes or id(leaf) not in returned:
                    self._take_update(path, leaf, recorded, taken)
            elif model_changes and len(path) > 1 and _fits_kind(leaf, recorded):
                self._take_update(path, leaf, recorded, taken)

    def _take_update(self, path: Path, leaf: Any, recorded: Any, taken: set[Point]) -> None:
        if isinstance(recorded, Point):
            taken.add(recorded)
        self._feed.result(f"new {_label(path)}", leaf, recorded, is_update=True)


def _named(module: Any, scene: Mapping[str, Any]) -> dict[str, Any]:
    """Give each argument the name of its parameter."""
    count = len(scene["args"])
    names = positional_names(module, count) or [f"arg{index}" for index in range(count)]
    names = [f"{name}_" if name in scene["kwargs"] else name for name in names]
    return {**dict(zip(names, scene["args"])), **scene["kwargs"]}


def _renamed(module: Any, child: Call, path: Path) -> Path:
    """Turn a path within a recorded scene into one among named arguments."""
    if len(path) < 2 or path[0] == "state":
        return ("self", *path[1:])
    name = list(_named(module, child.before))[path[1]] if path[0] == "args" else path[1]
    return (name, *path[2:])


def _label(path: Path) -> str:
    return ".".join(str(part) for part in path if part != "self")


def _significant(leaves: dict[Path, Any]) -> dict[Path, Any]:
    kinds = (torch.Tensor, Point, int, float, str)
    return {path: leaf for path, leaf in leaves.items() if isinstance(leaf, kinds)}


def _numbers(leaves: dict[Path, Any]) -> dict[Path, Any]:
    return {path: leaf for path, leaf in _significant(leaves).items() if not isinstance(leaf, str)}


def _fits(live: Any, recorded: Any) -> bool:
    """Say whether a child could have been given either."""
    if isinstance(live, torch.Tensor) or isinstance(recorded, Point):
        return _fits_kind(live, recorded)
    if isinstance(live, float) and isinstance(recorded, float):
        return math.isclose(live, recorded, rel_tol=1e-12)
    return bool(live == recorded)


def _fits_kind(live: Any, recorded: Any) -> bool:
    if not isinstance(live, torch.Tensor) or not isinstance(recorded, Point):
        return isinstance(live, (int, float)) and isinstance(recorded, (int, float))
    snapshot = recorded.snapshot
    if snapshot is None:
        return False
    shape = [*live.shape, 2] if live.is_complex() else list(live.shape)
    is_inexact = live.is_floating_point() or live.is_complex()
    return bool(shape == snapshot.shape and is_inexact == snapshot.dtype.is_floating_point)
