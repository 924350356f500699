import numpy as np
import pytest

import lanewise as lw
from lanewise import te


def built(inputs, output, vectorize=False, **options):
    schedule = te.create_schedule(output.op)
    if vectorize:
        schedule[output].vectorize(output.op.axis[-1])
    return lw.build(schedule, [*inputs, output], **options)


@pytest.mark.parametrize("size", [10, te.var("n")])
@pytest.mark.parametrize("index", [lambda i: i + 1, lambda i: i - 1, lambda i: -1])
def test_a_provable_overrun_is_refused_at_build_time(size, index):
    x = te.placeholder((size,), name="x")
    with pytest.raises(IndexError, match="'y' reads outside 'x'"):
        built([x], te.compute((size,), lambda i: x[index(i)], "y"))


@pytest.mark.parametrize(
    "body",
    [
        lambda x, i, j: x[i * i, 0],
        lambda x, i, j: x[0, i + j],
        lambda x, i, j: te.if_then_else(i > 0, x[i - 2, j], 0.0),
        lambda x, i, j: te.if_then_else(i >= j, x[i + j, j], 0.0),
    ],
)
def test_each_dimension_counts(body):
    x = te.placeholder((4, 4))
    with pytest.raises(IndexError):
        built([x], te.compute((4, 4), lambda i, j: body(x, i, j)))


def test_safe_indices_cost_no_check():
    n = te.var("n")
    x = te.placeholder((n, 8))

    def body(i, j):
        return te.if_then_else(te.all(i > 0, i <= n), x[i - 1, j % 8] + x[n - i, j // 4], 0.0)

    y = te.compute((n + 2, 32), body)
    assert "check" not in str(lw.lower(te.create_schedule(y.op), [x, y]))


def test_symbolic_regions_are_checked_once_before_any_write():
    x = te.placeholder((te.var("n"),), name="x")
    y = te.compute((te.var("m"),), lambda i: x[2 * i + 1])
    text = str(lw.lower(te.create_schedule(y.op), [x, y]))
    assert text.index("check(") < text.index("for ")
    function, data, out = built([x], y), np.ones(6, np.float32), np.zeros(4, np.float32)
    with pytest.raises(IndexError, match="outside 'x'"):
        function(data, out)
    assert not out.any()
    function(data, out[:3])
    function(data[:0], out[:0])
    assert out.tolist() == [1, 1, 1, 0]


@pytest.mark.parametrize("vectorize", [False, True])
@pytest.mark.parametrize("bad", [-1, 5, 2**63 - 1, -(2**63)])
def test_indices_from_data_are_checked_where_they_are_used(vectorize, bad):
    x, picks = te.placeholder((5,), name="x"), te.placeholder((21,), "int64")
    plain = te.compute((21,), lambda i: x[picks[i]])
    careful = te.compute((21,), lambda i: te.if_then_else(picks[i] != bad, x[picks[i]], -1.0))
    data, indices, out = np.arange(5, dtype=np.float32), np.arange(21) % 5, np.empty(21, np.float32)
    built([x, picks], plain, vectorize)(data, indices, out)
    assert np.array_equal(out, indices)
    indices[19] = bad
    with pytest.raises(IndexError, match="outside 'x'"):
        built([x, picks], plain, vectorize)(data, indices, out)
    built([x, picks], careful, vectorize)(data, indices, out)
    assert out[18:].tolist() == [3, -1, 0]
    assert "check" not in built([x, picks], plain, check_bounds=False).get_source("ir")


def test_inlining_keeps_a_check():
    picks = te.placeholder((1,), "int32")
    x = te.placeholder((100,))
    head = te.compute((3,), lambda i: x[i], "head")
    y = te.compute((1,), lambda i: head[picks[i]])
    schedule = te.create_schedule(y.op)
    schedule[head].compute_inline()
    with pytest.raises(IndexError, match="'head'"):
        lw.build(schedule, [x, picks, y])(np.zeros(100, "f4"), np.int32([50]), np.zeros(1, "f4"))


def test_a_temporary_that_overflows_is_refused():
    n = te.var("n")
    cube = te.compute((n, n, n), lambda i, j, k: i + j + k)
    picks = te.placeholder((1,), "int64")
    y = te.compute((), lambda: cube[picks[0], picks[0], picks[0]])
    with pytest.raises(MemoryError):
        lw.build(te.create_schedule(y.op), [n, picks, y])(2**22, np.int64([0]), np.zeros((), "i4"))
