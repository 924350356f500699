"""The generic LLVM for each operation, good on every target."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from lanewise.codegen.llvm.builder import (
    POINTER,
    WORD,
    Builder,
    LlvmValue,
    Type,
    constant_bytes,
    type_of,
    uniform,
)
from lanewise.ir.dtypes import DType
from lanewise.ir.expressions import Expr


class _Spelling(NamedTuple):
    """An operation's instruction for each kind of operand. An @ marks an intrinsic."""

    floating: str = ""
    signed: str = ""
    unsigned: str = ""

    def for_dtype(self, dtype: DType) -> str:
        if dtype.is_float:
            return self.floating
        return self.signed if dtype.kind == "int" else self.unsigned


_SPELLINGS = {
    "add": _Spelling(floating="fadd", signed="add", unsigned="add"),
    "subtract": _Spelling(floating="fsub", signed="sub", unsigned="sub"),
    "multiply": _Spelling(floating="fmul", signed="mul", unsigned="mul"),
    "divide": _Spelling(floating="fdiv"),
    "quotient": _Spelling(signed="sdiv", unsigned="udiv"),
    "minimum": _Spelling(signed="@smin", unsigned="@umin"),
    "maximum": _Spelling(signed="@smax", unsigned="@umax"),
    "multiply_add": _Spelling(floating="@fmuladd"),
    "abs": _Spelling(floating="@fabs"),
    "sqrt": _Spelling(floating="@sqrt"),
    "floor": _Spelling(floating="@floor"),
    "ceil": _Spelling(floating="@ceil"),
    "trunc": _Spelling(floating="@trunc"),
    "rint": _Spelling(floating="@roundeven"),
    "and": _Spelling(signed="and", unsigned="and"),
    "or": _Spelling(signed="or", unsigned="or"),
    "xor": _Spelling(signed="xor", unsigned="xor"),
    "shift_left": _Spelling(signed="shl", unsigned="shl"),
    "shift_right": _Spelling(signed="ashr", unsigned="lshr"),
    "popcount": _Spelling(signed="@ctpop", unsigned="@ctpop"),
    "equal": _Spelling(floating="fcmp oeq", signed="icmp eq", unsigned="icmp eq"),
    "not_equal": _Spelling(floating="fcmp une", signed="icmp ne", unsigned="icmp ne"),
    "less": _Spelling(floating="fcmp olt", signed="icmp slt", unsigned="icmp ult"),
    "less_equal": _Spelling(floating="fcmp ole", signed="icmp sle", unsigned="icmp ule"),
}


def generic(builder: Builder, node: Expr, operands: Sequence[LlvmValue]) -> LlvmValue:
    dtype, first, kind = node.operands[0].dtype, operands[0], type_of(node)
    if node.op in ("shift_left", "shift_right"):
        operands = [first, builder.binary("and", operands[1], uniform(kind, dtype.bits - 1))]
    spelling = _SPELLINGS[node.op].for_dtype(dtype) if node.op in _SPELLINGS else ""
    if spelling.startswith("@"):
        return builder.intrinsic(spelling[1:], *operands)
    if spelling:
        return builder.binary(spelling, *operands)
    match node.op:
        case "minimum" | "maximum":
            test = "fcmp olt" if node.op == "minimum" else "fcmp ogt"
            return builder.select(builder.binary(test, *operands), *operands)
        case "negate" if dtype.is_float:
            return builder.value(kind, f"fneg {first}")
        case "negate":
            return builder.binary("sub", uniform(kind, 0), first)
        case "abs":
            signed = dtype.kind == "int"
            return builder.intrinsic("abs", first, uniform(Type("i1"), 0)) if signed else first
        case "not":
            return builder.binary("xor", first, uniform(kind, -1))
        case "where":
            return builder.select(*operands)
        case "view":
            return builder.convert("bitcast", first, kind)
        case "cast":
            return _cast(builder, first, dtype, node.dtype, kind)
        case "splat":
            return builder.shuffle(operands, [0] * node.lanes)
        case "shuffle":
            return builder.shuffle(operands, node.detail)
        case "lookup":
            return _lookup(builder, *operands)
        case "mask_bits":
            return mask_bits(builder, first)
        case "partition":
            return _partition(builder, *operands)
        case "byte_sums":
            return _byte_sums(builder, first)
        case "dot_add":
            return _dot_add(builder, node, *operands)
    raise NotImplementedError(f"{node.op} on {dtype} should have been expanded by a pass")


