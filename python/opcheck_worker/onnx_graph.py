"""Builds ONNX graphs at a chosen opset, and refuses what that opset cannot express."""

from __future__ import annotations

import itertools
import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from .onnx_values import CODES, numpy_dtype

_SPELLINGS = {"float32": "float", "float64": "double"}
_SERIAL = itertools.count()


@dataclass(eq=False)
class Node:
    op: str
    inputs: list[Value | None]
    attributes: dict[str, Any]
    outputs: list[Value] = field(default_factory=list)
    serial: int = field(default_factory=_SERIAL.__next__)


@dataclass(eq=False)
class Value:
    """A tensor of a graph: an input, a constant, or what a node gives."""

    opset: int
    dtype: str
    #: The elements of an input or a constant, or of an output once the graph has run.
    array: NDArray[Any] | None = None
    node: Node | None = None
    is_constant: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        if self.array is not None:
            return self.array.shape
        model = onnx.shape_inference.infer_shapes(Graph([self]).model(), data_prop=True)
        tensor = model.graph.output[0].type.tensor_type
        if not tensor.HasField("shape") or not all(
            d.HasField("dim_value") for d in tensor.shape.dim
        ):
            raise NotImplementedError("ONNX cannot infer the shape of the step before")
        return tuple(dim.dim_value for dim in tensor.shape.dim)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype

    def constant(self, values: Any, dtype: str | None = None) -> Value:
        """Make a constant for the same graph, by default of the same dtype."""
        dtype = dtype or self.dtype
        with np.errstate(over="ignore"):
            array = np.array(values).astype(numpy_dtype(dtype))
        return Value(self.opset, dtype, array, is_constant=True)

    def cast(self, dtype: str | None) -> Value:
        if dtype is None or dtype == self.dtype:
            return self
        cast = op("Cast", self, to=CODES[dtype])
        cast.dtype = dtype
        return cast

    def reshape(self, *shape: int) -> Value:
        literal = {"allowzero": 1} if 0 in shape else {}
        return op("Reshape", self, shape=shape, **literal)

    def unsqueeze(self, axis: int) -> Value:
        return op("Unsqueeze", self, axes=[axis])

    def squeeze(self, axis: int) -> Value:
        return op("Squeeze", self, axes=[axis])


def op(name: str, /, *inputs: Value | None, **named: Any) -> Value:
    return ops(1, name, *inputs, **named)[0]


def ops(count: int, name: str, /, *inputs: Value | None, **named: Any) -> list[Value]:
    """Add a node with so many outputs.

    Each of `named` is an attribute or an int64 input, whichever the op has at this opset. One that
    is None is left out.
    """
    first = inputs[0]
    assert first
    schema = _schema(name, first.opset)
    slots = [slot.name for slot in schema.inputs]
    node = Node(name, list(inputs), {})
    for key, value in named.items():
        if value is None:
            continue
        if key in schema.attributes:
            node.attributes[key] = _attribute(schema, key, value, first.dtype)
        elif key in slots:
            node.inputs += [None] * (slots.index(key) + 1 - len(node.inputs))
            node.inputs[slots.index(key)] = first.constant(value, "int64")
        else:
            raise NotImplementedError(f"ONNX's {name} has no {key} in opset {first.opset}")
    while node.inputs[-1] is None:
        node.inputs.pop()
    bound = _bind_types(schema, node.inputs, first.opset)
    for slot in schema.outputs[:count]:
        dtype = bound.get(slot.type_str, "int64" if len(slot.types) == 1 else first.dtype)
        node.outputs.append(Value(first.opset, "bool" if _is_bool(slot) else dtype, node=node))
    return node.outputs


def has(name: str, like: Value) -> bool:
    """Say whether the opset of a value's graph has an op."""
    return bool(onnx.defs.has(name, like.opset))


def _schema(name: str, opset: int) -> Any:
    if onnx.defs.has(name, opset) and not (schema := onnx.defs.get_schema(name, opset)).deprecated:
        return schema
    raise NotImplementedError(f"ONNX has no {name} in opset {opset}")


def _is_bool(slot: Any) -> bool:
    return set(slot.types) == {"tensor(bool)"}


def _attribute(schema: Any, key: str, value: Any, dtype: str) -> Any:
    kinds = onnx.defs.OpSchema.AttrType
    kind = schema.attributes[key].type
    if kind == kinds.FLOAT:
        with np.errstate(over="ignore"):
            held = float(np.float32(value))
        if dtype == "float64" and held != value:
            raise NotImplementedError(f"ONNX's {schema.name} holds its {key} as a float32")
        return float(value)
    if kind == kinds.INTS and not value:
        return None
    return int(value) if kind == kinds.INT else list(value) if kind == kinds.INTS else value


