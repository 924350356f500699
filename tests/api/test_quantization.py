import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import lanewise
import lanewise as lw
from lanewise.layers import TensorInfo
from tests.support.devices import cpu_only, on_every_device
from tests.support.tools import need_module

pytestmark = on_every_device

integers = st.sampled_from(["uint8", "int8", "uint16", "int16", "int32"])
quantizations = st.builds(lw.Quantization, st.floats(1e-6, 1e3), st.integers(-70000, 70000))
shapes = arrays.array_shapes(min_dims=0, max_dims=2, min_side=0, max_side=40)


@given(arrays.arrays(st.sampled_from(["f2", "f4", "f8"]), shapes), quantizations, integers)
def test_quantize(x, quantization, dtype):
    with np.errstate(all="ignore"):
        steps = np.rint(np.where(np.isnan(x), 0, x).astype(float) / quantization.scale)
    expected = np.clip(steps + quantization.zero_point, np.iinfo(dtype).min, np.iinfo(dtype).max)
    np.testing.assert_array_equal(
        lw.quantize(x, quantization, dtype), expected.astype(dtype), strict=True
    )


@given(arrays.arrays(integers, shapes), quantizations)
def test_dequantize(q, quantization):
    expected = ((q.astype(float) - quantization.zero_point) * quantization.scale).astype("f4")
    np.testing.assert_array_equal(lw.dequantize(q, quantization), expected, strict=True)


def test_halves_go_to_even_before_the_zero_point_is_added():
    x = [0.5, 1.5, 2.5, -0.5, np.nan, np.inf, -np.inf]
    assert lw.quantize(x, lw.Quantization(1, 3), np.uint8).tolist() == [3, 5, 5, 3, 3, 255, 0]
    assert lw.quantize([np.nan], lw.Quantization(1, 300), np.uint8).tolist() == [255]


@pytest.mark.parametrize("scale", [0.1, 0.05, 1 / 3, 0.7, 1 + 2**-52, 2 - 2**-52, 5e-324, 1e308])
def test_elements_beside_each_half_step_round_as_float64_division_does(scale):
    with np.errstate(all="ignore"):
        halves = ((np.arange(-140, 140) + 0.5) * scale).astype("f4")
        beside = [np.nextafter(halves, np.float32(side)) for side in (-np.inf, np.inf)]
        x = np.concatenate([halves, *beside, np.float32([np.inf, -np.inf, 1e-45, 3e38])])
        expected = np.clip(np.rint(x.astype(float) / scale) + 3, -128, 127)
    quantization = lw.Quantization(scale, 3)
    assert np.array_equal(lw.quantize(x, quantization, "int8"), expected)
    # One doubtful element sends its whole vector the slow way, so each also comes alone.
    apart = np.zeros((len(x), 64), "f4")
    apart[:, 0] = x
    assert np.array_equal(lw.quantize(apart, quantization, "int8")[:, 0], expected)


def test_large_and_strided():
    q = np.random.default_rng(0).integers(-128, 128, (70, 9001), np.int8)[::-2, ::3].T
    quantization = lw.Quantization(0.25, 5)
    np.testing.assert_array_equal(
        lw.quantize(lw.dequantize(q, quantization), quantization, "int8"), q
    )


@pytest.mark.parametrize(
    ("scale", "zero_point"), [(0, 0), (-1, 0), (np.inf, 0), (np.nan, 0), (1, 0.5)]
)
def test_bad_quantizations(scale, zero_point):
    with pytest.raises(ValueError, match=r"scale|zero_point"):
        lw.Quantization(scale, zero_point)


def test_numbers_as_model_files_hold_them():
    assert lw.Quantization(np.float32([0.5]), np.uint8(200)) == lw.Quantization(0.5, 200)
    with pytest.raises(TypeError, match="one real number"):
        lw.Quantization(np.float32([0.5, 0.25]), 0)


def test_bad_dtypes():
    with pytest.raises(TypeError, match="dtype is float32"):
        lw.quantize([1.0], lw.Quantization(1, 0), "float32")
    with pytest.raises(TypeError, match="q is float64"):
        lw.dequantize([1.0], lw.Quantization(1, 0))


def by_channel(axis, count):
    return lanewise.Quantization(np.linspace(0.02, 0.3, count), np.arange(count) * 3 - 4, axis)


