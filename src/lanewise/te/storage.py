"""How a tensor's elements are laid out in a buffer."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from lanewise.ir.expressions import Expr, constant
from lanewise.ir.memory import Buffer
from lanewise.te.regions import AxisSpan
from lanewise.te.stages import Alignment
from lanewise.te.tensors import Tensor


class RegionBuffer(NamedTuple):
    """A row-major buffer that holds a `region` of a tensor. Its `strides` count elements."""

    buffer: Buffer
    region: tuple[AxisSpan, ...]
    strides: tuple[Expr, ...]
    is_padded: bool

    @classmethod
    def of(
        cls,
        tensor: Tensor,
        region: Sequence[AxisSpan] | None = None,
        alignments: Mapping[int, Alignment] | None = None,
    ) -> RegionBuffer:
        windows = tuple(map(AxisSpan.whole, tensor.sizes) if region is None else region)
        strides: list[Expr] = []
        span = constant(1)
        for dimension in reversed(range(len(windows))):
            if alignments and (alignment := alignments.get(dimension)):
                span += (alignment.offset - span) % alignment.factor
            strides.insert(0, span)
            span *= windows[dimension].extent
        shape = [span] if alignments else [window.extent for window in windows]
        buffer = Buffer(tensor.name, tensor.dtype, shape)
        return cls(buffer, windows, tuple(strides), is_padded=bool(alignments))

    def offset(self, indices: Sequence[Expr]) -> Expr:
        flat = constant(0)
        for index, window, stride in zip(indices, self.region, self.strides, strict=True):
            if self.is_padded:
                flat += (index - window.base) * stride
            else:
                # In this form a fused loop's quotient and remainder can be recombined.
                flat = flat * window.extent + (index - window.base)
        return flat
