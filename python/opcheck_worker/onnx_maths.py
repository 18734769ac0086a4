"""ONNX's pointwise functions, reductions and data movement, under PyTorch's parameters.

An op is one ONNX node, with whatever exact steps adapt its arguments. Where ONNX has no such node,
the case is refused: a verdict on a formula of ours would say nothing about the runtime.
"""

from __future__ import annotations

import math
from typing import Any

from .framework import Kernel
from .onnx_graph import Value, has, op, ops
from .parameters import Ints, axes, ints

_UNARY = """
    Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Exp Floor HardSwish Log Mish Neg Reciprocal
    Relu Sigmoid Sign Sin Sinh Softsign Sqrt Tan Tanh
"""
_FLOORED_MOD = 28


def lacks(name: str, **asked: object) -> None:
    """Refuse a case that asks for any of these."""
    for what, is_asked in asked.items():
        if is_asked:
            raise NotImplementedError(f"ONNX's {name} has no {what.replace('_', ' ')}")


def operand(like: Value, other: Any) -> Any:
    """Make a number a constant beside a tensor, if that keeps it as PyTorch would."""
    if other is None or isinstance(other, Value):
        return other
    if not like.is_float and isinstance(other, float):
        raise NotImplementedError("ONNX does not promote integers to floats")
    constant = like.constant(other)
    assert constant.array is not None
    held = constant.array.item()
    # PyTorch computes 16-bit tensors with the number in float32.
    if like.dtype not in ("float32", "float64") and held != other and not math.isnan(other):
        raise NotImplementedError(f"ONNX would have to round a number to {like.dtype}")
    return constant


def _bound(like: Value, limit: Any) -> Any:
    """Make a number that is only ever selected a constant. Rounding it early changes nothing."""
    is_number = isinstance(limit, (int, float))
    return like.constant(limit) if is_number and like.is_float else operand(like, limit)


def _unary(name: str) -> Kernel:
    return lambda input: op(name, input)


def _floating(name: str, input: Value) -> Value:
    lacks(name, floating_result_for_integers=not input.is_float)
    return input


def _binary(name: str) -> Kernel:
    def kernel(input: Value, other: Any, alpha: float = 1) -> Value:
        lacks(name, alpha=alpha != 1)
        return op(name, input, operand(input, other))

    return kernel


def _div(input: Value, other: Any, rounding_mode: str | None = None) -> Value:
    # It truncates integers, and only those.
    lacks("Div", such_rounding_mode=rounding_mode != (None if input.is_float else "trunc"))
    return op("Div", input, operand(input, other))


def _remainder(input: Value, other: Any) -> Value:
    if input.is_float and input.opset < _FLOORED_MOD:
        raise NotImplementedError(f"ONNX's Mod floors no floats in opset {input.opset}")
    return op("Mod", input, operand(input, other))


def _pow(input: Value, exponent: Any) -> Value:
    exponent = operand(input, exponent)
    lacks("Pow", type_promotion=exponent.dtype != input.dtype)
    return op("Pow", input, exponent)


def _round(input: Value, decimals: int = 0) -> Value:
    lacks("Round", decimals=decimals)
    return op("Round", input)


def _clamp(input: Value, min: Any = None, max: Any = None) -> Value:
    limits = [_bound(input, limit) for limit in (min, max)]
    if all(limit is None or limit.ndim == 0 for limit in limits):
        if input.is_float:
            # A missing limit is the greatest finite number, which would clip an infinity.
            limits = [v or input.constant(x) for v, x in zip(limits, (-math.inf, math.inf))]
        return op("Clip", input, *limits)
    raised = op("Max", input, limits[0]) if limits[0] else input
    return op("Min", raised, limits[1]) if limits[1] else raised


def _where(condition: Value, input: Any, other: Any) -> Value:
    tensors = [value for value in (input, other) if isinstance(value, Value)]
    lacks("Where", dtype_for_two_numbers=not tensors)
    return op("Where", condition, _bound(tensors[0], input), _bound(tensors[0], other))


