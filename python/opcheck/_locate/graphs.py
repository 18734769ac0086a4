"""Carries out `locate` for the nodes of an ONNX graph."""

from __future__ import annotations

import math
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from opcheck_worker.errors import summary

from .._result import Result
from . import fusions, graph_inputs, graph_verdict, verdicts
from .graph import Graph
from .graph_runs import Backend, BackendError, save_case
from .graph_truth import Truth, is_arithmetic
from .verdicts import TERMS, Outcome, has_failed

#: The search for faults under fusion ends after this many.
_MOST_FUSED = 8


def locate(request: Mapping[str, Any], options: Mapping[str, Any]) -> Result:
    report = verdicts.Report(options)
    run = _Run(request, options)
    feeds, origin = graph_inputs.of(run.graph, request)
    run.graph.values |= feeds
    run.notes.append(f"the inputs are {origin}")
    run.judge_all()
    evaluator = verdicts.party("onnx", "onnx", onnx.__version__, "cpu") | {"notes": ["in float64"]}
    return report.conclude([run.backend.party, evaluator], run.outcomes, run.notes)


class _Run:
    def __init__(self, request: Mapping[str, Any], options: Mapping[str, Any]) -> None:
        self._request = request
        self._terms = {key: options[key] for key in TERMS if key in options}
        self._repro = Path(options["repro"])
        self.graph = Graph(request["model"])
        self.backend = Backend(request)
        self._all = list(range(len(self.graph.nodes)))
        self.outcomes: list[Outcome] = []
        self.notes: list[str] = []

    def judge_all(self) -> None:
        graph = self.graph
        try:
            graph.values |= self.backend.run(graph.exposed(graph.written(self._all)), graph.values)
        except BackendError as error:
            verdicts.remark(error.found, "it was asked for the result of every node")
            self._add(error.found, "(model)", "whole model")
            return
        drifts = self._drifts()
        for index in self._all:
            results = {name: graph.values[name] for name in graph.written([index])}
            found = graph_verdict.judge(graph, [index], results, self._terms)
            self._add_part(found, [index], list(results))
            found["layer"]["drift"] = drifts.get(next(iter(results), ""))
        judged = sum(found["status"] == "pass" or has_failed(found) for found in self.outcomes)
        self.notes.append(verdicts.share_judged(judged, len(self._all), "nodes"))
        self._note_origins()
        if any(map(has_failed, self.outcomes)):
            self.notes.append("faults that show only under fusion are sought once no node has one")
        else:
            self._add(self._judge_whole(), "(model)", "whole model")

    def _add(self, found: Outcome, name: str, kind: str) -> None:
        found |= {"id": name, "op": kind, "layer": {"depth": 0, "drift": None}}
        self.outcomes.append(found)

    def _add_part(self, found: Outcome, part: Sequence[int], outputs: Sequence[str]) -> None:
        graph = self.graph
        name = " + ".join(graph.names[index] for index in part)
        self._add(found, name, " + ".join(graph.nodes[index].op_type for index in part))
        if has_failed(found):
            folder = self._repro / verdicts.stem(name)
            save_case(folder, graph.model_of(part, outputs), graph.values)
            words = ["opcheck", "locate", str(folder / "model.onnx")]
            for flag in ("backend", "python", "compute", "accumulate"):
                words += [f"--{flag}={self._request[flag]}"] if self._request[flag] else []
            found["rerun"] = shlex.join(words)

    def _drifts(self) -> dict[str, float | str]:
        graph = self.graph
        try:
            truths = Truth(graph, self._all, graph.written(self._all)).compute()
        except Exception:  # noqa: BLE001
            self.notes.append("there is no drift, as onnx's evaluator cannot run the whole model")
            return {}
        drifts: dict[str, float | str] = {}
        for name, right in truths.items():
            got = graph.values[name]
            if is_arithmetic(got) and got.shape == np.shape(right):
                is_finite = np.isfinite(right)
                error = np.linalg.norm((got - right)[is_finite])
                with np.errstate(all="ignore"):
                    drift = float(error / np.linalg.norm(right[is_finite])) if error else 0.0
                drifts[name] = drift if math.isfinite(drift) else "nan"
        return drifts

    def _note_origins(self) -> None:
        graph = self.graph
        for kind, test in (("NaN", np.isnan), ("infinity", np.isinf)):
            for index in self._all:
                values = [graph.values[name] for name in graph.written([index])]
                is_constant = graph.nodes[index].op_type == "Constant"
                if not is_constant and any(is_arithmetic(x) and test(x).any() for x in values):
                    self.notes.append(f"the first {kind} is in a result of `{graph.names[index]}`")
                    break

    def _judge_whole(self) -> Outcome:
        """Run the model as it is, in which the backend may fuse what it likes."""
        graph = self.graph
        if any(graph_verdict.is_random(graph, index) for index in self._all):
            return verdicts.outcome("unchecked", "it draws random numbers")
        try:
            try:
                results = self.backend.run(graph.model, graph.values)
                results = {name: results[name] for name in graph.leaving(self._all)}
                if not fusions.differs(graph, self._all, results):
                    why = f"it errs less than {fusions.TIMES} times as much as its nodes one by one"
                    return verdicts.outcome("pass") | {"reason": why}
                why = f"it errs over {fusions.TIMES} times as much as its nodes one by one"
                whole = verdicts.outcome("fail", why)
            except BackendError as error:
                whole = error.found
            return self._narrow(whole) if has_failed(whole) else whole
        except (NotImplementedError, RuntimeError, TypeError, ValueError) as error:
            why = f"it differs from its nodes, and onnx's evaluator fails: {summary(error)[:200]}"
            return verdicts.outcome("unchecked", why)

    def _narrow(self, whole: Outcome) -> Outcome:
        """Add the smallest parts that fail, and return what is left to say of the whole."""
        graph = self.graph
        search = fusions.Search(graph, self.backend)
        rest = [i for i in self._all if not graph.constants.issuperset(graph.written([i]))]
        parts: list[Outcome] = []
        while len(parts) < _MOST_FUSED and search.fails(rest):
            part = search.smallest(rest)
            try:
                found = graph_verdict.judge(graph, part, search.run(part), self._terms)
            except BackendError as error:
                found = error.found
            verdicts.remark(found, "each of these nodes is right when its result is asked for")
            self._add_part(found, part, graph.leaving(part))
            parts.append(found)
            rest = [index for index in rest if index > part[-1]]
        if len(parts) == _MOST_FUSED:
            self.notes.append(f"the search for fused nodes ended after {_MOST_FUSED}")
        if any(map(has_failed, parts)):
            return verdicts.outcome("unchecked", "it is wrong by way of the fused nodes that fail")
        if parts:
            why = f"{whole['message']}, but rounding explains the fused nodes that differ"
            return verdicts.outcome("unchecked", why)
        verdicts.remark(whole, "no part of it fails alone")
        return whole
