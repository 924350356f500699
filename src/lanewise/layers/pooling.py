"""The maximum, the mean or the root mean square of each window."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.graph.nodes import Value
from lanewise.graph.types import Element
from lanewise.layers.infos import TensorInfo
from lanewise.layers.network import NetworkLayer
from lanewise.layers.options import choice
from lanewise.layers.reals import StoredOperand
from lanewise.layers.windows import AxisLetters, LayerWindow, Padding, PerAxis, windows_of
from lanewise.ops.composites.convolution import average_pool, max_pool
from lanewise.ops.primitives.elementwise import elementwise
from lanewise.ops.quantization import Quantization
from lanewise.ops.sliding import Sliding


class Pooling(NetworkLayer):
    """`kind` is "max", "average" or "l2". Without a `size`, the window is the whole image.

    With `ceil_mode` a last window may hang over the end. Padding never wins a maximum, and counts
    towards a mean's divisor only without `exclude_padding`.
    """

    def __init__(
        self,
        kind: str = "max",
        size: PerAxis | None = None,
        *,
        stride: PerAxis = 1,
        padding: Padding = 0,
        ceil_mode: bool = False,
        exclude_padding: bool = True,
        layout: str = "NHWC",
    ) -> None:
        self.kind = kind
        self.size = size
        self.stride = stride
        self.padding = padding
        self.ceil_mode = ceil_mode
        self.exclude_padding = exclude_padding
        self.layout = layout

    def compute(self, sources: Sequence[StoredOperand], dtype: Element) -> Value:
        kind = choice(self.kind, "kind", ("max", "average", "l2"))
        (source,) = sources
        layout = AxisLetters.of(self.layout, source)
        windows = self._windows(layout.lengths(source.value))
        x = layout.to_channels_at(source.real(dtype), 1)
        if kind == "max":
            result = max_pool(x, self._trimmed(windows))
        elif kind == "average":
            result = self._mean(x, windows)
        else:
            result = elementwise("sqrt", self._mean(x * x, windows))
        return layout.from_channels_at(result, 1)

    def default_quantization(self, source: TensorInfo) -> Quantization | None:
        """A root mean square is positive, so it may lie outside the source's range."""
        return None if self.kind == "l2" else source.quantization

    def _windows(self, lengths: Sequence[int]) -> list[LayerWindow]:
        size = lengths if self.size is None else self.size
        windows = windows_of(lengths, size, self.stride, dilation=1, padding=self.padding)
        for window in windows:
            # A window of nothing but padding would have no maximum and no mean.
            if max(int(window.before), int(window.after)) >= window.taps:
                raise ValueError(
                    f"padding is {self.padding}, but must be less than the size, {window.taps}"
                )
        return windows

    def _trimmed(self, windows: Sequence[LayerWindow]) -> list[Sliding]:
        rounds_up = bool(self.ceil_mode)
        return [window.sliding(rounds_up=rounds_up).trimmed(window.length) for window in windows]

    def _mean(self, x: Value, windows: Sequence[LayerWindow]) -> Value:
        if self.exclude_padding:
            inside = [(0, window.length) for window in windows]
            return average_pool(x, self._trimmed(windows), inside)
        axes = [window.sliding(rounds_up=bool(self.ceil_mode)) for window in windows]
        padded = [(-window.before, window.length + window.after) for window in windows]
        return average_pool(x, axes, padded)
