"""TVM has an operator and a schedule for each target and algorithm. Here they are only names."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from lanewise import te
from lanewise.interop.te.kernels import use_graph_kernels
from lanewise.ops.softmax_stages import use_tuned_kernels
from lanewise.tvm.aliasing import missing

_SCHEDULED = """
    injective elemwise broadcast reduce extern concatenate scan einsum
    softmax log_softmax fast_softmax sort argsort topk
    matmul dense dense_nopack dense_pack dense_dynamic dense_small_batch dense_large_batch
    dense_int8 batch_matmul batch_matmul_int8
    conv1d_ncw conv1d_nwc group_conv1d_ncw group_conv1d_nwc conv3d_ncdhw conv3d_ndhwc
    conv2d_nchw conv2d_nhwc conv2d_hwcn group_conv2d_nchw group_conv2d_nhwc
    conv2d_nchw_spatial_pack conv2d_nhwc_spatial_pack conv2d_NHWC_hybrid
    conv2d_transpose_nchw group_conv2d_transpose_nchw depthwise_conv2d_nchw depthwise_conv2d_nhwc
    pool adaptive_pool pool_grad batch_norm lrn
"""
_SCHEDULES = frozenset(f"schedule_{name}" for name in _SCHEDULED.split())


def named(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """A distinct function, since programs tell operators apart by name and by identity."""

    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        return function(*arguments, **keywords)

    call.__name__ = call.__qualname__ = name
    return call


def with_tuned_kernels(outs: Any) -> te.Schedule:
    return use_tuned_kernels(use_graph_kernels(te.create_schedule(outs)))


def schedules(module: str, schedule: Callable[[Any], te.Schedule]) -> Callable[[str], Any]:
    """A module's `__getattr__`, which gives that one schedule under each operator's name."""

    def of_outputs(outs: Any, layout: str | None = None) -> te.Schedule:
        return schedule(outs)

    @functools.cache
    def look_up(name: str) -> Any:
        return named(name, of_outputs) if name in _SCHEDULES else missing(module)(name)

    return look_up
