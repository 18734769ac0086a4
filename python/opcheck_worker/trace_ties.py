"""Shares a selection's gradient at random among the elements that tie for it exactly.

Any of them may get it, and a few draws that each pick one winner would leave most without room.
"""

from __future__ import annotations

import functools
from typing import Any

from torch.overrides import TorchFunctionMode

from .trace_kinks import Kink, Ties
from .trace_noise import Noise

_SELECTIONS = {
    "max",
    "min",
    "amax",
    "amin",
    "topk",
    "sort",
    "median",
    "kthvalue",
    "cummax",
    "cummin",
}


class Sharing(TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, noise: Noise, met: list[Kink]) -> None:
        """`met` grows by each kink that the call meets."""
        super().__init__()
        self._noise = noise
        self._met = met

    def __torch_function__(self, func: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = getattr(func, "__name__", "")
        is_selection = name in _SELECTIONS or "max_pool" in name
        if not is_selection or not args or not getattr(args[0], "requires_grad", False):
            return func(*args, **kwargs)
        # The view's gradient is just what comes back through this op.
        operand = args[0].view_as(args[0])
        before = len(self._met)
        result = func(operand, *args[1:], **kwargs)
        for kink in self._met[before:]:
            if kink.ties and kink.shape.numel() == operand.numel() and operand.requires_grad:
                operand.register_hook(functools.partial(self._share, kink.ties))
        return result

    def _share(self, ties: Ties, gradient: Any) -> Any:
        if gradient is None:
            return None
        flat = gradient.flatten()
        zeros = flat.new_zeros(ties.group_count)
        sizes = flat[ties.places].abs().nan_to_num_(0.0, 0.0)
        largest = zeros.scatter_reduce(0, ties.groups, sizes, "amax")
        signs = self._noise.numbers(sizes.shape, sizes.device).sign()
        means = zeros.scatter_reduce(0, ties.groups, signs, "mean", include_self=False)
        changes = (signs - means[ties.groups]) * largest[ties.groups]
        return flat.index_add(0, ties.places, changes).view(gradient.shape)
