"""The operators of `tvm.topi` that rearrange elements."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from lanewise import te
from lanewise.graph.nodes import Value, require_at_least, require_equal
from lanewise.interop.te.computes import Naming
from lanewise.interop.te.derivations import derive
from lanewise.ir.errors import ArgumentError, ArgumentTypeError
from lanewise.ir.sizes import Size, ceiling_divide, larger, smaller
from lanewise.ops.composites import shapes
from lanewise.ops.primitives import movement
from lanewise.ops.primitives.elementwise import cast
from lanewise.ops.primitives.movement import IndexMap, Move
from lanewise.ops.primitives.sources import literal
from lanewise.te.tensors import sizes_of
from lanewise.tvm.topi.arguments import axes_of, axis_of, integers, one_of, per_axis, require_rank


def expand_dims(a: te.Tensor, axis: int, num_newaxis: int = 1) -> te.Tensor:
    first = axis_of(axis, a.ndim + 1)
    added = range(first, first + num_newaxis)
    return derive(lambda x: shapes.unsqueeze(x, *added), [a], Naming("T_expand_dims"))


def squeeze(a: te.Tensor, axis: Any = None) -> te.Tensor:
    units = [number for number, size in enumerate(a.shape) if isinstance(size, int) and size == 1]
    dropped = units if axis is None else axes_of(axis, a.ndim)
    if not set(dropped) <= set(units):
        raise ArgumentError(f"{a} cannot lose the axes {axis}, since their size is not 1")
    return derive(lambda x: shapes.squeeze(x, dropped), [a], Naming("T_squeeze"))


def transpose(a: te.Tensor, axes: Any = None) -> te.Tensor:
    order = axes_of(axes or range(a.ndim)[::-1], a.ndim)
    require_rank(a, len(order))
    return derive(lambda x: shapes.transpose(x, order), [a], Naming("T_transpose"))


def flip(a: te.Tensor, axis: int = 0) -> te.Tensor:
    along = axis_of(axis, a.ndim)
    return derive(lambda x: shapes.flip(x, along), [a], Naming("T_flip"))


def reshape(a: te.Tensor, newshape: Any) -> te.Tensor:
    """Each size is a constant or a size of `a`, except one, which is inferred as -1 is."""
    given = newshape if isinstance(newshape, Sequence) else [newshape]
    wanted = [
        None if isinstance(size, int) and size == -1 else sizes_of(size, "newshape")[0]
        for size in given
    ]

    def definition(x: Value) -> Value:
        known = dict(zip(a.sizes, x.shape, strict=True))
        sizes = [
            None if size is None else size.detail if size.op == "constant" else known.get(size)
            for size in wanted
        ]
        rest = math.prod(size for size in sizes if size is not None)
        if None in sizes and (sizes.count(None) > 1 or rest == 0):
            raise ArgumentError(f"newshape is {newshape}, whose sizes cannot be inferred from {a}")
        return movement.reshape(x, [x.size // rest if size is None else size for size in sizes])

    return derive(definition, [a], Naming("T_reshape"))


def concatenate(a_tuple: Sequence[te.Tensor], axis: int = 0) -> te.Tensor:
    along = axis_of(axis, _first_of(a_tuple).ndim)
    return derive(lambda *parts: shapes.concatenate(parts, along), a_tuple, Naming("T_concat"))


def stack(a: Sequence[te.Tensor], axis: int) -> te.Tensor:
    along = axis_of(axis, _first_of(a).ndim + 1)
    return derive(lambda *parts: shapes.stack(parts, along), a, Naming("T_stack"))


def _first_of(tensors: Sequence[te.Tensor]) -> te.Tensor:
    if len({tensor.dtype for tensor in tensors}) != 1:
        raise ArgumentTypeError(f"expected tensors of one dtype, not {list(tensors)}")
    return tensors[0]


def split(ary: te.Tensor, indices_or_sections: Any, axis: int = 0) -> list[te.Tensor]:
    along = axis_of(axis, ary.ndim)
    cuts: list[int | None]
    if isinstance(indices_or_sections, Sequence):
        cuts = [0, *integers(indices_or_sections), None]
    else:
        length, (sections,) = int(ary.shape[along]), per_axis(indices_or_sections, "sections", 1, 1)
        if length % sections:
            raise ArgumentError(f"axis {axis} of {ary} has no {sections} equal sections")
        cuts = [length // sections * number for number in range(sections + 1)]
    return [
        strided_slice(ary, [low], [high], axes=[along]) for low, high in itertools.pairwise(cuts)
    ]


def strided_slice(
    a: te.Tensor,
    begin: Sequence[Any],
    end: Sequence[Any],
    strides: Sequence[int] | None = None,
    axes: Sequence[int] | None = None,
    slice_mode: str = "end",
) -> te.Tensor:
    """As Python's slices. In the mode "size", `end` holds lengths, and -1 takes all the rest."""
    has_lengths = one_of(slice_mode, "slice_mode", ("end", "size")) == "size"
    rows = list(itertools.zip_longest(begin, end, () if has_lengths else strides or ()))
    sliced = axes_of(range(len(rows)) if axes is None else axes, a.ndim)
    if len(sliced) != len(rows) or any(step == 0 for _, _, step in rows):
        raise ArgumentError(f"the slices {rows} of the axes {sliced} do not fit {a}")

    def definition(x: Value) -> Value:
        for axis, (start, stop, step) in zip(sliced, rows, strict=True):
            if has_lengths:
                x = _sliced(x, axis, start, None, 1)
                start, stop = 0, None if stop is None or stop < 0 else stop
            x = _sliced(x, axis, start, stop, int(step or 1))
        return x

    return derive(definition, [a], Naming("T_strided_slice"))


