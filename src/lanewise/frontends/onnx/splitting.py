"""Cuts a file into its large initializers and the rest, so that each can be parsed on its own.

Protobuf copies all that it parses, and a tensor's bytes are copied again when they are read. Parsed
whole, a model would need twice its size in memory.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

_GRAPH, _INITIALIZER = 7, 5  # The numbers of these fields in a model and in a graph.
_VARINT, _DELIMITED = 0, 2  # The only wire types that those two messages have.
_LARGE_BYTES = 1 << 16
_MOST_FIELDS = 200_000  # Protobuf is far quicker at a file with more.


class _Field(NamedTuple):
    message_number: int  # 0 for a field that is a plain integer.
    start: int
    content: int  # Where its value starts, after its key and its length.
    end: int


class _IrregularError(Exception):
    """Protobuf is left to judge such a file."""


def split_file(file: BinaryIO, size: int) -> tuple[bytes, list[range]]:
    """The model without those initializers, and where in the file each of them is."""
    rest: list[bytes] = []
    tensors: list[range] = []
    try:
        for field in _fields(file, 0, size):
            if field.message_number != _GRAPH:
                rest.append(read_range(file, range(field.start, field.end)))
                continue
            # Protobuf merges repeats of a message, so each gap becomes a graph of its own.
            start = field.content
            for initializer in list(_large_initializers(file, field)):
                rest += _as_graph(read_range(file, range(start, initializer.start)))
                tensors.append(range(initializer.content, initializer.end))
                start = initializer.end
            rest += _as_graph(read_range(file, range(start, field.end)))
    except _IrregularError:
        return read_range(file, range(size)), []
    return b"".join(rest), tensors


def _as_graph(fields: bytes) -> list[bytes]:
    """The key, the length and the content of a model's `graph` field."""
    return [_encoded(_GRAPH << 3 | _DELIMITED), _encoded(len(fields)), fields]


def read_range(file: BinaryIO, place: range) -> bytes:
    file.seek(place.start)
    return file.read(len(place))


def _large_initializers(file: BinaryIO, graph: _Field) -> Iterator[_Field]:
    for field in _fields(file, graph.content, graph.end):
        if field.message_number == _INITIALIZER and field.end - field.content >= _LARGE_BYTES:
            yield field


def _fields(file: BinaryIO, start: int, end: int) -> Iterator[_Field]:
    for _ in range(_MOST_FIELDS):
        if start == end:
            return
        file.seek(start)
        number, wire_type = divmod(_varint(file), 8)
        value = _varint(file)  # The length, if the field is delimited.
        content = file.tell()
        is_message = wire_type == _DELIMITED
        stop = content + value if is_message else content
        if wire_type not in (_VARINT, _DELIMITED) or stop > end:
            break
        yield _Field(number if is_message else 0, start, content, stop)
        start = stop
    raise _IrregularError


def _varint(file: BinaryIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        byte = file.read(1)
        if not byte:
            break
        value |= (byte[0] & 127) << shift
        if byte[0] < 128:
            return value
    raise _IrregularError


def _encoded(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + _encoded(value >> 7)
