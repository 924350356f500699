"""Fuses a map into the store of the tuned kernel whose result it reads.

In `relu(x @ w)`, only `relu` reads the product, so it runs in the matmul's epilogue. The map may
also reshape, transpose outer axes or write into part of a larger array. The kernel takes the map's
place in the schedule, where all else that the map reads is ready.
"""

from __future__ import annotations

from collections import Counter, defaultdict

from lanewise.ir.sizes import Shape
from lanewise.ops.formulas import IN_PLACE, Formula, Storage, Window, moved, reshaped_strides
from lanewise.transforms.tasks import (
    Epilogue,
    KernelTask,
    Map,
    Task,
    TaskList,
    Tuned,
    blocks_of,
    reads_of,
    writes_of,
)

_MOST_WINDOWS = 30  # Of a tuned kernel's prologue and epilogue together.


def fuse_epilogues(schedule: TaskList) -> None:
    users: Counter[Storage] = Counter(result.storage for result in schedule.results)
    blocks = list(blocks_of(schedule.tasks))
    for task in (task for block in blocks for task in block):
        users.update({*reads_of(task), *writes_of(task)})
    for block in blocks:
        _fuse_block(block, users)


def _fuse_block(block: list[Task], users: Counter[Storage]) -> None:
    producers: dict[Storage, Tuned] = {}
    positions: dict[Tuned, int] = {}
    writes: dict[Storage, list[int]] = defaultdict(list)
    reads: dict[Storage, int] = {}  # The position of the latest.
    kept: list[Task | None] = list(block)

    def can_wait(producer: Tuned, target: Storage) -> bool:
        """Whether it may run now instead: nothing has used its results or changed its sources."""
        start = positions[producer]
        is_stale = any(
            writes[storage] and writes[storage][-1] > start for storage in producer.reads
        )
        is_used = any(
            max([reads.get(storage, 0), *writes[storage][-1:]]) > start
            for storage in producer.writes
        )
        return not (is_stale or is_used or target in (*producer.reads, *producer.writes))

    for position, task in enumerate(block):
        if not isinstance(task, KernelTask):  # Nothing moves across a change of sizes.
            producers.clear()
        elif isinstance(task, Tuned) and getattr(task.operator, "fuses_stores", True):
            producers.update(dict.fromkeys(task.results, task))
            positions[task] = position
        elif isinstance(task, Map) and _is_plain(task):
            (target,) = task.writes
            # The latest result is the likeliest to have nothing else waiting for it.
            results = [
                storage
                for storage in dict.fromkeys(task.reads)
                if storage in producers and users[storage] == 2
            ]
            for result in sorted(results, key=lambda storage: -positions[producers[storage]]):
                producer = producers[result]
                has_room = len(producer.reads) + len(task.reads) <= _MOST_WINDOWS
                others = set(task.reads) - {result}
                is_ready = others.isdisjoint([target, *producer.writes])
                can_fuse = has_room and is_ready and can_wait(producer, target)
                if can_fuse and (epilogue := _aligned(task, result)):
                    producer.epilogues[result] = epilogue
                    kept[positions[producer]], kept[position] = None, producer
                    positions[producer], task = position, producer
                    break
        for storage in reads_of(task):
            reads[storage] = position
        for storage in writes_of(task):
            writes[storage].append(position)
    block[:] = [task for task in kept if task is not None]


def _is_plain(task: Map) -> bool:
    destination = task.destination
    if destination is None or destination.is_ordered or destination.displacement is not IN_PLACE:
        return False
    return task.formula.is_strided


def _aligned(task: Map, result: Storage) -> Epilogue | None:
    """The map in the shape of a result that it reads exactly once, if strides can say that."""
    formula, shape = task.formula, result.geometry.shape
    window, *others = (window for window in formula.windows if window.storage is result)
    if others or not window.covers(formula.shape) or task.destination is None:
        return None
    read_order, order = window.geometry(formula.shape).order, result.geometry.order
    in_memory = tuple(formula.shape[axis] for axis in read_order)
    aligned: dict[Shape, Shape] = {}
    for strides in filter(
        None, (other.strides for other in (task.destination.window, *formula.windows))
    ):
        permuted = tuple(strides[axis] for axis in read_order)
        steps = reshaped_strides(in_memory, permuted, tuple(shape[axis] for axis in order))
        if steps is None:
            return None
        aligned[strides] = tuple(steps[order.index(axis)] for axis in range(len(shape)))
    target: Window = moved(task.destination.window, shape, lambda strides: (0, aligned[strides]))
    # A store that scatters its lanes would cost more than a separate transpose.
    inner = [axis for axis in order if shape[axis] != 1][-1:]
    if any(target.geometry(shape).strides[axis] != 1 for axis in inner):
        return None
    fused: Formula = formula.viewed(shape, lambda strides: (0, aligned[strides]))
    return Epilogue(fused, target)
