"""Provides what xtask's commands need, and prints where it is, as lines of `NAME=path`.

It first finds out what only the user can install. If there is any such thing, it stops before any
long download, with one command that installs it all.
"""

from __future__ import annotations

import argparse
import os
import signal
import sys
from pathlib import Path

WORKSPACE = Path(__file__).resolve().parents[2]
sys.path.append(str(WORKSPACE / "python"))

import provision
import tools
from needs import CXX, VENV, MissingError, Need
from private_apt import PrivateApt
from provision import SetupError
from tools import CHROMIUM, CLANG, Tool


def cache_folder() -> Path:
    """`src/setup/venv.rs` follows the same rule."""
    if cache := os.environ.get("OPCHECK_CACHE"):
        return Path(cache).absolute()
    if caches := os.environ.get("XDG_CACHE_HOME"):
        return Path(caches, "opcheck").absolute()
    try:
        return Path.home() / ".cache/opcheck"
    except RuntimeError as error:
        advice = "set OPCHECK_CACHE to a folder with 6 GB free"
        raise SetupError(f"there is no home folder: {advice}") from error


def read_pins() -> list[str]:
    files = [WORKSPACE / folder / "requirements.txt" for folder in ("python", "xtask")]
    return [pin for file in files for pin in provision.read_pins(file.read_text())]


def venv_folder(cache: Path, pins: list[str]) -> Path:
    torch = next(pin for pin in pins if pin.startswith("torch=="))
    return cache / torch.replace("==", "-")


def lacks_compiler() -> bool:
    # CXX may hold a wrapper and flags, which the cc crate knows how to read.
    return "CXX" not in os.environ and not provision.works("c++", "--version")


def lacks_venv_module(venv: Path, pins: list[str]) -> bool:
    """The module is needed only to install uv, and uv only to install the packages."""
    if provision.find_libtorch(venv, pins) or provision.find_uv(venv.parent):
        return False
    return not provision.has_venv_module()


def provide_tools(wanted: list[Tool], cache: Path, missing: list[Need]) -> dict[Tool, Path]:
    """Return each tool's program. Download nothing large if anything else is `missing`."""
    programs = tools.find(wanted, cache)
    if len(programs) == len(wanted):
        return programs
    with provision.locked(cache), PrivateApt(cache / "apt") as apt:
        # Another setup may have done the work while this one waited.
        programs = tools.find(wanted, cache)
        absent = [tool for tool in wanted if tool not in programs]
        unavailable = [tool.need for tool in absent if not apt.offers(tool.package)]
        if missing or unavailable:
            raise MissingError(missing + unavailable)
        failed = []
        for tool in absent:
            try:
                programs[tool] = tools.unpack(tool, cache, apt)
            except SetupError as error:
                provision.say(f"warning: {error}")
                failed.append(tool.need)
        if failed:
            raise MissingError(failed)
    return programs


def provide(*, compiler: bool, test_tools: bool) -> dict[str, Path]:
    """Return where everything is, by the names that `xtask/src/provide.rs` reads."""
    cache = cache_folder()
    pins = read_pins()
    venv = venv_folder(cache, pins)

    missing = []
    if compiler and lacks_compiler():
        missing.append(CXX)
    if lacks_venv_module(venv, pins):
        missing.append(VENV)
    wanted = []
    if test_tools:
        wanted.append(CLANG)
        if not os.environ.get("OPCHECK_TEST_CHROMIUM"):
            wanted.append(CHROMIUM)
    programs = provide_tools(wanted, cache, missing)
    if missing:
        raise MissingError(missing)

    paths = {
        "LIBTORCH": provision.provide(venv, pins),
        "PYTHON": venv / "bin/python",
    }
    if CHROMIUM in programs:
        paths["CHROMIUM"] = programs[CHROMIUM]
    if programs.get(CLANG) == CLANG.launcher(cache):
        paths["CLANG_FOLDER"] = programs[CLANG].parent
    return paths


def main() -> int:
    # Ctrl-C needs no traceback and no cleaning up: the next run repairs what was cut off.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--compiler", action="store_true", help="require a C++ compiler")
    parser.add_argument("--test-tools", action="store_true", help="provide clang and Chromium")
    options = parser.parse_args()
    try:
        paths = provide(compiler=options.compiler, test_tools=options.test_tools)
    except SetupError as error:
        print(error)
        return provision.TROUBLE
    for name, path in paths.items():
        print(f"{name}={path}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
