"""Folds a convolution's neighbours into it: zero padding before, and scales for each channel after.

A batch norm is such a scale, and its shifts join into one bias.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from lanewise.graph.definitions import operation_of
from lanewise.graph.nodes import Graph, Node, Value, current_graph
from lanewise.graph.rewriting import all_nodes, readers_of, rewrite
from lanewise.ops.composites.convolution import convolve
from lanewise.ops.composites.shapes import transpose
from lanewise.ops.primitives.elementwise import function_of
from lanewise.ops.primitives.movement import SCATTER, VIEW, IndexMap
from lanewise.ops.primitives.sources import constant, known_number
from lanewise.ops.sliding import Sliding
from lanewise.transforms.weights import stored_array, vector_along

_CONVOLVE = operation_of(convolve)


class _Affine(NamedTuple):
    """A value is a convolution's result, scaled and shifted by channel, and then transposed."""

    convolution: Node  # In the new graph.
    scale: NDArray[np.float64]
    shift: NDArray[np.float64]
    order: tuple[int, ...]
    steps: int = 0


def fold_into_weights(graph: Graph) -> Graph:
    if not any(node.operation is _CONVOLVE for node in all_nodes(graph)):
        return graph
    readers, affine = readers_of(graph), dict[Value, _Affine]()

    def rule(node: Node, operands: tuple[Value, ...]) -> Sequence[Value] | None:
        if node.operation is _CONVOLVE:
            x, axes = _unpadded(operands[0], node.attributes["axes"])
            result = convolve(x, operands[1], axes=axes, groups=node.attributes["groups"])
            if result.node and result.dtype.kind == "f" and stored_array(operands[1]):
                ones = np.ones(int(result.shape[-1]))
                affine[node.results[0]] = _Affine(result.node, ones, 0 * ones, (*range(x.ndim),))
            return [result]
        later = _extended(node, affine, readers)
        if later is None:
            return None
        affine[node.results[0]] = later
        (reader, *others) = readers[node.results[0]]
        goes_on = not others and reader is not None and _extended(reader, affine, readers)
        return None if goes_on or later.steps < 2 else _folded(later)

    return rewrite(graph, rule)


def _order_of(view: Node) -> list[int] | None:
    """The permutation that a view is, if it is no more than that."""
    index = view.attributes["index"]
    (source,) = view.operands
    (result,) = view.results
    moving = [moves[0].axis for moves in index.moves if moves]
    still = iter(axis for axis in range(source.ndim) if axis not in moving)
    order = [moves[0].axis if moves else next(still, 0) for moves in index.moves]
    if sorted(order) != list(range(source.ndim)):
        return None
    identity = IndexMap.identity(source.ndim)
    expected = identity._replace(moves=tuple(identity.moves[axis] for axis in order))
    is_whole = result.shape == tuple(source.shape[axis] for axis in order)
    return order if is_whole and expected.canonical(result.shape) == index else None


def _unpadded(x: Value, axes: tuple[Sliding, ...]) -> tuple[Value, tuple[Sliding, ...]]:
    outer = x.comes_from(VIEW)
    order = _order_of(outer) if outer else list(range(x.ndim))
    padding = (outer.operands[0] if outer else x).comes_from(SCATTER)
    if not order or not padding or len(padding.operands) > 2 or padding.attributes["combine"]:
        return x, axes
    fill, source = padding.operands
    index = padding.attributes["index"]
    is_box = (
        source.ndim == x.ndim
        and index.moves == IndexMap.identity(x.ndim).canonical(source.shape).moves
    )
    if known_number(fill) != 0 or not is_box:
        return x, axes
    inner, starts = transpose(source, order), [index.starts[axis] for axis in order]
    if (inner.shape[0], inner.shape[-1]) != (x.shape[0], x.shape[-1]):
        return x, axes
    pairs = zip(axes, starts[1:-1], strict=True)
    return inner, tuple(axis._replace(before=axis.before + start) for axis, start in pairs)


def _extended(node: Node, affine: dict[Value, _Affine], readers: Any) -> _Affine | None:
    """What a node gives, if it is the only reader of an affine value and keeps it so."""
    known = [
        operand for operand in node.operands if operand in affine and len(readers[operand]) == 1
    ]
    if len(known) != 1 or len(node.results) != 1:
        return None
    earlier = affine[known[0]]
    if node.operation is VIEW:
        order = _order_of(node)
        if order is None:
            return None
        return earlier._replace(order=tuple(earlier.order[axis] for axis in order))
    function, position = function_of(node.results[0]), node.operands.index(known[0])
    if function not in ("add", "multiply") and (function not in ("subtract", "divide") or position):
        return None
    vector = vector_along(node.operands[1 - position], earlier.order.index(known[0].ndim - 1))
    if vector is None or not np.isfinite(vector).all():
        return None
    with np.errstate(all="ignore"):
        operate = getattr(np, str(function))
        scale = earlier.scale
        if function in ("multiply", "divide"):
            scale = operate(scale, vector)
        shift = operate(earlier.shift, vector)
        return earlier._replace(scale=scale, shift=shift, steps=earlier.steps + 1)


def _folded(affine: _Affine) -> list[Value] | None:
    x, weights = affine.convolution.operands
    (result,) = affine.convolution.results
    stored = stored_array(weights)
    assert stored is not None
    with np.errstate(all="ignore"):
        scale, shift = affine.scale.astype(x.dtype), affine.shift.astype(x.dtype)
        if (scale != 1).any():
            scaled = stored[0] * scale.reshape(-1, *[1] * (weights.ndim - 1))
            if not np.isfinite(scaled.sum()):
                return None
            graph = current_graph()
            label, graph.label = graph.label, affine.convolution.label  # A profile names it.
            result = convolve(x, constant(scaled), **affine.convolution.attributes)
            graph.label = label
    return [transpose(result + constant(shift), affine.order)] if np.isfinite(shift).all() else None
