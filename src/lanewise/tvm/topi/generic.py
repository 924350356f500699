"""`tvm.topi.generic`: schedules for a CPU."""

from typing import Any

from lanewise import te
from lanewise.tvm.default_schedules import default_cpu_schedule
from lanewise.tvm.topi.spelling import schedules, with_tuned_kernels


def schedule_injective(outs: Any) -> te.Schedule:
    return default_cpu_schedule(with_tuned_kernels(outs))


__getattr__ = schedules(__name__, schedule_injective)
