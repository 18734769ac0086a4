"""ONNX Runtime with a fault planted in the graph that it is given."""

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper


class Prepared:
    def __init__(self, model):
        self.session = onnxruntime.InferenceSession(model.SerializeToString())

    def run(self, inputs):
        names = [value.name for value in self.session.get_inputs()]
        return self.session.run(None, dict(zip(names, inputs)))


def scaled(model, outputs, factor):
    """Multiply each of these values by a factor."""
    model = onnx.ModelProto.FromString(model.SerializeToString())
    model.ir_version = max(model.ir_version, 4)
    model.graph.initializer.append(numpy_helper.from_array(np.float32(factor), "factor"))
    for index, node in reversed(list(enumerate(model.graph.node))):
        if (name := node.output[0]) in outputs:
            node.output[0] = f"{name}_right"
            model.graph.node.insert(
                index + 1, helper.make_node("Mul", [node.output[0], "factor"], [name])
            )
    return Prepared(model)


class Softmax:
    """Its first softmax is 0.1% too large."""

    @staticmethod
    def prepare(model, _device):
        nodes = [node for node in model.graph.node if node.op_type == "Softmax"]
        return scaled(model, [node.output[0] for node in nodes[:1]], 1.001)


class Fusing:
    """It fuses a division into the erf after it, wrongly, unless the quotient is asked for."""

    @staticmethod
    def prepare(model, _device):
        asked = {value.name for value in model.graph.output}
        hidden = {node.output[0] for node in model.graph.node if node.op_type == "Div"} - asked
        fused = [
            node for node in model.graph.node if node.op_type == "Erf" and node.input[0] in hidden
        ]
        return scaled(model, [node.output[0] for node in fused], 1.01)
