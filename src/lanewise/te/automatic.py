"""Schedules that need no thought: inlined, vectorized and threaded."""

from __future__ import annotations

from lanewise.ir.traversal import variables_of
from lanewise.te.axes import Axis, Counter, thread_axis
from lanewise.te.computes import ComputeOp
from lanewise.te.reads import reads_in
from lanewise.te.schedules import Schedule
from lanewise.te.stages import Stage
from lanewise.te.tensors import Operation

_ROW_PIECE, _TILE, _BLOCK = 4096, 32, 256


def inline_elementwise(schedule: Schedule) -> None:
    """Inline each broadcast or elementwise stage that only computes read."""
    stages = schedule.stages
    pinned = {
        schedule[each]
        for stage in stages
        if not isinstance(stage.op, ComputeOp)
        for each in stage.op.input_tensors
    }
    for stage in stages:
        simple = isinstance(stage.op, ComputeOp) and stage.op.tag in (
            "elemwise",
            "broadcast",
            "injective",
        )
        if simple and not stage.is_output and stage not in pinned and not stage.op.reduce_axis:
            stage.compute_inline()


def _looping_stages(schedule: Schedule) -> list[Stage]:
    inline_elementwise(schedule)
    return [
        stage
        for stage in schedule.stages
        if isinstance(stage.op, ComputeOp) and not stage.is_inlined
    ]


def schedule_for_cpu(schedule: Schedule) -> Schedule:
    for stage in _looping_stages(schedule):
        if not stage.op.axis:
            continue
        *rows, last = stage.op.axis
        if stage.op.reduce_axis and not _reads_along(stage.op, last):
            stage.parallel(stage.fuse(*rows, last))
            continue
        outer, inner = stage.split(last, _TILE if stage.op.reduce_axis else _ROW_PIECE)
        stage.parallel(stage.fuse(*rows, outer))
        stage.vectorize(inner)
    return schedule


def _reads_along(op: Operation, axis: Axis) -> bool:
    """Whether a reduction's lanes would lie next to each other in memory."""
    reads = reads_in(op.values) if isinstance(op, ComputeOp) else []
    return any(node.operands[-1] is axis.variable for node in reads)


def schedule_for_gpu(schedule: Schedule) -> Schedule:
    """One thread for each element. A long reduction along rows gets a block for each."""
    for stage in _looping_stages(schedule):
        op = stage.op
        sizes = [axis.domain.size for axis in op.reduce_axis]
        is_long = bool(sizes) and not all(
            size.op == "constant" and size.detail < 32 for size in sizes
        )
        is_box = not any(isinstance(each, Counter) for each in variables_of(*sizes))
        if is_long and is_box and not (op.axis and _reads_along(op, op.axis[-1])):
            stage.bind(stage.fuse(*op.axis), thread_axis("blockIdx.x"))
            _, thread = stage.split(stage.fuse(*op.reduce_axis), _BLOCK)
        else:
            block, thread = stage.split(stage.fuse(*op.axis), _BLOCK)
            stage.bind(block, thread_axis("blockIdx.x"))
        stage.bind(thread, thread_axis("threadIdx.x"))
    return schedule
