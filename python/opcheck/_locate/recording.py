"""Runs the model once, and records what goes into each module's call and what comes out."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch

from opcheck_worker.torch_releases import autocast_dtype

from .._nested import Path
from . import taps, trees
from .snapshots import Point, Slot, Snapshot, Snapshots
from .state import CALL, State, clean, copied


@dataclass(eq=False)
class Call:
    name: str
    module: Any
    parent: Call | None
    #: How many calls began before it.
    order: int
    has_gradients: bool
    autocast: Any
    #: Its `args`, `kwargs` and `state`, with a point in the place of each tensor.
    before: dict[str, Any] = field(default_factory=dict)
    after: dict[str, Any] = field(default_factory=dict)
    result: Any = None
    #: For each container of the result that is one of the arguments, its path among those.
    returned: dict[Path, Path] = field(default_factory=dict)
    #: The gradients that its own steps give, by the `id` of each parameter.
    weights: dict[int, Slot] = field(default_factory=dict)
    children: list[Call] = field(default_factory=list)

    @property
    def depth(self) -> int:
        return self.parent.depth + 1 if self.parent else 0


@dataclass
class Origin:
    """Where a NaN or an infinity was first seen. With no call, it was in the model's arguments."""

    call: Call | None
    is_backward: bool


@dataclass
class _Entered:
    """A tensor that a call was given."""

    original: Any
    alias: Any
    point: Point
    history: Any


class Recorder:
    def __init__(self, model: Any, snapshots: Snapshots) -> None:
        self._model = model
        self._snapshots = snapshots
        self._thread = threading.get_ident()
        self._running: Call | None = None
        self._begun = 0
        self._states: dict[int, State] = {}
        #: The table and the key of each parameter within a module, by the module's `id`.
        self._weights: dict[int, list[tuple[dict[str, Any], str, Any]]] = {}
        #: The calls, in the order in which they returned.
        self.calls: list[Call] = []
        self.first_nan: Origin | None = None
        self.first_infinity: Origin | None = None
        self.ran_backward = False

    def run(self, args: Any, kwargs: Any, upstream: Mapping[Path, Any] | None) -> None:
        """Without `upstream`, the gradient of each output is random."""
        args, kwargs = copied((args, kwargs))
        with State(self._model).on_copies(), _gradients_preserved(self._model):
            with self._listening():
                result = self._model(*args, **kwargs)
            outputs = trees.leaves(result)
            outputs = {path: x for path, x in outputs.items() if getattr(x, "requires_grad", False)}
            if upstream is None:
                generator = torch.Generator().manual_seed(0)
                draw = partial(torch.randn, generator=generator, device="cpu")
                upstream = {path: draw(output.shape) for path, output in outputs.items()}
            paths = [path for path in outputs if path in upstream]
            if paths and torch.is_grad_enabled():
                gradients = [upstream[path].to(outputs[path]) for path in paths]
                torch.autograd.backward([outputs[path] for path in paths], gradients)
                self.ran_backward = True

    @contextmanager
    def _listening(self) -> Iterator[None]:
        with ExitStack() as stack:
            for name, module in _visible(self._model):
                self._states[id(module)] = State(module)
                self._weights[id(module)] = _trained_weights(module)
                compiled = vars(module).get(CALL)
                inner = compiled or module._call_impl  # noqa: SLF001
                vars(module)[CALL] = partial(self._call, name, module, inner)
                stack.callback(vars(module).__setitem__, CALL, compiled)
            yield

    def _call(
        self, name: str, module: Any, inner: Callable[..., Any], /, *args: Any, **kwargs: Any
    ) -> Any:
        __tracebackhide__ = True
        if _is_compiling() or threading.get_ident() != self._thread:
            return inner(*args, **kwargs)
        parent = self._running
        autocast = autocast_dtype("cuda") or autocast_dtype("cpu")
        call = Call(name, module, parent, self._begun, torch.is_grad_enabled(), autocast)
        self._begun += 1
        state = self._states[id(module)]
        scene: dict[str, Any] = {"args": args, "kwargs": kwargs, "state": state.read()}
        entered = self._enter(call, scene)
        state.write(scene["state"])
        self._running = call
        try:
            with self._weights_tapped(call):
                result = inner(*scene["args"], **scene["kwargs"])
        finally:
            self._running = parent
        scene["state"] = state.read()
        result = self._leave(call, scene, result, entered)
        state.write(scene["state"])
        if parent:
            parent.children.append(call)
        self.calls.append(call)
        return result

    def _enter(self, call: Call, scene: dict[str, Any]) -> dict[int, _Entered]:
        """Tap and record each tensor. The result has them by the `id` of what the call gets."""
        by_original: dict[int, _Entered] = {}
        by_alias: dict[int, _Entered] = {}

        def enter(leaf: Any) -> Any:
            if not isinstance(leaf, torch.Tensor) or id(leaf) in by_alias:
                return leaf
            if id(leaf) not in by_original:
                point = self._point(leaf)
                alias = taps.tapped(leaf, partial(self._hear, point, call))
                entered = _Entered(leaf, alias, point, alias.grad_fn)
                by_original[id(leaf)] = by_alias[id(alias)] = entered
            return by_original[id(leaf)].alias

        trees.replaced(scene, enter)
        call.before = _frozen(scene, {key: entered.point for key, entered in by_alias.items()})
        self._watch([call.before["args"], call.before["kwargs"]], call.parent)
        return by_alias

    def _leave(
        self, call: Call, scene: dict[str, Any], result: Any, entered: dict[int, _Entered]
    ) -> Any:
        """Tap and record all that is new, and give the caller its own tensors back."""
        points: dict[int, Point] = {}
        # Each tensor is held with what stands for it, so that its `id` stays its own.
        outer: dict[int, tuple[Any, Any]] = {}
        for one in entered.values():
            point = self._point(one.alias)
            is_written = point.snapshot is not one.point.snapshot and not _are_alike(
                point, one.point
            )
            if is_written or one.alias.grad_fn is not one.history:
                point.overwrites = one.point
                listener = partial(self._hear, point, call.parent)
                taps.reroute(one.original, taps.tapped(one.alias, listener))
                points[id(one.original)] = point
                outer[id(one.alias)] = (one.alias, one.original)

        def leave(leaf: Any) -> Any:
            if not isinstance(leaf, torch.Tensor) or id(leaf) in points:
                return leaf
            if id(leaf) not in outer:
                point = self._point(leaf)
                alias = taps.tapped(leaf, partial(self._hear, point, call.parent))
                points[id(alias)] = point
                outer[id(leaf)] = (leaf, alias)
            return outer[id(leaf)][1]

        untouched: dict[int, Point] = {}

        def give_back(leaf: Any) -> Any:
            one = entered.get(id(leaf))
            if one is None or points.get(id(one.original), one.point).overwrites:
                return leave(leaf)
            untouched[id(one.original)] = one.point
            return one.original

        result = trees.replaced(result, leave)
        trees.replaced(scene, give_back)
        call.result = _frozen(result, points)
        call.after = _frozen(scene, points | untouched)
        given = {id(value): path for path, value in trees.mutable_containers(scene).items()}
        for path, value in trees.mutable_containers(result).items():
            if id(value) in given:
                call.returned[path] = given[id(value)]
        self._watch([call.result, call.after["args"], call.after["kwargs"]], call)
        return result

    @contextmanager
    def _weights_tapped(self, call: Call) -> Iterator[None]:
        """Each call taps the parameters themselves, so it hears nothing of its children's uses."""
        places = self._weights[id(call.module)] if call.has_gradients else []
        found = [table[key] for table, key, _ in places]
        aliases: dict[int, Any] = {}
        try:
            for table, key, weight in places:
                if id(weight) not in aliases:
                    slot = call.weights[id(weight)] = Slot()
                    aliases[id(weight)] = taps.tapped(weight, partial(self._absorb, slot, call))
                table[key] = aliases[id(weight)]
            yield
        finally:
            for (table, key, _), tensor in zip(places, found):
                table[key] = tensor

    def _point(self, tensor: Any) -> Point:
        requires_grad = tensor.requires_grad and torch.is_grad_enabled()
        snapshot = self._snapshots.take(tensor)
        return Point(snapshot=snapshot, requires_grad=requires_grad, device=tensor.device)

    def _hear(self, slot: Slot, producer: Call | None, gradient: Any) -> Any:
        slot.gradient = self._snapshots.take(gradient.to_dense())
        self._note(slot.gradient, Origin(producer, is_backward=True))
        return gradient

    def _absorb(self, slot: Slot, producer: Call, gradient: Any) -> None:
        self._hear(slot, producer, gradient)

    def _watch(self, frozen: Any, producer: Call | None) -> None:
        for leaf in trees.leaves(frozen).values():
            if isinstance(leaf, Point):
                self._note(leaf.snapshot, Origin(producer, is_backward=False))

    def _note(self, snapshot: Snapshot | None, origin: Origin) -> None:
        if snapshot and snapshot.has_nan:
            self.first_nan = self.first_nan or origin
        if snapshot and snapshot.has_infinity:
            self.first_infinity = self.first_infinity or origin


