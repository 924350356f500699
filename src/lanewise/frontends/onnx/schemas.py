"""What ONNX itself says of an operator: what a node of it may hold, and its function body."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx

from lanewise.frontends.models.source import ModelError, UnsupportedError
from lanewise.frontends.onnx.file import OnnxFunction, OnnxGraph, OnnxNode
from lanewise.frontends.onnx.reading import Reader
from lanewise.frontends.onnx.tensors import CODES, type_name
from lanewise.graph.types import TensorType

NEWEST_OPSET = onnx.defs.onnx_opset_version()
_OPTIONS = onnx.defs.OpSchema.FormalParameterOption
_CLASSES: dict[str, Any] = {
    "INT": int,
    "FLOAT": float,
    "STRING": str,
    "TENSOR": np.ndarray,
    "SPARSE_TENSOR": np.ndarray,
    "GRAPH": OnnxGraph,
    "TYPE_PROTO": object,
}
_TYPE_NAMES = {dtype: type_name(code) for dtype, code in CODES.items()}


class FormalParameter(NamedTuple):
    name: str
    variable: str | None  # Operands that share one have the same type.
    types: frozenset[str]
    is_required: bool


class Schema:
    """The binding converts a field each time that it is read, so this reads each once."""

    def __init__(self, schema: onnx.defs.OpSchema) -> None:
        self._schema, self.since = schema, schema.since_version
        self._attributes = {name: entry.type.name for name, entry in schema.attributes.items()}
        self._required = [name for name, entry in schema.attributes.items() if entry.required]
        self._input_counts = range(schema.min_input, schema.max_input + 1)
        self._most_outputs = schema.max_output
        self._parameters = [
            FormalParameter(
                name=entry.name,
                variable=entry.type_str if entry.is_homogeneous else None,
                types=frozenset(entry.types),
                is_required=entry.option == _OPTIONS.Single
                or (entry.is_homogeneous and entry.option == _OPTIONS.Variadic),
            )
            for entry in schema.inputs
        ]

    @property
    def has_body(self) -> bool:
        return bool(self._schema.has_function or self._schema.has_context_dependent_function)

    def check(self, node: OnnxNode, attributes: Mapping[str, Any], types: Sequence[Any]) -> None:
        """Each operand's type is a dtype, a list for a sequence, or None."""
        if len(types) not in self._input_counts or len(node.outputs) > self._most_outputs:
            raise ModelError(
                f"it cannot take {len(types)} inputs and give {len(node.outputs)} outputs"
            )
        for name in self._required:
            if name not in attributes:
                raise ModelError(f"it lacks the attribute {name!r}")
        for name, value in attributes.items():
            kind = self._attributes.get(name)
            if kind is None or not _is_of_kind(value, kind):
                raise ModelError(f"its attribute {name!r} is unknown, or of the wrong type")
        bound: dict[str | None, str] = {}
        for position, dtype in enumerate(types):
            last = len(self._parameters) - 1  # A variadic input is the last, and repeats.
            name, variable, allowed, is_required = self._parameters[min(position, last)]
            if dtype is None or isinstance(dtype, list):
                wrapper = "optional(" if dtype is None else "seq("
                if is_required and not any(wrapper in option for option in allowed):
                    raise ModelError(f"its input {name} must be a tensor")
                continue
            given = _TYPE_NAMES[dtype]
            if given not in allowed and f"optional({given})" not in allowed:
                raise ModelError(f"its input {name} cannot be a {given}")
            if variable and bound.setdefault(variable, given) != given:
                raise ModelError(f"its input {name} is a {given}, but must be a {bound[variable]}")

    def body(
        self,
        node: OnnxNode,
        attributes: Mapping[str, Any],
        types: Sequence[TensorType | None],
        opset: int,
    ) -> OnnxFunction:
        schema: Any = self._schema
        if schema.has_function:
            version = _nearest(schema.function_opset_versions, opset)
            serialized = schema.get_function_with_opset_version(version)
        else:
            version = _nearest(schema.context_dependent_function_opset_versions, opset)
            call = onnx.helper.make_node(node.operator, node.inputs, node.outputs)
            call.attribute.extend(
                onnx.helper.make_attribute(name, value, attr_type=self._code_of(name))
                for name, value in attributes.items()
            )
            serialized = schema.get_context_dependent_function_with_opset_version(
                version, call.SerializeToString(), list(map(_type_proto, types))
            )
        proto = onnx.FunctionProto.FromString(serialized)
        reader = Reader()
        if not proto.node:
            raise ModelError("its inputs and attributes do not fit each other")
        given = {name for inner in proto.node for name in inner.output}
        proto.output[:] = [name if name in given else "" for name in proto.output]
        defaults = {
            name: reader.attribute(entry.default_value, 1)
            for name, entry in schema.attributes.items()
            if entry.default_value.type
        }
        function = reader.function(proto)
        if reader.refusal:
            raise UnsupportedError(reader.refusal)
        return OnnxFunction(function.body, defaults, {"": version, **function.opsets})

    def _code_of(self, attribute: str) -> Any:
        return onnx.AttributeProto.AttributeType.Value(self._attributes[attribute])


@functools.lru_cache(1024)
def schema_of(operator: str, domain: str, opset: int) -> Schema | None:
    if domain or not onnx.defs.has(operator, opset):
        return None
    return Schema(onnx.defs.get_schema(operator, opset))


def _is_of_kind(value: Any, kind: str) -> bool:
    if kind in _CLASSES:
        return isinstance(value, _CLASSES[kind])
    return isinstance(value, tuple) and all(_is_of_kind(item, kind[:-1]) for item in value)


def _nearest(versions: Sequence[int], opset: int) -> int:
    return max((version for version in versions if version <= opset), default=min(versions))


def _type_proto(tensor_type: TensorType | None) -> bytes:
    if tensor_type is None:
        return b""
    shape = [size if isinstance(size, int) else str(size) for size in tensor_type.shape]
    return bytes(
        onnx.helper.make_tensor_type_proto(CODES[tensor_type.dtype], shape).SerializeToString()
    )
