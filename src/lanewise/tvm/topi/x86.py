"""`tvm.topi.x86`."""

from lanewise.tvm.topi import generic, nn
from lanewise.tvm.topi.spelling import named, schedules

dense_nopack = named("dense_nopack", nn.dense)
dense_pack = named("dense_pack", nn.dense)
dense_dynamic = named("dense_dynamic", nn.dense)
batch_matmul = nn.batch_matmul
conv2d_nchw = nn.conv2d_nchw
depthwise_conv2d_nchw = nn.depthwise_conv2d_nchw
group_conv2d_nchw = nn.group_conv2d_nchw
conv2d_transpose_nchw = nn.conv2d_transpose_nchw
conv3d_ncdhw = nn.conv3d_ncdhw
conv3d_ndhwc = nn.conv3d_ndhwc

__getattr__ = schedules(__name__, generic.schedule_injective)
