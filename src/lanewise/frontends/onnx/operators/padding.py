"""`Pad`. A negative width removes elements."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.frontends.models.operands import axes_of, fixed_list, known_sizes, scalar, sizes
from lanewise.frontends.onnx.registry import choice, translates
from lanewise.graph.nodes import Value, require_at_least, require_equal
from lanewise.ir.sizes import Size, larger
from lanewise.ops.composites import shapes
from lanewise.ops.composites.activations import clip
from lanewise.ops.primitives.control import check
from lanewise.ops.primitives.elementwise import elementwise, where
from lanewise.ops.primitives.movement import broadcast_to, reshape
from lanewise.ops.primitives.sources import iota, literal, size_value


@translates("Pad")
def pad_by_attributes(
    x: Value, *, pads: Sequence[int], mode: str = "constant", value: float = 0.0
) -> Value:
    return pad(x, pads, literal(value, x.dtype), mode=mode)


@translates("Pad", since=11)
def pad(
    x: Value,
    pads: Value | Sequence[int],
    value: Value | None = None,
    axes: Value | None = None,
    *,
    mode: str = "constant",
) -> Value:
    choice("mode", mode, "constant reflect edge wrap")
    chosen = range(x.ndim) if axes is None else axes_of(fixed_list(axes, "axes"), x.ndim)
    fill = scalar(value, "constant_value") if value and value.size != 0 else literal(0, x.dtype)
    count = pads.size if isinstance(pads, Value) else len(pads)
    require_equal(count, 2 * len(chosen), "it needs two widths for each axis")
    widths = known_sizes(pads)
    if widths is not None:
        before: list[Size] = [0] * x.ndim
        after = before.copy()
        for axis, low, high in zip(chosen, widths, widths[len(chosen) :], strict=False):
            before[axis], after[axis] = low, high
        return _by_sizes(x, before, after, mode, fill)
    assert isinstance(pads, Value)
    pairs = reshape(pads, (2, len(chosen)))
    for number, axis in enumerate(chosen):
        x = _by_data(x, axis, shapes.element_at(pairs, 1, number), mode, fill)
    return x


def _by_sizes(x: Value, lows: list[Size], highs: list[Size], mode: str, fill: Value) -> Value:
    shape = [low + size + high for low, size, high in zip(lows, x.shape, highs, strict=True)]
    before, after = ([larger(width, 0) for width in side] for side in (lows, highs))
    for axis, length in enumerate(shape):
        kept = length - before[axis] - after[axis]
        if mode == "constant" and isinstance(kept, int) and kept < 0:  # Only padding is left.
            return broadcast_to(fill, sizes(shape, "result's shape"))
        require_at_least(kept, 0, f"its widths remove more than all of axis {axis}")
        x = shapes.slice_axis(x, axis, before[axis] - lows[axis], kept)
    if mode == "constant":
        return shapes.pad(x, before, after, fill)
    for axis in range(x.ndim):
        x = shapes.pad_from_itself(x, axis, before[axis], after[axis], mode)
    return x


def _by_data(x: Value, axis: int, widths: Value, mode: str, fill: Value) -> Value:
    """Only the new length becomes a size. The rest is arithmetic on indices."""
    low, high = (shapes.element_at(widths, 0, side) for side in range(2))
    old = size_value(x.shape[axis])
    (length,) = sizes(low + old + high, "result's length")
    require_at_least(x.shape[axis], 1, f"axis {axis} is empty, so its widths must be known")
    if mode == "constant":
        places = iota([length], 0) - low
        is_inside = reshape((places >= 0) & (places < old), (length, *[1] * (x.ndim - axis - 1)))
        return where(is_inside, shapes.take(x, places, axis), fill)
    first = clip(-low, 0, None)
    kept = old - first + clip(high, None, 0)
    is_possible = (kept > 0) | ((low <= 0) & (high <= 0))
    check(is_possible, ValueError, f"its widths leave nothing of axis {axis} to pad with")
    places = iota([length], 0) - clip(low, 0, None)
    if mode == "edge":
        places = clip(places, 0, kept - 1)
    elif mode == "wrap":
        places %= kept
    else:
        period = clip(kept * 2 - 2, 1, None)
        places = elementwise("minimum", places % period, period - places % period)
    return shapes.take(x, first + places, axis)
