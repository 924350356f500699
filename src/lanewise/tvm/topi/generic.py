"""`tvm.topi.generic`: schedules for a CPU."""

from typing import Any

from lanewise import te
from lanewise.ops.softmax.computes import use_tuned_kernels
from lanewise.te.automatic import schedule_for_cpu
from lanewise.tvm.aliasing import missing


def schedule_injective(outs: Any) -> te.Schedule:
    return schedule_for_cpu(use_tuned_kernels(te.create_schedule(outs)))


schedule_elemwise = schedule_broadcast = schedule_reduce = schedule_extern = schedule_injective
schedule_softmax = schedule_log_softmax = schedule_fast_softmax = schedule_injective
schedule_sort = schedule_argsort = schedule_topk = schedule_injective

__getattr__ = missing(__name__)
