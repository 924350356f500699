"""Reads the tables of a flatbuffer that is not trusted.

The generated bindings know each field's place, type and default, but their runtime checks nothing.
So each binding object gets a `CheckedTable` in place of the runtime's own.
"""

from __future__ import annotations

import struct
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
from flatbuffers.table import Table
from numpy.typing import NDArray

from lanewise.frontends.models.source import ModelError

_OFFSET = struct.Struct("<I")
_SIGNED_OFFSET = struct.Struct("<i")
_FIELD = struct.Struct("<H")
_VTABLE_HEADER = struct.Struct("<HH")
_TEXT_BYTES_PER_UNIT = 16
_LEAST_ALLOWANCE = 4096


def refuse(reason: str) -> NoReturn:
    raise ModelError(f"the LiteRT model is damaged or cut off: {reason}")


class Flatbuffer:
    """A file's bytes, and how much more work reading them may take.

    Many offsets may lead to one table, so a small file could describe an endless model. An honest
    file spends a byte or more on each thing that it lists.
    """

    def __init__(self, content: bytes) -> None:
        self.content = content
        self._allowance = len(content) + _LEAST_ALLOWANCE

    def spend(self, units: int) -> None:
        self._allowance -= units
        if self._allowance < 0:
            refuse("it lists more than a file of its size can hold")

    def require(self, start: int, length: int) -> None:
        if start < 0 or start + length > len(self.content):
            refuse(f"it refers to {length:,} bytes at {start:,}, but has {len(self.content):,}")

    def number(self, layout: struct.Struct, position: int) -> Any:
        self.require(position, layout.size)
        return layout.unpack_from(self.content, position)[0]

    def view(self, start: int, count: int, dtype: Any = np.uint8) -> NDArray[Any]:
        self.require(start, count * np.dtype(dtype).itemsize)
        return np.frombuffer(self.content, dtype, count, start)

    def root(self, binding: type) -> Any:
        return self._bound(binding, self.number(_OFFSET, 0))

    def checked(self, table: Any) -> Any:
        """What a binding's getter gave for a field that is a table, and may be absent."""
        return None if table is None else self._bound(type(table), table._tab.Pos)

    def member(self, binding: type, union: Any) -> Any:
        """What a getter gave for a union, as one of the union's types."""
        return None if union is None else self._bound(binding, union.Pos)

    def tables(self, getter: Callable[[int], Any], count: int) -> list[Any]:
        self.spend(count)
        return [self.checked(getter(position)) for position in range(count)]

    def array(self, vector: NDArray[Any] | int, dtype: Any = np.int32) -> NDArray[Any]:
        """What a getter gave for a vector that is about to be read. An absent one is 0."""
        if isinstance(vector, int):
            return np.empty(0, dtype)
        self.spend(vector.size)
        return vector

    def integers(self, vector: NDArray[Any] | int) -> tuple[int, ...]:
        return tuple(self.array(vector).tolist())

    def _bound(self, binding: type, position: int) -> Any:
        table = binding()
        table._tab = CheckedTable(self, position)
        return table


class CheckedTable(Table):
    """The methods that the bindings call, by the runtime's names."""

    def __init__(self, file: Flatbuffer, position: int) -> None:
        self._file, self.Bytes, self.Pos = file, file.content, position
        self._vtable = position - file.number(_SIGNED_OFFSET, position)
        file.require(self._vtable, _VTABLE_HEADER.size)
        self._vtable_size, table_size = _VTABLE_HEADER.unpack_from(file.content, self._vtable)
        if self._vtable_size < _VTABLE_HEADER.size or self._vtable_size % 2:
            refuse(f"there is no table at {position:,}")
        file.require(self._vtable, self._vtable_size)
        file.require(position, table_size)

    def Offset(self, slot: int) -> int:
        is_listed = slot < self._vtable_size
        return _FIELD.unpack_from(self.Bytes, self._vtable + slot)[0] if is_listed else 0

    def Get(self, flags: Any, position: int) -> Any:
        return self._file.number(flags.packer_type, position)

    def Indirect(self, position: int) -> int:
        target = position + self._file.number(_OFFSET, position)
        self._file.require(target, _OFFSET.size)
        return target

    def Vector(self, field: int) -> int:
        return self.Indirect(self.Pos + field) + _OFFSET.size

    def VectorLen(self, field: int) -> int:
        return self._file.number(_OFFSET, self.Indirect(self.Pos + field))

    def GetVectorAsNumpy(self, flags: Any, field: int) -> NDArray[Any]:
        return self._file.view(self.Vector(field), self.VectorLen(field), flags.packer_type.format)

    def String(self, position: int) -> bytes:
        header = self.Indirect(position)
        start = header + _OFFSET.size
        length = self._file.number(_OFFSET, header)
        self._file.require(start, length + 1)  # A zero byte follows the text.
        self._file.spend(length // _TEXT_BYTES_PER_UNIT)
        return self.Bytes[start : start + length]

    def Union(self, member: Any, field: int) -> None:
        member.Bytes, member.Pos = self.Bytes, self.Indirect(self.Pos + field)


def int32_field(table: Any, number: int) -> int:
    """By its number, for a field that the bindings lack. An absent one is 0."""
    inner: CheckedTable = table._tab
    offset = inner.Offset(_VTABLE_HEADER.size + _FIELD.size * number)
    return inner._file.number(_SIGNED_OFFSET, inner.Pos + offset) if offset else 0


def text(raw: bytes | None) -> str:
    return (raw or b"").decode(errors="backslashreplace")


def names_by_code(enumeration: type) -> dict[int, str]:
    return {code: name for name, code in vars(enumeration).items() if not name.startswith("_")}