def _softplus(input: Value, beta: float = 1.0, threshold: float = 20.0) -> Value:
    # From PyTorch's default on, the threshold moves the result by under 1e-8.
    least = 40 if input.dtype == "float64" else 20
    lacks("Softplus", beta=beta != 1, threshold=threshold < least)
    return op("Softplus", input)


def _threshold(input: Value, threshold: float, value: float) -> Value:
    lacks("ThresholdedRelu", value=value != 0)
    return op("ThresholdedRelu", input, alpha=threshold)


def _prelu(input: Value, weight: Value) -> Value:
    shape = (-1, *[1] * (input.ndim - 2)) if input.ndim else ()
    return op("PRelu", input, weight.reshape(*shape))


def _silu(input: Value) -> Value:
    # The second form is Swish's own definition, and what exporters write.
    return op("Swish", input) if has("Swish", input) else op("Mul", input, op("Sigmoid", input))


def _widened(input: Value, dtype: str | None) -> Value:
    """Cast to `dtype`, or to int64, in which PyTorch adds up and multiplies all integers."""
    return input.cast(dtype or (None if input.is_float else "int64"))


def _reduce(name: str, input: Value, dim: Ints | None, keepdim: bool) -> Value:
    chosen = axes(dim, input.ndim) if input.ndim else None
    return op(name, input, axes=chosen, keepdims=keepdim)


def _reduction(name: str, *, widens: bool = False) -> Kernel:
    def kernel(
        input: Value, dim: Ints | None = None, keepdim: bool = False, dtype: str | None = None
    ) -> Value:
        return _reduce(name, _widened(input, dtype) if widens else input.cast(dtype), dim, keepdim)

    return kernel


def _norm(input: Value, ord: float | str = 2, **rest: Any) -> Value:
    if ord not in (1, 2, "fro"):
        raise NotImplementedError("ONNX has only the L1 and L2 norms")
    result: Value = _reduction("ReduceL1" if ord == 1 else "ReduceL2")(input, **rest)
    return result


def _normalize(input: Value, p: float = 2.0, dim: Ints = 1, eps: float = 1e-12) -> Value:
    # As exporters write it. LpNormalization has no epsilon.
    norm = _norm(input, p, dim=dim, keepdim=True)
    return op("Div", input, _clamp(norm, eps))


def _along(kernel: Kernel) -> Kernel:
    """Let an op along an axis take a 0-d tensor, which PyTorch treats as one element."""

    def adapted(input: Value, **rest: Any) -> Any:
        if input.ndim:
            return kernel(input, **rest)
        result = kernel(input.reshape(1), **rest)
        return result.reshape() if isinstance(result, Value) else [y.reshape() for y in result]

    return adapted


def _softmax(name: str) -> Kernel:
    return _along(lambda input, dim, dtype=None: op(name, input.cast(dtype), axis=dim))


def _scan(name: str) -> Kernel:
    return _along(lambda input, dim, dtype=None: op(name, _widened(input, dtype), axis=dim))


def _position(name: str) -> Kernel:
    def kernel(input: Value, dim: int | None = None, keepdim: bool = False) -> Value:
        if dim is not None:
            return op(name, input, axis=dim, keepdims=keepdim)
        flat = op(name, input.reshape(-1), keepdims=False)
        return flat.reshape(*[1] * input.ndim) if keepdim else flat

    return _along(kernel)


@_along
def _topk(input: Value, k: int, dim: int = -1, largest: bool = True, **rest: bool) -> list[Value]:
    return ops(2, "TopK", input, K=[k], axis=dim, largest=largest, sorted=rest.get("sorted", True))


@_along
def _sort(input: Value, dim: int = -1, descending: bool = False, **_: bool) -> list[Value]:
    # TopK is stable, whether or not that is asked for.
    return ops(2, "TopK", input, K=[input.shape[dim]], axis=dim, largest=descending)


def _gather(input: Value, dim: int, index: Value) -> Value:
    lacks("GatherElements", **{"0-d tensors": not (input.ndim and index.ndim)})
    return op("GatherElements", input, index, axis=dim)


