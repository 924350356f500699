"""Chooses the kernel for each matrix product and convolution, and packs its weights."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from lanewise.codegen.targets import Target
from lanewise.graph.definitions import operation_of
from lanewise.graph.nodes import Graph, Node, Value
from lanewise.graph.rewriting import rewrite
from lanewise.graph.types import FLOAT32, part_dtype
from lanewise.ops.composites.convolution import convolve
from lanewise.ops.composites.linear_algebra import matmul
from lanewise.ops.composites.packed import (
    convolve_by_winograd,
    convolve_depthwise,
    in_panels,
    packed_product,
)
from lanewise.ops.composites.shapes import (
    full,
    move_axis,
    repeat,
    slice_axis,
    squeeze,
    transpose,
    unsqueeze,
)
from lanewise.ops.composites.statistics import reduce
from lanewise.ops.maps.plan import LONGEST_UNROLLED
from lanewise.ops.primitives.movement import VIEW, IndexMap, Move, reshape, view
from lanewise.ops.primitives.reductions import MATMUL
from lanewise.ops.primitives.sources import constant
from lanewise.ops.products.channelwise import WEIGHTED, Channelwise
from lanewise.ops.products.cook_toom import CookToom
from lanewise.ops.products.operator import PackedProduct
from lanewise.ops.products.tile import Tile
from lanewise.ops.products.winograd import Winograd
from lanewise.ops.sliding import Sliding
from lanewise.transforms.convolution_costs import cheapest_schemes
from lanewise.transforms.weights import arranged, stored_array


def choose_products(graph: Graph, target: Target) -> Graph:
    def rule(node: Node, operands: tuple[Value, ...]) -> Sequence[Value] | None:
        result = None
        if node.operation is MATMUL:
            result = _product(*operands, target=target)
        elif node.operation is operation_of(convolve):
            result = _convolution(*operands, **node.attributes, target=target)
        return None if result is None else [result]

    return rewrite(graph, rule)


def _product(left: Value, right: Value, *, target: Target) -> Value | None:
    (rows, depth), columns = left.shape[-2:], right.shape[-1]
    if depth == 0:
        return full((*left.shape[:-1], columns), 0, left.dtype)
    is_shallow = depth in range(LONGEST_UNROLLED + 1)
    shared = _shared_matrix(right)
    if shared and stored_array(shared) and not (target.group or is_shallow or columns == 1):
        return _packed(left, unsqueeze(shared, 0), (), target)
    if 1 not in (math.prod(left.shape[:-1]) if shared else rows, columns) and not is_shallow:
        return None
    # With one row or column, or few terms, no element is reused enough to repay packing it.
    terms = unsqueeze(left, left.ndim) * unsqueeze(right, right.ndim - 2)
    return squeeze(reduce(terms, "sum", [left.ndim - 1]), [left.ndim - 1])


def _shared_matrix(stack: Value) -> Value | None:
    """The one matrix that a stack repeats."""
    batch, node = range(stack.ndim - 2), stack.comes_from(VIEW)
    is_repeated = node is not None and not any(node.attributes["index"].moves[: len(batch)])
    return squeeze(stack, batch) if is_repeated or math.prod(stack.shape[:-2]) == 1 else None


def _packed(x: Value, columns: Value, axes: tuple[Sliding, ...], target: Target) -> Value:
    """`columns` is (groups, *terms, a group's columns)."""
    groups, count = int(columns.shape[0]), int(columns.shape[-1])
    tile = Tile.choose(count, part_dtype(x.dtype), target)
    panels = arranged(columns, lambda y: in_panels(y, tile.width), ("panels", tile.width), target)
    packed = reshape(panels, (*panels.shape[:2], math.prod(columns.shape[1:-1]), tile.width))
    return packed_product(x, packed, options=PackedProduct(tile, groups * count, axes))


def _convolution(
    x: Value, weights: Value, *, axes: tuple[Sliding, ...], groups: int, target: Target
) -> Value:
    filters, channels, *taps = map(int, weights.shape)
    if channels == 1 and groups > 1:
        by_taps = arranged(weights, lambda y: move_axis(squeeze(y, [1]), 0, -1), "depthwise")
        spread = repeat(x, x.ndim - 1, filters // groups)
        return convolve_depthwise(spread, by_taps, options=Channelwise(WEIGHTED, axes))
    if groups == 1 and (result := _by_winograd(x, weights, axes, target)):
        return result
    if all(axis.is_pointwise(length) for axis, length in zip(axes, x.shape[1:], strict=False)):
        for number, axis in enumerate(axes, 1):
            x = slice_axis(x, number, 0, axis.windows, axis.stride)
        axes = ()
    grouped = _split_filters(weights, groups)
    return _packed(x, transpose(grouped, (0, *range(3, 3 + len(taps)), 2, 1)), axes, target)


def _split_filters(weights: Value, groups: int) -> Value:
    """As (groups, a group's filters, ...). It is a view, so that a constant stays one."""
    starts, moves = IndexMap.identity(weights.ndim)
    count = weights.shape[0] // groups
    index = IndexMap(starts, ((Move(0, count),), *moves))
    return view(weights, (groups, count, *weights.shape[1:]), index)


def _by_winograd(
    x: Value, weights: Value, axes: tuple[Sliding, ...], target: Target
) -> Value | None:
    stored = stored_array(weights)
    if stored is None or x.dtype != FLOAT32 or len(axes) > 2 or any(a.stride > 1 for a in axes):
        return None
    if len(axes) == 1:
        line = _by_winograd(
            unsqueeze(x, 1), unsqueeze(weights, 2), (Sliding(1, 1, 1, 0, 1), *axes), target
        )
        return line and squeeze(line, [1])
    tile = Tile.choose(weights.shape[0], part_dtype(x.dtype), target)
    schemes = cheapest_schemes(x.shape, int(weights.shape[0]), axes, tile)
    if schemes is None or not np.isfinite(stored[0].sum()):
        return None
    packed = arranged(weights, lambda y: _transformed(y, schemes, tile), (schemes, tile))
    plain = weights if stored[0].flags.c_contiguous else arranged(weights, lambda y: y, "plain")
    return convolve_by_winograd(x, packed, plain, options=Winograd(tile, schemes, axes))


def _transformed(weights: Value, schemes: tuple[CookToom, CookToom], tile: Tile) -> Value:
    """As (panels, points, channels, width)."""
    filters, channels, *taps = weights.shape
    matrix = np.kron(*(scheme.weight_matrix() for scheme in schemes)).astype(np.float32)
    by_taps = transpose(reshape(weights, (1, filters, channels, math.prod(taps))), (0, 3, 2, 1))
    panels = squeeze(in_panels(by_taps, tile.width), [0])
    flat = reshape(panels, (*panels.shape[:2], channels * tile.width))
    points = matmul(constant(matrix), flat)
    return reshape(points, (*points.shape[:2], channels, tile.width))
