import operator

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lanewise.ir.sizes import (
    OpenSizeError,
    as_symbol,
    evaluate,
    exact_quotient,
    is_at_least,
    larger,
    smaller,
    symbol,
)

M, N = symbol("m"), symbol("n")
OPERATIONS = [
    (operator.add, operator.add),
    (operator.sub, operator.sub),
    (operator.mul, operator.mul),
    (smaller, min),
    (larger, max),
]


def _combined(operation, left, right):
    on_sizes, on_integers = operation
    return on_sizes(left[0], right[0]), lambda m, n: on_integers(left[1](m, n), right[1](m, n))


def _divided(dividend, divisor):
    return dividend[0] // divisor, lambda m, n: dividend[1](m, n) // divisor


# Each is a size, and the same arithmetic on Python's integers.
sizes = st.recursive(
    st.sampled_from([(M, lambda m, n: m), (N, lambda m, n: n)])
    | st.integers(-6, 6).map(lambda value: (value, lambda m, n: value)),
    lambda inner: (
        st.builds(_combined, st.sampled_from(OPERATIONS), inner, inner)
        | st.builds(_divided, inner, st.sampled_from([2, 3, 4, 6, -2]))
    ),
    max_leaves=8,
)


@given(sizes, sizes, st.integers(0, 40), st.integers(0, 40))
def test_canonical_forms_and_proofs_are_true(first, second, m, n):
    values = {as_symbol(M): m, as_symbol(N): n}
    assert evaluate(first[0], values) == first[1](m, n)
    if is_at_least(first[0], second[0]):
        assert first[1](m, n) >= second[1](m, n)


def test_equal_polynomials_are_one_object():
    assert (M + 1) * (N - 1) is M * N + N - M - 1
    assert (M * 384 * N) // (N * 12) is M * 32
    assert ((M + 1) // 2 + 1) // 2 is (M + 3) // 4
    assert smaller(N + 2, N) is N and larger(smaller(M, N), M) is M
    assert exact_quotient(M * M - 1, M + 1) is M - 1 and exact_quotient(M, N) is None


@pytest.mark.parametrize("use", [int, range, lambda size: size > 1, lambda size: [0] * size])
def test_python_cannot_use_an_open_size(use):
    with pytest.raises((OpenSizeError, TypeError)):
        use(N)
