"""Arrays whose length depends on data, such as the indices that `lw.nms` keeps.

Such an array is traced as a *padded* one of the greatest length that it can have, and a count of
its real rows. It has no `_shape` and no `_steps`. The operations here work on the padded array.
Anything else asks for one of those attributes, which *settles* the array: that is a break.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from lanewise.frontends.numpy.arrays import Counted, TracedArray, from_slot
from lanewise.frontends.numpy.containers import leaves
from lanewise.frontends.numpy.interruptions import UntraceableError
from lanewise.frontends.numpy.lifting import emit, lift
from lanewise.frontends.numpy.trace import Trace, current
from lanewise.graph.nodes import Value
from lanewise.graph.types import INT64, is_floating
from lanewise.ops.composites.detection import suppress
from lanewise.ops.composites.shapes import element_at, slice_axis, stack
from lanewise.ops.ordering.nms import Suppress
from lanewise.ops.ordering.operator import Order
from lanewise.ops.primitives.control import check
from lanewise.ops.primitives.elementwise import cast, elementwise, where
from lanewise.ops.primitives.movement import IndexMap
from lanewise.ops.primitives.sources import iota, literal, size_value
from lanewise.runtime.devices import CPU

_NEEDS_COUNT = "this needs to know how many boxes lw.nms keeps"
# A power is not here, since it could fail on a row of padding.
_OPERATOR_NAMES = "add sub mul truediv floordiv mod and_ or_ xor lt le gt ge eq ne neg invert abs"
_ELEMENTWISE = (*(getattr(operator, name) for name in _OPERATOR_NAMES.split()), np.clip)


def counted_of(value: Any) -> Counted | None:
    return value._counted if type(value) is TracedArray else None


def _as_array(counted: Counted) -> TracedArray:
    padded = counted.padded
    array = TracedArray(padded._buffer, (), padded._dtype, padded._strides, padded._kind)
    del array._shape, array._steps
    array._counted = counted
    padded._buffer.trace.has_counted_arrays = True
    return array


def settle(array: TracedArray) -> None:
    """Computes its length, and makes it an ordinary view of its padded array."""
    trace = array._buffer.trace
    if array._counted is None:
        return
    if trace.depth:  # A flush would spoil the operation that is under way.
        raise UntraceableError(_NEEDS_COUNT)
    trace.note_break(_NEEDS_COUNT)
    padded, count = array._counted
    shape = (int(count._memory()), *padded._shape[1:])
    view = padded._strided(shape, IndexMap.identity(padded.ndim))
    array._shape, array._steps, array._counted = view._shape, view._steps, None


def settle_all(values: Any) -> None:
    for value in leaves(values):
        if type(value) is TracedArray:
            settle(value)


def can_count(trace: Trace, values: Sequence[Any]) -> bool:
    """In an unsealed call any code could keep the array, and tensors have rules of their own."""
    kinds = {value._kind if type(value) is TracedArray else type(value) for value in values}
    is_closed = trace.is_sealed or trace.is_export
    return is_closed and trace.device == CPU and kinds <= {np.ndarray, list}


def trace_nms(options: Suppress, arrays: Sequence[TracedArray]) -> TracedArray:
    trace = current()
    slots = trace.tape.record(_suppress, [array._read() for array in arrays], (options,))
    return _as_array(Counted(*(from_slot(trace, slot, None, np.ndarray) for slot in slots)))


def _suppress(*sources_and_options: Any) -> tuple[Value, Value]:
    *sources, options = sources_and_options
    kept = suppress(*sources, options=options)
    most = kept.shape[0] - 1
    count = element_at(kept, 0, most)
    return _filled(slice_axis(kept, 0, 0, most), count, 0), count


def _is_real(x: Value, count: Value) -> Value:
    return iota([x.shape[0], *[1] * (x.ndim - 1)], 0) < count


def _filled(x: Value, count: Value, filler: Any) -> Value:
    return where(_is_real(x, count), x, literal(filler, x.dtype))


def shape_array(counted: Counted) -> TracedArray:
    """Its real shape, as int64s."""
    return emit(_shape, counted)


def _shape(padded: Value, count: Value) -> Value:
    return stack([count, *map(size_value, padded.shape[1:])], 0)


def without_settling(
    function: Callable[..., Any], name: str, arguments: Sequence[Any], keywords: Mapping[str, Any]
) -> Any:
    """The result of an operation on counted arrays, or None if it needs their lengths."""
    if keywords or not any(map(counted_of, leaves(arguments))):
        return None
    if function is operator.getitem:
        return _subscript(*arguments)
    counted = counted_of(arguments[0]) if name == ".astype()" else None
    if counted is not None:
        return _as_array(counted._replace(padded=function(counted.padded, *arguments[1:])))
    is_choice = function is np.where and len(arguments) == 3
    if is_choice or function in _ELEMENTWISE or _is_plain_ufunc(function, len(arguments)):
        return _elementwise(function, arguments)
    return None


def _is_plain_ufunc(function: Any, operands: int) -> bool:
    ufunc = getattr(function, "__self__", None)
    if type(ufunc) is not np.ufunc or function.__name__ != "__call__":
        return False
    return (ufunc.nin, ufunc.nout, ufunc.signature) == (operands, 1, None) and ufunc is not np.power


def _elementwise(function: Callable[..., Any], operands: Sequence[Any]) -> TracedArray | None:
    """The counted operands must have the same rows, and the others must broadcast along them."""
    first = next(filter(None, map(counted_of, operands)), None)
    if first is None or (function is np.clip and len(operands) > 3):
        return None
    padded = []
    for operand in operands:
        if counted := counted_of(operand):
            fits = counted.count is first.count and counted.padded.ndim == first.padded.ndim
        elif type(operand) is TracedArray and operand._kind is not np.ndarray:
            fits = operand._is_scalar
        elif type(operand) in (TracedArray, np.ndarray):
            spare_axes = first.padded.ndim - operand.ndim
            fits = spare_axes > 0 or (spare_axes == 0 and operand.shape[0] == 1)
        else:
            fits = operand is None or isinstance(operand, int | float | np.number)
        if not fits:
            return None
        padded.append(counted.padded if counted else operand)
    return _as_array(Counted(function(*padded), first.count))


def _subscript(x: TracedArray, key: Any) -> Any:
    rows, *rest = key if type(key) is tuple and key else (key,)
    source = counted_of(x)
    table = source.padded if source else x
    if not all(map(_is_basic, rest)) or table._kind is not np.ndarray or not table.ndim:
        return None
    if not table._shape[0]:  # The padding would have no row to read.
        return None
    if type(rows) is TracedArray:
        return _gathered(table, source, rows, rest)
    if source is None:
        return None
    if type(rows) is int and rows >= 0:
        emit(_checked_positions, [lift(rows, INT64), source.count])
        return table[key]
    takes_every_row = rows is ... and len(rest) < table.ndim and None not in rest
    if takes_every_row or (type(rows) is slice and _is_basic(rows) and rows == slice(None)):
        return _as_array(Counted(table[key], source.count))
    is_head = type(rows) is slice and _is_basic(rows) and not rows.start and rows.step is None
    if is_head and (rows.stop or 0) > 0:
        count = emit(_smaller, [source.count, lift(rows.stop, INT64)])
        return _as_array(Counted(table[key], count))
    return None


def _is_basic(item: Any) -> bool:
    if type(item) is slice:
        return all(end is None or type(end) is int for end in (item.start, item.stop, item.step))
    return item is None or item is ... or type(item) is int


def _gathered(
    table: TracedArray, source: Counted | None, rows: TracedArray, rest: Sequence[Any]
) -> Any:
    if rows._dtype.kind != "i" or rows._kind is not np.ndarray or not rows.ndim:
        return None
    chosen = counted_of(rows)
    positions = emit(_filled, chosen, (0,)) if chosen else rows
    if source is not None:
        operands = [positions, source.count, *([chosen.count] if chosen else [])]
        positions = emit(_checked_positions, operands)
    result = table[(positions, *rest)]
    return _as_array(Counted(result, chosen.count)) if chosen else result


def _checked_positions(indices: Value, length: Value, count: Value | None = None) -> Value:
    """From the start of an axis of this length. Only `count` rows of the indices are real."""
    wide = cast(indices, INT64)
    is_inside = (wide >= -length) & (wide < length)
    if count is not None:
        is_inside |= ~_is_real(wide, count)
    check(is_inside, IndexError, "an index is out of bounds for the boxes that lw.nms kept")
    return where(wide < 0, wide + length, wide)


def _smaller(first: Value, second: Value) -> Value:
    return elementwise("minimum", first, second)


def ordered(
    options: Any, x: Any, run: Callable[[TracedArray], list[TracedArray]]
) -> list[TracedArray] | None:
    """A sort or top-k of a counted array, which `run` does on a padded one. Or else None."""
    counted = counted_of(x)
    if counted is None or type(options) is not Order or x._dtype.kind not in "iuf":
        return None
    padded, count = counted
    if options.axis == 0:
        padded = emit(_with_padding_last, counted, (options.descending, options.kept))
    results = run(padded)
    if options.axis == 0 and options.kept is not None:
        return results
    return [_as_array(Counted(result, count)) for result in results]


def _with_padding_last(x: Value, count: Value, descending: bool, kept: int | None) -> Value:
    """The order is stable, so padding that ties with a real element still comes after it."""
    if kept:
        message = f"k is {kept}, but lw.nms kept fewer boxes than that"
        check(count >= kept, ValueError, message)
    if is_floating(x.dtype):
        return _filled(x, count, -np.inf if descending else np.nan)
    limits = np.iinfo(x.dtype)
    return _filled(x, count, limits.min if descending else limits.max)