def _cast(
    builder: Builder, value: LlvmValue, source: DType, result: DType, kind: Type
) -> LlvmValue:
    convert = builder.convert
    if source.is_half:
        return convert("fpext", convert("bitcast", value, kind.of("half")), kind)
    if result.is_half:
        return convert("bitcast", convert("fptrunc", value, kind.of("half")), kind)
    if result is DType.bool:
        test = "fcmp une" if source.is_float else "icmp ne"
        return builder.binary(test, value, LlvmValue(value.type, "zeroinitializer"))
    if source.is_float and result.is_float:
        return convert("fpext" if result.bits > source.bits else "fptrunc", value, kind)
    if source.is_float:
        # Out of range, LLVM's result is poison, which would spread; frozen, it is just any value.
        whole = convert("fptosi" if result.kind == "int" else "fptoui", value, kind)
        return builder.value(kind, f"freeze {whole}")
    if result.is_float:
        return convert("sitofp" if source.kind == "int" else "uitofp", value, kind)
    if result.bits < source.bits:
        return convert("trunc", value, kind)
    return convert("sext" if source.kind == "int" else "zext", value, kind)


def mask_bits(builder: Builder, mask: LlvmValue) -> LlvmValue:
    return builder.convert(
        "zext", builder.convert("bitcast", mask, Type(f"i{mask.type.lanes}")), WORD
    )


def _partition(builder: Builder, value: LlvmValue, mask: LlvmValue) -> LlvmValue:
    """Three instructions with AVX-512. Elsewhere LLVM goes through the stack, a lane at a time."""
    others = builder.binary("xor", mask, uniform(mask.type, 1))
    zero = LlvmValue(value.type, "zeroinitializer")
    rest = builder.intrinsic("experimental.vector.compress", value, others, zero)
    rest = builder.shuffle([rest], reversed(range(value.type.lanes)))
    return builder.intrinsic("experimental.vector.compress", value, mask, rest)


def partition_order(builder: Builder, bits: LlvmValue, lanes: int, kind: Type) -> LlvmValue:
    """The shuffle indices that partition `lanes` by the mask `bits`, loaded from a table.

    `kind` is the type of the indices. Each lane may span several of its elements.
    """
    name, pieces = f"partition.{lanes}.{kind.suffix}", kind.lanes // lanes
    if name not in builder.declarations:
        data = bytearray()
        for mask in range(1 << lanes):
            chosen = [lane for lane in range(lanes) if (mask >> lane) & 1]
            order = chosen + [lane for lane in reversed(range(lanes)) if lane not in chosen]
            for index in (lane * pieces + piece for lane in order for piece in range(pieces)):
                data += index.to_bytes(int(kind.element[1:]) // 8, "little")
        builder.declarations[name] = f"@{name} = private {constant_bytes(data)}, align 64"
    row = builder.value(POINTER, f"getelementptr {kind}, ptr @{name}, {bits}")
    return builder.value(kind, f"load {kind}, {row}")


def _lookup(builder: Builder, table: LlvmValue, indices: LlvmValue) -> LlvmValue:
    wrapped = builder.binary("and", indices, uniform(indices.type, table.type.lanes - 1))
    positions = builder.split(wrapped, 1) if indices.type.lanes > 1 else [wrapped]
    scalar = Type(table.type.element)
    return builder.concatenate(
        [builder.value(scalar, f"extractelement {table}, {position}") for position in positions]
    )


def _byte_sums(builder: Builder, value: LlvmValue) -> LlvmValue:
    for bits in (16, 32, 64):
        lanes = value.type.lanes
        wider = Type(f"i{bits}", lanes // 2)
        even, odd = (
            builder.convert("zext", builder.shuffle([value], range(first, lanes, 2)), wider)
            for first in (0, 1)
        )
        value = builder.binary("add", even, odd)
    return value


def _dot_add(builder: Builder, node: Expr, total: LlvmValue, *factors: LlvmValue) -> LlvmValue:
    kind = Type("i32", factors[0].type.lanes)
    dtypes = (operand.dtype for operand in node.operands[1:])
    wide = (
        _cast(builder, x, dtype, node.dtype, kind) for x, dtype in zip(factors, dtypes, strict=True)
    )
    products, terms = builder.binary("mul", *wide), kind.lanes // node.lanes
    for term in range(terms):
        total = builder.binary(
            "add", total, builder.shuffle([products], range(term, kind.lanes, terms))
        )
    return total
