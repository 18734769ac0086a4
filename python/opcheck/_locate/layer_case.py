"""A piece as a case: its inputs, its results, and the two functions that the engine calls."""

from __future__ import annotations

from collections import defaultdict
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import torch

from opcheck_worker.example import Names
from opcheck_worker.trace import widening

from . import rows, taps
from .counterparts import Weight
from .rehearsal import Rehearsal, Result, snapshot_of, widened
from .replay import Piece, Replay
from .snapshots import Point, Snapshot, dtype_name


@dataclass
class Input:
    name: str
    snapshot: Snapshot
    is_differentiated: bool = False
    #: What the model has computed for it.
    gradient: Snapshot | None = None


@dataclass
class Output:
    name: str
    snapshot: Snapshot
    is_differentiated: bool
    #: The input that holds its upstream gradient. Without one, the engine draws it.
    upstream: int | None = None


class LayerCase:
    def __init__(self, piece: Piece, rehearsal: Rehearsal) -> None:
        self.piece = piece
        self.rehearsal = rehearsal
        self._snapshots = piece.counterparts.snapshots
        self._names = Names()
        self.inputs: list[Input] = []
        #: The judged results, by their place among all.
        self.outputs: dict[int, Output] = {}
        #: The index of the input for each point and weight that has one.
        self.places: dict[Any, int] = {}
        #: The values of the large weights, and for some the rows that are an input.
        self.held: dict[Weight, Any] = {}
        self.chosen_rows: dict[Weight, Any] = {}
        self.remarks: list[str] = []
        #: Why some gradients are not judged.
        self.left_out: list[str] = []
        #: A gradient that reaches it is not finite, so that none can be judged.
        self.has_wild_upstream = False

        active = self._active_sources()
        for index, result in enumerate(rehearsal.results):
            if result.recorded is not None and (result.source is None or result.source in active):
                self._add_output(index, result)
        if self.has_wild_upstream:
            self.left_out.append("the gradient that reaches it is not finite")
            for output in self.outputs.values():
                output.is_differentiated = False
        self._has_backward = any(output.is_differentiated for output in self.outputs.values())
        for point, name in rehearsal.names.items():
            if point in active:
                self._add_source(point, name)
        self.constants = {
            point: _complex(snapshot_of(point, name).load(), point)
            for point, name in rehearsal.names.items()
            if point not in active
        }
        self._add_weights()

    def _active_sources(self) -> set[Point]:
        """Leave out the sources that are only passed on, by the reference and the model alike."""
        rehearsal = self.rehearsal
        passed_as: dict[Point, list[Result]] = defaultdict(list)
        for result in rehearsal.results:
            if result.source:
                passed_as[result.source].append(result)
        active = {point for point in rehearsal.names if point in rehearsal.used}
        active |= {point for point in rehearsal.names if not _is_passed_on(point, passed_as[point])}
        # A tensor that is written in place has to be there both before and after.
        pairs = list(rehearsal.overwritten.items())
        for new, old in [*pairs, *reversed(pairs), *pairs]:
            if old is None or new in active or old in active:
                active |= {new, old} if old else {new}
        return active

    def _name(self, wanted: str) -> str:
        return self._names.take(wanted if wanted[:1].isalpha() else f"layer{wanted}")

    def _add_input(self, key: Any, given: Input) -> int:
        self.places[key] = len(self.inputs)
        self.inputs.append(given)
        return self.places[key]

    def _add_output(self, index: int, result: Result) -> None:
        name = self._name(result.name.replace(".", "_"))
        name += "_" if name in ("grad", "after", "default") else ""
        point = result.recorded
        if not isinstance(point, Point):
            dtype = torch.float32 if isinstance(point, float) else None
            point = Point(snapshot=self._snapshots.take(torch.tensor(point, dtype=dtype)))
        output = self.outputs[index] = Output(name, snapshot_of(point, name), False)
        if result.gradient_shape != output.snapshot.shape or output.snapshot.dtype.itemsize < 2:
            return
        if point.gradient and (point.gradient.has_nan or point.gradient.has_infinity):
            self.has_wild_upstream = True
        elif point.gradient:
            output.is_differentiated = True
            upstream = Input(self._name(f"upstream_{name}"), point.gradient)
            output.upstream = self._add_input(index, upstream)
        elif not point.requires_grad and not result.is_update:
            output.is_differentiated = True
            self.remarks.append(f"`{name}` is cut off from the graph, and the reference's is not")

    def _add_source(self, point: Point, name: str) -> None:
        given = Input(self._name(name), snapshot_of(point, name))
        given.is_differentiated = point.requires_grad and self._has_backward
        given.gradient = point.gradient
        self._add_input(point, given)
        if point in self.piece.differing_state:
            self.remarks.append(f"the model holds other values than the reference for `{name}`")

    def _add_weights(self) -> None:
        counterparts = self.piece.counterparts
        screened = []
        for weight in self.piece.weights:
            if weight not in self.rehearsal.used:
                continue
            values = counterparts.values(weight)
            is_alike = counterparts.is_alike(weight)
            if weight.partner is not None and not is_alike:
                self.remarks.append(
                    f"the model holds other values than the reference for `{weight.name}`"
                )
            is_tapped = id(weight.partner) in self.piece.call.weights
            is_differentiated = self._has_backward and is_alike and is_tapped
            trained = weight.own if weight.partner is None else weight.partner
            if self._has_backward and trained.requires_grad and not is_differentiated:
                self.left_out.append(f"the model has no parameter like `{weight.name}`")
            if values.numel() <= rows.LARGEST_WHOLE:
                gradient = self._gradient(weight) if is_differentiated else None
                self._add_weight(weight, values, gradient, is_differentiated=is_differentiated)
                continue
            self.held[weight] = values
            if is_differentiated:
                screened.append(weight)
        if screened:
            self._screen(screened)

    def _add_weight(
        self, weight: Weight, values: Any, gradient: Any, *, is_differentiated: bool
    ) -> None:
        snapshot = snapshot_of(Point(snapshot=self._snapshots.take(values)), weight.name)
        given = Input(self._name(weight.name), snapshot, is_differentiated)
        if gradient is not None:
            given.gradient = self._snapshots.take(gradient.to(values.dtype))
        self._add_input(weight, given)

    def _gradient(self, weight: Weight) -> Any:
        """Add up what the call's own steps have given the model's parameter."""
        calls = [self.piece.call, *self.piece.absorbed]
        slots = [call.weights.get(id(weight.partner)) for call in calls]
        parts = [slot.gradient.load() for slot in slots if slot and slot.gradient]
        if len(parts) < 2:
            return next(iter(parts), None)
        return sum(part.double() for part in parts)

    def _screen(self, weights: list[Weight]) -> None:
        """Make inputs of those rows of large weights whose gradients most need a verdict."""
        device = self.piece.counterparts.device
        tensors = [widened(one.snapshot.load(), device, requires_grad=False) for one in self.inputs]
        dtypes = {one.name: dtype_name(one.snapshot.dtype) for one in self.inputs}
        by_name = {one.name: tensor for one, tensor in zip(self.inputs, tensors)}
        floating = {name: dtype for name, dtype in dtypes.items() if "float" in dtype}
        leaves = {weight: self.held[weight].double().requires_grad_() for weight in weights}
        with widening(by_name, self.dtype, floating).active():
            outputs = _Pass(self, tensors, leaves).run()
        roots = [output for output in outputs if output.requires_grad]
        upstream = [torch.ones_like(root) for root in roots]
        truths = torch.autograd.grad(roots, list(leaves.values()), upstream, allow_unused=True)
        del outputs, roots, leaves
        for weight, truth in zip(weights, truths):
            gradient = self._gradient(weight)
            chosen = rows.choose(self.held[weight], gradient, truth)
            self.chosen_rows[weight] = chosen.to(device)
            values = self.held[weight][self.chosen_rows[weight]]
            part = None if gradient is None else gradient[chosen]
            self._add_weight(weight, values, part, is_differentiated=True)

    def rows_of(self) -> dict[str, list[int]]:
        """Give the rows that each input holds, if it is a part of a weight."""
        return {
            self.inputs[self.places[w]].name: own.tolist() for w, own in self.chosen_rows.items()
        }

    @property
    def dtype(self) -> str:
        """The narrowest that the call computes in."""
        dtypes = [one.snapshot.dtype for one in self.inputs if not one.name.startswith("upstream_")]
        dtypes += [values.dtype for values in self.held.values()]
        dtypes += [self.piece.call.autocast] if self.piece.call.autocast else []
        arithmetic = [dtype for dtype in dtypes if dtype.is_floating_point and dtype.itemsize > 1]
        coarsest = max(arithmetic, key=lambda dtype: torch.finfo(dtype).eps, default=torch.float32)
        return dtype_name(coarsest)

    def call(self, _cleanup: ExitStack, args: tuple[Any, ...], _kwargs: dict[str, Any]) -> Any:
        """Be the reference."""
        return _Pass(self, list(args), {}).run()


