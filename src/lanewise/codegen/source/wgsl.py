"""WGSL, with the 64-bit types that wgpu adds to it.

It has no type under 32 bits. Narrow values are held extended, and share words in memory.
A shader's compiler may assume that there is no NaN or infinity, and may reassociate. So floats are
compared by their bits, and each one that arithmetic gives is hidden behind an xor with `zero`, a
value that is known only at the launch.
"""

from __future__ import annotations

import math
from typing import Any, ClassVar

from lanewise.codegen.source.generator import Generator
from lanewise.ir import statements as s
from lanewise.ir.dtypes import DType
from lanewise.ir.expressions import Expr, Var
from lanewise.ir.memory import Buffer
from lanewise.ir.operations import OPERATIONS

_FUNCTIONS = {"sqrt": "sqrt", "multiply_add": "fma"}
# The compiler would work out a constant expression itself, and refuses most that are 64-bit.
_PRELUDE = """\
var<private> zero: u32;
fn of_i64(x: i64) -> i64 { return x; }
fn of_u64(x: u64) -> u64 { return x; }
"""
# Formats of a float's width, its magnitude's mask, and the bits of infinity. `hide` and `twin` are
# two identities that the compiler cannot see through. `size` is the magnitude's bits, `rank` is an
# integer that sorts as the float does, and `ordered` says that neither operand is a NaN.
_FLOAT_HELPERS = """\
fn hide_f{0}(x: f{0}) -> f{0} {{ return bitcast<f{0}>(bitcast<u{0}>(x) ^ u{0}(zero)); }}
fn twin_f{0}(x: f{0}) -> f{0} {{ return bitcast<f{0}>(bitcast<u{0}>(x) | u{0}(zero)); }}
fn size_f{0}(x: f{0}) -> i{0} {{ return bitcast<i{0}>(x) & {1}; }}
fn rank_f{0}(x: f{0}) -> i{0} {{
  return select(size_f{0}(x), -size_f{0}(x), bitcast<i{0}>(x) < 0);
}}
fn ordered_f{0}(x: f{0}, y: f{0}) -> bool {{ return max(size_f{0}(x), size_f{0}(y)) <= {2}; }}
"""
_SUFFIXES = {"i32": "i", "u32": "u", "i64": "li", "u64": "lu", "f32": "f", "f64": "lf"}


