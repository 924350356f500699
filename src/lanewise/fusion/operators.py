"""lanewise's own operators, on terms."""

from __future__ import annotations

import math
from collections.abc import Callable
from operator import sub

from lanewise.fusion import algebra
from lanewise.fusion.terms import Term, copied, results_of
from lanewise.ir.dtypes import DType, as_dtype
from lanewise.ir.expressions import Expr, where
from lanewise.ops.launch import Operator
from lanewise.ops.ordering.operator import Order
from lanewise.ops.quantization import Convert, convert
from lanewise.ops.softmax.formula import Kind
from lanewise.ops.softmax.operator import Softmax


def apply(operator: Operator, names: tuple[str, ...], *operands: Term) -> list[Term]:
    """The operands are the sources that `names` lists, then those of `numbers`."""
    sources, scalars = list(operands[: len(names)]), operands[len(names) :]
    for name, source in zip(names, sources, strict=True):
        if not getattr(operator, "takes_complex", False):
            as_dtype(source.dtype, f"the dtype of {name}")
    if isinstance(operator, Convert):
        return [_converted(operator, *operands)]
    if isinstance(operator, Order) and operator.kept is not None:
        sources[0] = sources[0].unstored or sources[0]
    if not getattr(operator, "fuses_loads", True):
        sources = list(map(_dense, sources))
    results = results_of(_name(operator), operator, sources)
    if (
        isinstance(operator, Softmax)
        and scalars
        and sources[0].parts[0].dtype.is_float
        and results[0].size
    ):
        results[0].unstored = algebra.astype(
            _log_softmax(operator, sources[0], *scalars), results[0].dtype
        )
    return results


def numbers(operator: Operator) -> list[float]:
    """The options that become part of a term, and so must be arrays of the call."""
    if isinstance(operator, Convert):
        return [operator.quantization.scale, operator.quantization.zero_point]
    if isinstance(operator, Softmax) and operator.kind is Kind.log_softmax:
        return [operator.beta] * (abs(operator.beta) <= DType.float32.highest)
    return []


def _name(operator: Operator) -> str:
    if isinstance(operator, Softmax):
        return operator.kind
    if isinstance(operator, Order):
        return (
            "topk"
            if operator.kept is not None
            else "argsort"
            if "indices" in operator.outputs
            else "sort"
        )
    return {"Transform": "fft", "Frames": "stft"}.get(type(operator).__name__, "overlap-add")


def _dense(term: Term) -> Term:
    window, order = term.window, range(len(term.shape))
    in_order = window and window.geometry(term.shape).is_dense and term.geometry.order == [*order]
    return term if in_order else copied(term, order)


def _converted(operator: Convert, source: Term, *scalars: Term) -> Term:
    operator.results(source.geometry)
    name = "dequantize" if operator.dtype.is_float else "quantize"
    return algebra.elementwise(
        name,
        lambda x, scale, zero: [convert(x[0], scale[0], zero[0], operator.dtype)],
        source,
        *scalars,
    )


def _log_softmax(operator: Softmax, x: Term, beta: Term) -> Term:
    """As elementwise arithmetic, on two numbers for each row."""
    wide = DType.float64 if DType.float64 in (x.parts[0].dtype, operator.dtype) else DType.float32
    x, beta = algebra.astype(x, wide.numpy), algebra.astype(beta, wide.numpy)

    def combined(function: Callable[..., Expr], *operands: Term) -> Term:
        return algebra.elementwise(
            "log_softmax", lambda *each: [function(*(own for (own,) in each))], *operands
        )

    if operator.any_beta:  # An infinity keeps its sign, at every beta.
        x = combined(
            lambda own, rate: where(abs(own) == math.inf, own, where(rate < 0, -own, own)), x, beta
        )
    gap = combined(sub, x, algebra.reduce(x, "max", operator.axes, x.dtype))
    if operator.any_beta:
        gap = combined(lambda own, rate: where(own == -math.inf, own, own * abs(rate)), gap, beta)
    (total,) = results_of("logsumexp", Softmax(Kind.logsumexp, operator.axes), [gap])
    return combined(sub, gap, total)
