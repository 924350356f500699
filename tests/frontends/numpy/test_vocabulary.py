"""Each thing that a jitted function may do gives what NumPy gives."""

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import lanewise as lw
from lanewise.ops.functions.complex import COMPLEX
from lanewise.ops.functions.real import REAL
from tests.support.devices import cpu_only, on_every_device
from tests.support.fusion import agree, assert_same
from tests.support.tools import need_module

pytestmark = [on_every_device, pytest.mark.filterwarnings("ignore::RuntimeWarning")]

FLOATS = [0, -0.0, 1, -1, 0.5, -0.3, 2, -3, 7.25, 1e-4, 100, -2.5, np.inf, -np.inf, np.nan]
EXACT_AT_INFINITY = ("add", "subtract", "divide", "absolute", "log", "sqrt", "equal", "isinf")


def samples(dtype):
    if np.dtype(dtype).kind == "c":
        parts = [0, 1, -2.5, 0.3, 1e20, np.inf, np.nan]
        return np.array([complex(re, im) for re in parts for im in parts], dtype)
    if np.dtype(dtype).kind == "f":
        return np.array(FLOATS, dtype)
    return np.array([0, 1, 2, 3, 7, 8, 64, 100, -1, -2, -7, -128, 127, -(2**63)]).astype(dtype)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "float16", "float32", "float64", "c8"])
