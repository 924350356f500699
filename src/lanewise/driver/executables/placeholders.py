"""Puts a large constant into an object file without passing its bytes through LLVM.

The LLVM text holds a placeholder, which starts with a mark by which it is found. In ELF the
placeholder is a section that holds only the mark, and the section's header is then pointed at bytes
that are appended. That spares LLVM from writing as many zeros, as it must in any other format.
"""

from __future__ import annotations

import hashlib
import struct
from collections.abc import Sequence
from typing import NamedTuple

from lanewise.codegen.llvm import machine
from lanewise.codegen.llvm.builder import constant_bytes
from lanewise.codegen.targets import Target
from lanewise.runtime.host_function import ALIGNMENT

_MARK = hashlib.sha256(b"lanewise leaves room here").digest()
# From an ELF file's header: where the sections' headers start, the size of one, and their number.
_SECTION_TABLE = struct.Struct("<40xQ10xHH")
_EXTENT, _EXTENT_START = struct.Struct("<QQ"), 24  # A section's offset and size, in its header.


class FilledObject(NamedTuple):
    code: bytes
    start: int  # Where the constant starts in it.


class Placeholder:
    def __init__(self, parts: Sequence[bytes | memoryview], target: Target) -> None:
        """The constant is these bytes, end to end."""
        self._parts, self._nbytes = parts, sum(map(len, parts))
        self._is_elf = "apple" not in machine.triple_of(target)

    @property
    def definition(self) -> str:
        """The placeholder as LLVM text, whose length does not grow with the constant's."""
        if self._is_elf:
            return f'{constant_bytes(_MARK)}, section ".rodata.lanewise", align {ALIGNMENT}'
        mark = constant_bytes(_MARK).removeprefix("constant ")
        rest = f"[{max(self._nbytes - len(_MARK), 0)} x i8]"
        kind = f"<{{ [{len(_MARK)} x i8], {rest} }}>"
        return f"constant {kind} <{{ {mark}, {rest} zeroinitializer }}>, align {ALIGNMENT}"

    def fill(self, code: bytes) -> FilledObject:
        """The object file with the constant in place of the placeholder."""
        start = code.index(_MARK)
        if not self._is_elf:
            after = code[start + self._nbytes :]
            return FilledObject(b"".join([code[:start], *self._parts, after]), start)
        head = bytearray(code + bytes(-len(code) % ALIGNMENT))
        table, entry_bytes, count = _SECTION_TABLE.unpack_from(code)
        places = (table + number * entry_bytes + _EXTENT_START for number in range(count))
        (place,) = (
            place for place in places if _EXTENT.unpack_from(code, place) == (start, len(_MARK))
        )
        # The mark follows the constant too, so that the section is never empty.
        _EXTENT.pack_into(head, place, len(head), self._nbytes + len(_MARK))
        return FilledObject(b"".join([head, *self._parts, _MARK]), len(head))
