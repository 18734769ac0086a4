"""The engine's verdict on one piece."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

import torch

from . import verdicts
from .layer_case import LayerCase
from .rehearsal import Rehearsal
from .replay import Piece
from .snapshots import dtype_name
from .verdicts import Outcome


class _Gradients(torch.autograd.Function):  # type: ignore[misc]
    """Gives a tensor, and whatever comes back, the recorded gradients."""

    @staticmethod
    def forward(context: Any, output: Any, gradients: list[Any], *_inputs: Any) -> Any:
        context.gradients = gradients
        return output.clone()

    @staticmethod
    def backward(context: Any, _upstream: Any) -> Any:
        return None, None, *context.gradients


class _Recorded:
    """Stands in for a kernel, with what the model has computed."""

    def __init__(self, case: LayerCase) -> None:
        self._case = case

    def call(self, _cleanup: ExitStack, args: tuple[Any, ...], _kwargs: dict[str, Any]) -> Any:
        case = self._case
        outputs = [output.snapshot.load() for output in case.outputs.values()]
        gradients = [
            one.gradient.load().to(tensor) if one.gradient and one.is_differentiated else None
            for one, tensor in zip(case.inputs, args)
        ]
        for index, output in enumerate(case.outputs.values()):
            if output.is_differentiated:
                outputs[index] = _Gradients.apply(outputs[index], gradients, *args)
                break
        return outputs


def judge(piece: Piece, rehearsal: Rehearsal, terms: Mapping[str, Any]) -> Outcome:
    case = LayerCase(piece, rehearsal)
    if not case.outputs:
        found = verdicts.outcome("pass")
        verdicts.remark(found, "it only passes tensors on")
    elif any(one.snapshot.has_nan for one in case.inputs):
        return verdicts.outcome("unchecked", "it is given a NaN")
    else:
        found = _ask(case, terms)
    for why in case.left_out[:1]:
        _warn(found, "forward-only", f"some gradients were not checked: {why}")
    for name in rehearsal.seen.missing[:1]:
        _warn(found, "weak", f"the model's layer does not give the reference's `{name}`")
    for output in case.outputs.values():
        dtype = output.snapshot.dtype
        is_narrower = dtype.itemsize < getattr(torch, case.dtype).itemsize
        if dtype.is_floating_point and is_narrower:
            why = f"it computes in {case.dtype}, but `{output.name}` is only {dtype_name(dtype)}"
            _warn(found, "weak", why)
    if verdicts.has_failed(found):
        _explain(found, case)
    return found


def _ask(case: LayerCase, terms: Mapping[str, Any]) -> Outcome:
    counterparts = case.piece.counterparts
    framework = f"torch:{counterparts.device}"
    wrt = [one.name for one in case.inputs if one.is_differentiated]
    inputs = {one.name: one.snapshot.entry() for one in case.inputs}
    outputs = {
        one.name: {"dtype": dtype_name(one.snapshot.dtype), "grad": one.is_differentiated}
        for one in case.outputs.values()
    }
    spec = {
        "reference": f"{framework}@reference:unknown",
        "dtype": case.dtype,
        # A spec has to have an input, though a layer need not.
        "inputs": inputs or {"unused": {"shape": [1]}},
        "outputs": outputs,
        "grad": {"wrt": wrt, "self_check": False} if wrt else False,
        **terms,
    }
    if any(one.snapshot.has_infinity for one in case.inputs):
        spec["nan"] = "ignore"
    functions = {"kernel": _Recorded(case), "reference": case}
    return verdicts.ask(spec, framework, functions, counterparts.snapshots.folder)  # type: ignore[arg-type]


def _warn(found: Outcome, kind: str, message: str) -> None:
    found["warnings"].append({"kind": kind, "message": message})


def _explain(found: Outcome, case: LayerCase) -> None:
    call = case.piece.call
    reference = case.piece.counterparts.modules[call.name]
    for text in case.remarks[:3]:
        verdicts.remark(found, text)
    if call.module.training != reference.training:
        modes = ["evaluation", "training"]
        own, other = modes[call.module.training], modes[reference.training]
        verdicts.remark(found, f"it is in {own} mode, and the reference in {other} mode")
    chosen = {f"grad.{name}": own for name, own in case.rows_of().items()}
    for tensor in found["tensors"]:
        if tensor["status"] == "fail" and tensor["name"] in chosen:
            rows = chosen[tensor["name"]]
            for element in tensor.get("worst", []):
                element["index"][0] = rows[element["index"][0]]
            tensor["message"] += f", in the {len(rows)} rows that were judged"
            # Patterns among those rows would name the wrong places.
            tensor["diagnosis"] = [text for text in tensor.get("diagnosis", []) if "×" in text]  # noqa: RUF001
