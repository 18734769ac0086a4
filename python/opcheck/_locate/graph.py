"""An ONNX model, the values that flow through it, and models that are made of its parts."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

import onnx
from onnx import helper, numpy_helper

from opcheck_worker.errors import WorkerError, summary

RANDOM = {"Bernoulli", "Multinomial"} | {
    f"Random{kind}{like}" for kind in ("Normal", "Uniform") for like in ("", "Like")
}
#: An older model has to list its initializers among its inputs.
_FREE_INITIALIZERS = 4


class Graph:
    def __init__(self, path: str) -> None:
        try:
            self.model = onnx.load(path)
        except Exception as error:  # noqa: BLE001
            raise WorkerError(f"cannot read {path} as an ONNX model: {summary(error)}") from None
        graph = self.model.graph
        if not graph.node or not graph.output:
            raise WorkerError(f"{path} is not an ONNX model with nodes and outputs")
        self.nodes = list(graph.node)
        self.outputs = [value.name for value in graph.output]
        #: Every value that is known so far, as the backend has computed it.
        self.values = {own.name: numpy_helper.to_array(own) for own in graph.initializer}
        self.inputs = [value for value in graph.input if value.name not in self.values]
        self.constants = set(self.values)
        for node in self.nodes:
            if node.op_type not in RANDOM and self.constants.issuperset(reads(node)):
                self.constants.update(node.output)
        self.types: dict[str, Any] = {}
        # A model with a runtime's own operators may have no types to infer.
        with suppress(Exception):
            inferred = onnx.shape_inference.infer_shapes(self.model).graph
            self.types = {own.name: own.type for own in (*inferred.value_info, *inferred.output)}
        counts = Counter(node.name for node in self.nodes)
        self.names = [
            node.name if node.name and counts[node.name] == 1 else f"{node.op_type}#{index}"
            for index, node in enumerate(self.nodes)
        ]

    def written(self, part: Sequence[int]) -> list[str]:
        return [name for index in part for name in self.nodes[index].output if name]

    def read(self, part: Sequence[int]) -> list[str]:
        """List the values that these nodes take from outside."""
        own = set(self.written(part))
        names = (name for index in part for name in reads(self.nodes[index]))
        return [name for name in dict.fromkeys(names) if name not in own]

    def leaving(self, part: Sequence[int]) -> list[str]:
        """List the values that these nodes give to the rest."""
        rest = sorted(set(range(len(self.nodes))) - set(part))
        wanted = {*self.outputs, *self.read(rest)}
        return [name for name in self.written(part) if name in wanted]

    def exposed(self, names: Sequence[str]) -> Any:
        """Copy the model, with these values as its outputs."""
        model = onnx.ModelProto()
        model.CopyFrom(self.model)
        del model.graph.output[:]
        for name in names:
            model.graph.output.append(onnx.ValueInfoProto(name=name, type=self.types.get(name)))
        return model

    def model_of(self, part: Sequence[int], outputs: Sequence[str]) -> Any:
        """Make a model of some nodes. What was constant stays so, as fusions depend on that."""
        fixed = [name for name in self.read(part) if self._is_fixed(name)]
        free = [name for name in self.read(part) if name not in fixed]
        graph = helper.make_graph(
            [self.nodes[index] for index in part],
            "part",
            [_described(name, self.values[name]) for name in free],
            [_described(name, self.values[name]) for name in outputs],
            [numpy_helper.from_array(self.values[name], name) for name in fixed],
        )
        return self.around(graph)

    def around(self, graph: Any) -> Any:
        return helper.make_model(
            graph,
            opset_imports=self.model.opset_import,
            functions=self.model.functions,
            ir_version=max(self.model.ir_version, _FREE_INITIALIZERS),
        )

    def _is_fixed(self, name: str) -> bool:
        return name in self.constants and hasattr(self.values[name], "dtype")


def subgraphs(node: Any) -> Iterator[Any]:
    for attribute in node.attribute:
        yield from [attribute.g] if attribute.HasField("g") else attribute.graphs


def reads(node: Any) -> list[str]:
    """List a node's inputs, with what its subgraphs take from around it."""
    names = [name for name in node.input if name]
    for graph in subgraphs(node):
        own = {value.name for value in (*graph.input, *graph.initializer)}
        own |= {name for inner in graph.node for name in inner.output}
        used = [name for inner in graph.node for name in reads(inner)]
        names += [name for name in (*used, *(one.name for one in graph.output)) if name not in own]
    return names


def _described(name: str, value: Any) -> Any:
    if isinstance(value, list):
        element = (
            helper.np_dtype_to_tensor_dtype(value[0].dtype) if value else onnx.TensorProto.FLOAT
        )
        return helper.make_tensor_sequence_value_info(name, element, None)
    element = helper.np_dtype_to_tensor_dtype(value.dtype)
    return helper.make_tensor_value_info(name, element, value.shape)
