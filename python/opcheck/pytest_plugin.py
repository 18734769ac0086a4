"""The options of the pytest plugin. The rest is loaded only by a run that uses them."""

from __future__ import annotations

from pathlib import Path

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("opcheck")
    group.addoption(
        "--opcheck-report",
        action="append",
        default=[],
        metavar="FILE",
        help="write a report of the checks: .json, .xml (JUnit), .md or .html",
    )
    group.addoption(
        "--opcheck-baseline",
        metavar="FILE",
        help="fail if any error has grown beyond noise since this baseline",
    )
    group.addoption(
        "--opcheck-save-baseline",
        metavar="FILE",
        help="record each tensor's error in this baseline",
    )
    group.addoption(
        "--opcheck-backend",
        metavar="BACKEND",
        help="the candidate for spec files; by default that of opcheck.toml",
    )
    parser.addini("opcheck_specs", "patterns of spec files to collect as tests", type="args")


def pytest_configure(config: pytest.Config) -> None:
    option = config.option
    if option.opcheck_report or option.opcheck_baseline or option.opcheck_save_baseline:
        from ._pytest_record import Record

        config.pluginmanager.register(Record(config), "opcheck-record")


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    if file_path.suffix not in (".yaml", ".yml", ".json"):
        return None
    patterns = parent.config.getini("opcheck_specs")
    is_matched = any(file_path.match(pattern) for pattern in patterns)
    is_named = parent.config.option.opcheck_backend and parent.session.isinitpath(file_path)
    if not is_matched and not is_named:
        return None
    from ._pytest_specs import SpecFile

    return SpecFile.from_parent(parent, path=file_path)
