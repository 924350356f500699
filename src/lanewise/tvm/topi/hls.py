"""`tvm.topi.hls`: schedules for an FPGA. The hls target pipelines each innermost loop."""

from typing import Any

from lanewise import te
from lanewise.te.automatic import inline_elementwise
from lanewise.tvm.aliasing import missing


def schedule_injective(outs: Any) -> te.Schedule:
    inline_elementwise(schedule := te.create_schedule(outs))
    return schedule


def schedule_softmax(outs: Any) -> te.Schedule:
    """One row at a time, so that the chip holds a row's weights and not the whole array's."""
    schedule = schedule_injective(outs)
    for stage in schedule.stages:
        if "operator" not in stage.op.attrs:
            continue
        (operator, x), rows = stage.op.attrs["operator"], list(stage.op.axis)
        along = rows.pop(operator.axes[0])
        stage.reorder(*rows, along)
        inner, waiting = set[te.Tensor](), list(stage.op.input_tensors)
        while waiting:
            if (tensor := waiting.pop()).op is not x.op:
                inner.add(tensor)
                waiting += tensor.op.input_tensors
        for tensor in inner if rows else ():
            schedule[tensor].compute_at(stage, rows[-1])
    return schedule


schedule_elemwise = schedule_broadcast = schedule_reduce = schedule_injective

__getattr__ = missing(__name__)
