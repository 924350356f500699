import ml_dtypes
import numpy as np
import pytest
import scipy.special
from hypothesis import given, settings
from hypothesis import strategies as st

import lanewise as lw
from tests.support.devices import cpu_only, on_every_device
from tests.support.softmax import assert_close, reference, sample

pytestmark = on_every_device

f4, f2, inf, nan = np.float32, np.float16, np.inf, np.nan
KINDS = ["softmax", "log_softmax"]
FLOATS = [f2, ml_dtypes.bfloat16, f4, np.float64]
ONE_OF_EACH_PLAN = [(20, 5), (6, 100), (6, 1000), (6, 70000), (6, 9, 40), (6, 700, 9), (6, 700, 40)]


def check(kind, x, axis=-1, **options):
    result = getattr(lw, kind)(x, axis, **options)
    scale = options["quantization"].scale if "quantization" in options else 1
    assert_close(kind, result, reference(kind, x, axis, options.get("beta", 1) * scale))
    return result


def test_a_large_maximum_does_not_round_the_sum_away():
    np.testing.assert_allclose(lw.log_softmax(np.full(5, 3e8, f4)), -1.609438, 1e-6)


@pytest.mark.parametrize("masked", [4099, 100_000])
def test_a_masked_block_does_not_poison_the_merge(masked):
    assert lw.softmax(f4([-inf] * masked + [0, 0])).tolist() == [0] * masked + [0.5, 0.5]


def test_halves_are_summed_in_single_precision():
    assert (lw.softmax(np.zeros(8192, f2)) == 2.0**-13).all()


def test_the_maximum_does_not_start_at_zero():
    np.testing.assert_allclose(
        lw.softmax(f4([-1000, -1001, -2000])), [0.7310586, 0.2689414, 0], 1e-6
    )


def test_a_probability_near_one_saturates():
    result = lw.softmax(np.int8([-128, 127, -128]), quantization=lw.Quantization(0.25, 0))
    assert result.tolist() == [-128, 127, -128]


@cpu_only
def test_every_length_and_few_kernels():
    before = sum(lw.cache_info())
    for length in range(1, 2001):
        check("softmax", sample((1 + length * 7 % 37 if length < 300 else 3, length), f4, length))
    assert sum(lw.cache_info()) - before <= 100


@pytest.mark.parametrize("kind", [*KINDS, "logsumexp"])
@pytest.mark.parametrize("dtype", [f2, f4])
def test_each_threshold(kind, dtype):
    options = {"keepdims": True} if kind == "logsumexp" else {}
    rows = [(7, 8192), (8, 8192), (8, 65536), (1, 2**18)]
    for outer, length, *columns in [*rows, (1, 64, 33), (1, 512, 33), (1, 16384, 5)]:
        for step in (-1, 0, 1):
            check(kind, sample((outer, length + step, *columns), dtype), 1, **options)


@pytest.mark.parametrize("dtype", [f4, f2])
@pytest.mark.parametrize(
    ("scale", "beta", "axis"), [(1, 1.0, -1), (1, 1.0, 3), (0.1, 10.0, 3), (1, 1.0, -2)]
)
def test_arm_nn_log_softmax(dtype, scale, beta, axis):
    """The figures are those of Arm NN's layer tests."""
    x = (scale * np.reshape([0, -6, 2, 4, 3, -2, 10, 1], (1, 1, 2, 4))).astype(dtype)
    expected = [-4.14297, -10.14297, -2.14297, -0.14297, -7.00104, -12.00104, -0.00105, -9.00104]
    if axis == -2:
        expected = [
            -3.048587,
            -4.018149,
            -8.000336,
            -0.048587,
            -0.048587,
            -0.018149,
            -0.000335,
            -3.048587,
        ]
    result = lw.log_softmax(x, axis, beta=beta)
    assert result.dtype == dtype
    np.testing.assert_allclose(expected, result.ravel().astype(float), rtol=0.01)


@pytest.mark.parametrize("kind", [*KINDS, "logsumexp"])
@pytest.mark.parametrize("shape", ONE_OF_EACH_PLAN)
def test_special_values_stay_in_their_row(kind, shape):
    x = sample(shape, f4)
    x[0], x[1, 2], x[2, -1], x[3, 1::2], x[4, 0], x[4, 1] = -inf, inf, nan, -inf, nan, inf
    result = check(kind, x, 1, **({"keepdims": True} if kind == "logsumexp" else {}))
    if kind != "logsumexp":
        assert np.isnan(result[[0, 1, 2, 4]]).all()
        assert (result[3, 1::2] == (0 if kind == "softmax" else -inf)).all()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("dtype", [f4, np.float64])
@pytest.mark.parametrize(
    "beta", [0, -0.0, -1, 0.3, 7, 1e-30, -1e-38, 1e-42, 1e30, 3e38, -1e60, 1e-308, 1.7e308]
)
def test_any_beta(kind, dtype, beta):
    largest = float(np.finfo(dtype).max)
    spread = min(30 / abs(beta), largest) if beta else largest
    with np.errstate(under="ignore"):
        x = (sample((5, 300), np.float64, spread=1) * spread).astype(dtype)
    x[1, ::3], x[2, :2], x[3] = -inf, [largest, -largest], sample(300, dtype)
    result = check(kind, x, beta=beta)
    assert (result[1, ::3] == (0 if kind == "softmax" else -inf)).all()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("spread", [1e-3, 40, 400])
def test_precision(kind, dtype, spread):
    for beta in (1, 0.7):
        assert check(kind, sample((40, 999), dtype, spread=spread), beta=beta).dtype == dtype


