"""Writes an ONNX model node by node, so that a twin can name ONNX Runtime's fused operators."""
import numpy
import onnx
from onnx import helper, numpy_helper

MICROSOFT = "com.microsoft"
OPSETS = [helper.make_opsetid("", 17), helper.make_opsetid(MICROSOFT, 1)]
IR_VERSION = 8  # that of those opsets; the default may be too new for ONNX Runtime


class Graph:
    """A value is a name. The methods that make one return it."""

    def __init__(self):
        self.nodes, self.weights, self.random = [], [], numpy.random.default_rng(1)

    def constant(self, values):
        self.weights.append(numpy_helper.from_array(values, f"weight{len(self.weights)}"))
        return self.weights[-1].name

    def uniform(self, shape, low, high):
        return self.constant(low + (high - low) * self.random.random(shape, "f"))

    def weight(self, *shape, fan_in):
        return self.uniform(shape, -fan_in**-0.5, fan_in**-0.5)

    def apply(self, operator, *inputs, results=1, **attributes):
        """Returns the first of the operator's results."""
        names = [f"{operator}{len(self.nodes)}_{index}" for index in range(results)]
        self.nodes.append(helper.make_node(operator, inputs, names, **attributes))
        return names[0]

    def fused(self, operator, *inputs, **attributes):
        return self.apply(operator, *inputs, domain=MICROSOFT, **attributes)

    def linear(self, x, inputs, outputs):
        return self.apply("Gemm", x, self.weight(inputs, outputs, fan_in=inputs), self.weight(outputs, fan_in=inputs))

    def save(self, path, inputs, result):
        given = helper.make_tensor_value_info("inputs", helper.np_dtype_to_tensor_dtype(inputs.dtype), inputs.shape)
        returned = helper.make_tensor_value_info(result, onnx.TensorProto.FLOAT, None)
        graph = helper.make_graph(self.nodes, "twin", [given], [returned], self.weights)
        onnx.save(helper.make_model(graph, opset_imports=OPSETS, ir_version=IR_VERSION), path)
