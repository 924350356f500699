import numpy as np
import pytest

import lanewise as lw
from lanewise import te
from tests.support.tools import need_module


@pytest.fixture(scope="module", params=["cpu", "interpreter"])
def scale(request):
    n, factor, count = te.var("n"), te.var("factor", "float32"), te.var("count")
    x = te.placeholder((n, 2), name="x")
    y = te.compute((n, 2), lambda i, j: x[i, j] * factor + count, "y")
    return lw.build(te.create_schedule(y.op), [x, factor, count, y], request.param, "scale")


def ones(rows=3):
    return np.ones((rows, 2), np.float32)


def test_scalars_and_sizes_come_from_the_call(scale):
    for rows, factor in [(3, 2), (0, 1.0), (5, np.float32(-0.5))]:
        y = ones(rows)
        scale(ones(rows), factor, -7, y)
        assert np.array_equal(y, ones(rows) * factor - 7)


def test_any_layout(scale):
    x, wide = np.arange(6, dtype=">f4").reshape(2, 3).T, np.zeros((3, 4), np.float32)
    scale(x, 2.0, 0, wide[:, ::2])
    assert np.array_equal(wide[:, ::2], 2 * x)
    assert not wide[:, 1::2].any()


def test_any_kind_of_array(scale):
    torch = need_module("torch")
    y = torch.zeros(3, 2)
    scale(lw.to_device(ones(), "cpu"), 4.0, 0, y)
    assert (y == 4).all()
    with pytest.raises(lw.Error, match="meta"):
        scale(torch.ones(3, 2, device="meta"), 1.0, 0, y)


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        (lambda y: (ones(), y), TypeError, r"scale takes 4 arguments \(x, factor, count, y\)"),
        (lambda y: (ones().astype(float), 1, 1, y), TypeError, "'x' has dtype float64"),
        (lambda y: (ones(4), 1, 1, y), ValueError, r"'y' has shape \(3, 2\).*n = 4 from 'x'"),
        (lambda y: (ones().ravel(), 1, 1, y), ValueError, "'x' has shape"),
        (lambda y: (ones(), ones(), 1, y), TypeError, "'factor'"),
        (lambda y: (ones(), 1, 1.5, y), TypeError, "'count'"),
        (lambda y: (ones(), 1, 2**40, y), ValueError, "'count'"),
        (lambda y: (y, 1, 1, y), ValueError, "'y' is written, but overlaps 'x'"),
        (lambda y: (y[::-1], 1, 1, y), ValueError, "overlaps"),
        (lambda y: (y[1:], 1, 1, y[:2]), ValueError, "overlaps"),
        (lambda y: (ones(), 1, 1, np.broadcast_to(y, y.shape)), ValueError, "read-only"),
        (lambda y: (ones(), 1, 1, y.tolist()), TypeError, "'y' is of <class 'list'>"),
    ],
)
def test_bad_calls_write_nothing(scale, arguments, error, words):
    y = np.zeros((3, 2), np.float32)
    with pytest.raises(error, match=words) as caught:
        scale(*arguments(y))
    assert isinstance(caught.value, lw.Error)
    assert not y.any()


def test_a_variable_needs_a_value():
    y = te.compute((2,), lambda i: i * te.var("step"))
    with pytest.raises(lw.Error, match="'step'"):
        lw.build(te.create_schedule(y.op), [y])


def test_time_evaluator(scale):
    timings = scale.time_evaluator("scale", number=2, repeat=3, min_repeat_ms=2)(
        ones(), 1, 1, ones()
    )
    assert len(timings.results) == 3
    assert 0 < timings.min <= timings.median <= timings.max
