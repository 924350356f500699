"""A fuzzer for the simplifier, and for the bounds and windows that schedules rely on."""

import itertools
import operator

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lanewise.ir.expressions import Var, constant, maximum, minimum, splat, where
from lanewise.ir.interpreter import evaluate
from lanewise.ir.ranges import Ranges
from lanewise.ir.simplify import simplifier
from lanewise.ir.traversal import substitute
from lanewise.te.regions import window_of

i, j, k, n, free = map(Var, ["i", "j", "k", "n", "free"])
RANGES = Ranges(
    [n], {i: (constant(0), constant(5)), j: (constant(0), constant(3)), k: (constant(0), n - 1)}
)
POINTS = np.array(
    [
        point
        for point in itertools.product(range(6), range(4), range(7), (1, 2, 7), (-9, 0, 4))
        if point[2] < point[3]
    ]
)
VECTORS = {var: Var(var.name, lanes=len(POINTS)) for var in (i, j, k, n, free)}

numbers = st.integers(-9, 16).map(constant)
OPERATORS = [
    operator.add,
    operator.sub,
    operator.mul,
    operator.floordiv,
    operator.mod,
    minimum,
    maximum,
]
COMPARISONS = [operator.lt, operator.le, operator.eq, operator.ne]


def grown(parts):
    binary = st.builds(
        lambda op, a, b: op(a, b), st.sampled_from(OPERATORS), parts, parts | numbers
    )
    tiled = st.builds(lambda a, b, size: a * size + b, parts, parts, numbers)
    rejoined = st.builds(lambda a, size: a // size * size + a % size, parts, numbers | st.just(n))
    return binary | tiled | rejoined | st.builds(where, conditions(parts), parts, parts)


def conditions(parts):
    return st.builds(
        lambda op, a, b: op(a, b), st.sampled_from(COMPARISONS), parts, parts | numbers
    )


indices = st.recursive(st.sampled_from([i, j, k, n, free]), grown, max_leaves=8)


def values(node):
    vector = splat(substitute(node, VECTORS), len(POINTS))
    return evaluate(vector, dict(zip(VECTORS.values(), POINTS.T, strict=True)))


@settings(max_examples=1000)
@given(indices | conditions(indices))
def test_simplifying_keeps_every_value(node):
    assert np.array_equal(values(simplifier(RANGES)(node)), values(node))


@settings(max_examples=600)
@given(indices)
def test_bounds_hold(node):
    low, high = RANGES.interval(node)
    assert low <= values(node).min() <= values(node).max() <= high
    least, most = (RANGES.extreme(node, upper) for upper in (False, True))
    assert least is None or (values(least) <= values(node)).all()
    assert most is None or (values(most) >= values(node)).all()
    window = window_of(node, {j: constant(4), k: n}, RANGES)
    if window is not None:
        offsets = values(node - window.base)
        assert RANGES.is_fixed(window.extent)
        assert ((offsets >= 0) & (offsets < values(window.extent))).all()


@settings(max_examples=300)
@given(conditions(indices), conditions(indices))
def test_proofs_are_sound(condition, given):
    assert not RANGES.proves(condition, given) or values(condition | ~given).all()


@pytest.mark.parametrize(
    ("node", "text"),
    [
        ((i * 4 + j) // 4, "i"),
        ((i * 4 + j) % 8, "j + i % 2 * 4"),
        (free // 6 * 6 + free % 6, "free"),
        (free // 2 // 3, "free // 6"),
        (minimum(i, 9) + k % n, "i + k"),
        (k < n, "True"),
    ],
)
def test_what_simplifies(node, text):
    assert repr(simplifier(RANGES)(node)) == text