@pytest.mark.parametrize("shape", [(1, 9_000_000), (8, 65000), (1, 400_000, 3), (1, 64, 9)])
def test_a_long_sum_of_equal_terms_does_not_drift(shape):
    x = np.full(shape, -0.7, f4)
    x[:, 0] = 0
    expected = 1 / (1 + (shape[1] - 1) * np.exp(np.float64(f4(-0.7))))
    np.testing.assert_allclose(lw.softmax(x, 1)[:, 0], expected, rtol=1e-6)


@settings(max_examples=30)
@given(st.data(), st.sampled_from(KINDS), st.lists(st.integers(1, 6), min_size=1, max_size=4))
def test_any_axes(data, kind, shape):
    axes = st.lists(st.integers(0, len(shape) - 1), unique=True).map(tuple)
    check(
        kind,
        sample(shape, f4),
        data.draw(st.none() | st.integers(-len(shape), len(shape) - 1) | axes),
    )


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint16, np.int32, np.int64])
def test_plain_integers_give_doubles(dtype):
    assert (
        check("softmax", np.array([[1, 0, 1, 1], [0, 0, 3, 7]]).astype(dtype)).dtype == np.float64
    )


@pytest.mark.skipif(np.finfo(np.longdouble).nmant < 63, reason="the reference needs 64 bits")
@pytest.mark.parametrize("beta", [1, -1, 0, 0.5])
def test_huge_integers_keep_their_differences(beta):
    for x in (
        np.int64([2**62, 2**62 + 1, 2**62 - 3, -(2**63)]),
        np.uint64([2**64 - 1, 2**64 - 2, 0, 1]),
    ):
        check("softmax", x, beta=beta)
        check("log_softmax", x, beta=beta)


@pytest.mark.parametrize(
    ("source", "result"), [(f2, f4), (f4, f2), (f4, np.float64), (np.float64, f4)]
)
def test_dtype_chooses_the_output(source, result):
    assert check("softmax", sample((3, 50), source), dtype=result).dtype == result


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int16])
@pytest.mark.parametrize(("scale", "beta"), [(0.02, 1), (0.5, -2), (1e-4, 1), (1e9, 1), (3, 0)])
def test_quantized(kind, dtype, scale, beta):
    x, quantization = sample((9, 700), dtype), lw.Quantization(scale, -1000)
    assert check(kind, x, beta=beta, quantization=quantization, dtype=f4).dtype == f4
    if (kind, dtype) != ("log_softmax", np.int16):
        assert check(kind, x, beta=beta, quantization=quantization).dtype == dtype


@pytest.mark.parametrize("axis", [0, 1, -1, (0, 2), (), None])
@pytest.mark.parametrize("keepdims", [False, True])
def test_logsumexp_follows_scipy(axis, keepdims):
    x = sample((4, 5, 6), np.float64).transpose(2, 0, 1)
    result, expected = (
        lw.logsumexp(x, axis, keepdims=keepdims),
        scipy.special.logsumexp(x, axis, keepdims=keepdims),
    )
    assert type(result) is type(expected)
    np.testing.assert_allclose(result, expected, 1e-13, strict=True)


@pytest.mark.parametrize("shape", [(3, 0, 40), (0, 3, 2), (3, 2, 0), (0, 0, 0)])
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_empty_arrays(shape, axis):
    x = np.empty(shape, f4)
    assert lw.softmax(x, axis).shape == lw.log_softmax(x, axis).shape == shape
    np.testing.assert_array_equal(
        lw.logsumexp(x, axis), np.full(x.sum(axis).shape, -inf, f4), strict=True
    )


def test_scalars():
    assert (lw.softmax(3.0), lw.log_softmax(f4(3), None), lw.logsumexp(2.5)) == (1, 0, 2.5)


@pytest.mark.parametrize(
    "shape",
    [(3000, 10), (3000, 50), (300, 999), (1, 500_001), (9, 99999), (3, 16, 9999), (1, 9999, 40)],
)
@cpu_only
def test_threads_do_not_change_a_result(threads, shape):
    x, results = sample(shape, f4), set()
    for count in (1, 2, 5):
        threads(count)
        results |= {lw.softmax(x, 1).tobytes() + lw.logsumexp(x, 1).tobytes() for _ in range(20)}
    assert len(results) == 1


@pytest.mark.parametrize(
    ("x", "options", "error", "words"),
    [
        (f4([1]), {"axis": 1}, np.exceptions.AxisError, "axis 1"),
        (f4([[1]]), {"axis": (0, -2)}, ValueError, "twice"),
        (f4([1]), {"axis": 0.0}, TypeError, "axis is 0.0"),
        (f4([1]), {"axis": False}, TypeError, "axis is False"),
        (f4([1]), {"beta": inf}, ValueError, "beta is inf"),
        (f4([1]), {"beta": nan}, ValueError, "beta is nan"),
        (f4([1]), {"beta": 10**400}, ValueError, "beta"),
        (f4([1]), {"beta": "2"}, TypeError, "beta is '2'"),
        (f4([1]), {"dtype": "int8"}, TypeError, "dtype is int8"),
        (f4([1]), {"quantization": lw.Quantization(1, 0)}, TypeError, "x is float32"),
        (np.int8([1]), {"quantization": (1, 0)}, TypeError, "Quantization"),
        (np.int16([1]), {"quantization": lw.Quantization(1, 0)}, TypeError, "floating"),
        (np.complex64([1]), {}, TypeError, "x is complex64"),
        (["a"], {}, TypeError, "dtype of x"),
        (None, {}, TypeError, "dtype of x"),
        ([[1], [1, 2]], {}, ValueError, "x cannot"),
    ],
)
def test_bad_arguments(x, options, error, words):
    with pytest.raises(error, match=words):
        lw.log_softmax(x, **options)
