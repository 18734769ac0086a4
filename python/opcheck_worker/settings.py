"""Puts back the global settings that a kernel changed, so that they do not reach the next case."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

# Larger than `fenv_t` on every platform.
_FLOAT_ENVIRONMENT_BYTES = 128
_C = ctypes.CDLL(None)


@dataclass(frozen=True)
class Setting:
    read: Callable[[], Any]
    write: Callable[[Any], object]


def attribute(owner: object, name: str) -> Setting:
    return Setting(partial(getattr, owner, name), partial(setattr, owner, name))


@contextmanager
def restored(of_framework: Sequence[Setting]) -> Iterator[None]:
    """Leave the process's settings, and these, as they were found."""
    settings = [*_OF_PROCESS, *of_framework]
    found = [setting.read() for setting in settings]
    try:
        yield
    finally:
        for setting, value in zip(settings, found):
            if setting.read() != value:
                setting.write(value)


def _read_float_environment() -> bytes:
    """Return the rounding mode, and whether subnormals are flushed."""
    buffer = ctypes.create_string_buffer(_FLOAT_ENVIRONMENT_BYTES)
    _C.fegetenv(buffer)
    return buffer.raw


_OF_PROCESS = (
    Setting(_read_float_environment, _C.fesetenv),
    Setting(np.geterr, lambda modes: np.seterr(**modes)),
    Setting(os.getcwd, os.chdir),
)
