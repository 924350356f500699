"""Writes the text of one LLVM function. Text is far quicker to make than llvmlite's objects."""

from __future__ import annotations

import itertools
import struct
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from lanewise.codegen.targets import Target
from lanewise.ir.dtypes import DType
from lanewise.ir.expressions import Expr
from lanewise.ir.nodes import constant_lanes


class Type(NamedTuple):
    element: str
    lanes: int = 1

    def __str__(self) -> str:
        return self.element if self.lanes == 1 else f"<{self.lanes} x {self.element}>"

    @property
    def suffix(self) -> str:
        """How an intrinsic's name spells this type."""
        short = {"float": "f32", "double": "f64", "ptr": "p0"}.get(self.element, self.element)
        return short if self.lanes == 1 else f"v{self.lanes}{short}"

    def of(self, element: str) -> Type:
        return Type(element, self.lanes)


class LlvmValue(NamedTuple):
    type: Type
    name: str

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


WORD, POINTER, VOID = Type("i64"), Type("ptr"), Type("void")


def element_of(dtype: DType) -> str:
    """The 16-bit floats are only moved, so they travel as integers."""
    return {"float32": "float", "float64": "double", "bool": "i1"}.get(dtype, f"i{dtype.bits}")


def type_of(node: Expr) -> Type:
    return Type(element_of(node.dtype), node.lanes)


def uniform(kind: Type, text: object) -> LlvmValue:
    """A constant with this value in every lane."""
    return LlvmValue(kind, str(text) if kind.lanes == 1 else f"splat ({kind.element} {text})")


def literal(node: Expr) -> LlvmValue:
    kind, lanes = type_of(node), constant_lanes(node)
    if node.op == "constant":
        lanes = lanes[:1]
    bits = lanes.view(f"i{node.dtype.bytes}").tolist()
    if kind.element == "float":  # LLVM spells every float as the bits of a double.
        texts = [f"0x{_double_bits(word):016X}" for word in bits]
    elif kind.element == "double":
        texts = [f"0x{word % (1 << 64):016X}" for word in bits]
    else:
        texts = list(map(str, bits))
    if len(texts) == 1:
        return uniform(kind, texts[0])
    return LlvmValue(kind, f"<{', '.join(f'{kind.element} {text}' for text in texts)}>")


def constant_bytes(data: bytes | bytearray) -> str:
    escaped = "".join(f"\\{byte:02X}" for byte in data)
    return f'constant [{len(data)} x i8] c"{escaped}"'


def _double_bits(single: int) -> int:
    if single >> 23 & 0xFF == 0xFF:  # Converting would quieten a signalling NaN.
        return (single < 0) << 63 | 0x7FF << 52 | (single & 0x7FFFFF) << 29
    (value,) = struct.unpack("f", struct.pack("i", single))
    return int.from_bytes(struct.pack(">d", value))


class Builder:
    """Collects a function's instructions. `declarations` are shared with the whole module."""

    stack_space = ""  # The stack's address space, if it is not the default one.

    def __init__(self, target: Target, declarations: dict[str, str]) -> None:
        self.target, self.declarations = target, declarations
        self.slots: list[str] = []
        self.lines: list[str] = []
        self.numbers = itertools.count()

    def fresh(self, stem: str) -> str:
        return f"{stem}.{next(self.numbers)}"

    def line(self, text: str) -> None:
        self.lines.append(f"  {text}")

    def label(self, name: str) -> None:
        self.lines.append(f"{name}:")

    def value(self, kind: Type, text: str) -> LlvmValue:
        name = self.fresh("%v")
        self.lines.append(f"  {name} = {text}")
        return LlvmValue(kind, name)

    def slot(self, kind: object, alignment: int = 64) -> LlvmValue:
        """Stack memory. It goes at the top of the function, where LLVM can make it registers."""
        name = self.fresh("%slot")
        space = f", {self.stack_space}" if self.stack_space else ""
        self.slots.append(f"  {name} = alloca {kind}, align {alignment}{space}")
        return LlvmValue(Type(f"ptr {self.stack_space}") if space else POINTER, name)

    def binary(self, instruction: str, left: LlvmValue, right: LlvmValue) -> LlvmValue:
        kind = left.type.of("i1") if "cmp" in instruction else left.type
        return self.value(kind, f"{instruction} {left}, {right.name}")

    def convert(self, instruction: str, value: LlvmValue, kind: Type) -> LlvmValue:
        return value if value.type == kind else self.value(kind, f"{instruction} {value} to {kind}")

    def select(self, condition: LlvmValue, if_true: LlvmValue, if_false: LlvmValue) -> LlvmValue:
        return self.value(if_true.type, f"select {condition}, {if_true}, {if_false}")

    def call(self, kind: Type, name: str, *arguments: LlvmValue) -> LlvmValue:
        types = ", ".join(str(argument.type) for argument in arguments)
        self.declarations[name] = f"declare {kind} @{name}({types})"
        text = f"call {kind} @{name}({', '.join(map(str, arguments))})"
        if kind is VOID:
            self.line(text)
            return uniform(WORD, 0)
        return self.value(kind, text)

    def intrinsic(self, name: str, *arguments: LlvmValue) -> LlvmValue:
        """Calls an LLVM intrinsic that is overloaded on its first argument, and gives that type."""
        kind = arguments[0].type
        return self.call(kind, f"llvm.{name}.{kind.suffix}", *arguments)

    def shuffle(self, sources: Sequence[LlvmValue], picks: Iterable[int]) -> LlvmValue:
        """The IR's shuffle, of any sources. LLVM's takes exactly two vectors, of one type."""
        picks, element = list(picks), sources[0].type.element
        if len(sources) > 2:
            middle = len(sources) // 2
            sources = [self.concatenate(sources[:middle]), self.concatenate(sources[middle:])]
        first = sources[0].type.lanes
        if len(picks) == 1:
            source, lane = (
                (sources[0], picks[0]) if picks[0] < first else (sources[1], picks[0] - first)
            )
            return self.value(Type(element), f"extractelement {source}, i32 {lane}")
        width = max(2, *(source.type.lanes for source in sources))
        padded = [self._pad(source, width) for source in sources]
        second = padded[1] if len(padded) > 1 else LlvmValue(padded[0].type, "poison")
        order = [pick if pick < first else pick - first + width for pick in picks]
        return self._shufflevector(padded[0], second, order)

    def concatenate(self, parts: Sequence[LlvmValue]) -> LlvmValue:
        if len(parts) == 1:
            return parts[0]
        return self.shuffle(parts, range(sum(part.type.lanes for part in parts)))

    def split(self, value: LlvmValue, lanes: int) -> list[LlvmValue]:
        return [
            self.shuffle([value], range(start, start + lanes))
            for start in range(0, value.type.lanes, lanes)
        ]

    def _pad(self, value: LlvmValue, width: int) -> LlvmValue:
        element, lanes = value.type
        if lanes == width:
            return value
        if lanes == 1:
            kind = Type(element, width)
            return self.value(kind, f"insertelement {kind} poison, {value}, i32 0")
        picks = [*range(lanes), *["poison"] * (width - lanes)]
        return self._shufflevector(value, LlvmValue(value.type, "poison"), picks)

    def _shufflevector(
        self, first: LlvmValue, second: LlvmValue, picks: Sequence[object]
    ) -> LlvmValue:
        mask = f"<{len(picks)} x i32> <{', '.join(f'i32 {pick}' for pick in picks)}>"
        kind = Type(first.type.element, len(picks))
        return self.value(kind, f"shufflevector {first}, {second}, {mask}")
