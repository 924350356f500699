"""The last step of the inverse short-time transform."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from lanewise import kernel as k
from lanewise.codegen.targets import Target
from lanewise.ir.dtypes import DType
from lanewise.ir.statements import Function
from lanewise.kernel.trace import buffer_parameter, scalar_parameter, tracing
from lanewise.ops.geometry import Geometry
from lanewise.ops.launch import streaming
from lanewise.runtime.launch import Launch

_SPAN = 4096  # Samples that a CPU's thread adds up at a time.
_GAP = "window and hop_length leave a sample that no frame covers, but each must be covered"
_SIZES = ("signals", "frames", "size", "hop", "start", "length")


class OverlapAdd(NamedTuple):
    """Takes dense (..., frames, size) and a window. Gives `length` samples from `start` on."""

    hop: int
    start: int
    length: int
    fuses_loads: bool = False
    fuses_stores: bool = False
    title: str = "istft"

    def results(self, frames: Geometry, *others: Geometry) -> list[Geometry]:
        shape = (*frames.shape[:-2], self.length)
        return [Geometry.dense(shape, frames.dtype, range(len(shape)))]

    def launch(self, arrays: Sequence[Geometry], target: Target) -> Launch:
        frames, _, result = arrays
        sizes = math.prod(frames.shape[:-2]), *frames.shape[-2:], self.hop, self.start, self.length
        spans = tuple(array.span(array is result) for array in arrays)
        scalars = dict(zip(_SIZES, sizes, strict=True))
        return Launch(OverlapAddRecipe(result.dtype), scalars, spans, 4 * frames.size)


class OverlapAddRecipe(NamedTuple):
    dtype: DType

    @property
    def plan(self) -> str:
        return "overlap-add: each sample sums its windowed frames, and the window's squares"

    def trace(self, target: Target) -> Function:
        with tracing(target.vector_bytes, target.group) as trace:
            names = ("frames", "window", "out")
            x, window, out = (k.Array(buffer_parameter(name, self.dtype)) for name in names)
            signals, frames, size, hop, start, length = map(scalar_parameter, _SIZES)
            span, lanes = (1, 1) if target.group else (_SPAN, k.lanes(self.dtype))
            spans = (length + span - 1) // span
            covered = (frames - 1) * hop + size
            cost = streaming(8 * span * (size // hop + 1))
            tasks = (
                k.grid_loop(signals * spans)
                if target.group
                else k.parallel_loop(signals * spans, cost=cost)
            )
            for task in tasks:
                signal, first = task // spans, start + task % spans * span
                count = k.minimum(span, start + length - first)
                sums, weights = (k.allocate(self.dtype, span + lanes, "sums") for _ in range(2))
                for offset in k.loop(0, count + lanes, lanes):
                    sums[k.chunk(offset, lanes)] = weights[k.chunk(offset, lanes)] = 0
                earliest, latest = (first - size) // hop + 1, (first + count - 1) // hop
                for frame in k.loop(k.maximum(earliest, 0), k.minimum(latest + 1, frames)):
                    offset = frame * hop - first
                    ends = k.maximum(-offset, 0), k.minimum(size, count - offset)
                    for chunk in k.vector_loop(*ends, lanes=lanes):
                        taper, place = window[chunk], chunk.whole.moved(offset)
                        sums[place] += x[chunk.moved((signal * frames + frame) * size)] * taper
                        weights[place] += taper * taper
                for chunk in k.partial_loop(count, lanes=lanes):
                    # Past the last frame, a longer result is zeros.
                    inside = chunk._replace(active=k.minimum(count, covered - first) - chunk.start)
                    weight = inside.fill(weights[chunk.whole], 1)
                    k.check(~k.any_lane(weight < 1e-11), _GAP)
                    out[chunk.moved(signal * length + first - start)] = sums[chunk.whole] / weight
        return trace.kernel("overlap_add")
