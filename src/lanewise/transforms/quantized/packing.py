"""Packs constant 8-bit weights for a CPU's dot products.

The kernels multiply the activations as they are, so the zero point's share of each sum is taken off
afterwards: it is the zero point times the sum of that column's weights.
"""

from __future__ import annotations

import math
from collections.abc import Hashable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lanewise.codegen.targets import Target
from lanewise.graph.nodes import Value
from lanewise.graph.types import INT32
from lanewise.ir.dtypes import DType
from lanewise.ir.sizes import estimate
from lanewise.ops.composites.packed_integers import (
    integer_depthwise,
    integer_product,
    integer_winograd,
)
from lanewise.ops.composites.quantized import INT8
from lanewise.ops.composites.shapes import repeat, slice_axis, squeeze, unsqueeze
from lanewise.ops.composites.statistics import reduce
from lanewise.ops.primitives.elementwise import cast
from lanewise.ops.primitives.movement import reshape
from lanewise.ops.primitives.sources import constant, known_number
from lanewise.ops.products.channelwise import Channelwise
from lanewise.ops.products.integer import winograd
from lanewise.ops.products.integer.depthwise import IntegerDepthwise
from lanewise.ops.products.integer.dots import DotForm, has_byte_dots
from lanewise.ops.products.integer.product import IntegerProduct
from lanewise.ops.products.operator import PackedProduct, describe_product
from lanewise.ops.products.sweep import WEIGHTED, can_sweep
from lanewise.ops.products.tile import Tile
from lanewise.ops.sliding import Sliding
from lanewise.transforms.quantized.tensors import BYTES, Quantized, as_bytes, elements_of
from lanewise.transforms.weights import shared_constant, stored_array

Array = NDArray[Any]
_LEAST_DEPTH_FOR_ROW_SUMS = 128  # With fewer terms, adding up each row costs more than it saves.
_LEAST_FOR_WINOGRAD = 32  # Channels, filters and positions. With fewer, its transforms cost more.


def packed_matmul(x: Quantized, weights: Quantized, target: Target) -> Value:
    """The weights are one matrix, of (depth, columns)."""
    q, zeros, name = _constants(weights)
    return _rows_times(x, q.T, zeros.T, (name, "transposed"), target)


