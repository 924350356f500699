"""How a GPU's transform reads its points and stores its bins, one at a time."""

from __future__ import annotations

from collections.abc import Callable

from lanewise import kernel as k
from lanewise.ops.fourier.codelets import Complex, untangle
from lanewise.ops.fourier.job import Form, FourierJob


class Ends:
    """The steps before and after the passes: for real data, and for Bluestein's method."""

    def __init__(self, job: FourierJob, has_chirps: bool) -> None:
        self.job = job
        self.roots, self.chirps = job.tables(has_chirps)
        # Whether each row has an imaginary part, where that must be found out.
        self.is_complex: k.Array | None = None
        if job.must_find_real_rows(has_chirps):
            self.is_complex = k.allocate("int32", job.outer, "is_complex")

    @property
    def needs_mirror(self) -> bool:
        """Whether a bin is made from two results of the transform."""
        return self.job.form is Form.from_real and self.roots is not None

    def point(self, row: k.Expr, position: k.Expr) -> Complex:
        """What the passes take. The row and the position exist."""
        value = self._untangled(row, position)
        if self.is_complex is not None:
            with k.when(value.im != 0):  # Threads that race here store the same value.
                self.is_complex[row] = 1
        return value.times(self.chirps.chirp[position]) if self.chirps else value

    def convolved(self, position: k.Expr, value: Complex) -> Complex:
        """What Bluestein's second transform takes, from a result of the first."""
        assert self.chirps
        return value.times(self.chirps.kernel[position]).conjugate

    def store(self, row: k.Expr, position: k.Expr, result: Callable[[k.Expr], Complex]) -> None:
        """`result` gives what the passes left at a position."""
        job = self.job

        def spectrum(place: k.Expr) -> Complex:
            value = result(place)
            return value.conjugate.times(self.chirps.chirp[place]) if self.chirps else value

        value = spectrum(k.where(position < job.points, position, 0))
        if self.needs_mirror and self.roots:
            mirror = spectrum(k.where(position > 0, job.points - position, 0))
            value = untangle(value, mirror, self.roots[position])[0]
        imaginary = k.where(self._is_real_bin(row, position), job.real_zero, value.im)
        job.result.store((row,), k.chunk(position, 1), value._replace(im=imaginary))

    def _given(self, row: k.Expr, position: k.Expr) -> Complex:
        job = self.job
        value = job.source.load((row,), k.chunk(position, 1))
        if job.form in (Form.plain, Form.from_real):
            return value
        return value._replace(im=k.where((position == 0) | (position == job.points), 0, value.im))

    def _untangled(self, row: k.Expr, position: k.Expr) -> Complex:
        form, points = self.job.form, self.job.points
        if form is Form.to_real and self.roots:
            pair = self._given(row, position), self._given(row, points - position)
            return untangle(*pair, self.roots[position])[0]
        if form is Form.to_odd_real:
            value = self._given(row, k.minimum(position, points - position))
            return value._replace(im=k.where(2 * position < points, value.im, -value.im))
        return self._given(row, position)

    def _is_real_bin(self, row: k.Expr, position: k.Expr) -> k.Expr:
        if self.job.form is Form.from_real:
            return (position == 0) | (position == self.job.points)
        if self.is_complex is None:
            return (position == 0) & self.job.has_real_start
        # The load is masked, so that only the thread of bin 0 reads the flag.
        flag = self.is_complex[k.chunk(row, 1, (position == 0).astype("int64"))]
        return (position == 0) & (flag == 0)
