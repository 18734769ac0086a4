"""Records which of the user's files are imported, and keeps bytecode caches away from them.

A cached .pyc is trusted by size and whole seconds of modification time, so a quick edit could
otherwise be checked as its previous version.
"""

from __future__ import annotations

import ast
import hashlib
import os
import sys
from importlib.machinery import ExtensionFileLoader, ModuleSpec, SourceFileLoader
from pathlib import Path
from types import CodeType, FrameType, ModuleType

from . import reads, watched
from .folders import GENERATORS, Folders


class Sources:
    """Watches every later import, including those made by file name."""

    def __init__(self, entry: str, home: str) -> None:
        self._entry = entry
        self.hashes: dict[str, str] = {}
        self._folders = Folders()
        self._reads = reads.watcher()
        if self._reads:
            self._reads.folders.add_home(home)
        self._watch()

    def record(self, path: str) -> bytes:
        """Read a file, and note the hash of exactly what was read."""
        watched.note_read(path)
        content = Path(path).read_bytes()
        self.hashes[os.path.abspath(path)] = hashlib.sha256(content).hexdigest()
        return content

    def _watch(self) -> None:
        cached_code = SourceFileLoader.get_code
        create_extension = ExtensionFileLoader.create_module

        def get_code(loader: SourceFileLoader, name: str) -> CodeType | None:
            self._note_import(name)
            if not self._is_own(name, loader.path):
                return cached_code(loader, name)
            source = self.record(loader.path)
            code = compile(source, loader.path, "exec", dont_inherit=True)
            if self._reads:
                # No loader hears of a package that the framework has imported already.
                self._reads.add_imports(_imported_by(source))
            return code

        def create_module(loader: ExtensionFileLoader, spec: ModuleSpec) -> ModuleType:
            self._note_import(spec.name)
            if self._is_own(spec.name, loader.path):
                self.record(loader.path)
            return create_extension(loader, spec)

        SourceFileLoader.get_code = get_code  # type: ignore[assignment]
        ExtensionFileLoader.create_module = create_module  # type: ignore[assignment]

    def _note_import(self, name: str) -> None:
        if self._reads and not _is_for_generator():
            self._reads.add_imports([name])

    def _is_own(self, name: str, path: str) -> bool:
        if name == self._entry:
            return True
        return not (self._folders.is_installed(path) or _importer() in GENERATORS)


def _imported_by(source: bytes) -> list[str]:
    """List the modules that a file's import statements name."""
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module and node.level == 0:
            names.append(node.module)
    return names


def _is_for_generator() -> bool:
    """Whether the import under way is a framework's own, directly or through other packages."""
    frame: FrameType | None = sys._getframe()  # noqa: SLF001
    while frame:
        if str(frame.f_globals.get("__name__")).partition(".")[0] in GENERATORS:
            return True
        frame = frame.f_back
    return False


def _importer() -> str:
    """Name the package whose code asked for the import under way."""
    frame: FrameType | None = sys._getframe()  # noqa: SLF001
    while frame:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package not in ("importlib", __package__) and not package.startswith("_frozen"):
            return package
        frame = frame.f_back
    return ""
