"""What tensor expressions compute, with the default schedule and vectorized."""

import math

import ml_dtypes
import numpy as np
import pytest
import scipy.special

import lanewise as lw
from lanewise import kernel as k
from lanewise import te
from lanewise.ir.dtypes import DType
from tests.support.expressions import evaluate
from tests.support.softmax import assert_close, reference, sample


@pytest.mark.parametrize("dtype", [dtype for dtype in DType if dtype is not DType.bool])
def test_every_dtype(dtype):
    x = te.placeholder((5, 37), dtype)
    r = te.reduce_axis((0, 5))
    y = te.compute((37,), lambda j: te.max(x[r, j] * x[0, j] + te.const(3, dtype), axis=r))
    data = np.random.default_rng(0).integers(0, 11, (5, 37)).astype(dtype.numpy)
    assert y.dtype == dtype
    assert np.array_equal(evaluate(y, {x: data}), (data * data[0] + 3).max(0))


def test_booleans():
    x = te.placeholder((70,), "bool")
    y = te.compute((69,), lambda i: te.any(x[i] & ~x[i + 1], i % 7 == 0))
    data = np.random.default_rng(0).random(70) < 0.5
    assert np.array_equal(evaluate(y, {x: data}), data[:-1] & ~data[1:] | (np.arange(69) % 7 == 0))


@pytest.mark.parametrize(
    ("dtype", "body", "result"),
    [
        ("int8", lambda x, i: x + 1, "int32"),
        ("float16", lambda x, i: x * 2.0, "float32"),
        ("float16", lambda x, i: x * 2, "float16"),
        ("int64", lambda x, i: x * 0.5, "float32"),
        ("uint32", lambda x, i: x - 1, "uint32"),
        ("float32", lambda x, i: i, "int32"),
        ("float32", lambda x, i: 1.5, "float32"),
        ("float32", lambda x, i: x * np.float64(2), "float64"),
        ("float64", lambda x, i: x.equal(i), "bool"),
    ],
)
def test_promotion(dtype, body, result):
    x = te.placeholder((2,), dtype)
    assert te.compute((2,), lambda i: body(x[i], i)).dtype == result


def test_a_python_float_keeps_its_digits_beside_a_double():
    x = te.placeholder((), "float64")
    assert evaluate(te.compute((), lambda: x * 0.1), {x: np.array(1.0)}) == 0.1


AS_IN_NUMPY = """exp exp2 expm1 log log2 log10 log1p sqrt tanh sinh cosh sin cos tan asin atan asinh
floor ceil trunc abs isnan isinf isfinite"""
FUNCTIONS = {
    **{name: getattr(np, name) for name in AS_IN_NUMPY.split()},
    "exp10": lambda x: 10**x,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "erf": lambda x: scipy.special.erf(x.astype(float)),
    "nearbyint": np.rint,
    "round": lambda x: np.copysign(np.floor(np.abs(x) + 0.5), x),
}


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_functions(name, dtype):
    sizes = np.concatenate(
        [np.geomspace(1e-20, 1e3, 999), np.arange(0, 40, 0.5), [89, 710, np.inf, np.nan]]
    )
    data, limits = np.concatenate([sizes, -sizes]).astype(dtype), np.finfo(dtype)
    x = te.placeholder(data.shape, dtype)
    result = evaluate(te.compute(x.shape, lambda i: getattr(te, name)(x[i])), {x: data})
    with np.errstate(all="ignore"):
        expected = FUNCTIONS[name](data.astype(np.longdouble)).astype(result.dtype)
    np.testing.assert_allclose(result, expected, 6 * limits.eps, limits.tiny)


