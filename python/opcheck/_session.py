"""What a check learns from the test that makes it, and leaves with that test."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ._result import Result


class Test:
    """Outside the plugin's care, this stands for no test at all, and keeps nothing."""

    def __init__(self, test_id: str | None = None, file: str = "", **wishes: bool) -> None:
        self._id = test_id
        self._file = file
        self._wishes = wishes
        self._count = 0
        self._labels: set[str] = set()
        self._reports: list[dict[str, Any]] = []

    def describe(self, kernel: str, name: str | None) -> dict[str, Any]:
        """Give the fields of a request that name the next check."""
        if self._id is None:
            return {"id": name or kernel, "file": None}
        self._count += 1
        label = name or (str(self._count) if self._count > 1 else "")
        if label in self._labels:
            label = f"{label}/{self._count}"
        self._labels.add(label)
        case_id = f"{self._id}/{label}" if label else self._id
        return {"id": case_id, "file": self._file, **self._wishes}

    def add(self, result: Result) -> None:
        if self._id is None:
            return
        # Of a probe's hundreds of cases, a report keeps the faults and the plainest.
        cases = result.report["cases"][: len(result.faults) + 1]
        self._reports.append(result.report | {"cases": cases})

    def take_reports(self) -> list[dict[str, Any]]:
        """Hand over the JSON report of each check since this was last asked."""
        reports, self._reports = self._reports, []
        return reports


_tests = [Test()]


def current() -> Test:
    return _tests[-1]


@contextmanager
def running(test: Test) -> Iterator[None]:
    _tests.append(test)
    try:
        yield
    finally:
        _tests.pop()
