"""Records what a reference reads besides its sources: files, libraries, variables and packages.

The record covers the worker's whole life, since a later call may use what an earlier one cached.
Under `--watch`, a kernel's files are followed too, but only to be passed on to the watch.
"""

from __future__ import annotations

import functools
import hashlib
import os
import sys
import threading
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from importlib.machinery import all_suffixes
from pathlib import Path
from types import FrameType
from typing import Any

from . import watched
from .channel import Message
from .folders import GENERATORS, Folders

#: The runner sets this for a reference. A candidate has no record, so that it keeps its speed.
_SWITCH = "OPCHECK_RECORD_READS"
_FRAMEWORKS = (*GENERATORS, "numpy", "jaxlib", "onnx", "onnxruntime")
#: These pass on their caller's request for a variable.
_GO_BETWEENS = ("os", "posixpath", "collections.abc", "_collections_abc")
#: These describe the shell, the terminal or the user, and differ from one login to the next.
_AMBIENT = frozenset(
    {"PATH", "HOME", "USER", "LOGNAME", "SHELL", "PWD", "OLDPWD", "SHLVL", "_", "HOSTNAME"}
    | {"TERM", "COLORTERM", "COLUMNS", "LINES", "NO_COLOR", "FORCE_COLOR", "DISPLAY", "CI"}
    | {"TMPDIR", "TEMP", "TMP", "LANG", "LANGUAGE"}
)
_AMBIENT_PREFIXES = ("LC_", "XDG_", "SSH_", "TERM_")
_WRITING = os.O_WRONLY | os.O_RDWR
_EVENTS = frozenset({"open", "os.rename", "tempfile.mkdtemp", "ctypes.dlopen", "sqlite3.connect"})


