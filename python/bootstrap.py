"""Start a worker whose sources arrive on stdin, so that nothing is installed or left on disk.

The runner passes this text to `python -c`, then writes one line: {module name: source}.
"""

import sys

# `python -c` searches the working folder first, where a stray json.py would shadow the real one.
sys.path[:] = [entry for entry in sys.path if entry]

import importlib
import json
import linecache
from importlib.machinery import ModuleSpec
from types import ModuleType

PACKAGE = "opcheck_worker"


class Embedded:
    """Finds and loads the modules of the worker's package."""

    def __init__(self, sources: "dict[str, str]") -> None:
        self.sources = sources

    def find_spec(self, name: str, _path: object, _target: object = None) -> "ModuleSpec | None":
        package, _, stem = name.partition(".")
        if package != PACKAGE or (stem or "__init__") not in self.sources:
            return None
        return ModuleSpec(name, self, is_package=not stem)  # type: ignore[arg-type]

    def create_module(self, _spec: ModuleSpec) -> None:
        """Ask for an ordinary module."""

    def exec_module(self, module: ModuleType) -> None:
        stem = module.__name__.partition(".")[2] or "__init__"
        source = self.sources[stem]
        filename = f"<{PACKAGE}>/{stem}.py"
        # With no modification time, linecache never looks for the file.
        linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
        exec(compile(source, filename, "exec"), module.__dict__)


if sys.version_info < (3, 9):  # noqa: UP036
    sys.exit(f"opcheck needs Python 3.9 or later, and {sys.executable} is older")

if line := sys.stdin.buffer.readline():
    sys.meta_path.insert(0, Embedded(json.loads(line)))
    importlib.import_module(f"{PACKAGE}.main").main()
