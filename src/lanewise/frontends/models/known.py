"""Small tensors whose elements are known while a model is translated. They may hold open sizes.

Exporters spell arithmetic on shapes as operators on tensors. Such an operator is translated as any
other is, but into a scratch graph, which `evaluate_known` then runs on sizes.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lanewise.frontends.models.guesses import guess_at_least
from lanewise.graph.definitions import composite, operation_of
from lanewise.graph.evaluator import evaluate_node
from lanewise.graph.nodes import Graph, Node, Value
from lanewise.graph.types import Element
from lanewise.ir.sizes import Shape, Size, is_at_least, is_fixed, larger, smaller
from lanewise.ops.composites.shapes import stack
from lanewise.ops.primitives.control import CHECK
from lanewise.ops.primitives.elementwise import ELEMENTWISE, cast
from lanewise.ops.primitives.movement import GATHER, RESHAPE, SCATTER, VIEW, reshape
from lanewise.ops.primitives.reductions import COMBINED_BY, REDUCE
from lanewise.ops.primitives.sources import COORDINATE, constant, known_array, literal, size_value
from lanewise.transforms.fold import can_evaluate

MOST_ELEMENTS = 128


@composite
def size_array(*, sizes: Shape, shape: tuple[int, ...], dtype: Element) -> Value:
    return cast(reshape(stack(list(map(size_value, sizes)), 0), shape), dtype)


class KnownTensor:
    """A constant of any size, or a small tensor of sizes, whose array then holds objects."""

    __slots__ = ("array", "dtype")

    def __init__(self, array: NDArray[Any], dtype: Element | None = None) -> None:
        self.dtype: Element = array.dtype if dtype is None else dtype
        is_settled = array.dtype == object and is_fixed(array.flat)
        self.array = _wrapped(array).astype(self.dtype) if is_settled else array

    @classmethod
    def of_sizes(cls, sizes: Sequence[Size], shape: Sequence[int], dtype: Element) -> KnownTensor:
        return cls(np.array(sizes, object).reshape(shape), dtype)

    @classmethod
    def behind(cls, value: Value) -> KnownTensor | None:
        """The elements of a graph's value, or None if they depend on data."""
        if node := value.comes_from(operation_of(size_array)):
            return cls.of_sizes(node.attributes["sizes"], node.attributes["shape"], value.dtype)
        array = known_array(value)
        return None if array is None else cls(array)

    @property
    def is_open(self) -> bool:
        return self.array.dtype.kind == "O"

    @property
    def is_small(self) -> bool:
        return self.array.size <= MOST_ELEMENTS

    @property
    def key(self) -> object:
        """Equal for small tensors that are equal."""
        elements = tuple(self.array.flat) if self.is_open else self.array.tobytes()
        return elements, self.array.shape, self.dtype

    def value(self) -> Value:
        """In the graph that is being built."""
        array = self.array
        if self.is_open:
            return size_array(sizes=tuple(array.flat), shape=array.shape, dtype=self.dtype)
        # An importer may have left a note on the dtype, which a literal would lose.
        return (
            constant(array) if array.ndim or array.dtype.metadata else literal(array, array.dtype)
        )


def _wrapped(integers: NDArray[Any]) -> NDArray[np.int64]:
    """Python's integers, as int64 arithmetic would have left them."""
    unsigned = np.array([int(integer) % 2**64 for integer in integers.flat], np.uint64)
    return unsigned.view(np.int64).reshape(integers.shape)


def evaluate_known(graph: Graph) -> list[KnownTensor] | None:
    """The outputs of a graph with no inputs, unless something in it must wait for a call."""
    known: dict[Value, KnownTensor] = {}
    for node in graph.nodes:
        results = _evaluated(node, [known[operand] for operand in node.operands])
        if results is None:
            return None
        known.update(zip(node.results, results, strict=True))
    return [known[output] for output in graph.outputs]


