"""Keeps code under `torch.compile` compiled, and notices where it ran eagerly all the same."""

from __future__ import annotations

import os
import sys
from typing import Any

# By default, a function runs eagerly once it has been compiled for 8 kinds of argument.
_LIMITS = (
    "recompile_limit",
    "accumulated_recompile_limit",
    "cache_size_limit",
    "accumulated_cache_size_limit",
)
_NO_LIMIT = 1 << 30
_EAGER_STANCES = ("force_eager", "eager_on_recompile", "eager_then_compile")


def lift_limits() -> None:
    if dynamo := _dynamo():
        for name in _LIMITS:
            if getattr(dynamo.config, name, _NO_LIMIT) != _NO_LIMIT:
                setattr(dynamo.config, name, _NO_LIMIT)


def why_eager() -> str | None:
    """Say why compiled code has run eagerly since this was last asked, if it has."""
    dynamo = _dynamo()
    if not dynamo:
        return None
    if dynamo.config.disable or os.environ.get("TORCHDYNAMO_DISABLE") == "1":
        return "torch.compile is turned off, as by TORCH_COMPILE_DISABLE or TORCHDYNAMO_DISABLE"
    stance = getattr(getattr(dynamo.eval_frame, "_stance", None), "stance", None)
    if stance in _EAGER_STANCES:
        return f"torch.compile has the stance `{stance}`"
    frames = dynamo.utils.counters["frames"]
    if frames["ok"] == frames["total"]:
        return None
    # Otherwise the function would stay eager, and later cases would show no sign of it.
    dynamo.reset()
    frames.clear()
    return "torch.compile gave up on a function (`fullgraph=True` shows why)"


def _dynamo() -> Any:
    """Return PyTorch's compiler, if anything has imported it."""
    return sys.modules.get("torch._dynamo")