def _bind_types(schema: Any, inputs: list[Value | None], opset: int) -> dict[str, str]:
    """Find the dtype that each of the op's type variables stands for."""
    bound: dict[str, str] = {}
    slots = itertools.chain(schema.inputs, itertools.repeat(schema.inputs[-1]))
    for value, slot in zip(inputs, slots):
        if value is None:
            continue
        if f"tensor({_SPELLINGS.get(value.dtype, value.dtype.replace('_', ''))})" not in slot.types:
            raise NotImplementedError(
                f"ONNX's {schema.name} takes no {value.dtype} in opset {opset}"
            )
        if bound.setdefault(slot.type_str, value.dtype) != value.dtype:
            raise NotImplementedError(f"ONNX's {schema.name} takes no mix of dtypes")
    return bound


class Graph:
    """All that leads to some values."""

    def __init__(self, outputs: list[Value]) -> None:
        # An output needs a node of its own, even where an op has nothing to do.
        self.outputs = [value if value.node else op("Identity", value) for value in outputs]
        self.opset = outputs[0].opset
        nodes: set[Node] = set()
        pending = list(self.outputs)
        while pending:
            if (node := pending.pop().node) and node not in nodes:
                nodes.add(node)
                pending += filter(None, node.inputs)
        self.nodes = sorted(nodes, key=lambda node: node.serial)
        values = dict.fromkeys(v for node in self.nodes for v in (*node.inputs, *node.outputs) if v)
        self.inputs = [value for value in values if not value.node and not value.is_constant]
        self.constants = [value for value in values if value.is_constant]
        computed = [value for value in values if value.node]
        self.names: dict[Value | None, str] = {None: ""}
        for letter, group in (("x", self.inputs), ("c", self.constants), ("y", computed)):
            self.names |= {value: f"{letter}{index}" for index, value in enumerate(group)}

    def _links(self, node: Node) -> tuple[list[str], list[str]]:
        return [self.names[v] for v in node.inputs], [self.names[v] for v in node.outputs]

    def model(self) -> Any:
        def declare(value: Value, shape: tuple[int, ...] | None) -> Any:
            return helper.make_tensor_value_info(self.names[value], CODES[value.dtype], shape)

        graph = helper.make_graph(
            [helper.make_node(n.op, *self._links(n), **n.attributes) for n in self.nodes],
            "opcheck",
            [declare(value, value.shape) for value in self.inputs],
            [declare(value, None) for value in self.outputs],
            [numpy_helper.from_array(value.array, self.names[value]) for value in self.constants],
        )
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model_gen_version(graph, opset_imports=opsets)

    def spell(self, given: dict[Value, str]) -> str:
        """Write a call of the script's `run_graph`, in which `given` spells each input."""

        def node(node: Node) -> str:
            attributes = (f"{k}={v!r}" for k, v in node.attributes.items() if v is not None)
            parts = [repr(node.op), *map(repr, self._links(node)), *attributes]
            return f"\n            helper.make_node({', '.join(parts)}),"

        def typed(values: dict[Value, str]) -> str:
            items = (f"{self.names[v]!r}: ({text}, {v.dtype!r})" for v, text in values.items())
            return f"{{{', '.join(items)}}}"

        arguments = {
            "opset": self.opset,
            "nodes": f"[{''.join(map(node, self.nodes))}\n        ]",
            "inputs": typed({value: given[value] for value in self.inputs}),
            "constants": typed({value: _literal(value) for value in self.constants}),
            "outputs": {self.names[value]: value.dtype for value in self.outputs},
        }
        lines = "".join(f"        {key}={text},\n" for key, text in arguments.items())
        return f"run_graph(\n{lines}    )"


def _literal(constant: Value) -> str:
    assert constant.array is not None
    array = constant.array.astype("float64") if constant.is_float else constant.array
    if math.prod(array.shape) > 4 and (array == array.flat[0]).all():
        return f"np.full({array.shape}, {array.flat[0].item()!r})"
    return repr(array.tolist())


#: What the result of `Graph.spell` needs, apart from a runtime's `execute`.
RUN_GRAPH = """
def run_graph(opset, nodes, inputs, constants, outputs):
    def arrays(given):
        return {name: np.array(x, dtype, order="C") for name, (x, dtype) in given.items()}

    def declare(name, dtype, shape=None):
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), shape)

    feeds = arrays(inputs)
    graph = helper.make_graph(
        nodes,
        "fault",
        [declare(name, x.dtype, x.shape) for name, x in feeds.items()],
        [declare(name, np.dtype(dtype)) for name, dtype in outputs.items()],
        [numpy_helper.from_array(x, name) for name, x in arrays(constants).items()],
    )
    opsets = [helper.make_opsetid("", opset)]
    return execute(helper.make_model_gen_version(graph, opset_imports=opsets), feeds)
"""
