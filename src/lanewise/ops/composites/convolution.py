"""Convolutions and pools, in any number of dimensions.

The composites have channels last, as the kernels want them. `channels_last` and `channels_first`
are views, so between two layers they cancel, and a whole net keeps that layout in memory.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from lanewise.codegen.targets import Target
from lanewise.graph.definitions import composite, implements, options_as_operator
from lanewise.graph.nodes import Node, Value, require_at_least, require_equal
from lanewise.graph.types import Element, part_dtype, working_dtype
from lanewise.ir.errors import ArgumentError
from lanewise.ir.sizes import Size, ceiling_divide, is_fixed, larger
from lanewise.ops.composites.linear_algebra import matmul
from lanewise.ops.composites.shapes import (
    flip,
    full,
    move_axis,
    pad,
    slice_axis,
    squeeze,
    transpose,
)
from lanewise.ops.composites.statistics import reduce
from lanewise.ops.primitives.elementwise import cast, elementwise
from lanewise.ops.primitives.movement import IndexMap, Move, reshape, scatter, view
from lanewise.ops.primitives.sources import iota, literal, size_value, undefined
from lanewise.ops.products.channelwise import Channelwise
from lanewise.ops.reduction import ReductionRule
from lanewise.ops.sliding import Sliding


def channels_last(x: Value) -> Value:
    return move_axis(x, 1, -1)


def channels_first(x: Value) -> Value:
    return move_axis(x, -1, 1)


def sliding_windows(x: Value, axes: Sequence[Sliding], fill: Value) -> Value:
    """From (batch, *lengths, channels) to (batch, *windows, *taps, channels)."""
    before = [larger(axis.before, 0) for axis in axes]
    after = [
        larger(axis.reach - axis.before - length, 0)
        for axis, length in zip(axes, x.shape[1:-1], strict=True)
    ]
    padded = pad(x, (0, *before, 0), (0, *after, 0), fill)
    starts = (0, *(low - axis.before for low, axis in zip(before, axes, strict=True)), 0)
    windows = [(Move(number, axis.stride),) for number, axis in enumerate(axes, 1)]
    taps = [(Move(number, axis.dilation),) for number, axis in enumerate(axes, 1)]
    shape = (
        x.shape[0],
        *(axis.windows for axis in axes),
        *(axis.taps for axis in axes),
        x.shape[-1],
    )
    return view(padded, shape, IndexMap(starts, ((Move(0),), *windows, *taps, (Move(x.ndim - 1),))))


@composite
def convolve(x: Value, weights: Value, *, axes: tuple[Sliding, ...], groups: int) -> Value:
    """`x` is (batch, *lengths, channels), and the weights are (filters, a group's channels, *taps).

    By definition it is a product of each group's windows with its filters.
    """
    filters, depth = weights.shape[:2]
    message = f"weights of shape {weights.shape} in {groups} groups do not fit the input"
    require_equal(x.shape[-1], depth * groups, f"{message}'s {x.shape[-1]} channels")
    require_equal(filters % groups, 0, message)
    outer = (x.shape[0], *(axis.windows for axis in axes))
    taps = math.prod(weights.shape[2:])
    windows = sliding_windows(x, axes, literal(0, x.dtype))
    grouped = move_axis(reshape(windows, (math.prod(outer), taps, groups, depth)), 2, 0)
    rows = reshape(grouped, (groups, math.prod(outer), taps * depth))
    columns = transpose(reshape(weights, (groups, filters // groups, depth, taps)), (0, 3, 2, 1))
    product = matmul(rows, reshape(columns, (groups, taps * depth, filters // groups)))
    return reshape(move_axis(product, 0, 1), (*outer, filters))


@implements(convolve)
def packed_later(node: Node, target: Target) -> bool | None:
    """`transforms.products` chooses among the kernels, once it can see constant weights."""
    return is_fixed(node.operands[1].shape) or None


@composite
def pool(x: Value, *, options: Channelwise) -> Value:
    """The max or the sum of each window, without its padding. Channels are last."""
    kind, axes = options
    identity = ReductionRule(kind, part_dtype(x.dtype)).identity(1).detail
    taps = range(1 + len(axes), 1 + 2 * len(axes))
    return squeeze(reduce(sliding_windows(x, axes, literal(identity, x.dtype)), kind, taps), taps)


implements(pool)(options_as_operator)


def convolution(
    x: Value, weights: Value, bias: Value | None, axes: Sequence[Sliding], groups: int
) -> Value:
    """With channels first. The 16-bit floats are summed in float32."""
    if groups < 1:
        raise ArgumentError(f"there are {groups} groups, but must be at least one")
    wide = working_dtype(x.dtype)
    source, filters = channels_last(cast(x, wide)), cast(weights, wide)
    return _finished(convolve(source, filters, axes=tuple(axes), groups=groups), bias, x)


def _finished(result: Value, bias: Value | None, x: Value) -> Value:
    if bias is not None:
        require_equal(bias.size, result.shape[-1], f"a bias of shape {bias.shape} does not fit")
        result = result + cast(reshape(bias, [bias.size]), result.dtype)
    return channels_first(cast(result, x.dtype))


def max_pool(x: Value, axes: Sequence[Sliding]) -> Value:
    wide = channels_last(cast(x, working_dtype(x.dtype)))
    return channels_first(cast(pool(wide, options=Channelwise("max", tuple(axes))), x.dtype))


def sum_pool(x: Value, axes: Sequence[Sliding]) -> Value:
    """In the working type."""
    wide = channels_last(cast(x, working_dtype(x.dtype)))
    return channels_first(pool(wide, options=Channelwise("sum", tuple(axes))))


def average_pool(x: Value, axes: Sequence[Sliding], counted: Sequence[tuple[Size, Size]]) -> Value:
    """Along each axis, the taps from one position up to another count towards the divisor."""
    total = channels_last(sum_pool(x, axes))
    return channels_first(cast(total / counted_taps(axes, counted, total.dtype), x.dtype))


def counted_taps(
    axes: Sequence[Sliding], counted: Sequence[tuple[Size, Size]], dtype: Element
) -> Value:
    """An average pool's divisors, which broadcast to (*windows, channels)."""
    divisor = literal(1, dtype)
    for number, (axis, (low, high)) in enumerate(zip(axes, counted, strict=True)):
        count = literal(axis.taps, dtype)
        if low != -axis.before or larger(axis.reach - axis.before - high, 0) != 0:
            shape = (axis.windows, *[1] * (len(axes) - number))
            starts = iota(shape, 0, -axis.before, axis.stride)
            first = elementwise("maximum", -((starts - size_value(low)) // axis.dilation), 0)
            stop = elementwise(
                "minimum", -((starts - size_value(high)) // axis.dilation), axis.taps
            )
            count = cast(stop - first, dtype)
        divisor = divisor * count
    return divisor


class _Phase(NamedTuple):
    """The results along an axis that lie a stride apart. The same taps reach them all."""

    first_result: int
    taps: list[int]  # In the order in which they meet the input.
    sliding: Sliding


def _phases(axis: Sliding) -> list[_Phase]:
    stride, phases = axis.stride, []
    for first in range(stride):
        target = int(first + axis.before)
        taps = [
            tap
            for tap in reversed(range(axis.taps))
            if (target - tap * axis.dilation) % stride == 0
        ]
        dilation = axis.dilation // math.gcd(axis.dilation, stride)
        before = (taps[0] * axis.dilation - target) // stride if taps else 0
        windows = larger(ceiling_divide(axis.windows - first, stride), 0)
        phases.append(_Phase(first, taps, Sliding(len(taps), 1, dilation, before, windows)))
    return phases


_MOST_PHASES = 4096


def transposed_convolution(
    x: Value, weights: Value, bias: Value | None, axes: Sequence[Sliding], groups: int
) -> Value:
    """Element `i` adds to the result at `i * stride + tap * dilation - before`.

    The result has `windows` elements along each axis. Channels are first, and the weights are
    (channels, a group's filters, *taps). No zero is ever put between the elements.
    """
    channels, filters, *taps = weights.shape
    wide = working_dtype(x.dtype)
    require_equal(channels % max(groups, 1), 0, f"{channels} channels do not make {groups} groups")
    require_at_least(
        min(groups, *(min(axis.stride, axis.dilation) for axis in axes)), 1, "a step is 0"
    )
    grouped = reshape(cast(weights, wide), (groups, channels // groups, filters, *taps))
    forward = reshape(move_axis(grouped, 1, 2), (groups * filters, channels // groups, *taps))
    source = channels_last(cast(x, wide))
    if groups == 1 and all(_is_even(*pair) for pair in zip(axes, x.shape[2:], strict=True)):
        return _finished(_all_phases_at_once(source, forward, axes), bias, x)
    if math.prod(axis.stride for axis in axes) > _MOST_PHASES:
        strides = [axis.stride for axis in axes]
        raise ArgumentError(
            f"the strides' product must be at most {_MOST_PHASES} in a transposed convolution, "
            f"but they are {strides}"
        )
    result = undefined((x.shape[0], *(axis.windows for axis in axes), groups * filters), wide)
    for phases in itertools.product(*map(_phases, axes)):
        shape = (x.shape[0], *(phase.sliding.windows for phase in phases), groups * filters)
        steps = [(Move(number, axis.stride),) for number, axis in enumerate(axes, 1)]
        starts = (0, *(phase.first_result for phase in phases), 0)
        place = IndexMap(starts, ((Move(0),), *steps, (Move(x.ndim - 1),)))
        if all(phase.taps for phase in phases) and 0 not in shape:
            slidings = tuple(phase.sliding for phase in phases)
            part = convolve(source, _taps_of(forward, phases), axes=slidings, groups=groups)
        else:
            part = full(shape, 0, wide)
        result = scatter(result, part, place)
    return _finished(result, bias, x)


def _taps_of(weights: Value, phases: Sequence[_Phase]) -> Value:
    for number, (_, taps, _) in enumerate(phases, 2):
        step = taps[1] - taps[0] if len(taps) > 1 else 1
        weights = slice_axis(weights, number, taps[0], len(taps), step)
    return weights


def _is_even(axis: Sliding, length: Size) -> bool:
    """Whether every phase has as many taps, and the result lies within what they reach."""
    spare = (length - 1) * axis.stride + axis.taps - axis.before - axis.windows
    fits = all(isinstance(size, int) and size >= 0 for size in (axis.before, spare))
    return fits and axis.dilation == 1 and axis.taps % axis.stride == 0


def _all_phases_at_once(x: Value, weights: Value, axes: Sequence[Sliding]) -> Value:
    """One convolution has the filters of every phase, and its results are then interleaved."""
    filters, channels = weights.shape[:2]
    rank = len(axes)
    counts = [axis.taps // axis.stride for axis in axes]
    strides = [axis.stride for axis in axes]
    pairs = itertools.chain(*zip(counts, strides, strict=True))
    split = reshape(weights, (filters, channels, *pairs))
    for number in range(rank):
        split = flip(split, 2 + 2 * number)
    order = (*range(3, 2 + 2 * rank, 2), 0, 1, *range(2, 2 + 2 * rank, 2))
    stacked = reshape(transpose(split, order), (math.prod(strides) * filters, channels, *counts))
    slidings = tuple(
        Sliding(count, 1, 1, count - 1, length + count - 1)
        for count, length in zip(counts, x.shape[1:-1], strict=True)
    )
    product = convolve(x, stacked, axes=slidings, groups=1)
    phases = reshape(product, (*product.shape[:-1], *strides, filters))
    mixed = itertools.chain(*((1 + number, 1 + rank + number) for number in range(rank)))
    lengths = [sliding.windows * stride for sliding, stride in zip(slidings, strides, strict=True)]
    result = reshape(transpose(phases, (0, *mixed, 1 + 2 * rank)), (x.shape[0], *lengths, filters))
    for number, axis in enumerate(axes, 1):
        result = slice_axis(result, number, axis.before, axis.windows)
    return result
