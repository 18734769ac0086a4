"""Asks the engine for the verdict on one layer, and for the report on all."""

from __future__ import annotations

import hashlib
import os
import re
import time
from collections.abc import Mapping, Sequence
from typing import Any

from .. import _engine, _spec
from .._result import Result
from .._run import Asked
from .._workers import Function

#: A case of the JSON report.
Outcome = dict[str, Any]
#: The options that hold for every layer.
TERMS = ("tolerance", *_spec.DECLARATIONS)


def outcome(status: str, message: str | None = None) -> Outcome:
    """Make one for which the engine was not asked."""
    phases = dict.fromkeys(("golden_ms", "inputs_ms", "worker_ms", "judge_ms"), 0.0)
    made = {"id": "", "op": "", "backend": "", "status": status, "dtype": "", "seed": 0}
    times = {"candidate": None, "reference": None, "warmed_up": False, "phases": phases}
    rest = {"cached": False, "warnings": [], "tensors": [], "time": times, "message": message}
    return made | rest


def ask(
    spec: Mapping[str, Any], framework: str, functions: Mapping[str, Function], folder: str
) -> Outcome:
    """Judge recorded results. `functions` has the `kernel` that gives them, and the `reference`."""
    request: dict[str, Any] = {
        "type": "check",
        "id": "layer",
        "file": None,
        "pictures": True,
        "kernel": f"{framework}@kernel",
        "recorded": True,
        "repeat": 1,
        "deny": [],
        "may_store": False,
        "warnings": [],
        "spec": _spec.as_text({"op": "layer", **spec}, folder),
    }
    found: Outcome = Asked(request, functions).result.report["cases"][0]
    return found


def has_failed(found: Outcome) -> bool:
    return found["status"] in ("fail", "error", "crash", "timeout")


def remark(found: Outcome, text: str) -> None:
    found["reason"] = f"{found['reason']}; {text}" if found.get("reason") else text


def stem(name: str) -> str:
    """Make a file's name. The hash tells apart names that come out alike."""
    plain = re.sub(r"[^A-Za-z0-9]", "_", name)[-100:].strip("_") or "model"
    return f"{plain}-{hashlib.sha256(name.encode()).hexdigest()[:6]}"


def party(name: str, framework: str, version: str, device: str) -> dict[str, Any]:
    return {"name": name, "framework": framework, "version": version, "device": device, "notes": []}


def share_judged(judged: int, total: int, noun: str) -> str:
    percent = 100 * judged // max(total, 1)
    return f"{judged:,} of {total:,} {noun} were judged ({percent}%)"


class Report:
    """The files are tried at once, so that a mistake in a name costs no run."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        self._started = time.perf_counter()
        self._files = [os.fspath(path) for path in _listed(options.get("report"))]
        self._deny = _listed(options.get("deny"))
        files = {"reports": self._files, "baseline": None, "save_baseline": None}
        _engine.ask({"type": "try_files", **files})

    def conclude(
        self, parties: Sequence[dict[str, Any]], outcomes: list[Outcome], notes: list[str]
    ) -> Result:
        request = {
            "type": "located",
            "candidate": parties[0],
            "reference": parties[1],
            "outcomes": outcomes,
            "notes": notes,
            "seconds": time.perf_counter() - self._started,
            "deny": self._deny,
            "reports": self._files,
        }
        reply = _engine.ask(request)
        return Result(reply["text"], reply["report"])


def _listed(value: Any) -> list[Any]:
    if value is None:
        return []
    return list(value) if isinstance(value, (list, tuple)) else [value]
