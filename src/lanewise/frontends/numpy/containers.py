"""Looks inside the tuples, lists, dicts and slices that arguments and results are made of."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


def is_tuple_kind(kind: type) -> bool:
    """Whether it is a plain or a named tuple, which can be made again from its items."""
    return kind is tuple or (issubclass(kind, tuple) and hasattr(kind, "_make"))


def remade(kind: type, items: list[Any]) -> Any:
    return getattr(kind, "_make", kind)(items)


def map_nested(function: Callable[[Any], Any], value: Any) -> Any:
    """Applies a function to each leaf. A container that holds nothing new is kept as it is."""
    kind = type(value)
    if kind is slice:
        return slice(*map_nested(function, (value.start, value.stop, value.step)))
    if kind is not list and kind is not dict and not is_tuple_kind(kind):
        return function(value)
    old = list(value.values() if kind is dict else value)
    new = [map_nested(function, item) for item in old]
    if are_identical(old, new):
        return value
    return dict(zip(value, new, strict=True)) if kind is dict else remade(kind, new)


def map_tuples(function: Callable[[Any], Any], value: Any) -> Any:
    """As `map_nested`, but lists and dicts are leaves, since a copy would miss changes to them."""
    if not is_tuple_kind(type(value)):
        return function(value)
    new = [map_tuples(function, item) for item in value]
    return value if are_identical(list(value), new) else remade(type(value), new)


def are_identical(first: list[Any], second: list[Any]) -> bool:
    return list(map(id, first)) == list(map(id, second))


def leaves(value: Any) -> list[Any]:
    found: list[Any] = []

    def collect(leaf: Any) -> Any:
        found.append(leaf)
        return leaf

    map_nested(collect, value)
    return found


def cell_contents(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # It has not been assigned yet.
        return None
