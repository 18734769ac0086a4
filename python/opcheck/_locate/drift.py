"""How far each call's result is from that of the reference model, which runs as a whole."""

from __future__ import annotations

from collections import defaultdict
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch

from . import trees
from .counterparts import Counterparts
from .recording import Call
from .snapshots import Point
from .state import CALL, State, copied


def measure(
    calls: list[Call], counterparts: Counterparts, args: Any, kwargs: Any
) -> dict[Call, float]:
    """Give the relative RMS difference of each call's first floating result."""
    reference = counterparts.modules[""]
    pending: dict[int, list[Call]] = defaultdict(list)
    for call in calls:
        if call.name in counterparts.modules:
            pending[id(counterparts.modules[call.name])].append(call)
    drifts: dict[Call, float] = {}

    def compare(module: Any, /, *args: Any, **kwargs: Any) -> Any:
        result = module._call_impl(*args, **kwargs)  # noqa: SLF001
        if pending[id(module)]:
            call = pending[id(module)].pop(0)
            if (drift := _difference(call.result, result)) is not None:
                drifts[call] = drift
        return result

    dtype = next((own.dtype for own in reference.parameters() if own.is_floating_point()), None)

    def convert(tensor: Any) -> Any:
        return tensor.to(counterparts.device, dtype if tensor.is_floating_point() else None)

    args, kwargs = copied((args, kwargs), convert)
    with State(reference).on_copies(), torch.no_grad(), ExitStack() as stack:
        for module in reference.modules():
            stack.callback(vars(module).__setitem__, CALL, vars(module).get(CALL))
            vars(module)[CALL] = partial(compare, module)
        reference(*args, **kwargs)
    return drifts


def _difference(recorded: Any, result: Any) -> float | None:
    points = [leaf for leaf in trees.leaves(recorded).values() if isinstance(leaf, Point)]
    got = [x.snapshot for x in points if x.snapshot and x.snapshot.dtype.is_floating_point]
    tensors = [leaf for leaf in trees.leaves(result).values() if isinstance(leaf, torch.Tensor)]
    wanted = [tensor for tensor in tensors if tensor.is_floating_point()]
    if not got or not wanted or got[0].shape != list(wanted[0].shape):
        return None
    right = wanted[0].to("cpu", torch.float64)
    is_finite = right.isfinite()
    error = (got[0].load().double() - right)[is_finite].norm()
    return float(error / right[is_finite].norm()) if error else 0.0