def test_integer_division():
    a, b = np.int32([[7, -7, 7, -7, 6], [2, 2, -2, -2, -3]])
    x, y = te.placeholder((5,), "int32"), te.placeholder((5,), "int32")
    for function, expected in [
        (te.floordiv, a // b),
        (te.indexmod, a % b),
        (te.truncmod, np.fmod(a, b)),
    ]:
        result = te.compute((5,), lambda i, function=function: function(x[i], y[i]))
        assert np.array_equal(evaluate(result, {x: a, y: b}), expected)


def test_extremes_pass_on_nan_and_infinity():
    data = np.float32([[np.nan, 1, 2], [1, 2, np.nan], [-np.inf] * 3]).T.copy()
    x, r = te.placeholder((3, 3)), te.reduce_axis((0, 3))
    largest = te.compute((3,), lambda j: te.max(x[r, j], axis=r))
    np.testing.assert_array_equal(evaluate(largest, {x: data}), data.max(0))


def test_a_sparse_product_takes_its_range_from_data():
    matrix = scipy.sparse.random(20, 30, 0.2, "csr", np.float32, np.random.default_rng(0))
    n, stored = te.var("n"), te.var("stored")
    starts, columns = te.placeholder((n + 1,), "int32"), te.placeholder((stored,), "int32")
    values, x = te.placeholder((stored,)), te.placeholder((30,))

    def row(i):
        entry = te.reduce_axis((starts[i], starts[i + 1]))
        return te.sum(values[entry] * x[columns[entry]], axis=entry)

    y = te.compute((n,), row)
    function = lw.build(te.create_schedule(y.op), [starts, columns, values, x, y])
    vector, out = np.arange(30, dtype=np.float32), np.empty(20, np.float32)
    function(matrix.indptr, matrix.indices, matrix.data, vector, out)
    np.testing.assert_allclose(out, matrix @ vector, 1e-6)
    with pytest.raises(IndexError):
        function(matrix.indptr + 1, matrix.indices, matrix.data, vector, out)


def test_a_scan_of_two_states():
    steps = te.var("steps")
    a, b = te.placeholder((steps, 3), "int64"), te.placeholder((steps, 3), "int64")
    first = [
        te.compute((1, 3), lambda _, j, factor=factor: (j * factor).astype("int64"))
        for factor in (0, 1)
    ]
    following = te.compute((steps, 3), lambda t, j: (b[t - 1, j], a[t - 1, j] + b[t - 1, j]))
    results = te.scan(first, following, [a, b])
    function, out = (
        lw.build(te.create_schedule(results[0].op), results),
        np.empty((2, 11, 3), np.int64),
    )
    function(*out)
    assert out[0, 10].tolist() == [0, 55, 110]
    with pytest.raises(ValueError, match="shorter than its init"):
        function(*out[:, :0])


@k.define(x=k.array("float32", "n"), out=k.array("float32", "n"))
def doubled(x, out):
    for chunk in k.vector_loop(x.shape[0], lanes=k.lanes("float32")):
        out[chunk] = x[chunk] * 2


@pytest.mark.parametrize("target", ["cpu", "interpreter"])
def test_kernels_and_python_functions_as_stages(target):
    def shift(source, result, amount, size, word):
        assert (size, word) == (21, "text")
        result.copyfrom(source.numpy() + amount)

    lw.register_func("tests.shift", shift, override=True)
    x = te.placeholder((n := te.var("n"),))
    y = te.extern(x.shape, [x + 1], doubled)
    for amount in (10, 200):  # Each stage keeps the amount that it was made with.
        y = te.extern(
            x.shape,
            [y],
            lambda i, o: te.call_packed("tests.shift", *i, *o, amount, n, "text"),
        )
    data = np.arange(21, dtype=np.float32)
    assert np.array_equal(evaluate(y * 3, {x: data}, (21,), target), ((data + 1) * 2 + 210) * 3)


def test_a_python_stage_may_raise():
    lw.register_func("tests.fail", lambda out: 1 / 0, override=True)
    y = te.extern((1,), [], lambda ins, outs: te.call_packed("tests.fail", *outs), dtype="int8")
    with pytest.raises(ZeroDivisionError):
        evaluate(y, {})


@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize("axis", [0, 1, 2, (1, 2)])
@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
def test_the_tuned_softmax_as_a_stage(symbolic, axis, dtype):
    x = te.placeholder([te.var() for _ in range(3)] if symbolic else (3, 300, 7), dtype)
    y = lw.log_softmax(x, axis, beta=2)
    function = lw.build(te.create_schedule(y.op), [x, y])
    for shape in [(3, 300, 7), *[(1, 1, 1), (2, 3, 9000), (0, 2, 2)] * symbolic]:
        data, out = sample(shape, dtype), np.empty(shape, dtype)
        function(data, out)
        assert_close("log_softmax", out, reference("log_softmax", data, axis, 2))


def test_tensors_broadcast():
    a, b = te.placeholder((3, 1)), te.placeholder((4.0,))
    x, y = np.float32([[1], [2], [3]]), np.float32([1, 2, 4, 8])
    assert np.array_equal(evaluate(-(2 - a) / b + 1, {a: x, b: y}), -(2 - x) / y + 1)


def test_indices_past_32_bits(tmp_path):
    n = te.var("n")
    x = te.placeholder((n,), "uint8")
    y = te.compute((2,), lambda i: te.if_then_else(i * (n - 1) > 2**31, x[i * (n - 1)], x[1]))
    memory = np.memmap(tmp_path / "sparse", np.uint8, "w+", shape=2**32 + 5)
    memory[[1, -1]] = 7, 9
    assert evaluate(y, {x: memory}).tolist() == [7, 9]


x, r = te.placeholder((4, 4), name="x"), te.reduce_axis((0, 4), "r")
state = te.placeholder((4, 4), name="state")


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: te.compute((4,), lambda i: i / 2), "ambiguous"),
        (lambda: te.compute((4,), lambda i: te.sum(x[i, r], axis=r) + 1), "whole body"),
        (lambda: te.compute((4,), lambda i: x[i, r]), "axis 'r'"),
        (lambda: te.compute((4,), lambda i: x[i]), "needs 2 indices"),
        (lambda: te.compute((4,), lambda i: x[i, 0.5]), "must be an integer"),
        (lambda: te.compute((4, 4), lambda i: 0), "2 dimensions"),
        (lambda: te.compute((4, 4), lambda i, j: 1 if i == j else 0), "if_then_else"),
        (lambda: te.compute((4,), lambda i: te.sum(x[i, i], axis=i)), "reduce_axis"),
        (lambda: te.placeholder((-1,)), "negative"),
        (lambda: te.placeholder((2**40, 2**40)), "no memory"),
        (lambda: x + te.placeholder((3,)), "broadcast"),
        (lambda: te.scan(te.compute((1, 4), lambda t, j: 0.0), state + 1, state), "only before"),
        (lambda: te.extern((4,), [x], lambda ins, outs: None), "write each"),
        (lambda: te.compute((1,), lambda i: math.prod(x[i, 0] + n for n in range(8000))), "limit"),
    ],
)
def test_mistakes(make, words):
    with pytest.raises(lw.Error, match=words):
        make()
