"""Non-maximum suppression on a GPU.

Each box first finds its place in the order of the scores. One block then takes the boxes in that
order, and its threads share the work of striking out what each kept box suppresses.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from lanewise import kernel as k
from lanewise.ir.dtypes import INDEX, DType

Box = TypeVar("Box")


def suppress_on_gpu(
    count: k.Expr,
    most: k.Expr,
    scored: Callable[[k.Expr], tuple[k.Expr, k.Expr]],
    box: Callable[[k.Expr], Box],
    exceeds: Callable[[Box, Box], k.Expr],
    out: k.Array,
) -> None:
    """`scored` gives a box's key, which is least for the best, and whether it takes part."""
    order = k.allocate(INDEX, count, "order")
    is_alive = k.allocate(DType.int32, count, "is_alive")
    for index in k.grid_loop(count):
        key, passes = scored(index)
        ahead = k.Variable(0, "ahead")  # How many boxes come before this one.
        for other in k.loop(count, name="other"):
            rival, _ = scored(other)
            is_ahead = (rival < key) | ((rival == key) & (other < index))
            ahead.set(ahead.get() + is_ahead.astype(INDEX))
        order[ahead.get()], is_alive[ahead.get()] = index, passes.astype(DType.int32)
    threads = k.group().threads
    for _, thread in k.grid(1, threads):
        cursor, total = k.Variable(0, "cursor"), k.Variable(0, "total")
        for _ in k.while_loop(lambda: (cursor.get() < count) & (total.get() < most)):
            place = cursor.get()
            with k.when(is_alive[place] != 0):
                index = order[place]
                kept = box(index)
                for later in k.loop(place + 1 + thread, count, threads, name="later"):
                    with k.when(is_alive[later] != 0):
                        with k.when(exceeds(box(order[later]), kept)):
                            is_alive[later] = 0
                with k.when(thread == 0):
                    out[total.get()] = index
                total.set(total.get() + 1)
                k.barrier()
            cursor.set(place + 1)
        with k.when(thread == 0):
            out[most] = total.get()
