"""Traces a PyTorch reference, so that the runner can derive a bound. docs/auto.md says how.

The runner makes a series of calls on the same inputs, and each call's `trace` names its pass.
"""

from __future__ import annotations

import ctypes
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from .channel import Message
from .torch_releases import unfused_attention
from .trace_casts import Widening
from .trace_codes import Codes
from .trace_gaps import FINDERS
from .trace_kinks import Kink, Terms
from .trace_ledger import DOUBLE, Ledger, UntraceableError, Value, unit_of
from .trace_limits import stated_finfo
from .trace_noise import Noise, Table
from .trace_ops import Errors, Following, Plan
from .trace_rules import Rule
from .trace_ties import Sharing


class Series:
    """What the calls on one set of inputs share."""

    def __init__(self) -> None:
        self.table = Table()
        self.kinks: list[Kink] = []
        self.plan = Plan()
        #: The reference was followed to its end, and depends on the limits of some dtype.
        self.uses_limits = False


class Trace:
    """One call."""

    def __init__(self, request: Message, series: Series, inputs: Mapping[str, Any]) -> None:
        if request["draw"] % 2 == 0:
            _release_pages()
        self._request = request
        self._pass = request["pass"]
        self._series = series
        self._inputs = inputs
        self._default_dtype = torch.get_default_dtype()
        attribute = request.get("attribute_dtype")
        self._ledger = Ledger(
            case_unit=unit_of(_dtype(request["dtype"])),
            attribute_unit=unit_of(_dtype(attribute)) if attribute else DOUBLE,
            default_unit=unit_of(self._default_dtype),
        )
        for name, dtype in request["dtypes"].items():
            if name in inputs:
                self._ledger.record_input(inputs[name], _dtype(dtype))
        self._noise = Noise(series.table, request["draw"], request["gain"])
        self._widening = Widening(self._ledger, self._default_dtype)
        errors = Errors(**request["errors"])
        self._following = Following(self._ledger, self._noise, errors, self._at_kinks, series.plan)
        if "codes" in request:
            self._following.codes = Codes(request)
        self._writers: list[int | None] = []
        self._sites_seen = 0
        self._crossed: list[Kink] = []
        self._longest_forward_sum = 1

    @contextmanager
    def active(self) -> Iterator[None]:
        with ExitStack() as stack:
            torch.set_default_dtype(torch.float64)
            stack.callback(torch.set_default_dtype, self._default_dtype)
            # The fused forms of attention would hide its steps.
            stack.enter_context(unfused_attention())
            if self._pass == "kinks" and any(kink.ties for kink in self._series.kinks):
                stack.enter_context(Sharing(self._noise, self._crossed))
            stack.enter_context(stated_finfo(self._ledger))
            stack.enter_context(self._widening)
            if self._pass != "wide":
                stack.enter_context(self._following)
            yield
        if obstacle := self._widening.obstacle or self._following.obstacle:
            raise UntraceableError(obstacle)

    def finish_forward(self, outputs: list[Any]) -> list[Any]:
        self._longest_forward_sum = self._following.longest_sum
        outputs = [self._widening.widened(output) for output in outputs]
        for output in outputs:
            is_filled = output is not None and output.is_floating_point() and output.numel()
            if is_filled and self._ledger.of(output).is_unwritten:
                raise UntraceableError("native code writes one of its tensors")
        codes = self._following.codes
        if codes is None:
            self.note_results([*outputs, *self._inputs.values()])
            return outputs
        self._writers = [codes.writer(output) for output in outputs]
        # A code may be rounded to 16 bits on its way, and its tolerance has no such rounding.
        dtypes = self._request["dtypes"]
        plain = [x for name, x in self._inputs.items() if not _is_code(dtypes.get(name, ""))]
        for position, output in enumerate(outputs):
            if position in codes.positions:
                outputs[position] = codes.before_cast(output)
            else:
                plain.append(output)
        self.note_results(plain)
        return outputs

    def note_results(self, tensors: Sequence[Any]) -> None:
        if self._pass == "truth":
            steps = (self._ledger.of(tensor).step for tensor in tensors if tensor is not None)
            self._series.plan.last_steps.update(steps)

    def begin_backward(self, pairs: list[tuple[Any, Any]]) -> None:
        self._ledger.in_backward = True
        for output, gradient in pairs:
            value = self._ledger.of(output)
            held = max(value.unit, self._ledger.case_unit)
            self._ledger.record(gradient, Value(value.stated, value.unit, held))

    def report(self) -> Message:
        # This object is in a cycle, so it would keep the inputs until the next collection.
        self._inputs = {}
        self._widening.forget_copies()
        if self._pass == "truth":
            self._series.uses_limits = self._ledger.has_given_limits
        narrowing = self._following.codes.narrowing_steps if self._following.codes else set()
        near_kinks = False
        if draws := self._request.get("concludes"):
            near_kinks = any([kink.conclude(draws) for kink in self._series.kinks])  # noqa: C419
        return {
            "longest_forward_sum": self._longest_forward_sum,
            "longest_sum": self._following.longest_sum,
            "has_kinks": bool(self._series.kinks),
            "near_kinks": near_kinks,
            "extensions": sorted(self._following.extensions),
            "writers": self._writers,
            "narrowed": [at for at, step in enumerate(self._writers) if step in narrowing],
        }

    def _are_exact(self, args: Sequence[Any]) -> bool:
        tensors = [item for item in args if isinstance(item, torch.Tensor)]
        return all(self._ledger.of(item).is_exact for item in tensors if item.is_floating_point())

    def _at_kinks(self, op: Any, rule: Rule, args: Sequence[Any], kwargs: Any) -> Sequence[Any]:
        """Return the arguments of an op, with elements near its kinks moved as this pass asks."""
        find = FINDERS.get(rule.name)
        site = find(op, args, kwargs) if find and _has_wide_operand(args) else None
        if site is None or not _has_wide_operand([args[site.position]]):
            return args
        x = args[site.position]
        value = self._ledger.of(x)
        kinks = self._series.kinks
        if self._pass == "truth":
            terms = Terms(self._are_exact(args), self._request["strict_kinks"])
            kinks.append(Kink(op, site, x, value, terms))
            return args

        index = self._sites_seen
        self._sites_seen += 1
        # A choice that went the other way may have changed the path, or the sizes.
        if index >= len(kinks) or (kinks[index].op, kinks[index].shape) != (op, x.shape):
            return args
        if self._pass == "kinks":
            self._crossed.append(kinks[index])
            moves = kinks[index].cross(x, self._request["draw"], self._noise)
        else:
            moves = kinks[index].hold(site, x, measure=self._pass == "rounding")
        is_written = bool(rule.written) and rule.written[0][0] == site.position
        is_shared = value.is_foreign or 0 in x.stride()
        if moves is None or (is_written and is_shared):
            return args
        if is_written or (site.is_read_later and not is_shared):
            x.add_(moves)
            return args
        moved = x + moves
        self._ledger.record(moved, value)
        return (*args[: site.position], moved, *args[site.position + 1 :])


def _is_code(dtype: str) -> bool:
    return dtype.startswith(("float8", "float4"))


def _dtype(name: str) -> Any:
    """Arithmetic on codes is in bfloat16 at the least."""
    return torch.bfloat16 if _is_code(name) else getattr(torch, name)


def _has_wide_operand(args: Sequence[Any]) -> bool:
    return any(
        isinstance(item, torch.Tensor) and item.dtype is torch.float64 and item.numel()
        for item in args[:2]
    )


def _release_pages() -> None:
    """Have glibc give back the holes that a draw's many short-lived tensors leave in its heap."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def widening(inputs: Mapping[str, Any], dtype: str, dtypes: Mapping[str, str]) -> Trace:
    """Make the trace that only keeps a call in float64. The dtypes are those that a kernel gets."""
    errors = {"pointwise": 0.0, "sums": 0.0, "operands": 0.0, "narrow": False}
    request = {"pass": "wide", "draw": 1, "dtype": dtype, "dtypes": dtypes, "errors": errors}
    return Trace(request | {"gain": 1.0}, Series(), inputs)
