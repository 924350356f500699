import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import lanewise as lw
from tests.support.devices import on_every_device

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