def packed_convolution(
    x: Quantized, weights: Quantized, axes: tuple[Sliding, ...], groups: int, target: Target
) -> Value | None:
    q, zeros, name = _constants(weights)
    filters, channels = q.shape[:2]
    if channels == 1 and groups > 1:
        if not can_sweep(axes):
            return None
        spread = x._replace(q=repeat(x.q, x.q.ndim - 1, filters // groups))
        return _depthwise(spread, _centred(q, zeros)[:, 0], axes, name, target)
    lengths = x.q.shape[1:-1]
    if groups == 1 and all(map(Sliding.is_pointwise, axes, lengths)):
        for number, axis in enumerate(axes, 1):
            x = x._replace(q=slice_axis(x.q, number, 0, axis.windows, axis.stride))
        return _rows_times(x, q.reshape(filters, -1), zeros.reshape(len(zeros), -1), name, target)
    columns = np.moveaxis(_centred(q, zeros), 1, -1).reshape(groups, filters // groups, -1)
    if groups == 1 and _suits_winograd(x, columns[0], axes, target):
        return _by_winograd(x, columns[0], axes, name, target)
    return _multiplied(x, columns, axes, name, target)


def _constants(weights: Quantized) -> tuple[Array, Array, Hashable]:
    """The integers, their zero points with as many axes, and what names the two."""
    stored, zeros = stored_array(weights.q), elements_of(weights.zero_point)
    assert stored is not None and zeros is not None
    q, name = stored
    return q, np.array(zeros, np.int16, ndmin=q.ndim), (name, zeros.shape, zeros.tobytes())


def _centred(q: Array, zeros: Array) -> Array:
    return q if q.dtype == INT8 and not zeros.any() else q.astype(np.int16) - zeros


def _rows_times(x: Quantized, q: Array, zeros: Array, name: Hashable, target: Target) -> Value:
    """The weights are (columns, depth). Row sums may stand for their zero points."""
    middle = 0 if q.dtype == INT8 else 128
    is_deep = q.shape[1] >= _LEAST_DEPTH_FOR_ROW_SUMS and zeros.shape[1] == 1
    if not is_deep or (zeros == middle).all():
        return _multiplied(x, _centred(q, zeros)[None], (), name, target)
    sums = _multiplied(x, _centred(q, np.array(middle, np.int16))[None], (), name, target)
    row_sums = reduce(x.steps, "sum", [x.q.ndim - 1])
    return sums + row_sums * constant((middle - zeros[:, 0]).astype(INT32))


def _multiplied(
    x: Quantized, columns: Array, axes: tuple[Sliding, ...], name: Hashable, target: Target
) -> Value:
    """The weights are (groups, a group's columns, depth)."""
    groups, count, depth = columns.shape
    runs = math.prod(axis.taps for axis in axes[:-1])
    form = DotForm.choose(columns.reshape(groups, count, runs, -1), target)
    lengths = [x.q.shape[0], *(axis.windows for axis in axes)] if axes else x.q.shape[:-1]
    layer = describe_product("int8 product", math.prod(lengths), depth, groups * count)
    tile = Tile.choose(count, DType.int32, target, layer, form.temporaries(target))
    x = _for_form(x, form)

    def in_panels() -> Array:
        lines = columns.astype(form.stored.numpy, copy=False).reshape(groups, count, runs, -1)
        widths = (0, 0), (0, -count % tile.width), (0, 0), (0, -lines.shape[3] % form.terms)
        filled = np.ascontiguousarray(np.pad(lines, widths))
        words = filled.view(f"u{form.terms * form.stored.bytes}")
        panels = words.reshape(groups, -1, tile.width, runs * words.shape[3]).swapaxes(2, 3)
        return np.ascontiguousarray(panels)[..., None].view(form.stored.numpy)

    packed = shared_constant((name, groups, tile.width, form), in_panels)
    options = IntegerProduct(PackedProduct(tile, groups * count, axes, layer), form, depth)
    if axes:
        sums = integer_product(x.q, packed, x.zero_point, options=options)
    elif form.x.bytes == 1 and depth % form.terms == 0:
        sums = integer_product(x.q, packed, options=options)
    else:
        sums = _with_copied_rows(x.q, packed, options)
    return _corrected(sums, x.zero_point, columns.sum(2, INT32).reshape(-1))


def _suits_winograd(
    x: Quantized, columns: Array, axes: tuple[Sliding, ...], target: Target
) -> bool:
    """The weights are (columns, depth). Portable C keeps them as bytes, to stay small."""
    if has_byte_dots(target) or target.is_source:
        return False
    if [(axis.taps, axis.stride) for axis in axes] != [(winograd.SCHEME.taps, 1)] * 2:
        return False
    positions = estimate(x.q.shape[0] * math.prod(axis.windows for axis in axes))
    if min(estimate(x.q.shape[-1]), len(columns), positions) < _LEAST_FOR_WINOGRAD:
        return False
    largest_sum = 255 * int(np.abs(columns, dtype=np.int16).sum(1, INT32).max())
    return largest_sum << winograd.GAIN_BITS < 1 << 31


def _by_winograd(
    x: Quantized, columns: Array, axes: tuple[Sliding, ...], name: Hashable, target: Target
) -> Value:
    """The weights are (columns, depth)."""
    (count, depth), form, taps = columns.shape, winograd.FORM, winograd.SCHEME.taps
    rows = x.q.shape[0] * math.prod(axis.windows for axis in axes)
    layer = describe_product("int8 Winograd product", rows, depth, count)
    tile = Tile.choose(count, DType.int32, target, layer, form.temporaries(target))

    def in_points() -> Array:
        filters = columns.reshape(count, taps, taps, -1)
        return winograd.packed_points(filters, tile.width)

    packed = shared_constant((name, "winograd", tile.width), in_points)
    options = winograd.IntegerWinograd(PackedProduct(tile, count, axes, layer))
    sums = integer_winograd(x.q, packed, x.zero_point, options=options)
    return _corrected(sums, x.zero_point, columns.sum(1, INT32))


def _with_copied_rows(q: Value, packed: Value, options: IntegerProduct) -> Value:
    """Each row is a window of one tap, which the kernel widens, or fills out to whole words."""
    rows = math.prod(q.shape[:-1])
    image = unsqueeze(reshape(q, (rows, q.shape[-1])), 0)
    product = options.product._replace(axes=(Sliding(1, 1, 1, 0, rows),))
    padding = constant(np.zeros((), q.dtype))
    sums = integer_product(image, packed, padding, options=options._replace(product=product))
    return reshape(squeeze(sums, [0]), (*q.shape[:-1], product.columns))


def _depthwise(
    x: Quantized, filters: Array, axes: tuple[Sliding, ...], name: Hashable, target: Target
) -> Value:
    """The weights are (channels, *taps)."""
    channels, width = filters.shape[0], filters.shape[-1]
    columns = filters.reshape(channels, -1, width).transpose(2, 0, 1)
    form = DotForm.choose(columns, target)
    x = _for_form(x, form)

    def in_words() -> Array:
        filled = np.pad(columns, [(0, 0), (0, 0), (0, -columns.shape[2] % form.terms)])
        words = filled.reshape(width, channels, -1, form.terms)
        return np.moveaxis(words, 2, 0).astype(form.stored.numpy, order="C")

    packed = shared_constant((name, "depthwise", form), in_words)
    options = IntegerDepthwise(Channelwise(WEIGHTED, axes), form)
    sums = integer_depthwise(x.q, packed, x.zero_point, options=options)
    return _corrected(sums, x.zero_point, columns.sum((0, 2), INT32))


def _for_form(x: Quantized, form: DotForm) -> Quantized:
    dtype = form.x.numpy
    if dtype not in BYTES:
        return x
    return x._replace(q=as_bytes(x.q, dtype), zero_point=as_bytes(x.zero_point, dtype))


def _corrected(sums: Value, zero_point: Value, totals: Array) -> Value:
    zero = known_number(zero_point)
    if zero is not None:
        return sums + constant(totals * -int(zero)) if zero else sums
    return sums + cast(zero_point, INT32) * constant(-totals)
