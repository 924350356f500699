"""Makes a `LiteRtFile` of a flatbuffer, and refuses one that is damaged, cyclic or past a limit."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import tflite

from lanewise.frontends.litert.file import (
    ABSENT,
    FileOperator,
    FileTensor,
    LiteRtFile,
    SignatureDef,
    Subgraph,
)
from lanewise.frontends.litert.options import custom_bytes, read_options
from lanewise.frontends.litert.tables import Flatbuffer, int32_field, names_by_code, refuse, text
from lanewise.frontends.litert.tensors import TensorReader
from lanewise.frontends.models.nodes import MOST_DEPTH, MOST_NODES, refuse_lfs_pointer
from lanewise.frontends.models.source import ModelError, OutOfMemoryError, UnsupportedError

BUILTIN_NAMES = names_by_code(tflite.BuiltinOperator)
_SCHEMA_VERSION = 3
_BUILTIN_CODE = 3  # A field of an operator's code.


def read_model(content: bytes) -> LiteRtFile:
    refuse_lfs_pointer(content)
    if content[4:8] != b"TFL3":
        raise ModelError(
            "the model is empty, damaged, or not a LiteRT file: download or convert it again"
        )
    file = Flatbuffer(content)
    model = file.root(tflite.Model)
    if model.Version() != _SCHEMA_VERSION:
        refuse(f"its schema's version is {model.Version()}, but must be {_SCHEMA_VERSION}")
    tables = file.tables(model.Subgraphs, model.SubgraphsLength())
    if not tables:
        refuse("it has no subgraph")
    if sum(table.OperatorsLength() for table in tables) > MOST_NODES:
        raise UnsupportedError(f"the model has more than {MOST_NODES:,} nodes")
    # Nothing uses these texts, but they may be where a file is cut off.
    model.Description()
    for table in (*tables, *file.tables(model.Metadata, model.MetadataLength())):
        table.Name()

    titles = list(map(_title, file.tables(model.OperatorCodes, model.OperatorCodesLength())))
    reader = TensorReader(file, model)
    try:
        subgraphs = [_subgraph(file, table, reader.tensors(table), titles) for table in tables]
    except MemoryError:
        raise OutOfMemoryError("there is not enough memory to read the model") from None
    extents: dict[int, _Extent | None] = {}
    for index in range(len(subgraphs)):
        _measure(subgraphs, index, extents, 0)
    signatures = {
        text(table.SignatureKey()): _signature(file, table, subgraphs)
        for table in file.tables(model.SignatureDefs, model.SignatureDefsLength())
    }
    return LiteRtFile(subgraphs, signatures)


class _Title(NamedTuple):
    name: str
    is_custom: bool


def _title(table: Any) -> _Title:
    # A file may have either code alone, and the bindings would pass over a small one of 32 bits.
    code = max(int32_field(table, _BUILTIN_CODE), table.DeprecatedBuiltinCode())
    if code == tflite.BuiltinOperator.CUSTOM:
        name = text(table.CustomCode())
        # A custom operator must not pass for the builtin of the same name.
        is_taken = not name or hasattr(tflite.BuiltinOperator, name)
        return _Title(f"custom {name!r}" if is_taken else name, is_custom=True)
    return _Title(BUILTIN_NAMES.get(code, f"builtin {code}"), is_custom=False)


def _subgraph(
    file: Flatbuffer, table: Any, tensors: list[FileTensor], titles: list[_Title]
) -> Subgraph:
    def indices(vector: Any, least: int = 0) -> tuple[int, ...]:
        chosen = file.integers(vector)
        if chosen and (min(chosen) < least or max(chosen) >= len(tensors)):
            refuse(f"it refers to a tensor outside a subgraph's {len(tensors):,}")
        return chosen

    operators = []
    for number, operator in enumerate(file.tables(table.Operators, table.OperatorsLength())):
        if operator.OpcodeIndex() >= len(titles):
            refuse(f"operator {number} has a code that the file does not list")
        title, is_custom = titles[operator.OpcodeIndex()]
        outputs = indices(operator.OutputsAsNumpy())
        operators.append(
            FileOperator(
                title=title,
                label=tensors[outputs[0]].key if outputs else f"operator {number}",
                inputs=indices(operator.InputsAsNumpy(), ABSENT),
                outputs=outputs,
                intermediates=indices(operator.IntermediatesAsNumpy(), ABSENT),
                options=(
                    {"custom": custom_bytes(file, operator)}
                    if is_custom
                    else read_options(file, operator)
                ),
            )
        )
    inputs, outputs = indices(table.InputsAsNumpy()), indices(table.OutputsAsNumpy())
    subgraph = Subgraph(tensors, inputs, outputs, operators)
    _check_order(subgraph)
    return subgraph


def _check_order(subgraph: Subgraph) -> None:
    """Operators run in the file's order, so each must read only what is already there."""
    ready = {ABSENT, *subgraph.inputs}

    def require(index: int, reader: str) -> None:
        tensor = subgraph.tensors[index]
        if index in ready or tensor.data is not None or tensor.is_variable or tensor.dtype is None:
            return
        if 0 not in tensor.shape or max(tensor.shape) > 1:
            raise ModelError(
                f"{reader} reads {tensor.key!r}, which nothing before it gives: the model is "
                "damaged or has a cycle"
            )
        tensor.data = np.empty(tensor.shape, tensor.dtype)  # An empty constant has no buffer.

    for operator in subgraph.operators:
        for index in set(operator.inputs) - ready:
            require(index, f"node {operator.label!r}")
        ready.update(operator.outputs)
    for index in subgraph.outputs:
        require(index, "an output")


