"""Tells which steps of a reference cannot round, as when it counts in floats."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from .trace_ledger import DOUBLE, SINGLE, Value, holds
from .trace_rules import Kind, Rule

# A kernel may divide by way of a reciprocal, so a quotient is never sure to be exact.
_ARITHMETIC = {"add", "sub", "rsub", "mul"}
_SUMS = {"sum", "cumsum", "index_add", "scatter_add"}
#: Arithmetic on constants is exact if its results are multiples of one over this.
_SIMPLE = 256


def cannot_round(
    rule: Rule, operands: Sequence[Any], values: Sequence[Value], result: Any, unit: float
) -> bool:
    """Say whether an op gives this very result in the dtype whose roundoff is `unit`."""
    if rule.is_step or rule.is_factory:
        return True
    if result.is_complex() or not all(value.is_exact or value.is_constant for value in values):
        return False
    if rule.kind is Kind.MOVE:
        is_widening = values and all(value.held >= unit for value in values)
        return bool(is_widening) or holds(unit, result)
    if rule.name in _SUMS:
        return all(_are_counts(tensor) for tensor in operands) and holds(unit, result)
    return rule.name in _ARITHMETIC and holds(SINGLE if unit == DOUBLE else unit, result)


def _are_counts(tensor: Any) -> bool:
    """Say whether the elements are whole, and so small that float32 adds them exactly."""
    return bool(torch.equal(tensor, tensor.round()) and tensor.abs().sum() < 1 / SINGLE)


def is_simple(tensor: Any, value: Value) -> bool:
    """Say whether every element is a small whole number, or a simple fraction."""
    if tensor.is_complex():
        return False
    narrowest = torch.bfloat16 if value.unit > SINGLE else torch.float32
    scaled = tensor.nan_to_num(0.0, 0.0, 0.0) * _SIMPLE
    return bool(torch.equal(scaled, scaled.round().to(narrowest).to(scaled.dtype)))
