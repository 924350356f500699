"""`lw.compile`: from a file to a model."""

from __future__ import annotations

import operator
import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from lanewise.api.loading import is_saved_model
from lanewise.api.models.base_model import BaseModel
from lanewise.api.models.files import existing_file
from lanewise.api.models.formats import LITERT, ONNX, head_of, reading_as
from lanewise.api.models.model import Model
from lanewise.frontends.models.source import Port
from lanewise.frontends.models.wording import shape_text, type_text
from lanewise.ir.errors import ArgumentError, ArgumentTypeError
from lanewise.runtime.devices import Device, existing
from lanewise.runtime.torch_tensors import breaks_graph

if TYPE_CHECKING:
    from lanewise.frontends.litert.file import LiteRtFile
    from lanewise.frontends.litert.source import LiteRtSource
    from lanewise.frontends.onnx.source import OnnxSource


@breaks_graph
def compile(
    source: Any,
    device: Device | str = "cpu",
    shapes: Mapping[str, int | Sequence[int | str | None]] | None = None,
    outputs: Sequence[str] | None = None,
    tuning: Any = None,
    *,
    signature: str | None = None,
) -> Model:
    """Compile an ONNX or LiteRT model, given as a path, bytes or an `onnx.ModelProto`.

    `shapes` fixes sizes by their names, or whole shapes by their inputs' names. `outputs` names the
    values to compute, which may be any in the graph. `tuning` is what `lw.tune` gave, or its file.
    `signature` picks one of a LiteRT file's entry points, whose names the inputs and outputs
    then have.
    """
    target_device = existing(device)
    output_names = _output_names(outputs)
    if not isinstance(shapes, Mapping | None):
        raise ArgumentTypeError(
            f"shapes is {type_text(shapes)}, but must map names to sizes, "
            "as {'batch': 1} or {'image': (1, 3, 224, 224)} does"
        )
    if isinstance(source, str | os.PathLike) and is_saved_model(source):
        raise ArgumentError(f"{os.fspath(source)!r} is already compiled: open it with lw.load")
    opened: LiteRtSource | OnnxSource
    if is_litert(source):
        from lanewise.frontends.litert.source import LiteRtSource

        opened = LiteRtSource.named(open_litert(source), signature, output_names)
        optional = opened.variables
    else:
        opened = open_source(source, output_names)
        optional = optional_inputs(opened)
        if signature is not None:
            raise ArgumentError(
                f"signature is {signature!r}, but an ONNX model has none: leave it out"
            )
    opened.inputs = _with_shapes(opened.inputs, shapes or {})
    if tuning is None:
        return Model(opened, target_device, optional)
    from lanewise.api.tuning.saved import tuned_model

    return tuned_model(opened, target_device, optional, tuning)


def is_litert(source: Any) -> bool:
    if isinstance(source, str | os.PathLike):
        with existing_file(source) as path:
            return LITERT.matches(head_of(path))
    if isinstance(source, memoryview):
        source = source.cast("B") if source.c_contiguous and source.nbytes else source.tobytes()
    return isinstance(source, bytes | bytearray | memoryview) and LITERT.matches(bytes(source[:8]))


def open_litert(source: str | os.PathLike[str] | bytes | bytearray | memoryview) -> LiteRtFile:
    """A file is read whole, since a mapping would crash if the file were later cut short."""
    from lanewise.frontends.litert.reading import read_model

    if not isinstance(source, str | os.PathLike):
        content = bytes(source)
        with reading_as(LITERT, content):
            return read_model(content)
    with existing_file(source) as path, reading_as(LITERT, path):
        return read_model(path.read_bytes())


