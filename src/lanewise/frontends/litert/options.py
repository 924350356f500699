"""Reads an operator's options: a table of the schema, or a custom operator's flexbuffer."""

from __future__ import annotations

import functools
import re
import struct
from collections.abc import Mapping
from typing import Any

import tflite
from flatbuffers import flexbuffers

from lanewise.frontends.litert.tables import Flatbuffer, names_by_code, text
from lanewise.frontends.models.source import ModelError

_FIRST_KINDS = names_by_code(tflite.BuiltinOptions)
_SECOND_KINDS = names_by_code(tflite.BuiltinOptions2)
_NOT_GETTERS = re.compile(r"_.*|Init|GetRootAs.*|.*(Length|IsNone|BufferHasIdentifier)")
_NUMBER_KINDS = {"int": int, "float": float, "bool": bool}
_MOST_CUSTOM_OPTIONS = 256


def read_options(file: Flatbuffer, operator: Any) -> dict[str, Any]:
    """The schema has two unions of options, since the first is nearly full."""
    if operator.BuiltinOptionsType():
        kind = _FIRST_KINDS.get(operator.BuiltinOptionsType())
        union = operator.BuiltinOptions()
    else:
        kind = _SECOND_KINDS.get(operator.BuiltinOptions2Type())
        union = operator.BuiltinOptions2()
    binding = getattr(tflite, kind or "", None)
    if binding is None or union is None:
        return {}
    table, options = file.member(binding, union), {}
    for name, getter in _getters(binding).items():
        value = getattr(table, getter)()
        if getter.endswith("AsNumpy"):
            value = None if isinstance(value, int) else tuple(file.array(value).tolist())
        if value is not None:
            options[name] = text(value) if isinstance(value, bytes) else value
    return options


@functools.cache
def _getters(binding: type) -> dict[str, str]:
    """By the name of each field, as the schema spells it."""
    methods = [name for name in vars(binding) if not _NOT_GETTERS.fullmatch(name)]
    return {
        re.sub(r"(?<=.)([A-Z])", r"_\1", method.removesuffix("AsNumpy")).lower(): method
        for method in methods
        if f"{method}AsNumpy" not in methods
    }


def custom_bytes(file: Flatbuffer, operator: Any) -> bytes:
    if operator.LargeCustomOptionsOffset() > 1:
        vector = file.view(operator.LargeCustomOptionsOffset(), operator.LargeCustomOptionsSize())
        return file.array(vector).tobytes()
    return file.array(operator.CustomOptionsAsNumpy()).tobytes()


def custom_options(content: bytes, kinds: Mapping[str, str]) -> dict[str, Any]:
    """Those that a flexbuffer's map has. A kind is "int", "float", "bool" or "Sequence[int]".

    Nothing deeper is followed, since a flexbuffer's offsets may form a cycle.
    """
    if not content:
        return {}
    try:
        entries = flexbuffers.GetRoot(content).AsMap
        if len(entries) > _MOST_CUSTOM_OPTIONS:
            raise ValueError
        pairs = (
            (entries.Keys[position].AsKey, entries.Values[position])
            for position in range(len(entries))
        )
        return {
            name: _plain(value, kinds[name], len(content)) for name, value in pairs if name in kinds
        }
    except (AssertionError, LookupError, TypeError, ValueError, OverflowError, struct.error):
        raise ModelError("its custom options are damaged") from None


def _plain(value: Any, kind: str, most_elements: int) -> Any:
    if kind != "Sequence[int]":
        return _NUMBER_KINDS[kind](_number(value))
    if value.IsVector:
        vector = value.AsVector
    else:
        vector = value.AsTypedVector if value.IsTypedVector else value.AsFixedTypedVector
    if len(vector) > most_elements:
        raise ValueError
    return tuple(int(_number(vector[position])) for position in range(len(vector)))


def _number(value: Any) -> Any:
    if not (value.IsNumeric or value.IsBool):
        raise TypeError
    return value.Value
