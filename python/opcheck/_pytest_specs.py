"""Spec files as tests: one for each case."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from . import _engine, _session, _verdict
from ._result import Mismatch, Result, Unchecked


def _ask(node: pytest.Item | pytest.Collector, request: _engine.Message) -> _engine.Message:
    folder = node.config.invocation_params.dir
    path = os.path.relpath(node.path, folder)
    return _engine.ask({"folder": str(folder), "path": path, **request})


class SpecFile(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        try:
            cases = _ask(self, {"type": "list"})["ids"]
        except ValueError as error:
            raise self.CollectError(str(error)) from None
        for case in cases:
            yield SpecCase.from_parent(self, name=case)


class SpecCase(pytest.Item):
    def runtest(self) -> None:
        request = {
            **_session.current().describe(self.name, None),
            "type": "run",
            "case": self.name,
            "backend": self.config.option.opcheck_backend,
            "python": sys.executable,
        }
        reply = _ask(self, request)
        _verdict.conclude(Result(reply["text"], reply["report"]), {}, "")

    def repr_failure(self, excinfo: Any, style: Any = None) -> Any:
        if isinstance(excinfo.value, (Mismatch, Unchecked, ValueError)):
            return str(excinfo.value)
        return super().repr_failure(excinfo, style)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name