class _Extent(NamedTuple):
    """Of a subgraph, with those that it calls written out."""

    nodes: int
    depth: int


def _measure(
    subgraphs: list[Subgraph], index: int, extents: dict[int, _Extent | None], depth: int
) -> _Extent:
    """An extent is None while it is being measured, so meeting one of those is a cycle."""
    if not 0 <= index < len(subgraphs):
        refuse(f"an operator calls subgraph {index}, which does not exist")
    if index not in extents and depth <= MOST_DEPTH:
        extents[index] = None
        operators, called = subgraphs[index].operators, []
        for operator in operators:
            called += [
                _measure(subgraphs, callee, extents, depth + 1) for callee in operator.subgraphs
            ]
            if "cond_subgraph_index" in operator.options:  # It runs before and inside its loop.
                called.append(_measure(subgraphs, operator.subgraphs[0], extents, depth + 1))
        nodes = len(operators) + sum(extent.nodes for extent in called)
        extents[index] = _Extent(nodes, max((extent.depth + 1 for extent in called), default=0))
    extent = extents.get(index, _Extent(0, 0))
    if extent is None:
        raise ModelError(f"the model has a cycle: subgraph {index} calls itself")
    if depth + extent.depth > MOST_DEPTH:
        raise UnsupportedError(f"subgraphs are nested more than {MOST_DEPTH} deep")
    if extent.nodes > MOST_NODES:
        raise UnsupportedError(f"with its subgraphs, the model has over {MOST_NODES:,} nodes")
    return extent


def _signature(file: Flatbuffer, table: Any, subgraphs: list[Subgraph]) -> SignatureDef:
    inputs, outputs = (
        dict(sorted((text(entry.Name()), entry.TensorIndex()) for entry in entries))
        for entries in (
            file.tables(table.Inputs, table.InputsLength()),
            file.tables(table.Outputs, table.OutputsLength()),
        )
    )
    number = table.SubgraphIndex()
    if number >= len(subgraphs):
        refuse(f"a signature is of subgraph {number}, which does not exist")
    subgraph = subgraphs[number]
    file.spend(len(subgraph.inputs))
    are_outputs_there = max(outputs.values(), default=-1) < len(subgraph.tensors)
    if not (are_outputs_there and set(inputs.values()) <= set(subgraph.inputs)):
        refuse(f"the signature {text(table.SignatureKey())!r} does not fit its subgraph")
    return SignatureDef(number, inputs, outputs)
