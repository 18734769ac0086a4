"""Writes the spec of a call, from its example, its rehearsal and the caller's options."""

from __future__ import annotations

import json
from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any

import numpy as np

from opcheck_worker import example
from opcheck_worker.framework import ITEM_SIZES

from . import _library
from ._call import Call
from ._rehearsal import Rehearsal, rehearse
from ._result import Unchecked

#: The options that are keys of a spec, and are passed on as they are.
DECLARATIONS = ("accumulate", "compute", "flush_to_zero", "algorithm", "transcendentals", "kinks")
TERMS = ("tolerance", *DECLARATIONS, "nan", "invariant")
_OF_EXAMPLE = (*TERMS, "seed", "calls", "raises", "matrix", "probe")
#: An input that is given any of these keeps none of the example's values.
_RECIPES = ("range", "normal", "values", "file")
_NAMES_SHOWN = 4


def refuse_unknown(options: Mapping[str, Any], known: tuple[str, ...]) -> None:
    for name in options:
        if name not in known:
            near = get_close_matches(name, known, n=1)
            if name in ("rtol", "atol"):
                advice = f"write `tolerance={{{name!r}: ...}}`, or leave it out for `auto`"
            elif near:
                advice = f"did you mean `{near[0]}`?"
            else:
                advice = f"the options are {', '.join(known)}; the kernel's own go in `kwargs`"
            raise TypeError(f"there is no option `{name}`: {advice}")


def plain(value: Any, folder: str) -> Any:
    """Turn a tensor, a dtype or one of numpy's numbers into what a spec would have for it."""
    library = _library.of([value])
    if isinstance(value, np.generic):
        return value.item()
    if library.holds(value):
        return {"file": library.example(value).save(folder)}
    name = value.__name__ if isinstance(value, type) else str(value).removeprefix("torch.")
    if isinstance(value, str) or name in ITEM_SIZES:
        return name
    raise TypeError(f"an option cannot be {value!r:.60}")


def as_text(spec: Mapping[str, Any], folder: str) -> str:
    """Write JSON with a line for each key, so that a mistake can be shown alone."""
    encoder = json.JSONEncoder(default=lambda value: plain(value, folder))
    lines = [f"{json.dumps(key)}: {encoder.encode(value)}" for key, value in spec.items()]
    return "{\n" + ",\n".join(lines) + "\n}"


