"""Exceptions, and the replies that describe them."""

from __future__ import annotations

import os
import re
import traceback

from .channel import Message

#: How the names of our own files begin, be they embedded or installed.
_HERE = os.path.dirname((lambda: None).__code__.co_filename)
_PLUMBING = (_HERE + "/", os.path.join(os.path.dirname(_HERE), "opcheck", "_"), "<frozen importlib")

# Nobody turns a call down in these ways.
_ACCIDENTS = (ArithmeticError, AttributeError, IndexError, NameError, RecursionError)
_DEVICE_ERROR = re.compile(r"(CUDA|HIP) error|Triton Error \[")


class WorkerError(Exception):
    """A failure that its message explains in full. Only its cause, if any, gets a traceback."""


def unsupported(error: BaseException) -> Message:
    return {"type": "unsupported", "message": _first_line(error) or "not implemented"}


def failure(error: BaseException) -> Message:
    if isinstance(error, WorkerError):
        detail = _traceback(error.__cause__) if error.__cause__ else ""
        return {"type": "error", "message": _first_line(error), "detail": detail}
    reply: Message = {"type": "error", "message": summary(error), "detail": _traceback(error)}
    if isinstance(error, _ACCIDENTS) or _DEVICE_ERROR.search(str(error)):
        reply["accident"] = True
    return reply


def summary(error: BaseException) -> str:
    """Describe an exception in one line."""
    text = _first_line(error)
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def own_stack(stack: traceback.StackSummary) -> str:
    """Format a stack without the frames of the worker and of the import system."""
    frames = [frame for frame in stack if not _is_plumbing(frame.filename)]
    return "".join(traceback.format_list(frames)).rstrip()


def _first_line(error: BaseException) -> str:
    return next(iter(str(error).strip().splitlines()), "")


def _traceback(error: BaseException) -> str:
    report = traceback.TracebackException.from_exception(error)
    link: traceback.TracebackException | None = report
    while link:
        link.stack[:] = [frame for frame in link.stack if not _is_plumbing(frame.filename)]
        link = link.__cause__ or link.__context__
    return "".join(report.format()).rstrip()


def _is_plumbing(filename: str) -> bool:
    return filename.startswith(_PLUMBING) or filename.endswith("importlib/__init__.py")
