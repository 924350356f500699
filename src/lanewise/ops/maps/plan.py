"""Chooses the loops that store a formula: their order, the vector axis, and how each read moves."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from lanewise.codegen.targets import Target
from lanewise.ir.dtypes import DType
from lanewise.ir.expressions import Expr, intern
from lanewise.ir.sizes import Size, estimate
from lanewise.ir.traversal import rewriter
from lanewise.ops.arithmetic import Arithmetic
from lanewise.ops.formulas import (
    ALWAYS,
    IN_PLACE,
    Formula,
    Storage,
    Window,
    leaves_of,
    with_windows,
)
from lanewise.ops.maps.kernel import Access, MapRecipe, Walk
from lanewise.runtime.launch import Launch

LONGEST_UNROLLED = 4  # An inner axis up to this long is unrolled, and vectors lie along the next.
_LARGEST_SHUFFLED_STEP = 8
_SHORTEST_TRANSPOSED = LONGEST_UNROLLED + 1
_FEWEST_ROWS, _SHORT_ROWS = 5, range(16, 257)  # Shorter rows would split cache lines.


class Destination(NamedTuple):
    """Where a formula goes. Without one, a kernel checks that every element is true."""

    window: Window
    displacement: Expr = IN_PLACE
    # Elements may land on the same place, so they are stored in order, and on one thread.
    is_ordered: bool = False


class _Loop(NamedTuple):
    size: Size
    strides: dict[Window, Size]


def launch_map(
    formula: Formula, destination: Destination | None, target: Target
) -> tuple[Launch, list[Storage]]:
    """The launch, and the storage behind each of its kernel's buffers."""
    is_ordered = destination is not None and destination.is_ordered
    displacement = IN_PLACE if destination is None else destination.displacement
    roots = _in_real_elements([displacement * len(formula.parts), *formula.parts])
    displacement, values = roots[0], roots[1:]
    stores = [] if destination is None else _part_windows(destination.window)
    windows = list(dict.fromkeys([*stores, *(leaf.detail for leaf in leaves_of(roots))]))
    loops = _merged_loops(formula.shape, windows, keeps_order=is_ordered)
    is_short = len(loops) > 1 and loops[-1].size in range(2, LONGEST_UNROLLED + 1)
    if is_short and not (is_ordered or target.group):
        values, stores, loops = _unrolled(values, stores, loops)
    leaves = leaves_of([displacement, *values])
    windows = list(dict.fromkeys([*stores, *(leaf.detail for leaf in leaves)]))
    transposed = set() if is_ordered or target.group else _move_transposed_axis(loops, leaves)
    if not (is_ordered or target.group or transposed):
        _lengthen_tiles(loops)
    while len(loops) < 2:
        loops.insert(0, _Loop(1, dict.fromkeys(windows, 0)))

    storages = list(dict.fromkeys(window.storage for window in windows if window.storage))
    scalars: dict[str, Size] = {f"size_{axis}": loop.size for axis, loop in enumerate(loops)}
    accesses = []
    for number, window in enumerate(windows):
        strides = [loop.strides[window] for loop in loops]
        scalars[f"origin_{number}"] = window.origin
        scalars |= {f"stride_{number}_{axis}": stride for axis, stride in enumerate(strides)}
        walk = Walk.transposed if window in transposed else _walk(strides)
        step = strides[-1] if walk is Walk.fixed else 0
        buffer = None if window.storage is None else storages.index(window.storage)
        accesses.append(Access(buffer, walk, int(step)))
    recipe = MapRecipe(
        arithmetic=Arithmetic([displacement, *values], windows),
        accesses=tuple(accesses),
        dtypes=tuple(storage.geometry.dtype for storage in storages),
        loops=len(loops),
        stores=len(stores),
        is_interleaved=_is_interleaved(stores, loops[-1]),
        is_ordered=is_ordered,
    )
    work = math.prod(formula.shape) * (4 + len(recipe.arithmetic.nodes))
    return Launch(recipe, scalars, (), work), storages


def _part_windows(window: Window) -> list[Window]:
    """One for a real array, or one for each part of a complex array, counting in parts."""
    if not window.memory.geometry.is_complex:
        return [window]
    strides = tuple(2 * stride for stride in window.strides)
    return [Window(window.storage, 2 * window.origin + part, strides) for part in range(2)]