def exactly_quantized(x, quantization, dtype):
    shape, limits = quantization.channel_shape(x.shape), np.iinfo(dtype)
    scales, zero_points = (
        np.reshape(y, shape) for y in (quantization.scale, quantization.zero_point)
    )
    q = np.clip(np.rint(x / scales) + zero_points, limits.min, limits.max)
    return q.astype(dtype), ((q - zero_points) * scales).astype(np.float32)


@pytest.mark.parametrize("is_jitted", [False, True])
@pytest.mark.parametrize(("axis", "dtype"), [(0, "int8"), (1, "uint8"), (-1, "int16"), (2, "int8")])
def test_each_channel_has_its_own_steps(axis, dtype, is_jitted):
    x = np.random.default_rng(0).normal(0, 9, (3, 37, 5)).astype(np.float32)
    quantization = by_channel(axis, x.shape[axis])

    def there_and_back(x):
        q = lanewise.quantize(x, quantization, dtype)
        return q, lanewise.dequantize(q, quantization)

    def on_the_device(x):
        q = lw.quantize(x, quantization, dtype)
        return q, lw.dequantize(q, quantization)

    function = lw.jit(there_and_back) if is_jitted else on_the_device
    for source in (x, x * 2, np.asfortranarray(x)):
        for result, expected in zip(
            function(source), exactly_quantized(source, quantization, dtype), strict=True
        ):
            np.testing.assert_array_equal(result, expected, strict=True)


@cpu_only
def test_channels_of_other_kinds_of_array():
    torch, lazy = need_module("torch"), need_module("dask.array")
    x, quantization = np.arange(24, dtype=np.float32).reshape(4, 6), by_channel(1, 6)
    q, back = exactly_quantized(x, quantization, np.int8)

    def there_and_back(x):
        return lw.dequantize(lw.quantize(x, quantization, "int8"), quantization)

    assert np.array_equal(lw.quantize(lazy.from_array(x, 2), quantization, "int8").compute(), q)
    assert np.array_equal(there_and_back(lazy.from_array(x, 2)).compute(), back)
    for function in (
        there_and_back,
        torch.compile(there_and_back, backend="eager", fullgraph=True),
    ):
        assert torch.equal(function(torch.from_numpy(x)), torch.from_numpy(back))
    assert np.array_equal(lw.jit(there_and_back, fullgraph=True)(x), back)
    assert lw.quantize(np.empty((0, 6)), quantization, "int8").shape == (0, 6)
    assert lw.quantize([[1.0]], lw.Quantization([0.5], axis=0), "int8").tolist() == [[2]]


@cpu_only
def test_one_number_serves_every_channel():
    assert lw.Quantization([0.5, 0.25], 3, axis=0) == lw.Quantization((0.5, 0.25), [3, 3], 0)
    assert lw.Quantization(0.5, [1, 2], axis=-1).scale == (0.5, 0.5)


@cpu_only
@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: lw.Quantization([1, 2]), TypeError, "unless axis says"),
        (lambda: lw.Quantization(1, 0, axis=0), ValueError, "must be a vector"),
        (lambda: lw.Quantization([1, 2], [0, 0, 0], 0), ValueError, "must be a vector"),
        (lambda: lw.Quantization([], axis=0), ValueError, "must be a vector"),
        (lambda: lw.Quantization([1, 0], axis=0), ValueError, "above 0"),
        (lambda: lw.Quantization([1, 2], [0, 0.5], 0), ValueError, "whole number"),
        (lambda: lw.Quantization([1, 2], axis=0.0), TypeError, "axis is 0.0"),
        (lambda: lw.quantize([1.0] * 3, by_channel(0, 2), "int8"), ValueError, "has 2 channels"),
        (lambda: lw.quantize([1.0] * 2, by_channel(1, 2), "int8"), ValueError, "out of bounds"),
        (lambda: lw.dequantize([1.0] * 2, by_channel(0, 2)), TypeError, "dtype of q"),
        (
            lambda: lw.softmax(np.int8([1, 2]), quantization=by_channel(0, 2)),
            ValueError,
            "whole array",
        ),
        (lambda: TensorInfo((2,), "int8", by_channel(0, 3)), ValueError, "has 3 channels"),
    ],
)
def test_channels_that_are_refused(make, error, message):
    with pytest.raises(error, match=message):
        make()
