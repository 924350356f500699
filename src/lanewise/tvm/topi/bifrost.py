"""`tvm.topi.bifrost`."""

from lanewise.tvm.topi import cuda, nn
from lanewise.tvm.topi.spelling import named, schedules

conv2d_nchw_spatial_pack = named("conv2d_nchw_spatial_pack", nn.conv2d_nchw)
dense = nn.dense

__getattr__ = schedules(__name__, cuda.schedule_injective)
