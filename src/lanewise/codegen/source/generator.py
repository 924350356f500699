"""Turns a scalar kernel, in which each expression is one operation, into a dialect of C."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any, ClassVar

from lanewise.ir import statements as s
from lanewise.ir.dtypes import DType
from lanewise.ir.expressions import Expr, Var
from lanewise.ir.memory import Buffer
from lanewise.ir.nodes import constant_lanes
from lanewise.ir.notation import identifier
from lanewise.ir.operations import OPERATIONS
from lanewise.passes.outline_grids import GridKernel

_FUNCTIONS = {
    **{name: name for name in ("sqrt", "floor", "ceil", "trunc", "rint")},
    "abs": "fabs",
    "multiply_add": "fma",
}
_WRAPPING = ("add", "subtract", "multiply", "negate", "shift_left")


class Generator:
    """A dialect fills in the tables, and overrides what its language says differently."""

    prelude: ClassVar[str]
    types: ClassVar[dict[str, str]]  # By dtype. The 16-bit floats are only moved, as uint16.
    intrinsics: ClassVar[dict[str, str]]  # Formats, by the name of a call or an operation.
    head: ClassVar[str]  # A format of a kernel's name, threads and parameters.
    global_space: ClassVar[str] = ""
    single_suffix: ClassVar[str] = "f"  # On the names of float32's functions.

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.names: dict[Var | Buffer, str] = {}
        self.depth = 0

    def text(self, kernels: Iterable[GridKernel]) -> str:
        for kernel in kernels:
            self.names, self.kernel = {}, kernel
            self.function(kernel.function)
        return "\n".join([self.preamble(), *self.lines])

    def preamble(self) -> str:
        """What comes before the lines, once they are known."""
        return self.prelude

    def name(self, named: Var | Buffer) -> str:
        """A unique name. Its number keeps it apart from the others, and from keywords."""
        return self.names.setdefault(named, f"{identifier(named.name).lower()}_{len(self.names)}")

    def type(self, dtype: DType) -> str:
        return self.types[DType.uint16 if dtype.is_half else dtype]

    def stored_type(self, dtype: DType) -> str:
        """The type of an element in memory, where a bool is a byte."""
        return self.type(DType.uint8 if dtype is DType.bool else dtype)

    def line(self, text: str) -> None:
        self.lines.append("  " * self.depth + text)

    def nest(self, head: str, block: s.Block) -> None:
        self.line(f"{head} {{".lstrip())
        self.body(block)
        self.line("}")

    def body(self, block: s.Block) -> None:
        self.depth += 1
        for statement in block:
            self.statement(statement)
        self.depth -= 1

    def function(self, function: s.Function) -> None:
        parameters = ", ".join(map(self.parameter, function.parameters))
        self.line(self.head.format(function.name, self.kernel.threads, parameters) + " {")
        for buffer in self.kernel.shared:
            self.line("  " + self.shared(buffer))
        self.body(function.body)
        self.line("}\n")

    def parameter(self, named: Var | Buffer) -> str:
        if isinstance(named, Var):
            return f"const {self.stored_type(named.dtype)} {self.name(named)}"
        return f"{self.global_space}{self.stored_type(named.dtype)} *{self.name(named)}"

    def shared(self, buffer: Buffer) -> str:
        """The declaration of a buffer in the block's shared memory."""
        raise NotImplementedError

    def declaration(self, var: Var, value: str) -> str:
        qualifier = "const " if var.pure else ""
        return f"{qualifier}{self.type(var.dtype)} {self.name(var)} = {value}"

    def array(self, buffer: Buffer, size: int) -> str:
        return f"{self.stored_type(buffer.dtype)} {self.name(buffer)}[{size}];"

    def statement(self, statement: s.Statement) -> None:
        text = self.expression
        match statement:
            case s.Let(var, value) if var.lanes > 1:
                self.line(f"const {self.wide_type(var)} {self.name(var)} = {text(value)};")
            case s.Let(var, value):
                self.line(f"{self.declaration(var, text(value))};")
            case s.Assign(var, value):
                self.line(f"{self.name(var)} = {text(value)};")
            case s.Store(buffer, index, value):
                self.store(buffer, index, value)
            case s.Allocate(buffer, size) if buffer not in self.kernel.shared:
                self.line(self.array(buffer, size.detail))
            case s.Allocate():
                pass
            case s.For(var, begin, end, step, body):
                self.counted_loop(var, text(begin), text(end), text(step), body)
            case s.While(condition, body):
                self.nest(f"while ({text(condition)})", body)
            case s.If(condition, then, otherwise):
                self.nest(f"if ({text(condition)})", then)
                if otherwise:
                    self.nest("else", otherwise)
            case s.Call(_, "barrier"):
                self.line(self.intrinsics["barrier"])
            case s.Call(result, str(callee), arguments):
                value_text = self.intrinsics[callee].format(*map(text, arguments))
                self.line(f"{self.declaration(result, value_text)};")
            case _:
                raise NotImplementedError(f"{type(statement).__name__} should have been lowered")

    def counted_loop(self, var: Var, begin: str, end: str, step: str, body: s.Block) -> None:
        name = self.name(var)
        self.nest(
            f"for ({self.type(var.dtype)} {name} = {begin}; {name} < {end}; {name} += {step})", body
        )

    def wide_type(self, node: Expr) -> str:
        """The type of a vector that one load or store moves."""
        raise NotImplementedError

    def wide_value(self, node: Expr, lanes: list[str]) -> str:
        """A vector of that type, made of these lanes."""
        raise NotImplementedError

    def element(self, buffer: Buffer, index: Expr, value: Expr) -> str:
        place = f"{self.name(buffer)}[{self.expression(index)}]"
        if value.lanes == 1:
            return place
        return f"*({self.global_space}{self.wide_type(value)} *)&{place}"

    def store(self, buffer: Buffer, index: Expr, value: Expr) -> None:
        self.line(f"{self.element(buffer, index, value)} = {self.expression(value)};")

    def load(self, node: Expr) -> str:
        place = self.element(node.detail, node.operands[0], node)
        return f"{place} != 0" if node.dtype is DType.bool else place

    def expression(self, node: Expr) -> str:
        if isinstance(node, Var):
            return self.name(node)
        if node.op in ("constant", "vector"):
            lanes = [self.literal(value, node.dtype) for value in constant_lanes(node)]
            return lanes[0] if node.lanes == 1 else self.wide_value(node, lanes)
        if node.op == "load":
            return self.load(node)
        if node.op == "address":
            return self.cast(self.name(node.detail), DType.int64)
        operands = list(map(self.expression, node.operands))
        match node.op:
            case "splat":
                return self.wide_value(node, operands * node.lanes)
            case "shuffle" if node.lanes > 1:
                return self.wide_value(node, [operands[pick] for pick in node.detail])
            case "shuffle":
                return self.intrinsics["lane"].format(operands[0], node.detail[0])
            case "view":
                return self.view(operands[0], node.operands[0].dtype, node.dtype)
            case "cast":
                return self.conversion(operands[0], node.operands[0].dtype, node.dtype)
            case "where":
                return self.choice(*operands)
        return self.operation(node.op, node.operands[0].dtype, operands)

    def literal(self, value: Any, dtype: DType) -> str:
        if dtype is DType.bool:
            return str(bool(value)).lower()
        if dtype.is_half or (dtype.is_float and not math.isfinite(value)):
            bits = self.literal(value.view(dtype.unsigned.numpy), dtype.unsigned)
            return self.view(bits, dtype.unsigned, dtype)
        if dtype.is_float:
            text = f"{float(value)!r}" if dtype is DType.float64 else f"{value!s}f"
        elif value == dtype.lowest < 0:  # Its magnitude does not fit the type.
            text = f"{self.literal(value + 1, dtype)} - 1"
        else:
            text = f"{value}u" if dtype.kind == "uint" else f"{value}"
            if dtype.bits == 64:
                text += self.intrinsics["long"]
        return f"({text})" if "-" in text else text

    def cast(self, text: str, dtype: DType) -> str:
        return f"({self.type(dtype)})({text})" if " " in text else f"({self.type(dtype)}){text}"

    def choice(self, condition: str, if_true: str, if_false: str) -> str:
        return f"{condition} ? {if_true} : {if_false}"

    def view(self, text: str, source: DType, result: DType) -> str:
        if all(dtype.is_half or dtype.is_integer for dtype in (source, result)):
            return self.cast(text, result)
        return self.reinterpreted(text, source, result)

    def reinterpreted(self, text: str, source: DType, result: DType) -> str:
        return self.intrinsics["view"].format(text, self.type(source), self.type(result))

    def conversion(self, text: str, source: DType, result: DType) -> str:
        if source.is_half or result.is_half:
            return f"{'half_to_float' if source.is_half else 'float_to_half'}({text})"
        return f"{text} != 0" if result is DType.bool else self.cast(text, result)

    def operation(self, name: str, dtype: DType, operands: list[str]) -> str:
        first = operands[0]
        symbol = "/" if name == "quotient" else OPERATIONS[name].symbol
        if dtype.is_float and name in _FUNCTIONS:
            suffix = self.single_suffix if dtype is DType.float32 else ""
            return f"{_FUNCTIONS[name]}{suffix}({', '.join(operands)})"
        match name:
            case "minimum" | "maximum":
                comparison = "<" if name == "minimum" else ">"
                return self.choice(f"{first} {comparison} {operands[1]}", *operands)
            case "abs" if "abs" in self.intrinsics:
                return self.cast(self.intrinsics["abs"].format(first), dtype)
            case "abs" if dtype.kind == "int":
                return self.choice(f"{first} < 0", self.operation("negate", dtype, operands), first)
            case "abs":
                return first
            case "popcount":
                bits = self.cast(self.cast(first, dtype.unsigned), DType.uint64)
                return self.cast(self.intrinsics[name].format(bits), dtype)
            case "not" if dtype is DType.bool:
                return f"!{first}"
            case "shift_left" | "shift_right":
                operands = [first, f"({operands[1]} & {dtype.bits - 1})"]
        wraps = dtype.is_integer and name in _WRAPPING  # C leaves a signed overflow undefined.
        if wraps:
            unsigned = DType.uint64 if dtype.bits == 64 else DType.uint32
            operands = [self.cast(operand, unsigned) for operand in operands]
        text = f" {symbol} ".join(operands) if len(operands) > 1 else symbol + operands[0]
        return self.cast(text, dtype) if wraps else text
