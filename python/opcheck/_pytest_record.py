"""Gathers the checks of a pytest run, from all its processes, for the reports and the gate."""

from __future__ import annotations

import json
import os
from collections.abc import Generator
from typing import Any

import pytest

from . import _engine, _session

#: The attribute of a test's report in which its checks travel to xdist's controller.
_CHECKS = "opcheck_checks"
#: pytest's options that leave tests out.
_FILTERS = ("keyword", "markexpr", "deselect", "lf", "stepwise", "ignore", "ignore_glob")


class Record:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._folder = str(config.invocation_params.dir)
        self._test = _session.Test()
        self._checks: dict[tuple[str, str], list[dict[str, Any]]] = {}
        self._text = ""
        self._is_controller = not hasattr(config, "workerinput")
        if self._is_controller:
            try:
                _engine.ask(self._request("try_files"))
            except ValueError as error:
                raise pytest.UsageError(str(error)) from None

    def _request(self, kind: str) -> _engine.Message:
        option = self._config.option
        return {
            "type": kind,
            "folder": self._folder,
            "reports": option.opcheck_report,
            "baseline": option.opcheck_baseline,
            "save_baseline": option.opcheck_save_baseline,
        }

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, Any, None]:
        option = self._config.option
        self._test = _session.Test(
            item.nodeid,
            os.path.relpath(item.path, self._folder),
            measure=bool(option.opcheck_save_baseline),
            pictures=any(name.lower().endswith(".html") for name in option.opcheck_report),
        )
        with _session.running(self._test):
            yield

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(self) -> Generator[None, Any, None]:
        report = (yield).get_result()
        # As text, since xdist cannot send every number that JSON has.
        setattr(report, _CHECKS, json.dumps(self._test.take_reports()))

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        checks = json.loads(getattr(report, _CHECKS, "[]"))
        # A test that is run again replaces what it left before.
        self._checks[report.nodeid, report.when or ""] = [
            {"report": check, "is_excused": not report.failed} for check in checks
        ]

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        config = self._config
        if not self._is_controller or config.option.collectonly:
            return
        is_cut_short = bool(session.shouldstop or session.shouldfail) or session.exitstatus not in (
            pytest.ExitCode.OK,
            pytest.ExitCode.TESTS_FAILED,
        )
        is_filtered = any(config.getoption(name, None) for name in _FILTERS)
        request = self._request("conclude") | {
            "checks": [check for key in sorted(self._checks) for check in self._checks[key]],
            "paths": config.args,
            "filtered": is_cut_short or is_filtered or any("::" in arg for arg in config.args),
        }
        try:
            reply = _engine.ask(request)
        except ValueError as error:
            reply = {"text": str(error), "has_failed": True}
        self._text = reply["text"]
        if reply["has_failed"] and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._text:
            terminalreporter.section("opcheck")
            terminalreporter.write_line(self._text.strip("\n"))
