"""Carries out `check` and `probe`."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from . import _engine, _library, _session, _spec
from ._call import Call
from ._result import Result
from ._spec import TERMS, Spec
from ._verdict import conclude, has_failed
from ._workers import Function, Plain, Workers

_COMMON = (*TERMS, "grad", "name", "seed", "repeat", "deny")
_OF_CHECK = (*_COMMON, "inputs", "outputs", "calls", "raises")
_OF_PROBE = (*_COMMON, "inputs", "outputs", "dtype", "budget", "matrix", "probe")
_OF_OP = (*_COMMON, "op", "attrs", "dtype", "budget", "probe", "framework", "device")


class Asked:
    """One request to the engine, and what came of it."""

    def __init__(self, request: _engine.Message, functions: Mapping[str, Function]) -> None:
        __tracebackhide__ = True
        with Workers(functions).running() as workers:
            reply = _engine.ask(request, workers)
        self.result = Result(reply["text"], reply["report"])
        self.raised = workers.raised


def check(
    kernel: Callable[..., Any],
    reference: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any] | None,
    options: Mapping[str, Any],
) -> Result:
    __tracebackhide__ = True
    _spec.refuse_unknown(options, _OF_CHECK)
    call = Call(kernel, reference, args, kwargs)
    with call.preserved(), tempfile.TemporaryDirectory() as folder:
        spec = Spec(call, options, folder)
        request = _request(call.kernel.name, call.library, options)
        asked, _ = _check_example(call, spec, request)
        note = _note_on_modules(call, spec)
        if asked.result.status == "fail" and "raises" not in options:
            note += _note_on_reference(call, spec, request)
    return conclude(asked.result, asked.raised, note)


def probe(
    kernel: Callable[..., Any],
    reference: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any] | None,
    options: Mapping[str, Any],
) -> Result:
    __tracebackhide__ = True
    _spec.refuse_unknown(options, _OF_PROBE)
    call = Call(kernel, reference, args, kwargs)
    with call.preserved(), tempfile.TemporaryDirectory() as folder:
        spec = Spec(call, options, folder)
        request = _request(call.kernel.name, call.library, options)
        # What a probe changes about its inputs would not fit the example's values.
        plain = {key: value for key, value in options.items() if key != "inputs"}
        example = Spec(call, plain | {"inputs": _mutations(options)}, folder)
        first, narrowed = _check_example(call, example, request)
        text = spec.text(_reference(call, "unknown"), around=True, narrowed=narrowed)
        asked = Asked(request | _search(text, options, folder), _functions(call))
    # The search has the last word, unless the example is all that fails.
    chosen = first if has_failed(first.result) and not has_failed(asked.result) else asked
    return conclude(chosen.result, chosen.raised, _note_on_modules(call, spec))


def probe_op(kernel: Callable[..., Any], options: Mapping[str, Any]) -> Result:
    __tracebackhide__ = True
    _spec.refuse_unknown(options, _OF_OP)
    library = _library.named(options.get("framework", "torch"), options.get("device"))
    keys = (*TERMS, "op", "attrs", "grad", "probe")
    spec = {key: options[key] for key in keys if key in options}
    with library.preserved(), tempfile.TemporaryDirectory() as folder:
        request = _request(options["op"], library, options)
        request |= _search(_spec.as_text(spec, folder), options, folder)
        asked = Asked(request, {"kernel": Plain(kernel)})
    return conclude(asked.result, asked.raised, "")


def _request(name: str, library: _library.Library, options: Mapping[str, Any]) -> _engine.Message:
    deny = options.get("deny", [])
    repeat = options.get("repeat", 1)
    if not isinstance(repeat, int) or repeat < 1:
        raise ValueError(f"repeat must be a whole number from 1 up, not {repeat!r:.60}")
    return {
        **_session.current().describe(name, options.get("name")),
        "kernel": f"{_framework(library)}@kernel",
        "repeat": repeat,
        "deny": [deny] if isinstance(deny, str) else list(deny),
    }


def _search(text: str, options: Mapping[str, Any], folder: str) -> _engine.Message:
    dtypes = options.get("dtype", [])
    dtypes = list(dtypes) if isinstance(dtypes, (tuple, list)) else [dtypes]
    return {
        "type": "probe",
        "spec": text,
        "dtypes": [_spec.plain(dtype, folder) for dtype in dtypes],
        "seed": options.get("seed", 0),
        "budget": options.get("budget"),
    }


def _mutations(options: Mapping[str, Any]) -> dict[str, Any]:
    inputs = options.get("inputs", {})
    return {name: {"mutate": keys["mutate"]} for name, keys in inputs.items() if "mutate" in keys}


def _framework(library: _library.Library) -> str:
    return f"{library.framework}:{library.device}" if library.device else library.framework


def _reference(call: Call, identity: str) -> str:
    return f"{_framework(call.library)}@reference:{identity}"


def _functions(call: Call) -> dict[str, Function]:
    return {"kernel": call.kernel, "reference": call.reference}


def _identity(call: Call, spec: Spec) -> str | None:
    if call.library.framework != "torch" or not call.library.has_gradients:
        return None
    from ._identity import of_reference

    return of_reference(call, spec.wrt, spec.dtype)


def _check_example(
    call: Call, spec: Spec, request: _engine.Message
) -> tuple[Asked, frozenset[str]]:
    """Return also the outputs that the kernel gives in the case's dtype, unlike the reference."""
    __tracebackhide__ = True
    identity = _identity(call, spec)
    reference = _reference(call, identity or "unknown")
    request = request | {"type": "check", "may_store": identity is not None}

    def ask(narrowed: frozenset[str]) -> Asked:
        text = spec.text(reference, around=False, narrowed=narrowed)
        notes = spec.warnings + [_narrowing(name, spec.dtype) for name in sorted(narrowed)]
        return Asked(request | {"spec": text, "warnings": notes}, _functions(call))

    asked = ask(frozenset())
    narrow = [name for name, dtype in call.kernel.dtypes.items() if dtype == spec.dtype]
    narrowed = frozenset(filter(spec.may_narrow, narrow))
    return (ask(narrowed) if narrowed else asked), narrowed


def _narrowing(name: str, dtype: str) -> dict[str, str]:
    message = f"the reference gives `{name}` in float32, and the kernel in {dtype}"
    return {"kind": "reference", "message": message}


def _note_on_modules(call: Call, spec: Spec) -> str:
    if spec.differing:
        name = spec.differing[0].name
        return f"note: the two modules hold different values for `{name}`; see `load_state_dict`\n"
    for pair in call.pairs:
        if pair.name != pair.kernels_name and pair.of_kernel is not pair.of_reference:
            partners = f"the kernel's `{pair.kernels_name}` was taken for `{pair.name}`"
            return f"note: {partners}, as their values are equal; give partners one name\n"
    return ""


def _note_on_reference(call: Call, spec: Spec, request: _engine.Message) -> str:
    """Check the reference as if it were the kernel."""
    text = spec.text(_reference(call, "unknown"), around=False)
    request = request | {"type": "check", "may_store": False, "spec": text, "warnings": []}
    asked = Asked(request, {"kernel": call.reference, "reference": call.reference})
    if asked.result.status != "fail":
        return ""
    return (
        f"note: the reference fails this check too, when it runs in {spec.dtype}. Either it loses "
        "precision there, or what it computes depends on the dtype, as random numbers, bit casts "
        "and tests of `x.dtype` do\n"
    )
