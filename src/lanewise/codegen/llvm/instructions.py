"""The generic LLVM for each operation, good on every target."""

from __future__ import annotations

from collections.abc import Sequence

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

# For float, signed and unsigned operands. An @ marks an intrinsic.
_SPELLINGS = {
    "add": ("fadd", "add", "add"),
    "subtract": ("fsub", "sub", "sub"),
    "multiply": ("fmul", "mul", "mul"),
    "divide": ("fdiv", "", ""),
    "quotient": ("", "sdiv", "udiv"),
    "minimum": ("", "@smin", "@umin"),
    "maximum": ("", "@smax", "@umax"),
    "multiply_add": ("@fmuladd", "", ""),
    "abs": ("@fabs", "", ""),
    "sqrt": ("@sqrt", "", ""),
    "floor": ("@floor", "", ""),
    "ceil": ("@ceil", "", ""),
    "trunc": ("@trunc", "", ""),
    "rint": ("@roundeven", "", ""),
    "and": ("", "and", "and"),
    "or": ("", "or", "or"),
    "xor": ("", "xor", "xor"),
    "shift_left": ("", "shl", "shl"),
    "shift_right": ("", "ashr", "lshr"),
    "popcount": ("", "@ctpop", "@ctpop"),
    "equal": ("fcmp oeq", "icmp eq", "icmp eq"),
    "not_equal": ("fcmp une", "icmp ne", "icmp ne"),
    "less": ("fcmp olt", "icmp slt", "icmp ult"),
    "less_equal": ("fcmp ole", "icmp sle", "icmp ule"),
}


def generic(builder: Builder, node: Expr, operands: Sequence[LlvmValue]) -> LlvmValue:
    dtype, first, kind = node.operands[0].dtype, operands[0], type_of(node)
    if node.op in ("shift_left", "shift_right"):
        operands = [first, builder.binary("and", operands[1], uniform(kind, dtype.bits - 1))]
    column = 0 if dtype.is_float else 1 if dtype.kind == "int" else 2
    if node.op in _SPELLINGS and (spelling := _SPELLINGS[node.op][column]):
        if spelling.startswith("@"):
            return builder.intrinsic(spelling[1:], *operands)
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
    others, zero = (
        builder.binary("xor", mask, uniform(mask.type, 1)),
        LlvmValue(value.type, "zeroinitializer"),
    )
    rest = builder.intrinsic("experimental.vector.compress", value, others, zero)
    rest = builder.shuffle([rest], reversed(range(value.type.lanes)))
    return builder.intrinsic("experimental.vector.compress", value, mask, rest)


def partition_order(builder: Builder, bits: LlvmValue, lanes: int, kind: Type) -> LlvmValue:
    """From a table, the indices of the pieces that a partition by these mask bits takes."""
    name, pieces = f"partition.{lanes}.{kind.suffix}", kind.lanes // lanes
    if name not in builder.declarations:
        data = bytearray()
        for mask in range(1 << lanes):
            order = sorted(range(lanes), key=lambda lane: lane if mask >> lane & 1 else 99 - lane)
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
        even, odd = (
            builder.convert(
                "zext", builder.shuffle([value], range(at, lanes, 2)), Type(f"i{bits}", lanes // 2)
            )
            for at in (0, 1)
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
