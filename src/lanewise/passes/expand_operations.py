"""Replaces operations that machines lack by ones that they have."""

from lanewise.ir.dtypes import DType
from lanewise.ir.expressions import Expr, apply, where
from lanewise.ir.statements import Block
from lanewise.ir.traversal import rewrite_expressions, rewriter
from lanewise.kernel import elementary, remainders
from lanewise.kernel.derived import signed_like
from lanewise.passes.capabilities import Capabilities


def expand_operations(block: Block, capabilities: Capabilities) -> Block:
    def rule(node: Expr) -> Expr:
        match node.op:
            case "exp":
                return elementary.exp(*node.operands)
            case "log":
                return elementary.log(*node.operands)
            case "sin" | "cos" if node.dtype is DType.float32:
                return expanded(elementary.sine(node.operands[0], int(node.op == "cos")))
            case "hypot":
                return elementary.hypot(*node.operands)
            case "fmod" if not capabilities.c_library:
                return remainders.fmod(*node.operands)
            case "floor_divide" | "modulo" if node.dtype.is_float:
                return expanded(remainders.floored_division(*node.operands)[node.op == "modulo"])
            case "floor_divide" | "modulo":
                return _divide(*node.operands)[node.op == "modulo"]
            case "floor" | "ceil" | "trunc" | "rint" if not capabilities.rounding:
                return _round(node.op, *node.operands)
        return node

    expanded = rewriter(rule)  # For an expansion that may itself need expanding.
    return rewrite_expressions(block, rewriter(rule))


def _divide(dividend: Expr, divisor: Expr) -> tuple[Expr, Expr]:
    """The floored quotient and its remainder, without the machine's traps."""
    if divisor.op == "constant" and divisor.detail > 0 and divisor.detail.bit_count() == 1:
        return dividend >> divisor.detail.bit_length() - 1, dividend & divisor.detail - 1
    signed = dividend.dtype.kind == "int"
    traps = (divisor == 0) | (divisor == -1) if signed else divisor == 0
    safe = where(traps, 1, divisor)
    quotient = apply("quotient", dividend, safe)
    remainder = dividend - quotient * safe
    if signed:
        too_high = (remainder != 0) & (remainder ^ safe < 0)
        quotient = quotient - too_high.astype(dividend.dtype)
        remainder = where(too_high, remainder + safe, remainder)
    return where(traps, dividend * divisor, quotient), remainder


def _round(mode: str, x: Expr) -> Expr:
    dtype, size = x.dtype, abs(x)
    whole = 2.0**dtype.fraction_bits  # From here up, every float is a whole number.
    nearest = where(size < whole, size + whole - whole, size)
    down, up = (
        where(nearest > size, nearest - 1, nearest),
        where(nearest < size, nearest + 1, nearest),
    )
    magnitude = {
        "rint": nearest,
        "trunc": down,
        "floor": where(x < 0, up, down),
        "ceil": where(x < 0, down, up),
    }[mode]
    return signed_like(x, magnitude)
