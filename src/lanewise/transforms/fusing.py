"""The formula of each primitive that can fuse, from the formulas of its operands."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from lanewise import kernel as k
from lanewise.graph.nodes import Node
from lanewise.graph.types import Element, part_dtype
from lanewise.ir.expressions import Expr
from lanewise.ir.sizes import Shape, Size
from lanewise.ops.formulas import ALWAYS, Formula, Window, bound, coordinate, moved
from lanewise.ops.primitives.elementwise import on_elements
from lanewise.ops.primitives.movement import IndexMap
from lanewise.ops.reduction import ReductionRule
from lanewise.transforms.readers import cost_of_node


def filled(shape: Shape, number: Any, dtype: Element) -> Formula:
    parts = (number.real, number.imag) if dtype.kind == "c" else (number,)
    return Formula(shape, [k.constant(_plain(part), part_dtype(dtype)) for part in parts])


def _plain(number: Any) -> Any:
    return number.item() if hasattr(number, "item") else number


def counting(shape: Shape, start: Size, steps: Shape) -> Formula:
    return Formula(shape, [coordinate(Window.of(None, start, shape, steps))])


def viewed(formula: Formula, shape: Shape, index: IndexMap) -> Formula:
    return formula.viewed(shape, lambda strides: (index.origin(strides), index.strides(strides)))


def viewed_window(window: Window, shape: Shape, index: IndexMap) -> Window:
    return moved(window, shape, lambda strides: (index.origin(strides), index.strides(strides)))


def steps_of(node: Node, operands: Sequence[Formula]) -> dict[Node, int]:
    steps: dict[Node, int] = {}
    for operand in operands:
        steps |= operand.steps
    return steps | {node: cost_of_node(node)}


def mapped(node: Node, operands: Sequence[Formula]) -> Formula:
    function, dtype = node.attributes["function"], node.attributes.get("dtype")
    parts = on_elements(function, [operand.parts for operand in operands], dtype)
    return Formula(node.results[0].shape, parts, steps_of(node, operands))


def unrolled(node: Node, operand: Formula) -> Formula:
    """A reduction, as arithmetic on each slice along its axes."""
    axes, shape = node.attributes["axes"], node.results[0].shape
    identity = IndexMap.identity(len(shape))
    counts = (range(size if axis in axes else 1) for axis, size in enumerate(operand.shape))
    slices = (identity._replace(starts=starts) for starts in itertools.product(*counts))
    first, *others = (viewed(operand, shape, index).parts[0] for index in slices)
    combine = ReductionRule(node.attributes["kind"], first.dtype)
    total = combine(combine.identity(1), first)  # As in NumPy, a sum of -0.0 is 0.0.
    for term in others:
        total = combine(total, term)
    steps = {step: cost * (1 + len(others)) for step, cost in operand.steps.items()}
    return Formula(shape, [total], steps | {node: len(others)})


def displacement(indices: Sequence[Formula], sizes: Shape, strides: Shape) -> Expr:
    """How far some indices lead, along axes with these sizes and strides."""
    total = k.constant(0)
    for index, size, stride in zip(indices, sizes, strides, strict=True):
        (given,) = index.parts
        length = _number(size)
        inside = k.minimum(k.maximum(k.where(given < 0, given + length, given), 0), length - 1)
        total += inside * _number(stride)
    return total


def _number(size: Size) -> Expr:
    """It is an argument of the kernel, unless it is too small to vary."""
    return k.constant(size) if size in (0, 1) else coordinate(Window(None, size, ()))


def gathered(node: Node, source: Window, source_shape: Shape, indices: list[Formula]) -> Formula:
    shape, count = node.results[0].shape, len(indices)
    strides = source.strides or (0,) * len(source_shape)
    window = Window.of(source.storage, source.origin, shape, strides[count:])
    distance = displacement(indices, source_shape[:count], strides[:count])
    return Formula(shape, window.read(ALWAYS, distance), steps_of(node, indices))


def overlaid(node: Node, base: Formula | None, patch: Formula) -> Formula:
    """A scatter of a box, as a choice between two reads. An undefined base is None."""
    index, shape = node.attributes["index"], node.results[0].shape
    patch_axes = {moves[0].axis: axis for axis, moves in enumerate(index.moves) if moves}
    is_inside = ALWAYS
    for axis, (start, size) in enumerate(zip(index.starts, shape, strict=True)):
        count = patch.shape[patch_axes[axis]] if axis in patch_axes else 1
        forward = [int(other == axis) for other in range(len(shape))]
        if start != 0:
            is_inside &= bound(Window.of(None, -start, shape, forward))
        if start + count != size:
            is_inside &= bound(
                Window.of(None, start + count - 1, shape, [-step for step in forward])
            )

    def placed(strides: Shape) -> tuple[Size, Shape]:
        moving = [
            strides[patch_axes[axis]] if axis in patch_axes else 0 for axis in range(len(shape))
        ]
        return -index.origin(moving), tuple(moving)

    inside = patch.viewed(shape, placed).guarded(is_inside)
    if base is None or is_inside is ALWAYS:
        return Formula(shape, inside.parts, steps_of(node, [patch]))
    parts = [k.where(is_inside, *sides) for sides in zip(inside.parts, base.parts, strict=True)]
    return Formula(shape, parts, steps_of(node, [base, patch]))
