"""How far each element of an op's operand is from a kink: the move that would take it there."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import finfo

#: Stands for the gap between tied elements, so that it can have a sign.
TIE = 1e-300
# How many of a window's elements can take the place of its largest.
_RIVALS = 3
# How many can, if they all tie with it.
_TIED_RIVALS = 63


class Site(NamedTuple):
    """One call of an op that has kinks."""

    #: The position of the operand among the arguments.
    position: int
    #: Gives the gaps to the levels that `choose` picked in the true run.
    gaps: Callable[[Any], Any]
    #: Picks each element's nearest level, where there are several.
    choose: Callable[[], Any] = lambda: None
    #: The elements compete with each other, rather than with a fixed level.
    is_selection: bool = False
    #: Either side is right even for an exact element that lies on the kink.
    is_free_at_kink: bool = True
    #: The backward pass reads the operand, so a move has to be made in place.
    is_read_later: bool = False
    #: Which of two tied elements was chosen can show in the results.
    shows_choice: bool = False


Finder = Callable[[Any, Sequence[Any], Any], "Site | None"]


def _argument(op: Any, args: Sequence[Any], kwargs: Any, name: str) -> Any:
    for position, argument in enumerate(op._schema.arguments):  # noqa: SLF001
        if argument.name == name:
            return (
                args[position] if position < len(args) else kwargs.get(name, argument.default_value)
            )
    return None


def _nearer(a: Any, b: Any) -> Any:
    return torch.where(b.abs() < a.abs(), b, a)


def _nearest_levels(x: Any, levels: Sequence[Any]) -> list[Any]:
    """Say, for each level after the first, where it is nearer than those before it."""
    distances, masks = (levels[0] - x).abs_(), []
    for level in levels[1:]:
        own = (level - x).abs_()
        masks.append(own < distances)
        distances = distances.minimum(own)
    return masks


def _to_levels(x: Any, levels: Sequence[Any], masks: Sequence[Any]) -> Any:
    gaps = levels[0] - x
    for level, is_nearer in zip(levels[1:], masks):
        gaps = torch.where(is_nearer, level - x, gaps)
    return gaps


def _corners(*fixed: float, named: Sequence[str] = (), mirrored: bool = False) -> Finder:
    """Describe an op whose slope changes at fixed values, or at those of some arguments."""

    def find(op: Any, args: Sequence[Any], kwargs: Any) -> Site | None:
        given = [_argument(op, args, kwargs, name) for name in named]
        levels = [*fixed, *(level for level in given if level is not None)]
        if mirrored:
            levels += [-level for level in levels]
        if not levels or not all(_fits(level, args[0]) for level in levels):
            return None
        return Site(
            0,
            functools.partial(_to_levels, args[0], levels),
            functools.partial(_nearest_levels, args[0], levels),
            is_read_later=True,
        )

    return find


def _relu(_op: Any, args: Sequence[Any], _kwargs: Any) -> Site:
    return Site(0, lambda _: -args[0])


def _fits(level: Any, x: Any) -> bool:
    """Say whether a level broadcasts to the shape of `x`."""
    if not isinstance(level, torch.Tensor):
        return True
    pairs = zip(reversed(level.shape), reversed(x.shape))
    return level.dim() <= x.dim() and all(own in (1, size) for own, size in pairs)


def _between_operands(*, is_comparison: bool) -> Finder:
    def find(_op: Any, args: Sequence[Any], _kwargs: Any) -> Site | None:
        for position in (0, 1):
            x, level = args[position], args[1 - position]
            if isinstance(x, torch.Tensor) and x.dtype is torch.float64 and _fits(level, x):
                return Site(
                    position,
                    lambda _, x=x, level=level: x.neg().add_(level),  # type: ignore[misc]
                    is_free_at_kink=not is_comparison,
                    is_read_later=not is_comparison,
                )
        return None

    return find


def _steps(nearest: Callable[[Any], Any]) -> Finder:
    """Describe an op whose result jumps at the values that `nearest` gives."""
    return lambda _op, args, _kwargs: Site(
        0,
        lambda levels: levels - args[0],
        functools.partial(nearest, args[0]),
        is_free_at_kink=False,
    )


def _nonzero_whole(x: Any) -> Any:
    return x.abs().round().clamp(min=1).copysign(x)


def _multiples(op: Any, args: Sequence[Any], kwargs: Any) -> Site | None:
    is_plain_division = op.overloadpacket.__name__.startswith("div") and not kwargs.get(
        "rounding_mode"
    )
    if is_plain_division or not _fits(args[1], args[0]):
        return None
    x, step = args[:2]
    return Site(
        0, lambda counts: counts * step - x, lambda: torch.round(x / step), is_free_at_kink=False
    )


def _conversion(op: Any, args: Sequence[Any], kwargs: Any) -> Site | None:
    dtype = kwargs.get("dtype")
    if dtype is None or dtype is torch.bool or dtype.is_complex or dtype is torch.float64:
        return None
    if not dtype.is_floating_point:
        return _steps(_nonzero_whole)(op, args, kwargs)
    limits = finfo(dtype)

    def midpoint(x: Any) -> Any:
        spacing = x.abs().clamp(min=limits.smallest_normal).log2().floor().exp2() * limits.eps
        return ((x / spacing).floor() + 0.5) * spacing

    return _steps(midpoint)(op, args, kwargs)


def _to_largest(x: Any, axes: Sequence[int]) -> Any:
    largest = x.amax(axes, keepdim=True)
    is_largest = x == largest
    second = x.masked_fill(is_largest, -math.inf).amax(axes, keepdim=True)
    is_tied = is_largest.sum(axes, keepdim=True) > 1
    gaps = torch.where(is_largest, second - largest, largest - x)
    return gaps.masked_fill_(is_largest & is_tied, TIE)


def _extreme(sign: int, *, shows_choice: bool) -> Finder:
    """Describe a maximum over some axes, or with a `sign` of -1, a minimum."""

    def find(op: Any, args: Sequence[Any], kwargs: Any) -> Site | None:
        if len(args) > 1 and isinstance(args[1], torch.Tensor):
            return _between_operands(is_comparison=False)(op, args, kwargs)
        x, given = args[0], _argument(op, args, kwargs, "dim")
        if not x.dim():
            return None
        axes = [given] if isinstance(given, int) else given or range(x.dim())
        has_index = shows_choice and (given is not None or "arg" in op.overloadpacket.__name__)
        return Site(
            0,
            lambda _: sign * _to_largest(sign * x, tuple(axes)),
            is_selection=True,
            is_read_later=not has_index,
            shows_choice=has_index,
        )

    return find


def _to_neighbours(x: Any, axis: int, count: int | None) -> Any:
    """Find the gaps in a descending order, of which only the first `count` places matter."""
    x = x.movedim(axis, -1)
    size = x.shape[-1]
    count = size if count is None else min(count, size)
    values, places = x.topk(min(count + 1, size))
    drops = (values[..., :-1] - values[..., 1:]).clamp_(min=TIE)
    none = torch.full_like(values[..., :1], math.inf)
    ranked = _nearer(torch.cat([none, drops], -1), -torch.cat([drops, none], -1))
    gaps = (values[..., count - 1 : count] - x).clamp_(min=TIE)
    return gaps.scatter_(-1, places[..., :count], ranked[..., :count]).movedim(-1, axis)


def _order(op: Any, args: Sequence[Any], kwargs: Any) -> Site | None:
    x, axis = args[0], _argument(op, args, kwargs, "dim")
    largest = _argument(op, args, kwargs, "largest")
    count = None if largest is None else args[1]
    if not x.dim() or count == 0:
        return None
    sign = -1 if largest is False else 1

    def gaps(_levels: None) -> Any:
        if axis is None:
            return _to_neighbours(x.flatten(), 0, None).view(x.shape)
        return sign * _to_neighbours(sign * x, axis, count)

    return Site(0, gaps, is_selection=True, shows_choice=True)


def _to_window_tops(op: Any, args: Sequence[Any], kwargs: Any, rank: int) -> Any:
    x = args[0]

    def pool(planes: Any) -> Any:
        return [part.flatten(-rank) for part in op(planes.view(x.shape), *args[1:], **kwargs)]

    planes = x.flatten(-rank).contiguous()
    tops, winners = pool(planes)
    up = torch.full_like(planes, math.inf)
    down = torch.full_like(planes, math.inf)

    def add_rivals(hidden: Any) -> tuple[Any, bool]:
        """Return the place of the largest that each window has left, and whether any ties."""
        values, places = pool(planes.masked_fill(hidden, -math.inf))
        gaps = (tops - values).nan_to_num_(math.inf, math.inf).clamp_(min=TIE)
        gaps.masked_fill_(places == winners, math.inf)
        up.scatter_reduce_(-1, places, gaps, "amin")
        down.scatter_reduce_(-1, winners, gaps, "amin")
        return places, bool((gaps == TIE).any())

    hidden = torch.zeros_like(planes, dtype=torch.bool).scatter_(-1, winners, True)
    for rank_of_rival in range(1, _TIED_RIVALS + 1):
        places, is_tied = add_rivals(hidden)
        if rank_of_rival >= _RIVALS and not is_tied:
            break
        hidden.scatter_(-1, places, True)
    for shown in _lattices(op, args, kwargs, rank):
        add_rivals(~shown)
    return _nearer(up, -down).view(x.shape)


def _lattices(op: Any, args: Sequence[Any], kwargs: Any, rank: int) -> list[Any]:
    """Where windows overlap, one's rival may be another's winner. These masks tell them apart."""
    sizes = _argument(op, args, kwargs, "kernel_size")
    strides = _argument(op, args, kwargs, "stride")
    if not sizes or not strides or min(strides) >= max(sizes):
        return []
    period = min(max(sizes), _RIVALS + 1)
    masks = []
    for starts in itertools.product(range(period), repeat=rank):
        mask = torch.zeros(args[0].shape[-rank:], dtype=torch.bool, device=args[0].device)
        mask[tuple(slice(start, None, period) for start in starts)] = True
        masks.append(mask.flatten())
    return masks


def _pool(rank: int) -> Finder:
    return lambda op, args, kwargs: Site(
        0, lambda _: _to_window_tops(op, args, kwargs, rank), is_selection=True
    )


#: By the name of the op.
FINDERS: dict[str, Finder] = {
    "relu": _relu,
    **dict.fromkeys(("abs", "leaky_relu", "_prelu_kernel", "elu"), _corners(0.0)),
    **dict.fromkeys(("hardswish", "hardsigmoid"), _corners(3.0, mirrored=True)),
    **dict.fromkeys(("softshrink", "hardshrink"), _corners(named=["lambd"], mirrored=True)),
    **dict.fromkeys(("clamp", "clamp_min", "clamp_max"), _corners(named=["min", "max"])),
    "hardtanh": _corners(named=["min_val", "max_val"]),
    "threshold": _corners(named=["threshold"]),
    **dict.fromkeys(("maximum", "minimum", "fmax", "fmin"), _between_operands(is_comparison=False)),
    **dict.fromkeys(("gt", "ge", "lt", "le", "eq", "ne"), _between_operands(is_comparison=True)),
    **dict.fromkeys(("sign", "sgn"), _steps(torch.zeros_like)),
    **dict.fromkeys(("floor", "ceil"), _steps(torch.round)),
    **dict.fromkeys(("trunc", "frac"), _steps(_nonzero_whole)),
    "round": _steps(lambda x: x.floor() + 0.5),
    **dict.fromkeys(("remainder", "fmod", "floor_divide", "div"), _multiples),
    "_to_copy": _conversion,
    "amax": _extreme(1, shows_choice=False),
    "amin": _extreme(-1, shows_choice=False),
    **dict.fromkeys(("max", "argmax"), _extreme(1, shows_choice=True)),
    **dict.fromkeys(("min", "argmin"), _extreme(-1, shows_choice=True)),
    **dict.fromkeys(("sort", "topk", "median", "kthvalue", "cummax", "cummin"), _order),
    **dict.fromkeys(("max_pool2d_with_indices", "adaptive_max_pool2d"), _pool(2)),
    **dict.fromkeys(("max_pool3d_with_indices", "adaptive_max_pool3d"), _pool(3)),
}
