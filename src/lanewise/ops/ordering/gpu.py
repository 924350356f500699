"""The sorting kernels for a GPU, which are all made of a block's sort."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from operator import or_

from lanewise import kernel as k
from lanewise.ir.dtypes import INDEX
from lanewise.ops.ordering.job import OrderingJob
from lanewise.ops.ordering.plan import ITEMS, SEGMENT, OrderingAlgorithm, OrderingPlan
from lanewise.ops.ordering.tiles import (
    Held,
    Item,
    Items,
    SharedTile,
    Shelf,
    choose,
    precedes,
    taken_from_first,
)

_MOST_SEGMENTS = 256


def on_gpu(job: OrderingJob, plan: OrderingPlan) -> None:
    kernel = {OrderingAlgorithm.tiles: _in_tiles, OrderingAlgorithm.merges: _by_merges}.get(
        plan.algorithm, _by_bounds
    )
    kernel(job, plan, Items(job, plan.fits))


def _in_tiles(job: OrderingJob, plan: OrderingPlan, items: Items) -> None:
    """A block takes as many rows as fill its tile, each padded to a power of two."""
    rounds = k.let(k.bit_length((job.length - 1) // ITEMS), "rounds")
    bits = rounds + (ITEMS.bit_length() - 1)
    rows = k.let(k.constant(plan.threads * ITEMS) >> bits, "rows")
    for block, thread in k.grid((job.outer + rows - 1) // rows, plan.threads):
        tile = SharedTile(items, thread, plan.threads)

        def place(at: k.Expr) -> tuple[k.Expr, k.Expr, k.Expr]:
            """A row, a position and a slot, so that neighbouring threads touch nearby memory."""
            row, position = (
                (at & rows - 1, at // rows) if plan.across else (at >> bits, at & (1 << bits) - 1)
            )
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
    half, levels = job.outer * tiles * size, k.let(k.bit_length(tiles - 1), "levels")
    shelf = Shelf(items.dtypes, lambda dtype: k.allocate(dtype, 2 * half, "runs"))
    for block, thread in k.grid(job.outer * tiles, plan.threads):
        tile, first = SharedTile(items, thread, plan.threads), block % tiles * size
        for at in tile.positions():
            tile[at] = items.padding
            with k.when(first + at < job.length):
                tile[at] = items.load(block // tiles, first + at)
        tile.sort(plan.threads.bit_length() - 1)
        for at in tile.positions():
            shelf[block * size + at] = tile[at]

    for level in k.loop(levels, name="level"):
        for block, thread in k.grid(job.outer * tiles, plan.threads):
            tile, own, cuts = (
                SharedTile(items, thread, plan.threads),
                block % tiles,
                k.shared(INDEX, 2),
            )
            pair, row = own & -2 << level, level % 2 * half + (block - own) * size
            runs = [
                row + k.minimum(pair + (k.constant(at) << level), tiles) * size for at in range(3)
            ]
            before = (own - pair) * size
            for side in k.loop(thread, 2, plan.threads):
                cuts[side] = taken_from_first(shelf, runs, before + side * size)
            k.barrier()
            left, count = cuts[0], cuts[1] - cuts[0]
            for at in tile.positions():
                tile[at] = shelf[
                    at + k.where(at < count, runs[0] + left, runs[1] + before - left - count)
                ]
            tile.merge(k.constant(0), count, k.constant(size))
            for at in tile.positions():
                shelf[(level + 1) % 2 * half + block * size + at] = tile[at]

    for at in k.grid_loop(job.outer * job.kept):
        row, position = at // job.kept, at % job.kept
        items.store(row, position, shelf[levels % 2 * half + row * tiles * size + position])


def _by_bounds(job: OrderingJob, plan: OrderingPlan, items: Items) -> None:
    """A block selects from each segment of a row, and then one selects from what they kept."""
    load: Callable[[k.Expr, k.Expr], Item] = items.load
    length = job.length
    if plan.merges:
        parts = k.let(k.minimum(job.length // SEGMENT + 1, _MOST_SEGMENTS), "parts")
        shelf = Shelf(
            items.dtypes, lambda dtype: k.allocate(dtype, job.outer * parts * job.kept, "best")
        )
        for block, thread in k.grid(job.outer * parts, plan.threads):
            tile, part = SharedTile(items, thread, plan.threads), block % parts
            begin, end = (each * job.length // parts for each in (part, part + 1))
            _select(tile, items, partial(items.load, block // parts), begin, end, job.kept)
            for at in tile.positions(job.kept):
                shelf[block * job.kept + at] = tile[at]
        length = parts * job.kept
        load = lambda row, at: shelf[row * length + at]  # noqa: E731
    for row, thread in k.grid(job.outer, plan.threads):
        tile = SharedTile(items, thread, plan.threads)
        _select(tile, items, partial(load, row), k.constant(0), length, job.kept)
        for at in tile.positions(job.kept):
            items.store(row, at, tile[at])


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
    bound, cursor = Held(items.padding), k.Variable(begin + tile.thread, "cursor")
    rounds, is_done = k.Variable(0, "rounds"), k.Variable(False, "is_done")
    for _ in k.while_loop(lambda: ~is_done.get()):
        for at in k.loop(tile.thread + k.where(rounds.get() < 2, 0, half), tile.size, threads):
            tile[at] = items.padding
        with k.when(rounds.get() == 0):
            for first in k.loop(tile.thread, half, threads):
                best = Held(items.padding)
                for at in k.loop(begin + first, end, half):
                    best.set(choose(precedes(item := load(at), best.get()), item, best.get()))
                tile[half + first] = best.get()
        with k.otherwise():
            used = k.Variable(0, "used")
            for _ in k.while_loop(lambda: (cursor.get() < end) & (used.get() < slots)):
                with k.when(~precedes(bound.get(), item := load(cursor.get()))):
                    tile[half + used.get() * threads + tile.thread] = item
                    used.set(used.get() + 1)
                cursor.set(cursor.get() + threads)
        k.barrier()
        tile.sort(threads.bit_length() - 1)
        bound.set(choose(precedes(last := tile[count - 1], bound.get()), last, bound.get()))
        more = [((cursor.get() < end) | (rounds.get() == 0)).astype("int32")]
        (going,) = k.across_threads(
            lambda a, b: [*map(or_, a, b)], more, tile.thread, threads, threads
        )
        is_done.set(going == 0)
        rounds.set(rounds.get() + 1)
        k.barrier()
