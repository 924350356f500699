"""`tvm.topi.hls`: schedules for an FPGA. The hls target pipelines each innermost loop."""

from typing import Any

from lanewise import te
from lanewise.ops.softmax_stages import row_by_row
from lanewise.tvm.default_schedules import inline_elementwise
from lanewise.tvm.topi.spelling import schedules


def schedule_injective(outs: Any) -> te.Schedule:
    schedule = te.create_schedule(outs)
    inline_elementwise(schedule)
    return schedule


def schedule_softmax(outs: Any) -> te.Schedule:
    return row_by_row(schedule_injective(outs))


__getattr__ = schedules(__name__, schedule_injective)
