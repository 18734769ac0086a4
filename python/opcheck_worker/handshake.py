"""The reply to `hello`."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .channel import Message
from .framework import COMMON_DTYPES, Framework

if TYPE_CHECKING:
    from .onnx_runtime import Runtime

PROTOCOL = 1


def ready(hello: Message, library: Framework | Runtime) -> Message:
    return {
        "type": "ready",
        "protocol": PROTOCOL,
        "framework": hello["framework"],
        "version": library.version,
        "device": library.device,
        "notes": library.notes(),
        "lacks": [dtype for dtype in COMMON_DTYPES if library.lacks(dtype)],
    }


def ready_for_calls(hello: Message, library: Framework, *, has_kernels: bool) -> Message:
    return ready(hello, library) | {
        "notes": library.notes_for_kernels() if has_kernels else library.notes(),
        "gradients": library.gradients,
        "layouts": library.layouts,
        "sequences": library.sequences,
        "traces": library.traces and has_kernels,
    }
