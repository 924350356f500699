"""The softmax family as steps of torch's autograd. Their backward kernels are jitted."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
import torch

from lanewise.interop.fused import fused, traced_operator
from lanewise.ir.dtypes import as_dtype
from lanewise.ops.softmax.formula import Kind
from lanewise.ops.softmax.operator import SoftmaxOperator

SECOND_DERIVATIVE = "lanewise's operators cannot be differentiated twice: use torch's"


def with_gradient(operator: SoftmaxOperator, forward: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """`forward`, which runs the operator, as a function that records its gradient."""

    @functools.cache
    def backward_for(dtype: torch.dtype) -> Callable[..., Any]:
        return backward_kernel(operator, as_dtype(dtype).numpy)

    rule, apply = _Rule(forward, backward_for, operator.kind is Kind.logsumexp), _Recorded.apply
    return lambda x: apply(x, rule)


@dataclass(frozen=True)
class _Rule:
    forward: Callable[[Any], Any]
    backward_for: Callable[[torch.dtype], Callable[..., Any]]
    saves_source: bool  # Otherwise the gradient needs the result.


class _Recorded(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, x: Any, rule: _Rule) -> Any:
        result = rule.forward(x)
        context.backward_kernel = rule.backward_for(x.dtype)
        context.save_for_backward(x if rule.saves_source else result)
        return result

    @staticmethod
    def backward(context: Any, gradient: Any) -> tuple[Any, None]:
        kernel = context.backward_kernel
        if torch.is_grad_enabled():
            return _Final.apply(kernel, *context.saved_tensors, gradient), None
        return kernel(*context.saved_tensors, gradient), None


class _Final(torch.autograd.Function):  # type: ignore[misc]
    """torch's `once_differentiable` would drop a second derivative through what was saved."""

    @staticmethod
    def forward(context: Any, kernel: Callable[..., Any], saved: Any, gradient: Any) -> Any:
        return kernel(saved, gradient)

    @staticmethod
    def backward(context: Any, gradient: Any) -> NoReturn:
        raise RuntimeError(SECOND_DERIVATIVE)


@functools.lru_cache(256)
def backward_kernel(operator: SoftmaxOperator, dtype: np.dtype[Any]) -> Callable[..., Any]:
    """From what was saved and the result's gradient, the gradient of an `x` of this dtype."""
    axes, beta = operator.axes, operator.beta
    wide = np.float64 if dtype.itemsize == 8 or operator.dtype == "float64" else np.float32
    shares_of = traced_operator(SoftmaxOperator(Kind.softmax, axes))

    def softmax(result: Any, gradient: Any) -> Any:
        result, gradient = result.astype(wide), gradient.astype(wide)
        mean = np.sum(result * gradient, axes, keepdims=True)
        return (beta * result * (gradient - mean)).astype(dtype)

    def log_softmax(result: Any, gradient: Any) -> Any:
        result, gradient = result.astype(wide), gradient.astype(wide)
        total = np.sum(gradient, axes, keepdims=True)
        return (beta * (gradient - np.exp(result) * total)).astype(dtype)

    def logsumexp(x: Any, gradient: Any) -> Any:
        return (shares_of(x.astype(wide)) * gradient).astype(dtype)

    kernels = {Kind.softmax: softmax, Kind.log_softmax: log_softmax, Kind.logsumexp: logsumexp}
    return fused(kernels[operator.kind])
