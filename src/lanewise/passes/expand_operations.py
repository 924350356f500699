"""Replaces operations that machines lack by ones that they have.

Those that need a branch are left for `expand_slow_paths`.
"""

from collections.abc import Callable

from lanewise.ir.expressions import Expr, apply, where
from lanewise.ir.statements import Block
from lanewise.ir.traversal import rewrite_expressions, rewriter
from lanewise.kernel import (
    elementary,
    error_function,
    logarithms,
    powers,
    remainders,
    trigonometric,
)
from lanewise.kernel.elementary import signed_like
from lanewise.passes.capabilities import Capabilities

_FUNCTIONS: dict[str, Callable[..., Expr]] = {
    "exp": elementary.exp,
    "log": elementary.log,
    "hypot": elementary.hypot,
    "cbrt": powers.cbrt,
    "erf": error_function.erf,
    "asin": trigonometric.asin,
    "acos": trigonometric.acos,
    "atan": trigonometric.atan,
    "atan2": trigonometric.atan2,
    "asinh": logarithms.asinh,
    "acosh": logarithms.acosh,
    "atanh": logarithms.atanh,
}


def expand_operations(block: Block, capabilities: Capabilities) -> Block:
    def rule(node: Expr) -> Expr:
        match node.op:
            case name if name in _FUNCTIONS:
                return _FUNCTIONS[name](*node.operands)
            case "erfc":
                return error_function.erfc(node.operands[0], capabilities.fused_multiply_add)
            case "floor_divide" | "modulo" if node.dtype.is_float:
                quotient, remainder = remainders.floored_division(*node.operands)
                return expanded(remainder if node.op == "modulo" else quotient)
            case "floor_divide" | "modulo":
                quotient, remainder = _divide(*node.operands)
                return remainder if node.op == "modulo" else quotient
            case "floor" | "ceil" | "trunc" | "rint" if not capabilities.rounding:
                return _round(node.op, *node.operands)
        return node

    expanded = rewriter(rule)  # For an expansion that may itself need expanding.
    return rewrite_expressions(block, rewriter(rule))


def _divide(dividend: Expr, divisor: Expr) -> tuple[Expr, Expr]:
    """The floored quotient and its remainder, without the machine's traps."""
    if divisor.op == "constant" and divisor.detail > 0 and divisor.detail.bit_count() == 1:
        return dividend >> (divisor.detail.bit_length() - 1), dividend & (divisor.detail - 1)
    signed = dividend.dtype.kind == "int"
    traps = (divisor == 0) | (divisor == -1) if signed else divisor == 0
    safe = where(traps, 1, divisor)
    quotient = apply("quotient", dividend, safe)
    remainder = dividend - quotient * safe
    if signed:
        too_high = (remainder != 0) & ((remainder ^ safe) < 0)
        quotient = quotient - too_high.astype(dividend.dtype)
        remainder = where(too_high, remainder + safe, remainder)
    # For a divisor of 0 or -1, the product is the quotient.
    return where(traps, dividend * divisor, quotient), remainder


def _round(mode: str, x: Expr) -> Expr:
    """Rounds with no rounding instruction: adding a large power of two drops the fraction."""
    dtype, size = x.dtype, abs(x)
    whole = 2.0**dtype.fraction_bits  # From here up, every float is a whole number.
    nearest = where(size < whole, size + whole - whole, size)
    down = where(nearest > size, nearest - 1, nearest)
    up = where(nearest < size, nearest + 1, nearest)
    magnitude = {
        "rint": nearest,
        "trunc": down,
        "floor": where(x < 0, up, down),
        "ceil": where(x < 0, down, up),
    }[mode]
    return signed_like(x, magnitude)