class _Pass:
    """Feeds the reference with a case's inputs, and with `weights` for some large ones."""

    def __init__(self, case: LayerCase, tensors: list[Any], weights: dict[Weight, Any]) -> None:
        self._case = case
        self._tensors = tensors
        self._weights = weights
        self._taken = 0
        self._results: list[Any] = []

    def run(self) -> list[Any]:
        Replay(self._case.piece, self).run()
        if self._taken != len(self._case.rehearsal.results):
            raise ValueError("it takes another path when its inputs are rounded")
        return self._results

    def source(self, point: Point, _name: str) -> Any:
        if point in self._case.constants:
            return self._case.constants[point]
        return _complex(self._tensors[self._case.places[point]], point)

    def weight(self, weight: Weight) -> Any:
        case = self._case
        if weight in self._weights:
            return self._weights[weight]
        if weight in case.chosen_rows:
            given = self._tensors[case.places[weight]]
            return case.held[weight].index_copy(0, case.chosen_rows[weight], given)
        if weight in case.places:
            return self._tensors[case.places[weight]]
        return case.held.get(weight, weight.own)

    def overwrite(self, live: Any, point: Point, name: str) -> Any:
        if point in self._case.constants:
            return live
        return live.copy_(self.source(point, name))

    def is_written(self, _live: Any, point: Point) -> bool:
        return point in self._case.rehearsal.written

    def result(self, _name: str, live: Any, _recorded: Any, *, is_update: bool) -> None:
        index = self._taken
        self._taken += 1
        output = self._case.outputs.get(index)
        if output is None:
            return
        if not isinstance(live, torch.Tensor):
            live = torch.tensor(live, dtype=torch.float64 if isinstance(live, float) else None)
        planned = self._case.rehearsal.results[index]
        if planned.is_changed_later or (planned.source and not is_update):
            live = live.clone()
        if live.is_complex():
            live = torch.view_as_real(live.resolve_conj())
        if not output.is_differentiated:
            live = live.detach()
        elif output.upstream is not None:
            # The gradient that the model's call got takes the place of the engine's.
            upstream = self._tensors[output.upstream]
            live = taps.tapped(live, lambda _: upstream)
        self._results.append(live)


def _complex(tensor: Any, point: Point) -> Any:
    return torch.view_as_complex(tensor) if point.snapshot and point.snapshot.is_complex else tensor


def _is_passed_on(source: Point, results: list[Result]) -> bool:
    """Say whether the model's results have this source's bits, and its gradient has theirs."""
    points = [result.recorded for result in results]
    if not all(isinstance(point, Point) and point.snapshot for point in points):
        return False
    if not all(point.snapshot.equals(source.snapshot) for point in points):
        return False
    pairs = zip(results, points)
    if any(one.gradient_shape is not None and not point.requires_grad for one, point in pairs):
        return False
    gradients = [point.gradient for point in points if point.gradient]
    if source.gradient is None or len(gradients) != 1:
        return source.gradient is None and not gradients
    return bool(torch.equal(source.gradient.load(), gradients[0].load()))
