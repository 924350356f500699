"""The table of operators, each with a translation for every opset in which its meaning changed.

A translation takes the node's operands by position, with None for one that is left out, and its
attributes by keyword, in snake case. It gives a value, or a tuple of them. A list is a sequence.
It may also ask for the keywords `outputs`, which says whether each is used, and `scope`.
If it gives `NotImplemented`, or there is none, ONNX's function body for it takes its place.
"""

from __future__ import annotations

import functools
import inspect
import re
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

from lanewise.frontends.models.source import ModelError, UnsupportedError
from lanewise.frontends.onnx.file import OnnxNode

Function = TypeVar("Function", bound=Callable[..., Any])

OLDEST_OPSET = 7
_KINDS: dict[str, type] = {"int": int, "float": float, "str": str, "Sequence[int]": tuple}


class OnnxTranslation(NamedTuple):
    function: Callable[..., Any]
    since: int
    # Whether a node of it needs entropy, which is in the scope.
    is_random: bool | Callable[[OnnxNode], bool]

    def draws_for(self, node: OnnxNode) -> bool:
        return self.is_random(node) if callable(self.is_random) else self.is_random

    def check(self, attributes: Mapping[str, Any]) -> None:
        """For an operator that has no schema, the function's own keywords stand in for one."""
        kinds = _attribute_kinds(self.function)
        for name, value in attributes.items():
            kind = kinds.get(keyword_of(name))
            if kind is None:
                raise UnsupportedError(f"its attribute {name!r} is not supported")
            if not isinstance(value, kind):
                raise ModelError(f"its attribute {name!r} is of the wrong type")

    @property
    def keywords(self) -> frozenset[str]:
        return _keywords(self.function)


TRANSLATIONS: dict[str, list[OnnxTranslation]] = defaultdict(list)


def translates(
    *titles: str, since: int = 1, is_random: bool | Callable[[OnnxNode], bool] = False
) -> Callable[[Function], Function]:
    """Outside the default domain, a title is like `com.microsoft.FastGelu`."""

    def register(function: Function) -> Function:
        for title in titles:
            TRANSLATIONS[title].append(OnnxTranslation(function, since, is_random))
            TRANSLATIONS[title].sort(key=lambda translation: -translation.since)
        return function

    return register


def translation_of(title: str, opset: int) -> OnnxTranslation | None:
    return next((entry for entry in TRANSLATIONS.get(title, ()) if entry.since <= opset), None)


def choice(attribute: str, value: str, options: str) -> str:
    """The value, which must be one of the words in `options`."""
    if value not in options.split():
        raise ModelError(f"its {attribute} is {value!r}, but must be one of: {options}")
    return value


@functools.cache
def _keywords(function: Callable[..., Any]) -> frozenset[str]:
    return frozenset(inspect.signature(function).parameters)


@functools.cache
def _attribute_kinds(function: Callable[..., Any]) -> dict[str, type]:
    return {
        name: _KINDS[parameter.annotation]
        for name, parameter in inspect.signature(function).parameters.items()
        if parameter.kind is parameter.KEYWORD_ONLY and parameter.annotation in _KINDS
    }


@functools.lru_cache(1024)
def keyword_of(attribute: str) -> str:
    """`transA` is `trans_a`."""
    return re.sub(r"(?<=[a-z])([A-Z])", r"_\1", attribute).lower()
