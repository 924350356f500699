import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes

import lanewise as lw
from lanewise.layers import Elementwise, TensorInfo
from tests.layers.harness import Data, check, run, sample, seeds, stored_dtypes
from tests.support.devices import need_device

ARITHMETIC = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "squared_difference": lambda x, y: (x - y) ** 2,
    "prelu": lambda x, y: np.where(x < 0, x * y, x),
}
NOT_IN_NUMPY = {"rsqrt": lambda x: x**-0.5}


@settings(max_examples=10)
@given(
    seeds,
    st.sampled_from(list(ARITHMETIC)),
    stored_dtypes,
    mutually_broadcastable_shapes(num_shapes=2, max_dims=4, max_side=9),
    st.booleans(),
)
def test_arithmetic_broadcasts(random, operation, dtype, shapes, has_activation):
    left, right = (sample(random, shape, dtype) for shape in shapes.input_shapes)
    expected = np.asarray(ARITHMETIC[operation](left.reals, right.reals))
    layer = Elementwise(operation, activation="relu6" if has_activation else None)
    expected = np.asarray(np.clip(expected, 0, 6)) if has_activation else expected
    check(layer, [left, right], expected, paddings=random.choice([0, 3], 2))


@pytest.mark.parametrize(
    "operation",
    [
        "divide", "floor_divide", "power", "negative", "abs", "exp", "log", "sqrt", "rsqrt", "sin",
        "cos", "floor", "ceil", "round",
    ],
)  # fmt: skip
def test_the_other_functions(operation):
    random, layer = np.random.default_rng(0), Elementwise(operation)
    sources = [Data(random.uniform(0.1, 4, 37).astype("float32")) for _ in layer.inputs]
    function = NOT_IN_NUMPY.get(operation) or getattr(np, operation)
    check(layer, sources, function(*(source.reals for source in sources)))


@pytest.mark.parametrize(
    "operation", ["equal", "not_equal", "less", "less_equal", "greater", "greater_equal"]
)
def test_comparisons_are_of_the_reals(operation):
    left = Data(np.uint8([[10], [12], [14]]), lw.Quantization(0.5, 10))
    right = Data(np.int8([0, 4, 9]), lw.Quantization(0.25))
    result = run(Elementwise(operation), [left, right]).array
    assert result.dtype == bool
    assert np.array_equal(result, getattr(np, operation)(left.reals, right.reals))


@pytest.mark.parametrize("backend", ["cpu", "reference"])
@pytest.mark.parametrize(
    "operation, dtype",
    [
        ("add", "int32"), ("multiply", "uint8"), ("floor_divide", "int32"), ("less", "int64"),
        ("logical_and", "bool"), ("logical_or", "bool"), ("logical_not", "bool"),
    ],
)  # fmt: skip
def test_plain_integers_and_booleans_are_exact(backend, operation, dtype):
    layer = Elementwise(operation)
    arrays = np.array([[2**31 - 1, -7, 0, 200], [2**31 - 2, 2, 5, 3]]).astype(dtype)
    arrays = arrays[: len(layer.inputs)]
    result = run(layer, list(map(Data, arrays)), backend=backend).array
    np.testing.assert_array_equal(result, getattr(np, operation)(*arrays), strict=True)


def test_on_a_device():
    random = np.random.default_rng(0)
    left, right = sample(random, (2, 5, 7), "uint8"), sample(random, (5, 1), "int8", 0)
    check(Elementwise("subtract"), [left, right], left.reals - right.reals, [need_device("opencl")])


@pytest.mark.parametrize(
    "layer, dtypes, other_size, reason",
    [
        (Elementwise("plus"), ("f4", "f4"), 3, "operation is 'plus'"),
        (Elementwise(), ("f4", "f4"), 2, "must broadcast"),
        (Elementwise(), ("f4", "f2"), 3, "must agree"),
        (Elementwise(), ("i4", "i2"), 3, "must agree"),
        (Elementwise(), ("f4", "i1"), 3, "the quantization of other is None"),
        (Elementwise("divide"), ("i4", "i4"), 3, "the dtype of src is int32"),
        (Elementwise("logical_or"), ("bool", "u1"), 3, "must be bool"),
        (Elementwise("less", activation="relu"), ("f4", "f4"), 3, "an activation needs reals"),
    ],
)
def test_a_refusal_names_its_cause(layer, dtypes, other_size, reason):
    status = layer.validate(TensorInfo(3, dtypes[0]), TensorInfo(other_size, dtypes[1]))
    assert reason in status.reason
