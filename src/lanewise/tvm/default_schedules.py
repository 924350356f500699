"""The schedules behind topi's `schedule_*` functions: inlined, vectorized and threaded.

TVM asks for them before it names a target, and callers may go on to change the stages. So they
follow fixed rules and add no stage, where `te.auto_schedule` plans for one target's registers and
caches.
"""

from __future__ import annotations

from lanewise.ir.traversal import variables_of
from lanewise.te.axes import Axis, AxisVar, thread_axis
from lanewise.te.computes import ComputeOp
from lanewise.te.reads import reads_in
from lanewise.te.schedules import Schedule
from lanewise.te.stages import Stage
from lanewise.te.tensors import Operation

_ROW_PIECE = 4096  # Elements of a row that one task computes, so that threads can share a long row.
_TILE = 32  # Results of a reduction that advance side by side.
_BLOCK = 256  # Threads in a GPU's block.
_INLINED_TAGS = ("elemwise", "broadcast", "injective")


def inline_elementwise(schedule: Schedule) -> None:
    """Inline each broadcast or elementwise stage that only computes read."""
    stages = schedule.stages
    needed_whole = {
        schedule[tensor]
        for stage in stages
        if not isinstance(stage.op, ComputeOp)
        for tensor in stage.op.input_tensors
    }
    for stage in stages:
        simple = isinstance(stage.op, ComputeOp) and stage.op.tag in _INLINED_TAGS
        if (
            simple
            and not stage.is_output
            and stage not in needed_whole
            and not stage.op.reduce_axis
        ):
            stage.compute_inline()


def _looping_stages(schedule: Schedule) -> list[Stage]:
    """Inlines what it can, and gives the computes that are left."""
    inline_elementwise(schedule)
    return [
        stage
        for stage in schedule.stages
        if isinstance(stage.op, ComputeOp) and not stage.is_inlined
    ]


def default_cpu_schedule(schedule: Schedule) -> Schedule:
    """Threads share the rows of each stage, and its last axis is vectorized where that pays."""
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


def default_gpu_schedule(schedule: Schedule) -> Schedule:
    """One thread for each element. A long reduction along rows gets a block for each."""
    for stage in _looping_stages(schedule):
        op = stage.op
        sizes = [axis.domain.size for axis in op.reduce_axis]
        is_long = bool(sizes) and not all(
            size.op == "constant" and size.detail < 32 for size in sizes
        )
        is_box = not any(isinstance(var, AxisVar) for var in variables_of(*sizes))
        if is_long and is_box and not (op.axis and _reads_along(op, op.axis[-1])):
            stage.bind(stage.fuse(*op.axis), thread_axis("blockIdx.x"))
            _, thread = stage.split(stage.fuse(*op.reduce_axis), _BLOCK)
        else:
            block, thread = stage.split(stage.fuse(*op.axis), _BLOCK)
            stage.bind(block, thread_axis("blockIdx.x"))
        stage.bind(thread, thread_axis("threadIdx.x"))
    return schedule
