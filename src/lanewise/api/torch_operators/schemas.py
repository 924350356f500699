"""What every operator's registration needs: its definition, and options as a schema has them."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from lanewise.api.arguments import resolve_axis
from lanewise.interop.gradients import SECOND_DERIVATIVE
from lanewise.ir.dtypes import as_dtype
from lanewise.ops.quantization import Quantization
from lanewise.ops.softmax.formula import Kind
from lanewise.runtime.arrays import like, readable

Tensor = Any
Shape = Sequence[Any]  # Under `torch.compile`, sizes may be symbolic.
library = torch.library.Library("lanewise", "DEF")


def define(
    schema: str,
    compute: Callable[..., Any],
    shapes: Callable[..., Any],
    *,
    is_dynamic: bool = False,
) -> None:
    """`compute` takes arrays in place of tensors, and `shapes` gives empty results."""

    def implementation(*arguments: Any) -> Any:
        arrays = [
            readable(argument.detach(), "a tensor") if torch.is_tensor(argument) else argument
            for argument in arguments
        ]
        results = compute(*arrays)
        if is_dynamic:
            return like(arguments[0], results)
        wanted = shapes(*arguments)
        if not isinstance(wanted, tuple):
            return _in_layout(like(arguments[0], results), wanted)
        return tuple(
            _in_layout(like(arguments[0], result), empty)
            for result, empty in zip(results, wanted, strict=True)
        )

    name = library.define(schema, tags=[torch.Tag.pt2_compliant_tag])
    library.impl(name, implementation, "CompositeExplicitAutograd")
    torch.library.register_fake(f"lanewise::{name}", shapes, lib=library)
    if name not in tuple(Kind):
        torch.library.register_autograd(f"lanewise::{name}", _refusal(name), lib=library)


def _refusal(name: str) -> Callable[..., Any]:
    def backward(context: Any, *gradients: Tensor) -> Any:
        raise RuntimeError(
            SECOND_DERIVATIVE
            if name == "softmax_backward"
            else f"lanewise's {name} has no gradient: detach its input, or use torch's"
        )

    return backward


def _in_layout(result: Any, empty: Tensor) -> Tensor:
    """Inductor relies on a result having the very strides that the shape rule gave."""
    tensor = torch.as_tensor(result)
    return tensor if tensor.stride() == empty.stride() else empty.copy_(tensor)


def empty_result(x: Tensor, shape: Shape, dtype: Any) -> Tensor:
    """A result, in the order that `x` has in memory."""
    if len(shape) != x.ndim or x.is_contiguous():
        return x.new_empty(shape, dtype=dtype)
    return torch.empty_permuted(shape, x.dim_order(), dtype=dtype, device=x.device)


def with_size(shape: Shape, axis: int, size: Any) -> list[Any]:
    sizes = list(shape)
    sizes[resolve_axis(axis, len(shape))] = size
    return sizes


def floating_dtype(x: Tensor) -> Any:
    return x.dtype if x.is_floating_point() else torch.float64


def _is_single(x: Tensor) -> bool:
    return x.dtype in (torch.float16, torch.bfloat16, torch.float32, torch.complex64)


def complex_dtype(x: Tensor) -> Any:
    return torch.complex64 if _is_single(x) else torch.complex128


def real_dtype(x: Tensor) -> Any:
    return x.dtype.to_real() if x.is_complex() else floating_dtype(x)


def quantization_of(scale: float | None, zero_point: int) -> Any:
    return None if scale is None else Quantization(scale, zero_point)


def axes_tuple(axes: Sequence[int] | None) -> tuple[int, ...] | None:
    return None if axes is None else tuple(axes)


def axes_list(axis: Any) -> list[int] | None:
    if axis is None:
        return None
    return [operator.index(number) for number in (axis if _is_sequence(axis) else [axis])]


def _is_sequence(value: Any) -> bool:
    return isinstance(value, tuple | list | range)


def torch_dtype(dtype: Any) -> Any:
    return dtype if dtype is None or isinstance(dtype, torch.dtype) else _named_dtype(dtype)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _named_dtype(dtype: Any) -> Any:
    return getattr(torch, as_dtype(dtype))


def plain_number(value: Any, argument: str) -> Any:
    if torch.is_tensor(value):
        raise TypeError(f"{argument} is a tensor, but in a graph of torch's must be a number")
    return value


def graph_tensor(value: Any, first: Tensor) -> Tensor:
    """Another array of a call. One that is not a tensor becomes a constant of the graph."""
    if value is None or isinstance(value, torch.Tensor | torch.fx.Proxy):
        return value
    return torch.as_tensor(np.asarray(value), device=first.device)


def write_out(out: Tensor, result: Tensor, *, casts: bool = False) -> Tensor:
    if out is None:
        return result
    if out.dtype != result.dtype and not (casts and torch.can_cast(result.dtype, out.dtype)):
        raise TypeError(f"the dtype of out is {out.dtype}, but must be {result.dtype}")
    if out.shape != result.shape:
        raise ValueError(f"the shape of out is {out.shape}, but must be {result.shape}")
    return out.copy_(result)
