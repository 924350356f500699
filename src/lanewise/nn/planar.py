"""Pools and convolutions for an array whose channels are outermost in memory, as torch's are.

The usual kernels want channels innermost, which costs a transpose on the way in and out. Where the
work is too light to repay that, these keep their vectors along the last spatial axis.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Sequence

from lanewise.frontends.numpy.arrays import TracedArray
from lanewise.graph.nodes import Value
from lanewise.graph.types import part_dtype, working_dtype
from lanewise.ir.sizes import ceiling_divide, larger
from lanewise.nn.spatial import SlidingWindow, result_order, slidings
from lanewise.ops.composites.linear_algebra import matmul
from lanewise.ops.composites.shapes import concatenate, element_at, move_axis, pad, slice_axis
from lanewise.ops.composites.statistics import mean, reduce
from lanewise.ops.primitives.elementwise import cast, elementwise
from lanewise.ops.primitives.movement import reshape
from lanewise.ops.primitives.sources import literal
from lanewise.ops.reduction import ReductionRule
from lanewise.ops.sliding import Sliding
from lanewise.runtime.devices import CPU

_MOST_POOLED_TAPS, _LONGEST_POOL_STRIDE, _FEWEST_WINDOWS = 9, 4, 32
_FEW_CHANNELS = 8
_MOST_PIECES, _SHORTEST_PIECE = 8, 8
_MOST_CONVOLVED_TAPS, _FEW_FILTERS, _FEWEST_POSITIONS = 27, 8, 64


def is_planar(x: TracedArray, rank: int) -> bool:
    """A GPU's kernels read either layout."""
    return x._buffer.trace.device == CPU and result_order(x, rank) is None


def suits_pool(x: TracedArray, windows: Sequence[SlidingWindow]) -> bool:
    rank, stride = len(windows), windows[-1].stride
    if rank > 1 and x._shape[-rank - 1] > _FEW_CHANNELS:  # The usual kernel is then faster.
        return False
    has_few_taps = math.prod(window.taps for window in windows) <= _MOST_POOLED_TAPS
    has_long_rows = stride <= _LONGEST_POOL_STRIDE and x._shape[-1] >= _FEWEST_WINDOWS * stride
    return has_few_taps and has_long_rows and is_planar(x, rank)


def pool(x: Value, kind: str, axes: Sequence[Sliding]) -> Value:
    """The max or the sum of each window, in the working type."""
    wide = cast(x, working_dtype(x.dtype))
    identity = ReductionRule(kind, part_dtype(wide.dtype)).identity(1).detail
    combine = functools.partial(elementwise, "maximum" if kind == "max" else "add")
    return functools.reduce(combine, (_under_tap(wide, axes, tap, identity) for tap in _taps(axes)))


def _taps(axes: Sequence[Sliding]) -> Iterator[tuple[int, ...]]:
    return itertools.product(*(range(axis.taps) for axis in axes))


def _under_tap(x: Value, axes: Sequence[Sliding], tap: Sequence[int], fill: float) -> Value:
    """The element that one tap of each window covers."""
    before = [axis.before for axis in axes]
    after = [
        larger(axis.reach - axis.before - length, 0)
        for axis, length in zip(axes, x.shape[2:], strict=True)
    ]
    result = pad(x, (0, 0, *before), (0, 0, *after), literal(fill, x.dtype))
    for number, (axis, position) in enumerate(zip(axes, tap, strict=True), 2):
        result = slice_axis(result, number, position * axis.dilation, axis.windows, axis.stride)
    return result


def suits_pieces(x: TracedArray, counts: Sequence[int]) -> bool:
    """Whether an adaptive pool cuts each axis into a few long pieces."""
    are_few = max(counts) <= _MOST_PIECES and x._shape[-1] >= _SHORTEST_PIECE * counts[-1]
    return are_few and is_planar(x, len(counts))


def pool_pieces(x: Value, kind: str, counts: tuple[int, ...]) -> Value:
    """The max or the mean of each piece. The last axis goes last, when the array is smallest."""
    result = cast(x, working_dtype(x.dtype))
    for axis, count in enumerate(counts, 2):
        length, pooled = result.shape[axis], []
        for number in range(count):
            start, stop = number * length // count, ceiling_divide((number + 1) * length, count)
            piece = slice_axis(result, axis, start, stop - start)
            pooled.append(reduce(piece, "max", [axis]) if kind == "max" else mean(piece, [axis]))
        result = concatenate(pooled, axis)
    return cast(result, x.dtype)


def suits_convolution(
    x: TracedArray, filters: int, windows: Sequence[SlidingWindow], groups: int
) -> bool:
    """One tap needs no windows, and a few filters would leave most of the usual lanes empty."""
    rank, taps = len(windows), math.prod(window.taps for window in windows)
    if groups > 1 or any(window.stride > 1 for window in windows) or not is_planar(x, rank):
        return False
    has_few_filters = filters <= _FEW_FILTERS and filters * taps <= 2 * x._shape[-rank - 1]
    is_light = taps == 1 or (has_few_filters and taps <= _MOST_CONVOLVED_TAPS)
    return is_light and math.prod(x._shape[-rank:]) >= _FEWEST_POSITIONS


def convolution(
    x: Value, weights: Value, bias: Value | None, windows: tuple[SlidingWindow, ...]
) -> Value:
    """One product gives what each tap makes of each position. Those are shifted and added."""
    (batch, channels, *lengths), filters = x.shape, weights.shape[0]
    wide, axes = working_dtype(x.dtype), slidings(x, windows)
    taps = math.prod(weights.shape[2:])
    by_tap = move_axis(reshape(cast(weights, wide), (filters, channels, taps)), 2, 0)
    planes = reshape(cast(x, wide), (batch, channels, math.prod(lengths)))
    product = matmul(reshape(by_tap, (taps * filters, channels)), planes)
    product = reshape(product, (batch, taps, filters, *lengths))
    terms = [
        _under_tap(element_at(product, 1, number), axes, tap, 0)
        for number, tap in enumerate(_taps(axes))
    ]
    if bias is not None:
        terms.append(reshape(cast(bias, wide), (filters, *[1] * len(lengths))))
    return cast(sum(terms[1:], terms[0]), x.dtype)
