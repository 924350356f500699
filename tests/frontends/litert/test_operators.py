"""Each operator against LiteRT's reference kernels, and where engines are known to go wrong."""

import numpy as np
import pytest

import lanewise as lw
from lanewise.frontends.litert.source import TRANSLATIONS
from tests.support.litert.cases import CASES
from tests.support.litert.files import (
    Subgraph,
    Tensor,
    assert_matches,
    constant,
    fed,
    file_of,
    node,
)
from tests.support.litert.table import RELU6, VALID

WITHOUT_A_KERNEL_IN_LITERT = {
    "Landmarks2TransformMatrix",
    "TransformLandmarks",
    "TransformTensorBilinear",
}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_it_matches_litert(case):
    expected = assert_matches(*case.subgraphs(), **case.options)
    assert any(array.size for array in expected) or "backward" in case.name


def test_every_operator_has_a_case():
    tested = {step.title for case in CASES for part in case.subgraphs() for step in part.nodes}
    assert set(TRANSLATIONS) - tested == WITHOUT_A_KERNEL_IN_LITERT


@pytest.mark.parametrize("title", ["EXP", "GELU", "LOG", "LOGISTIC", "RSQRT", "SOFTMAX", "TANH"])
@pytest.mark.parametrize("scale", [2**-12, 3.7e-4])
def test_every_int16_follows_the_tables(title, scale):
    lowest = 64 if title in ("LOG", "RSQRT") else -32768
    x = np.random.default_rng(0).permutation(np.arange(lowest, 32768)).reshape(-1, 4)
    result = Tensor("int16", scale=2**-15 if title in ("LOGISTIC", "SOFTMAX", "TANH") else 3e-4)
    table, options = ("Softmax", {"beta": 1.0}) if title == "SOFTMAX" else (None, {})
    (expected,) = assert_matches(
        node(title, [fed(x, "int16", scale=scale)], result, table, **options)
    )
    assert len(np.unique(expected)) > 1000


def run(step):
    return lw.compile(file_of(step))(*Subgraph([step]).feed)


_POOL = {"filter_height": 1, "filter_width": 1, "stride_h": 1, "stride_w": 1, "padding": VALID}


@pytest.mark.parametrize("title", ["RELU6", "ADD", "MAX_POOL_2D", "FULLY_CONNECTED"])
def test_a_bound_outside_the_type_clamps_at_its_end(title):
    """6 would be the integer 172."""
    steps, fused = {"scale": 0.02, "zero_point": -128}, {"fused_activation_function": RELU6}
    x = fed(np.int8([-128, 0, 127]).reshape(1, 1, 3, 1), **steps)
    step, expected = {
        "RELU6": (node(title, [x]), [-128, 0, 127]),
        "ADD": (node(title, [x, x], None, "Add", **fused), [-128, 127, 127]),
        "MAX_POOL_2D": (node(title, [x], None, "Pool2D", **_POOL, **fused), [-128, 0, 127]),
        "FULLY_CONNECTED": (
            node(title, [x, constant([[2]], "int8", scale=1.0)], None, "FullyConnected", **fused),
            [-128, 127, 127],
        ),
    }[title]
    assert run(step).reshape(-1).tolist() == expected


@pytest.mark.parametrize("dtype", ["int32", "int64"])
@pytest.mark.parametrize("given", [constant, fed])
def test_a_size_of_minus_one_reaches_the_end(dtype, given):
    step = node("SLICE", [fed([7.0, 8.0, 9.0]), given([1], dtype), given([-1], dtype)])
    assert run(step).tolist() == [8, 9]


def test_a_depth_multiplier_keeps_each_channel_together():
    operands = [fed([[[[1.0, 10.0]]]]), [[[[1.0, 2.0, 3.0, 4.0]]]]]
    step = node("DEPTHWISE_CONV_2D", operands, None, "DepthwiseConv2D", stride_h=1, stride_w=1)
    assert run(step).reshape(-1).tolist() == [1, 2, 30, 40]


def test_same_padding_puts_its_odd_element_last():
    x, weights = np.float32([1, 2, 3, 4]), np.float32([1, 10, 100])
    operands = [fed(x.reshape(1, 1, 4, 1)), weights.reshape(1, 1, 3, 1)]
    step = node("CONV_2D", operands, None, "Conv2D", stride_h=1, stride_w=2)
    assert run(step).reshape(-1).tolist() == [321, 43]


def test_products_of_extreme_bytes_do_not_saturate():
    x = fed([[250, 250]], "uint8", scale=1.0)
    weights = constant([[0, 0], [255, 255]], "uint8", scale=1.0, zero_point=128)
    step = node("FULLY_CONNECTED", [x, weights], Tensor("uint8", scale=500.0, zero_point=128))
    assert run(step).tolist() == [[0, 255]]


def test_old_dynamic_range_weights_are_signed_bytes():
    weights = constant(np.int8([[-2, 100]]).view(np.uint8), scale=0.5)
    assert run(node("FULLY_CONNECTED", [fed([[1.0, 1.0]]), weights])).tolist() == [[49]]


@pytest.mark.parametrize("indices", [[3], [-1]])
def test_an_index_outside_its_axis_is_refused(indices):
    step = node("GATHER", [fed([7.0, 8.0, 9.0]), fed([0])], Tensor(name="picked"), "Gather")
    model, x = lw.compile(file_of(step)), np.float32([7, 8, 9])
    with pytest.raises(IndexError, match="picked"):
        model(x, indices)
    assert model(x, [2]).tolist() == [9]
