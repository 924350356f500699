"""`tvm.topi.cuda`: schedules for a GPU. They lower and print."""

from typing import Any

from lanewise import te
from lanewise.te.automatic import schedule_for_gpu
from lanewise.tvm.aliasing import later, missing


def schedule_injective(outs: Any) -> te.Schedule:
    return schedule_for_gpu(te.create_schedule(outs))


schedule_elemwise = schedule_broadcast = schedule_reduce = schedule_extern = schedule_injective
schedule_softmax = schedule_log_softmax = schedule_injective
schedule_sort = schedule_argsort = schedule_topk = schedule_injective

sort, argsort, topk, sort_by_key, dft = map(
    later, ("sort", "argsort", "topk", "sort_by_key", "dft")
)

__getattr__ = missing(__name__)
