"""lanewise's own operators, on traced arrays."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

from lanewise.frontends.numpy import counted
from lanewise.frontends.numpy.arrays import TracedArray, from_slot, kind_of
from lanewise.frontends.numpy.dispatch import run_handler
from lanewise.frontends.numpy.interruptions import RefusalError, UntraceableError
from lanewise.frontends.numpy.lifting import lift
from lanewise.frontends.numpy.trace import current
from lanewise.frontends.numpy.vocabulary.assignment import deliver
from lanewise.graph.nodes import Value
from lanewise.graph.types import FLOAT64
from lanewise.ir.dtypes import DType
from lanewise.ops.composites import fourier, ordering, softmax
from lanewise.ops.fourier.operator import Transform
from lanewise.ops.fourier.overlap_add import OverlapAdd
from lanewise.ops.fourier.short_time import Frames
from lanewise.ops.geometry import Description, Geometry
from lanewise.ops.ordering.nms import Suppress
from lanewise.ops.ordering.operator import Order
from lanewise.ops.ordering.sampling import Sample
from lanewise.ops.primitives.drawing import SAMPLE
from lanewise.ops.quantization import Convert, ConvertChannels
from lanewise.ops.softmax.operator import SoftmaxOperator

_COMPOSITES: dict[type, Any] = {
    SoftmaxOperator: softmax.softmax,
    ConvertChannels: softmax.convert_channels,
    Order: ordering.order,
    Sample: SAMPLE,
    Transform: fourier.transform,
    Frames: fourier.short_time_transform,
    OverlapAdd: fourier.overlap_add,
}


def trace_operator(operator: Any, sources: Mapping[str, Any], out: Any) -> list[Any] | None:
    """None if the operator must have its arrays' values."""
    trace = current()
    if isinstance(operator, Suppress) and not counted.can_count(trace, [*sources.values()]):
        return None

    def run_on_padded(padded: TracedArray) -> Any:
        return trace_operator(operator, dict.fromkeys(sources, padded), None)

    if len(sources) == 1 and out is None and not trace.depth:
        (source,) = sources.values()
        if (results := counted.ordered(operator, source, run_on_padded)) is not None:
            return results
    try:
        return run_handler(trace, _handler, (operator, sources, out), {})
    except UntraceableError as error:
        if current().depth:
            raise
        raise TypeError(f"inside a jitted function, {error}") from None


def _handler(operator: Any, sources: Mapping[str, Any], out: Any) -> list[TracedArray]:
    trace = current()
    arrays = list(map(lift, sources.values()))
    if trace.is_export and isinstance(operator, Sample) and not operator.takes_seeds:
        raise RefusalError(
            "cannot export lw.sample without an array of seeds: its draws would be fixed. "
            "Make the seeds an argument of the function"
        )
    orders = _result_orders(operator, tuple(sources), *map(_description, arrays))
    if isinstance(operator, Suppress):
        return [counted.trace_nms(operator, arrays)]
    operands = [array._read() for array in arrays]
    if isinstance(operator, Convert):
        quantization = operator.quantization
        operands.append(trace.tape.number(quantization.scale, FLOAT64))
        operands.append(trace.tape.number(quantization.zero_point, FLOAT64))
        slots = trace.tape.record(_convert, operands, (operator.dtype,))
    else:
        # Named tuples of two classes may be equal, so the class is an option too.
        slots = trace.tape.record(_operate, operands, (type(operator), operator))
    kind = kind_of(arrays)
    results = [from_slot(trace, *placed, kind) for placed in zip(slots, orders, strict=True)]
    results[0] = deliver(results[0], out, "same_kind" if hasattr(operator, "casts_out") else "no")
    return results


def _description(array: TracedArray) -> Description:
    strides = tuple([stride * array._dtype.itemsize for stride in array._strides])
    return array._shape, strides, array._dtype


@functools.lru_cache(4096, typed=True)
def _result_orders(operator: Any, names: tuple[str, ...], *sources: Description) -> list[Any]:
    """Those of an eager call's results. It also raises whatever such a call would."""
    takes_complex = getattr(operator, "takes_complex", False)
    geometries = [
        Geometry.of(source, name, takes_complex)
        for source, name in zip(sources, names, strict=True)
    ]
    return [tuple(result.order) for result in operator.results(*geometries)]


def _operate(*sources_and_options: Any) -> Any:
    *sources, kind, operator = sources_and_options
    return _COMPOSITES[kind](*sources, options=operator)


def _convert(x: Value, scale: Value, zero_point: Value, dtype: DType) -> Value:
    if dtype.is_float:
        return softmax.dequantize(x, scale, zero_point)
    return softmax.quantize(x, scale, zero_point, dtype)
