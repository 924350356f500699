"""Quantized ONNX graphs: the kernels that they reach, and their answers beside ONNX Runtime's."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import lanewise as lw
from lanewise.graph.evaluator import evaluate_graph
from tests.support.devices import IS_THOROUGH
from tests.support.exported import run_from_c, run_on_cortex_m
from tests.support.layers import assert_close
from tests.support.machines import EVERY_DOT_PRODUCT, AsC, name_of
from tests.support.model_text import refused
from tests.support.quantized import Net, integer_network, quantized_input
from tests.support.tools import need_module


def unoptimised(model, x):
    """ONNX Runtime then computes as the file says, and none of its byte products can saturate."""
    runtime = need_module("onnxruntime")
    options = runtime.SessionOptions()
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("session.x64quantprecision", "1")
    return runtime.InferenceSession(model.SerializeToString(), options).run(None, {"x": x})[0]


def check(net, output, *kernels):
    """Within one step, and nearly always equal. The optimised graph means the same, too."""
    model = lw.compile(proto := net.model(output))
    result, wanted = model(net.x), unoptimised(proto, net.x)
    assert (result.dtype, result.shape) == (wanted.dtype, wanted.shape)
    for answer in (result, evaluate_graph(model.graph, [net.x])[0]):
        if wanted.dtype.kind == "f":
            assert_close(answer, wanted)
        else:
            distances = np.abs(answer.astype(int) - wanted)
            assert distances.max() <= (wanted.itemsize < 4) and distances.mean() < 0.02
    assert len(np.unique(wanted)) > 4
    titles = [call.title for call in model.plans.open_plan.executable.calls]
    assert set(kernels) <= set(titles), titles
    return titles


@pytest.mark.parametrize("seed", range(60 if IS_THOROUGH else 10))
def test_a_random_convolution(seed):
    rng = np.random.default_rng(seed)
    dtype, weights = rng.choice(["i1", "u1"], 2)
    rank, groups, channels, filters = rng.integers(1, [4, 4, 7, 9]).tolist()
    net, x = quantized_input(dtype, 2, groups * channels, *rng.integers(7, 12, rank), seed=seed)
    taps, strides, dilations = rng.integers(1, [[4], [3], [3]], (3, rank)).tolist()
    options = {
        "strides": strides,
        "dilations": dilations,
        "pads": rng.integers(0, 3, 2 * rank).tolist(),
    }
    y = net.convolution(
        x, 0.02, weights, groups * filters, channels, *taps, group=groups, **options
    )
    y = net("Clip", y, np.float32(-0.5), np.float32(1)) if seed % 2 else y
    check(net, net("QuantizeLinear", y, *net.steps(0.02)))


@pytest.mark.parametrize(("dtype", "weights"), [("i1", "i1"), ("u1", "u1")])
def test_a_wide_convolution_is_exact_by_any_method(dtype, weights):
    net, x = quantized_input(dtype, 2, 33, 7, 10)
    y = net.convolution(x, 0.02, weights, 41, 33, 3, 3, pads=[1, 2, 0, 1], dilations=[1, 2])
    check(net, net("QuantizeLinear", y, *net.steps(0.05)))


@pytest.mark.parametrize("dtype", ["i1", "u1"])
@pytest.mark.parametrize(
    ("kernel", "shape", "options"),
    [
        ("int8 convolution", (24, 8, 3, 3), {"pads": [1] * 4}),
        ("int8 matmul", (24, 8, 1, 1), {"strides": [2, 2]}),
        ("int8 depthwise", (16, 1, 3, 3), {"group": 8, "pads": [1] * 4}),
    ],
)
def test_a_layer_has_its_requantization_in_its_kernel(dtype, kernel, shape, options):
    net, x = quantized_input(dtype, 2, 8, 9, 9)
    y = net("Relu", net.convolution(x, 0.02, dtype, *shape, **options))
    y = net("Transpose", y, perm=[0, 2, 3, 1])
    check(net, net("QuantizeLinear", y, *net.steps(0.02)), kernel)
    calls = lw.compile(net.model(net.nodes[-1].output[0])).plans.open_plan.executable.calls
    (call,) = (call for call in calls if call.title == kernel)
    assert "multiply" in call.fused["fused into its store"]


@pytest.mark.parametrize("depth", [7, 200])
@pytest.mark.parametrize("weights", ["i1", "u1"])
def test_a_product(depth, weights):
    net, x = quantized_input("u1", 2, 9, depth)
    y = net("MatMul", x, net.weights(weights, depth, 21, axis=1)[0])
    check(net, net("QuantizeLinear", y, *net.steps(0.02)), "int8 matmul")


@pytest.mark.parametrize(("dtype", "depth"), [("i1", 30), ("u1", 300), ("i2", 300)])
def test_a_product_of_two_activations_is_exact(dtype, depth):
    net, x = quantized_input(dtype, 2, 9, depth)
    y = net("MatMul", x, net("Transpose", x, perm=[0, 2, 1]))
    steps = net.x.astype(int) - onnx.numpy_helper.to_array(net.constants[1])
    wanted = (steps @ steps.swapaxes(1, 2)).astype("f4") * (np.float32(0.02) * np.float32(0.02))
    np.testing.assert_array_equal(lw.compile(net.model(y))(net.x), wanted)


@pytest.mark.parametrize("is_constant", [True, False])
def test_byte_products_do_not_saturate(is_constant):
    net = Net(np.array([[250, 250], [255, 255]], "u1"))
    weights = np.array([[120, 127, -128]] * 2, "i1")
    if not is_constant:
        zeros = net("Cast", net("Less", net("ReduceMax", "x"), np.uint8(0)), to=TensorProto.INT8)
        weights = net("Add", weights, zeros)
    result = lw.compile(net.model(net("MatMulInteger", "x", weights)))(net.x)
    assert result.tolist() == [[60000, 63500, -64000], [61200, 64770, -65280]]


@pytest.mark.parametrize("zero_point", [0, 1])
def test_requantization_rounds_ties_to_even(zero_point):
    net, one = Net(np.array([[5], [2], [6], [10]], "u1")), (np.float32(1), np.uint8(0))
    y = net(
        "QLinearMatMul", "x", *one, np.ones((1, 1), "u1"), *one, np.float32(4), np.uint8(zero_point)
    )
    assert (lw.compile(net.model(y))(net.x).ravel() - zero_point).tolist() == [1, 0, 2, 2]


def test_dynamic_quantization():
    net = Net(np.random.default_rng(0).standard_normal((5, 160), "f4"))
    net.nodes.append(helper.make_node("DynamicQuantizeLinear", ["x"], ["q", "scale", "zero"]))
    check(
        net,
        net("MatMulInteger", "q", net.integers("u1", 160, 9), "zero", np.uint8(7)),
        "int8 matmul",
    )


@pytest.mark.parametrize("dtype", ["i1", "u1"])
def test_a_chain_of_functions_of_one_byte_is_one_table(dtype):
    net, x = quantized_input(dtype, 4, 300)
    y = net("Mul", x, net.again(net("Sigmoid", x), 1 / 213.7))
    check(net, net("QuantizeLinear", y, *net.steps(0.02)))
    graph = str(lw.compile(net.model(net.nodes[-1].output[0])).graph)
    assert "expit" not in graph and graph.count("table(") + graph.count("gather(") == 1


@pytest.mark.parametrize(
    ("operator", "options"),
    [
        ("MaxPool", {"kernel_shape": [3, 3], "pads": [1] * 4}),
        ("AveragePool", {"kernel_shape": [3, 3], "pads": [1] * 4}),
        ("GlobalAveragePool", {}),
        ("Softmax", {}),
    ],
)
def test_pools_and_softmax(operator, options):
    net, x = quantized_input("i1", 3, 19, 5, 7)
    check(net, net("QuantizeLinear", net(operator, x, **options), *net.steps(0.0071)))


def test_weights_that_the_file_quantizes_as_it_runs():
    net, x = quantized_input("i1", 9, 40)
    y = net("MatMul", x, net.again(net.rng.standard_normal((40, 9), "f4"), 0.03))
    check(net, y, "int8 matmul")


def four_bit(array):
    kind = TensorProto.INT4 if array.dtype.kind == "i" else TensorProto.UINT4
    return helper.make_tensor("", kind, array.shape, array.ravel().tolist())


@pytest.mark.parametrize("rows", [1, 9])
@pytest.mark.parametrize(
    ("dtype", "bits", "block"), [("i1", 4, 32), ("u1", 4, 48), ("i1", 8, 0), ("u1", 8, 64)]
)
def test_dequantized_weights_stay_narrow(rows, dtype, bits, block):
    net = Net(np.random.default_rng(0).standard_normal((rows, 192), "f4"))
    shape, stored = (192 // block, 90) if block else (90,), four_bit if bits == 4 else np.asarray
    weights, zeros = (stored(net.integers(dtype, *x) >> 8 - bits) for x in ((192, 90), shape))
    scales, options = net.rng.random(shape, "f4"), {"axis": 0, "block_size": block} if block else {}
    y = net("MatMul", "x", net("DequantizeLinear", weights, scales, zeros, **options))
    check(net, y, f"{bits}-bit matmul")


def test_four_bit_activations_are_refused():
    net = Net(np.ones(4, "f4"))
    y = net("QuantizeLinear", "x", np.float32(1), four_bit(np.zeros((), "i1")))
    with refused(NotImplementedError, "fewer than 8 bits"):
        lw.compile(net.model(y))


def packed_product(rows, bits, block, zeros, level=0):
    net = Net(np.random.default_rng(0).standard_normal((rows, 300), "f4"))
    blocks = -(-300 // block)
    operands = [
        net.integers("u1", 21, blocks, block * bits // 8),
        net.rng.random(21 * blocks, "f4"),
    ]
    if zeros == "packed":
        operands.append(net.integers("u1", 21 * -(-blocks * bits // 8)))
    elif zeros == "floats":
        operands.append(net.rng.random(21 * blocks, "f4") * 9)
    options = {"K": 300, "N": 21, "bits": bits, "block_size": block, "accuracy_level": level}
    return net, net("com.microsoft.MatMulNBits", "x", *operands, **options)


@pytest.mark.parametrize("rows", [1, 9])
@pytest.mark.parametrize(
    ("bits", "block", "zeros"),
    [(4, 32, None), (4, 16, "packed"), (4, 256, "floats"), (8, 64, "packed"), (2, 32, None)],
)
def test_packed_weights(rows, bits, block, zeros):
    check(*packed_product(rows, bits, block, zeros), *[f"{bits}-bit matmul"] * (bits > 2))


def test_rounded_activations_stay_close_and_keep_a_nan_to_its_row():
    net, y = packed_product(9, 4, 32, "packed", level=4)
    wanted = unoptimised(packed_product(9, 4, 32, "packed")[0].model(y), net.x)
    net.x[3, 40], net.x[5, :32], wanted[3] = np.nan, 0, np.nan
    wanted[5] = unoptimised(packed_product(9, 4, 32, "packed")[0].model(y), net.x)[5]
    assert_close(lw.compile(net.model(y))(net.x), wanted, 0.02)


@pytest.mark.parametrize(("block", "zeros"), [(16, None), (32, "packed"), (256, "floats")])
def test_one_rounded_row_is_as_it_is_among_others(block, zeros):
    many, y = packed_product(9, 4, block, zeros, level=4)
    one, _ = packed_product(1, 4, block, zeros, level=4)
    wanted = lw.compile(many.model(y))(many.x)[:1]
    assert_close(lw.compile(one.model(y))(one.x), wanted)


@pytest.mark.parametrize("is_packed", [False, True])
def test_gathered_rows(is_packed):
    net = Net(np.array([[3, 0], [-1, 3]]))
    table, zeros = net.integers("u1", 5, 32), net.integers("u1", 5, 1)
    if not is_packed:
        table, zeros = (four_bit(net.integers("u1", 5, n) >> 4) for n in (64, 2))
    operands = table, "x", net.rng.random((5, 2), "f4"), zeros
    check(net, net("com.microsoft.GatherBlockQuantized", *operands, block_size=32))


def _contributed(net):
    x, out = ("x", *net.steps(0.02)), net.steps(0.03)
    weights = net.integers("u1", 7, 9) // 2, np.float32(0.002), np.uint8(60)
    rows = net("Reshape", "x", np.array([-1, 7])), *x[1:]
    reals = net("DequantizeLinear", *rows)
    return {
        "QLinearAdd": lambda: ((*x, net.integers("u1", 7), *net.steps(0.0171), *out), {}),
        "QLinearMul": lambda: ((*x, net.integers("u1", 7), *net.steps(0.0171), *out), {}),
        "QLinearSigmoid": lambda: ((*x, np.float32(1 / 256), np.uint8(0)), {}),
        "QLinearLeakyRelu": lambda: ((*x, *out), {"alpha": 0.13}),
        "QLinearSoftmax": lambda: ((*x, np.float32(1 / 256), np.uint8(0)), {"opset": 13}),
        "QLinearGlobalAveragePool": lambda: ((*x, *net.steps(0.0031)), {"channels_last": 1}),
        "QLinearAveragePool": lambda: ((*x, *net.steps(0.0171)), {"kernel_shape": [3, 3]}),
        "QLinearConcat": lambda: ((*out, *x, "x", *net.steps(0.0171)), {"axis": 1}),
        "QGemm": lambda: ((*rows, *weights, np.arange(9, dtype="i4") * 99, *net.steps(0.0031)), {}),
        "MatMulIntegerToFloat": lambda: (
            (rows[0], weights[0], x[1], weights[1], x[2], weights[2]),
            {},
        ),
        "DynamicQuantizeMatMul": lambda: ((reals, *weights), {}),
    }


@pytest.mark.parametrize("name", _contributed(quantized_input("u1", 1)[0]))
def test_an_operator_of_onnx_runtimes(name):
    net, _ = quantized_input("u1", 3, 6, 5, 7)
    operands, options = _contributed(net)[name]()
    check(net, net(f"com.microsoft.{name}", *operands, **options))


@pytest.fixture(scope="module")
def compiled_network():
    proto, x = integer_network()
    model = lw.compile(proto)
    return model, x, model(x)


@pytest.mark.parametrize("machine", [*EVERY_DOT_PRODUCT, AsC()], ids=name_of)
def test_an_integer_model_gives_the_same_bits_everywhere(machine, compiled_network):
    model, x, wanted = compiled_network
    module, result = model.build(target=machine.target.name), np.zeros_like(wanted)
    run_from_c(module, [[x, result]], getattr(machine, "processor", None))
    assert len(np.unique(wanted)) > 20
    np.testing.assert_array_equal(result, wanted)


def test_an_integer_model_gives_the_same_bits_on_a_microcontroller(compiled_network):
    model, x, wanted = compiled_network
    used = run_on_cortex_m(model.build(target="c"), x, result := np.zeros_like(wanted))
    np.testing.assert_array_equal(result, wanted)
    assert used["stack"] < 4096
