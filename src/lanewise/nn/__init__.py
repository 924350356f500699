"""The functions of `torch.nn.functional`, for inference. Each works alone and inside `lw.jit`."""

from lanewise.nn.activations import gelu, relu, silu
from lanewise.nn.adaptive_pools import (
    adaptive_avg_pool1d,
    adaptive_avg_pool2d,
    adaptive_avg_pool3d,
    adaptive_max_pool1d,
    adaptive_max_pool2d,
    adaptive_max_pool3d,
)
from lanewise.nn.attention import scaled_dot_product_attention
from lanewise.nn.convolutions import conv1d, conv2d, conv3d, conv_transpose1d, conv_transpose2d
from lanewise.nn.dense import embedding, linear
from lanewise.nn.norms import batch_norm, group_norm, layer_norm, rms_norm
from lanewise.nn.pools import avg_pool1d, avg_pool2d, avg_pool3d, max_pool1d, max_pool2d, max_pool3d
from lanewise.nn.resizing import interpolate

__all__ = [
    "adaptive_avg_pool1d", "adaptive_avg_pool2d", "adaptive_avg_pool3d", "adaptive_max_pool1d",
    "adaptive_max_pool2d", "adaptive_max_pool3d", "avg_pool1d", "avg_pool2d", "avg_pool3d",
    "batch_norm", "conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d", "embedding",
    "gelu", "group_norm", "interpolate", "layer_norm", "linear", "max_pool1d", "max_pool2d",
    "max_pool3d", "relu", "rms_norm", "scaled_dot_product_attention", "silu",
]  # fmt: skip
