"""Records the nodes of an ONNX graph: `opcheck_onnx_nodes.py MODEL [NAME=SIZE…]`.

The graph runs once on random inputs, which gives the shape and the range of every tensor.
"""

from __future__ import annotations

import importlib
import importlib.util
import sys
from typing import Any

import numpy as np
import onnx
from opcheck_onnx_ops import Node, translate
from opcheck_record import KEEPS_TENSORS, InexpressibleError, keep, needs_data, number, write

# These rearrange or describe a tensor, and compute nothing.
_PLUMBING = """
    Cast CastLike Constant ConstantOfShape Dropout Expand Flatten Identity Range Reshape Shape Size
    Slice Split Squeeze Unsqueeze
"""


def _feeds(model: Any, sizes: dict[str, int]) -> dict[str, Any]:
    constants = {tensor.name for tensor in model.graph.initializer}
    generator, feeds, named = np.random.default_rng(0), {}, set()
    for given in (own for own in model.graph.input if own.name not in constants):
        kind = given.type.tensor_type
        named |= {dim.dim_param for dim in kind.shape.dim if dim.dim_param}
        shape = [dim.dim_value or sizes.get(dim.dim_param, 1) for dim in kind.shape.dim]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(kind.elem_type)
        # Ones are valid as token ids, and as a mask that hides nothing.
        values = generator.standard_normal(shape) if "float" in dtype.name else np.ones(shape)
        feeds[given.name] = np.asarray(values).astype(dtype)
    if strangers := sizes.keys() - named:
        known = ", ".join(sorted(named)) or "none"
        sys.exit(f"the graph has no dimension `{min(strangers)}`; its named ones are: {known}")
    for name in sorted(named - sizes.keys()):
        print(f"taking {name} to be 1; --dim {name}=SIZE sets it", file=sys.stderr)
    return feeds


def _values(model: Any, feeds: dict[str, Any]) -> dict[str, Any]:
    known = {own.name: onnx.numpy_helper.to_array(own) for own in model.graph.initializer}
    names = [name for node in model.graph.node for name in node.output if name]
    if importlib.util.find_spec("onnxruntime") is None:
        evaluator = importlib.import_module("onnx.reference").ReferenceEvaluator(model)
        return known | feeds | dict(zip(names, evaluator.run(names, feeds)))
    runtime = importlib.import_module("onnxruntime")
    shown = {own.name for own in model.graph.output}
    model.graph.output.extend(onnx.ValueInfoProto(name=n) for n in names if n not in shown)
    options = runtime.SessionOptions()
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    providers = ["CPUExecutionProvider"]
    session = runtime.InferenceSession(model.SerializeToString(), options, providers)
    return known | feeds | dict(zip(names, session.run(names, feeds)))


def _encode(value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        return [_encode(item) for item in value]
    if not isinstance(value, np.ndarray):
        return number(value) if isinstance(value, float) else value
    tensor = {"dtype": value.dtype.name, "shape": list(value.shape), "grad": False}
    if value.size:
        least, most = float(value.min()), float(value.max())
        tensor["range"] = [number(least), number(most)]
        if KEEPS_TENSORS or needs_data(value.dtype.name, value.size, least):
            tensor["data"] = keep(value if value.dtype.kind in "biuf" else value.astype("float32"))
    return {"tensor": tensor}


def _record(node: Any, values: dict[str, Any], opset: int) -> None:
    attributes = {own.name: onnx.helper.get_attribute_value(own) for own in node.attribute}
    attributes = {n: v.decode() if isinstance(v, bytes) else v for n, v in attributes.items()}
    output = values[node.output[0]]
    inputs = [values.get(name) for name in node.input]
    try:
        if node.domain not in ("", "ai.onnx"):
            raise InexpressibleError
        op, arguments = translate(Node(node.op_type, inputs, attributes, opset, output))
    except InexpressibleError as why:
        write({"op": node.op_type, "why": str(why)})
        return
    encoded = {name: _encode(value) for name, value in arguments.items() if value is not None}
    names = [node.name] if node.name else []
    write({"op": op, "args": encoded, "shape": list(output.shape), "modules": names})


def main() -> None:
    sizes = {name: int(size) for name, _, size in (own.rpartition("=") for own in sys.argv[2:])}
    try:
        model = onnx.load(sys.argv[1])
        values = _values(model, _feeds(model, sizes))
    except Exception as error:  # noqa: BLE001
        sys.exit(f"cannot run {sys.argv[1]}: {error}")
    opsets = (own.version for own in model.opset_import if own.domain in ("", "ai.onnx"))
    opset = next(opsets, 1)
    for node in model.graph.node:
        if node.op_type not in _PLUMBING.split():
            _record(node, values, opset)


if __name__ == "__main__":
    main()