class Wgsl(Generator):
    """A kernel's bindings are its buffers, then a record: 0, the number of blocks, its scalars."""

    prelude = _PRELUDE + _FLOAT_HELPERS.format(32, "0x7fffffff", "0x7f800000")
    types: ClassVar = {
        **{dtype: f"{dtype[0]}{max(dtype.bits, 32)}" for dtype in DType},
        DType.bool: "bool",
    }
    intrinsics: ClassVar = {
        "block_index": "i64(block) ^ i64(zero)",
        "thread_index": "i64(thread) ^ i64(zero)",
        "barrier": "workgroupBarrier(); storageBarrier();",
    }

    def preamble(self) -> str:
        if not any("f64" in line for line in self.lines):
            return self.prelude
        doubles = _FLOAT_HELPERS.format(64, "0x7fffffffffffffffli", "0x7ff0000000000000li")
        return self.prelude + doubles

    def name(self, named: Var | Buffer) -> str:
        """A buffer that is declared outside its kernel gets the kernel's name as a prefix."""
        prefix = f"{self.kernel.function.name}_" if named in self.globals else ""
        return prefix + super().name(named)

    def function(self, function: s.Function) -> None:
        buffers = [name for name in function.parameters if isinstance(name, Buffer)]
        scalars = [name for name in function.parameters if isinstance(name, Var)]
        self.globals, record = {*buffers, *self.kernel.shared}, f"{function.name}_record"
        for binding, buffer in enumerate(buffers):
            declared = f"{self.name(buffer)}: array<{self.word_type(buffer)}>;"
            self.line(f"@group(0) @binding({binding}) var<storage, read_write> {declared}")
        for buffer, (_, elements) in self.kernel.shared.items():
            words = -(-elements * min(buffer.dtype.bytes, 4) // 4)
            self.line(
                f"var<workgroup> {self.name(buffer)}: array<{self.word_type(buffer)}, {words}>;"
            )
        fields = "".join(
            f", @align(8) {self.name(var)}: {self.stored_type(var.dtype)}" for var in scalars
        )
        self.line(f"struct {record}_type {{ zero: u32, blocks: u32{fields} }}")
        self.line(f"@group(0) @binding({len(buffers)}) var<uniform> {record}: {record}_type;")
        self.line(f"@compute @workgroup_size({self.kernel.threads})")
        self.line(f"fn {function.name}(")
        self.line("  @builtin(workgroup_id) group: vec3u, @builtin(num_workgroups) groups: vec3u,")
        self.line("  @builtin(local_invocation_index) thread: u32,\n) {")
        self.line(f"  zero = {record}.zero;")
        self.line("  let block = group.y * groups.x + group.x;")
        self.line(f"  if (block >= {record}.blocks) {{ return; }}")
        for buffer in buffers:  # One that is never used would be left out of the layout.
            self.line(f"  _ = arrayLength(&{self.name(buffer)});")
        for var in scalars:
            value = self.from_stored(f"{record}.{self.name(var)}", var.dtype)
            self.line(f"  {self.declaration(var, value)};")
        self.body(function.body)
        self.line("}\n")

    def is_packed(self, buffer: Buffer) -> bool:
        """Whether several of its elements share each 32-bit word."""
        return buffer.dtype.bits < 32 and buffer in self.globals

    def word_type(self, buffer: Buffer) -> str:
        return "atomic<u32>" if self.is_packed(buffer) else self.type(buffer.dtype)

    def declaration(self, var: Var, value: str) -> str:
        return f"{'let' if var.pure else 'var'} {self.name(var)}: {self.type(var.dtype)} = {value}"

    def array(self, buffer: Buffer, size: int) -> str:
        return f"var {self.name(buffer)}: array<{self.type(buffer.dtype)}, {size}>;"

    def counted_loop(self, var: Var, begin: str, end: str, step: str, body: s.Block) -> None:
        name = self.name(var)
        self.nest(f"for (var {name} = {begin}; {name} < {end}; {name} += {step})", body)

    def place(self, buffer: Buffer, index: Expr) -> tuple[str, str]:
        """An element and no shift, or for a packed one its word's address and its bit offset."""
        element, bits = f"u32({self.expression(index)})", buffer.dtype.bits
        if not self.is_packed(buffer):
            return f"{self.name(buffer)}[{element}]", ""
        return (
            f"&{self.name(buffer)}[{element} / {32 // bits}u]",
            f"({element} % {32 // bits}u * {bits}u)",
        )

    def load(self, node: Expr) -> str:
        place, shift = self.place(node.detail, node.operands[0])
        if not shift:
            return place
        return self.from_stored(
            f"{self.stored_type(node.dtype)}(atomicLoad({place}) >> {shift})", node.dtype
        )

    def store(self, buffer: Buffer, index: Expr, value: Expr) -> None:
        (place, shift), text = self.place(buffer, index), self.expression(value)
        if not shift:
            self.line(f"{place} = {text};")
            return
        # Other threads may be storing the word's other elements, whose bits this leaves alone.
        bits = f"u32({text})" if value.dtype.kind != "int" else f"bitcast<u32>({text})"
        change = f"((atomicLoad({place}) >> {shift}) ^ {bits}) & {(1 << buffer.dtype.bits) - 1}u"
        self.line(f"atomicXor({place}, ({change}) << {shift});")

    def from_stored(self, text: str, dtype: DType) -> str:
        return f"({text} & 255u) != 0u" if dtype is DType.bool else self.wrapped(text, dtype)

    def wrapped(self, text: str, dtype: DType) -> str:
        """Brings a 32-bit value into a narrower type's range."""
        if dtype.bits >= 32 or dtype is DType.bool:
            return text
        return f"extractBits({text}, 0u, {dtype.bits}u)"

    def literal(self, value: Any, dtype: DType) -> str:
        if dtype is DType.bool:
            return str(bool(value)).lower()
        kind = self.type(dtype)
        if dtype.is_half:
            return self.literal(value.view("u2"), DType.uint16)
        if dtype.is_float and not 2.0 ** (1 - dtype.exponent_bias) <= abs(float(value)) < math.inf:
            bits = self.literal(value.view(dtype.unsigned.numpy), dtype.unsigned)
            return f"bitcast<{kind}>({bits} ^ u{dtype.bits}(zero))"
        if dtype.is_integer and value == dtype.lowest < 0:  # Its magnitude would not fit.
            return f"({self.literal(value + 1, dtype)} - 1)"
        text = f"{float(value) if dtype.is_float else value}{_SUFFIXES[kind]}"
        if dtype.bits == 64 and dtype.is_integer:
            return f"of_{kind}({text})"
        return f"({text})" if value < 0 else text

    def choice(self, condition: str, if_true: str, if_false: str) -> str:
        return f"select({if_false}, {if_true}, {condition})"

    def view(self, text: str, source: DType, result: DType) -> str:
        kind = self.type(result)
        same = self.type(source) == kind
        return text if same else self.wrapped(f"bitcast<{kind}>({text})", result)

    def conversion(self, text: str, source: DType, result: DType) -> str:
        kind = self.type(result)
        if result is DType.bool:
            return f"size_f{source.bits}({text}) != 0" if source.is_float else f"{text} != 0"
        if source is DType.bool:
            return f"select({kind}(0), {kind}(1), {text})"
        if source.is_integer and result.is_integer:  # Its own sign says how it is extended.
            resized = f"{self.type(source)[0]}{kind[1:]}({text})"
            # Mesa 22 gets a comparison wrong if it can see that one side was widened.
            hidden = f" ^ {kind}(zero)" if source.bits < result.bits == 64 else ""
            return self.wrapped(f"bitcast<{kind}>({resized}){hidden}", result)
        converted = f"{kind}({text})"
        return f"hide_{kind}({converted})" if result.is_float else self.wrapped(converted, result)

    def operation(self, name: str, dtype: DType, operands: list[str]) -> str:
        symbol = "/" if name == "quotient" else OPERATIONS[name].symbol
        if dtype.is_float:
            return self.on_floats(name, symbol, self.type(dtype), operands)
        if dtype is DType.bool:
            as_integers = [f"u32({operand})" for operand in operands]
            if OPERATIONS[name].compares or name == "xor":
                return f" {'!=' if name == 'xor' else symbol} ".join(as_integers)
            return f"!{operands[0]}" if name == "not" else f" {symbol} ".join(operands)
        first, kind = operands[0], self.type(dtype)
        match name:
            case "minimum" | "maximum":
                return f"{name[:3]}({', '.join(operands)})"
            case "negate":
                text = f"{kind}(0) - {first}"
            case "abs":
                text = self.choice(f"{first} < 0", f"{kind}(0) - {first}", first)
            case "not":
                text = f"~{first}"
            case "popcount":
                bits = self.view(first, dtype, dtype.unsigned)
                high = f" + countOneBits(u32({bits} >> 32u))" if dtype.bits == 64 else ""
                text = f"{kind}(countOneBits(u32({bits})){high})"
            case "shift_left" | "shift_right":
                text = f"{first} {symbol} u32({operands[1]} & {dtype.bits - 1})"
            case _:
                text = f" {symbol} ".join(operands)
        return text if OPERATIONS[name].compares else self.wrapped(text, dtype)

    def on_floats(self, name: str, symbol: str, kind: str, operands: list[str]) -> str:
        first, listed, word = operands[0], ", ".join(operands), f"u{kind[1:]}"
        match name:
            case "minimum" | "maximum":
                pair = operands if name == "minimum" else operands[::-1]
                return self.choice(self.on_floats("less", "<", kind, pair), *operands)
            case "not_equal":
                return f"!({self.on_floats('equal', '==', kind, operands)})"
            case "equal" | "less" | "less_equal":
                ranks = f" {symbol} ".join(f"rank_{kind}({operand})" for operand in operands)
                return f"ordered_{kind}({listed}) & ({ranks})"
            case "abs":
                return f"bitcast<{kind}>(size_{kind}({first}))"
            case "negate":
                sign = f"({word}(1) << {int(kind[1:]) - 1}u)"
                return f"bitcast<{kind}>(bitcast<{word}>({first}) ^ {sign})"
            case "subtract" | "divide":
                # The compiler would make x - x zero. Hiding again would only undo the first xor.
                operands = [first, f"twin_{kind}({operands[1]})"]
        text = (
            f"{_FUNCTIONS[name]}({listed})" if name in _FUNCTIONS else f" {symbol} ".join(operands)
        )
        return f"hide_{kind}({text})"
