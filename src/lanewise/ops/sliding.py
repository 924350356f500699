"""How a window slides along one axis, in a convolution or a pool."""

from __future__ import annotations

from typing import NamedTuple

from lanewise.graph.nodes import require_at_least
from lanewise.ir.errors import ArgumentError
from lanewise.ir.sizes import Size, ceiling_divide, larger, smaller


class Sliding(NamedTuple):
    """Tap `t` of window `i` reads `i * stride + t * dilation - before`. Outside is padding."""

    taps: int
    stride: int
    dilation: int
    before: Size
    windows: Size

    @classmethod
    def padded(
        cls,
        length: Size,
        taps: int,
        stride: int = 1,
        dilation: int = 1,
        padding: tuple[Size, Size] = (0, 0),
        *,
        rounds_up: bool = False,
    ) -> Sliding:
        """With `rounds_up`, a last window may hang over the end, but must not start in padding."""
        if min(taps, stride, dilation) < 1:
            raise ArgumentError(
                "a window's size, stride and dilation must be positive, "
                f"but are {taps}, {stride} and {dilation}"
            )
        extent = (taps - 1) * dilation + 1
        before, after = padding
        room = length + before + after - extent
        windows = room // stride + 1
        if rounds_up:
            last = ceiling_divide(length + before, stride)
            windows = smaller(ceiling_divide(room, stride) + 1, last)
        message = f"a window of {extent} does not fit an axis of {length} and its padding"
        require_at_least(windows, 1, message)
        return cls(taps, stride, dilation, before, windows)

    @property
    def reach(self) -> Size:
        """The length that all the windows cover, with its padding."""
        return (self.windows - 1) * self.stride + (self.taps - 1) * self.dilation + 1

    def trimmed(self, length: Size) -> Sliding:
        """For a pool, without the taps that are always padding, so a huge window costs no more."""
        if not (isinstance(length, int) and isinstance(self.before, int)):
            return self
        before = min(self.before, (int(self.windows) - 1) * self.stride)
        taps = min(self.taps - (self.before - before), before + length)
        return self._replace(taps=taps, before=before)

    def is_pointwise(self, length: Size) -> bool:
        """Whether each window is one element, and none is padding."""
        is_inside = self.before == 0 and self.windows == (length - 1) // self.stride + 1
        return self.taps == 1 and is_inside

    def __repr__(self) -> str:
        text = f"{self.windows} windows of {self.taps} by {self.stride} from {-self.before}"
        return text if self.dilation == 1 else f"{text}, dilated by {self.dilation}"


def same_padding(length: Size, taps: int, stride: int, dilation: int) -> tuple[Size, Size]:
    """The padding that gives a window for each stride. Any odd element goes at the end."""
    covered = (ceiling_divide(length, stride) - 1) * stride + (taps - 1) * dilation + 1
    total = larger(covered - length, 0)
    return total // 2, total - total // 2
