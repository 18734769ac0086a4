"""Replays a piece once, to learn which tensors take part in its work."""

from __future__ import annotations

from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from opcheck_worker import torch_modules
from opcheck_worker.trace import widening
from opcheck_worker.trace_ledger import UntraceableError

from . import trees
from .counterparts import Weight
from .replay import Piece, Replay, Seen
from .snapshots import Point, Snapshot

#: These read no element.
_DESCRIBING = {"size", "dim", "numel", "stride", "__len__"}
_DESCRIBING |= {"is_contiguous", "is_floating_point", "is_complex"}


class RandomError(Exception):
    """The reference draws random numbers."""


class UnreadableError(Exception):
    """A tensor has no snapshot."""

    def __init__(self, name: str) -> None:
        super().__init__(f"`{name}` is not a dense tensor of a dtype that opcheck has")


@dataclass
class Result:
    name: str
    #: The model's own: a point, or a number.
    recorded: Any
    #: The source that the reference passes on as it is, if it does.
    source: Point | None
    #: The shape of the reference's, if a gradient can flow back from that.
    gradient_shape: list[int] | None
    is_update: bool
    #: The reference goes on to change it in place.
    is_changed_later: bool = False


def snapshot_of(point: Point, name: str) -> Snapshot:
    if point.snapshot is None:
        raise UnreadableError(name)
    return point.snapshot


def widened(tensor: Any, device: Any, *, requires_grad: bool) -> Any:
    """Make a copy that a reference may change."""
    dtype = torch.float64 if tensor.is_floating_point() else tensor.dtype
    wide = tensor.detach().to(device, dtype, copy=True)
    with torch.enable_grad():
        return wide.requires_grad_().clone() if requires_grad else wide


class _Uses(TorchFunctionMode):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        #: The point or the weight that each tensor stands for.
        self.origins = WeakIdKeyDictionary()
        self.used: set[Any] = set()

    def __torch_function__(self, func: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        name = getattr(func, "__name__", "")
        is_attribute = name == "__get__" and not isinstance(result, torch.Tensor)
        if name not in _DESCRIBING and not is_attribute:
            for leaf in trees.leaves([args, kwargs]).values():
                if isinstance(leaf, torch.Tensor) and leaf in self.origins:
                    self.used.add(self.origins[leaf])
        return result


class Rehearsal:
    def __init__(self, piece: Piece, *, traced: bool) -> None:
        self._piece = piece
        self._traced = traced
        self._uses = _Uses()
        self._versions = WeakIdKeyDictionary()
        #: Each result that is not passed on, with its tensor and that one's version.
        self._computed: list[tuple[Result, Any, int]] = []
        self.names: dict[Point, str] = {}
        self.results: list[Result] = []
        #: Each source that is written into a tensor, with the source that this one held.
        self.overwritten: dict[Point, Point | None] = {}
        #: The sources that have been changed in place by the end.
        self.written: set[Point] = set()
        self.seen = Seen()

    @property
    def used(self) -> set[Any]:
        """The points and weights whose elements are read."""
        return self._uses.used

    def run(self) -> None:
        before = _random_state(self._piece.counterparts.device)
        with widening({}, "float32", {}).active() if self._traced else nullcontext(), self._uses:
            self.seen = Replay(self._piece, self).run()
        for result, tensor, version in self._computed:
            result.is_changed_later = tensor._version != version  # noqa: SLF001
        self._computed.clear()
        if not torch.equal(before, _random_state(self._piece.counterparts.device)):
            raise RandomError

    def source(self, point: Point, name: str) -> Any:
        self.names[point] = name
        snapshot = snapshot_of(point, name)
        with torch._C.DisableTorchFunction():  # noqa: SLF001
            device = self._piece.counterparts.device
            tensor = widened(snapshot.load(), device, requires_grad=point.requires_grad)
            tensor = torch.view_as_complex(tensor) if snapshot.is_complex else tensor
            self._note(tensor, point)
        return tensor

    def weight(self, weight: Weight) -> Any:
        with torch._C.DisableTorchFunction():  # noqa: SLF001
            tensor = weight.own.detach()
            if not self._traced and tensor.is_floating_point():
                tensor = tensor.double()
            is_trained = weight.partner is not None and weight.partner.requires_grad
            self._uses.origins[tensor.requires_grad_(is_trained)] = weight
        return tensor

    def overwrite(self, live: Any, point: Point, name: str) -> Any:
        values = self.source(point, name)
        with torch._C.DisableTorchFunction():  # noqa: SLF001
            self.overwritten[point] = self._passed_on(live)
            live.copy_(values)
            self._note(live, point)
        return live

    def is_written(self, live: Any, point: Point) -> bool:
        with torch._C.DisableTorchFunction():  # noqa: SLF001
            if self._passed_on(live) is not point or not _holds(live, point):
                self.written.add(point)
        return point in self.written

    def result(self, name: str, live: Any, recorded: Any, *, is_update: bool) -> None:
        if isinstance(recorded, Point):
            snapshot_of(recorded, name)
        result = Result(name, recorded, None, None, is_update)
        self.results.append(result)
        if not isinstance(live, torch.Tensor):
            if not isinstance(recorded, Point) and live == recorded:
                result.recorded = None
            return
        with torch._C.DisableTorchFunction():  # noqa: SLF001
            if live.requires_grad and torch.is_grad_enabled():
                result.gradient_shape = [*live.shape, 2] if live.is_complex() else list(live.shape)
            origin = self._uses.origins.get(live)
            result.source = self._passed_on(live)
            if result.source is None:
                self._computed.append((result, live, live._version))  # noqa: SLF001
                self.used.add(origin)
            elif is_update and not _holds(live, result.source):
                self.used.add(result.source)

    def _note(self, tensor: Any, point: Point) -> None:
        self._uses.origins[tensor] = point
        self._versions[tensor] = tensor._version  # noqa: SLF001

    def _passed_on(self, tensor: Any) -> Point | None:
        is_unchanged = self._versions.get(tensor) == tensor._version  # noqa: SLF001
        return self._uses.origins[tensor] if is_unchanged else None


def _holds(live: Any, point: Point) -> bool:
    """A batch norm updates its statistics without a new version, so only the values tell."""
    values = torch.view_as_real(live) if live.is_complex() else live
    return torch_modules.have_same_bits(values, snapshot_of(point, "").load().to(values))


def rehearse(piece: Piece) -> Rehearsal:
    try:
        rehearsal = Rehearsal(piece, traced=True)
        rehearsal.run()
    except UntraceableError:
        rehearsal = Rehearsal(piece, traced=False)
        rehearsal.run()
    return rehearsal


def _random_state(device: Any) -> Any:
    states = [torch.get_rng_state()]
    if device.type == "cuda":
        states.append(torch.cuda.get_rng_state(device))
    return torch.cat(states)
