"""A convolution's left matrix, as padded copies of the image's lines.

Neighbouring windows overlap along a line, so they can share one copy of it. Each tap of the outer
axes has a *plane* of such copies. A table says where each window starts in a plane, and another
where each term lies from there.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from lanewise import kernel as k
from lanewise.ir.dtypes import INDEX, DType
from lanewise.ir.expressions import Operand
from lanewise.ops.geometry import Geometry
from lanewise.ops.products.images import Image
from lanewise.ops.products.tile import Elements
from lanewise.ops.sliding import Sliding


def can_share_lines(x: Geometry, axes: Sequence[Sliding], groups: int) -> bool:
    """Whether a window's elements along a line are consecutive, and few lie between two windows."""
    last = axes[-1]
    is_dense = x.strides[-2] == x.shape[-1] or x.shape[-2] == 1
    # Windows of one tap share nothing, and their plain copies are quicker to address.
    are_close = last.dilation == 1 and last.taps >= max(last.stride, 2)
    return is_dense and groups == 1 and are_close


class Lines:
    def __init__(self, image: Image, channels: k.Expr, padding: k.Expr, term: DType) -> None:
        """The copies have the type of the `padding`. A `term` may be a word of several of those."""
        self._image, self._channels, self._padding, self._term = image, channels, padding, term
        self._lanes = k.lanes(padding.dtype)
        self._elements = term.bytes // padding.dtype.bytes

    def allocate(self, most_rows: k.Expr) -> None:
        *outer, last = self._image.axes
        planes = math.prod([axis.taps for axis in outer], start=k.constant(1))
        pixels = most_rows * last.stride + (most_rows // last.windows + 2) * last.taps
        # Each copy writes whole vectors, and so may run on into what is written after it.
        self._pitch = k.let((pixels * self._channels + 2 * self._lanes) & -self._lanes, "pitch")
        self._planes = k.allocate(self._padding.dtype, planes * self._pitch, "planes")
        self._starts = k.allocate(INDEX, most_rows, "starts")
        terms = (last.taps * self._channels + self._elements - 1) // self._elements
        self._offsets = k.allocate(INDEX, (planes * terms), "offsets")
        for plane in k.loop(planes, name="plane"):
            for term in k.loop(terms, name="term"):
                self._offsets[plane * terms + term] = plane * self._pitch + term * self._elements

    def line(self, matrix: k.Expr, top: k.Expr, row: Operand, first_term: k.Expr) -> Elements:
        start = self._starts[row]

        def element(term: k.Expr) -> k.Expr:
            chunk = k.chunk(start + self._offsets[first_term + term], self._elements)
            return self._planes[chunk].view(self._term)

        return element

    def stage(self, matrix: k.Expr, top: k.Expr, rows: k.Expr) -> None:
        image, channels, last = self._image, self._channels, self._image.axes[-1]
        cursor = k.Variable(0, "cursor")
        for line in k.loop(top // last.windows, (top + rows - 1) // last.windows + 1, name="line"):
            shift, place = line * last.windows - top, cursor.get()
            begin, end = k.maximum(-shift, 0), k.minimum(rows - shift, last.windows)
            for window in k.loop(begin, end, name="window"):
                self._starts[shift + window] = place + (window - begin) * last.stride * channels
            first = last.position(begin, 0) * channels
            count = k.let(last.position(end - 1, last.taps) * channels - first, "count")
            low = k.let(k.minimum(k.maximum(-first, 0), count), "low")
            high = k.let(k.maximum(k.minimum(last.length * channels - first, count), low), "high")
            for source in image.lines_under(line):
                target = place + source.number * self._pitch
                stop = k.where(source.is_inside, high, low)
                self._fill(target, k.constant(0), low)
                for chunk in k.vector_loop(low, stop, lanes=self._lanes):
                    vector = image.memory[chunk.moved(source.offset + first)]
                    self._planes[chunk.whole.moved(target)] = vector.astype(self._padding.dtype)
                self._fill(target, stop, count)
            cursor.set(place + count)

    def _fill(self, target: k.Expr, begin: k.Expr, end: k.Expr) -> None:
        for start in k.loop(begin, end, self._lanes, name="start"):
            self._planes[k.chunk(target + start, self._lanes)] = self._padding
