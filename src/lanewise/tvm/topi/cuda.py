"""`tvm.topi.cuda`: schedules for a GPU."""

from typing import Any

from lanewise import te
from lanewise.tvm.default_schedules import default_gpu_schedule
from lanewise.tvm.topi import fourier, nn, scan, sorting
from lanewise.tvm.topi.spelling import named, schedules, with_tuned_kernels


def schedule_injective(outs: Any) -> te.Schedule:
    return default_gpu_schedule(with_tuned_kernels(outs))


sort, topk, sort_by_key, dft = sorting.sort, sorting.topk, sorting.sort_by_key, fourier.dft
cumsum, cumprod = scan.cumsum, scan.cumprod
dense_int8 = named("dense_int8", nn.dense)
batch_matmul_int8 = named("batch_matmul_int8", nn.batch_matmul)
batch_matmul = nn.batch_matmul
conv1d_ncw = nn.conv1d_ncw
conv1d_nwc = nn.conv1d_nwc
group_conv1d_ncw = nn.group_conv1d_ncw
group_conv1d_nwc = nn.group_conv1d_nwc
conv2d_nchw = nn.conv2d_nchw
conv2d_hwcn = nn.conv2d_hwcn
group_conv2d_nchw = nn.group_conv2d_nchw
depthwise_conv2d_nchw = nn.depthwise_conv2d_nchw
conv2d_transpose_nchw = nn.conv2d_transpose_nchw
conv3d_ncdhw = nn.conv3d_ncdhw
conv3d_ndhwc = nn.conv3d_ndhwc


def argsort(
    data: te.Tensor, axis: int = -1, is_ascend: Any = 1, dtype: str = "float32"
) -> te.Tensor:
    return sorting.argsort(data, None, axis, is_ascend, dtype)


__getattr__ = schedules(__name__, schedule_injective)
