"""Records which of the user's files are imported, and keeps bytecode caches away from them.

A cached .pyc is trusted by size and whole seconds of modification time, so a quick edit could
otherwise be checked as its previous version.
"""

from __future__ import annotations

import hashlib
import os
import sys
import sysconfig
from importlib.machinery import ExtensionFileLoader, ModuleSpec, SourceFileLoader
from pathlib import Path
from types import CodeType, FrameType, ModuleType

# What these load from outside their own folders is code that they generated.
_GENERATORS = ("torch", "triton", "tinygrad", "jax")


class Sources:
    """Watches every later import, including those made by file name."""

    def __init__(self, entry: str) -> None:
        self._entry = entry
        self.hashes: dict[str, str] = {}
        folders = [sysconfig.get_path("stdlib"), str(Path(os.__file__).parent)]
        for name in ("numpy", *_GENERATORS):
            folders += getattr(sys.modules.get(name), "__path__", [])
        self._libraries = tuple(os.path.realpath(folder) + os.sep for folder in folders)
        self._watch()

    def record(self, path: str) -> bytes:
        """Read a file, and note the hash of exactly what was read."""
        content = Path(path).read_bytes()
        self.hashes[os.path.abspath(path)] = hashlib.sha256(content).hexdigest()
        return content

    def _watch(self) -> None:
        cached_code = SourceFileLoader.get_code
        create_extension = ExtensionFileLoader.create_module

        def get_code(loader: SourceFileLoader, name: str) -> CodeType | None:
            if not self._is_own(name, loader.path):
                return cached_code(loader, name)
            return compile(self.record(loader.path), loader.path, "exec", dont_inherit=True)

        def create_module(loader: ExtensionFileLoader, spec: ModuleSpec) -> ModuleType:
            if self._is_own(spec.name, loader.path):
                self.record(loader.path)
            return create_extension(loader, spec)

        SourceFileLoader.get_code = get_code  # type: ignore[assignment]
        ExtensionFileLoader.create_module = create_module  # type: ignore[assignment]

    def _is_own(self, name: str, path: str) -> bool:
        if name == self._entry:
            return True
        real = os.path.realpath(path)
        installed = {"site-packages", "dist-packages"} & {*Path(path).parts, *Path(real).parts}
        return not (installed or real.startswith(self._libraries) or _importer() in _GENERATORS)


def _importer() -> str:
    """Name the package whose code asked for the import under way."""
    frame: FrameType | None = sys._getframe()  # noqa: SLF001
    while frame:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package not in ("importlib", __package__) and not package.startswith("_frozen"):
            return package
        frame = frame.f_back
    return ""
