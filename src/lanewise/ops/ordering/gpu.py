"""The sorting kernels for a GPU. All are built on one block's sort of a tile, in `tiles.py`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from operator import or_

from lanewise import kernel as k
from lanewise.ir.dtypes import INDEX
from lanewise.ops.ordering.job import OrderingJob
from lanewise.ops.ordering.plan import ITEMS, SEGMENT, OrderingAlgorithm, OrderingPlan
from lanewise.ops.ordering.tiles import (
    Item,
    ItemArray,
    Items,
    ItemVariable,
    Runs,
    SharedTile,
    choose,
    precedes,
    taken_from_first,
)

_MOST_SEGMENTS = 256


def on_gpu(job: OrderingJob, plan: OrderingPlan) -> None:
    items = Items(job, plan.fits)
    if plan.algorithm is OrderingAlgorithm.tiles:
        _in_tiles(job, plan, items)
    elif plan.algorithm is OrderingAlgorithm.merges:
        _by_merges(job, plan, items)
    else:
        _by_bounds(job, plan, items)


def _in_tiles(job: OrderingJob, plan: OrderingPlan, items: Items) -> None:
    """A block takes as many rows as fill its tile, each padded to a power of two."""
    rounds = k.let(k.bit_length((job.length - 1) // ITEMS), "rounds")
    bits = rounds + (ITEMS.bit_length() - 1)
    rows = k.let(k.constant(plan.threads * ITEMS) >> bits, "rows")
    for block, thread in k.grid((job.outer + rows - 1) // rows, plan.threads):
        tile = SharedTile(items, thread, plan.threads)

        def place(index: k.Expr) -> tuple[k.Expr, k.Expr, k.Expr]:
            """A row, a position and a slot, so that neighbouring threads touch nearby memory."""
            if plan.across:
                row, position = index & (rows - 1), index // rows
            else:
                row, position = index >> bits, index & ((1 << bits) - 1)
            return block * rows + row, position, (row << bits) + position

        for row, position, slot in map(place, tile.positions()):
            tile[slot] = items.padding
            with k.when((row < job.outer) & (position < job.length)):
                tile[slot] = items.load(row, position)
        tile.sort(rounds)
        for row, position, slot in map(place, tile.positions()):
            with k.when((row < job.outer) & (position < job.kept)):
                items.store(row, position, tile[slot])


def _by_merges(job: OrderingJob, plan: OrderingPlan, items: Items) -> None:
    """Sorted tiles are merged in pairs, between the two halves of a buffer."""
    size = plan.threads * ITEMS
    tiles = k.let((job.length + size - 1) // size, "tiles")
    half = job.outer * tiles * size
    levels = k.let(k.bit_length(tiles - 1), "levels")
    stored = ItemArray(items.dtypes, lambda dtype: k.allocate(dtype, 2 * half, "runs"))
    for block, thread in k.grid(job.outer * tiles, plan.threads):
        tile, first = SharedTile(items, thread, plan.threads), block % tiles * size
        for index in tile.positions():
            tile[index] = items.padding
            with k.when(first + index < job.length):
                tile[index] = items.load(block // tiles, first + index)
        tile.sort(plan.threads.bit_length() - 1)
        for index in tile.positions():
            stored[block * size + index] = tile[index]

    for level in k.loop(levels, name="level"):
        for block, thread in k.grid(job.outer * tiles, plan.threads):
            tile = SharedTile(items, thread, plan.threads)
            tile_number = block % tiles
            first_tile = tile_number & (-2 << level)  # Of the two runs that are merged.
            row_start = level % 2 * half + (block - tile_number) * size
            edges = [k.minimum(first_tile + (k.constant(run) << level), tiles) for run in range(3)]
            runs = Runs(*(row_start + edge * size for edge in edges))
            # This block makes one tile of the merged run. `cuts` are its ends in the first run.
            before = (tile_number - first_tile) * size
            cuts = k.shared(INDEX, 2)
            for side in k.loop(thread, 2, plan.threads):
                cuts[side] = taken_from_first(stored, runs, before + side * size)
            k.barrier()
            left, count = cuts[0], cuts[1] - cuts[0]
            for index in tile.positions():
                second_start = runs.middle + before - left - count
                tile[index] = stored[
                    index + k.where(index < count, runs.start + left, second_start)
                ]
            tile.merge(k.constant(0), count, k.constant(size))
            for index in tile.positions():
                stored[(level + 1) % 2 * half + block * size + index] = tile[index]

    for index in k.grid_loop(job.outer * job.kept):
        row, position = index // job.kept, index % job.kept
        items.store(row, position, stored[levels % 2 * half + row * tiles * size + position])


def _by_bounds(job: OrderingJob, plan: OrderingPlan, items: Items) -> None:
    """A block selects from each segment of a row, and then one selects from what they kept."""
    load: Callable[[k.Expr, k.Expr], Item] = items.load
    length = job.length
    if plan.merges:
        parts = k.let(k.minimum(job.length // SEGMENT + 1, _MOST_SEGMENTS), "parts")
        stored = ItemArray(
            items.dtypes, lambda dtype: k.allocate(dtype, job.outer * parts * job.kept, "best")
        )
        for block, thread in k.grid(job.outer * parts, plan.threads):
            tile, part = SharedTile(items, thread, plan.threads), block % parts
            begin, end = (edge * job.length // parts for edge in (part, part + 1))
            _select(tile, items, partial(items.load, block // parts), begin, end, job.kept)
            for position in tile.positions(job.kept):
                stored[block * job.kept + position] = tile[position]
        length = parts * job.kept
        load = lambda row, position: stored[row * length + position]  # noqa: E731
    for row, thread in k.grid(job.outer, plan.threads):
        tile = SharedTile(items, thread, plan.threads)
        _select(tile, items, partial(load, row), k.constant(0), length, job.kept)
        for position in tile.positions(job.kept):
            items.store(row, position, tile[position])


def _select(
    tile: SharedTile,
    items: Items,
    load: Callable[[k.Expr], Item],
    begin: k.Expr,
    end: k.Expr,
    count: k.Expr,
) -> None:
    """Leave the first `count` of a range's order at the start of the tile.

    The tile's first half holds the best so far, and each thread has some slots in the second. In
    the first round those take the best of each of its groups, which gives a bound. In later ones
    they take what meets the bound, until every thread has reached the end. Two rounds usually do.
    """
    threads, slots, half = tile.threads, ITEMS // 2, tile.size // 2
    bound, cursor = ItemVariable(items.padding), k.Variable(begin + tile.thread, "cursor")
    rounds, is_done = k.Variable(0, "rounds"), k.Variable(False, "is_done")
    for _ in k.while_loop(lambda: ~is_done.get()):
        for index in k.loop(tile.thread + k.where(rounds.get() < 2, 0, half), tile.size, threads):
            tile[index] = items.padding
        with k.when(rounds.get() == 0):
            for first in k.loop(tile.thread, half, threads):
                best = ItemVariable(items.padding)
                for index in k.loop(begin + first, end, half):
                    item = load(index)
                    best.set(choose(precedes(item, best.get()), item, best.get()))
                tile[half + first] = best.get()
        with k.otherwise():
            used = k.Variable(0, "used")
            for _ in k.while_loop(lambda: (cursor.get() < end) & (used.get() < slots)):
                current_bound = bound.get()
                item = load(cursor.get())
                with k.when(~precedes(current_bound, item)):
                    tile[half + used.get() * threads + tile.thread] = item
                    used.set(used.get() + 1)
                cursor.set(cursor.get() + threads)
        k.barrier()
        tile.sort(threads.bit_length() - 1)
        last = tile[count - 1]
        bound.set(choose(precedes(last, bound.get()), last, bound.get()))
        has_more = [((cursor.get() < end) | (rounds.get() == 0)).astype("int32")]
        (any_has_more,) = k.across_threads(
            lambda a, b: [*map(or_, a, b)], has_more, tile.thread, threads, threads
        )
        is_done.set(any_has_more == 0)
        rounds.set(rounds.get() + 1)
        k.barrier()
