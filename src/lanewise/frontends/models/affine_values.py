"""Recognises integer tensors that exporters compute from positions and sizes alone."""

from __future__ import annotations

from typing import NamedTuple

from lanewise.frontends.models.known import size_array
from lanewise.graph.definitions import operation_of
from lanewise.graph.nodes import Node, Value
from lanewise.graph.types import INT64
from lanewise.ir.sizes import Shape, Size
from lanewise.ops.primitives.elementwise import ELEMENTWISE
from lanewise.ops.primitives.movement import SCATTER, VIEW, IndexMap
from lanewise.ops.primitives.sources import COORDINATE, known_array

_MOST_DEPTH = 12


class Affine(NamedTuple):
    """Each element is `start`, plus its index along each axis times that axis's step."""

    start: Size
    steps: Shape

    @property
    def is_uniform(self) -> bool:
        return all(step == 0 for step in self.steps)


def affine_form(value: Value, depth: int = _MOST_DEPTH) -> Affine | None:
    """None if it has none, or none was found."""
    node, no_steps = value.node, (0,) * value.ndim
    if node is None or value.dtype != INT64 or not depth:
        return None
    if node.operation is COORDINATE:
        return Affine(node.attributes["start"], node.attributes["steps"])
    if node.operation is operation_of(size_array) and value.size == 1:
        return Affine(node.attributes["sizes"][0], no_steps)
    array = known_array(value)
    if array is not None and array.size == 1:
        return Affine(int(array.item()), no_steps)
    if node.operation is VIEW:
        return _of_view(node, depth - 1)
    if node.operation is ELEMENTWISE and node.attributes["function"] in ("add", "multiply"):
        left, right = (affine_form(operand, depth - 1) for operand in node.operands)
        if left and right:  # A scalar operand has no steps.
            left, right = (form._replace(steps=form.steps or no_steps) for form in (left, right))
            return (_sum if node.attributes["function"] == "add" else _product)(left, right)
    return None


def _sum(left: Affine, right: Affine) -> Affine:
    steps = tuple(first + second for first, second in zip(left.steps, right.steps, strict=True))
    return Affine(left.start + right.start, steps)


def _product(left: Affine, right: Affine) -> Affine | None:
    factor, form = (left, right) if left.is_uniform else (right, left)
    if not factor.is_uniform:
        return None
    return Affine(form.start * factor.start, tuple(step * factor.start for step in form.steps))


def _of_view(node: Node, depth: int) -> Affine | None:
    """Indices are often stacked and then taken apart, so a view may be one part of a stack."""
    (array,) = node.operands
    index, shape = node.attributes["index"], node.results[0].shape
    while (write := array.comes_from(SCATTER)) and len(write.operands) == 2:
        place, patch = write.attributes["index"], write.operands[1]
        is_same_region = _region(place, patch.shape) == _region(index, shape)
        if write.attributes["combine"] is None and is_same_region:
            form = affine_form(patch, depth)
            if form is None:
                return None
            pairs = zip(form.steps, patch.shape, strict=True)
            steps = iter([step for step, size in pairs if size != 1])
            return Affine(form.start, tuple(0 if size == 1 else next(steps) for size in shape))
        if not _are_apart(place, index):
            return None
        array = write.operands[0]
    form = affine_form(array, depth)
    if form is None:
        return None
    return Affine(form.start + index.origin(form.steps), index.strides(form.steps))


def _region(index: IndexMap, shape: Shape) -> object:
    """It is equal for two windows on the same elements in the same order."""
    pairs = zip(shape, index.moves, strict=True)
    return index.starts, [(size, moves) for size, moves in pairs if size != 1]


def _are_apart(first: IndexMap, second: IndexMap) -> bool:
    """Whether they stay at different positions of some axis."""
    moving = {move.axis for moves in (*first.moves, *second.moves) for move in moves}
    gaps = (left - right for left, right in zip(first.starts, second.starts, strict=True))
    return any(
        axis not in moving and isinstance(gap, int) and gap != 0 for axis, gap in enumerate(gaps)
    )
