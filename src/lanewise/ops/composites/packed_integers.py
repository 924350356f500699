"""Products and convolutions whose integer weights are laid out for a CPU's kernels."""

from __future__ import annotations

import math

import numpy as np

from lanewise.graph.definitions import composite, implements, options_as_operator
from lanewise.graph.nodes import Value
from lanewise.graph.types import INT32
from lanewise.ops.composites.linear_algebra import matmul
from lanewise.ops.composites.packed import convolve_depthwise, packed_product
from lanewise.ops.composites.quantized import centre
from lanewise.ops.composites.shapes import move_axis, slice_axis, stack, unsqueeze
from lanewise.ops.composites.statistics import reduce
from lanewise.ops.primitives.elementwise import cast, elementwise
from lanewise.ops.primitives.movement import reshape
from lanewise.ops.primitives.sources import constant, literal
from lanewise.ops.products.integer.depthwise import IntegerDepthwise
from lanewise.ops.products.integer.narrow_weights import WORD_BITS
from lanewise.ops.products.integer.product import IntegerProduct
from lanewise.ops.products.integer.weight_only import WeightOnlyProduct
from lanewise.ops.products.integer.winograd import GAIN_BITS, TO_TAPS, IntegerWinograd
from lanewise.ops.products.operator import PackedProduct


@composite
def integer_product(x: Value, packed: Value, *padding: Value, options: IntegerProduct) -> Value:
    groups, panels, words, width, terms = packed.shape
    runs = math.prod(axis.taps for axis in options.product.axes[:-1])
    by_runs = groups, panels, runs, words * terms // runs, width
    filled = reshape(move_axis(cast(packed, INT32), 4, 3), by_runs)
    kept = slice_axis(filled, 3, 0, options.depth // runs)
    weights = reshape(kept, (groups, panels, options.depth, width))
    fill = padding[0] if padding else literal(0, x.dtype)
    return _padded_product(x, weights, fill, options.product)


def _padded_product(x: Value, weights: Value, fill: Value, product: PackedProduct) -> Value:
    """Padding with a value is padding with zeros, once that value has been subtracted."""
    groups, panels, _, width = weights.shape
    totals = reshape(reduce(weights, "sum", [2]), (groups, panels * width))
    columns = product.columns
    added = reshape(slice_axis(totals, 1, 0, columns // groups), [columns]) * cast(fill, INT32)
    return packed_product(centre(x, fill), weights, options=product) + added


@composite
def integer_winograd(x: Value, points: Value, padding: Value, *, options: IntegerWinograd) -> Value:
    panels, count, pairs, width, _ = points.shape
    channels, to_taps = x.shape[-1], np.kron(TO_TAPS, TO_TAPS).astype(INT32)
    flat = reshape(move_axis(cast(points, INT32), 4, 3), (panels, count, pairs * 2 * width))
    taps = elementwise("right_shift", matmul(constant(to_taps), flat), GAIN_BITS)
    weights = slice_axis(reshape(taps, (panels, len(to_taps), pairs * 2, width)), 2, 0, channels)
    direct = reshape(weights, (1, panels, len(to_taps) * channels, width))
    return _padded_product(x, direct, padding, options.product)


@composite
def integer_depthwise(
    x: Value, packed: Value, padding: Value, *, options: IntegerDepthwise
) -> Value:
    words, width, channels, terms = packed.shape
    taps = [axis.taps for axis in options.windows.axes]
    rows = reshape(move_axis(cast(packed, INT32), 3, 1), (words * terms, width, channels))
    weights = reshape(slice_axis(rows, 0, 0, math.prod(taps[:-1])), (*taps, channels))
    added = reshape(reduce(rows, "sum", [0, 1]), [channels]) * cast(padding, INT32)
    return convolve_depthwise(centre(x, padding), weights, options=options.windows) + added


@composite
def weight_only_product(
    x: Value, words: Value, scales: Value, *offsets: Value, options: WeightOnlyProduct
) -> Value:
    panels, blocks, width = scales.shape
    bits = options.bits
    # Shifting a field to the top of its word, and back down, extends its sign.
    shifts = range(WORD_BITS - bits, -1, -bits)
    highest = (elementwise("left_shift", words, shift) for shift in shifts)
    fields = stack([elementwise("right_shift", field, WORD_BITS - bits) for field in highest], 2)
    steps = cast(reshape(fields, (panels, blocks, options.block, width)), x.dtype)
    for offset in offsets:
        steps -= unsqueeze(cast(offset, x.dtype), 2)
    scaled = steps * unsqueeze(cast(scales, x.dtype), 2)
    weights = reshape(scaled, (1, panels, blocks * options.block, width))
    return packed_product(x, slice_axis(weights, 2, 0, x.shape[-1]), options=options.product)


implements(integer_product, "cpu")(options_as_operator)
implements(integer_winograd, "cpu")(options_as_operator)
implements(integer_depthwise, "cpu")(options_as_operator)
implements(weight_only_product, "cpu")(options_as_operator)
