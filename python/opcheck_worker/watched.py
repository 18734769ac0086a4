"""Tells `--watch` which files this process uses. `src/base/watched.rs` is the other side.

Each goes into a log before it is used, so that it is known even if it then crashes the process.
"""

from __future__ import annotations

import json
import os
import sys

from .folders import Folders

_LOG = os.environ.get("OPCHECK_WATCH_LOG")
_log = os.open(_LOG, os.O_WRONLY | os.O_APPEND) if _LOG else None


def is_on() -> bool:
    return _log is not None


def note_read(path: str) -> None:
    if is_on():
        write(_entry(path, "read"))


def note_written(path: str) -> None:
    if is_on():
        write(_entry(path, "written"))


def inherited(framework: str) -> bytes:
    """Describe what forked workers will not import again: the user's modules, and the framework."""
    if not is_on():
        return b""
    folders = Folders()
    entries = []
    for name, module in list(sys.modules.items()):
        # Some modules make up any attribute that they are asked for.
        path = getattr(module, "__dict__", {}).get("__file__")
        if not isinstance(path, str) or not os.path.isfile(path):
            continue
        if name == framework or not (folders.is_package(path) or folders.is_standard(path)):
            entries.append(_entry(path, "inherited"))
    return b"".join(entries)


def write(entries: bytes) -> None:
    if _log is not None:
        os.write(_log, entries)


def _entry(path: str, access: str) -> bytes:
    try:
        status = os.stat(path)
        stamp = {"inode": status.st_ino, "len": status.st_size, "changed_ns": status.st_ctime_ns}
    except OSError:
        stamp = None
    entry = {"path": os.path.abspath(path), "stamp": stamp, "access": access}
    return (json.dumps(entry, ensure_ascii=False) + "\n").encode(errors="replace")
