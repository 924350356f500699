"""Where AArch64 does better than the generic LLVM. None means that it does not."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.codegen.llvm.builder import VOID, WORD, Builder, LlvmValue, Type, uniform
from lanewise.codegen.llvm.instructions import mask_bits, partition_order
from lanewise.ir.dtypes import DType
from lanewise.ir.expressions import Expr

_BYTES = Type("i8", 16)


def override(builder: Builder, node: Expr, operands: Sequence[LlvmValue]) -> LlvmValue | None:
    match node.op:
        case "minimum" | "maximum" if node.dtype.is_float:
            return builder.intrinsic(node.op, *operands)
        case "lookup" if operands[0].type == Type("i8", 256) and operands[1].type == _BYTES:
            return _lookup(builder, *operands)
        case "partition" if node.dtype.bits >= 32 and node.lanes * node.dtype.bytes == 16:
            order = partition_order(builder, mask_bits(builder, operands[1]), node.lanes, _BYTES)
            pieces = builder.convert("bitcast", operands[0], _BYTES)
            moved = builder.call(_BYTES, "llvm.aarch64.neon.tbl1.v16i8", pieces, order)
            return builder.convert("bitcast", moved, operands[0].type)
        case "byte_sums" if operands[0].type == _BYTES:
            return _byte_sums(builder, *operands)
        case "dot_add" if node.lanes == 4:
            return _dot_add(builder, node, *operands)
    return None


def pause(builder: Builder) -> LlvmValue:
    # An instruction barrier: `yield` takes no time on most cores.
    return builder.call(VOID, "llvm.aarch64.isb", uniform(Type("i32"), 15))


def get_float_mode(builder: Builder) -> LlvmValue:
    return builder.call(WORD, "llvm.aarch64.get.fpcr")


def set_float_mode(builder: Builder, mode: LlvmValue) -> LlvmValue:
    return builder.call(VOID, "llvm.aarch64.set.fpcr", mode)


def _lookup(builder: Builder, table: LlvmValue, indices: LlvmValue) -> LlvmValue:
    """Looks bytes up in a table of 256, a quarter of it at a time.

    Each instruction covers 64 entries, and leaves alone the lanes that point elsewhere.
    """
    parts = builder.split(table, 16)
    result = builder.call(_BYTES, "llvm.aarch64.neon.tbl4.v16i8", *parts[:4], indices)
    for first in (4, 8, 12):
        indices = builder.binary("sub", indices, uniform(_BYTES, 64))
        name = "llvm.aarch64.neon.tbx4.v16i8"
        result = builder.call(_BYTES, name, result, *parts[first : first + 4], indices)
    return result


def _byte_sums(builder: Builder, value: LlvmValue) -> LlvmValue:
    for bits in (16, 32, 64):
        kind = Type(f"i{bits}", 128 // bits)
        name = f"llvm.aarch64.neon.uaddlp.{kind.suffix}.{value.type.suffix}"
        value = builder.call(kind, name, value)
    return value


def _dot_add(
    builder: Builder, node: Expr, total: LlvmValue, first: LlvmValue, second: LlvmValue
) -> LlvmValue | None:
    dtype, kind = node.operands[1].dtype, total.type
    if dtype is DType.int8 and builder.target.has("dotprod"):
        return builder.call(kind, "llvm.aarch64.neon.sdot.v4i32.v16i8", total, first, second)
    if dtype is not DType.int16:
        return None
    halves = zip(builder.split(first, 4), builder.split(second, 4), strict=True)
    products = [builder.call(kind, "llvm.aarch64.neon.smull.v4i32", *pair) for pair in halves]
    return builder.binary(
        "add", total, builder.call(kind, "llvm.aarch64.neon.addp.v4i32", *products)
    )
