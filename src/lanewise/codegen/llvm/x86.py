"""Where x86 does better than the generic LLVM. None means that it does not."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.codegen.llvm.builder import VOID, WORD, Builder, LlvmValue, Type, uniform
from lanewise.codegen.llvm.instructions import mask_bits, partition_order
from lanewise.ir.dtypes import DType
from lanewise.ir.expressions import Expr

# By the size of a vector: the products of bytes added in pairs, and those of int16s.
_PAIR_SUMS = {
    16: ("ssse3.pmadd.ub.sw.128", "sse2.pmadd.wd"),
    32: ("avx2.pmadd.ub.sw", "avx2.pmadd.wd"),
    64: ("avx512.pmaddubs.w.512", "avx512.pmaddw.d.512"),
}


def override(builder: Builder, node: Expr, operands: Sequence[LlvmValue]) -> LlvmValue | None:
    match node.op:
        case "lookup":
            return _lookup(builder, *operands)
        case "partition" if node.dtype.bits >= 32:
            return _partition(builder, node, *operands)
        case "byte_sums":
            return _byte_sums(builder, *operands)
        case "dot_add":
            return _dot_add(builder, node, *operands)
    return None


def pause(builder: Builder) -> LlvmValue:
    return builder.call(VOID, "llvm.x86.sse2.pause")


def get_float_mode(builder: Builder) -> LlvmValue:
    """MXCSR, which can only be moved through memory."""
    slot = builder.slot(Type("i32"), 4)
    builder.call(VOID, "llvm.x86.sse.stmxcsr", slot)
    return builder.convert("zext", builder.value(Type("i32"), f"load i32, {slot}"), WORD)


def set_float_mode(builder: Builder, mode: LlvmValue) -> LlvmValue:
    slot = builder.slot(Type("i32"), 4)
    builder.line(f"store {builder.convert('trunc', mode, Type('i32'))}, {slot}")
    return builder.call(VOID, "llvm.x86.sse.ldmxcsr", slot)


def _partition(builder: Builder, node: Expr, value: LlvmValue, mask: LlvmValue) -> LlvmValue | None:
    size = node.lanes * node.dtype.bytes
    if size == 64 and node.lanes == 8 and builder.target.has("avx512f"):
        kind, name = Type("i64", 8), "llvm.x86.avx512.permvar.di.512"
    elif size == 32 and builder.target.has("avx2"):
        kind, name = Type("i32", 8), "llvm.x86.avx2.permd"
    elif size == 16 and builder.target.has("ssse3"):
        kind, name = Type("i8", 16), "llvm.x86.ssse3.pshuf.b.128"
    else:
        return None
    order = partition_order(builder, mask_bits(builder, mask), node.lanes, kind)
    moved = builder.call(kind, name, builder.convert("bitcast", value, kind), order)
    return builder.convert("bitcast", moved, value.type)


def _lookup(builder: Builder, table: LlvmValue, indices: LlvmValue) -> LlvmValue | None:
    if table.type == Type("float", 16) and indices.type == Type("i32", 16):
        if not builder.target.has("avx512f"):
            return None
        return builder.call(table.type, "llvm.x86.avx512.permvar.sf.512", table, indices)
    bytewise = table.type == Type("i8", 256) and indices.type == Type("i8", 64)
    if not (bytewise and builder.target.has("avx512vbmi")):
        return None
    quarters = builder.split(table, 64)
    low, high = (
        builder.call(indices.type, "llvm.x86.avx512.vpermi2var.qi.512", first, indices, second)
        for first, second in (quarters[:2], quarters[2:])
    )
    return builder.select(builder.binary("icmp slt", indices, uniform(indices.type, 0)), high, low)


def _byte_sums(builder: Builder, value: LlvmValue) -> LlvmValue | None:
    lanes = value.type.lanes
    names = {16: "sse2.psad.bw", 32: "avx2.psad.bw", 64: "avx512.psad.bw.512"}
    if lanes not in names or lanes > builder.target.vector_bytes:
        return None
    zero = uniform(value.type, 0)
    return builder.call(Type("i64", lanes // 8), f"llvm.x86.{names[lanes]}", value, zero)


def _dot_add(
    builder: Builder, node: Expr, total: LlvmValue, first: LlvmValue, second: LlvmValue
) -> LlvmValue | None:
    size, dtype, target = node.lanes * node.dtype.bytes, node.operands[1].dtype, builder.target
    if size not in _PAIR_SUMS or size > target.vector_bytes or dtype is DType.int8:
        return None
    if target.has("avx512vnni") or target.has("avxvnni"):
        name = f"llvm.x86.avx512.vpdp{'busd' if dtype is DType.uint8 else 'wssd'}.{8 * size}"
        return builder.call(total.type, name, total, first, second)
    of_bytes, of_halves = (f"llvm.x86.{name}" for name in _PAIR_SUMS[size])
    if dtype is DType.uint8:
        pairs_fit = node.detail  # The instruction saturates, so it needs this promise.
        if not (pairs_fit and target.has("ssse3")):
            return None
        halves = Type("i16", 2 * node.lanes)
        first, second = builder.call(halves, of_bytes, first, second), uniform(halves, 1)
    return builder.binary("add", total, builder.call(total.type, of_halves, first, second))
