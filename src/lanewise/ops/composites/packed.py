"""Products and convolutions whose weights are laid out for the kernels, and those layouts."""

from __future__ import annotations

import math

from lanewise.graph.definitions import composite, implements, options_as_operator
from lanewise.graph.nodes import Value
from lanewise.ops.composites.convolution import convolve
from lanewise.ops.composites.shapes import move_axis, pad, slice_axis, transpose, unsqueeze
from lanewise.ops.primitives.elementwise import cast
from lanewise.ops.primitives.movement import reshape
from lanewise.ops.primitives.sources import literal
from lanewise.ops.products.channelwise import Channelwise
from lanewise.ops.products.operator import PackedProduct
from lanewise.ops.products.winograd import Winograd
from lanewise.ops.sliding import Sliding


def in_panels(columns: Value, width: int) -> Value:
    """From (groups, *terms, columns) to (groups, panels, *terms, width), filled up with zeros."""
    *outer, count = columns.shape
    panels, zeros = -(-int(count) // width), [0] * len(outer)
    filled = pad(columns, [*zeros, 0], [*zeros, panels * width - count], literal(0, columns.dtype))
    return move_axis(reshape(filled, (*outer, panels, width)), -2, 1)


@composite
def packed_product(x: Value, packed: Value, *, options: PackedProduct) -> Value:
    groups, panels, depth, width = packed.shape
    whole = reshape(move_axis(cast(packed, x.dtype), 1, 2), (groups, depth, panels * width))
    columns = slice_axis(whole, 2, 0, options.columns // groups)
    taps = [axis.taps for axis in options.axes]
    channels = -(-depth // math.prod(taps))
    split = reshape(columns, (groups, math.prod(taps), channels, columns.shape[2]))
    weights = reshape(transpose(split, (0, 3, 2, 1)), (options.columns, channels, *(taps or [1])))
    if options.axes:
        return convolve(x, weights, axes=options.axes, groups=int(groups))
    rows = math.prod(x.shape[:-1])
    axes = (Sliding(1, 1, 1, 0, rows),)
    product = convolve(reshape(x, (1, rows, x.shape[-1])), weights, axes=axes, groups=int(groups))
    return reshape(product, (*x.shape[:-1], options.columns))


@composite
def convolve_depthwise(x: Value, weights: Value, *, options: Channelwise) -> Value:
    """The weights are (*taps, channels)."""
    filters = unsqueeze(move_axis(weights, -1, 0), 1)
    return convolve(x, filters, axes=options.axes, groups=int(x.shape[-1]))


@composite
def convolve_by_winograd(x: Value, packed: Value, points: Value, *, options: Winograd) -> Value:
    return packed_product(x, packed, options=options.direct)


implements(packed_product)(options_as_operator)
implements(convolve_depthwise)(options_as_operator)
implements(convolve_by_winograd, "cpu")(options_as_operator)
