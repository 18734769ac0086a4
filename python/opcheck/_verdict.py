"""Turns a result into a return, an exception or warnings."""

from __future__ import annotations

import warnings
from collections.abc import Mapping

from opcheck_worker.errors import WorkerError

from . import _session
from ._result import CheckWarning, Mismatch, Result, Unchecked

#: The kinds of warning that a caller is told of. The others are only notes in the table.
_TOLD = ("weak", "forward-only", "layout-fallback", "outliers")
#: The frames from a warning up to the caller of `check` or `probe`.
_CALLER = 4
#: The exit status of a run in which a kernel was wrong.
_FAILURE = 1


def has_failed(result: Result) -> bool:
    return bool(result.report["summary"]["exit"] == _FAILURE)


def conclude(result: Result, raised: Mapping[str | None, BaseException], note: str) -> Result:
    """`raised` has what the kernel and the reference raised in their last calls, if they did."""
    __tracebackhide__ = True
    _session.current().add(result)
    of_kernel = raised.get("kernel")
    if has_failed(result):
        is_own_error = result.status == "error" and not isinstance(of_kernel, WorkerError)
        if of_kernel and is_own_error and not result.faults:
            raise of_kernel
        raise Mismatch(f"{_gist(result)}\n\n{result}{note}", result)
    if result.report["summary"]["exit"] != 0:
        cause = of_kernel or raised.get("reference")
        raise Unchecked(f"{_gist(result)}\n\n{result}", result) from cause
    told = {}
    for case in result.report["cases"]:
        for warning in case["warnings"]:
            if warning["kind"] in _TOLD:
                subject = f" ({warning['tensor']})" if "tensor" in warning else ""
                told[warning["kind"] + subject] = warning["message"]
    for heading, message in told.items():
        warnings.warn(f"{heading}: {message}", CheckWarning, stacklevel=_CALLER)
    return result


def _gist(result: Result) -> str:
    """Say it in one line, which is all that pytest's summary shows."""
    if result.faults:
        return f"the kernel fails {result.faults[0]['trigger']}"
    failed = [tensor for tensor in result.tensors.values() if tensor["status"] == "fail"]
    if failed:
        return f"{failed[0]['name']}: {failed[0]['message']}"
    messages = [case["message"] for case in result.report["cases"][:1] if "message" in case]
    return str((messages + result.report["summary"]["reasons"] + [result.status])[0])
