"""Convolutions and the fully connected layer, against torch and NumPy in float64."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lanewise as lw
from lanewise.layers import (
    Activation,
    Convolution,
    DepthwiseConvolution,
    FullyConnected,
    TensorInfo,
)
from tests.layers.harness import (
    Data,
    check,
    configured,
    from_channels_first,
    in_torch,
    run,
    sample,
    seeds,
    shape_in,
    stored_dtypes,
    to_channels_first,
)

layouts = st.sampled_from(["NHWC", "NCHW", "NHWC", "NCHW", "NWC", "NCDHW"])
paddings = st.sampled_from([(0, 0), (3, 5)])
activations = st.sampled_from(
    [
        (None, lambda x: x),
        ("relu", lambda x: np.maximum(x, 0)),
        (Activation("bounded_relu", 5, -2), lambda x: np.clip(x, -2, 5)),
        (Activation("leaky_relu", 0.2), lambda x: np.where(x < 0, 0.2 * x, x)),
    ]
)


def sample_bias(random, source, weights, filters):
    """The bias as it is stored, and its reals."""
    if source.quantization is None or weights.quantization is None:
        bias = sample(random, (filters,))
        return bias, bias.reals
    bias = Data(random.integers(-5000, 5000, filters).astype("int32"))
    return bias, bias.array * source.quantization.scale * np.array(weights.quantization.scale)


def weights_dtype(dtype):
    return "int8" if dtype == "int16" else dtype


def with_operands(kind, source, weights, bias, are_constant, **options):
    """The layer, and its sources."""
    if not are_constant:
        return kind(bias=True, **options), [source, weights, bias]
    layer = kind(weights.array, bias.array, weights_quantization=weights.quantization, **options)
    return layer, [source]


def convolved(x, filters, bias, layout, widths, **options):
    """The filters have their channels first, as in torch."""
    padded = np.pad(to_channels_first(x, layout), [(0, 0), (0, 0), *widths])
    result = in_torch(f"conv{len(widths)}d", padded, filters, bias, **options)
    return from_channels_first(result, layout)


@settings(max_examples=20)
@given(seeds, layouts, stored_dtypes, activations, paddings, st.booleans(), st.booleans())
def test_convolutions(random, layout, dtype, activation, padding, is_depthwise, are_constant):
    rank = len(layout) - 2
    taps, stride, dilation = (random.integers(1, most, rank).tolist() for most in (4, 3, 3))
    widths = random.integers(0, 3, (rank, 2)).tolist()
    groups, depth, multiplier = (int(random.choice(sizes)) for sizes in ([1, 3], [1, 8], [1, 2, 9]))
    if is_depthwise:
        groups, depth = int(random.choice([1, 5, 16])), 1
    filters = groups * multiplier
    x = sample(random, shape_in(layout, 2, groups * depth, random.integers(5, 9, rank)), dtype)
    if is_depthwise and layout[-1] == "C":
        shape, filter_axis = (1, *taps, filters), rank + 1
    else:
        shape, filter_axis = shape_in(layout, filters, depth, taps), 0
    weights = sample(random, shape, weights_dtype(dtype), random.choice([None, filter_axis]))
    bias, real_bias = sample_bias(random, x, weights, filters)
    if filter_axis:
        real_filters = np.moveaxis(weights.reals, -1, 0)
    else:
        real_filters = to_channels_first(weights.reals, layout)
    steps = {"stride": stride, "dilation": dilation}
    expected = convolved(x.reals, real_filters, real_bias, layout, widths, groups=groups, **steps)

    options = {"padding": widths, "layout": layout, "activation": activation[0], **steps}
    if is_depthwise:
        kind, options["depth_multiplier"] = DepthwiseConvolution, multiplier
    else:
        kind, options["groups"] = Convolution, groups
    layer, sources = with_operands(kind, x, weights, bias, are_constant, **options)
    check(layer, sources, activation[1](expected), paddings=padding)


@settings(max_examples=10)
@given(seeds, stored_dtypes, activations, paddings, st.booleans(), st.booleans(), st.booleans())
def test_fully_connected(random, dtype, activation, padding, transposed, keep_dims, are_constant):
    outer = [(), (1,), (7,), (2, 3)][random.integers(4)]
    inner = [(5,), (64,), (2, 3, 4)][random.integers(3)]
    depth, units = int(np.prod(inner)), int(random.choice([1, 10, 33]))
    x = sample(random, (*outer, *inner), dtype)
    shape = (depth, units) if transposed else (units, depth)
    weights = sample(random, shape, weights_dtype(dtype), random.choice([None, int(transposed)]))
    bias, real_bias = sample_bias(random, x, weights, units)
    matrix = weights.reals if transposed else weights.reals.T
    expected = activation[1](x.reals.reshape(-1, depth) @ matrix + real_bias)

    options = {"transposed": transposed, "keep_dims": keep_dims, "activation": activation[0]}
    layer, sources = with_operands(FullyConnected, x, weights, bias, are_constant, **options)
    expected = expected.reshape(*outer, units) if keep_dims else expected
    check(layer, sources, expected, paddings=padding)


@pytest.mark.parametrize("stride, widths", [(1, (1, 1)), (2, (0, 1))])
def test_same_padding_puts_the_odd_element_last(stride, widths):
    random = np.random.default_rng(0)
    x, weights = sample(random, (1, 16, 12, 12)), sample(random, (16, 16, 3, 3))
    layer = Convolution(weights.array, stride=stride, padding="same", layout="NCHW")
    expected = convolved(x.reals, weights.reals, None, "NCHW", [widths] * 2, stride=stride)
    check(layer, [x], expected)


@pytest.mark.parametrize("layout, shape", [("NHWC", (1, 1, 4)), ("NCHW", (4, 1, 1))])
def test_depthwise_weights_may_lack_their_axis_of_one(layout, shape):
    x = Data(np.float32([1, 10]).reshape(shape_in(layout, 1, 2, (1, 1))))
    weights = np.float32([1, 2, 3, 4]).reshape(shape)
    layer = DepthwiseConvolution(weights, depth_multiplier=2, layout=layout)
    assert run(layer, [x]).array.ravel().tolist() == [1, 2, 30, 40]


def test_integer_products_do_not_saturate():
    x = Data(np.uint8([[250, 250]]), lw.Quantization(1))
    layer = FullyConnected(np.int8([[120, 120]]), weights_quantization=lw.Quantization(1))
    assert run(layer, [x], TensorInfo((1, 1), "float32")).array.tolist() == [[60000]]


def test_floats_times_quantized_weights():
    random = np.random.default_rng(0)
    x, weights = sample(random, (3, 40)), sample(random, (20, 40), "int8", channel_axis=0)
    layer = FullyConnected(weights.array, weights_quantization=weights.quantization)
    check(layer, [x], x.reals @ weights.reals.T)


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize(
    "kind, shape, filter_axis, kernel",
    [
        (Convolution, (16, 3, 3, 16), 0, "int8 convolution"),
        (Convolution, (16, 1, 1, 16), 0, "int8 matmul"),
        (DepthwiseConvolution, (1, 3, 3, 16), 3, "int8 depthwise"),
        (FullyConnected, (16, 16), 0, "int8 matmul"),
    ],
)
def test_quantized_layers_run_the_integer_kernels(dtype, kind, shape, filter_axis, kernel):
    random = np.random.default_rng(0)
    x, weights = sample(random, (1, 8, 8, 16), dtype), sample(random, shape, "int8", filter_axis)
    bias, _ = sample_bias(random, x, weights, 16)
    layer, sources = with_operands(kind, x, weights, bias, are_constant=True, activation="relu6")
    workload, _ = configured(layer, sources, TensorInfo(quantization=lw.Quantization(0.1, 1)))
    *before, last = workload.plan.kernels
    assert last.name == kernel and last.result_width > 1
    assert len(before) <= 1  # The bytes may first need the sign that the dot product takes.


def test_constant_weights_are_copied_and_packed_once():
    random = np.random.default_rng(0)
    x, weights = sample(random, (1, 8, 8, 16)), sample(random, (16, 3, 3, 16))
    expected = convolved(x.reals, np.moveaxis(weights.reals, 3, 1), None, "NHWC", [(0, 0)] * 2)
    layer = Convolution(weights.array, activation="relu")
    unpacked, _ = configured(Convolution(), [x, weights])
    weights.array[:] = 0
    packed, _ = configured(layer, [x])
    assert len(packed.plan.kernels) == 1 < len(unpacked.plan.kernels)
    check(layer, [x], np.maximum(expected, 0))


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_on_a_device(gpu, dtype):
    random, widths = np.random.default_rng(0), [(1, 1)] * 2
    x, weights = sample(random, (2, 6, 5, 4), dtype), sample(random, (6, 3, 3, 2), dtype, 0)
    bias, real_bias = sample_bias(random, x, weights, 6)
    filters = np.moveaxis(weights.reals, 3, 1)
    expected = convolved(x.reals, filters, real_bias, "NHWC", widths, groups=2)
    options = {"groups": 2, "padding": 1, "activation": "relu"}
    layer, sources = with_operands(Convolution, x, weights, bias, dtype == "int8", **options)
    check(layer, sources, np.maximum(expected, 0), [gpu], paddings=(3, 1))


FLOATS = TensorInfo((1, 6, 6, 4), "float32")
BYTES = TensorInfo((1, 6, 6, 4), "int8", lw.Quantization(0.5))
FILTERS = np.ones((2, 3, 3, 4), "float32")
BYTE_FILTERS = FILTERS.astype("int8")
ACROSS_CHANNELS = lw.Quantization([1, 2, 3, 4], axis=3)


@pytest.mark.parametrize(
    "layer, source, reason",
    [
        (Convolution(FILTERS, layout="NCHW"), FLOATS, "must be (filters, 6, H, W)"),
        (Convolution(FILTERS, layout="HWC"), FLOATS, "layout is 'HWC'"),
        (Convolution(FILTERS), TensorInfo((6, 6, 4), "float32"), "4 axes of NHWC"),
        (Convolution(FILTERS, groups=3), FLOATS, "divide the 4 channels"),
        (Convolution(FILTERS[..., :1], groups=4), FLOATS, "divide the 2 filters"),
        (Convolution(FILTERS[:0]), FLOATS, "must not be empty"),
        (Convolution(FILTERS, stride=0), FLOATS, "stride is 0"),
        (Convolution(FILTERS, stride=(1, 1, 1)), FLOATS, "each of 2 axes"),
        (Convolution(FILTERS, padding=-1), FLOATS, "padding is -1"),
        (Convolution(FILTERS, padding="full"), FLOATS, "same, valid"),
        (Convolution(FILTERS, dilation=3), FLOATS, "a window of 7 does not fit"),
        (Convolution(FILTERS, np.ones(3)), FLOATS, "the shape of bias is (3,)"),
        (Convolution(FILTERS, np.ones(2, "int32")), FLOATS, "the dtype of bias is int32"),
        (Convolution(FILTERS, activation="rely"), FLOATS, "the activation is 'rely'"),
        (Convolution(BYTE_FILTERS), BYTES, "the quantization of weights is None"),
        (Convolution(BYTE_FILTERS, weights_quantization=ACROSS_CHANNELS), BYTES, "the filters"),
        (Convolution(FILTERS), BYTES, "the quantization of dst is None"),
        (DepthwiseConvolution(FILTERS[:1], depth_multiplier=2), FLOATS, "must be (1, H, W, 8)"),
        (FullyConnected(FILTERS), FLOATS, "must have 2 axes"),
        (FullyConnected(np.ones((3, 8))), FLOATS, "the weights' depth, 8"),
    ],
)
def test_a_refusal_names_its_cause(layer, source, reason):
    assert reason in layer.validate(source).reason
