"""Follows each primitive op of a reference, and gives it the errors that a kernel's would have."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from .trace_blurs import APPROXIMATIONS
from .trace_codes import Codes, exact_part
from .trace_exact import cannot_round, is_simple
from .trace_ledger import DOUBLE, SINGLE, Ledger, UntraceableError, Value, is_arithmetic
from .trace_noise import ROUNDING, RUNS, Noise, Runs, alike
from .trace_rules import Kind, Rule, kind_of_call, rule_of, running_statistics, terms

# Deviations, in roundoffs. They are two or three times those of the best kernels.
_POINTWISE = 1.2
_TRANSCENDENTAL = 2.0
# A running sum of K terms errs by these times √K: of each term, of a run of them, and of the total.
_OF_TERMS, _OF_RUNS, _OF_TOTAL = 0.25, 0.15, 0.2
# Terms that round alike add this times K, up to the length that one thread would ever add.
_OF_ALIKE, _LONGEST_ALIKE = 0.1, 16384
#: The deviation that stands for an approximation, as a share of its largest error.
_OF_APPROXIMATION = 0.3
#: In a shorter sum, neither runs nor terms that round alike add much.
_LONG = 64
#: No sound kernel rounds a running sum to 16 bits more often than this.
_NARROW_STEPS = 64
#: An op whose algorithm is unknown has errors this many times those of a sum.
_OPAQUE = 3.0

_SUMMING = (Kind.SOFTMAX, Kind.PRODUCT, Kind.SCATTER, Kind.REDUCTION)
_WIDE = (torch.float64, torch.complex128)

AtKinks = Callable[[Any, Rule, Sequence[Any], Any], Sequence[Any]]


class Errors(NamedTuple):
    """The roundoffs of one draw, each 0 if that kind of error is left out."""

    pointwise: float = 0.0
    sums: float = 0.0
    #: Of the operands and the result of every op that computes.
    operands: float = 0.0
    #: Whether tensors are rounded to 16 bits, where a kernel may do so.
    narrow: bool = False
    #: Whether functions such as tanh are a GPU's approximations.
    fast: bool = False


@dataclass
class _Call:
    op: Any
    rule: Rule
    kind: Kind
    args: Sequence[Any]
    kwargs: Any
    #: The floating tensors among the arguments, and what is known of each.
    operands: list[Any]
    values: list[Value]
    written: list[Any]
    #: The dtype of the results.
    result: Value
    count: int = 1
    #: Its result is one of the reference's, whose last rounding every tolerance has already.
    is_last: bool = False
    #: What takes its first term to the draw's grid, if it is a narrow addition.
    offsets: Any = None


@dataclass
class Plan:
    """What the earlier runs tell the later ones."""

    #: The length of an op's sums, by the op and its operands' shapes.
    counts: dict[Any, int] = field(default_factory=dict)
    #: The share of an op's terms that round alike, by the op's number and a span.
    alike: dict[tuple[int, int], float] = field(default_factory=dict)
    #: The numbers of the ops that write the reference's results.
    last_steps: set[int] = field(default_factory=set)


class Following(TorchDispatchMode):  # type: ignore[misc]
    def __init__(
        self, ledger: Ledger, noise: Noise, errors: Errors, at_kinks: AtKinks, plan: Plan
    ) -> None:
        super().__init__()
        self._ledger = ledger
        self._noise = noise
        self._errors = errors
        self._is_exact = errors == Errors()
        self._at_kinks = at_kinks
        self._plan = plan
        self._step = 0
        self._narrow_unit = ledger.case_unit if errors.narrow and ledger.case_unit > SINGLE else 0.0
        #: It is set for a reference that quantises.
        self.codes: Codes | None = None
        self.longest_sum = 1
        self.extensions: set[str] = set()
        #: Why the call cannot be traced. The reference may have caught the exception.
        self.obstacle: str | None = None

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Spare the second that importing Dynamo takes."""
        return False

    def __torch_dispatch__(self, op: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        rule = rule_of(op)
        with torch._C.DisableTorchFunction():  # noqa: SLF001
            if rule.kind is not Kind.VIEW:
                return self._follow(op, rule, args, kwargs or {})
            if rule.name == "lift_fresh":
                self._ledger.forget(args[0])
            return op(*args, **kwargs or {})

    def _follow(self, op: Any, rule: Rule, args: Any, kwargs: Any) -> Any:
        if rule.name == "convolution_backward" and args[-1][0] and any(args[-1][1:]):
            # The sums of the image's gradient are far shorter than those of the weight's.
            first = self._follow(op, rule, (*args[:-1], [True, False, False]), kwargs)
            rest = self._follow(op, rule, (*args[:-1], [False, *args[-1][1:]]), kwargs)
            return (first[0], *rest[1:])
        unmoved = args
        if not self._ledger.in_backward:
            args = self._at_kinks(op, rule, args, kwargs)
        self._step += 1
        call = self._describe(op, rule, args, kwargs)
        is_constant = all(value.is_constant for value in call.values)
        may_be_exact = is_constant and call.kind in (Kind.POINTWISE, Kind.ADDITION)
        codes = None if self._ledger.in_backward else self.codes
        exact = None
        if codes and not self._is_exact:
            exact = exact_part(op, rule, args, kwargs, call.result.unit)
        if not self._is_exact and not may_be_exact:
            args = self._disturb_operands(call)
        returned = op(*args, **kwargs)

        results = _floating(returned)
        results += [tensor for tensor in call.written if all(tensor is not r for r in results)]
        if results:
            self._finish(call, results, may_be_exact=may_be_exact)
        if exact:
            returned.copy_(torch.where(exact.places, exact.values, returned))
        if codes and isinstance(returned, torch.Tensor) and not returned.is_complex():
            self._note_for_codes(codes, call, unmoved, returned)
        return returned

    def _note_for_codes(self, codes: Codes, call: _Call, unmoved: Any, result: Any) -> None:
        unit = call.result.unit
        if codes.pin(result, self._step) and result.dtype is torch.float64:
            self._ledger.record(result, self._ledger.of(result)._replace(held=unit))
        narrows = unit > SINGLE and any(value.unit < unit for value in call.values)
        codes.note(call.rule, unmoved, result, self._step, narrows=narrows)

    def _finish(self, call: _Call, results: list[Any], *, may_be_exact: bool) -> None:
        """Record an op's floating results, and give them their errors."""
        rule = call.rule
        is_constant = all(value.is_constant for value in call.values)
        if self._is_exact:
            self._examine(call, results)
        is_exact = call.kind is Kind.MOVE or (may_be_exact and is_simple(results[0], call.result))
        value = self._value_of_result(call, is_constant=is_constant and is_exact)
        if self._is_exact and not self._ledger.in_backward and results[0].dtype in _WIDE:
            parts = call.operands, call.values, results[0], call.result.unit
            value = value._replace(is_exact=cannot_round(rule, *parts))
        if rule.name in ("nll_loss_forward", "nll_loss2d_forward") and call.args[2] is None:
            # Its second result is a count of targets.
            self._ledger.record(results.pop(), value)
        if rule.name == "native_batch_norm" and self._is_narrow(call):
            self._round_statistics(call, *results[:3])
        for tensor in results:
            before = self._ledger.of(tensor)
            is_written = any(tensor is written for written in call.written)
            if tensor.dtype not in _WIDE or (is_written and before.is_foreign):
                continue
            own = value
            if is_written and before.stated != value.stated:
                # Of the several tensors that one op updates, each keeps its own dtype.
                own = value._replace(stated=before.stated, unit=before.unit, held=before.unit)
            self._ledger.record(tensor, own)
            if not self._is_exact and not is_exact:
                self._disturb_result(call if own is value else replace(call, result=own), tensor)

    def _describe(self, op: Any, rule: Rule, args: Any, kwargs: Any) -> _Call:
        ledger = self._ledger
        operands = _floating(args)
        values = [ledger.of(tensor) for tensor in operands]
        written = []
        for position, name in rule.written:
            written += _floating(args[position] if position < len(args) else kwargs.get(name))
        result = ledger.of(written[0]) if written else ledger.promoted(operands, values)
        written += _floating(running_statistics(rule, args))
        kind = kind_of_call(rule, args, kwargs)
        if rule.is_step or kwargs.get("rounding_mode"):
            kind = Kind.MOVE
        call = _Call(op, rule, kind, args, kwargs, operands, values, written, result)
        call.is_last = self._step in self._plan.last_steps
        if kind is Kind.ADDITION and self._is_narrow(call) and not call.is_last:
            call.offsets = self._offsets_to_grid(call)
        if kind in _SUMMING:
            call.count = self._plan.counts.get(_signature(call), 1)
        return call

    def _offsets_to_grid(self, call: _Call) -> Any:
        """A real input lies on the grid, so that adding one number errs alike in every element."""
        for tensor, value in zip(call.operands, call.values):
            is_rounded = value.held >= call.result.unit and tensor.dtype is torch.float64
            if is_rounded and not value.is_on_grid and tensor.numel() > 1:
                offsets = self._noise.rounded(tensor, call.result.unit).sub_(tensor)
                return offsets.nan_to_num_(0.0, 0.0, 0.0)
        return None

    def _examine(self, call: _Call, results: list[Any]) -> None:
        """Note what the true run shows of an op."""
        rule = call.rule
        unwritten = [t for t, value in zip(call.operands, call.values) if value.is_unwritten]
        is_read = not rule.is_factory and not call.written
        if is_read and any(tensor.numel() for tensor in unwritten):
            self._refuse("native code writes one of its tensors")
        if rule.is_random and any(tensor.dtype in _WIDE for tensor in results):
            self._refuse(f"it draws random numbers, in {rule.name}")
        is_narrow = any(t.dtype not in _WIDE and is_arithmetic(t.dtype) for t in results)
        if is_narrow and not rule.is_random and (call.kind is not Kind.MOVE or call.operands):
            self._refuse(f"{rule.name} does not compute in float64")
        if rule.is_extension:
            self.extensions.add(rule.name)
        if call.kind in _SUMMING:
            count = terms(rule, call.args, call.operands, results)
            self._plan.counts[_signature(call)] = count
            self.longest_sum = max(self.longest_sum, count)

    def _refuse(self, why: str) -> None:
        self.obstacle = why
        raise UntraceableError(why)

    def _value_of_result(self, call: _Call, *, is_constant: bool) -> Value:
        rule, result = call.rule, call.result
        # A result that is left as it is gets rounded wherever it is used.
        held = min(result.unit, SINGLE) if call.is_last else result.unit
        is_on_grid = call.offsets is None
        if call.kind is Kind.MOVE and not rule.is_factory:
            held = max(held, min((value.held for value in call.values), default=held))
            is_on_grid = all(value.is_on_grid for value in call.values)
        return Value(
            result.stated,
            result.unit,
            held,
            is_constant=is_constant or rule.is_factory or rule.is_step,
            is_forward=not self._ledger.in_backward,
            is_gated=rule.name == "relu",
            is_unwritten=rule.is_allocation,
            is_on_grid=is_on_grid,
            step=self._step,
        )

    def _disturb_operands(self, call: _Call) -> Sequence[Any]:
        if call.rule.is_factory:
            return call.args
        replaced = {}
        deviations = self._operand_deviations(call)
        for tensor, value, deviation in zip(call.operands, call.values, deviations):
            if tensor.dtype not in _WIDE:
                continue
            if any(tensor is written for written in call.written):
                is_read = call.kind in (Kind.TRANSCENDENTAL, Kind.REDUCTION)
                if is_read and deviation and not value.is_foreign:
                    self._noise.shake(tensor, deviation)
                continue
            disturbed = tensor
            if unit := self._operand_format(call, value):
                disturbed = self._noise.rounded(disturbed, unit)
            if deviation:
                disturbed = self._noise.shaken(disturbed, deviation, self._runs(call, tensor))
            if disturbed is not tensor:
                replaced[id(tensor)] = disturbed
        return _with_replaced(call.args, replaced) if replaced else call.args

    def _operand_format(self, call: _Call, value: Value) -> float:
        """Return the roundoff of the format that an operand is rounded to first, or 0."""
        if not self._errors.narrow or (value.is_constant and call.kind is Kind.MOVE):
            return 0.0
        unit = value.unit
        if call.kind is Kind.MOVE and not call.is_last:
            unit = max(unit, call.result.unit)
        is_saved = self._ledger.in_backward and value.is_forward and call.rule.reads_saved
        if is_saved or call.kind is Kind.PRODUCT:
            unit = max(unit, self._narrow_unit)
        # float32 is the working precision, unless the case is float64.
        is_coarse = unit > SINGLE or (unit == SINGLE and self._ledger.case_unit == DOUBLE)
        return unit if is_coarse and unit > value.held else 0.0

    def _runs(self, call: _Call, tensor: Any) -> Runs | None:
        _, sums = self._roundoffs(call)
        is_summed = call.kind is not Kind.SOFTMAX and tensor.numel() >= call.count
        if not sums or call.count < _LONG or not is_summed:
            return None
        length = min(call.count, _LONGEST_ALIKE)
        share = self._alike(call, call.count // RUNS)
        deviation = _OF_RUNS * math.sqrt(call.count) * sums
        if call.rule.name == "convolution_backward" and self._is_narrow(call):
            # Each sample's part of a weight's gradient may be rounded.
            deviation += 0.0 if call.args[-1][0] else ROUNDING * call.result.unit
        return Runs(call.count, deviation, _OF_ALIKE * share * length * sums)

    def _alike(self, call: _Call, span: int) -> float:
        """Estimate the share of a sum's terms that round the same way, among `span` neighbours."""
        if (self._step, span) in self._plan.alike:
            return self._plan.alike[self._step, span]
        is_product = call.kind is Kind.PRODUCT and call.rule.name != "convolution_backward"
        count = min(call.count, _LONGEST_ALIKE)
        share = 1.0
        for factor in _factors(call) if is_product else call.operands[:1]:
            if share:
                share *= alike(factor, count, min(SINGLE, self._ledger.case_unit), span)
        self._plan.alike[self._step, span] = share
        return share

    def _operand_deviations(self, call: _Call) -> list[float]:
        kind, operands = call.kind, call.operands
        if kind is Kind.MOVE:
            return [0.0] * len(operands)
        pointwise, sums = self._roundoffs(call)
        narrow = call.result.unit if self._is_narrow(call) else 0.0
        declared = ROUNDING * self._errors.operands
        deviations = [declared] * len(operands)
        in_sum = _OF_TERMS * math.sqrt(call.count) * sums + ROUNDING * pointwise
        for index, tensor in enumerate(operands):
            if kind is Kind.REDUCTION:
                deviations[index] += in_sum * (_OPAQUE if call.rule.is_opaque else 1.0)
            elif kind is Kind.SCATTER:
                steps = min(call.count, _NARROW_STEPS) / 4
                is_term = index > 0 or self._ledger.in_backward
                deviations[index] += in_sum + is_term * ROUNDING * narrow * math.sqrt(steps)
            elif kind is Kind.PRODUCT:
                deviations[index] += _product_deviation(call, tensor, in_sum, narrow)
            elif narrow or call.rule.name == "binary_cross_entropy":
                continue
            elif kind is Kind.ADDITION:
                is_term = index > 0 or len(operands) == 1
                deviations[index] += is_term * _POINTWISE * pointwise
            elif kind is not Kind.POINTWISE or tensor.is_complex():
                # The exponent of a negative number has to stay whole.
                is_exponent = index > 0 and call.rule.name == "pow"
                deviations[index] += 0.0 if is_exponent else _POINTWISE * pointwise
        return deviations

    def _disturb_result(self, call: _Call, tensor: Any) -> None:
        noise, rule = self._noise, call.rule
        pointwise, sums = self._roundoffs(call)
        is_narrow = self._is_narrow(call)
        is_basic = call.kind in (Kind.POINTWISE, Kind.ADDITION, Kind.PRODUCT)
        own = (_POINTWISE if is_basic else _TRANSCENDENTAL) * pointwise
        own += ROUNDING * self._errors.operands
        in_sum = self._steps_of_total(call) * sums if call.kind in _SUMMING and sums else 0.0
        if rule.blur and tensor.numel() and not tensor.is_complex():
            # PyTorch composes this op of others, each of which rounds to the dtype.
            is_composed = is_narrow and rule.name == "binary_cross_entropy_with_logits"
            of_steps = ROUNDING * call.result.unit if is_composed else 0.0
            if blurred := _POINTWISE * pointwise + in_sum + of_steps:
                noise.blur(tensor, rule.blur(call.args, tensor), blurred)
            in_sum = 0.0
        if rule.name == "_softmax_backward_data" and pointwise:
            self._share_row_error(call, tensor, max(4 * pointwise, self._narrow_unit))
        deviation = math.hypot(own, in_sum)
        if deviation > (call.result.unit / 16 if is_narrow else 0.0):
            noise.shake(tensor, deviation)
        if call.offsets is not None and not tensor.is_complex():
            noise.round(tensor.add_(call.offsets), call.result.unit)
            tensor.sub_(call.offsets)
        elif is_narrow and not call.is_last:
            noise.round(tensor, call.result.unit)
        if rule.is_within_one and not tensor.is_complex():
            tensor.clamp_(-1.0, 1.0)
        # This comes after the clamp, which would hide half of the draws where a tanh saturates.
        if self._errors.fast and rule.name in APPROXIMATIONS and not tensor.is_complex():
            noise.blur(tensor, APPROXIMATIONS[rule.name](call.args, tensor), _OF_APPROXIMATION)

    def _steps_of_total(self, call: _Call) -> float:
        steps = _OF_TOTAL * math.sqrt(call.count)
        if call.count < _LONG or not call.operands:
            return steps
        share = self._alike(call, sys.maxsize)
        return steps + _OF_ALIKE * share * min(call.count, _LONGEST_ALIKE)

    def _share_row_error(self, call: _Call, tensor: Any, unit: float) -> None:
        """Allow for FlashAttention, which takes each row's mean gradient from a saved output."""
        gradient, probabilities, axis = call.args[:3]
        if not tensor.dim():
            return
        size = gradient.square().mean(axis, keepdim=True) * probabilities.square().sum(axis, True)
        errors = torch.zeros_like(size)
        self._noise.blur(errors, size.sqrt_().nan_to_num_(0.0, 0.0, 0.0), ROUNDING * unit)
        tensor.addcmul_(probabilities, errors)

    def _round_statistics(self, call: _Call, normalised: Any, mean: Any, scale: Any) -> None:
        """Allow for a batch norm that applies the batch's statistics as it saves them."""
        if not mean.numel():
            return
        weight, bias = call.args[1:3]
        shape = (-1, *[1] * (normalised.dim() - 2))
        unit = call.result.unit
        gains = self._noise.rounded(scale, unit) / scale - 1
        offsets = (mean - self._noise.rounded(mean, unit)) * scale
        if weight is not None:
            offsets *= weight
        if bias is not None:
            offsets -= bias * gains
        normalised.mul_((1 + gains).view(shape)).add_(offsets.view(shape))

    def _is_narrow(self, call: _Call) -> bool:
        return self._errors.narrow and call.result.unit > SINGLE

    def _roundoffs(self, call: _Call) -> tuple[float, float]:
        """Return those of an op's pointwise steps and of its sums."""
        errors = self._errors
        is_stated_single = self._ledger.case_unit == DOUBLE and call.result.unit > DOUBLE
        if is_stated_single and errors.narrow:
            return SINGLE, max(SINGLE, errors.sums)
        return errors.pointwise, errors.sums


def _factors(call: _Call) -> Sequence[Any]:
    """Return the two operands of a product that are multiplied."""
    return call.operands[1:3] if "add" in call.rule.name else call.operands[:2]


def _product_deviation(call: _Call, tensor: Any, in_sum: float, narrow: float) -> float:
    name = call.rule.name
    factors = _factors(call)
    is_backward = name == "convolution_backward"
    if not is_backward and all(tensor is not factor for factor in factors):
        # The product may be rounded before a bias that cancels it is added.
        return in_sum + ROUNDING * narrow
    # The errors of one factor stand for those of the terms.
    chosen = factors[0] if is_backward else min(factors, key=lambda factor: factor.numel())
    if tensor is not chosen:
        return 0.0
    taps = 0
    if is_backward:
        taps = math.prod(call.operands[2].shape[2:]) if call.args[-1][0] else len(tensor)
    elif "convolution" in name and call.args[6]:
        taps = math.prod(call.operands[1].shape[2:])
    # Such a convolution may add each tap's or each sample's part to a 16-bit tensor.
    return in_sum + ROUNDING * narrow * math.sqrt(min(taps, _NARROW_STEPS) / 2)


def _signature(call: _Call) -> Any:
    others = [item for item in call.args if isinstance(item, (int, list)) and not _floating(item)]
    return call.op, tuple(tensor.shape for tensor in call.operands), repr(others)


def _floating(item: Any) -> list[Any]:
    """List the floating tensors in an argument or a result, which may nest."""
    if isinstance(item, torch.Tensor):
        dtype = item.dtype
        return [item] if dtype.is_floating_point or dtype.is_complex else []
    if isinstance(item, (tuple, list)):
        return [tensor for part in item for tensor in _floating(part)]
    return []


def _with_replaced(item: Any, replaced: dict[int, Any]) -> Any:
    if isinstance(item, (tuple, list)):
        return [_with_replaced(part, replaced) for part in item]
    return replaced.get(id(item), item)
