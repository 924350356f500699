"""The determinant, by Gaussian elimination with partial pivoting."""

from __future__ import annotations

import math

from lanewise.graph.nodes import Value
from lanewise.graph.types import INT64
from lanewise.ops.composites.indexing import take_along_axis
from lanewise.ops.composites.shapes import full, take, unsqueeze
from lanewise.ops.composites.statistics import arg_extreme
from lanewise.ops.primitives.control import while_loop
from lanewise.ops.primitives.elementwise import elementwise, where
from lanewise.ops.primitives.movement import broadcast_to, reshape
from lanewise.ops.primitives.sources import iota, literal, size_value


def determinant(x: Value) -> Value:
    """Of a stack of square matrices, in float32 or float64."""
    count, side = math.prod(x.shape[:-2]), x.shape[-1]
    if side == 0:
        return full(x.shape[:-2], 1, x.dtype)

    def eliminate(step: Value, product: Value, matrices: Value) -> list[Value]:
        rows = iota([side], 0)
        chosen = arg_extreme(where(rows >= step, abs(take(matrices, step, 2)), -1), "max", 1)
        partners = where(elementwise("equal", rows, chosen), step, rows)
        sources = unsqueeze(where(elementwise("equal", rows, step), chosen, partners), 2)
        swapped = take_along_axis(matrices, broadcast_to(sources, matrices.shape), 1, checks=False)
        top = take(swapped, step, 1)
        pivot = unsqueeze(take(top, step, 1), 1)
        factors = where(elementwise("equal", pivot, 0), 0, take(swapped, step, 2) / pivot)
        cleared = swapped - unsqueeze(factors, 2) * unsqueeze(top, 1)
        signed = where(elementwise("equal", chosen, step), pivot, -pivot)
        return [step + 1 < size_value(side), step + 1, product * signed, cleared]

    carried = [literal(0, INT64), full((count, 1), 1, x.dtype), reshape(x, (count, side, side))]
    return reshape(while_loop(size_value(side) > 0, eliminate, carried)[1], x.shape[:-2])
