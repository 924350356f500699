"""Where x86 does better than the generic LLVM. None means that it does not."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.codegen.llvm.builder import VOID, WORD, Builder, Type, Value, uniform
from lanewise.codegen.llvm.instructions import mask_bits, partition_order
from lanewise.ir.expressions import Expr


def override(builder: Builder, node: Expr, operands: Sequence[Value]) -> Value | None:
    match node.op:
        case "lookup":
            return _lookup(builder, *operands)
        case "partition" if node.dtype.bits >= 32:
            return _partition(builder, node, *operands)
        case "byte_sums":
            return _byte_sums(builder, *operands)
    return None


def pause(builder: Builder) -> Value:
    return builder.call(VOID, "llvm.x86.sse2.pause")


def get_float_mode(builder: Builder) -> Value:
    """MXCSR, which can only be moved through memory."""
    slot = builder.slot(Type("i32"), 4)
    builder.call(VOID, "llvm.x86.sse.stmxcsr", slot)
    return builder.convert("zext", builder.value(Type("i32"), f"load i32, {slot}"), WORD)


def set_float_mode(builder: Builder, mode: Value) -> Value:
    slot = builder.slot(Type("i32"), 4)
    builder.line(f"store {builder.convert('trunc', mode, Type('i32'))}, {slot}")
    return builder.call(VOID, "llvm.x86.sse.ldmxcsr", slot)


def _partition(builder: Builder, node: Expr, value: Value, mask: Value) -> Value | None:
    size = node.lanes * node.dtype.bytes
    if size == 32 and builder.target.has("avx2"):
        kind, name = Type("i32", 8), "llvm.x86.avx2.permd"
    elif size == 16 and builder.target.has("ssse3"):
        kind, name = Type("i8", 16), "llvm.x86.ssse3.pshuf.b.128"
    else:
        return None
    order = partition_order(builder, mask_bits(builder, mask), node.lanes, kind)
    moved = builder.call(kind, name, builder.convert("bitcast", value, kind), order)
    return builder.convert("bitcast", moved, value.type)


def _lookup(builder: Builder, table: Value, indices: Value) -> Value | None:
    bytewise = table.type == Type("i8", 256) and indices.type == Type("i8", 64)
    if not (bytewise and builder.target.has("avx512vbmi")):
        return None
    quarters = builder.split(table, 64)
    low, high = (
        builder.call(indices.type, "llvm.x86.avx512.vpermi2var.qi.512", first, indices, second)
        for first, second in (quarters[:2], quarters[2:])
    )
    return builder.select(builder.binary("icmp slt", indices, uniform(indices.type, 0)), high, low)


def _byte_sums(builder: Builder, value: Value) -> Value | None:
    lanes = value.type.lanes
    names = {16: "sse2.psad.bw", 32: "avx2.psad.bw", 64: "avx512.psad.bw.512"}
    if lanes not in names or lanes > builder.target.vector_bytes:
        return None
    zero = uniform(value.type, 0)
    return builder.call(Type("i64", lanes // 8), f"llvm.x86.{names[lanes]}", value, zero)