def _scatter_add(input: Value, dim: int, index: Value, src: Value) -> Value:
    lacks("ScatterElements", **{"0-d tensors": not (input.ndim and index.ndim and src.ndim)})
    if src.shape != index.shape:
        src = op("Slice", src, starts=[0] * src.ndim, ends=index.shape)
    return op("ScatterElements", input, index, src, axis=dim, reduction="add")


def _cat(tensors: list[Value], dim: int = 0) -> Value:
    # PyTorch lets an empty vector stand among tensors of any rank.
    kept = [tensor for tensor in tensors if tensor.shape != (0,)]
    return op("Concat", *kept, axis=dim) if kept else op("Concat", *tensors, axis=0)


def _flip(input: Value, dims: Ints) -> Value:
    if not (input.ndim and (count := len(ints(dims)))):
        return input
    back = [-1] * count
    return op("Slice", input, starts=back, ends=[-(2**63)] * count, axes=ints(dims), steps=back)


def _triangle(*, upper: bool) -> Kernel:
    return lambda input, diagonal=0: op("Trilu", input, k=diagonal, upper=upper)


OPS: dict[str, Kernel] = {
    **{name.lower(): _unary(name) for name in _UNARY.split()},
    **{name.lower(): _binary(name) for name in ("Add", "Sub", "Mul")},
    "amax": _reduction("ReduceMax"),
    "amin": _reduction("ReduceMin"),
    "argmax": _position("ArgMax"),
    "argmin": _position("ArgMin"),
    "cat": _cat,
    "celu": lambda input, alpha=1: op("Celu", input, alpha=alpha),
    "clamp": _clamp,
    "cumprod": _scan("CumProd"),
    "cumsum": _scan("CumSum"),
    "div": _div,
    "elu": lambda input, alpha=1: op("Elu", input, alpha=alpha),
    "erf": lambda input: op("Erf", _floating("Erf", input)),
    "flip": _flip,
    "fmod": lambda input, other: op("Mod", input, operand(input, other), fmod=1),
    "gather": _gather,
    "gelu": lambda input, approximate="none": op("Gelu", input, approximate=approximate),
    "hardshrink": lambda input, lambd=0.5: op("Shrink", input, lambd=lambd),
    "hardsigmoid": lambda input: op("HardSigmoid", input, alpha=1 / 6, beta=0.5),
    "hardtanh": lambda input, min_val=-1, max_val=1: op(
        "Clip", input, input.constant(min_val), input.constant(max_val)
    ),
    "index_select": _along(
        lambda input, dim, index: op("Gather", input, index.reshape(*index.shape or (1,)), axis=dim)
    ),
    "leaky_relu": lambda input, negative_slope=0.01: op("LeakyRelu", input, alpha=negative_slope),
    "log_softmax": _softmax("LogSoftmax"),
    "logsumexp": _reduction("ReduceLogSumExp"),
    "maximum": _binary("Max"),
    "mean": _reduction("ReduceMean"),
    "minimum": _binary("Min"),
    "norm": lambda input, p="fro", **rest: _norm(input, p, **rest),
    "normalize": _normalize,
    "permute": lambda input, dims: op(
        "Transpose", input, perm=[dim % input.ndim for dim in ints(dims)]
    ),
    "pow": _pow,
    "prelu": _prelu,
    "prod": _reduction("ReduceProd", widens=True),
    "relu6": lambda input: _clamp(input, 0, 6),
    "remainder": _remainder,
    "round": _round,
    "scatter_add": _scatter_add,
    "selu": lambda input: op("Selu", input, alpha=1.6732632423543772, gamma=1.0507009873554805),
    "silu": _silu,
    "softmax": _softmax("Softmax"),
    "softplus": _softplus,
    "softshrink": lambda input, lambd=0.5: op("Shrink", input, lambd=lambd, bias=lambd),
    "sort": _sort,
    "square": lambda input: op("Mul", input, input),
    "sum": _reduction("ReduceSum", widens=True),
    "threshold": _threshold,
    "topk": _topk,
    "tril": _triangle(upper=False),
    "triu": _triangle(upper=True),
    "vector_norm": _norm,
    "where": _where,
}
