"""Steps of a graph that change nothing, and report the gradient that passes them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

#: It is given the gradient, and returns what is to go on.
Listener = Callable[[Any], Any]


class _Tap(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, tensor: Any, listener: Listener) -> Any:
        context.listener = listener
        context.set_materialize_grads(False)
        # Unlike a view, this may be changed in place.
        return tensor.data

    @staticmethod
    def backward(context: Any, gradient: Any) -> Any:
        return None if gradient is None else context.listener(gradient), None


class _Reroute(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, original: Any, _alias: Any) -> Any:
        context.mark_dirty(original)
        context.set_materialize_grads(False)
        return original

    @staticmethod
    def backward(_context: Any, gradient: Any) -> Any:
        return None if gradient is None else torch.zeros_like(gradient), gradient


def tapped(tensor: Any, listener: Listener) -> Any:
    """Give the same memory as another tensor, whose gradient the listener sees."""
    if not tensor.requires_grad or not torch.is_grad_enabled() or tensor.layout != torch.strided:
        return tensor
    alias = _Tap.apply(tensor, listener)
    vars(alias).update(vars(tensor))
    return alias


def reroute(original: Any, alias: Any) -> None:
    """Send a tensor's gradient to an alias of it, through which it has been changed in place."""
    if alias is not original and alias.requires_grad and torch.is_grad_enabled():
        _Reroute.apply(original, alias)
