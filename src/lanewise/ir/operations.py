"""The elementwise operations, each with its reference semantics.

Every operation is total: none traps, so a pass may compute one early or needlessly.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Lanes = NDArray[Any]

FLOATS = ("float",)
INTEGERS = ("int", "uint")
NUMBERS = FLOATS + INTEGERS
BITS = ("bool", *INTEGERS)
ANY = ("bool", *NUMBERS)


class ScalarOperation(NamedTuple):
    """Operands all have one type, which is the result's too unless the operation compares."""

    arity: int
    kinds: tuple[str, ...]
    reference: Callable[..., Lanes]
    symbol: str = ""
    compares: bool = False


def _multiply_add(first: Lanes, second: Lanes, addend: Lanes) -> Lanes:
    wide = np.longdouble if first.dtype == np.float64 else np.float64
    exact: Lanes = first.astype(wide) * second.astype(wide) + addend.astype(wide)
    return exact.astype(first.dtype)


def _choose(mask: Lanes, first: Lanes, second: Lanes) -> Lanes:
    return np.where(mask, first, second)


def _population(value: Lanes) -> Lanes:
    counts: Lanes = np.bitwise_count(value.view(f"u{value.itemsize}"))
    return counts.astype(value.dtype)


def _lane_by_lane(function: Callable[[float], float]) -> Callable[[Lanes], Lanes]:
    return lambda value: np.array(list(map(function, value.astype(float))), value.dtype)


# The arity and reference of each function that the passes approximate by plain arithmetic.
# exp, log and hypot are within two units in the last place, and the others within four.
APPROXIMATED: dict[str, tuple[int, Callable[..., Lanes]]] = {
    **{name: (1, getattr(np, name)) for name in ("exp", "log", "cbrt", "sin", "cos", "tan")},
    **{
        name: (1, getattr(np, name)) for name in ("asin", "acos", "atan", "asinh", "acosh", "atanh")
    },
    **{name: (2, getattr(np, name)) for name in ("hypot", "atan2", "pow")},
    "erf": (1, _lane_by_lane(math.erf)),
    "erfc": (1, _lane_by_lane(math.erfc)),
}

OPERATIONS = {
    # Integers wrap.
    "add": ScalarOperation(2, NUMBERS, np.add, "+"),
    "subtract": ScalarOperation(2, NUMBERS, np.subtract, "-"),
    "multiply": ScalarOperation(2, NUMBERS, np.multiply, "*"),
    "divide": ScalarOperation(2, FLOATS, np.divide, "/"),
    "negate": ScalarOperation(1, NUMBERS, np.negative, "-"),
    "abs": ScalarOperation(1, NUMBERS, np.abs),
    # As in Python, except that dividing by zero gives zero for integers, and for floats an
    # infinity or a NaN.
    "floor_divide": ScalarOperation(2, NUMBERS, np.floor_divide, "//"),
    "modulo": ScalarOperation(2, NUMBERS, np.mod, "%"),
    # As in C: exact, with the sign of the dividend.
    "fmod": ScalarOperation(2, FLOATS, np.fmod),
    # The machine's division, toward zero. Only passes make it, and never with a divisor of 0 or -1.
    "quotient": ScalarOperation(2, INTEGERS, lambda a, b: (a - np.fmod(a, b)) // b),
    # A NaN in the second operand is the result. With a NaN in the first alone, or two zeros,
    # a target may give either operand: that leaves one instruction on both x86 and Arm.
    "minimum": ScalarOperation(2, NUMBERS, lambda a, b: _choose(a < b, a, b)),
    "maximum": ScalarOperation(2, NUMBERS, lambda a, b: _choose(a > b, a, b)),
    # Rounded once where the target can, else twice.
    "multiply_add": ScalarOperation(3, FLOATS, _multiply_add),
    "sqrt": ScalarOperation(1, FLOATS, np.sqrt),
    "floor": ScalarOperation(1, FLOATS, np.floor),
    "ceil": ScalarOperation(1, FLOATS, np.ceil),
    "trunc": ScalarOperation(1, FLOATS, np.trunc),
    "rint": ScalarOperation(1, FLOATS, np.rint),
    **{
        name: ScalarOperation(arity, FLOATS, exact) for name, (arity, exact) in APPROXIMATED.items()
    },
    "and": ScalarOperation(2, BITS, np.bitwise_and, "&"),
    "or": ScalarOperation(2, BITS, np.bitwise_or, "|"),
    "xor": ScalarOperation(2, BITS, np.bitwise_xor, "^"),
    "not": ScalarOperation(1, BITS, np.invert, "~"),
    # The distance is taken modulo the width.
    "shift_left": ScalarOperation(2, INTEGERS, lambda a, b: a << (b & (8 * a.itemsize - 1)), "<<"),
    "shift_right": ScalarOperation(2, INTEGERS, lambda a, b: a >> (b & (8 * a.itemsize - 1)), ">>"),
    # The second operand where the first is not 0, and else the third. That is so seldom that the
    # second is computed behind a branch.
    "seldom": ScalarOperation(3, INTEGERS, lambda flag, a, b: _choose(flag != 0, a, b)),
    "popcount": ScalarOperation(1, INTEGERS, _population),
    "equal": ScalarOperation(2, ANY, np.equal, "==", compares=True),
    "not_equal": ScalarOperation(2, ANY, np.not_equal, "!=", compares=True),
    "less": ScalarOperation(2, ANY, np.less, "<", compares=True),
    "less_equal": ScalarOperation(2, ANY, np.less_equal, "<=", compares=True),
}
