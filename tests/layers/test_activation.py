import numpy as np
import pytest

import lanewise as lw
from lanewise.layers import Activation, TensorInfo
from tests.layers.harness import Data, assert_stands_for, check, in_torch, run, sample
from tests.support.devices import need_device

CASES = [
    (Activation("identity"), lambda x: x),
    (Activation("relu"), lambda x: in_torch("relu", x)),
    (Activation("relu6"), lambda x: in_torch("relu6", x)),
    (Activation("bounded_relu", 2, -1), lambda x: np.clip(x, -1, 2)),
    (Activation("leaky_relu"), lambda x: in_torch("leaky_relu", x)),
    (Activation("soft_relu"), lambda x: in_torch("softplus", x)),
    (Activation("elu", 0.5), lambda x: in_torch("elu", x, alpha=0.5)),
    (Activation("gelu"), lambda x: in_torch("gelu", x)),
    (Activation("swish", 2), lambda x: x / (1 + np.exp(-2 * x))),
    (Activation("hard_swish"), lambda x: in_torch("hardswish", x)),
    (Activation("logistic"), lambda x: 1 / (1 + np.exp(-x))),
    (Activation("tanh", 3, 0.5), lambda x: 3 * np.tanh(x / 2)),
    (Activation("linear", 3, -1), lambda x: 3 * x - 1),
    (Activation("abs"), np.abs),
    (Activation("square"), np.square),
    (Activation("sqrt"), np.sqrt),
]


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
@pytest.mark.parametrize("layer, function", CASES, ids=[layer.function for layer, _ in CASES])
def test_each_function(layer, function, dtype):
    if dtype == "uint8":
        zero_point = 0 if layer.function == "sqrt" else 100
        x = Data(np.arange(256, dtype=dtype), lw.Quantization(0.05, zero_point))
    else:
        x = Data(np.linspace(0 if layer.function == "sqrt" else -8, 8, 101, dtype=dtype))
    check(layer, [x], function(x.reals))


@pytest.mark.parametrize(
    "function, dtype, scale, zero_point",
    [
        ("logistic", "uint8", 1 / 256, 0),
        ("logistic", "int8", 1 / 256, -128),
        ("logistic", "int16", 1 / 32768, 0),
        ("tanh", "uint8", 1 / 128, 128),
        ("tanh", "int8", 1 / 128, 0),
        ("tanh", "int16", 1 / 32768, 0),
    ],
)
def test_a_bounded_function_chooses_its_quantization(function, dtype, scale, zero_point):
    x = sample(np.random.default_rng(0), (50,), dtype)
    result = run(Activation(function), [x])
    assert result.quantization == lw.Quantization(scale, zero_point)
    assert_stands_for(result, in_torch("tanh" if function == "tanh" else "sigmoid", x.reals))


def test_on_a_device():
    x = sample(np.random.default_rng(0), (3, 50), "int8")
    check(Activation("hard_swish"), [x], in_torch("hardswish", x.reals), [need_device("opencl")])


@pytest.mark.parametrize(
    "layer, reason",
    [
        (Activation("relu", 6), "relu has no such parameter"),
        (Activation("bounded_relu", 0, 6), "must not be above"),
        (Activation("elu", np.nan), "must be finite"),
    ],
)
def test_a_refusal_names_its_cause(layer, reason):
    assert reason in layer.validate(TensorInfo(3, "float32")).reason
