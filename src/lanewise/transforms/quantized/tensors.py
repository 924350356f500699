"""Finds the integers behind a value, through any views of it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lanewise.graph.definitions import operation_of
from lanewise.graph.nodes import Node, Value
from lanewise.graph.types import Element
from lanewise.ops.composites.quantized import INT8, UINT8, centre, dequantize_linear, flip_sign
from lanewise.ops.composites.shapes import slice_axis
from lanewise.ops.primitives.movement import RESHAPE, VIEW, broadcast_to, reshape, view
from lanewise.ops.primitives.sources import constant, known_array, literal
from lanewise.transforms.fold import can_evaluate, constant_value

BYTES = (INT8, UINT8)
_LARGEST_COMPARED = 1 << 31  # Elements of a broadcast constant that may be spelled out.


def unviewed(value: Value) -> tuple[Value, Callable[[Value], Value]]:
    """What a value is a view of, and a function that takes the same view of another like that."""
    views: list[Node] = []
    while value.node is not None and value.node.operation in (VIEW, RESHAPE):
        views.append(value.node)
        value = value.node.operands[0]

    def same_view(other: Value) -> Value:
        for node in reversed(views):
            other = (view if node.operation is VIEW else reshape)(other, **node.attributes)
        return other

    return value, same_view


def elements_of(value: Value) -> NDArray[Any] | None:
    """Those of a constant or a literal, or of a view of one."""
    source = value
    while source.node and source.node.operation in (VIEW, RESHAPE) and can_evaluate(source.node):
        source = source.node.operands[0]
    if known_array(source) is None or int(value.size) > _LARGEST_COMPARED:
        return None
    return constant_value(value)


def compact(value: Value) -> Value:
    """With a size of 1 along each axis that it does not vary along. One number has no axes."""
    if node := value.comes_from(VIEW):
        for axis, moves in enumerate(node.attributes["index"].moves):
            value = value if moves else slice_axis(value, axis, 0, 1)
    if (array := elements_of(value)) is None:
        return reshape(value, ()) if value.size == 1 else value
    for axis in range(array.ndim):
        first = array.take([0], axis)
        array = first if (array == first).all() else array
    return constant(np.array(array.reshape(()) if array.size == 1 else array))


class Quantized(NamedTuple):
    """The scale and the zero point are `compact`. Plain integers have no scale."""

    q: Value
    scale: Value | None
    zero_point: Value

    @classmethod
    def behind(cls, value: Value) -> Quantized | None:
        """The integers that a value is dequantized or centred from, if there are any."""
        source, same_view = unviewed(value)
        node = source.comes_from(operation_of(dequantize_linear))
        node = node or source.comes_from(operation_of(centre))
        if node is None:
            return None
        q, *parameters = node.operands
        if q.shape != source.shape:
            return None

        def viewed(parameter: Value) -> Value:
            if not parameter.shape:
                return parameter
            if parameter.size != 1:
                parameter = same_view(broadcast_to(parameter, q.shape))
            return compact(parameter)

        *scale, zero_point = map(viewed, parameters)
        return cls(same_view(q), scale[0] if scale else None, zero_point)

    @property
    def steps(self) -> Value:
        return centre(self.q, self.zero_point)

    @property
    def is_per_tensor(self) -> bool:
        return not (self.zero_point.shape or (self.scale and self.scale.shape))

    def has_one_scale_along(self, axes: Sequence[int]) -> bool:
        shape = self.scale.shape if self.scale else ()
        return not shape or all(shape[axis] == 1 for axis in axes)


def scaled(sums: Value, scale: Value | None) -> Value:
    return sums if scale is None else dequantize_linear(sums, scale, literal(0, sums.dtype))


def as_bytes(q: Value, dtype: Element) -> Value:
    """The same steps as int8 or as uint8. The zero point must be converted too."""
    if q.dtype == dtype:
        return q
    source, same_view = unviewed(q)
    if node := source.comes_from(operation_of(flip_sign)):
        return same_view(node.operands[0])
    if (array := known_array(source)) is not None:
        return same_view(constant(np.array(array.view(UINT8) ^ 128, UINT8).view(dtype)))
    return same_view(flip_sign(source))
