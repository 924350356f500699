"""The generic LLVM for each operation, good on every target."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.codegen.llvm.builder import Builder, Type, Value, type_of, uniform
from lanewise.ir.dtypes import DType
from lanewise.ir.expressions import Expr
from lanewise.ir.operations import LIBRARY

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


def generic(builder: Builder, node: Expr, operands: Sequence[Value]) -> Value:
    dtype, first, kind = node.operands[0].dtype, operands[0], type_of(node)
    if node.op in ("shift_left", "shift_right"):
        operands = [first, builder.binary("and", operands[1], uniform(kind, dtype.bits - 1))]
    column = 0 if dtype.is_float else 1 if dtype.kind == "int" else 2
    if node.op in _SPELLINGS and (spelling := _SPELLINGS[node.op][column]):
        if spelling.startswith("@"):
            return builder.intrinsic(spelling[1:], *operands)
        return builder.binary(spelling, *operands)
    if node.op in LIBRARY:
        return _library_call(builder, node.op, operands)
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
        case "byte_sums":
            return _byte_sums(builder, first)
    raise NotImplementedError(f"{node.op} on {dtype} should have been expanded by a pass")


def _cast(builder: Builder, value: Value, source: DType, result: DType, kind: Type) -> Value:
    convert = builder.convert
    if source.is_half:
        return convert("fpext", convert("bitcast", value, kind.of("half")), kind)
    if result.is_half:
        return convert("bitcast", convert("fptrunc", value, kind.of("half")), kind)
    if result is DType.bool:
        test = "fcmp une" if source.is_float else "icmp ne"
        return builder.binary(test, value, Value(value.type, "zeroinitializer"))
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


def _library_call(builder: Builder, name: str, operands: Sequence[Value]) -> Value:
    element, lanes = operands[0].type
    each = zip(
        *(builder.split(value, 1) if lanes > 1 else [value] for value in operands), strict=True
    )
    name += "f" * (element == "float")
    return builder.concatenate([builder.call(Type(element), name, *lane) for lane in each])


def _lookup(builder: Builder, table: Value, indices: Value) -> Value:
    wrapped = builder.binary("and", indices, uniform(indices.type, table.type.lanes - 1))
    each = builder.split(wrapped, 1) if indices.type.lanes > 1 else [wrapped]
    scalar = Type(table.type.element)
    return builder.concatenate(
        [builder.value(scalar, f"extractelement {table}, {at}") for at in each]
    )


def _byte_sums(builder: Builder, value: Value) -> Value:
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
