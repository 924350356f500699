"""An *outline* is a recording without its integers: sizes, strides and the starts of slices.

Recordings that have the same outline can share one executable.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from lanewise.graph.definitions import as_list
from lanewise.graph.nodes import Graph, Value, building
from lanewise.graph.types import Element, TensorType, part_dtype
from lanewise.ir.sizes import Size
from lanewise.ops.geometry import Geometry
from lanewise.ops.maps.plan import LONGEST_UNROLLED
from lanewise.ops.primitives.sources import Data, constant, literal
from lanewise.transforms.interface import Argument, Output


@dataclass(frozen=True, eq=False)
class Action:
    """What a step does. Equal ones are one object, so that long outlines compare quickly."""

    build: Callable[..., Any]  # It takes the operands, the options, and then tuples of sizes.
    operand_count: int
    options: tuple[Any, ...]
    size_counts: tuple[int, ...]


class ArrayInput(NamedTuple):
    """Its integers are its shape, and then its strides unless it has an order."""

    dtype: Element
    rank: int
    order: tuple[int, ...] | None  # It is None if the array has gaps.
    fixed: tuple[int, ...]  # Short axes get kernels of their own. The others have 0 here.

    @classmethod
    def of(cls, geometry: Geometry) -> tuple[ArrayInput, tuple[int, ...]]:
        shape, rank = geometry.shape, len(geometry.shape)
        fixed = [1 if size == 1 else 0 for size in shape]
        if rank > 1 and shape[-1] <= LONGEST_UNROLLED:
            fixed[-1] = shape[-1]
        if geometry.is_dense:
            return cls(geometry.numpy, rank, tuple(geometry.order), tuple(fixed)), shape
        return cls(geometry.numpy, rank, None, tuple(fixed)), (*shape, *geometry.strides)


class Delivery(NamedTuple):
    """A value that a program gives, and where it goes."""

    value: int
    output: Output


class Outline(NamedTuple):
    """Values are numbered in order: the arrays, the numbers, then the actions' results."""

    arrays: tuple[ArrayInput, ...]
    numbers: tuple[Element, ...]  # Those of one dtype are passed in one array, after the others.
    actions: tuple[Action, ...]
    operands: tuple[int, ...]  # Those of every action, end to end.
    deliveries: tuple[Delivery, ...]

    @property
    def outputs(self) -> list[Output]:
        return [delivery.output for delivery in self.deliveries]


def build_graph(
    outline: Outline, integers: Sequence[Size], built_in: Sequence[Any] | None = None
) -> tuple[Graph, list[Argument]]:
    """`built_in` has a value for each array and number that is to be constant, and else None."""
    remaining = iter(integers)
    fixed = itertools.repeat(None) if built_in is None else iter(built_in)
    values: list[Value] = []
    arguments: list[Argument] = []
    with building() as graph:
        for array in outline.arrays:
            shape = _take(remaining, array.rank)
            if array.order is None:
                strides = _take(remaining, array.rank)
            else:
                strides = Geometry.dense(shape, part_dtype(array.dtype), array.order).strides
            if (data := next(fixed)) is not None:
                values.append(constant(Data(data)))
                continue
            values.append(graph.input(TensorType(shape, array.dtype)))
            arguments.append(Argument(len(arguments), strides))

        first_group = len(arguments)
        group_sizes: Counter[Element] = Counter()
        for dtype in outline.numbers:
            if (number := next(fixed)) is not None:
                values.append(literal(number, dtype))
                continue
            position = group_sizes[dtype]
            group_sizes[dtype] += 1
            values.append(graph.input(TensorType((), dtype)))
            arguments.append(Argument(first_group + list(group_sizes).index(dtype), (), position))

        numbers = iter(outline.operands)
        for action in outline.actions:
            operands = [values[number] for number in _take(numbers, action.operand_count)]
            sizes = [_take(remaining, count) for count in action.size_counts]
            values += as_list(action.build(*operands, *action.options, *sizes))
    graph.outputs = [values[delivery.value] for delivery in outline.deliveries]
    return graph, arguments


def _take(items: Iterator[Any], count: int) -> tuple[Any, ...]:
    return tuple(itertools.islice(items, count))
