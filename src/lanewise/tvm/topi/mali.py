"""`tvm.topi.mali`."""

from lanewise.tvm.topi import cuda, nn
from lanewise.tvm.topi.spelling import named, schedules

conv2d_nchw_spatial_pack = named("conv2d_nchw_spatial_pack", nn.conv2d_nchw)
conv2d_nhwc_spatial_pack = named("conv2d_nhwc_spatial_pack", nn.conv2d_nhwc)
dense = nn.dense
depthwise_conv2d_nchw = nn.depthwise_conv2d_nchw
depthwise_conv2d_nhwc = nn.depthwise_conv2d_nhwc

__getattr__ = schedules(__name__, cuda.schedule_injective)