class Spec:
    def __init__(self, call: Call, options: Mapping[str, Any], folder: str) -> None:
        __tracebackhide__ = True
        self._call = call
        self._options = options
        self._folder = folder
        self._examples = {}
        for given in call.inputs:
            dtype = call.library.dtype_name(call.library.adopt(given.array))
            if dtype not in ITEM_SIZES:
                raise Unchecked(f"`{given.name}` is {dtype}, which opcheck cannot judge")
            self._examples[given.name] = call.library.example(given.array)
        self.dtype = example.case_dtype(self._examples.values())
        call.kernel.float_dtype = "float64" if self.dtype == "float64" else "float32"
        #: What is left out of the check, each with the kind of its warning.
        self.warnings: list[dict[str, str]] = []
        self.wrt = self._asked_gradients()
        self._keep_own_values()
        self.rehearsal = Rehearsal() if "raises" in options else rehearse(call, self.wrt)
        call.kernel.outputs = call.reference.outputs = list(self.rehearsal.outputs)
        self._refuse_what_cannot_be_judged()
        self._note_what_is_left_out()

    def _asked_gradients(self) -> list[str]:
        grad = self._options.get("grad")
        inputs = self._call.inputs
        if grad is False or "raises" in self._options:
            return []
        if isinstance(grad, Mapping) and "wrt" in grad:
            named = [grad["wrt"]] if isinstance(grad["wrt"], str) else list(grad["wrt"])
            if unknown := [name for name in named if name not in self._examples]:
                known = ", ".join(self._examples)
                raise ValueError(f"`wrt` names `{unknown[0]}`, and the inputs are {known}")
            return named
        if not (grad is None or grad is True or isinstance(grad, Mapping)):
            raise TypeError(f"grad must be True, False or a dict, not {grad!r:.60}")
        able = [given for given in inputs if self._examples[given.name].takes_gradient]
        marked = [given.name for given in able if given.wants_gradient]
        if grad is None or (grad is not True and marked):
            return marked
        return [given.name for given in able if not given.is_buffer]

    def _keep_own_values(self) -> None:
        """Have the reference add what it differs by, where the two modules hold other values."""
        self.differing = self._call.differing()
        for pair in self.differing:
            own = pair.of_reference.detach()
            offset = own - pair.of_kernel.detach().to(own) if own.is_floating_point() else None
            if offset is None:
                del self._call.reference.state[id(pair.of_reference)]
            else:
                self._call.reference.offsets[id(pair.of_reference)] = offset

    def _refuse_what_cannot_be_judged(self) -> None:
        rehearsal = self.rehearsal
        if rehearsal.unseen:
            advice = "pass it in `args`, by itself or in a tuple, list, dict or dataclass"
            raise Unchecked(
                f"the reference changes `{rehearsal.unseen[0]}`, which is no input: {advice}"
            )
        self._refuse_overlaps()
        for name, output in rehearsal.outputs.items():
            if output.dtype not in ITEM_SIZES:
                raise Unchecked(f"`{name}` is {output.dtype}, which opcheck cannot judge")
        if not rehearsal.outputs and not rehearsal.changed and "raises" not in self._options:
            raise Unchecked("the reference returns no tensor, and changes none")
        declared = self._options.get("outputs", {})
        for name, kind in rehearsal.opaque.items():
            if declared.get(name) != "ignore":
                advice = f"return its tensors, or pass `outputs={{{name!r}: 'ignore'}}`"
                raise Unchecked(f"the result `{name}` is a {kind}, which has no verdict: {advice}")

    def _refuse_overlaps(self) -> None:
        """The copies of two inputs share no memory, which matters if one of them is written."""
        inputs = [given for given in self._call.inputs if not given.same_as]
        for written in (given for given in inputs if given.name in self.rehearsal.changed):
            for other in inputs:
                if other is not written and self._call.library.overlap(written.array, other.array):
                    raise Unchecked(
                        f"the reference changes `{written.name}`, which overlaps `{other.name}`: "
                        "pass their common buffer, and slice it in both functions"
                    )

    def _note_what_is_left_out(self) -> None:
        rehearsal = self.rehearsal
        for name in rehearsal.replaced[:_NAMES_SHOWN]:
            self._warn(
                "weak",
                f"the reference replaces `{name}`, which is no input or buffer, and was not judged",
            )
        if rehearsal.held and self._options.get("grad") is not False:
            shapes = ", ".join(map(str, rehearsal.held[:_NAMES_SHOWN]))
            self._warn(
                "forward-only",
                f"no gradient was checked for {len(rehearsal.held)} of the tensors that the "
                f"reference holds ({shapes}), as they are neither inputs nor paired parameters: "
                "pass them in `args`",
            )
        if self.wrt and not any(output.takes_upstream for output in rehearsal.outputs.values()):
            self.wrt = []
            self._warn("forward-only", "gradients were not checked: the reference gives none")
        for name, given in self._examples.items():
            if not given.has_plain_strides:
                reason = "its strides are negative or overlap"
                self._warn("layout-fallback", f"the kernel got a contiguous `{name}`, as {reason}")

    def _warn(self, kind: str, message: str) -> None:
        self.warnings.append({"kind": kind, "message": message})

    def text(self, reference: str, *, around: bool, narrowed: frozenset[str] = frozenset()) -> str:
        """Write it for the example alone, or with `around`, for a probe.

        The `narrowed` outputs have the case's dtype, though the reference gives a wider one.
        """
        spec: dict[str, Any] = {"op": self._op_name(), "reference": reference, "dtype": self.dtype}
        inputs = self._inputs()
        if around:
            spec["matrix"] = self._loosen(inputs)
        for name, changes in self._options.get("inputs", {}).items():
            inputs[name] = self._changed(inputs, name, changes)
        spec["inputs"] = inputs
        if outputs := self._outputs(narrowed):
            spec["outputs"] = outputs
        grad = self._options.get("grad")
        more = grad if isinstance(grad, Mapping) else {}
        spec["grad"] = {**more, "wrt": self.wrt} if self.wrt else False
        for key in _OF_EXAMPLE:
            if key in self._options and (around or key not in ("matrix", "probe")):
                given = self._options[key]
                spec[key] = {**spec[key], **given} if key in spec else given
        if not spec.get("matrix"):
            spec.pop("matrix", None)
        return as_text(spec, self._folder)

    def _op_name(self) -> str:
        name = self._call.kernel.name
        return name if name.isidentifier() else "kernel"

    def _inputs(self) -> dict[str, Any]:
        inputs: dict[str, Any] = {}
        for given in self._call.inputs:
            if given.same_as:
                inputs[given.name] = {"same_as": given.same_as}
                continue
            inputs[given.name] = self._examples[given.name].entry(self._folder, self.dtype)
            if given.name in self.rehearsal.changed:
                inputs[given.name]["mutate"] = "check"
            elif given.name in self._call.assigned.values():
                inputs[given.name]["mutate"] = "allow"
        return inputs

    def _loosen(self, inputs: dict[str, Any]) -> dict[str, list[int]]:
        state = {given.name for given in self._call.inputs if given.is_state}
        sizes = [value for value in self._call.constants if type(value) is int]
        sizes += [size for shape in self.rehearsal.held for size in shape]
        return example.loosen(inputs, self._examples, state, sizes)

    def _changed(self, inputs: dict[str, Any], name: str, changes: Mapping[str, Any]) -> Any:
        if name not in inputs:
            raise ValueError(f"`inputs` names `{name}`, and the inputs are {', '.join(inputs)}")
        entry = dict(inputs[name])
        if changes.get("mutate") == "out" or any(key in changes for key in _RECIPES):
            entry = {key: value for key, value in entry.items() if key not in _RECIPES}
        if "format" in changes or "shape" in changes:
            entry.pop("strides", None)
        return entry | dict(changes)

    def _outputs(self, narrowed: frozenset[str]) -> dict[str, Any]:
        outputs: dict[str, Any] = {}
        for name, output in self.rehearsal.outputs.items():
            outputs[name] = {} if output.takes_upstream else {"grad": False}
            # A reference that casts to float64 does so to be right, and not to state a dtype.
            if output.dtype not in (self.dtype, "float64") and name not in narrowed:
                outputs[name]["dtype"] = output.dtype
        for name, given in self._options.get("outputs", {}).items():
            if name in outputs:
                outputs[name] = outputs[name] | given if isinstance(given, Mapping) else given
            elif name not in self.rehearsal.opaque:
                known = ", ".join(outputs)
                raise ValueError(f"`outputs` names `{name}`, and the outputs are {known}")
        return outputs

    def may_narrow(self, name: str) -> bool:
        """Say whether the reference gives this output in float32 only by not casting it back."""
        output = self.rehearsal.outputs.get(name)
        is_declared = "dtype" in self._options.get("outputs", {}).get(name, {})
        is_narrow = self.dtype in ("float16", "bfloat16")
        return output is not None and output.dtype == "float32" and is_narrow and not is_declared
