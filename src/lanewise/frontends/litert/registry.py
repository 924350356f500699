"""The table of operators.

A translation takes the operands by position, with None for one that is left out, and the options
that it needs by keyword. It gives a value, or a tuple of them. The keyword `call` gives it the
tensors and the scope. Unless it takes `fused_activation_function`, that is applied to its result.
A real result for a quantized tensor is then quantized.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

from lanewise.frontends.litert.file import FileOperator, Subgraph

Function = TypeVar("Function", bound=Callable[..., Any])


class LiteRtTranslation(NamedTuple):
    function: Callable[..., Any]
    keywords: Mapping[str, str]  # Each with its annotation.
    on_reals: bool  # Its quantized operands are dequantized first.
    uses_scope: bool  # It has subgraphs or state, so it takes items and is never folded.


TRANSLATIONS: dict[str, LiteRtTranslation] = {}
_OF_INT16: dict[str, LiteRtTranslation] = {}  # For a first operand that is quantized to 16 bits.


def translates(
    *titles: str, on_reals: bool = False, uses_scope: bool = False, of_int16: bool = False
) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        parameters = inspect.signature(function).parameters.values()
        keywords = {
            parameter.name: parameter.annotation
            for parameter in parameters
            if parameter.kind is parameter.KEYWORD_ONLY
        }
        table = _OF_INT16 if of_int16 else TRANSLATIONS
        for title in titles:
            table[title] = LiteRtTranslation(function, keywords, on_reals, uses_scope)
        return function

    return register


def translation_of(operator: FileOperator, subgraph: Subgraph) -> LiteRtTranslation:
    if operator.title in _OF_INT16 and operator.inputs:
        first = subgraph.tensors[operator.inputs[0]]
        if first.type_name == "INT16" and first.is_quantized:
            return _OF_INT16[operator.title]
    return TRANSLATIONS[operator.title]