@cpu_only
def test_every_ufunc(dtype):
    x = samples(dtype)
    for name in COMPLEX if dtype == "c8" else REAL:
        ufunc = getattr(np, name, None) or getattr(need_module("scipy.special"), name)
        operands = (x[:, None], abs(x // 2) if name == "power" and dtype == "int8" else x)
        if name == "reciprocal" and x.dtype.kind in "biu":  # NumPy's result for 0 varies by CPU.
            operands = (x[x != 0],)
        if dtype == "c8" and name not in EXACT_AT_INFINITY:  # Likewise, past overflow.
            operands = [x[abs(x) < 10][:, None], x[abs(x) < 10]]
        try:
            ufunc(*operands[: ufunc.nin])
        except TypeError:
            with pytest.raises(TypeError):
                lw.jit(ufunc)(*operands[: ufunc.nin])
        else:
            agree(ufunc, *operands[: ufunc.nin], of_largest=dtype == "c8")


def test_python_numbers_take_their_dtype_from_the_arrays():
    small, wide = np.uint8([0, 200, 255]), np.uint64([0, 2**63, 5])
    agree(lambda x: (x + 100, x * 0.5, x < 300, x == -1, x / 2, x * True, x + np.int16(1)), small)
    agree(lambda x, y: (x < y, x >= y, x > -1, x + y), wide, np.int64([-1, 3, 5]))
    agree(lambda x: (x * 2.5, x + 1j, x * np.float64(2), 2**x, x.clip(0, 1)), np.float16([1, 3]))
    with pytest.raises(OverflowError):
        lw.jit(lambda x: x + 300)(small)
    with pytest.raises(ValueError, match="negative integer powers"):
        lw.jit(lambda x: 2**x)(np.array([1, -1]))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_powers(dtype):
    x = samples(dtype)
    agree(lambda x: (x**2, x**0.5, x**-1, x**3, x**0, x**1.7), x)
    for exponent in (2.0, 0.5, -1.5):
        agree(lambda x, p: x**p, x, exponent)


@pytest.mark.parametrize("kind", ["sum", "mean", "max", "min", "any", "all"])
@pytest.mark.parametrize("dtype", ["bool", "int8", "float32"])
def test_reductions(kind, dtype):
    for shape in [(3, 5, 7), (70_001, 2), (2, 70_001), (9, 1100)]:
        x = (np.random.default_rng(0).standard_normal(shape) * 3 + 1).round().astype(dtype)
        x.flat[3] = np.nan if dtype == "float32" else 0
        for axis in (0, -1, None):
            agree(lambda x: getattr(np, kind)(x, axis, keepdims=axis == 0), x)


@cpu_only
def test_the_less_usual_spellings():
    x = np.linspace(-20, 31, 12).reshape(3, 4)
    agree(lambda x: (x.sum(0, None, None, True), x.max(0, None, True), x.sum().max(0)), x)
    agree(lambda x: (x.round(1), np.round(x, -1), np.real(val=x)), x)
    for shape in [(4, 6), (3, 5), (1, 0)]:
        x = np.arange(np.prod(shape), dtype="f4").reshape(shape)
        agree(lambda x: (lw.fft.fftshift(x * 2) + 1, lw.fft.ifftshift(x.T, -1)), x)
        agree(lambda x: (np.roll(x, -7), np.roll(x[::-1], (1, 2), (1, 0))), x)
    agree(lambda x: x < 2**70, np.uint8([1, 2]))


@cpu_only
def test_where_treats_an_integer_that_does_not_fit_as_this_numpy_does():
    def outcome(function):
        try:
            return function(np.uint8([1, 2])).tolist()
        except OverflowError:
            return "overflow"

    def masked(x):
        return np.where(x > 1, x, -1)

    assert outcome(lw.jit(masked)) == outcome(masked)


def test_sums_stay_accurate_and_keep_infinities():
    x = np.full((3_000_000, 2), 0.1, np.float32)
    total, columns = lw.jit(lambda x: (x.sum(), x.sum(0)))(x)
    np.testing.assert_allclose([total, *columns], np.float64(x[0, 0]) * 3e6 * np.r_[2, 1, 1], 1e-6)
    agree(np.sum, np.float32([1, np.inf, 2] * 3000))
    agree(lambda x: (x.sum(0), x.mean(1), x.all(0), x.max(1), x.T @ x), np.zeros((0, 3)))
    with pytest.raises(ValueError, match="zero-size"):
        lw.jit(np.max)(np.zeros(0))


@pytest.mark.parametrize("dtype", ["bool", "int16", "float16", "float32", "complex128"])
def test_matmul(dtype):
    random = np.random.default_rng(0)
    for shapes in [
        [(7, 5), (5, 19)],
        [(3, 101, 20), (20, 3)],
        [(2, 1, 9, 600), (3, 600, 40)],
        [(3, 11, 70), (70,)],
        [(6,), (6, 4)],
        [(2, 4, 6), (6,)],
        [(6,), (6,)],
    ]:
        a, b = (random.integers(-2, 3, shape).astype(dtype) for shape in shapes)
        b = b * (1 + 2j) if dtype == "complex128" else b
        agree(np.matmul, a, b)
        agree(lambda a, b: (a @ b) * 2, np.asfortranarray(a), np.asfortranarray(b))


def test_shapes_and_layouts():
    x = np.arange(120.0).reshape(4, 5, 6)

    def views(x):
        y = x * 2
        return (
            y[1, ::-2, None, 1:], y[..., 0].T, y.reshape(-1, 3)[5:], y.mT.ravel(), y[1, 2, 3], x,
            np.moveaxis(y, 0, -1), np.expand_dims(y, 1).squeeze(), y[9:], sum(row for row in y),
        )  # fmt: skip

    for array in (
        x,
        np.asfortranarray(x),
        x[::-1],
        x.astype(">f8"),
        np.broadcast_to(x[0], x.shape),
    ):
        agree(views, array)


def _some_axis(x, number):
    return number % x.ndim


STEPS = [
    *(
        lambda x, y, n, name=name: getattr(np, name)(x, y)
        for name in ("add", "subtract", "multiply", "maximum", "minimum", "less", "logical_or")
    ),
    lambda x, y, n: x / 4 + n,
    lambda x, y, n: abs(x) * 0.5,
    lambda x, y, n: np.where(x > 0, y, -1.5),
    lambda x, y, n: np.where(np.isnan(x), 1, x).clip(0, 9).astype(["i2", "u1", "?", "f4"][n % 4]),
    lambda x, y, n: x.astype(["f4", "f8"][n % 2]),
    lambda x, y, n: x[..., :: [-1, 2][n % 2]],
    lambda x, y, n: x[n % len(x)][None],
    lambda x, y, n: x.T,
    lambda x, y, n: x.reshape(-1, x.shape[0]),
    lambda x, y, n: x.sum(_some_axis(x, n), keepdims=True),
    lambda x, y, n: x.max(_some_axis(x, n), keepdims=True),
    lambda x, y, n: x.min(_some_axis(x, n)),
    lambda x, y, n: x @ y.T,
    lambda x, y, n: lw.sort(x, _some_axis(x, n)),
    lambda x, y, n: lw.argsort(x, _some_axis(x, n)),
    lambda x, y, n: lw.topk(x, 1 + n % x.shape[-1])[n % 2],
]
# These round, so they come last: a comparison after them could rightly go either way.
ENDINGS = [
    lambda x, y, n: x,
    lambda x, y, n: np.tanh(x * 0.25) + np.exp(x * -0.01),
    lambda x, y, n: x.mean(_some_axis(x, n)),
    lambda x, y, n: lw.softmax(x, _some_axis(x, n)) * y,
    lambda x, y, n: lw.log_softmax(x, beta=0.5) - 1,
    lambda x, y, n: lw.logsumexp(x, _some_axis(x, n)),
    lambda x, y, n: abs(lw.fft.rfft(np.where(np.isfinite(x), x, 0), axis=_some_axis(x, n))),
]


def steps(choices):
    return st.tuples(st.sampled_from(choices), st.integers(0, 7), st.integers(0, 7))


@given(
    st.tuples(*[st.sampled_from([1, 2, 6, 37])] * 3),
    st.lists(st.sampled_from(["?", "i1", "i8", "f4", "f4", "f8"]), min_size=2, max_size=2),
    st.lists(steps(STEPS), min_size=1, max_size=5),
    steps(ENDINGS),
    st.integers(0, 1000),
)
@cpu_only
def test_random_functions(shape, dtypes, body, ending, seed):
    """Its inputs are small whole numbers, so that all but the ending is exact."""
    random, arrays = np.random.default_rng(seed), []
    for dtype, sizes in zip(dtypes, (shape, shape[seed % 3 :]), strict=True):
        arrays.append(random.integers(-4, 5, sizes).astype(dtype, order="CF"[seed % 2]))
        if dtype[0] == "f" and seed % 4:
            arrays[-1].flat[seed % arrays[-1].size] = [np.nan, np.inf, -np.inf][seed % 4 - 1]

    def function(*values):
        for step, other, number in (*body, ending):
            values = (*values, step(values[-1], values[other % len(values)], number))
        return values[-1], values[-2 - seed % 2]

    try:
        expected = function(*arrays)
    except (TypeError, ValueError, IndexError, ZeroDivisionError):
        assume(False)
    assert_same(lw.jit(function)(*arrays), expected, of_largest=True)


def test_views_of_functions_that_choose_what_to_read():
    a = np.arange(-30, 30).reshape(6, 10)
    b = a[0] % 4 + 1
    agree(lambda a: (np.fmod(a, 3)[::-1], np.fmod(a, 7).T, np.fmod(a, -4)[2, 1::3]), a)
    agree(lambda a, b: (np.fmod(a, b).reshape(2, 3, 10).mT, np.fmod(b, 3) + a), a, b)
