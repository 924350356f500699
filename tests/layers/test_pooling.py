import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lanewise.layers import Pooling, TensorInfo
from tests.layers.harness import (
    Data,
    assert_stands_for,
    check,
    from_channels_first,
    in_torch,
    run,
    sample,
    seeds,
    shape_in,
    stored_dtypes,
    to_channels_first,
)
from tests.support.devices import need_device

kinds = st.sampled_from(["max", "average", "l2"])
layouts = st.sampled_from(["NHWC", "NCHW", "NCW", "NDHWC"])


@settings(max_examples=12)
@given(seeds, kinds, layouts, stored_dtypes, st.booleans(), st.booleans())
def test_against_torch(random, kind, layout, dtype, ceil_mode, exclude_padding):
    rank = len(layout) - 2
    size, stride = random.integers(1, 5, rank).tolist(), random.integers(1, 4, rank).tolist()
    padding = [int(random.integers(taps // 2 + 1)) for taps in size]
    shape = shape_in(layout, 2, int(random.choice([1, 3, 20])), random.integers(4, 9, rank))
    x = sample(random, shape, dtype)
    options = {"stride": stride, "padding": padding, "ceil_mode": ceil_mode}
    reals = to_channels_first(x.reals, layout)
    if kind == "max":
        expected = in_torch(f"max_pool{rank}d", reals, kernel_size=size, **options)
    else:
        power = 2 if kind == "l2" else 1
        counting = {"kernel_size": size, "count_include_pad": not exclude_padding}
        expected = in_torch(f"avg_pool{rank}d", reals**power, **counting, **options) ** (1 / power)
    layer = Pooling(kind, size, exclude_padding=exclude_padding, layout=layout, **options)
    check(layer, [x], from_channels_first(expected, layout), paddings=random.choice([0, 3], 2))


@pytest.mark.parametrize(
    "layer, expected",
    [
        (Pooling("max", 2, padding=[(0, 1)], layout="NWC"), [-2, -4, -6]),
        (Pooling("average", 2, padding="same", layout="NWC"), [-3, -5, -6]),
        (Pooling("average", 2, padding="same", exclude_padding=False, layout="NWC"), [-3, -5, -3]),
        (Pooling("average", 1 << 24, padding="same", layout="NWC"), [-4, -4, -4]),
    ],
)
def test_padding_at_one_end(layer, expected):
    x = Data(np.float32([-2, -4, -6]).reshape(1, 3, 1))
    assert run(layer, [x]).array.ravel().tolist() == expected


@pytest.mark.parametrize("channel_axis", [None, 3])
def test_a_global_pool_keeps_its_quantization(channel_axis):
    x = sample(np.random.default_rng(0), (2, 7, 7, 8), "int8", channel_axis)
    largest, mean = run(Pooling("max"), [x]), run(Pooling("average"), [x])
    assert largest.quantization == mean.quantization == x.quantization
    assert np.array_equal(largest.array, x.array.max((1, 2), keepdims=True))
    assert_stands_for(mean, x.reals.mean((1, 2), keepdims=True))


def test_on_a_device():
    x = sample(np.random.default_rng(0), (2, 3, 7, 6), "uint8")
    options = {"stride": 2, "padding": 1}
    expected = in_torch("avg_pool2d", x.reals, kernel_size=3, count_include_pad=False, **options)
    check(Pooling("average", 3, layout="NCHW", **options), [x], expected, [need_device("opencl")])


@pytest.mark.parametrize(
    "layer, reason",
    [
        (Pooling("min"), "kind is 'min'"),
        (Pooling("max", 2, padding=2), "less than the size"),
        (Pooling("max", 9), "a window of 9 does not fit"),
        (Pooling("max", 2.0), "size is 2.0"),
    ],
)
def test_a_refusal_names_its_cause(layer, reason):
    assert reason in layer.validate(TensorInfo((1, 6, 6, 4), "float32")).reason
