"""Copies, conversions and assignments, and with them `out=` and `where=`."""

from __future__ import annotations

from typing import Any

import numpy as np

from lanewise.frontends.numpy import layouts
from lanewise.frontends.numpy.arrays import TracedArray, copied
from lanewise.frontends.numpy.interruptions import UntraceableError
from lanewise.frontends.numpy.lifting import emit, lift
from lanewise.frontends.numpy.trace import current
from lanewise.frontends.numpy.views import Picked, ViewStep
from lanewise.frontends.numpy.vocabulary.registry import check_device, dtype_named, handles
from lanewise.frontends.numpy.vocabulary.ufuncs import WEAK, apply_ufunc
from lanewise.graph.nodes import Value
from lanewise.graph.types import BOOL, Element
from lanewise.ir.sizes import Shape
from lanewise.ops.primitives.elementwise import cast, where
from lanewise.ops.primitives.movement import broadcast_to


def _check_cast(source: Element, target: Element, casting: Any) -> None:
    if not np.can_cast(source, target, casting):
        raise TypeError(f"cannot cast {source} to {target} by the rule {casting!r}")
    if source.kind == "c" and target.kind not in "cb":
        raise UntraceableError("NumPy warns that this drops the imaginary part")


@handles("astype", method="astype")
def astype(
    x: Any,
    dtype: Any,
    order: str = "K",
    casting: Any = "unsafe",
    subok: bool = True,
    copy: bool = True,
    *,
    device: Any = None,
) -> TracedArray:
    check_device(device)
    x, element = lift(x), dtype_named(dtype)
    _check_cast(x._dtype, element, casting)
    wanted = layouts.named_order(order, x._shape, x._strides)
    is_in_order = order == "K" or layouts.is_contiguous(x._shape, x._strides, wanted)
    if not copy and x._dtype == element and is_in_order:
        return x
    return emit(cast, [x], (element,), (), wanted, unboxes=x._is_scalar)


@handles("copy")
def copy(a: Any, order: str = "K", subok: bool = False) -> TracedArray:
    a = lift(a)
    return copied(a, layouts.named_order(order, *a._layout))


@handles(method="copy")
def copy_method(a: TracedArray, order: str = "C") -> TracedArray:
    return a if a._is_scalar else copy(a, order)


def _select(condition: Value, first: Value, second: Value, dtype: Element) -> Value:
    return where(condition, cast(first, dtype), cast(second, dtype))


@handles("where")
def select(condition: Any, x: Any, y: Any, /) -> TracedArray:
    sides: list[Any] = [side if type(side) in WEAK else lift(side) for side in (x, y)]
    dtype = np.result_type(*(side if type(side) in WEAK else side._dtype for side in sides))
    # An integer that does not fit wraps in older NumPys, and raises in newer ones.
    zero = np.zeros((), dtype)
    typed = [np.where(True, side, zero)[()] if type(side) in WEAK else side for side in sides]
    operands = [lift(condition), *map(lift, typed)]
    rank = max(operand.ndim for operand in operands)
    order = layouts.shared_order(rank, *(operand._layout for operand in operands))
    return emit(_select, operands, (dtype_named(dtype),), (), order)


def _converted(x: Value, dtype: Element, shape: Shape) -> Value:
    return broadcast_to(cast(x, dtype), shape)


def lift_for(target: TracedArray, value: Any) -> TracedArray:
    """Python's numbers must fit the target's dtype, but NumPy's are cast to it later."""
    return lift(value, None if isinstance(value, np.generic) else target._dtype)


def assign(target: TracedArray, value: Any, casting: Any = "unsafe") -> TracedArray:
    """`target[...] = value`. NumPy changes a scalar only in a copy, which it drops."""
    if target._is_scalar:
        return target
    source = lift_for(target, value)
    _check_cast(source._dtype, target._dtype, casting)
    while source.ndim > target.ndim and source._shape[0] == 1:
        source = source[0, ...]
    if target._is_writable and _are_same_view(source, target):
        return target  # As in `x[1:] += 1`, whose result has already been written there.
    tape = current().tape
    (slot,) = tape.record(_converted, [source._read()], (target._dtype,), (target._shape,))
    target._write(slot)
    return target


def _are_same_view(first: TracedArray, second: TracedArray) -> bool:
    if first._buffer is not second._buffer or len(first._steps) != len(second._steps):
        return False
    return all(map(_are_same_step, first._steps, second._steps))


def _are_same_step(first: ViewStep, second: ViewStep) -> bool:
    if type(first) is Picked and type(second) is Picked:
        return first.axis == second.axis and first.position is second.position
    return type(first) is type(second) and first == second


def deliver(
    result: TracedArray, out: Any, casting: Any = "same_kind", *, broadcasts: bool = False
) -> Any:
    """A function's result, through its `out=` if it has one."""
    if isinstance(out, tuple):
        (out,) = out
    if out is None:
        return result
    is_traced = type(out) is TracedArray
    if out._is_scalar if is_traced else not isinstance(out, np.ndarray):
        raise TypeError("out must be an array")
    if current().is_sealed and not is_traced:
        raise UntraceableError("out is not a traced array")
    target = lift(out)
    if result._shape != target._shape and not (broadcasts and result.ndim <= target.ndim):
        raise ValueError(f"out has the shape {target._shape}, but the result has {result._shape}")
    assign(target, result, casting)
    return out


def accumulator_for(x: TracedArray, out: Any) -> Element:
    """The dtype that NumPy adds or multiplies in when it is given `out=` and no `dtype=`."""
    target = lift(out[0] if type(out) is tuple else out)._dtype
    truncates = x._dtype.kind in "fc" and target.kind in "iu"
    if truncates or (target == BOOL and x._dtype != BOOL):
        raise UntraceableError("out cannot hold the partial results")
    return dtype_named(np.result_type(x._dtype, target))


def call_ufunc(
    function: np.ufunc,
    *inputs: Any,
    out: Any = None,
    where: Any = True,
    dtype: Any = None,
    casting: Any = "same_kind",
) -> Any:
    if function is np.divmod and out is None and where is True:
        return tuple(apply_ufunc(part, inputs, dtype) for part in (np.floor_divide, np.remainder))
    if function.nout != 1 or casting not in ("same_kind", "unsafe"):
        raise UntraceableError("it has several results, or a strict casting")
    result = apply_ufunc(function, inputs, dtype)
    if where is not True:
        if out is None or lift(where)._dtype != BOOL:
            raise UntraceableError("where= leaves the other elements undefined")
        old = lift(out[0] if isinstance(out, tuple) else out)
        result = select(where, astype(result, old._dtype, casting=casting), old)
    return deliver(result, out, casting, broadcasts=True)


@handles("copyto")
def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    if type(dst) is not TracedArray and current().is_sealed:
        raise UntraceableError("it writes to an array that is not traced")
    if not isinstance(dst, np.ndarray | TracedArray) or lift(dst)._is_scalar:
        raise TypeError("dst must be an array")
    target = lift(dst)
    if type(src) in WEAK:
        src = lift(src, np.result_type(target._dtype, src))
    source = astype(src, target._dtype, casting=casting, copy=False)
    if source is not target:  # NumPy sees that there is nothing to do, even if it is read-only.
        assign(target, source if where is True else select(where, source, target))


@handles(method="fill")
def fill(a: TracedArray, value: Any) -> None:
    if np.ndim(value):
        raise UntraceableError("the value is not one element")
    assign(a, value)
