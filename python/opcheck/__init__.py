"""Tells whether a tensor kernel is right, against a reference that is run in float64."""

# pytest imports this package in every run, so all that is slow to import waits for a first check.

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ._result import CheckWarning, Located, Mismatch, Result, Unchecked

__all__ = ["CheckWarning", "Located", "Mismatch", "Result", "Unchecked", "check", "locate", "probe"]


def check(
    kernel: Callable[..., Any],
    reference: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any] | None = None,
    **options: Any,
) -> Result:
    """Judge the results and gradients of `kernel(*args, **kwargs)` by those of `reference`.

    The options are a spec's keys, such as `tolerance={"rtol": 1e-3}`, `compute="tf32"` or
    `grad=False`. Raises `Mismatch` if the kernel is wrong, and `Unchecked` if there is no verdict.
    """
    __tracebackhide__ = True
    from . import _run

    return _run.check(kernel, reference, args, kwargs, options)


def probe(
    kernel: Callable[..., Any],
    reference: Callable[..., Any] | None = None,
    args: Sequence[Any] | None = None,
    kwargs: Mapping[str, Any] | None = None,
    **options: Any,
) -> Result:
    """Search for faults around an example, or with `op="softmax"`, in an op of the catalog.

    It takes the options of `check`, and raises as that does.
    """
    __tracebackhide__ = True
    from . import _run

    if reference is None and args is None and kwargs is None and "op" in options:
        return _run.probe_op(kernel, options)
    if reference is None or args is None:
        raise TypeError("probe needs either a reference and args, or the name of an `op`")
    return _run.probe(kernel, reference, args, kwargs, options)


def locate(
    model: Any,
    reference: Any,
    args: Sequence[Any],
    kwargs: Mapping[str, Any] | None = None,
    **options: Any,
) -> Located:
    """Find the modules of a PyTorch model that are wrong on the very inputs that they were given.

    Each is judged against the module of its name in `reference`. The result's `faulty` names them.
    """
    __tracebackhide__ = True
    from ._locate import modules

    return modules.locate(model, reference, args, kwargs, options)