def _sliced(x: Value, axis: int, start: Any, stop: Any, step: int) -> Value:
    length = x.shape[axis]
    low, high = (0, length) if step > 0 else (-1, length - 1)

    def clamped(bound: Any, default: Size) -> Size:
        if bound is None:
            return default
        return larger(length + int(bound), low) if bound < 0 else smaller(int(bound), high)

    first = clamped(start, low if step > 0 else high)
    end = clamped(stop, high if step > 0 else low)
    count = larger(ceiling_divide(end - first if step > 0 else first - end, abs(step)), 0)
    return shapes.slice_axis(x, axis, first, count, step)


def repeat(a: te.Tensor, repeats: int, axis: int) -> te.Tensor:
    along, (count,) = axis_of(axis, a.ndim), per_axis(repeats, "repeats", 1, 0)
    return derive(lambda x: shapes.repeat(x, along, count), [a], Naming("T_repeat"))


def tile(a: te.Tensor, reps: Any) -> te.Tensor:
    counts = per_axis(reps, "reps", len(integers(reps)), 0)

    def definition(x: Value) -> Value:
        x = shapes.unsqueeze(x, *range(len(counts) - x.ndim))
        for axis, count in enumerate(counts, x.ndim - len(counts)):
            x = shapes.repeat(x, axis, count, is_tiled=True)
        return x

    return derive(definition, [a], Naming("T_tile"))


def meshgrid(a_tuple: Sequence[te.Tensor], indexing: str) -> list[te.Tensor]:
    order = list(range(len(a_tuple)))
    if one_of(indexing, "indexing", ("ij", "xy")) == "xy":
        order[:2] = order[1::-1]

    def grid_of(number: int) -> Callable[..., Value]:
        def definition(*lines: Value) -> Value:
            line = lines[number]
            spread = movement.reshape(line, [line.size if n == number else 1 for n in order])
            return movement.broadcast_to(spread, [lines[other].size for other in order])

        return definition

    return [derive(grid_of(number), a_tuple, Naming("T_meshgrid")) for number in sorted(order)]


