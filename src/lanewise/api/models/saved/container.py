"""The outside of a saved model: a head, a manifest, object code, and weights that can be mapped."""

from __future__ import annotations

import hashlib
import json
import mmap
import os
import struct
from io import BufferedReader
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from lanewise.frontends.models.source import ModelError
from lanewise.runtime.workspaces import aligned_bytes

MAGIC = b"\x89lanewise model\n"
VERSION = 1

Bytes: TypeAlias = NDArray[np.uint8]
Json: TypeAlias = Any

_PAGE, _ALIGNMENT = 4096, 64
_HEAD = struct.Struct("<16s32sIQQQ")
_CHECKED_FROM = 48  # The digest covers all that follows it.


class _Head(NamedTuple):
    magic: bytes
    digest: bytes
    version: int
    manifest_bytes: int
    code_bytes: int
    weight_bytes: int

    @property
    def code_start(self) -> int:
        return _HEAD.size + self.manifest_bytes

    @property
    def weights_start(self) -> int:
        return _rounded_up(self.code_start + self.code_bytes, _PAGE)


class FileSection:
    """Pieces of bytes, one after another. Equal pieces are stored once, since plans share most."""

    def __init__(self, alignment: int) -> None:
        self.pieces: dict[int, Bytes] = {}  # By their offsets.
        self.nbytes, self._alignment = 0, alignment
        self._offsets: dict[bytes, int] = {}  # By the SHA-256 of the piece.

    def add(self, piece: Bytes) -> int:
        """Gives the piece's offset. Its memory must stay alive until the file is written."""
        digest = hashlib.sha256(piece.data).digest()
        if digest not in self._offsets:
            self._offsets[digest] = self.nbytes
            self.pieces[self.nbytes] = piece
            self.nbytes = _rounded_up(self.nbytes + len(piece), self._alignment)
        return self._offsets[digest]


class FileWriter:
    def __init__(self) -> None:
        self.weights, self._code = FileSection(_ALIGNMENT), FileSection(1)

    def add_code(self, code: bytes) -> list[int]:
        """Gives its offset and its length."""
        return [self._code.add(np.frombuffer(code, np.uint8)), len(code)]

    def write(self, path: Path, manifest: Json) -> None:
        """The path has its old content or the whole new one, even if this process is killed."""
        temporary = path.with_name(f".lanewise-{os.urandom(8).hex()}.tmp")
        try:
            self._write_in_place(temporary, json.dumps(manifest, separators=(",", ":")).encode())
            os.replace(temporary, path)
        finally:
            temporary.unlink(missing_ok=True)

    def _write_in_place(self, path: Path, text: bytes) -> None:
        weight_bytes = _rounded_up(self.weights.nbytes, _PAGE)
        head = _Head(MAGIC, b"", VERSION, len(text), self._code.nbytes, weight_bytes)
        with path.open("x+b") as file:
            file.write(_HEAD.pack(*head) + text)
            for start, section in (head.code_start, self._code), (head.weights_start, self.weights):
                for offset, piece in section.pieces.items():
                    file.seek(start + offset)
                    file.write(piece.data)
            file.truncate(head.weights_start + weight_bytes)
            file.flush()
            digest = _digest(_mapped(file.fileno()), head)
            file.seek(0)
            file.write(_HEAD.pack(*head._replace(digest=digest)))
            file.flush()
            os.fsync(file.fileno())


class SavedFile:
    """A saved model whose every byte has been checked."""

    def __init__(self, content: Bytes, path: str) -> None:
        """`content` starts with `MAGIC`, on a cache line. Only messages use the `path`."""
        head = _checked_head(content, path)
        self.content, self.path, self.digest = content, path, head.digest
        self.manifest: Json = json.loads(content[_HEAD.size : head.code_start].tobytes())
        self.weights_address: int = content.ctypes.data + head.weights_start
        self._code = content[head.code_start :]

    @classmethod
    def open(cls, path: str) -> SavedFile:
        with open(path, "rb") as file:
            # Windows lets nothing replace a file that is mapped, not even a new save.
            return cls(_read(file) if os.name == "nt" else _mapped(file.fileno()), path)

    def code(self, place: list[int]) -> bytes:
        offset, length = place
        return self._code[offset : offset + length].tobytes()


def _checked_head(content: Bytes, path: str) -> _Head:
    if len(content) < _HEAD.size:
        raise ModelError(f"the saved model {path!r} is cut off: copy or save it again")
    head = _Head(*_HEAD.unpack_from(content.data))
    if head.version != VERSION:
        raise ModelError(
            f"the saved model {path!r} has format version {head.version}, and this lanewise reads "
            f"version {VERSION}: it is from a later release, or is damaged. "
            "Upgrade lanewise, or compile and save the original model again"
        )
    length = head.weights_start + head.weight_bytes
    if len(content) != length:
        raise ModelError(
            f"the saved model {path!r} is cut off or damaged: it has {len(content):,} bytes, "
            f"but must have {length:,}. Copy or save it again"
        )
    if head.weight_bytes % _PAGE or _digest(content, head) != head.digest:
        raise ModelError(
            f"the saved model {path!r} is damaged: its checksum is wrong. Copy or save it again"
        )
    return head


def _digest(content: Bytes, head: _Head) -> bytes:
    """Hashing the weights would take longer than the rest of a load, so their pages are summed."""
    digest = hashlib.sha256(content[_CHECKED_FROM : head.weights_start].data)
    pages = content[head.weights_start :].view("<u8").reshape(-1, _PAGE // 8)
    digest.update(pages.sum(axis=1).astype("<u8").data)
    return digest.digest()


def _mapped(descriptor: int) -> Bytes:
    """The mapping lasts as long as the array does."""
    return np.frombuffer(mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ), np.uint8)


def _read(file: BufferedReader) -> Bytes:
    content = aligned_bytes(os.fstat(file.fileno()).st_size)
    file.readinto(content.data)
    return content


def _rounded_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple
