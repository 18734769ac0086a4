"""Ends a worker that hangs while it imports the user's code."""

from __future__ import annotations

import os
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

from . import errors
from .channel import Channel


@contextmanager
def importing(channel: Channel, seconds: float | None) -> Iterator[None]:
    """After that many seconds, tell the runner where the import is stuck, and exit."""
    if seconds is None:
        yield
        return
    importer = threading.get_ident()

    def give_up() -> None:
        stack = traceback.extract_stack(sys._current_frames()[importer])  # noqa: SLF001
        message = f"its import did not finish within {seconds:g} s (see --timeout)"
        channel.send({"type": "error", "message": message, "detail": errors.own_stack(stack)})
        os._exit(1)

    timer = threading.Timer(seconds, give_up)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()
