"""Gives a traced reference the limits of the dtypes that its float64 tensors stand for."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import finfo

from .trace_ledger import SINGLE, Ledger, dtype_of

#: The parameters of the ops that have a default which depends on the dtype.
_PARAMETERS = {
    "rms_norm": ("input", "normalized_shape", "weight", "eps"),
    "nan_to_num": ("input", "nan", "posinf", "neginf"),
    "nan_to_num_": ("input", "nan", "posinf", "neginf"),
}


@contextmanager
def stated_finfo(ledger: Ledger) -> Iterator[None]:
    """Have `torch.finfo(x.dtype)` describe the dtype that `x` stands for."""

    def stated(dtype: Any = None) -> Any:
        if dtype is not torch.float64:
            return finfo(dtype or torch.float32)
        ledger.has_given_limits = True
        return finfo(dtype_of(ledger.latest_unit))

    torch.finfo = stated
    try:
        yield
    finally:
        torch.finfo = finfo


def with_defaults(ledger: Ledger, name: str, args: Any, kwargs: Any) -> tuple[Any, Any]:
    """Spell out the defaults that float64 would change."""
    if name not in _PARAMETERS or not args or not args[0].is_floating_point():
        return args, kwargs
    given = dict(zip(_PARAMETERS[name][1:], args[1:])) | kwargs
    unit = ledger.of(args[0]).stated
    if name == "rms_norm":
        defaults = {"eps": finfo(dtype_of(min(unit, SINGLE))).eps}
    else:
        limits = finfo(dtype_of(unit))
        defaults = {"posinf": limits.max, "neginf": limits.min}
    missing = {key: value for key, value in defaults.items() if given.get(key) is None}
    ledger.has_given_limits |= bool(missing)
    return args[:1], given | missing
