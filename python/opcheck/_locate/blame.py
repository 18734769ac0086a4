"""Gives each call its verdict, children first, and decides what cannot be told apart."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from opcheck_worker.errors import summary

from .._nested import Path
from . import layer_verdict, trees, verdicts
from .counterparts import Counterparts
from .recording import Call
from .rehearsal import RandomError, Rehearsal, rehearse
from .replay import Piece, UnlikeError
from .snapshots import Point
from .verdicts import Outcome, has_failed

#: An error of this many tolerances would still show, were its call judged with its neighbours.
_GROSS = 10.0


class _NoPieceError(Exception):
    """Says why the reference cannot replay a call."""


@dataclass
class _Judged:
    piece: Piece
    found: Outcome


class Blame:
    def __init__(
        self, calls: list[Call], counterparts: Counterparts, terms: Mapping[str, Any]
    ) -> None:
        self._counterparts = counterparts
        self._terms = terms
        self._counts = Counter(call.name for call in calls)
        self._writes: dict[Call, set[Path]] = {}
        self.outcomes: dict[Call, Outcome] = {}
        #: The calls that have no verdict of their own, each with the call that it counts toward.
        self.within: dict[Call, Call] = {}
        #: The calls that cannot be replayed alone, and that nothing has taken in yet.
        self._inseparable: set[Call] = set()
        for call in calls:
            self._settle(call)

    def _settle(self, call: Call) -> None:
        inseparable = {child for child in self._open(call) if child in self._inseparable}
        try:
            judged = self._first_replayable(call, inseparable)
        except RandomError:
            why = "it draws random numbers, as dropout does"
            self.outcomes[call] = verdicts.outcome("unchecked", why)
            return
        except _NoPieceError as error:
            self.outcomes[call] = verdicts.outcome("unchecked", str(error))
            self._inseparable.add(call)
            return
        if has_failed(judged.found):
            judged = self._blame_overwriting_child(judged) or judged
        if _is_gross(judged.found):
            judged = self._in_any_order(judged) or judged
        judged = self._as_a_group(judged) or self._with_replaced(judged) or judged
        self._conclude(judged)

    def _open(self, call: Call) -> Iterator[Call]:
        """Go through the calls within one, which nothing has taken in."""
        for child in call.children:
            if child not in self.within:
                yield child
            yield from self._open(child)

    def _first_replayable(self, call: Call, inseparable: set[Call]) -> _Judged:
        if call.name not in self._counterparts.modules:
            raise _NoPieceError("the reference has no module of this name")
        failed = {child for child in call.children if has_failed(self.outcomes[child])}
        attempts = [inseparable, set(), inseparable | failed, inseparable | set(call.children)]
        errors: list[Exception] = []
        for index, absorbed in enumerate(attempts):
            if absorbed not in attempts[:index]:
                try:
                    return self._judge(call, absorbed)
                except (_NoPieceError, RandomError) as error:
                    errors.append(error)
        raise errors[0]

    def _judge(self, call: Call, absorbed: set[Call], *, keeps_overwrites: bool = False) -> _Judged:
        piece, rehearsal = self._rehearse(call, absorbed, keeps_overwrites=keeps_overwrites)
        seen = rehearsal.seen
        lack = seen.missing and f"it does not give the reference's `{seen.missing[0]}`"
        if lack and not rehearsal.results:
            raise _NoPieceError(lack)
        if seen.private and self._counts[call.name] > 1:
            raise _NoPieceError(f"it does not keep `{seen.private[0]}` as the reference does")
        self._writes[call] = seen.writes
        found = layer_verdict.judge(piece, rehearsal, self._terms)
        # An inner layer's caller shows whether what it lacks is needed.
        if lack and call.parent is None and not has_failed(found):
            raise _NoPieceError(lack)
        return _Judged(piece, found)

    def _rehearse(
        self, call: Call, absorbed: set[Call], *, keeps_overwrites: bool
    ) -> tuple[Piece, Rehearsal]:
        """Take in each child that the reference calls in another way, until the rest fit."""
        absorbed = {ancestor for child in absorbed for ancestor in _way_up(child, call)}
        while True:
            given, inner = self._split(call, absorbed)
            piece = Piece(call, given, inner, self._counterparts, self._writes, keeps_overwrites)
            try:
                return piece, rehearse(piece)
            except UnlikeError as unlike:
                absorbed.update(unlike.calls)
            except RandomError:
                raise
            except Exception as error:
                raise _NoPieceError(
                    f"the reference fails on its inputs: {summary(error)}"
                ) from error

    def _split(self, call: Call, absorbed: set[Call]) -> tuple[list[Call], list[Call]]:
        """List the outermost calls whose results are given, and the calls around those."""
        given, inner = [], []
        for child in call.children:
            if (
                child in absorbed
                or child in self.within
                or child.name not in self._counterparts.modules
            ):
                deeper_given, deeper_inner = self._split(child, absorbed)
                given += deeper_given
                inner += [child, *deeper_inner]
            else:
                given.append(child)
        return given, inner

    def _blame_overwriting_child(self, judged: _Judged) -> _Judged | None:
        """A child may overwrite an argument, as long as its caller does not read that again."""
        piece = judged.piece
        suspects = [child for child in piece.given if self._writes.get(child) == set()]
        suspects = [child for child in suspects if _overwrites_argument(child)]
        again = self._retry(piece, set(), keeps_overwrites=True) if suspects else None
        if again is None:
            return None
        for child in suspects:
            found = self.outcomes[child]
            found["status"] = "fail"
            found["message"] = "it overwrites an argument, which its caller goes on to read"
        return again

    def _as_a_group(self, judged: _Judged) -> _Judged | None:
        """Calls may make up for each other, as when a norm is folded into a convolution."""
        call = judged.piece.call
        failed = [child for child in self._open(call) if _is_gross(self.outcomes[child])]
        near = [child for child in failed if child.parent is call]
        for group in (near, failed) if near != failed else (near,):
            branches = {_way_up(child, call)[-1] for child in group}
            if len(branches) + _is_gross(judged.found) >= 2 and self._are_rebuilt(group):
                again = self._retry(judged.piece, set(group))
                if again:
                    return again
        return None

    def _in_any_order(self, judged: _Judged) -> _Judged | None:
        """The calls of a shared module are paired in order, which the model need not keep."""
        given = judged.piece.given
        counts = Counter(child.name for child in given)
        repeated = {child for child in given if counts[child.name] > 1}
        return self._retry(judged.piece, repeated) if repeated else None

    def _with_replaced(self, judged: _Judged) -> _Judged | None:
        """One module may do the work of another, which an `Identity` has replaced."""
        modules = self._counterparts.modules
        children = [child for child in judged.piece.given if child not in self.within]
        replaced = {one for one in children if type(one.module) is not type(modules[one.name])}
        failed = {one for one in children if _is_gross(self.outcomes[one])}
        if not failed or not replaced - failed:
            return None
        return self._retry(judged.piece, replaced | failed)

    def _are_rebuilt(self, group: list[Call]) -> bool:
        """Say whether any has another class or other weights than the reference's."""
        modules = self._counterparts.modules
        return any(
            type(call.module) is not type(modules[call.name])
            or "holds other values" in self.outcomes[call].get("reason", "")
            for call in group
        )

    def _retry(
        self, piece: Piece, more: set[Call], *, keeps_overwrites: bool = False
    ) -> _Judged | None:
        """Judge the piece with more calls taken in, and give the result only if it passes."""
        absorbed = {*piece.absorbed, *more}
        try:
            again = self._judge(piece.call, absorbed, keeps_overwrites=keeps_overwrites)
        except (_NoPieceError, RandomError):
            return None
        return again if again.found["status"] == "pass" else None

    def _conclude(self, judged: _Judged) -> None:
        call, found = judged.piece.call, judged.found
        for child in judged.piece.absorbed:
            own = self.outcomes[child]
            is_made_up_for = found["status"] == "pass" and _is_gross(own)
            if child in self._inseparable or is_made_up_for:
                self._inseparable.discard(child)
                self.within[child] = call
            elif has_failed(own) and has_failed(found) and child not in self.within:
                why = f"it cannot be judged apart from `{child.name}`, which is at fault"
                found = verdicts.outcome("unchecked", why)
        self.outcomes[call] = found

    def verdict_over(self, call: Call) -> Outcome:
        """Give its own outcome, or that of the call that it counts toward."""
        while call in self.within:
            call = self.within[call]
        return self.outcomes[call]


def _way_up(call: Call, top: Call) -> list[Call]:
    """List a call, and those between it and `top`."""
    way = [call]
    while way[-1].parent not in (top, None):
        way.append(way[-1].parent)
    return way


def _overwrites_argument(call: Call) -> bool:
    after = trees.leaves([call.after["args"], call.after["kwargs"]])
    return any(isinstance(leaf, Point) and leaf.overwrites for leaf in after.values())


def _is_gross(found: Outcome) -> bool:
    failed = [tensor for tensor in found["tensors"] if tensor["status"] == "fail"]
    # A figure that is not finite is text.
    return any(isinstance(one["used"], str) or one["used"] > _GROSS for one in failed)
