"""`tvm.topi.generic`: schedules for a CPU."""

from typing import Any

from lanewise import te
from lanewise.te.automatic import schedule_for_cpu
from lanewise.tvm.topi.spelling import schedules, with_tuned_kernels


def schedule_injective(outs: Any) -> te.Schedule:
    return schedule_for_cpu(with_tuned_kernels(outs))


__getattr__ = schedules(__name__, schedule_injective)
