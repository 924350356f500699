"""The record inside every exported file, from which `load` runs it.

It carries its own object code, so loading never hands a damaged file to the system's loader.
The format is in docs/formats.md.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
import struct
from pathlib import Path
from typing import Any, NamedTuple

from lanewise.codegen.targets import Target
from lanewise.driver.callee import Callee
from lanewise.driver.runners import Native
from lanewise.driver.signature import Signature
from lanewise.driver.targets import requirements_of, unmet_requirement
from lanewise.ir.dtypes import DType
from lanewise.ir.errors import ArgumentError
from lanewise.ir.expressions import Expr, Var, intern
from lanewise.ir.memory import Buffer
from lanewise.ir.nodes import postorder
from lanewise.ir.statements import Failure
from lanewise.runtime.artifacts import Artifact

VERSION = 1
_MAGIC = b"\x89lanewise module\n"
_HEAD = struct.Struct("<IQ32s")  # The version, and the length and SHA-256 of the rest.


class _Unpacked(NamedTuple):
    manifest: dict[str, Any]
    code: bytes


def pack(
    name: str, signature: Signature, target: Target, artifact: Artifact, sealed: bool
) -> bytes:
    """A function's capsule.

    If it is `sealed`, the file that holds it must end with the `seal` of all its other bytes.
    """
    dimensions = [size for buffer in signature.buffers for size in buffer.shape or ()]
    nodes = {
        node: number for number, node in enumerate(postorder([*signature.scalars, *dimensions]))
    }

    def describe(node: Expr) -> list[Any]:
        detail = node.name if isinstance(node, Var) else node.detail
        return [node.op, node.dtype, detail, [nodes[operand] for operand in node.operands]]

    def parameter(named: Var | Buffer) -> Any:
        if isinstance(named, Var):
            return nodes[named]
        shape = [nodes[size] for size in named.shape or ()]
        return {
            "name": named.name,
            "dtype": named.dtype,
            "shape": shape,
            "written": named in signature.written,
        }

    manifest = {
        "name": name,
        **requirements_of(target),
        "sealed": sealed,
        "expressions": list(map(describe, nodes)),
        "parameters": list(map(parameter, signature.parameters)),
        "sizes": [nodes[size] for size in signature.sizes],
        "failures": artifact.failures,
    }
    payload = json.dumps(manifest).encode() + b"\n" + artifact.code
    return _MAGIC + _HEAD.pack(VERSION, len(payload), seal(payload)) + payload


def seal(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()


def load(path: str | os.PathLike[str], name: str | None = None) -> Callee:
    """Open an exported library, a saved object file, or a library linked from such files.

    `name` chooses among several functions. The file holds machine code: load only one you trust.
    """
    data, where = Path(path).read_bytes(), os.fspath(path)
    capsules = [_unpack(data, match.end(), where) for match in re.finditer(re.escape(_MAGIC), data)]
    if not capsules:
        raise ArgumentError(f"{where} is not a lanewise module or saved model, or is damaged")
    chosen = [capsule for capsule in capsules if name in (None, capsule.manifest["name"])]
    if len(chosen) != 1:
        names = ", ".join(repr(capsule.manifest["name"]) for capsule in capsules)
        raise ArgumentError(f"name is {name!r}, but {where} holds {names}: give one as `name`")
    manifest, code = chosen[0]
    if reason := unmet_requirement(manifest):
        raise ArgumentError(f"{where} cannot run here: {reason}")
    artifact = Artifact(code, tuple(Failure(*fields) for fields in manifest["failures"]))
    return Callee(manifest["name"], _signature(manifest), Native(artifact))


def _unpack(data: bytes, start: int, where: str) -> _Unpacked:
    damaged = ArgumentError(f"{where} is damaged, or has been changed since it was exported")
    if start + _HEAD.size > len(data):
        raise damaged
    version, length, digest = _HEAD.unpack_from(data, start)
    if version != VERSION:
        raise ArgumentError(
            f"{where} has format version {version}, and this lanewise reads version {VERSION}: "
            "it is from a later release, or is damaged"
        )
    payload = data[start + _HEAD.size :][:length]
    if seal(payload) != digest:
        raise damaged
    text, _, code = payload.partition(b"\n")
    manifest = json.loads(text)
    if manifest["sealed"] and seal(data[:-32]) != data[-32:]:
        raise damaged
    return _Unpacked(manifest, code)


def _signature(manifest: dict[str, Any]) -> Signature:
    nodes: list[Any] = []
    for op, dtype, detail, operands in manifest["expressions"]:
        inner = tuple(nodes[number] for number in operands)
        if op == "variable":
            nodes.append(Var(detail, DType(dtype)))
        else:
            nodes.append(intern(op, DType(dtype), 1, inner, detail))
    parameters, written = [], set()
    for entry in manifest["parameters"]:
        if isinstance(entry, int):
            parameters.append(nodes[entry])
            continue
        parameters.append(
            Buffer(
                entry["name"], DType(entry["dtype"]), [nodes[number] for number in entry["shape"]]
            )
        )
        if entry["written"]:
            written.add(parameters[-1])
    return Signature(
        tuple(parameters), tuple(nodes[number] for number in manifest["sizes"]), frozenset(written)
    )
