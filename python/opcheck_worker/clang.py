"""Finds the compiler behind tinygrad's CPU device."""

from __future__ import annotations

import os
import re
import subprocess
from pathlib import Path

#: The first release that can compile tinygrad's bfloat16 kernels.
BFLOAT16_VERSION = 19

ADVICE = (
    f"install clang {BFLOAT16_VERSION} or later (the package clang-{BFLOAT16_VERSION} on Debian "
    "and Ubuntu), or use tinygrad:PYTHON, which needs no compiler"
)


def choose() -> int | None:
    """Point CC at the newest clang on PATH, unless it is set. Return the major version of CC."""
    if os.environ.get("CC"):
        return _version(os.environ["CC"])
    candidates = {
        path.name
        for folder in os.get_exec_path()
        if os.access(folder, os.R_OK)
        for path in Path(folder).glob("clang*")
        if re.fullmatch(r"clang(-\d+)?", path.name)
    }
    working = [(version, name) for name in candidates if (version := _version(name))]
    if not working:
        return None
    version, os.environ["CC"] = max(working)
    return version


def _version(compiler: str) -> int | None:
    try:
        banner = subprocess.run([compiler, "--version"], capture_output=True, check=True).stdout
    except (OSError, subprocess.CalledProcessError):
        return None
    found = re.search(rb"clang version (\d+)", banner)
    return int(found[1]) if found else None
