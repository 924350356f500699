"""Computes float16 and bfloat16 in float32.

Afterwards the 16-bit floats are only moved. The one exception is a cast between float16 and
float32, on a target that has the instruction.
"""

from lanewise.ir.dtypes import DType
from lanewise.ir.expressions import Expr, apply, minimum, where
from lanewise.ir.operations import OPERATIONS
from lanewise.ir.statements import Block
from lanewise.ir.traversal import rewrite_expressions, rewriter
from lanewise.passes.capabilities import Capabilities

FLOAT, BITS = DType.float32, DType.uint32


def widen_halves(block: Block, capabilities: Capabilities) -> Block:
    def widen(half: Expr) -> Expr:
        if half.dtype is DType.bfloat16:
            return (half.view(DType.uint16).astype(BITS) << 16).view(FLOAT)
        return half.astype(FLOAT) if capabilities.float16_conversion else _from_float16(half)

    def narrow(value: Expr, dtype: DType) -> Expr:
        if value.dtype.bits >= 32 and value.dtype is not FLOAT:
            value = _round_to_odd(value.astype(DType.float64))
        value = value.astype(FLOAT)
        if dtype is DType.bfloat16:
            return _to_bfloat16(value)
        return value.astype(dtype) if capabilities.float16_conversion else _to_float16(value)

    def rule(node: Expr) -> Expr:
        if node.op != "cast" and node.op not in OPERATIONS:
            return node
        if not (node.dtype.is_half or node.operands[0].dtype.is_half):
            return node
        wide = [widen(operand) if operand.dtype.is_half else operand for operand in node.operands]
        value = wide[0] if node.op == "cast" else apply(node.op, *wide)
        return narrow(value, node.dtype) if node.dtype.is_half else value.astype(node.dtype)

    return rewrite_expressions(block, rewriter(rule))


def _round_to_odd(double: Expr) -> Expr:
    """To float32, with the last bit set if that is inexact, so that rounding again is right."""
    nearest = double.astype(FLOAT)
    back = nearest.astype(DType.float64)
    toward_zero = nearest.view(BITS) - (abs(back) > abs(double)).astype(BITS)
    return where(abs(back - double) > 0, (toward_zero | 1).view(FLOAT), nearest)


def _to_bfloat16(value: Expr) -> Expr:
    """Rounds to the nearest, with ties to even. A NaN is made quiet, so that it stays a NaN."""
    bits = value.view(BITS)
    rounded = where(value != value, bits | 1 << 22, bits + 0x7FFF + (bits >> 16 & 1))
    return (rounded >> 16).astype(DType.uint16).view(DType.bfloat16)


def _from_float16(half: Expr) -> Expr:
    bits = half.view(DType.uint16).astype(DType.int32)
    magnitude = bits & 0x7FFF
    rebiased = (magnitude << 13) + (112 << 23)
    result = where(magnitude >= 0x7C00, rebiased + (112 << 23), rebiased)
    result = where(
        magnitude < 0x400, (magnitude.astype(FLOAT) * 2.0**-24).view(DType.int32), result
    )
    return (result | (bits & 0x8000) << 16).view(FLOAT)


def _to_float16(value: Expr) -> Expr:
    bits, magnitude = value.view(DType.int32), abs(value).view(DType.int32)
    # The exponents' biases differ by 112. The last 13 bits are rounded off, with ties to even.
    normal = (magnitude - (112 << 23) + 0xFFF + ((magnitude >> 13) & 1)) >> 13
    # Beside 1/2, the last place of a float32 is float16's smallest subnormal.
    subnormal = (abs(value) + 0.5).view(DType.int32) - (126 << 23)
    result = where(magnitude < 113 << 23, subnormal, minimum(normal, 0x7C00))
    result = where(value != value, 0x7E00, result) | ((bits >> 16) & 0x8000)
    return result.astype(DType.uint16).view(DType.float16)
