"""`tvm.topi.arm_cpu`."""

from lanewise.tvm.topi import generic, nn
from lanewise.tvm.topi.spelling import named, schedules

conv2d_nchw_spatial_pack = named("conv2d_nchw_spatial_pack", nn.conv2d_nchw)
conv2d_nhwc_spatial_pack = named("conv2d_nhwc_spatial_pack", nn.conv2d_nhwc)
compute_conv2d_NHWC_hybrid = named("compute_conv2d_NHWC_hybrid", nn.conv2d_nhwc)  # noqa: N816
compute_depthwise_conv2d_nhwc = named("compute_depthwise_conv2d_nhwc", nn.depthwise_conv2d_nhwc)
depthwise_conv2d_nchw = nn.depthwise_conv2d_nchw
conv2d_transpose_nchw = nn.conv2d_transpose_nchw

__getattr__ = schedules(__name__, generic.schedule_injective)
