"""The elements that rounding can take across a kink, such as that of a relu or a maximum.

The true run records each element's gap. Draws with rounding errors hold every element on its true
side, and measure how far it moves. Further draws then take across just those that were in reach.
"""

from __future__ import annotations

import itertools
import math
from typing import Any, NamedTuple

import numpy as np
import torch

from .trace_gaps import TIE, Site
from .trace_ledger import Value
from .trace_noise import Noise

#: An element's reach, in deviations of its rounding error.
_REACH = 6.0
#: A few draws can understate a deviation. It is raised toward its peers', by at most this factor.
_BAD_LUCK = 4.0
#: A rival goes only this share as far past the winner in a draw that does not favour it.
_UNFAVOURED = 0.3
#: How often elements that have the same draws as another in their line choose again.
_RETRIES = 5
#: The least move, relative to the element and absolute. It only breaks a tie.
_LEAST_RELATIVE, _LEAST = 2.0**-44, 1e-150


class Ties(NamedTuple):
    """The elements of a selection's operand that tie exactly, grouped by their value."""

    #: Their row-major indices, and the number of each one's group.
    places: Any
    groups: Any
    group_count: int


class Terms(NamedTuple):
    #: No operand of the site has any rounding error.
    is_exact: bool
    #: Only the reference's own side is right for an element that lies on the kink.
    is_strict: bool


class Kink:
    """What is known of the operand of one site."""

    def __init__(self, op: Any, site: Site, x: Any, value: Value, terms: Terms) -> None:
        self.op = op
        self.shape = x.shape
        self._is_selection = site.is_selection
        self._jumps = not site.is_free_at_kink
        self._is_exact = terms.is_exact
        # Right on such a kink, the two sides differ only in a slope or an index.
        can_show = x.requires_grad or site.shows_choice
        self._is_free_at_kink = site.is_free_at_kink and can_show and not terms.is_strict
        self.ties: Ties | None = None
        self._levels = site.choose()
        self._gaps = site.gaps(self._levels)
        if value.is_gated and not site.shows_choice:
            # Moving a zero would open the relu before it, however far below zero its operand was.
            self._gaps.masked_fill_(x == 0, math.inf)
        self._truth: Any = x.clone() if site.is_selection else None
        self._squares = torch.zeros_like(self._gaps)
        #: The indices of the elements in reach, once that is known, and the reach of each.
        self._near: tuple[Any, ...] = ()
        self._reach: Any = None
        #: How many draws make a round, and the round that is under way.
        self._draws = 0
        self._round = -1
        #: Its draws that take each element across, as bits, and the one that takes it furthest.
        self._patterns: Any = None
        self._favoured: Any = None

    def hold(self, site: Site, x: Any, *, measure: bool) -> Any:
        """Return the moves that put elements which may have crossed back where they truly are."""
        if self._is_selection:
            back = (self._truth - x).nan_to_num_(0.0, 0.0, 0.0)
            # Two rivals cannot change places unless one of them goes half the way.
            is_held = self._gaps.abs() <= 2 * back.abs()
        else:
            gaps = site.gaps(self._levels)
            back = (gaps - self._gaps).nan_to_num_(0.0, 0.0, 0.0)
            is_held = gaps.mul_(self._gaps) <= 0
        if measure:
            self._squares.addcmul_(back, back)
        return back.mul_(is_held)

    def conclude(self, draws: int) -> bool:
        """Keep only the elements in reach, and say whether there are any."""
        rivals = 2 if self._is_selection else 1
        reach = self._squares.mul_(rivals / draws).sqrt_().mul_(0.0 if self._is_exact else _REACH)
        distances = self._gaps.abs()
        is_near = (distances <= _BAD_LUCK * reach) & (reach > 0)
        if is_near.any():
            typical = reach[is_near].square().mean().sqrt()
            reach = torch.maximum(reach, torch.minimum(_BAD_LUCK * reach, typical))
            is_near &= distances <= reach
        if self._is_free_at_kink:
            is_at_kink = distances <= TIE
            is_near |= is_at_kink
            if self._is_selection and is_at_kink.any():
                places = is_at_kink.flatten().nonzero()[:, 0]
                values, groups = self._truth.flatten()[places].unique(return_inverse=True)
                self.ties = Ties(places, groups, len(values))
        self._near = torch.atleast_1d(is_near).nonzero(as_tuple=True)
        self._gaps = torch.atleast_1d(self._gaps)[self._near]
        self._reach = torch.atleast_1d(reach)[self._near]
        self._draws = draws
        self._truth = self._squares = self._levels = None
        return bool(len(self._gaps))

    def cross(self, x: Any, draw: int, sizes: Noise) -> Any:
        """Return the moves that take a random half of the elements in reach across, if any."""
        gaps = self._gaps
        if not len(gaps):
            return None
        round_, draw = divmod(draw, self._draws)
        if round_ != self._round:
            self._round = round_
            self._patterns, self._favoured = _choose_draws(self._draws, self._near, round_)
        side = 1 if draw % 2 else -1
        is_taken = (self._patterns & 1 << draw != 0) | (gaps == 0)
        directions = torch.where(gaps == 0, side, gaps.sign())
        least = torch.atleast_1d(x)[self._near].abs() * _LEAST_RELATIVE + _LEAST
        shares = 0.7 + 0.17 * sizes.numbers(gaps.shape, gaps.device)
        if self._is_selection:
            # Of several rivals, each has a draw in which it passes the others.
            shares = torch.where(self._favoured == draw, shares, shares * _UNFAVOURED)
        beyond = directions * shares * torch.maximum(self._reach, least)
        moves = torch.atleast_1d(torch.zeros_like(x))
        # Behind an element there may be another step in reach, as for a rounding.
        back = -beyond if self._jumps else 0.0
        moves[self._near] = torch.where(is_taken, gaps + beyond, back).nan_to_num_(0.0, 0.0, 0.0)
        return moves.view(x.shape)


def _choose_draws(draws: int, near: tuple[Any, ...], round_: int) -> tuple[Any, Any]:
    """Choose about half of the draws for each element, as bits, and one of those.

    Two elements with the same draws could hide each other's effects in a sum. So those that lie in
    one line along an axis get different ones, as far as there are enough.
    """
    choices = [
        (sum(1 << draw for draw in chosen), favoured)
        for size in range(draws // 2 - 1, draws // 2 + 2)
        for chosen in itertools.combinations(range(draws), size)
        for favoured in chosen
    ]
    places = np.stack([along.cpu().numpy() for along in near])
    count = places.shape[1]
    generator = np.random.default_rng([count, round_] if round_ else count)
    picks = generator.choice(choices, count).reshape(-1, 2)
    for _ in range(_RETRIES):
        is_repeat = _repeats_in_lines(places, picks[:, 0])
        if not is_repeat.any():
            break
        picks[is_repeat] = generator.choice(choices, is_repeat.sum())
    patterns, favoured = torch.from_numpy(picks).to(near[0].device).unbind(1)
    return patterns, favoured


def _repeats_in_lines(places: Any, patterns: Any) -> Any:
    """Mark the elements that have the pattern of an earlier one in a line through them."""
    is_repeat = np.zeros(len(patterns), bool)
    for axis in range(len(places)):
        keys = places.copy()
        keys[axis] = patterns
        flat = np.ravel_multi_index(tuple(keys), keys.max(1) + 1)
        is_first = np.zeros_like(is_repeat)
        is_first[np.unique(flat, return_index=True)[1]] = True
        is_repeat |= ~is_first
    return is_repeat
