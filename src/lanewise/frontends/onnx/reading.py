"""Turns a protobuf into an `OnnxFile`, and refuses one that is damaged, cyclic or past a limit."""

from __future__ import annotations

import heapq
import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from lanewise.frontends.models.nodes import MOST_DEPTH, MOST_NODES, refuse_lfs_pointer
from lanewise.frontends.models.source import ModelError, Port, UnsupportedError
from lanewise.frontends.onnx.file import (
    Metadata,
    OnnxFile,
    OnnxFunction,
    OnnxGraph,
    OnnxNode,
    Reference,
)
from lanewise.frontends.onnx.splitting import read_range, split_file
from lanewise.frontends.onnx.tensors import (
    ELEMENTS,
    element_type,
    read_sparse_tensor,
    read_tensor,
)

_KINDS = onnx.AttributeProto


def parse(content: bytes | memoryview) -> onnx.ModelProto:
    refuse_lfs_pointer(content)
    return _parsed(onnx.ModelProto(), content)


def _parsed(message: Any, content: bytes | memoryview) -> Any:
    try:
        message.ParseFromString(content)
    except DecodeError:
        raise ModelError(
            "the model is damaged, cut off, nested too deeply, or not an ONNX file: "
            "download or export it again"
        ) from None
    return message


def read_file(path: Path) -> OnnxFile:
    with path.open("rb") as file:
        rest, places = split_file(file, path.stat().st_size)
        tensors = (_parsed(onnx.TensorProto(), read_range(file, place)) for place in places)
        return read_model(parse(rest), path, tensors)


