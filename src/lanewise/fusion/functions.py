"""NumPy's rules for dtypes and arguments. Python's numbers become arrays of the call here."""

from __future__ import annotations

import functools
import math
import warnings
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from lanewise.fusion import algebra, shapes
from lanewise.fusion.refusals import is_literal
from lanewise.fusion.tape import Tape
from lanewise.fusion.terms import Shape, Term
from lanewise.runtime.arrays import as_numpy

_COMPARISONS = (np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal)
_FIXED_EXPONENTS = (0.5, *range(-2, 9))


def as_term(tape: Tape, operand: Any, dtype: Any = None) -> Term:
    return operand if type(operand) is Term else tape.input(np.array(operand, dtype))


@functools.lru_cache(4096, typed=True)  # A dtype equals the Python type of its name.
def _loop(function: np.ufunc, *kinds: Any) -> tuple[np.dtype[Any], ...]:
    return function.resolve_dtypes((*kinds, None))


def ufunc(tape: Tape, function: np.ufunc, operands: list[Any]) -> Term:
    if function is np.matmul:
        return tape.derive(algebra.matmul, *(as_term(tape, each) for each in operands))
    kinds: list[Any] = [each.dtype if type(each) is Term else type(each) for each in operands]
    dtypes = _loop(function, *kinds)
    if function is np.power and (power := _power(tape, dtypes[0], *operands)):
        return power
    if function in _COMPARISONS and dtypes[0].kind in "iu":  # Any integer compares with any.
        operands = [_comparable(tape, each) for each in operands]
        dtypes = _loop(function, *(each.dtype for each in operands))
    terms = [as_term(tape, each, dtype) for each, dtype in zip(operands, dtypes, strict=False)]
    return tape.derive(algebra.ufunc, function.__name__, dtypes, *terms)


def _comparable(tape: Tape, operand: Any) -> Term:
    if type(operand) is Term:
        return operand
    if not -(2**63) <= operand < 2**64:
        return as_term(tape, math.copysign(math.inf, 1 if operand > 0 else -1))
    dtype = np.int32 if -(2**31) <= operand < 2**31 else np.uint64 if operand >= 2**63 else np.int64
    return as_term(tape, operand, dtype)


def _power(tape: Tape, dtype: np.dtype[Any], base: Any, exponent: Any) -> Term | None:
    """A small exponent becomes multiplications, unless it is a float that may vary."""
    if dtype.kind == "i" and _least(tape, exponent) < 0:
        raise ValueError("integers to negative integer powers are not allowed")
    if type(exponent) is Term or exponent not in _FIXED_EXPONENTS:
        return None
    if type(exponent) is not int and not is_literal(exponent):
        return None
    return tape.derive(algebra.fixed_power, tape.derive(algebra.astype, base, dtype), exponent)


def _least(tape: Tape, exponent: Any) -> Any:
    if type(exponent) is not Term:
        return exponent
    may_be_negative = exponent.dtype.kind == "i" and exponent.size
    least = [reduce(tape, exponent, "min", None, None, False)] if may_be_negative else []
    return as_numpy(tape.evaluate(least)[0]) if least else 0


def where(tape: Tape, condition: Any, *sides: Any) -> Term:
    dtype = np.result_type(*(each.dtype if type(each) is Term else each for each in sides))
    zero = np.zeros((), dtype)
    terms = (  # An integer that does not fit wraps in older NumPys, and raises in newer ones.
        as_term(tape, np.where(True, each, zero) if type(each) is int else each, dtype)
        for each in sides
    )
    return tape.derive(algebra.where, dtype, as_term(tape, condition), *terms)


def bound(dtype: np.dtype[Any], limit: Any) -> Any:
    """For `clip`, where an integer beyond the dtype's range limits nothing."""
    if type(limit) is int and dtype.kind in "iu":
        return min(max(limit, np.iinfo(dtype).min), np.iinfo(dtype).max)
    return limit


def reduce(
    tape: Tape, term: Term, kind: str, axis: Shape | None, dtype: Any, keepdims: bool
) -> Term:
    given = () if dtype is None else (np.dtype(dtype),)
    axes, result, working = tape.remember(_reduction, term, kind, axis, *given)
    basic = {"mean": "sum", "any": "max", "all": "min"}.get(kind, kind)
    total = tape.remember(algebra.reduce, term, basic, axes, working)
    if kind == "mean":
        count = float(math.prod(term.shape[each] for each in axes))
        total = tape.derive(algebra.astype, ufunc(tape, np.divide, [total, count]), result)
    elif kind == "all" and not term.size:
        total = tape.remember(algebra.filled, total.shape, 1, result)
    shape = tuple(size for at, size in enumerate(total.shape) if keepdims or at not in axes)
    return tape.derive(shapes.reshape, total, shape)


def _reduction(term: Term, kind: str, axis: Shape | None, *dtype: Any) -> tuple[Shape, Any, Any]:
    """The axes, the result's dtype, and the dtype to reduce in. NumPy raises what it would."""
    rank = len(term.shape)
    is_all = axis is None or (not rank and axis in ((0,), (-1,)))
    axes = tuple(sorted(normalize_axis_tuple(range(rank) if is_all else axis or (), rank)))
    sample = np.zeros([min(size, 1) for size in term.shape], term.dtype)
    with warnings.catch_warnings(action="ignore"):
        result = getattr(sample, kind)(axes, *dtype).dtype
    is_short_mean = kind == "mean" and result.kind in "fV" and result.itemsize == 2
    return axes, result, np.dtype(np.float32) if is_short_mean else result
