"""`lw.compile`: from a file to a model."""

from __future__ import annotations

import mmap
import operator
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from lanewise.api.models.model import Model
from lanewise.frontends.models.source import MissingFileError, ModelError, Port, Source
from lanewise.ir.errors import ArgumentError, ArgumentTypeError
from lanewise.runtime.devices import Device, existing
from lanewise.runtime.torch_tensors import breaks_graph


@breaks_graph
def compile(
    source: Any,
    device: Device | str = "cpu",
    shapes: Mapping[str, int | Sequence[int | str | None]] | None = None,
    outputs: Sequence[str] | None = None,
) -> Model:
    """Compile an ONNX model, given as a path, bytes or an `onnx.ModelProto`.

    `shapes` fixes sizes by their names, or whole shapes by their inputs' names. `outputs` names the
    values to compute, which may be any in the graph.
    """
    place = existing(device)
    opened = open_source(source, [outputs] if isinstance(outputs, str) else outputs)
    opened.inputs = _with_shapes(opened.inputs, shapes or {})
    return Model(opened, place)


def open_source(source: Any, outputs: Sequence[str] | None = None) -> Source:
    import onnx

    from lanewise.frontends.onnx.reading import parse, read_model
    from lanewise.frontends.onnx.source import OnnxSource

    if isinstance(source, onnx.ModelProto):
        return OnnxSource(read_model(source), outputs)
    if isinstance(source, bytes | bytearray | memoryview):
        return OnnxSource(read_model(parse(bytes(source))), outputs)
    if not isinstance(source, str | os.PathLike):
        raise ArgumentTypeError(
            f"source is of {type(source)}, but must be a path, bytes or an onnx.ModelProto"
        )
    path = Path(os.fsdecode(source)).expanduser().absolute()
    if not path.is_file():
        raise MissingFileError(f"there is no file {str(path)!r}")
    if not path.stat().st_size:
        raise ModelError(f"the file {str(path)!r} is empty")
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as mapped:
        with memoryview(mapped) as content:
            model = parse(content)
    return OnnxSource(read_model(model, path), outputs)


def _with_shapes(ports: Sequence[Port], shapes: Mapping[str, Any]) -> list[Port]:
    sizes = {size for port in ports for size in port.shape or () if isinstance(size, str)}
    names = [port.name for port in ports]
    for name, given in shapes.items():
        if name not in (names if isinstance(given, Sequence) else sizes):
            raise ArgumentError(
                f"shapes has {name!r}, but must give a shape for one of the inputs {names}, or a "
                f"number for one of the sizes {sorted(sizes)}"
            )
    named = {name: _size(size) for name, size in shapes.items() if not isinstance(size, Sequence)}
    result = []
    for port in ports:
        shape = port.shape
        if isinstance(given := shapes.get(port.name), Sequence):
            shape = tuple(x if x is None or isinstance(x, str) else _size(x) for x in given)
            pairs = zip(port.shape or shape, shape, strict=False)
            differs = any(isinstance(old, int) and old != new for old, new in pairs)
            if port.shape is not None and (differs or len(shape) != len(port.shape)):
                raise ArgumentError(f"shapes gives {port.name!r} {shape}, but it is {port.shape}")
        fixed = shape and tuple(named.get(size, size) for size in shape)  # type: ignore[arg-type]
        result.append(port._replace(shape=fixed))
    return result


def _size(given: Any) -> int:
    if not hasattr(given, "__index__") or operator.index(given) < 0:
        raise ArgumentError(f"shapes has the size {given!r}, but each must be a whole number")
    return operator.index(given)
