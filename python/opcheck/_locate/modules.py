"""Carries out `locate` for PyTorch's modules."""

from __future__ import annotations

import math
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from opcheck_worker import torch_compile
from opcheck_worker.errors import summary

from .. import _spec
from .._result import Located
from .._torch import Torch
from . import drift, repro, verdicts
from .blame import Blame
from .counterparts import Counterparts
from .recording import Call, Origin, Recorder, is_compiled
from .snapshots import Snapshots
from .verdicts import TERMS, Outcome, has_failed

_OPTIONS = (*TERMS, "grad", "deny", "report", "repro")
_WHOLE = "(model)"


def locate(
    model: Any,
    reference: Any,
    args: Sequence[Any],
    kwargs: Mapping[str, Any] | None,
    options: Mapping[str, Any],
    upstream: Mapping[Any, Any] | None = None,
) -> Located:
    __tracebackhide__ = True
    _refuse_mistakes(model, reference, args, options)
    report = verdicts.Report(options)
    terms = {key: options[key] for key in TERMS if key in options}
    args, kwargs = tuple(args), dict(kwargs or {})
    library = Torch.of([own for own in model.parameters() if not own.is_meta])
    is_forward_only = options.get("grad") is False
    with library.preserved(), tempfile.TemporaryDirectory(prefix="opcheck-") as folder:
        snapshots = Snapshots(folder)
        recorder = Recorder(model, snapshots)
        torch_compile.lift_limits()
        hooked = [own for own in model.parameters() if own._backward_hooks]  # noqa: SLF001
        with torch.no_grad() if is_forward_only else _without_hooks(hooked):
            recorder.run(args, kwargs, upstream)
        why_eager = torch_compile.why_eager()
        calls = recorder.calls
        counterparts = Counterparts(reference, calls[-1], snapshots)
        with torch.enable_grad():
            blame = Blame(calls, counterparts, terms)
        for call, found in blame.outcomes.items():
            if why_eager and is_compiled(call.module) and found["status"] == "pass":
                found |= {"status": "unchecked", "message": f"it ran eagerly: {why_eager}"}
        notes = _notes(recorder, blame)
        if hooked and recorder.ran_backward:
            notes.append(f"the hooks on {len(hooked)} of the parameters were not run, nor judged")
        try:
            drifts = drift.measure(calls, counterparts, args, kwargs)
        except Exception as error:  # noqa: BLE001
            drifts = {}
            notes.append(f"there is no drift, as the whole reference fails: {summary(error)}")
        outcomes = _labelled(blame, drifts)
        if (place := options.get("repro", "opcheck-faults")) is not None:
            notes += _write_scripts(outcomes, counterparts, terms, Path(place))

    parties = [_party(model, str(library.device)), _party(reference, str(counterparts.device))]
    parties[0]["notes"] = sorted({found["dtype"] for found in outcomes.values()} - {""})
    parties[1]["notes"] = ["in float64"]
    result = report.conclude(parties, list(outcomes.values()), notes)
    begun = sorted(outcomes, key=lambda call: call.order)
    return Located(
        result,
        faulty=_names([call for call in begun if has_failed(outcomes[call])]),
        unchecked=_names([call for call in begun if not _is_judged(outcomes[call])]),
        judged=sum(_is_judged(blame.verdict_over(call)) for call in calls) / len(calls),
        first_nan=_name_of(recorder.first_nan),
        first_infinity=_name_of(recorder.first_infinity),
    )


@contextmanager
def _without_hooks(weights: list[Any]) -> Iterator[None]:
    """Each call keeps its part of a weight's gradient, so none reaches the weight's own hooks."""
    tables = [weight._backward_hooks for weight in weights]  # noqa: SLF001
    saved = [dict(table) for table in tables]
    for table in tables:
        table.clear()
    try:
        yield
    finally:
        for table, hooks in zip(tables, saved):
            table.update(hooks)


def _refuse_mistakes(model: Any, reference: Any, args: Any, options: Mapping[str, Any]) -> None:
    __tracebackhide__ = True
    _spec.refuse_unknown(options, _OPTIONS)
    for role, module in (("model", model), ("reference", reference)):
        if not isinstance(module, torch.nn.Module):
            raise TypeError(f"the {role} must be a torch.nn.Module, not {module!r:.60}")
    if any(isinstance(part, torch.jit.ScriptModule) for part in reference.modules()):
        raise TypeError("the reference must be plain PyTorch, and not TorchScript")
    if not isinstance(args, (tuple, list)):
        raise TypeError("args must be a tuple: for a single argument, write `(x,)`")
    if options.get("grad") not in (None, False):
        raise TypeError("grad can only be False: what requires a gradient gets one checked")


def _is_judged(found: Outcome) -> bool:
    return found["status"] == "pass" or has_failed(found)


def _names(calls: list[Call]) -> list[str]:
    return list(dict.fromkeys(call.name for call in calls))


def _name_of(origin: Origin | None) -> str | None:
    return origin.call.name if origin and origin.call else None


def _party(module: Any, device: str) -> dict[str, Any]:
    return verdicts.party(type(module).__name__, "torch", str(torch.__version__), device)


def _labelled(blame: Blame, drifts: dict[Call, float]) -> dict[Call, Outcome]:
    outcomes = {}
    counts: Counter[str] = Counter()
    for call, found in blame.outcomes.items():
        counts[call.name] += 1
        if call in blame.within:
            continue
        found["id"] = call.name or _WHOLE
        found["id"] += f"#{counts[call.name]}" if counts[call.name] > 1 else ""
        found["op"] = type(getattr(call.module, "_orig_mod", call.module)).__name__
        found["op"] += " (compiled)" if is_compiled(call.module) else ""
        built_up = drifts.get(call)
        is_number = built_up is None or math.isfinite(built_up)
        found["layer"] = {"depth": call.depth, "drift": built_up if is_number else "nan"}
        outcomes[call] = found
    return outcomes


def _notes(recorder: Recorder, blame: Blame) -> list[str]:
    judged = sum(_is_judged(blame.verdict_over(call)) for call in recorder.calls)
    passes = "forward and backward" if recorder.ran_backward else "forward only"
    notes = [f"{verdicts.share_judged(judged, len(recorder.calls), 'calls')}, {passes}"]
    if blame.within:
        call, outer = next(iter(blame.within.items()))
        notes.append(
            f"{len(blame.within):,} of the calls have no like in the reference, and count toward "
            f"the calls around them, as `{call.name}` does toward `{outer.name or _WHOLE}`"
        )
    for kind, origin in (("NaN", recorder.first_nan), ("infinity", recorder.first_infinity)):
        if origin and origin.call:
            direction = "backward" if origin.is_backward else "forward"
            place = origin.call.name or _WHOLE
            notes.append(f"the first {kind} arose in the {direction} pass of `{place}`")
        elif origin:
            notes.append(f"the first {kind} is in the model's arguments")
    return notes


def _write_scripts(
    outcomes: dict[Call, Outcome],
    counterparts: Counterparts,
    terms: Mapping[str, Any],
    folder: Path,
) -> list[str]:
    """Write one for each faulty module, and return a note if that fails."""
    written = set()
    notes = []
    for call, found in outcomes.items():
        if has_failed(found) and call.name not in written:
            written.add(call.name)
            try:
                found["script"] = str(repro.write(call, counterparts, terms, folder))
            except Exception as error:  # noqa: BLE001
                notes.append(f"`{found['id']}` has no reproduction: {summary(error)}")
    return notes[:1]
