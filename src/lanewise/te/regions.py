"""Bounds inference: the part of a tensor that some loops read.

A window's base may move with the loops outside, but its extent is fixed for the whole call, so
that it can size a buffer. It may reach past the tensor, since the computation is guarded.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from lanewise.ir.expressions import Expr, Var, apply, constant, maximum, minimum
from lanewise.ir.linear import Linear
from lanewise.ir.nodes import postorder
from lanewise.ir.ranges import Ranges
from lanewise.ir.simplify import simplifier

_DEEPEST = 40
_LARGE = 4096  # A larger window is cut to its tensor, at the price of a harder base.


class AxisSpan(NamedTuple):
    """A window on one dimension: `extent` elements from `base` on."""

    base: Expr
    extent: Expr

    @classmethod
    def whole(cls, size: Expr) -> AxisSpan:
        return cls(constant(0), size)


def window_of(
    index: Expr, sweeping: Mapping[Var, Expr], ranges: Ranges, depth: int = 0
) -> AxisSpan | None:
    """What an index covers as each of the `sweeping` variables runs from 0 up to its extent."""
    linear = Linear.of(index)
    base, extent = constant(linear.constant), constant(1)
    for atom, factor in linear.terms.items():
        part = _atom_window(atom, sweeping, ranges, depth + 1) if depth < _DEEPEST else None
        if part is None:
            least, most = (ranges.extreme(atom, upper) for upper in (False, True))
            if least is None or most is None:
                return None
            part = AxisSpan(least, most - least + 1)
        base += factor * (part.base if factor > 0 else part.base + part.extent - 1)
        extent += abs(factor) * (part.extent - 1)
    return AxisSpan(Linear.of(base).expr, Linear.of(extent).expr)


def _moves(node: Expr, sweeping: Mapping[Var, Expr]) -> bool:
    """Whether a value changes as the `sweeping` loops run, or depends on data."""
    return any(part in sweeping or part.op in ("read", "checked") for part in postorder([node]))


def _atom_window(
    atom: Expr, sweeping: Mapping[Var, Expr], ranges: Ranges, depth: int
) -> AxisSpan | None:
    """The window of one term of an index, or None if it has no simple one."""
    if not _moves(atom, sweeping):
        return AxisSpan(atom, constant(1))
    if isinstance(atom, Var):
        extent = ranges.extreme(sweeping[atom], upper=True)
        return None if extent is None else AxisSpan.whole(extent)
    if atom.op == "checked":
        return window_of(atom.operands[1], sweeping, ranges, depth)
    if atom.op == "where":
        return union(
            [window_of(side, sweeping, ranges, depth) for side in atom.operands[1:]], ranges
        )
    if atom.op not in ("multiply", "floor_divide", "modulo", "minimum", "maximum"):
        return None
    moving, still = atom.operands
    if atom.op not in ("floor_divide", "modulo") and _moves(still, sweeping):
        moving, still = still, moving
    inner = None if _moves(still, sweeping) else window_of(moving, sweeping, ranges, depth)
    if inner is None:
        return None
    base, extent = inner
    if atom.op in ("minimum", "maximum"):
        return AxisSpan(apply(atom.op, base, still), extent)
    if not ranges.is_fixed(still) or ranges.interval(still).low < 0:
        return None
    if atom.op == "multiply":
        return AxisSpan(base * still, (extent - 1) * still + 1)
    reach = _furthest_offset(base, still) + (extent - 1)
    if atom.op == "floor_divide":
        return AxisSpan(base // still, reach // still + 1)
    return AxisSpan(base % still, extent) if ranges.proves(reach < still) else None


def _furthest_offset(base: Expr, period: Expr) -> Expr:
    """The largest that `base % period` can be."""
    linear = Linear.of(base)
    if period.op != "constant" or not period.detail:
        return constant(0) if linear == Linear({}) else period - 1
    step = math.gcd(period.detail, *linear.terms.values())
    return period - step + linear.constant % step


def union(windows: Iterable[AxisSpan | None], ranges: Ranges) -> AxisSpan | None:
    """The window that covers them all, or None unless they are a fixed distance apart."""
    simplify, result = simplifier(ranges), None
    for window in windows:
        if window is None:
            return None
        if result is None:
            result = window
            continue
        offset = simplify(window.base - result.base)
        if not ranges.is_fixed(offset):
            return None
        start, end = minimum(offset, 0), maximum(result.extent, offset + window.extent)
        result = AxisSpan(simplify(result.base + start), simplify(end - start))
    return result


def fitted(window: AxisSpan | None, size: Expr, ranges: Ranges) -> AxisSpan:
    """The part of a dimension to compute: the window if it may be smaller, else all of it."""
    if window is None or ranges.proves(window.extent >= size):
        return AxisSpan.whole(size)
    numbers = (node.detail for node in postorder([window.extent]) if node.op == "constant")
    if max(numbers, default=0) > _LARGE and not ranges.proves(window.extent <= size):
        extent = minimum(maximum(window.extent, 0), size)
        return AxisSpan(maximum(minimum(window.base, size - extent), 0), extent)
    # The extent is also used outside the loops, so what they imply must not simplify it.
    return AxisSpan(
        simplifier(ranges)(window.base), simplifier(Ranges(ranges.sizes))(maximum(window.extent, 0))
    )
