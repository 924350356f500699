"""The product of one row with packed weights, whose only limit is the speed of memory.

A core reads several distant streams about half again as fast as one. So the panels are divided
into a few runs, and a task takes the next panel of each. The sums have the same order as in tiles.
"""

from __future__ import annotations

from lanewise import kernel as k
from lanewise.ops.fused import View
from lanewise.ops.products.blocks import Block, Left, ProductSizes, Right
from lanewise.ops.products.tile import Accumulate, Tile, add_product, chunks_covering

_STREAMS = 4


def multiply_row(
    tile: Tile,
    sizes: ProductSizes,
    left: Left,
    right: Right,
    out: View,
    is_whole: bool,
    accumulate: Accumulate = add_product,
) -> None:
    """There is one matrix in the batch, and the right one needs no staging."""
    panels = (sizes.columns + tile.width - 1) // tile.width
    tasks = k.let((panels + _STREAMS - 1) // _STREAMS, "tasks")
    block_terms, _ = right.blocking(sizes)
    origin, zero = k.constant(0), k.constant(0, out.dtype, tile.lanes)
    for begin, end in k.parallel_ranges(tasks, cost=sizes.depth * _STREAMS * tile.vectors >> 1):
        totals = k.allocate(out.dtype, (_STREAMS, tile.width), "totals")
        left.allocate(k.constant(1))
        left.stage(origin, origin, k.constant(1))
        for task in k.loop(begin, end, name="task"):
            # A run that has ended repeats the last panel.
            chosen = [k.minimum(run * tasks + task, panels - 1) for run in range(_STREAMS)]
            # With no terms, one empty block still stores the zeros.
            for first_term in k.loop(0, k.maximum(sizes.depth, 1), block_terms, name="first_term"):
                terms = k.minimum(block_terms, sizes.depth - first_term)
                row = left.line(origin, origin, 0, first_term)
                blocks = [right.stage(Block(origin, panel, first_term, terms)) for panel in chosen]
                places = [(run, place) for run in range(_STREAMS) for place in range(tile.vectors)]
                sums = {place: k.Variable(zero, "sum") for place in places}
                for term in k.loop(terms, name="term"):
                    factor = row(term)
                    for (run, place), total in sums.items():
                        total.set(accumulate(total.get(), factor, blocks[run](term, place)))
                for (run, place), total in sums.items():
                    with k.when(first_term > 0):
                        total.set(total.get() + totals[run, tile.place(place)])
                    totals[run, tile.place(place)] = total.get()
            for number in k.loop(_STREAMS, name="run"):
                start = (number * tasks + task) * tile.width
                width = k.maximum(k.minimum(tile.width, sizes.columns - start), 0)
                for chunk in chunks_covering(width, tile.lanes, is_whole):
                    out.store((0, 0), chunk.moved(start), totals[number, chunk.whole])
