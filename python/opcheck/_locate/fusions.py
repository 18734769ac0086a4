"""Finds faults that show only when a backend is free to fuse nodes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .graph import Graph
from .graph_runs import Backend, BackendError
from .graph_truth import Truth, are_equal, is_arithmetic, tensors

#: Nodes are suspect together if they err this many times as much as they do one by one.
TIMES = 16
_ROUNDOFFS = {"float64": 2.0**-53, "float32": 2.0**-24, "float16": 2.0**-11, "bfloat16": 2.0**-8}
#: Nodes are taken out one at a time only of a part that has no more than this.
_MOST_THINNED = 48


def differs(graph: Graph, part: Sequence[int], results: dict[str, Any]) -> bool:
    """Compare with the nodes one by one, whose errors have been found to be only rounding."""
    got = tensors(results)
    apart = tensors({name: graph.values[name] for name in results})
    if got.keys() != apart.keys():
        return True
    if all(apart[name] is None or _are_same(got[name], apart[name]) for name in got):
        return False
    truth = tensors(Truth(graph, part, list(results)).compute())
    return any(_is_far(got[name], apart[name], truth[name]) for name in got)


def _are_same(got: Any, apart: Any) -> bool:
    return got is not None and got.dtype == apart.dtype and are_equal(got, apart)


def _is_far(got: Any, apart: Any, truth: Any) -> bool:
    if apart is None or _are_same(got, apart):
        return False
    if got is None or (got.shape, got.dtype) != (apart.shape, apart.dtype):
        return True
    if not is_arithmetic(got):
        return not are_equal(got, truth)
    is_finite = np.isfinite(apart) & np.isfinite(truth)
    if not are_equal(got[~is_finite], apart[~is_finite]):
        return True
    right = truth[is_finite]
    own, usual = (np.abs(values[is_finite] - right) for values in (got, apart))
    rounding = _ROUNDOFFS[got.dtype.name] * np.abs(right)
    # The median sees small elements that are wrong beside large ones that are right.
    measures: list[Callable[[Any], Any]] = [np.max, np.median]
    return not all(of(own) <= TIMES * max(of(usual), of(rounding)) for of in measures)


class Search:
    def __init__(self, graph: Graph, backend: Backend) -> None:
        self._graph = graph
        self._backend = backend

    def run(self, part: Sequence[int]) -> dict[str, Any]:
        graph = self._graph
        return self._backend.run(graph.model_of(part, graph.leaving(part)), graph.values)

    def fails(self, part: Sequence[int]) -> bool:
        if not self._graph.leaving(part):
            return False
        try:
            return differs(self._graph, part, self.run(part))
        except BackendError as error:
            return bool(error.found["status"] != "unsupported")

    def smallest(self, part: list[int]) -> list[int]:
        """Narrow failing nodes down to the first of them that fail together."""
        end = _least(len(part), lambda size: self.fails(part[:size]))
        part = part[:end]
        size = _least(len(part), lambda size: self.fails(part[-size:]))
        part = part[-size:]
        if len(part) <= _MOST_THINNED:
            for index in list(part):
                fewer = [other for other in part if other != index]
                part = fewer if self.fails(fewer) else part
        return part


def _least(most: int, fails: Callable[[int], bool]) -> int:
    """Find the least size that fails, given that `most` does."""
    passing = 0
    while passing + 1 < most:
        middle = (passing + most) // 2
        if fails(middle):
            most = middle
        else:
            passing = middle
    return most
