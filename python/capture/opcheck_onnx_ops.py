"""An ONNX node as a call of an op of the catalog."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from opcheck_record import CATALOG, InexpressibleError

Call = tuple[str, dict[str, Any]]

_SAME = """
    Abs Acos Acosh Add Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Floor Log MatMul Mish Mul Neg
    Pow Reciprocal Relu Round Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Sub Tan Tanh Where
    HardSwish
"""
_REDUCTIONS = {
    "ReduceLogSumExp": "logsumexp",
    "ReduceMax": "amax",
    "ReduceMean": "mean",
    "ReduceMin": "amin",
    "ReduceSum": "sum",
    "ReduceL2": "vector_norm",
}


@dataclass
class Node:
    kind: str
    inputs: list[Any]
    attributes: dict[str, Any]
    opset: int
    output: Any

    def given(self, index: int) -> Any:
        return self.inputs[index] if index < len(self.inputs) else None

    def get(self, name: str, default: Any = None) -> Any:
        return self.attributes.get(name, default)

    def setting(self, name: str, index: int) -> Any:
        """Read what was an attribute in early opsets, and is an input in later ones."""
        return self.get(name) if self.given(index) is None else self.given(index).tolist()

    def call(self, op: str, count: int | None = None, **attrs: Any) -> Call:
        """Pass the first `count` inputs in order."""
        return op, dict(zip(CATALOG[op], self.inputs[:count])) | attrs


def _require(condition: object, why: str) -> None:
    if not condition:
        raise InexpressibleError(why)


def _padding(node: Node, kernel: Any) -> list[int]:
    rank = len(kernel)
    pads = node.get("pads", [0] * 2 * rank)
    if node.get("auto_pad", "").startswith("SAME"):
        steps = zip(node.get("strides", [1] * rank), node.get("dilations", [1] * rank))
        axes = zip(node.inputs[0].shape[2:], node.output.shape[2:], kernel, steps)
        totals = [max((out - 1) * s + (k - 1) * d + 1 - size, 0) for size, out, k, (s, d) in axes]
        pads = [total // 2 for total in totals] + [total - total // 2 for total in totals]
    _require(pads[:rank] == pads[rank:], "its padding is not symmetric")
    return list(pads[:rank])


def _spatial(family: str, node: Node) -> str:
    _require(3 <= node.inputs[0].ndim <= 5, "it has more than three spatial axes")
    return f"{family}{node.inputs[0].ndim - 2}d"


def _conv(node: Node) -> Call:
    op = _spatial("conv" if node.kind == "Conv" else "conv_transpose", node)
    return node.call(
        op,
        stride=node.get("strides"),
        padding=_padding(node, node.inputs[1].shape[2:]),
        dilation=node.get("dilations"),
        groups=node.get("group"),
        output_padding=node.get("output_padding"),
    )


def _pool(node: Node) -> Call:
    kernel = node.get("kernel_shape")
    window = {"kernel_size": kernel, "stride": node.get("strides", 1)}
    window |= {"padding": _padding(node, kernel), "ceil_mode": bool(node.get("ceil_mode")) or None}
    if node.kind == "MaxPool":
        return node.call(_spatial("max_pool", node), dilation=node.get("dilations"), **window)
    _require(set(node.get("dilations", [1])) == {1}, "it is dilated")
    counts = bool(node.get("count_include_pad"))
    return node.call(_spatial("avg_pool", node), count_include_pad=counts, **window)


def _gemm(node: Node) -> Call:
    a, b, c = node.inputs[0], node.inputs[1], node.given(2)
    alpha, beta = node.get("alpha", 1.0), node.get("beta", 1.0)
    a = a.T if node.get("transA") else a
    if node.get("transB") and alpha == beta == 1 and (c is None or c.shape == b.shape[:1]):
        return "linear", {"input": a, "weight": b, "bias": c}
    b = b.T if node.get("transB") else b
    if c is None:
        _require(alpha == 1, "it scales a product with no addend")
        return "mm", {"input": a, "mat2": b}
    return "addmm", {"input": c, "mat1": a, "mat2": b, "alpha": alpha, "beta": beta}


def _norm(node: Node) -> Call:
    x, eps = node.inputs[0], node.get("epsilon", 1e-5)
    common = {"input": x, "weight": node.inputs[1], "bias": node.given(2), "eps": eps}
    if node.kind == "BatchNormalization":
        running = {"running_mean": node.inputs[3], "running_var": node.inputs[4]}
        training = {"training": True, "momentum": 1 - node.get("momentum", 0.9)}
        return "batch_norm", common | running | (training if node.get("training_mode") else {})
    if node.kind == "InstanceNormalization":
        return "instance_norm", common
    if node.kind == "GroupNormalization":
        return "group_norm", common | {"num_groups": node.get("num_groups")}
    op = "layer_norm" if node.kind == "LayerNormalization" else "rms_norm"
    return op, common | {"normalized_shape": list(x.shape[node.get("axis", -1) :])}


def _softmax(node: Node) -> Call:
    axis, rank = node.get("axis", -1 if node.opset >= 13 else 1), node.inputs[0].ndim
    _require(node.opset >= 13 or axis % rank == rank - 1, "it flattens several axes")
    return node.call("softmax" if node.kind == "Softmax" else "log_softmax", dim=axis)


def _reduce(node: Node) -> Call:
    axes = node.setting("axes", 1) or list(range(node.inputs[0].ndim))
    return node.call(_REDUCTIONS[node.kind], 1, dim=axes, keepdim=bool(node.get("keepdims", 1)))


def _gather(node: Node) -> Call:
    (data, index), axis = node.inputs, node.get("axis", 0)
    if data.ndim == 2 and axis == 0 and "float" in data.dtype.name:
        return "embedding", {"input": index, "weight": data}
    _require(index.ndim == 1, "its indices are not a vector")
    return "index_select", {"input": data, "dim": axis, "index": index}


def _pad(node: Node) -> Call:
    _require(node.given(3) is None, "it names its axes")
    pads, rank = node.setting("pads", 1), node.inputs[0].ndim
    pad = [pads[axis + side] for axis in reversed(range(rank)) for side in (0, rank)]
    while len(pad) > 2 and pad[-2:] == [0, 0]:
        del pad[-2:]
    mode = {"edge": "replicate", "wrap": "circular"}.get(node.get("mode"), node.get("mode"))
    return node.call("pad", 1, pad=pad, mode=mode, value=node.setting("value", 2))


def _resize(node: Node) -> Call:
    x, mode = node.inputs[0], node.get("mode", "nearest")
    grid = node.get("coordinate_transformation_mode", "half_pixel")
    _require(x.shape[:2] == node.output.shape[:2], "it resizes the batch or the channels")
    size = list(node.output.shape[2:])
    if mode == "nearest" and (grid, node.get("nearest_mode")) == ("asymmetric", "floor"):
        return node.call("interpolate", 1, size=size, mode=mode)
    is_plain = mode == "linear" and not node.get("antialias") and 3 <= x.ndim <= 5
    _require(is_plain and grid.endswith(("half_pixel", "align_corners")), "PyTorch lacks its mode")
    mode = ("linear", "bilinear", "trilinear")[x.ndim - 3]
    return node.call("interpolate", 1, size=size, mode=mode, align_corners=grid == "align_corners")


def _pairwise(node: Node) -> Call:
    _require(len(node.inputs) == 2, "it does not have two inputs")
    return node.call({"Max": "maximum", "Min": "minimum", "Sum": "add"}[node.kind])


def _hard_sigmoid(node: Node) -> Call:
    is_usual = abs(node.get("alpha", 0.2) - 1 / 6) < 1e-6 and node.get("beta", 0.5) == 0.5
    _require(is_usual, "its slope is not PyTorch's")
    return node.call("hardsigmoid")


def _index(node: Node) -> Call:
    keepdim = bool(node.get("keepdims", 1))
    return node.call(node.kind.lower(), dim=node.get("axis", 0), keepdim=keepdim)


def _transpose(node: Node) -> Call:
    return node.call("permute", dims=node.get("perm", list(range(node.inputs[0].ndim))[::-1]))


_NORMS = ("Batch", "Instance", "Group", "Layer", "RMS")
_TRANSLATORS: dict[str, Callable[[Node], Call]] = {
    **dict.fromkeys(_SAME.split(), lambda n: n.call(n.kind.lower())),
    **dict.fromkeys(("Conv", "ConvTranspose"), _conv),
    **dict.fromkeys(("MaxPool", "AveragePool"), _pool),
    **dict.fromkeys((f"{kind}Normalization" for kind in _NORMS), _norm),
    **dict.fromkeys(("Softmax", "LogSoftmax"), _softmax),
    **dict.fromkeys(_REDUCTIONS, _reduce),
    **dict.fromkeys(("Max", "Min", "Sum"), _pairwise),
    **dict.fromkeys(("ArgMax", "ArgMin"), _index),
    "Clip": lambda n: n.call("clamp", 1, min=n.setting("min", 1), max=n.setting("max", 2)),
    "Concat": lambda n: ("cat", {"tensors": n.inputs, "dim": n.get("axis")}),
    "Div": lambda n: n.call(
        "div", rounding_mode=None if "float" in n.output.dtype.name else "trunc"
    ),
    "Elu": lambda n: n.call("elu", alpha=n.get("alpha")),
    "Gather": _gather,
    "Gelu": lambda n: n.call("gelu", approximate=n.get("approximate")),
    "Gemm": _gemm,
    "GlobalAveragePool": lambda n: n.call(_spatial("adaptive_avg_pool", n), output_size=1),
    "GlobalMaxPool": lambda n: n.call(_spatial("adaptive_max_pool", n), output_size=1),
    "HardSigmoid": _hard_sigmoid,
    "LeakyRelu": lambda n: n.call("leaky_relu", negative_slope=n.get("alpha")),
    "Pad": _pad,
    "Resize": _resize,
    "Transpose": _transpose,
}


def translate(node: Node) -> Call:
    if node.kind not in _TRANSLATORS:
        raise InexpressibleError
    return _TRANSLATORS[node.kind](node)