def open_source(source: Any, outputs: Sequence[str] | None = None) -> OnnxSource:
    import onnx

    from lanewise.frontends.onnx.reading import parse, read_file, read_model
    from lanewise.frontends.onnx.source import OnnxSource

    if isinstance(source, onnx.ModelProto):
        return OnnxSource(read_model(source), outputs)
    if isinstance(source, bytes | bytearray | memoryview):
        content = bytes(source)
        with reading_as(ONNX, content):
            return OnnxSource(read_model(parse(content)), outputs)
    if not isinstance(source, str | os.PathLike):
        raise ArgumentTypeError(
            f"source is {type_text(source)}, but must be a path, bytes or an onnx.ModelProto"
            f"{_advice_for(source)}"
        )
    with existing_file(source) as path, reading_as(ONNX, path):
        return OnnxSource(read_file(path), outputs)


def _advice_for(source: Any) -> str:
    """What to do with an object that is often taken for a model's file, as a message's end."""
    if isinstance(source, BaseModel):
        return ": this one is already compiled, so call it"
    if hasattr(source, "state_dict"):
        return ": export a torch module with torch.onnx.export, and compile that file"
    if hasattr(source, "read"):
        return ": pass the file's path, or what its read() gives"
    if callable(source):
        return ": to compile a Python function, use lw.jit"
    return ""


def optional_inputs(source: OnnxSource) -> list[Port]:
    """In ONNX, an initializer that is also an input of the graph is only that input's default."""
    graph = source.file.graph
    return [port for port in graph.inputs if port.name in graph.initializers]


def with_named_sizes(ports: Sequence[Port], sizes: Mapping[str, int]) -> list[Port]:
    result = []
    for port in ports:
        shape = [
            sizes.get(size, size) if isinstance(size, str) else size for size in port.shape or ()
        ]
        result.append(port._replace(shape=None if port.shape is None else tuple(shape)))
    return result


def _output_names(outputs: Any) -> list[str] | None:
    if outputs is None:
        return None
    if isinstance(outputs, str):
        return [outputs]
    names = list(outputs) if isinstance(outputs, Iterable) else [outputs]
    if not all(isinstance(name, str) for name in names):
        raise ArgumentTypeError(f"outputs is {outputs!r}, but must be a list of names")
    if not names:
        raise ArgumentError("outputs is empty, but must name some values of the graph")
    return names


def _with_shapes(ports: Sequence[Port], shapes: Mapping[str, Any]) -> list[Port]:
    size_names = {size for port in ports for size in port.shape or () if isinstance(size, str)}
    by_name = {port.name: port for port in ports}
    named_sizes = {}
    for name, given in shapes.items():
        is_shape = isinstance(given, list | tuple) or getattr(given, "ndim", 0) == 1
        if is_shape and name in by_name:
            by_name[name] = _with_shape(by_name[name], given)
        elif not is_shape and name in size_names:
            named_sizes[name] = checked_size(given, f"shapes gives {name!r}")
        else:
            raise ArgumentError(
                f"shapes has {name!r}, but must give a shape for one of the inputs "
                f"{list(by_name)}, or a number for one of the sizes {sorted(size_names)}"
            )
    return with_named_sizes(list(by_name.values()), named_sizes)


def _with_shape(port: Port, given: Iterable[Any]) -> Port:
    subject = f"shapes gives {port.name!r}"
    shape = tuple(
        size if isinstance(size, str | None) else checked_size(size, subject) for size in given
    )
    if port.shape is None:
        return port._replace(shape=shape)
    pairs = list(zip(port.shape, shape, strict=False))
    differs = any(isinstance(old, int) and new not in (old, None) for old, new in pairs)
    if differs or len(shape) != len(port.shape):
        raise ArgumentError(
            f"{subject} {shape}, but the file declares {shape_text(port.shape)}, "
            "and only its open sizes can be chosen"
        )
    return port._replace(shape=tuple(old if new is None else new for old, new in pairs))


def checked_size(given: Any, subject: str) -> int:
    """`subject` begins the error's message, as "shapes gives 'batch'" does."""
    with suppress(TypeError):
        if 0 <= operator.index(given) < 1 << 63:
            return operator.index(given)
    raise ArgumentError(
        f"{subject} the size {given!r}, but it must be a whole number that is not negative. "
        "A size that you leave out, or write as None in a shape, stays open"
    )
