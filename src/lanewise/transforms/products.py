"""Chooses the kernel for each matrix product and convolution, and packs its weights."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from lanewise.codegen.targets import Target
from lanewise.graph.definitions import operation_of
from lanewise.graph.nodes import Graph, Node, Value
from lanewise.graph.rewriting import rewrite
from lanewise.graph.types import FLOAT32, FLOAT64, part_dtype
from lanewise.ir.sizes import Size, estimate, is_at_least
from lanewise.ops.composites.convolution import convolve
from lanewise.ops.composites.linear_algebra import matmul
from lanewise.ops.composites.packed import (
    convolve_by_winograd,
    convolve_depthwise,
    in_panels,
    packed_product,
)
from lanewise.ops.composites.shapes import (
    concatenate,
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
from lanewise.ops.products.channelwise import Channelwise
from lanewise.ops.products.cook_toom import CookToom
from lanewise.ops.products.gpu.operator import GpuConvolution
from lanewise.ops.products.operator import PackedProduct, describe_product
from lanewise.ops.products.sweep import WEIGHTED
from lanewise.ops.products.tile import Tile
from lanewise.ops.sliding import Sliding
from lanewise.transforms.convolution_costs import choose_winograd
from lanewise.transforms.weights import arranged, stored_array

# Terms, and results. A smaller product with a vector is a sum, which fuses with its neighbours.
_LEAST_FOR_THIN_KERNELS = 64
# Those kernels add their terms in order, which on a long sum is less accurate than `reduce`.
_MOST_TERMS_FOR_THIN_KERNELS = 4096

_MOST_CACHED_WEIGHTS, _FEW_ROWS = 1 << 17, 32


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
    rows, depth = left.shape[-2:]
    columns = right.shape[-1]
    if depth == 0:
        return full((*left.shape[:-1], columns), 0, left.dtype)
    is_shallow = depth in range(LONGEST_UNROLLED + 1)
    matrix = None if target.group else constant_matrix(right)
    if matrix and not is_shallow and columns != 1:
        return product_with_constants(left, [matrix], target)
    all_rows = math.prod(left.shape[:-1]) if is_one_matrix(right) else rows
    if 1 not in (all_rows, columns) and not is_shallow:
        return None
    is_large = min(estimate(depth), estimate(all_rows * columns)) >= _LEAST_FOR_THIN_KERNELS
    is_accurate = is_at_least(_MOST_TERMS_FOR_THIN_KERNELS, depth)
    if is_large and is_accurate and left.dtype in (FLOAT32, FLOAT64) and not target.group:
        return None
    # With one row or column, or few terms, no element is reused enough to repay packing it.
    terms = unsqueeze(left, left.ndim) * unsqueeze(right, right.ndim - 2)
    return squeeze(reduce(terms, "sum", [left.ndim - 1]), [left.ndim - 1])


def is_one_matrix(stack: Value) -> bool:
    node = stack.comes_from(VIEW)
    is_repeated = node is not None and not any(node.attributes["index"].moves[:-2])
    return is_repeated or math.prod(stack.shape[:-2]) == 1


def constant_matrix(stack: Value) -> Value | None:
    """The one constant that a stack repeats, as (1, depth, columns)."""
    if not is_one_matrix(stack) or stack.size == 0:
        return None
    matrix = unsqueeze(squeeze(stack, range(stack.ndim - 2)), 0)
    return matrix if stored_array(matrix) else None


def product_with_constants(x: Value, matrices: Sequence[Value], target: Target) -> Value:
    """The matrices stand side by side."""
    if target.group:
        joined = arranged(matrices, lambda *parts: concatenate(parts, 2), "side by side")
        return matmul(x, squeeze(joined, [0]))
    columns = sum(int(matrix.shape[-1]) for matrix in matrices)
    rows = math.prod(x.shape[:-1])
    layer = describe_product(f"{x.dtype} matmul", rows, x.shape[-1], columns)
    narrowed = _narrowed_for(target, rows, matrices, layer)
    tile = Tile.choose(columns, part_dtype(x.dtype), target, layer)
    options = PackedProduct(tile, columns, layer=layer)
    return packed_product(x, _packed(matrices, tile, narrowed), options=options)


def _narrowed_for(
    target: Target, rows: Size, weights: Sequence[Value], layer: str
) -> Target | None:
    """Small weights that many rows share would only cost the time to widen them."""
    is_small = sum(int(part.size) for part in weights) <= _MOST_CACHED_WEIGHTS
    repays = not (is_small and isinstance(rows, int) and rows > _FEW_ROWS)
    return target if target.layer(layer).choose("narrowing", repays, lambda: [not repays]) else None


def _packed(parts: Sequence[Value], tile: Tile, narrowed_for: Target | None) -> Value:
    """From parts of (groups, *terms, a group's columns) to (groups, panels, depth, width)."""

    def arrange(*columns: Value) -> Value:
        return in_panels(concatenate(columns, parts[0].ndim - 1), tile.width)

    panels = arranged(parts, arrange, ("panels", tile.width), narrowed_for)
    return reshape(panels, (*panels.shape[:2], math.prod(parts[0].shape[1:-1]), tile.width))


def _convolution(
    x: Value, weights: Value, *, axes: tuple[Sliding, ...], groups: int, target: Target
) -> Value:
    filters, channels, *taps = map(int, weights.shape)
    if channels == 1 and groups > 1:
        by_taps = arranged([weights], lambda y: move_axis(squeeze(y, [1]), 0, -1), "depthwise")
        spread = repeat(x, x.ndim - 1, filters // groups)
        return convolve_depthwise(spread, by_taps, options=Channelwise(WEIGHTED, axes))
    columns = transpose(_split_filters(weights, groups), (0, *range(3, 3 + len(taps)), 2, 1))
    is_pointwise = all(
        axis.is_pointwise(length) for axis, length in zip(axes, x.shape[1:], strict=False)
    )
    if target.group and not (is_pointwise and groups == 1):
        whole = Tile(1, 1, filters // groups)
        panel = _packed([columns], whole, None)
        return packed_product(x, panel, options=GpuConvolution(whole, filters, axes))
    rows = x.shape[0] * math.prod(axis.windows for axis in axes)
    kind = f"{x.dtype} convolution with taps {taps} and strides {[axis.stride for axis in axes]}"
    layer = describe_product(kind, rows, channels, filters)
    tile = Tile.choose(filters // groups, part_dtype(x.dtype), target, layer)
    direct = PackedProduct(tile, filters, axes, layer)
    if is_pointwise:
        for number, axis in enumerate(axes, 1):
            x = slice_axis(x, number, 0, axis.windows, axis.stride)
        if target.group:
            return product_with_constants(x, [squeeze(columns, range(1, 1 + len(taps)))], target)
        direct = direct._replace(axes=())
    elif groups == 1 and (result := _by_winograd(x, columns, direct, target)):
        return result
    narrowed = _narrowed_for(target, rows, [columns], layer)
    return packed_product(x, _packed([columns], direct.tile, narrowed), options=direct)


def _split_filters(weights: Value, groups: int) -> Value:
    """As (groups, a group's filters, ...). It is a view, so that a constant stays one."""
    starts, moves = IndexMap.identity(weights.ndim)
    count = weights.shape[0] // groups
    index = IndexMap(starts, ((Move(0, count),), *moves))
    return view(weights, (groups, count, *weights.shape[1:]), index)


def _by_winograd(x: Value, columns: Value, direct: PackedProduct, target: Target) -> Value | None:
    axes = direct.axes
    if x.dtype != FLOAT32 or len(axes) > 2 or any(axis.stride > 1 for axis in axes):
        return None
    if len(axes) == 1:
        planar = direct._replace(axes=(Sliding(1, 1, 1, 0, 1), *axes))
        line = _by_winograd(unsqueeze(x, 1), columns, planar, target)
        return line and squeeze(line, [1])
    is_packed = stored_array(columns) is not None
    options = choose_winograd(x.shape, direct, target.layer(direct.layer), is_packed=is_packed)
    if options is None:
        return None
    packed = _packed([columns], direct.tile, None)
    points = arranged([packed], functools.partial(_transformed, options.schemes), options.schemes)
    return convolve_by_winograd(x, packed, points, options=options)


def _transformed(schemes: tuple[CookToom, CookToom], packed: Value) -> Value:
    """As (panels, points, channels, width)."""
    _, panels, depth, width = packed.shape
    matrix = np.kron(*(scheme.weight_matrix() for scheme in schemes)).astype(np.float32)
    points, taps = matrix.shape
    by_taps = reshape(packed, (panels, taps, depth // taps * width))
    return reshape(matmul(constant(matrix), by_taps), (panels, points, depth // taps, width))
