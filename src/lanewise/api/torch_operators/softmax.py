"""The softmax family with its gradients, and quantization."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch

from lanewise.api import quantization
from lanewise.api import softmax as normalising
from lanewise.api.arguments import checked_quantization, resolve_axes
from lanewise.api.torch_operators.schemas import (
    Tensor,
    axes_list,
    axes_tuple,
    define,
    empty_result,
    floating_dtype,
    library,
    plain_number,
    quantization_of,
    torch_dtype,
    write_out,
)
from lanewise.interop.gradients import backward_kernel
from lanewise.ir.dtypes import as_dtype, numpy_dtype
from lanewise.ops.quantization import Quantization
from lanewise.ops.softmax.formula import Kind
from lanewise.ops.softmax.operator import SoftmaxOperator


def _define_softmax(kind: Kind) -> None:
    def compute(x: Any, axes: Any, beta: float, scale: Any, zero_point: int, dtype: Any) -> Any:
        steps = quantization_of(scale, zero_point)
        function = getattr(normalising, kind)
        return function(x, axes_tuple(axes), beta=beta, quantization=steps, dtype=dtype)

    def shapes(x: Tensor, axes: Any, beta: float, scale: Any, zero_point: int, dtype: Any) -> Any:
        return empty_result(x, x.shape, dtype or (floating_dtype(x) if scale is None else x.dtype))

    options = "int[]? axes, float beta, float? scale, int zero_point, ScalarType? dtype"
    define(f"{kind}(Tensor x, {options}) -> Tensor", compute, shapes)


def _logsumexp_shapes(x: Tensor, axes: Any) -> Tensor:
    reduced = resolve_axes(axes_tuple(axes), x.ndim)
    shape = [1 if axis in reduced else size for axis, size in enumerate(x.shape)]
    return empty_result(x, shape, floating_dtype(x))


def _softmax_backward(
    saved: Any, gradient: Any, kind: str, axes: Any, beta: float, dtype: Any
) -> Any:
    forward = SoftmaxOperator(Kind(kind), tuple(axes), beta, dtype=as_dtype(gradient.dtype))
    return backward_kernel(forward, numpy_dtype(as_dtype(dtype)))(saved, gradient)


def _differentiate(kind: Kind) -> None:
    def save(ctx: Any, inputs: Sequence[Any], output: Tensor) -> None:
        x, axes, *options = inputs
        ctx.save_for_backward(x if kind is Kind.logsumexp else output)
        beta = options[0] if options else 1.0
        ctx.options = kind.value, resolve_axes(axes_tuple(axes), x.ndim), beta, x.dtype
        ctx.no_gradients = [None] * (len(inputs) - 1)

    def backward(ctx: Any, gradient: Tensor) -> Any:
        (saved,) = ctx.saved_tensors
        return torch.ops.lanewise.softmax_backward(saved, gradient, *ctx.options), *ctx.no_gradients

    torch.library.register_autograd(f"lanewise::{kind}", backward, setup_context=save, lib=library)


def _record_softmax(
    op: Any, x: Tensor, axis: Any, *, beta: Any, quantization: Any, dtype: Any, out: Any
) -> Tensor:
    steps = (None, 0)
    if quantization is not None:
        steps = (checked_quantization(quantization).scale, quantization.zero_point)
    return write_out(
        out, op(x, axes_list(axis), plain_number(beta, "beta"), *steps, torch_dtype(dtype))
    )


def _record_logsumexp(op: Any, x: Tensor, axis: Any, *, keepdims: bool) -> Tensor:
    result = op(x, axes_list(axis))
    if keepdims:
        return result
    return result.squeeze() if axis is None else result.squeeze(axes_list(axis))


_define_softmax(Kind.softmax)
_define_softmax(Kind.log_softmax)
define(
    "logsumexp(Tensor x, int[]? axes) -> Tensor",
    lambda x, axes: normalising.logsumexp(x, axes_tuple(axes), keepdims=True),
    _logsumexp_shapes,
)
define(
    "softmax_backward(Tensor saved, Tensor gradient, str kind, int[] axes, float beta, "
    "ScalarType dtype) -> Tensor",
    _softmax_backward,
    lambda saved, gradient, kind, axes, beta, dtype: empty_result(saved, saved.shape, dtype),
)
for _kind in Kind:
    _differentiate(_kind)


def _record_quantize(op: Any, x: Tensor, steps: Quantization, *dtype: Any) -> Tensor:
    if steps.axis is None:
        return op(x, steps.scale, steps.zero_point, *map(torch_dtype, dtype))
    result_dtype = torch_dtype(dtype[0]) if dtype else torch.float32
    channels = list(steps.scale), list(steps.zero_point), steps.axis
    return torch.ops.lanewise.convert_channels(x, *channels, not dtype, result_dtype)


def _convert_channels(
    x: Tensor, scales: list[float], zero_points: list[int], axis: int, dequantizes: bool, dtype: Any
) -> Tensor:
    steps = Quantization(scales, zero_points, axis)
    return (
        quantization.dequantize(x, steps) if dequantizes else quantization.quantize(x, steps, dtype)
    )


define(
    "convert_channels(Tensor x, float[] scales, int[] zero_points, int axis, bool dequantizes, "
    "ScalarType dtype) -> Tensor",
    _convert_channels,
    lambda x, scales, zero_points, axis, dequantizes, dtype: empty_result(x, x.shape, dtype),
)
define(
    "quantize(Tensor x, float scale, int zero_point, ScalarType dtype) -> Tensor",
    lambda x, scale, zero_point, dtype: quantization.quantize(
        x, quantization_of(scale, zero_point), dtype
    ),
    lambda x, scale, zero_point, dtype: empty_result(x, x.shape, dtype),
)
define(
    "dequantize(Tensor q, float scale, int zero_point) -> Tensor",
    lambda q, scale, zero_point: quantization.dequantize(q, quantization_of(scale, zero_point)),
    lambda q, scale, zero_point: empty_result(q, q.shape, torch.float32),
)


RECORDERS: dict[str, Callable[..., Any]] = {
    "softmax": _record_softmax,
    "log_softmax": _record_softmax,
    "logsumexp": _record_logsumexp,
    "quantize": _record_quantize,
    "dequantize": _record_quantize,
}
