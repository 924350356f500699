import itertools

from lanewise.ir.sizes import as_symbol, larger, smaller, symbol
from lanewise.runtime.size_functions import size_function


def test_it_agrees_with_arithmetic_on_integers():
    n, m = symbol("n"), symbol("a name; that is not Python")
    compute = size_function([7, n * m - 3 * n, (n - 5) // 4, n // m, larger(smaller(n, m), 2) - n])
    for first, second in itertools.product(range(9), repeat=2):
        assert compute({as_symbol(n): first, as_symbol(m): second}) == (
            7,
            first * second - 3 * first,
            (first - 5) // 4,
            first // second if second else 0,
            max(min(first, second), 2) - first,
        )


def test_fixed_sizes_need_no_values():
    assert size_function([3, 0])({}) == (3, 0)
    assert size_function([])({}) == ()
