import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lanewise.ir.dtypes import DType
from lanewise.ir.expressions import Var, apply, constant, where
from lanewise.ir.interpreter import evaluate
from lanewise.ir.nodes import postorder
from lanewise.ir.operations import OPERATIONS
from lanewise.ir.traversal import rewriter
from lanewise.ir.vectors import concatenate, shuffle, split

x, y = Var("x", DType.float32), Var("y", DType.float32)


def test_equal_expressions_are_one_object():
    assert x * 2 + y is x * 2 + y
    assert constant(0.0) is not constant(-0.0)
    assert constant(np.nan) is constant(np.nan)
    assert Var("x", DType.float32) + 1 is not x + 1


def test_floats_are_not_reassociated():
    assert (x + 0).op == (x + 1 + 2).operands[0].op == "add"
    assert (x - x).op == "subtract"


@given(
    st.sampled_from(
        [name for name, entry in OPERATIONS.items() if entry.arity == 2 and "int" in entry.kinds]
    ),
    st.integers(-3, 3),
    st.integers(-128, 127),
)
def test_folding_keeps_the_value(name, known, value):
    a, b = Var("a", DType.int8), Var("b", DType.int8)
    for pair, values in [
        ((a, known), (value, known)),
        ((known, a), (known, value)),
        ((a, a), (value, value)),
    ]:
        unfolded = evaluate(apply(name, a, b), dict(zip((a, b), values, strict=True)))
        assert evaluate(apply(name, *pair), {a: value}) == unfolded or (
            name == "quotient" and not values[1]
        )


def test_deep_and_shared_expressions_are_cheap():
    node = x
    for _ in range(5000):
        node = node * node
    assert len(list(postorder([rewriter(done={x: y})(node)]))) == 5001
    assert len(repr(node)) < 300_000


def test_shuffles_compose():
    vector = Var("v", DType.int32, 8)
    assert concatenate(split(vector, 2)) is vector
    assert shuffle([shuffle([vector], range(7, -1, -1))], range(7, -1, -1)) is vector


@pytest.mark.parametrize(
    ("make", "error", "words"),
    [
        (lambda: bool(x > 0), TypeError, "when"),
        (lambda: Var("i") / 2, TypeError, "//"),
        (lambda: x & y, TypeError, "float32"),
        (lambda: where(x, 1, 2), TypeError, "bool"),
        (lambda: Var("a", lanes=4) + Var("b", lanes=8), TypeError, "lanes"),
        (lambda: Var("a", DType.uint8) + 256, ValueError, "256"),
    ],
)
def test_mistakes(make, error, words):
    with pytest.raises(error, match=words):
        make()
