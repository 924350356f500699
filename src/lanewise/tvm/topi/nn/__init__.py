"""`tvm.topi.nn`."""

from lanewise.tvm.aliasing import missing
from lanewise.tvm.topi.nn.activations import (
    fast_softmax,
    leaky_relu,
    log_softmax,
    prelu,
    relu,
    softmax,
)
from lanewise.tvm.topi.nn.convolutions import (
    conv,
    conv1d,
    conv1d_ncw,
    conv1d_nwc,
    conv2d,
    conv2d_hwcn,
    conv2d_nchw,
    conv2d_nhwc,
    conv2d_transpose_nchw,
    conv3d_ncdhw,
    conv3d_ndhwc,
    depthwise_conv2d_nchw,
    depthwise_conv2d_nhwc,
    group_conv1d_ncw,
    group_conv1d_nwc,
    group_conv2d_nchw,
    group_conv2d_nhwc,
    group_conv2d_transpose_nchw,
)
from lanewise.tvm.topi.nn.norms import (
    batch_norm,
    group_norm,
    instance_norm,
    layer_norm,
    lrn,
    rms_norm,
)
from lanewise.tvm.topi.nn.padding import dilate, flatten, mirror_pad, pad
from lanewise.tvm.topi.nn.pools import (
    adaptive_pool,
    adaptive_pool1d,
    adaptive_pool3d,
    global_pool,
    pool1d,
    pool2d,
    pool3d,
    pool_grad,
)
from lanewise.tvm.topi.nn.products import batch_matmul, dense, matmul
from lanewise.tvm.topi.nn.utils import get_pad_tuple, get_pad_tuple1d, get_pad_tuple3d

__all__ = [
    "adaptive_pool", "adaptive_pool1d", "adaptive_pool3d", "batch_matmul", "batch_norm", "conv",
    "conv1d", "conv1d_ncw", "conv1d_nwc", "conv2d", "conv2d_hwcn", "conv2d_nchw", "conv2d_nhwc",
    "conv2d_transpose_nchw", "conv3d_ncdhw", "conv3d_ndhwc", "dense", "depthwise_conv2d_nchw",
    "depthwise_conv2d_nhwc", "dilate", "fast_softmax", "flatten", "get_pad_tuple",
    "get_pad_tuple1d", "get_pad_tuple3d", "global_pool", "group_conv1d_ncw", "group_conv1d_nwc",
    "group_conv2d_nchw", "group_conv2d_nhwc", "group_conv2d_transpose_nchw", "group_norm",
    "instance_norm", "layer_norm", "leaky_relu", "log_softmax", "lrn", "matmul", "mirror_pad",
    "pad", "pool1d", "pool2d", "pool3d", "pool_grad", "prelu", "relu", "rms_norm", "softmax",
]  # fmt: skip
__getattr__ = missing(__name__)