def _evaluated(node: Node, operands: list[KnownTensor]) -> list[KnownTensor] | None:
    shapes: list[Any] = [result.shape for result in node.results]
    if not all(is_fixed(shape) and math.prod(shape) <= MOST_ELEMENTS for shape in shapes):
        return None
    given = KnownTensor.behind(node.results[0]) if len(shapes) == 1 else None
    if given is not None:
        return [given]
    arrays = [operand.array for operand in operands]
    if node.operation is CHECK:
        return [] if arrays[0].all() else None
    if can_evaluate(node) and not any(operand.is_open for operand in operands):
        return [KnownTensor(array.copy()) for array in evaluate_node(node, arrays, {})]
    if len(shapes) != 1 or node.results[0].dtype.kind not in "iub":
        return None
    sizes = _on_sizes(node, operands, shapes[0])
    if sizes is None or None in sizes:
        return None
    result = KnownTensor.of_sizes(sizes, shapes[0], node.results[0].dtype)
    # A narrower type could wrap around where a size would not.
    return None if result.is_open and result.dtype.itemsize < 4 else [result]


def _on_sizes(node: Node, operands: list[KnownTensor], shape: tuple[int, ...]) -> list[Any] | None:
    """The elements of the result, with None for any that cannot be said in sizes."""
    operation, attributes = node.operation, node.attributes
    arrays = [operand.array.astype(object) for operand in operands]
    if operation is COORDINATE:
        start, steps = attributes["start"], attributes["steps"]
        return [sum(map(operator.mul, index, steps), start) for index in np.ndindex(shape)]
    if operation is ELEMENTWISE and attributes["function"] in _FUNCTIONS:
        if attributes["function"] == "cast" and node.results[0].dtype.kind == "b":
            return [_negated(_equal(size, 0)) for size in arrays[0].flat]
        function = _FUNCTIONS[attributes["function"]]
        return [function(*sizes) for sizes in np.broadcast(*arrays)]
    if operation is REDUCE and arrays[0].size:
        rows = np.moveaxis(arrays[0], attributes["axes"], range(-len(attributes["axes"]), 0))
        combine = _FUNCTIONS[COMBINED_BY[attributes["kind"]]]
        return [functools.reduce(combine, row) for row in rows.reshape(math.prod(shape), -1)]
    is_move = operation in (VIEW, RESHAPE, GATHER, SCATTER) and not attributes.get("combine")
    return _moved(node, operands) if is_move and can_evaluate(node) else None


def _moved(node: Node, operands: list[KnownTensor]) -> list[Any] | None:
    """The elements are numbered, and the node moves their numbers."""
    count = 2 if node.operation is SCATTER else 1
    if any(index.is_open for index in operands[count:]):
        return None
    elements: list[Any] = []
    numbered = []
    for operand in operands[:count]:
        numbered.append(np.arange(operand.array.size).reshape(operand.array.shape) + len(elements))
        elements += operand.array.reshape(-1).tolist()
    (moved,) = evaluate_node(node, [*numbered, *(index.array for index in operands[count:])], {})
    return [elements[number] for number in moved.flat]


def _at_least(size: Size, least: Size) -> bool | None:
    """Exporters test for -1, 0 and 1, which sizes seldom are. Other tests wait for the call."""
    if is_at_least(size, least) or is_at_least(least, size + 1):
        return is_at_least(size, least)
    is_guessed = any(isinstance(side, int) and side <= 2 for side in (size, least))
    return guess_at_least(size, least) if is_guessed else None


def _negated(truth: bool | None) -> bool | None:
    return None if truth is None else not truth


def _equal(first: Size, second: Size) -> bool | None:
    if isinstance(second, int):
        first, second = second, first
    return _at_least(first, second) and _at_least(second, first)


def _truncated_remainder(dividend: Size, divisor: Size) -> Size | None:
    return dividend % divisor if _at_least(dividend, 0) and _at_least(divisor, 1) else None


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "cast": lambda size: size,
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "negative": operator.neg,
    "floor_divide": lambda size, divisor: None if divisor == 0 else size // divisor,
    "remainder": lambda size, divisor: None if divisor == 0 else size % divisor,
    "fmod": _truncated_remainder,
    "absolute": lambda size: larger(size, -size),
    "maximum": larger,
    "minimum": smaller,
    "where": lambda condition, if_true, if_false: if_true if condition else if_false,
    "equal": _equal,
    "not_equal": lambda first, second: _negated(_equal(first, second)),
    "greater_equal": _at_least,
    "less_equal": lambda first, second: _at_least(second, first),
    "greater": lambda first, second: _negated(_at_least(second, first)),
    "less": lambda first, second: _negated(_at_least(first, second)),
}