class Reads:
    def __init__(self, *, is_for_golden: bool) -> None:
        self._is_for_golden = is_for_golden
        self.folders = Folders()
        #: The hash of each file as it first was, or "" if it was looked for and was not there.
        self._files: dict[str, str] = {}
        #: The files and temporary folders that this process made.
        self._written: set[str] = set()
        self._variables: set[str] = set()
        self._imports: set[str] = set()
        self._packages: set[str] = set()
        #: The libraries that were loaded by name alone.
        self._library_names: set[str] = set()
        self._mapped = _mapped_libraries()
        self._may_have_mapped = True
        #: The rest of the names from the latest listing of the environment.
        self._listed: deque[str] = deque()
        self._thread = threading.local()
        sys.addaudithook(self._audit)
        sys.meta_path.append(self)
        if is_for_golden:
            self._watch_environment()

    def add_imports(self, modules: Iterable[str]) -> None:
        """Note modules that the user's code has imported, or may yet import."""
        self._imports.update(name.partition(".")[0] for name in modules)
        self._may_have_mapped = True

    def find_spec(self, name: str, folders: Sequence[str] | None, *_: object) -> None:
        """Note where a module would have been. As the last finder, this hears of failed imports."""
        importer: FrameType | None = sys._getframe(1)  # noqa: SLF001
        while importer and _package(importer).startswith(("importlib", "_frozen_importlib")):
            importer = importer.f_back
        if not importer or _package(importer) == __package__:
            return
        if self._is_standard(importer) or not self._is_own(importer):
            return
        for folder in sys.path if folders is None else folders:
            stem = os.path.abspath(os.path.join(folder, name.rpartition(".")[2]))
            if self.folders.is_data(stem) and not self.folders.is_shared(stem):
                # With no suffix, it is a package.
                for path in (stem + suffix for suffix in ("", *all_suffixes())):
                    if not os.path.exists(path):
                        self._note_file(path)

    def report(self) -> Message:
        """Give the fields of a `done` reply."""
        self._note_packages()
        if self._may_have_mapped:
            self._may_have_mapped = False
            self._note_libraries()
        if not self._is_for_golden:
            return {}
        files = [
            {"path": path, "sha256": digest}
            for path, digest in list(self._files.items())
            if not self._is_scratch(path, digest)
        ]
        return {"files": files, "env": sorted(self._variables), "packages": sorted(self._packages)}

    def _is_scratch(self, path: str, digest: str) -> bool:
        absolute = Path(os.path.abspath(path))
        if not self._written.isdisjoint(map(str, (absolute, *absolute.parents))):
            return True
        # Another program made it for the reference, which has removed it again.
        return bool(digest) and not absolute.exists()

    def _audit(self, event: str, args: tuple[Any, ...]) -> None:
        if event not in _EVENTS or getattr(self._thread, "is_busy", False):
            return
        target = args[1] if event == "os.rename" else args[0]
        if not isinstance(target, (str, bytes, os.PathLike)):
            return
        path = os.fsdecode(target)
        if "\0" in path:
            return
        if event in ("os.rename", "tempfile.mkdtemp") or (event == "open" and _replaces(args[2])):
            self._written.add(os.path.abspath(path))
            watched.note_written(path)
        elif event == "ctypes.dlopen" and os.sep not in path:
            self._note_library_name(path)
        else:
            self._may_have_mapped |= event == "ctypes.dlopen"
            self._note_opened(path)

    def _note_opened(self, path: str) -> None:
        absolute = os.path.abspath(path)
        if path in self._files or not self.folders.is_data(absolute):
            return
        reader = self._caller()
        if reader is not None and _package(reader) == __package__:
            return
        is_direct = reader is not None and self._is_own(reader)
        if is_direct or (os.path.exists(path) and not self.folders.is_shared(absolute)):
            self._note_file(path)

    def _note_library_name(self, name: str) -> None:
        self._may_have_mapped = True
        reader = self._caller()
        if reader is not None and self._is_own(reader):
            self._library_names.add(name.partition(".")[0])
            self._variables.add("LD_LIBRARY_PATH")

    def _note_libraries(self) -> None:
        """Note what the dynamic loader has found: libraries by name, and those that others need."""
        mapped = _mapped_libraries()
        for path in mapped:
            is_named = Path(path).name.partition(".")[0] in self._library_names
            is_users = path not in self._mapped and not self.folders.is_shared(path)
            if (is_named or is_users) and self.folders.is_data(path):
                self._note_file(path)
        self._mapped = mapped

    def _note_packages(self) -> None:
        for name in self._imports & sys.modules.keys():
            self._imports.remove(name)
            module = sys.modules[name]
            file = getattr(module, "__file__", None)
            places = [file] if file else list(getattr(module, "__path__", []))
            if any(map(self.folders.is_package, places)):
                self._packages.add(name)
                # A module may have been copied there, with no version to go by.
                if file and name not in _FRAMEWORKS:
                    self._note_file(file)

    def _note_file(self, path: str) -> None:
        if os.path.isabs(path) and ".." in Path(path).parts:
            path = os.path.realpath(path)
        if path in self._files or not _is_text(path):
            return
        if not os.path.isdir(path):
            watched.note_read(path)
        if not self._is_for_golden:
            self._files[path] = ""
            return
        self._thread.is_busy = True
        try:
            digest = _digest(path)
        finally:
            self._thread.is_busy = False
        if digest is not None:
            self._files[path] = digest

    def _watch_environment(self) -> None:
        kind: Any = type(os.environ)
        get_item = kind.__getitem__
        iterate = kind.__iter__

        def watched_get_item(environment: Any, name: Any) -> Any:
            if isinstance(name, (str, bytes)):
                self._note_variable(os.fsdecode(name), sys._getframe(1))  # noqa: SLF001
            return get_item(environment, name)

        def watched_iterate(environment: Any) -> Iterator[Any]:
            names = list(iterate(environment))
            self._listed = deque(map(os.fsdecode, names))
            return iter(names)

        kind.__getitem__ = watched_get_item
        kind.__iter__ = watched_iterate

    def _note_variable(self, name: str, reader: FrameType) -> None:
        # To copy the whole environment, as for a subprocess, is not to depend on all of it.
        if self._listed and self._listed[0] == name:
            self._listed.popleft()
            return
        if name in self._variables or name in _AMBIENT or name.startswith(_AMBIENT_PREFIXES):
            return
        while reader.f_back and reader.f_globals.get("__name__") in _GO_BETWEENS:
            reader = reader.f_back
        is_ours = _package(reader) in (__package__, *_FRAMEWORKS)
        if not is_ours and not self._is_standard(reader) and _is_text(name):
            self._variables.add(name)

    def _caller(self) -> FrameType | None:
        """Find the code behind the audited event, beyond the standard library."""
        frame: FrameType | None = sys._getframe()  # noqa: SLF001
        while frame and (frame.f_globals is globals() or self._is_standard(frame)):
            frame = frame.f_back
        return frame

    def _is_standard(self, frame: FrameType) -> bool:
        file = frame.f_code.co_filename
        return file.startswith("<frozen") or self.folders.is_standard(file)

    def _is_own(self, frame: FrameType) -> bool:
        return not self.folders.is_installed(frame.f_code.co_filename)


@functools.cache
def watcher() -> Reads | None:
    """Start recording, unless that has begun or nothing needs the record."""
    is_for_golden = bool(os.environ.get(_SWITCH))
    return Reads(is_for_golden=is_for_golden) if is_for_golden or watched.is_on() else None


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _replaces(flags: int) -> bool:
    """Whether a file is opened to be written. With `r+`, it may well be only read."""
    is_update = flags & (_WRITING | os.O_CREAT | os.O_TRUNC) == os.O_RDWR
    return bool(flags & _WRITING) and not is_update


def _is_text(name: str) -> bool:
    """Whether JSON can carry a name. Bytes that are not UTF-8 come out as lone surrogates."""
    return not any("\ud800" <= character <= "\udfff" for character in name)


def _digest(path: str) -> str | None:
    """Hash a file. A missing one gives "", and a folder, a pipe or an unreadable one gives None."""
    if not os.path.isfile(path):
        return None if os.path.exists(path) else ""
    digest = hashlib.sha256()
    try:
        with open(path, "rb") as file:
            while block := file.read(1 << 20):
                digest.update(block)
    except OSError:
        return None
    return digest.hexdigest()


def _mapped_libraries() -> set[str]:
    """List the files that this process runs code from. Only Linux tells."""
    try:
        lines = os.fsdecode(Path("/proc/self/maps").read_bytes()).splitlines()
    except OSError:
        return set()
    rows = (line.split(maxsplit=5) for line in lines)
    paths = {row[5] for row in rows if len(row) == 6 and "x" in row[1]}
    return {path for path in paths if os.path.isfile(path)}
