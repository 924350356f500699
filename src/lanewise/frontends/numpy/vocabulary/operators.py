"""lanewise's own operators, on traced arrays."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import Any

from lanewise.frontends.numpy.arrays import (
    TracedArray,
    current,
    from_slot,
    handles_operators,
    kind_of,
    lift,
)
from lanewise.frontends.numpy.interruptions import UntraceableError
from lanewise.frontends.numpy.vocabulary.elementwise import deliver
from lanewise.graph.nodes import Value
from lanewise.graph.types import FLOAT64
from lanewise.ir.dtypes import DType
from lanewise.ops.composites import fourier, ordering, softmax
from lanewise.ops.fourier.operator import Transform
from lanewise.ops.fourier.overlap_add import OverlapAdd
from lanewise.ops.fourier.short_time import Frames
from lanewise.ops.geometry import Geometry
from lanewise.ops.ordering.operator import Order
from lanewise.ops.quantization import Convert
from lanewise.ops.softmax.operator import Softmax

_COMPOSITES: dict[type, Any] = {
    Softmax: softmax.softmax,
    Order: ordering.order,
    Transform: fourier.transform,
    Frames: fourier.short_time_transform,
    OverlapAdd: fourier.overlap_add,
}


def _operate(*sources_and_options: Any) -> Any:
    *sources, kind, operator = sources_and_options
    return _COMPOSITES[kind](*sources, options=operator)


def _convert(x: Value, scale: Value, zero_point: Value, dtype: DType) -> Value:
    if dtype.is_float:
        return softmax.dequantize(x, scale, zero_point)
    return softmax.quantize(x, scale, zero_point, dtype)


@functools.lru_cache(4096, typed=True)
def _orders(operator: Any, *sources: Any) -> list[tuple[int, ...]]:
    """Those of an eager call's results. It also raises whatever such a call would."""
    geometries = []
    for name, shape, strides, dtype in sources:
        description = shape, tuple(stride * dtype.itemsize for stride in strides), dtype
        geometries.append(Geometry.of(description, name, getattr(operator, "takes_complex", False)))
    return [tuple(result.order) for result in operator.results(*geometries)]


@handles_operators
def apply(operator: Any, sources: Mapping[str, Any], out: Any) -> list[TracedArray]:
    trace = current()
    try:
        arrays = list(map(lift, sources.values()))
    except UntraceableError as error:
        raise TypeError(f"inside a jitted function, {error}") from None
    orders = _orders(
        operator, *((name, *x._layout, x._dtype) for name, x in zip(sources, arrays, strict=True))
    )
    operands = tuple(x._read() for x in arrays)
    if isinstance(operator, Convert):
        steps = operator.quantization.scale, operator.quantization.zero_point
        numbers = (trace.tape.number(number, FLOAT64) for number in steps)
        slots = trace.tape.record(_convert, (*operands, *numbers), (operator.dtype,))
    else:
        slots = trace.tape.record(_operate, operands, (type(operator), operator))
    kind = kind_of(arrays)
    results = [
        from_slot(trace, slot, order, kind) for slot, order in zip(slots, orders, strict=True)
    ]
    return [
        deliver(results[0], out, "same_kind" if hasattr(operator, "casts_out") else "no"),
        *results[1:],
    ]
