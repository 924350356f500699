"""The table of operators.

A translation takes the operands by position, with None for one that is left out, and the options
that it needs by keyword. It gives a value, or a tuple of them. The keyword `call` gives it the
tensors and the scope. Unless it takes `fused_activation_function`, that is applied to its result.
A real result for a quantized tensor is then quantized.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])


class Translation(NamedTuple):
    function: Callable[..., Any]
    keywords: frozenset[str]
    on_reals: bool  # Its quantized operands are dequantized first.
    uses_scope: bool  # It has subgraphs or state, so it takes items and is never folded.


TRANSLATIONS: dict[str, Translation] = {}


def translates(
    *titles: str, on_reals: bool = False, uses_scope: bool = False
) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        parameters = inspect.signature(function).parameters.values()
        keywords = frozenset(x.name for x in parameters if x.kind is x.KEYWORD_ONLY)
        for title in titles:
            TRANSLATIONS[title] = Translation(function, keywords, on_reals, uses_scope)
        return function

    return register