def trilu(data: te.Tensor, k: Any, upper: bool) -> te.Tensor:
    """`k` is a number, or a tensor with no axes."""
    axis_of(-2, data.ndim)

    def definition(x: Value, diagonal: Value | None = None) -> Value:
        offset = literal(int(k), "int64") if diagonal is None else cast(diagonal, "int64")
        return shapes.triangle(x, offset, is_upper=upper)

    return derive(definition, [data, k] if isinstance(k, te.Tensor) else [data], Naming("T_trilu"))


def sliding_window(
    data: te.Tensor, axis: int, window_shape: Sequence[int], strides: Sequence[int]
) -> te.Tensor:
    """The axes from `axis` on give way to (*windows, *window_shape)."""
    first = axis_of(axis, data.ndim)
    axes = range(first, data.ndim)
    taps = per_axis(window_shape, "window_shape", len(axes), 1)
    steps = per_axis(strides, "strides", len(axes), 1)

    def definition(x: Value) -> Value:
        counts, moves = [], list(IndexMap.identity(first).moves)
        for along, width, step in zip(axes, taps, steps, strict=True):
            require_at_least(x.shape[along], width, f"windows of {taps} do not fit {x.shape}")
            counts.append((x.shape[along] - width) // step + 1)
            moves.append((Move(along, step),))
        index = IndexMap((0,) * x.ndim, (*moves, *((Move(along),) for along in axes)))
        return movement.view(x, (*x.shape[:first], *counts, *taps), index)

    return derive(definition, [data], Naming("T_sliding_window"))


class _LayoutAxis(NamedTuple):
    letter: str  # A small letter is a block of its capital.
    block: int


def _layout_axes(layout: str) -> list[_LayoutAxis]:
    parts = re.findall(r"([1-9]\d*)?([A-Za-z])", layout)
    axes = [_LayoutAxis(letter, int(block or 0)) for block, letter in parts]
    letters = [axis.letter for axis in axes]
    is_whole = "".join(map("".join, parts)) == layout and len(set(letters)) == len(letters)
    if not is_whole or any(axis.letter.islower() != bool(axis.block) for axis in axes):
        raise ArgumentError(f"the layout {layout!r} is not like NCHW or NCHW16c")
    return axes


def layout_transform(array: te.Tensor, src_layout: str, dst_layout: str) -> te.Tensor:
    """Between layouts such as NCHW and NCHW16c. A block must divide its axis."""
    source, destination = _layout_axes(src_layout), _layout_axes(dst_layout)
    require_rank(array, len(source))
    capitals = sorted(axis.letter for axis in source if not axis.block)
    same_capitals = capitals == sorted(axis.letter for axis in destination if not axis.block)
    if not same_capitals or any(
        axis.letter.upper() not in capitals for axis in (*source, *destination)
    ):
        raise ArgumentError(f"the layouts {src_layout} and {dst_layout} have different axes")

    def paired(axes: list[_LayoutAxis]) -> list[_LayoutAxis]:
        """Each block follows its axis."""
        return sorted(axes, key=lambda axis: (axis.letter.upper(), axis.block))

    def definition(x: Value) -> Value:
        lengths: dict[str, Size] = dict.fromkeys(capitals, 1)
        for axis, size in zip(source, x.shape, strict=True):
            require_equal(
                size, axis.block or size, f"{array} does not have the layout {src_layout}"
            )
            lengths[axis.letter.upper()] *= size
        for letter, block in destination:
            if block:
                message = f"blocks of {block} do not divide axis {letter.upper()} of {array}"
                require_equal(lengths[letter.upper()] % block, 0, message)
                lengths[letter.upper()] //= block
        x = shapes.transpose(x, [source.index(axis) for axis in paired(source)])
        x = movement.reshape(
            x, [axis.block or lengths[axis.letter] for axis in paired(destination)]
        )
        return shapes.transpose(x, [paired(destination).index(axis) for axis in destination])

    return derive(definition, [array], Naming("T_layout_trans"))
