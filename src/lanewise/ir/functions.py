"""The one-operand operations that have no Python operator, as functions."""

from collections.abc import Callable

from lanewise.ir.expressions import Expr, Operand, apply


def _function(name: str, description: str) -> Callable[[Operand], Expr]:
    def function(x: Operand) -> Expr:
        return apply(name, x)

    function.__name__, function.__qualname__, function.__doc__ = name, name, description
    return function


sqrt = _function("sqrt", "The square root.")
exp = _function("exp", "The exponential.")
log = _function("log", "The natural logarithm.")
floor = _function("floor", "Round down.")
ceil = _function("ceil", "Round up.")
trunc = _function("trunc", "Round toward zero.")
rint = _function("rint", "Round to the nearest whole number, and halves to the even one.")
popcount = _function("popcount", "The number of bits that are set.")
