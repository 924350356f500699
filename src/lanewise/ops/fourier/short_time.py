"""The short-time transform and its inverse."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from lanewise import kernel as k
from lanewise.codegen.targets import Target
from lanewise.ir.dtypes import DType
from lanewise.ir.statements import Function
from lanewise.kernel.trace import buffer_parameter, scalar_parameter, tracing
from lanewise.kernel.views import Indices
from lanewise.ops.fourier.job import Form, Job, Port
from lanewise.ops.fourier.operator import compute_dtype, form_of, planned
from lanewise.ops.fourier.passes import Twiddles
from lanewise.ops.fourier.plan import Plan
from lanewise.ops.fourier.recipe import run
from lanewise.ops.geometry import Geometry
from lanewise.ops.launch import Launch, streaming

PAD_MODES = ("reflect", "constant", "replicate", "circular")
_SPAN = 4096  # Samples that a thread adds up at a time.


class Frames(NamedTuple):
    """Takes (signals, samples) and a dense window. Gives (signals, frames, frequencies)."""

    hop: int
    padding: int
    mode: str

    def results(self, signals: Geometry, *others: Geometry) -> list[Geometry]:
        (count, samples), (size,) = signals.shape, others[0].shape
        shape = (count, (samples + 2 * self.padding - size) // self.hop + 1, size // 2 + 1)
        return [Geometry.dense(shape, others[0].dtype, range(3))._replace(is_complex=True)]

    def launch(self, arrays: Sequence[Geometry], target: Target) -> Launch:
        signals, window, result = arrays
        (count, frames, bins), form = result.shape, form_of("from_real", window.size)
        plan, tables = planned(form, window.size, count * frames, False, window.dtype, target)
        scalars = {
            **tables.scalars,
            **dict(zip(("signals", "samples"), signals.shape, strict=True)),
            **dict(zip(("signal_stride", "sample_stride"), signals.strides, strict=True)),
            "frames": frames,
            "bins": bins,
            "hop": self.hop,
            "padding": self.padding,
        }
        spans = (signals.span(False), window.span(False), result.span(True))
        return Launch(
            FramesRecipe(form, signals.dtype, window.dtype, self.mode, plan),
            scalars,
            spans,
            16 * result.size,
            tables,
        )


class FramesRecipe(NamedTuple):
    """Framing, padding and the window are the load function, so no frame is ever stored."""

    form: Form
    source: DType
    compute: DType
    mode: str
    plan: Plan

    def trace(self, target: Target) -> Function:
        with tracing(target.vector_bytes) as trace:
            twiddles, x = Twiddles(self.compute), k.Array(buffer_parameter("x", self.source))
            window, out = (
                k.Array(buffer_parameter(name, self.compute)) for name in ("window", "out")
            )
            signals, samples, signal_stride, sample_stride = map(
                scalar_parameter, ("signals", "samples", "signal_stride", "sample_stride")
            )
            frames, bins, hop, padding = map(scalar_parameter, ("frames", "bins", "hop", "padding"))
            points, inner = scalar_parameter("points"), scalar_parameter("inner")
            halved = self.form is Form.from_real

            def load(at: Indices, piece: k.Chunk) -> k.Expr:
                signal = k.let(at[0] // frames)
                base, first = (
                    signal * signal_stride,
                    (at[0] - signal * frames) * hop - padding + piece.start,
                )
                values = k.Variable(k.constant(0, self.source, piece.lanes), "samples")
                with k.when((first >= 0) & (first + piece.lanes <= samples) & (sample_stride == 1)):
                    values.set(x[piece._replace(start=base + first)])
                with k.otherwise():
                    staged = k.allocate(self.source, piece.lanes, "staged")
                    for lane in k.loop(piece.lanes, name="lane"):
                        place = self._padded(first + lane, samples)
                        exists = (
                            (place >= 0)
                            & (place < samples)
                            & (piece.active is None or lane < piece.active)
                        )
                        staged[lane] = x[
                            k.chunk(base + place * sample_stride, 1, exists.astype("int64"))
                        ]
                    values.set(staged[k.chunk(0, piece.lanes)])
                return values.get().astype(self.compute) * window[piece]

            def store(at: Indices, piece: k.Chunk, value: k.Expr) -> None:
                if not halved:  # The transform has both halves of the spectrum.
                    active = piece.lanes if piece.active is None else piece.active
                    piece = piece._replace(active=k.minimum(active, 2 * bins - piece.start))
                out[piece.moved(at[0] * 2 * bins)] = value

            half = k.constant(0.5, self.compute) if halved else None
            source, result = (
                Port([load], halved, points, (None, None), False),
                Port([store], True, bins, (half, half), halved),
            )
            job = Job(
                self.form,
                self.compute,
                source,
                result,
                twiddles,
                signals * frames,
                k.constant(1),
                points,
                inner,
            )
            run(self.plan, job, by_columns=False)
        return trace.function("stft")

    def _padded(self, place: k.Expr, samples: k.Expr) -> k.Expr:
        """The sample that stands at a place. For zeros, it stays outside the signal."""
        return {
            "reflect": k.minimum(abs(place), 2 * (samples - 1) - place),
            "replicate": k.minimum(k.maximum(place, 0), samples - 1),
            "circular": k.where(
                place < 0, place + samples, k.where(place < samples, place, place - samples)
            ),
        }.get(self.mode, place)


class OverlapAdd(NamedTuple):
    """Takes dense (signals, frames, size) and a window. Gives `length` samples from `start` on."""

    hop: int
    start: int
    length: int

    def results(self, frames: Geometry, *others: Geometry) -> list[Geometry]:
        return [
            Geometry.dense((frames.shape[0], self.length), compute_dtype(frames.dtype), range(2))
        ]

    def launch(self, arrays: Sequence[Geometry], target: Target) -> Launch:
        frames, _, result = arrays
        scalars = {
            **self._asdict(),
            **dict(zip(("signals", "frames", "size"), frames.shape, strict=True)),
        }
        spans = tuple(each.span(each is result) for each in arrays)
        return Launch(OverlapAddRecipe(result.dtype), scalars, spans, 4 * frames.size)


class OverlapAddRecipe(NamedTuple):
    dtype: DType

    @property
    def plan(self) -> str:
        return (
            "overlap-add: each span of samples sums its windowed frames, and the window's squares"
        )

    def trace(self, target: Target) -> Function:
        with tracing(target.vector_bytes) as trace:
            x, window, out = (
                k.Array(buffer_parameter(name, self.dtype)) for name in ("frames", "window", "out")
            )
            signals, frames, size = map(scalar_parameter, ("signals", "frames", "size"))
            hop, start, length = map(scalar_parameter, ("hop", "start", "length"))
            spans, lanes, covered = (
                (length + _SPAN - 1) // _SPAN,
                k.lanes(self.dtype),
                (frames - 1) * hop + size,
            )
            for task in k.parallel_loop(
                signals * spans, cost=streaming(8 * _SPAN * (size // hop + 1))
            ):
                signal, first = task // spans, start + task % spans * _SPAN
                count = k.minimum(_SPAN, start + length - first)
                sums, weights = (
                    k.allocate(self.dtype, _SPAN + lanes, name) for name in ("sums", "weights")
                )
                for at in k.loop(0, count + lanes, lanes):
                    sums[k.chunk(at, lanes)] = weights[k.chunk(at, lanes)] = 0
                for frame in k.loop(
                    k.maximum((first - size) // hop + 1, 0),
                    k.minimum((first + count - 1) // hop + 1, frames),
                ):
                    offset = frame * hop - first
                    for piece in k.vector_loop(
                        k.maximum(-offset, 0), k.minimum(size, count - offset), lanes=lanes
                    ):
                        shape, place = window[piece], piece.whole.moved(offset)
                        sums[place] += x[piece.moved((signal * frames + frame) * size)] * shape
                        weights[place] += shape * shape
                for piece in k.partial_loop(count, lanes=lanes):
                    # Past the last frame, a longer result is zeros.
                    inside = piece._replace(active=k.minimum(count, covered - first) - piece.start)
                    weight = inside.fill(weights[piece.whole], 1)
                    k.check(~k.any_lane(weight < 1e-11), _GAP)
                    out[piece.moved(signal * length + first - start)] = sums[piece.whole] / weight
        return trace.function("overlap_add")


_GAP = "window and hop_length leave a sample that no frame covers, but each must be covered"
