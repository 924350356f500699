"""Operators that read or write images at positions of their own."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from lanewise.frontends.models.operands import fixed_list, require_shape, sizes
from lanewise.frontends.onnx.operators.windows import axes_for, slidings, taps_of
from lanewise.frontends.onnx.registry import choice, translates
from lanewise.graph.nodes import Value, require_at_least, require_equal
from lanewise.graph.types import is_floating, working_dtype
from lanewise.ir.errors import ArgumentError
from lanewise.ops.composites.convolution import channels_first, channels_last, convolution
from lanewise.ops.composites.indexing import write_at
from lanewise.ops.composites.sampling import sample, taps_at
from lanewise.ops.composites.shapes import element_at, full, move_axis, slice_axis, unsqueeze
from lanewise.ops.primitives.control import check
from lanewise.ops.primitives.elementwise import cast
from lanewise.ops.primitives.movement import IndexMap, Move, reshape, scatter
from lanewise.ops.primitives.sources import iota, size_value
from lanewise.ops.sliding import Sliding

_MOST_TERMS = 256  # The pixels that one sample may read.


def _limit_terms(count: int) -> None:
    if count > _MOST_TERMS:
        raise ArgumentError(
            f"each sample would read {count} pixels, and the limit is {_MOST_TERMS}"
        )


@translates("GridSample")
def grid_sample(
    x: Value,
    grid: Value,
    *,
    align_corners: int = 0,
    mode: str = "linear",
    padding_mode: str = "zeros",
) -> Value:
    mode = choice("mode", mode, "nearest linear cubic bilinear bicubic").removeprefix("bi")
    choice("padding_mode", padding_mode, "zeros border reflection")
    rank, aligns = x.ndim - 2, bool(align_corners)
    require_at_least(rank, 1, "its input must have a batch, channels and positions")
    require_equal(grid.ndim, x.ndim, "its input and its grid must have the same rank")
    require_shape(grid, (x.shape[0], *grid.shape[1:-1], rank), "grid")
    is_exact = is_floating(x.dtype) or mode == "nearest"
    images = channels_last(cast(x, working_dtype(x.dtype) if is_exact else float))
    axes = []
    for axis, length in enumerate(x.shape[2:]):
        place = cast(element_at(grid, rank + 1, rank - 1 - axis), working_dtype(grid.dtype))
        extent = cast(size_value(length - aligns), place.dtype)
        positions = ((place + 1) * extent - (0 if aligns else 1)) * 0.5
        taps = taps_at(positions, length, mode, padding_mode, aligns_corners=aligns)
        axes.append([tap._replace(weight=cast(tap.weight, images.dtype)) for tap in taps])
    _limit_terms(math.prod(map(len, axes)))
    return channels_first(cast(sample(images, iota([x.shape[0], *[1] * rank], 0), axes), x.dtype))


@translates("DeformConv")
def deformed_convolution(
    x: Value,
    weights: Value,
    offsets: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    *,
    group: int = 1,
    offset_group: int = 1,
    kernel_shape: Sequence[int] | None = None,
    **window: Any,
) -> Value:
    """The samples of each window become channels, and a pointwise convolution follows."""
    axes = slidings(axes_for(x, taps_of(weights, kernel_shape), **window))
    batch, channels = x.shape[:2]
    rank = len(axes)
    wide = working_dtype(x.dtype)
    taps, windows = [axis.taps for axis in axes], [axis.windows for axis in axes]
    require_at_least(offset_group, 1, "its offset_group must be positive")
    require_shape(offsets, (batch, offset_group * math.prod(taps) * rank, *windows), "offset")
    _limit_terms(2**rank)
    count, depth = batch * offset_group, channels // offset_group
    images = channels_last(reshape(cast(x, wide), (count, depth, *x.shape[2:])))
    shifts = reshape(cast(offsets, wide), (count, *taps, rank, *windows))
    reads = []
    for number, axis in enumerate(axes):
        starts = iota([axis.windows, *[1] * (rank - 1 - number)], 0, -axis.before, axis.stride)
        steps = iota([axis.taps, *[1] * (2 * rank - 1 - number)], 0, 0, axis.dilation)
        positions = cast(starts + steps, wide) + element_at(shifts, 1 + rank, number)
        reads.append(taps_at(positions, x.shape[2 + number]))
    samples = sample(images, iota([count, *[1] * 2 * rank], 0), reads)
    if mask is not None:
        require_shape(mask, (batch, offset_group * math.prod(taps), *windows), "mask")
        samples *= unsqueeze(reshape(cast(mask, wide), samples.shape[:-1]), samples.ndim - 1)
    columns = reshape(move_axis(samples, -1, 1), (batch, channels * math.prod(taps), *windows))
    filters = reshape(weights, (weights.shape[0], math.prod(weights.shape[1:]), *[1] * rank))
    pointwise = [Sliding(1, 1, 1, 0, length) for length in windows]
    return cast(convolution(columns, filters, bias, pointwise, group), x.dtype)


@translates("Col2Im")
def columns_to_image(x: Value, image_shape: Value, block_shape: Value, **window: Any) -> Value:
    lengths = sizes(image_shape, "image_shape")
    taps = fixed_list(block_shape, "block_shape")
    given = axes_for(full((1, 1, *lengths), 0, x.dtype), taps, **window)
    axes = slidings(given)
    outer = (x.shape[0], x.shape[1] // math.prod(taps))
    windows = [axis.windows for axis in axes]
    require_shape(x, (outer[0], outer[1] * math.prod(taps), math.prod(windows)), "input")
    within = [(Move(number, axis.dilation),) for number, axis in enumerate(axes, 2)]
    between = [(Move(number, axis.stride),) for number, axis in enumerate(axes, 2)]
    index = IndexMap((0,) * (2 + len(axes)), ((Move(0),), (Move(1),), *within, *between))
    patch = reshape(cast(x, working_dtype(x.dtype)), (*outer, *taps, *windows))
    padded = (*outer, *(axis.length + sum(axis.padding) for axis in given))
    image = scatter(full(padded, 0, patch.dtype), patch, index, combine="add")
    for number, axis in enumerate(given, 2):
        image = slice_axis(image, number, axis.padding[0], axis.length)
    return cast(image, x.dtype)


@translates("MaxUnpool")
def max_unpool(
    x: Value,
    indices: Value,
    output_shape: Value | None = None,
    *,
    kernel_shape: Sequence[int],
    **window: Any,
) -> Value:
    require_shape(indices, x.shape, "indices")
    axes = axes_for(x, kernel_shape, **window)
    lengths = ((axis.length - 1) * axis.stride + axis.taps - sum(axis.padding) for axis in axes)
    shape = sizes(output_shape or (*x.shape[:2], *lengths), "output_shape")
    require_equal(len(shape), x.ndim, "its output_shape must have a size for each axis")
    check(indices >= 0, IndexError, "an index is negative")
    return reshape(write_at(full([math.prod(shape)], 0, x.dtype), x, [indices], [0], 0), shape)