def _in_real_elements(roots: Sequence[Expr]) -> list[Expr]:
    """To the kernel, a complex array is a real one with twice the strides."""

    def rule(node: Expr) -> Expr:
        if node.op != "read" or not node.detail.storage.geometry.is_complex:
            return node
        guard, part, displacement = node.operands
        window = _part_windows(node.detail)[part.detail]
        return intern("read", node.dtype, 1, (guard, IN_PLACE, displacement * 2), window)

    return list(map(rewriter(rule), roots))


def _merged_loops(shape: Sequence[Size], windows: list[Window], keeps_order: bool) -> list[_Loop]:
    """Outermost first, in the order that the first window has in memory."""
    loops = [
        _Loop(size, {window: window.strides[axis] if window.strides else 0 for window in windows})
        for axis, size in enumerate(shape)
        if size != 1
    ]
    if windows and not keeps_order:
        loops.sort(key=lambda loop: -abs(estimate(loop.strides[windows[0]])))
    merged: list[_Loop] = []
    for loop in loops:
        spans = {window: loop.size * stride for window, stride in loop.strides.items()}
        if merged and merged[-1].strides == spans:
            loop = loop._replace(size=merged.pop().size * loop.size)
        merged.append(loop)
    return merged


def _unrolled(
    values: list[Expr], stores: list[Window], loops: list[_Loop]
) -> tuple[list[Expr], list[Window], list[_Loop]]:
    """A copy of the formula for each step of the innermost loop, in place of that loop."""
    *outer, short = loops
    originals: dict[Window, Window] = {}
    all_values, all_stores = list[Expr](), list[Window]()
    for position in range(short.size):

        def shifted(window: Window) -> Window:
            copy = window._replace(origin=window.origin + position * short.strides[window])
            originals[copy] = window
            return copy

        all_values += with_windows(values, shifted)
        all_stores += map(shifted, stores)
    kept = [
        _Loop(loop.size, {copy: loop.strides[window] for copy, window in originals.items()})
        for loop in outer
    ]
    return all_values, all_stores, kept


def _move_transposed_axis(loops: list[_Loop], leaves: Sequence[Expr]) -> set[Window]:
    """Finds the reads that are consecutive along another loop, and makes that the row loop."""
    if len(loops) < 2 or estimate(loops[-1].size) < _SHORTEST_TRANSPOSED:
        return set()
    reads = [leaf for leaf in leaves if leaf.op == "read"]
    irregular = {
        read.detail
        for read in reads
        if read.operands[0] is not ALWAYS
        or read.operands[2] is not IN_PLACE
        or read.dtype is DType.bool
    }
    windows = dict.fromkeys(read.detail for read in reads if read.detail not in irregular)
    scattered = [window for window in windows if _walk([loops[-1].strides[window]]) is Walk.any]
    for window in scattered:
        for number, loop in enumerate(loops[:-1]):
            if loop.strides[window] == 1 and estimate(loop.size) >= _SHORTEST_TRANSPOSED:
                loops.insert(-1, loops.pop(number))
                return {other for other in scattered if loop.strides[other] == 1}
    return set()


def _lengthen_tiles(loops: list[_Loop]) -> None:
    """A few short rows would not repay a tile's divisions, so a longer loop counts the rows."""
    if len(loops) > 2 and loops[-2].size in range(_FEWEST_ROWS):
        is_longer = estimate(loops[-3].size) > estimate(loops[-2].size)
        if is_longer and estimate(loops[-1].size) in _SHORT_ROWS:
            loops.insert(-1, loops.pop(-3))


def _walk(strides: Sequence[Size]) -> Walk:
    if not any(strides):
        return Walk.uniform
    return Walk.fixed if strides[-1] in range(-1, _LARGEST_SHUFFLED_STEP + 1) else Walk.any


def _is_interleaved(stores: Sequence[Window], vector_loop: _Loop) -> bool:
    """Whether the stores of one step, in turn, fill consecutive memory with no gaps."""
    offsets = [store.origin - stores[0].origin for store in stores]
    step = vector_loop.strides[stores[0]] if stores else None
    return offsets == list(range(len(stores))) and step == len(stores)