def _are_alike(first: Point, second: Point) -> bool:
    return first.snapshot is not None and first.snapshot.equals(second.snapshot)


def _frozen(value: Any, points: Mapping[int, Point]) -> Any:
    return trees.rebuilt(value, lambda _, leaf: points.get(id(leaf), leaf))


def _is_compiling() -> bool:
    return bool(torch._utils.is_compiling() if _IS_OLD else torch.compiler.is_compiling())  # noqa: SLF001


_IS_OLD = not hasattr(torch.compiler, "is_compiling")


def is_compiled(module: Any) -> bool:
    is_wrapper = "_orig_mod" in module._modules  # noqa: SLF001
    has_compiled_forward = hasattr(module.forward, "_torchdynamo_orig_callable")
    return is_wrapper or has_compiled_forward or vars(module).get(CALL) is not None


def _visible(model: Any) -> list[tuple[str, Any]]:
    """List the modules but for those within a compiled one, whose graph a look would break."""
    compiled = [module for module in model.modules() if is_compiled(module)]
    hidden = {id(part) for module in compiled for part in module.modules() if part is not module}
    return [(clean(name), part) for name, part in model.named_modules() if id(part) not in hidden]


def _trained_weights(module: Any) -> list[tuple[dict[str, Any], str, Any]]:
    tables = [part._parameters for part in module.modules()]  # noqa: SLF001
    return [
        (table, key, weight)
        for table in tables
        for key, weight in table.items()
        if type(weight) is torch.nn.Parameter and weight.requires_grad
    ]


@contextmanager
def _gradients_preserved(model: Any) -> Iterator[None]:
    found = [(weight, weight.grad) for weight in model.parameters()]
    try:
        for weight, _ in found:
            weight.grad = None
        yield
    finally:
        for weight, gradient in found:
            weight.grad = gradient
