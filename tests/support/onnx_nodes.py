"""Models of one node, and comparisons with ONNX Runtime."""

import numpy as np
from onnx import helper, numpy_helper

import lanewise as lw
from tests.support.tools import need_module


class Open:
    """An input, of which some axes have open sizes. Any other operand is an initializer."""

    def __init__(self, array, **axes):
        self.array = np.asarray(array)
        names = {axis: name for name, axis in axes.items()}
        self.shape = [names.get(axis, size) for axis, size in enumerate(self.array.shape)]


def floats(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def node_model(title, *operands, opset=19, outputs=1, **attributes):
    """The model and its inputs. Python's floats become float32, and None is left out."""
    domain, _, operator = title.rpartition(".")
    names = ["" if operand is None else f"x{number}" for number, operand in enumerate(operands)]
    feeds, ports, initializers = {}, [], []
    for name, operand in zip(names, operands, strict=True):
        if operand is None:
            continue
        given = operand.array if isinstance(operand, Open) else np.asarray(operand)
        array = given.astype(np.float32) if given.dtype == np.float64 else given
        if isinstance(operand, Open):
            code = helper.np_dtype_to_tensor_dtype(array.dtype)
            ports.append(helper.make_tensor_value_info(name, code, operand.shape))
            feeds[name] = array
        else:
            initializers.append(numpy_helper.from_array(array, name))
    wanted = [True] * outputs if isinstance(outputs, int) else outputs
    results = [f"y{number}" if is_wanted else "" for number, is_wanted in enumerate(wanted)]
    node = helper.make_node(operator, names, results, domain=domain, **attributes)
    declared = [helper.make_empty_tensor_value_info(name) for name in results if name]
    graph = helper.make_graph([node], "node", ports, declared, initializers)
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=9), feeds


def run_node(title, *operands, **options):
    model, feeds = node_model(title, *operands, **options)
    return list(lw.compile(model).run(feeds).values())


def runtime_session(model):
    runtime = need_module("onnxruntime")
    options = runtime.SessionOptions()
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    return runtime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )


def assert_like_runtime(model, *calls, tolerance=2e-5):
    """Each call is a dict of inputs. Gives the compiled model."""
    session, compiled = runtime_session(model), lw.compile(model)
    for feeds in calls:
        pairs = zip(compiled.run(feeds).items(), session.run(None, feeds), strict=True)
        for (name, result), expected in pairs:
            assert (result.dtype, result.shape) == (expected.dtype, expected.shape), name
            np.testing.assert_allclose(result, expected, tolerance, tolerance, err_msg=name)
    return compiled


def assert_node_like_runtime(title, *operands, tolerance=2e-5, **options):
    return assert_like_runtime(*node_model(title, *operands, **options), tolerance=tolerance)
