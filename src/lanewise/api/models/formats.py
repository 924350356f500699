"""Tells a user who has passed the wrong kind of file what it is, and what to do with it."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from lanewise.api.models.saved.container import MAGIC
from lanewise.frontends.models.source import ModelError

_HEAD_BYTES = 32


class FileFormat(NamedTuple):
    description: str
    advice: str
    magic: tuple[bytes, ...]  # A file of this format has one of these at `offset`.
    offset: int = 0

    def matches(self, head: bytes) -> bool:
        return head.startswith(self.magic, self.offset)


LITERT = FileFormat(
    "a LiteRT model", "open it with lw.compile or lanewise.litert.Interpreter", (b"TFL3",), offset=4
)
# Protobuf has no magic number, but exporters write the field `ir_version` first.
ONNX = FileFormat(
    "an ONNX model",
    "open it with lw.compile or lanewise.onnx.InferenceSession",
    tuple(bytes([8, version]) for version in range(3, 32)),
)

_FORMATS = (
    LITERT,
    ONNX,
    FileFormat("a saved model", "open its file with lw.load", (MAGIC,)),
    FileFormat(
        "a zip archive, as torch's and Keras's files are",
        "export the model to ONNX or LiteRT first, as torch.onnx.export does",
        (b"PK\x03\x04",),
    ),
    FileFormat(
        "a pickle",
        "export the model to ONNX first, as torch.onnx.export does",
        tuple(bytes([0x80, protocol]) for protocol in range(2, 6)),
    ),
    FileFormat("an HDF5 file", "convert the Keras model to LiteRT or ONNX first", (b"\x89HDF",)),
    FileFormat("a GGUF file", "use an ONNX export of the same model", (b"GGUF",)),
    FileFormat("a NumPy array", "pass the model's file, and the array to a call", (b"\x93NUMPY",)),
    FileFormat("compressed with gzip", "unpack it first", (b"\x1f\x8b",)),
    FileFormat(
        "a web page",
        "download the file itself, and not the page that links to it",
        (b"<!DOCTYPE", b"<!doctype", b"<html"),
    ),
    FileFormat(
        "a safetensors file, which has weights but no graph",
        "use an ONNX export of the same model",
        (b'\0\0\0\0{"',),  # The high half of the header's length, and the start of its JSON.
        offset=4,
    ),
)


def head_of(source: Path | bytes) -> bytes:
    """Enough of a file's first bytes to tell its format."""
    if isinstance(source, bytes):
        return source[:_HEAD_BYTES]
    with source.open("rb") as file:
        return file.read(_HEAD_BYTES)


@contextmanager
def reading_as(expected: FileFormat, source: Path | bytes) -> Iterator[None]:
    """If reading fails, the error names the file, and its real format where that is known."""
    try:
        yield
    except ModelError as error:
        subject = "the content" if isinstance(source, bytes) else repr(os.fspath(source))
        head = head_of(source)
        found = next((known for known in _FORMATS if known.matches(head)), expected)
        if found is not expected:
            raise ModelError(
                f"{subject} is not {expected.description}, but {found.description}: {found.advice}"
            ) from None
        if isinstance(source, bytes):
            raise
        raise ModelError(f"cannot read {subject}: {error}") from None
