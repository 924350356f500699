"""The matrix product on a GPU."""

from __future__ import annotations

import itertools

from lanewise import kernel as k
from lanewise.ops.fused import View
from lanewise.ops.products.blocks import Sizes
from lanewise.ops.products.tile import add_product

_STRIP = 16  # Terms that a block stages at a time.


def multiply_on_gpu(sizes: Sizes, left: View, right: View, out: View) -> None:
    """A block stages strips of both matrices in shared memory. Each thread has 4 by 4 results."""
    (batch, rows, depth, columns), dtype = sizes, left.dtype
    side = 1 << (k.group().usual.bit_length() - 1) // 2
    size, quarter = 4 * side, range(4)
    down, across = ((length + size - 1) // size for length in (rows, columns))
    for block, thread in k.grid(batch * down * across, side * side):
        number, top, start = (
            block // across // down,
            block // across % down * size,
            block % across * size,
        )
        first, second = (k.shared(dtype, _STRIP * (size + 1), "strip") for _ in range(2))
        sums = [[k.Variable(k.constant(0, dtype), "sum") for _ in quarter] for _ in quarter]
        row, column = thread // side, thread % side
        for strip in k.loop(0, depth, _STRIP, name="strip"):
            for index in k.loop(thread, _STRIP * size, side * side):
                line, term = k.minimum(top + index // _STRIP, rows - 1), strip + index % _STRIP
                value = left.load((number, line), k.chunk(term, 1, depth - term))
                first[index % _STRIP * (size + 1) + index // _STRIP] = value
                place, term = k.minimum(start + index % size, columns - 1), strip + index // size
                second[index] = right.load((number, term), k.chunk(place, 1, depth - term))
            k.barrier()
            for term in k.loop(_STRIP):
                terms = [second[term * size + column + j * side] for j in quarter]
                for i, totals in enumerate(sums):
                    factor = first[term * (size + 1) + row + i * side]
                    for total, other in zip(totals, terms, strict=True):
                        total.set(add_product(total.get(), factor, other))
            k.barrier()
        results = k.allocate(dtype, (4, 4), "results")
        for i, j in itertools.product(quarter, quarter):
            results[i, j] = sums[i][j].get()
        for index in k.loop(16):
            line, place = top + row + index // 4 * side, start + column + index % 4 * side
            with k.when((line < rows) & (place < columns)):
                out.store((number, line), k.chunk(place, 1), results[index // 4, index % 4])
