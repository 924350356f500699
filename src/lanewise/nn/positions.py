"""The indices that a max pool gives with `return_indices`."""

from __future__ import annotations

import math
from collections.abc import Sequence

from lanewise.graph.nodes import Value
from lanewise.graph.types import is_floating
from lanewise.ops.composites.shapes import squeeze
from lanewise.ops.composites.statistics import reduce
from lanewise.ops.primitives.elementwise import elementwise, where
from lanewise.ops.primitives.movement import reshape
from lanewise.ops.primitives.sources import iota

_NOWHERE = 2**62


def spatial_positions(x: Value) -> Value:
    """The row-major position of each element within its channel. It broadcasts to `x`."""
    lengths = x.shape[2:]
    return reshape(iota([math.prod(lengths)], 0), (1, 1, *lengths))


def position_of_maximum(
    elements: Value, positions: Value, maxima: Value, tap_axes: Sequence[int]
) -> Value:
    """As in torch, each window's last NaN or else its first maximum. Padding is at -1."""
    is_maximum = elementwise("equal", elements, maxima) & (positions >= 0)
    chosen = reduce(where(is_maximum, positions, _NOWHERE), "min", tap_axes)
    if is_floating(elements.dtype):
        last_nan = reduce(where(elementwise("isnan", elements), positions, -1), "max", tap_axes)
        chosen = where(last_nan >= 0, last_nan, chosen)
    return squeeze(chosen, tap_axes)
