"""Model files that are small enough to build in a test."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper, save

WEIGHTS = np.random.default_rng(0).standard_normal((4, 3), np.float32)


def write_dense(path, output="y"):
    """Computes `relu(x @ WEIGHTS + bias)`, with an open batch."""
    nodes = [
        helper.make_node("MatMul", ["x", "weights"], ["product"]),
        helper.make_node("Add", ["product", "bias"], ["sum"]),
        helper.make_node("Relu", ["sum"], [output]),
    ]
    x, bias, y = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", width])
        for name, width in [("x", 4), ("bias", 3), (output, 3)]
    )
    weights = numpy_helper.from_array(WEIGHTS, "weights")
    graph = helper.make_graph(nodes, "dense", [x, bias], [y], [weights])
    save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)
    return str(path)


def dense_inputs(batch=2):
    random = np.random.default_rng(1)
    return {
        "x": random.standard_normal((batch, 4), np.float32),
        "bias": random.standard_normal((batch, 3), np.float32),
    }
