"""Builds quantized ONNX models."""

import numpy as np
import onnx
from onnx import TensorProto, helper


class Net:
    """Builds a model a node at a time. An operand is a value's name, or else a constant."""

    def __init__(self, x, seed=0):
        self.x, self.rng, self.nodes, self.constants = x, np.random.default_rng(seed), [], []

    def __call__(self, operator, *operands, **attributes):
        domain, _, name = operator.rpartition(".")
        result = f"v{len(self.nodes)}"
        names = list(map(self.name_of, operands))
        self.nodes.append(helper.make_node(name, names, [result], domain=domain, **attributes))
        return result

    def name_of(self, operand):
        if isinstance(operand, str):
            return operand
        if not isinstance(operand, TensorProto):
            operand = onnx.numpy_helper.from_array(np.asarray(operand))
        operand.name = f"c{len(self.constants)}"
        self.constants.append(operand)
        return operand.name

    def integers(self, dtype, *shape):
        return self.rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max + 1, shape, dtype)

    def steps(self, scale, dtype=None):
        dtype = np.dtype(dtype or self.x.dtype)
        middle = (np.iinfo(dtype).min + np.iinfo(dtype).max) // 2
        return np.float32(scale), dtype.type(middle + self.rng.integers(-20, 20))

    def again(self, real, scale):
        steps = self.steps(scale)
        return self("DequantizeLinear", self("QuantizeLinear", real, *steps), *steps)

    def weights(self, dtype, *shape, axis=0):
        """Signed ones have a scale for each channel, and unsigned ones a zero point."""
        scale = np.float32(0.01 / np.sqrt(np.prod(shape) / shape[axis]))
        if dtype == "u1":
            return self(
                "DequantizeLinear", self.integers(dtype, *shape), scale, np.uint8(119)
            ), scale
        scales = scale * self.rng.uniform(0.5, 2, shape[axis]).astype("f4")
        return self("DequantizeLinear", self.integers(dtype, *shape), scales, axis=axis), scales

    def convolution(self, x, scale, dtype, *shape, **attributes):
        weights, scales = self.weights(dtype, *shape)
        steps = self.rng.integers(-9000, 9000, shape[0], "i4")
        bias = self("DequantizeLinear", steps, np.float32(scale) * scales, axis=0)
        return self("Conv", x, weights, bias, **attributes)

    def model(self, output):
        element = helper.np_dtype_to_tensor_dtype(self.x.dtype)
        ports = [helper.make_tensor_value_info("x", element, self.x.shape)]
        outputs = [onnx.ValueInfoProto(name=output)]
        graph = helper.make_graph(self.nodes, "net", ports, outputs, self.constants)
        opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def quantized_input(dtype, *shape, seed=0):
    net = Net(None, seed)
    net.x = net.integers(dtype, *shape)
    return net, net("DequantizeLinear", "x", *net.steps(0.02))


def integer_network():
    net, x = quantized_input("i1", 1, 3, 14, 14)
    x = net.again(net("Relu", net.convolution(x, 0.02, "i1", 16, 3, 3, 3, pads=[1] * 4)), 0.02)
    y = net.again(net.convolution(x, 0.02, "u1", 16, 1, 3, 3, group=16, pads=[1] * 4), 0.02)
    y = net.again(net("Tanh", y), 0.008)
    y = net.again(net.convolution(y, 0.008, "i1", 16, 16, 1, 1), 0.011)
    y = net.again(net("Mul", net.again(net("Add", x, y), 0.03), x), 0.03)
    y = net.again(net("AveragePool", y, kernel_shape=[3, 3], strides=[3, 3]), 0.013)
    y = net("MatMul", net("Flatten", y, axis=2), net.weights("i1", 16, 21, axis=1)[0])
    y = net("QuantizeLinear", net("Softmax", net.again(y, 0.01)), *net.steps(0.001))
    return net.model(y), net.x
