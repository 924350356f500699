"""Sequences and optionals. Each is a Python list, or None, so its length is known in advance."""

from __future__ import annotations

from typing import Any

from lanewise.frontends.models.known import KnownTensor
from lanewise.frontends.models.operands import axis_of, fixed_number, known_sizes, scalar, sizes
from lanewise.frontends.models.slicing import split_into
from lanewise.frontends.models.source import UnsupportedError
from lanewise.frontends.onnx.file import OnnxGraph
from lanewise.frontends.onnx.registry import translates
from lanewise.frontends.onnx.scope import Scope, values
from lanewise.graph.nodes import Value, require_at_least
from lanewise.graph.types import BOOL, INT64
from lanewise.ir.errors import ArgumentError, BoundsError
from lanewise.ops.composites.indexing import read_at
from lanewise.ops.composites.shapes import concatenate, squeeze, stack

MOST_ITEMS = 100_000


def _position(given: Value | None, length: int, *, may_be_end: bool = False) -> int:
    """`may_be_end` allows the place after the last item, where an insertion goes by default."""
    last = length if may_be_end else length - 1
    position = last if given is None else fixed_number(given, "position")
    if not -length <= position <= last:
        raise BoundsError(f"the position {position} is outside a sequence of {length}")
    return position + length if position < 0 else position


@translates("SequenceConstruct", "SequenceEmpty")
def construct(*items: Value, dtype: int | None = None) -> list[Value]:
    return list(items)


@translates("SequenceLength")
def length_of(items: list[Value]) -> KnownTensor:
    return KnownTensor.of_sizes([len(items)], (), INT64)


@translates("SequenceAt")
def item_at(items: list[Value], position: Value) -> Value:
    if known_sizes(position) is None and len({item.type for item in items}) == 1:
        return read_at(stack(items, 0), [scalar(position, "position")], [0], 0)
    return items[_position(position, len(items))]


@translates("SequenceInsert")
def insert(items: list[Value], item: Value, position: Value | None = None) -> list[Value]:
    if items and items[0].dtype != item.dtype:
        raise ArgumentError(f"a sequence of {items[0].dtype} cannot hold {item.dtype}")
    place = _position(position, len(items), may_be_end=True)
    return [*items[:place], item, *items[place:]]


@translates("SequenceErase")
def erase(items: list[Value], position: Value | None = None) -> list[Value]:
    place = _position(position, len(items))
    return [*items[:place], *items[place + 1 :]]


@translates("SplitToSequence")
def split_to_sequence(
    x: Value, split: Value | None = None, *, axis: int = 0, keepdims: int = 1
) -> list[Value]:
    axis = axis_of(axis, x.ndim)
    if split is not None and split.ndim:
        return split_into(x, axis, sizes(split, "split"))
    step = 1 if split is None else fixed_number(split, "split")
    require_at_least(step, 1, "its split must be positive")
    count, rest = divmod(int(x.shape[axis]), step)
    if count > MOST_ITEMS:
        raise UnsupportedError(f"a sequence may have at most {MOST_ITEMS:,} tensors")
    lengths = [step] * count
    if rest:
        lengths.append(rest)
    parts = split_into(x, axis, lengths)
    return parts if keepdims or split is not None else [squeeze(part, [axis]) for part in parts]


@translates("ConcatFromSequence")
def join(items: list[Value], *, axis: int, new_axis: int = 0) -> Value:
    require_at_least(len(items), 1, "its sequence is empty")
    axis = axis_of(axis, items[0].ndim + bool(new_axis))
    return stack(items, axis) if new_axis else concatenate(items, axis)


@translates("SequenceMap")
def map_over(first: list[Value], *others: Any, body: OnnxGraph, scope: Scope) -> tuple[Any, ...]:
    results = []
    for number in range(len(first)):
        inputs = [
            operand[number] if isinstance(operand, list) else operand
            for operand in (first, *others)
        ]
        results.append(values(scope.inline(body, inputs)))
    return tuple([row[column] for row in results] for column in range(len(body.outputs)))


@translates("Optional")
def optional(item: Any = None, *, type: None = None) -> Any:
    return item


@translates("OptionalHasElement")
def has_element(item: Any = None) -> KnownTensor:
    return KnownTensor.of_sizes([item is not None], (), BOOL)


@translates("OptionalGetElement")
def element_of(item: Any) -> Any:
    if item is None:
        raise ArgumentError("its optional is empty")
    return item
