"""Bounds on indices, against every value that their variables can take."""

import itertools

import pytest

from lanewise.ir.expressions import Var, constant, maximum, minimum, where
from lanewise.ir.interpreter import evaluate
from lanewise.ir.intervals import Interval, interval_of

X, Y, N = Var("x"), Var("y"), Var("n")


@pytest.mark.parametrize(
    "value",
    [
        X * Y - N,
        -X * 3 + (Y << 2),
        (X + 5) // (Y + N) + X // 2,
        (X * N) // maximum(Y, 1) + X % Y,
        (X * N + 3 & -4) + (Y & 3),
        where(X > Y, minimum(X, N), Y >> 1) * (X < N).astype("int64"),
        where(N > 2, X, Y * Y),
    ],
    ids=repr,
)
def test_every_value_is_inside(value):
    unknown = {X: Interval(constant(-2), N), Y: Interval(constant(-1), constant(3))}
    for n in (0, 1, 5):
        low, high = (evaluate(end, {N: n})[0] for end in interval_of(value, unknown))
        for x, y in itertools.product(range(-2, n + 1), range(-1, 4)):
            assert low <= evaluate(value, {X: x, Y: y, N: n})[0] <= high


def test_a_minimum_bounds_what_has_no_bound():
    unknown = {X: Interval(constant(0), None)}
    assert interval_of(2 * X + 1, unknown).high is None
    assert evaluate(interval_of(2 * minimum(X, N) - X, unknown).high, {N: 7})[0] == 14
