"""`tvm.topi.gpu`."""

from lanewise.tvm.topi import cuda, nn
from lanewise.tvm.topi.spelling import named, schedules

dense_small_batch = named("dense_small_batch", nn.dense)
dense_large_batch = named("dense_large_batch", nn.dense)
conv2d_nhwc = nn.conv2d_nhwc

__getattr__ = schedules(__name__, cuda.schedule_injective)
