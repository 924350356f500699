"""What a transform's kernel is given."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from enum import StrEnum
from typing import NamedTuple

from lanewise import kernel as k
from lanewise.ir.dtypes import DType
from lanewise.kernel.views import Indices, doubled, interleave, separate
from lanewise.ops.fourier.codelets import Complex
from lanewise.ops.fourier.passes import Planes, Twiddles

LINES_AHEAD = 6  # To prefetch when going down a column, whose stride no processor follows.


class Form(StrEnum):
    """How the one complex transform serves the caller's."""

    plain = "plain"  # Also real input of odd length, of whose result only half is stored.
    from_real = "from_real"  # Pairs of reals are taken as complex numbers, and untangled after.
    to_real = "to_real"  # The reverse.
    to_odd_real = "to_odd_real"  # The missing half of the spectrum is filled in.


class TransformSide(NamedTuple):
    """One side of a transform: `points` complex numbers to a problem.

    Each of `planes` loads or stores floats. With two, they are the real and the imaginary parts.
    With one that is `paired`, parts alternate; else there are no imaginary parts.
    """

    planes: Sequence[Callable[..., k.Expr | None]]
    paired: bool
    points: k.Expr
    # What multiplies each part as it passes, if anything does: a scale, or a sign that conjugates.
    factors: tuple[k.Expr | None, k.Expr | None]
    is_cheap: bool  # An access is short enough to trace many times.
    # Takes a position that counts floats.
    prefetch: Callable[[Indices, k.Expr], None] = lambda indices, position: None

    @property
    def is_real(self) -> bool:
        return len(self.planes) == 1 and not self.paired

    def scaled(self, value: k.Expr, part: int) -> k.Expr:
        factor = self.factors[part]
        return value if factor is None else value * factor

    def load(self, indices: Indices, chunk: k.Chunk) -> Complex:
        """A chunk of numbers along the last axis."""
        if self.paired:
            parts = separate(self.plane(0, indices, doubled(chunk)))
        else:
            parts = [self.plane(part, indices, chunk) for part in range(len(self.planes))]
        re = parts[0]
        im = parts[1] if len(parts) > 1 else k.constant(0, re.dtype, chunk.lanes)
        return Complex(self.scaled(re, 0), self.scaled(im, 1))

    def plane(self, number: int, indices: Indices, chunk: k.Chunk) -> k.Expr:
        value = self.planes[number](indices, chunk)
        assert value is not None
        return value

    def store(self, indices: Indices, chunk: k.Chunk, value: Complex) -> None:
        parts = [self.scaled(value.re, 0), self.scaled(value.im, 1)]
        if self.paired:
            self.planes[0](indices, doubled(chunk), interleave(parts))
        else:
            for plane, part in zip(self.planes, parts, strict=False):
                plane(indices, chunk, part)


class Chirps(NamedTuple):
    """The tables of Bluestein's method, which makes a transform of any length a convolution."""

    chirp: Planes
    kernel: Planes  # The transform of the conjugate chirp.


class FourierJob(NamedTuple):
    """`outer * columns` transforms of `points` complex numbers."""

    form: Form
    dtype: DType
    source: TransformSide
    result: TransformSide
    twiddles: Twiddles
    outer: k.Expr
    columns: k.Expr
    points: k.Expr
    inner: k.Expr  # The length that the passes have, which is longer for a convolution.

    def tables(self, has_chirps: bool) -> tuple[Planes | None, Chirps | None]:
        """The roots of unity that real data needs, and the tables that a convolution does."""
        is_halved = self.form in (Form.from_real, Form.to_real)
        roots = self.twiddles.planes("roots") if is_halved else None
        if not has_chirps:
            return roots, None
        return roots, Chirps(self.twiddles.planes("chirp"), self.twiddles.planes("kernel"))

    @property
    def real_zero(self) -> k.Expr:
        """The imaginary part of a real bin, before the result's factors.

        A conjugated source makes it negative, so that conjugating back makes it positive again.
        """
        return self.source.scaled(k.constant(0, self.dtype), 1)

    def must_find_real_rows(self, chirps: bool) -> bool:
        """Whether the kernel looks for complex rows that are real, to keep their first bins real.

        The later axes of `rfftn` have such rows. Passes only add up their imaginary parts, but a
        convolution would leave its rounding errors there.
        """
        return chirps and self.form is Form.plain and not self.source.is_real

    @property
    def has_real_start(self) -> bool:
        """Whether bin 0 of the result is known to be real. An inverse's result has no bins."""
        return self.form is Form.from_real or (self.form is Form.plain and self.source.is_real)

    @property
    def cost(self) -> k.Expr:
        """About how many nanoseconds a transform takes."""
        return self.inner * self.dtype.bytes // 4