def read_model(
    model: onnx.ModelProto, path: Path | None = None, large_tensors: Iterable[onnx.TensorProto] = ()
) -> OnnxFile:
    """`large_tensors` are the initializers that `split_file` took out of the main graph."""
    if not model.HasField("graph") or not (model.opset_import or 0 < model.ir_version < 3):
        raise ModelError(
            "the model is empty, cut off, or not an ONNX file: download or export it again"
        )
    reader = Reader(path)
    graph = reader.graph(model.graph, 0, large_tensors)
    if graph.free_names:
        raise ModelError(f"the model reads {graph.free_names[0]!r}, which nothing gives")
    functions = {
        (_domain(function.domain), function.name, function.overload): reader.function(function)
        for function in model.functions
    }
    metadata = Metadata(
        model.producer_name,
        model.graph.name,
        model.graph.doc_string,
        model.domain,
        model.doc_string,
        model.model_version,
        {entry.key: entry.value for entry in model.metadata_props},
    )
    opsets = _opsets(model.opset_import) or {"": 1}
    return OnnxFile(graph, opsets, functions, metadata, reader.refusal)


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _opsets(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {_domain(entry.domain): entry.version for entry in imports}


def _text(name: str | bytes) -> str:
    """Protobuf gives bytes for a string that is not UTF-8."""
    return name if isinstance(name, str) else name.decode(errors="backslashreplace")


class Reader:
    def __init__(self, path: Path | None = None) -> None:
        self._path, self._node_count = path, 0
        self.refusal: str | None = None  # For the first type that is not supported.

    def _tensor(self, tensor: onnx.TensorProto) -> NDArray[Any]:
        try:
            return read_tensor(tensor, self._path)
        except UnsupportedError as error:
            self.refusal = self.refusal or str(error)
            return np.empty(0)

    def _input(self, value: onnx.ValueInfoProto, *, is_checked: bool) -> Port:
        try:
            return _port(value, is_checked=is_checked)
        except UnsupportedError as error:
            self.refusal = self.refusal or str(error)
            return _port(value, is_checked=False)

    def graph(
        self, graph: onnx.GraphProto, depth: int, large_tensors: Iterable[onnx.TensorProto] = ()
    ) -> OnnxGraph:
        if depth > MOST_DEPTH:
            raise UnsupportedError(f"subgraphs are nested more than {MOST_DEPTH} deep")
        nodes = self._nodes(graph.node, depth)
        tensors = itertools.chain(graph.initializer, large_tensors)
        initializers = {_text(tensor.name): self._tensor(tensor) for tensor in tensors}
        for sparse in graph.sparse_initializer:
            initializers[_text(sparse.values.name)] = read_sparse_tensor(sparse, self._path)
        inputs = [self._input(value, is_checked=not depth) for value in graph.input]
        outputs = [_port(value, is_checked=False) for value in graph.output]
        if len({port.name for port in inputs}) < len(inputs):
            raise ModelError("two inputs of a graph have the same name")
        given = {*initializers, *(port.name for port in inputs)}
        return OnnxGraph(_text(graph.name), inputs, outputs, initializers, _sorted(nodes, given))

    def function(self, function: onnx.FunctionProto) -> OnnxFunction:
        inputs, outputs = (
            [Port(_text(name), None, None) for name in names]
            for names in (function.input, function.output)
        )
        nodes = _sorted(self._nodes(function.node, 1), {port.name for port in inputs})
        body = OnnxGraph(_text(function.name), inputs, outputs, {}, nodes)
        if body.free_names:
            raise ModelError(f"{body.name!r} reads {body.free_names[0]!r}, which nothing gives")
        defaults = {entry.name: self.attribute(entry, 1) for entry in function.attribute_proto}
        return OnnxFunction(body, defaults, _opsets(function.opset_import))

    def _nodes(self, nodes: Sequence[onnx.NodeProto], depth: int) -> list[OnnxNode]:
        self._node_count += len(nodes)
        if self._node_count > MOST_NODES:
            raise UnsupportedError(f"the model has more than {MOST_NODES:,} nodes")
        return [
            OnnxNode(
                _text(node.name),
                _text(node.op_type),
                _domain(_text(node.domain)),
                node.overload,
                tuple(map(_text, node.input)),
                tuple(map(_text, node.output)),
                {_text(entry.name): self.attribute(entry, depth) for entry in node.attribute},
            )
            for node in nodes
        ]

    def attribute(self, attribute: onnx.AttributeProto, depth: int) -> Any:
        if attribute.ref_attr_name:
            return Reference(attribute.ref_attr_name)
        match attribute.type:
            case _KINDS.INT:
                return attribute.i
            case _KINDS.INTS:
                return tuple(attribute.ints)
            case _KINDS.FLOAT:
                return attribute.f
            case _KINDS.FLOATS:
                return tuple(attribute.floats)
            case _KINDS.STRING:
                return _text(attribute.s)
            case _KINDS.STRINGS:
                return tuple(map(_text, attribute.strings))
            case _KINDS.TENSOR:
                return self._tensor(attribute.t)
            case _KINDS.SPARSE_TENSOR:
                return read_sparse_tensor(attribute.sparse_tensor, self._path)
            case _KINDS.GRAPH:
                return self.graph(attribute.g, depth + 1)
            case _KINDS.TYPE_PROTO:  # Only an empty optional has one, and needs nothing from it.
                return None
        raise ModelError(f"the attribute {attribute.name!r} has a type that no operator takes")


def _port(value: onnx.ValueInfoProto, *, is_checked: bool) -> Port:
    """Only a model's own inputs must be what they declare. The rest are hints."""
    name = _text(value.name)
    tensor = value.type.tensor_type
    kind = value.type.WhichOneof("value")
    if is_checked and kind is None:
        raise ModelError(f"the input {name!r} has no type")
    if is_checked and kind != "tensor_type":
        raise UnsupportedError(
            f"the input {name!r} is a {kind.removesuffix('_type')}, but must be a tensor"
        )
    if is_checked:
        element_type(tensor.elem_type, f"the input {name!r}")
    sizes = [
        axis.dim_value if axis.HasField("dim_value") and axis.dim_value >= 0 else None
        for axis in tensor.shape.dim
    ]
    names = [_text(axis.dim_param) or None for axis in tensor.shape.dim]
    shape = tuple(name if size is None else size for size, name in zip(sizes, names, strict=True))
    return Port(name, shape if tensor.HasField("shape") else None, ELEMENTS.get(tensor.elem_type))


def _sorted(nodes: list[OnnxNode], given: set[str]) -> list[OnnxNode]:
    """Producers before their readers, and otherwise in the file's order."""
    producers: dict[str, int] = {}
    for number, node in enumerate(nodes):
        for name in filter(None, node.outputs):
            if name in producers or name in given:
                raise ModelError(f"node {node.label!r} gives {name!r}, which is already defined")
            producers[name] = number
    readers, waiting = defaultdict(list), []
    for number, node in enumerate(nodes):
        sources = {producers[name] for name in node.reads if name in producers}
        waiting.append(len(sources))
        for source in sources:
            readers[source].append(number)
    ready = [number for number, count in enumerate(waiting) if not count]
    ordered = []
    while ready:
        number = heapq.heappop(ready)
        ordered.append(nodes[number])
        for reader in readers[number]:
            waiting[reader] -= 1
            if not waiting[reader]:
                heapq.heappush(ready, reader)
    if len(ordered) < len(nodes):
        stuck = next(node for node, count in zip(nodes, waiting, strict=True) if count)
        raise ModelError(f"the graph is cyclic: node {stuck.label!r} can never run")
    return ordered
