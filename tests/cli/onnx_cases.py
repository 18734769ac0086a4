"""Writes small cases in ONNX's layout, and holds backends that go wrong on them."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

X = np.array([[-1.5, 0.25, 3.0], [7.0, -2.0, 0.5]], np.float32)


def declare(name: str, value: Any) -> Any:
    if value is None:
        tensor = helper.make_tensor_type_proto(TensorProto.FLOAT, None)
        return helper.make_value_info(name, helper.make_optional_type_proto(tensor))
    if isinstance(value, list):
        return helper.make_tensor_sequence_value_info(name, TensorProto.FLOAT, None)
    code = helper.np_dtype_to_tensor_dtype(value.dtype)
    return helper.make_tensor_value_info(name, code, value.shape)


def encode(value: Any) -> bytes:
    if value is None:
        return numpy_helper.from_optional(None).SerializeToString()
    write = numpy_helper.from_list if isinstance(value, list) else numpy_helper.from_array
    return write(value).SerializeToString()


def case(place: str, op: str, *sets: tuple[Any, Any], opset: int = 21, **more: Any) -> Path:
    """Write a case of one node with one input, and a data set for each (input, output)."""
    weights = [numpy_helper.from_array(w, "w") for w in more.pop("weights", [])]
    node = helper.make_node(op, ["x", *(w.name for w in weights)], ["y"], **more)
    ends = [declare("x", sets[0][0])], [declare("y", sets[0][1])]
    graph = helper.make_graph([node], Path(place).name, *ends, weights)
    folder = Path(place)
    for index, (x, y) in enumerate(sets):
        home = folder / f"test_data_set_{index}"
        home.mkdir(parents=True)
        (home / "input_0.pb").write_bytes(encode(x))
        (home / "output_0.pb").write_bytes(encode(y))
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)
    onnx.save(model, folder / "model.onnx", save_as_external_data=True, size_threshold=0)
    return folder


def sound() -> None:
    case("cases/relu", "Relu", (X, X.clip(0)), (-X, (-X).clip(0)))
    case("cases/relu_half", "Relu", (X.astype("float16"), X.clip(0).astype("float16")))
    case("cases/elu", "Elu", (X, np.where(X > 0, X, 2 * np.expm1(X))), alpha=2.0)
    case("cases/weights", "Add", (X, X + X[::-1]), weights=[X[::-1]])
    case("cases/split", "SplitToSequence", (X, [X[:1], X[1:]]))
    case("cases/nothing", "OptionalHasElement", (None, np.array(False)))
    case("cases/index", "Neg", (np.array([-2000, 2**60]), np.array([2000, -(2**60)])))
    words = np.array(["", "é", "two words"], object)
    case("cases/words", "Identity", (words, words))


def types() -> None:
    """Write a case for each element type, with the input in the fields other than `raw_data`."""
    for name, code in TensorProto.DataType.items():
        if name not in ("UNDEFINED", "STRING"):
            values = np.array([1, 1, 1, 1, 1] if name == "BOOL" else [1, 2, 1, 1, 2])
            values = (values if name != "INT2" else -values).astype(
                helper.tensor_dtype_to_np_dtype(code)
            )
            folder = case(f"types/{name}", "Identity", (values, values))
            typed = helper.make_tensor("x", code, [5], values)
            (folder / "test_data_set_0/input_0.pb").write_bytes(typed.SerializeToString())


def malformed() -> None:
    def spoil(name: str, file: str) -> Path:
        return case(f"bad/{name}", "Relu", (X, X.clip(0))) / file

    def tensor(**fields: Any) -> bytes:
        return TensorProto(data_type=TensorProto.FLOAT, **fields).SerializeToString()

    given, expected = "test_data_set_0/input_0.pb", "test_data_set_0/output_0.pb"
    spoil("sound", given)
    spoil("cut", given).write_bytes(encode(X)[:-5])
    spoil("empty", expected).write_bytes(b"")
    spoil("vast", expected).write_bytes(tensor(dims=[2**20, 2**20], raw_data=b"1234"))
    spoil("overflowing", given).write_bytes(tensor(dims=[2**62, 2**62]))
    spoil("no_output", expected).unlink()
    spoil("model", "model.onnx").write_text("version https://git-lfs.github.com/spec/v1")
    spoil("tolerance", "data.json").write_text('{"rtol": "loose"}')
    os.truncate(spoil("oversized", given), 3 << 30)
    outside = [onnx.StringStringEntryProto(key="location", value="../model.onnx")]
    spoil("outside", given).write_bytes(tensor(dims=[1], data_location=1, external_data=outside))


class Backend:
    """The reference evaluator, with `spoil` applied to each output."""

    def __init__(self, model: Any) -> None:
        self.name, self.evaluator = model.graph.name, ReferenceEvaluator(model)

    @classmethod
    def prepare(cls, model: Any, _device: str) -> Backend:
        return cls(model)

    def run(self, inputs: list[Any]) -> list[Any]:
        return self.spoil(inputs[0], *self.evaluator.run(None, {"x": inputs[0]}))

    def spoil(self, _x: Any, y: Any) -> list[Any]:
        return [y]


class Reversed(Backend):
    def spoil(self, _x: Any, y: Any) -> list[Any]:
        return [~y if y.dtype == bool else y[::-1]]


class Wrong(Backend):
    def spoil(self, x: Any, y: Any) -> list[Any]:
        self.first = getattr(self, "first", y)
        if self.name == "weights":
            x[0, 0] = 0
        faults = {
            "relu": lambda: [self.first],
            "relu_half": lambda: [y.astype("float32")],
            "elu": lambda: [y * np.float32(1.01)],
            "split": lambda: [y[:1]],
            "nothing": list,
            "index": lambda: [y + np.array([1, 0])],
            "words": lambda: [np.array(["", "e", "two words"])],
        }
        return faults.get(self.name, lambda: [y])()


class Unwell(Backend):
    def spoil(self, _x: Any, y: Any) -> list[Any]:
        if self.name == "elu":
            os.abort()
        if self.name == "index":
            raise NotImplementedError("no integers")
        if self.name == "relu_half":
            raise ValueError("too narrow")
        return [y]
