"""Places every temporary in one arena. Two may share bytes if they are never live together."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from lanewise.ir.sizes import Size, ceiling_divide, estimate, larger
from lanewise.ops.formulas import Storage
from lanewise.runtime.executable import Assume, Memory
from lanewise.runtime.host_function import ALIGNMENT
from lanewise.transforms.tasks import (
    Choose,
    KernelTask,
    Repeat,
    Task,
    blocks_of,
    bodies_of,
    reads_of,
    writes_of,
)


def lifetimes(tasks: Sequence[Task]) -> dict[Storage, range]:
    """The positions at which each storage is live, counting through control flow in order."""
    first: dict[Storage, int] = {}
    last: dict[Storage, int] = {}
    position = 0

    def visit(block: Sequence[Task]) -> None:
        nonlocal position
        for task in block:
            position += 1
            for storage in (*reads_of(task), *writes_of(task)):
                first.setdefault(storage, position)
                last[storage] = position
            start = position
            if isinstance(task, Choose):
                visit([*task.then, *task.otherwise])
            elif isinstance(task, Repeat):
                visit(task.body)
                # What comes from before the loop is read again by the next iteration.
                for storage, end in last.items():
                    if first[storage] <= start <= end:
                        last[storage] = position

    visit(tasks)
    return {storage: range(first[storage], last[storage] + 1) for storage in first}


def hoist_assumptions(tasks: list[Task]) -> None:
    """Each is checked as soon as its sizes are set, and so before any memory is taken."""
    for block in blocks_of(tasks):
        runs = itertools.groupby(block, lambda task: isinstance(task, KernelTask | Assume))
        block[:] = [
            task
            for _, run in runs
            for task in sorted(run, key=lambda member: not isinstance(member, Assume))
        ]


def stretches(tasks: Sequence[Task]) -> list[dict[int, Task]]:
    """The runs of kernels with no other task between them, by their positions in `lifetimes`."""
    runs: list[dict[int, Task]] = [{}]
    positions = itertools.count(1)

    def visit(block: Sequence[Task]) -> None:
        for task in block:
            position = next(positions)
            if isinstance(task, KernelTask):
                runs[-1][position] = task
                continue
            runs.append({})
            for body in bodies_of(task):
                visit(body)
                runs.append({})

    visit(tasks)
    return list(filter(None, runs))


def local_storages(stretch: Mapping[int, Task], spans: Mapping[Storage, range]) -> list[Storage]:
    written = dict.fromkeys(storage for task in stretch.values() for storage in writes_of(task))
    return [
        storage
        for storage in written
        if spans[storage][0] in stretch and spans[storage][-1] in stretch
    ]


def place_in_arena(live: Mapping[Memory, range]) -> Size:
    """Sets each memory's offset, and gives the arena's size.

    The largest go first, each in the lowest gap that fits. With open sizes, typical values choose
    who lies above whom, and each offset is then the highest end among those beneath it.
    """
    sizes = {memory: ceiling_divide(memory.nbytes, ALIGNMENT) * ALIGNMENT for memory in live}
    memories = sorted(live, key=lambda memory: -estimate(sizes[memory]))
    starts = np.array([live[memory].start for memory in memories])
    stops = np.array([live[memory].stop for memory in memories])
    lengths = [max(estimate(sizes[memory]), ALIGNMENT) for memory in memories]
    places: list[int] = []
    for number, length in enumerate(lengths):
        place = 0
        for other in sorted(_live_with(number, starts, stops, number), key=places.__getitem__):
            if places[other] >= place + length:
                break
            place = max(place, places[other] + lengths[other])
        places.append(place)
    ends: dict[int, Size] = {}
    for number in sorted(range(len(memories)), key=places.__getitem__):
        beneath = [other for other in _live_with(number, starts, stops) if other in ends]
        beneath.sort(key=lambda other: -places[other] - lengths[other])
        memory = memories[number]
        memory.offset = _highest([ends[other] for other in beneath])
        ends[number] = memory.offset + sizes[memory]
    return _highest(list(ends.values())[::-1])


def _live_with(
    number: int, starts: np.ndarray, stops: np.ndarray, among: int | None = None
) -> list[int]:
    overlaps = (starts[:among] < stops[number]) & (stops[:among] > starts[number])
    others: list[int] = np.flatnonzero(overlaps).tolist()
    return others


def _highest(ends: Sequence[Size]) -> Size:
    highest: Size = 0
    for end in dict.fromkeys(ends):
        highest = larger(highest, end)
    return highest
