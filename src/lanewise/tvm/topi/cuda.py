"""`tvm.topi.cuda`: schedules for a GPU."""

from typing import Any

from lanewise import te
from lanewise.ops.softmax.computes import use_tuned_kernels
from lanewise.te.automatic import schedule_for_gpu
from lanewise.tvm.aliasing import missing
from lanewise.tvm.topi import fourier, sorting


def schedule_injective(outs: Any) -> te.Schedule:
    return schedule_for_gpu(use_tuned_kernels(te.create_schedule(outs)))


schedule_elemwise = schedule_broadcast = schedule_reduce = schedule_extern = schedule_injective
schedule_softmax = schedule_log_softmax = schedule_injective
schedule_sort = schedule_argsort = schedule_topk = schedule_injective

sort, topk, sort_by_key, dft = sorting.sort, sorting.topk, sorting.sort_by_key, fourier.dft


def argsort(
    data: te.Tensor, axis: int = -1, is_ascend: Any = 1, dtype: str = "float32"
) -> te.Tensor:
    return sorting.argsort(data, None, axis, is_ascend, dtype)


__getattr__ = missing(__name__)
