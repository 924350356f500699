"""Joins neighbouring reductions and maps along the same rows, so that a norm is one kernel."""

from __future__ import annotations

import math

from lanewise.codegen.targets import Target
from lanewise.ir.sizes import estimate
from lanewise.ops.formulas import Storage, Window
from lanewise.ops.launch import FEW_ROWS
from lanewise.ops.reduction import Reduce
from lanewise.transforms.tasks import Map, RowTask, Task, TaskList, Tuned, blocks_of

_LONGEST_UNSHARED_ROW = 1 << 16  # If there are few longer rows, threads do better to share each.
_MOST_MEMBERS, _MOST_WINDOWS = 8, 48


def fuse_rows(schedule: TaskList, target: Target) -> None:
    most = min(_MOST_WINDOWS, target.group.arrays) if target.group else _MOST_WINDOWS
    for block in list(blocks_of(schedule.tasks)):
        tasks: list[Task] = []
        group: RowTask | None = None
        for task in block:
            if group and isinstance(task, Map | Tuned) and _can_join(group, task, most):
                group.members.append(task)
                tasks[-1] = group
                continue
            tasks.append(task)
            group = _started_by(task)
            # A map that comes just before, such as a residual sum, can be the first pass.
            before = tasks[-2] if len(tasks) > 1 else None
            if group and isinstance(before, Map):
                longer = RowTask([before], group.shape, group.axes)
                if _fits(longer, before) and _can_join(longer, group.members[0], most):
                    group.members.insert(0, before)
                    tasks[-2:] = [group]
        block[:] = tasks


def _started_by(task: Task) -> RowTask | None:
    if not (isinstance(task, Tuned) and isinstance(task.operator, Reduce)):
        return None
    (source,) = task.sources
    axes = task.operator.axes
    length = estimate(math.prod(source.shape[axis] for axis in axes))
    rows = estimate(math.prod(task.results[0].geometry.shape))
    order = [axis for axis in source.dense().order if source.shape[axis] != 1]
    if order[-1] not in axes or (rows < FEW_ROWS and length > _LONGEST_UNSHARED_ROW):
        return None
    return RowTask([task], source.shape, axes)


def reduced_shape(group: RowTask) -> tuple[object, ...]:
    return tuple(1 if axis in group.axes else size for axis, size in enumerate(group.shape))


def _fits(group: RowTask, task: Map | Tuned) -> bool:
    """Whether it works on the group's rows, and its vectors can lie along them."""
    if isinstance(task, Tuned):
        other = _started_by(task)
        return other is not None and (other.shape, other.axes) == (group.shape, group.axes)
    formula, destination = task.formula, task.destination
    if destination is None or destination.is_ordered or not formula.is_strided:
        return False
    if formula.dtype.kind == "c":
        return False
    if formula.shape == reduced_shape(group):
        return True
    strides = destination.window.strides
    return formula.shape == group.shape and any(strides[axis] == 1 for axis in group.axes)


def _windows(task: Map | Tuned) -> tuple[list[Window], list[Window]]:
    """Those that it reads, and those that it writes."""
    if isinstance(task, Map):
        return task.formula.windows, [task.destination.window] if task.destination else []
    (source,) = task.sources
    (result,) = task.results
    epilogue = task.epilogues.get(result)
    if epilogue is None:
        return source.windows, [result.whole]
    others = [window for window in epilogue.formula.windows if window.storage is not result]
    return [*source.windows, *others], [epilogue.window]


def _can_join(group: RowTask, task: Map | Tuned, most_windows: int) -> bool:
    """Each row must read only what the same row wrote, so any shared storage has one window."""
    if not _fits(group, task) or len(group.members) == _MOST_MEMBERS:
        return False
    accesses = [_windows(member) for member in (*group.members, task)]
    everything = [window for reads, writes in accesses for window in (*reads, *writes)]
    written: dict[Storage | None, Window] = {
        window.storage: window for _, writes in accesses for window in writes
    }
    if len(everything) > most_windows or any(
        written.get(window.storage, window) != window for window in everything
    ):
        return False
    return not set(task.reads).isdisjoint([*group.writes, *group.reads])
