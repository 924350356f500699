"""The short-time transform."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from lanewise import kernel as k
from lanewise.codegen.targets import Target
from lanewise.ir.dtypes import DType
from lanewise.ir.statements import Function
from lanewise.kernel.trace import scalar_parameter, tracing
from lanewise.kernel.views import Indices, Strided
from lanewise.ops.fourier.job import Form, FourierJob, TransformSide
from lanewise.ops.fourier.operator import form_of, planned
from lanewise.ops.fourier.passes import Twiddles
from lanewise.ops.fourier.plan import FourierPlan
from lanewise.ops.fourier.recipe import run
from lanewise.ops.geometry import Geometry
from lanewise.ops.layout import Layout, Structure, runs_of
from lanewise.runtime.launch import Launch

PAD_MODES = ("reflect", "constant", "replicate", "circular")


class Frames(NamedTuple):
    """Takes (..., samples) and a window. Gives (..., frames, frequencies)."""

    hop: int
    padding: int
    mode: str
    title: str = "stft"

    def results(self, signals: Geometry, *others: Geometry) -> list[Geometry]:
        window = others[0]
        *batch, samples = signals.shape
        frames = (samples + 2 * self.padding - window.size) // self.hop + 1
        shape = (*batch, frames, window.size // 2 + 1)
        return [Geometry.dense(shape, window.dtype, range(len(shape)))._replace(is_complex=True)]

    def launch(self, arrays: Sequence[Geometry], target: Target) -> Launch:
        signals, window, result = arrays
        form = form_of("from_real", window.size)
        layouts = [_rows_in_order(array) for array in arrays]
        frames = layouts[-1].estimates[0]
        plan, tables = planned(form, window.size, frames, False, window.dtype, target)
        scalars = {**tables.scalars, "frames": result.shape[-2], "hop": self.hop}
        scalars["padding"] = self.padding
        for prefix, layout in zip(("x_", "window_", "out_"), layouts, strict=True):
            scalars |= {prefix + name: value for name, value in layout.arguments.items()}
        structures = tuple(layout.structure for layout in layouts)
        recipe = FramesRecipe(form, signals.dtype, window.dtype, self.mode, structures, plan)
        spans = (signals.span(False), window.span(False), result.span(True))
        return Launch(recipe, scalars, spans, 16 * result.size, tables)


def _rows_in_order(array: Geometry) -> Layout:
    *outer, last = range(len(array.shape))
    moving = [axis for axis in outer if array.shape[axis] != 1]
    return Layout((runs_of([array], moving), runs_of([array], [last])), (array,))


class FramesRecipe(NamedTuple):
    """Framing, padding and the window are the load function, so no frame is ever stored."""

    form: Form
    source: DType
    compute: DType
    mode: str
    structures: tuple[Structure, ...]
    plan: FourierPlan

    def trace(self, target: Target) -> Function:
        with tracing(target.vector_bytes, target.group) as trace:
            twiddles, halved = Twiddles(self.compute), self.form is Form.from_real
            (_, samples), (x,) = self.structures[0].declare("x_", x=self.source)
            _, (window,) = self.structures[1].declare("window_", window=self.compute)
            (rows, bins), (out,) = self.structures[2].declare("out_", out=self.compute)
            frames, hop, padding = map(scalar_parameter, ("frames", "hop", "padding"))
            points, inner = scalar_parameter("points"), scalar_parameter("inner")

            def load(indices: Indices, chunk: k.Chunk) -> k.Expr:
                signal = indices[0] // frames
                first = (indices[0] - signal * frames) * hop - padding + chunk.start
                values = k.Variable(k.constant(0, self.source, chunk.lanes), "samples")
                with k.when((first >= 0) & (first + chunk.lanes <= samples)):
                    values.set(x.load((signal,), chunk._replace(start=first)))
                with k.otherwise():
                    staged = k.allocate(self.source, chunk.lanes, "staged")
                    for lane in k.loop(chunk.lanes, name="lane"):
                        place = self._padded(first + lane, samples)
                        exists = (place >= 0) & (place < samples)
                        exists &= chunk.active is None or lane < chunk.active
                        staged[lane] = x.load((signal,), k.chunk(place, 1, exists.astype("int64")))
                    values.set(staged[k.chunk(0, chunk.lanes)])
                return values.get().astype(self.compute) * window.load((0,), chunk)

            def store(indices: Indices, chunk: k.Chunk, value: k.Expr) -> None:
                if not halved:  # The transform has both halves of the spectrum.
                    active = chunk.lanes if chunk.active is None else chunk.active
                    chunk = chunk._replace(active=k.minimum(active, 2 * bins - chunk.start))
                out.in_pairs().store(indices, chunk, value)

            half = k.constant(0.5, self.compute) if halved else None
            source = TransformSide([load], halved, points, factors=(None, None), is_cheap=False)
            result = TransformSide(
                [store],
                paired=True,
                points=bins,
                factors=(half, half),
                is_cheap=halved and isinstance(out, Strided),
            )
            job = FourierJob(
                self.form,
                self.compute,
                source,
                result,
                twiddles,
                outer=rows,
                columns=k.constant(1),
                points=points,
                inner=inner,
            )
            run(self.plan, job, by_columns=False)
        return trace.kernel("stft")

    def _padded(self, place: k.Expr, samples: k.Expr) -> k.Expr:
        """The sample that stands at a place. With constant padding, it may be outside."""
        if self.mode == "reflect":
            return k.minimum(abs(place), 2 * (samples - 1) - place)
        if self.mode == "replicate":
            return k.minimum(k.maximum(place, 0), samples - 1)
        if self.mode == "circular":
            wrapped = k.where(place < samples, place, place - samples)
            return k.where(place < 0, place + samples, wrapped)
        return place
