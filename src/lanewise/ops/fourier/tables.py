"""The passes and twiddles of a length, worked out in double precision from exact angles."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lanewise.ir.dtypes import DType
from lanewise.ops.fourier.plan import (
    FINE_BITS,
    LOOPED_OUTPUTS,
    MOST_STAGES,
    FourierAlgorithm,
    FourierPlan,
    as_matrix,
    radices_of,
    stages_of,
)
from lanewise.runtime.devices import Array
from lanewise.runtime.float_mode import default_float_mode

Numbers = NDArray[Any]


def roots(powers: Numbers, order: int) -> Numbers:
    """exp(-2πi powers / order). Quarter turns are taken out exactly, which leaves a small angle."""
    powers = powers % order
    quarters = (8 * powers + order) // (2 * order)
    angles = (4 * powers - quarters * order) * (-np.pi / 2 / order)
    return np.asarray(np.exp(1j * angles) * np.array([1, -1j, -1, 1j])[quarters % 4])


def _butterfly_roots(radix: int) -> Numbers:
    """What a looped butterfly reads, as (blocks of outputs, terms, outputs in a block)."""
    terms = np.arange(1, radix // 2 + 1 if radix > 7 and radix % 2 else 0)
    outputs = np.arange(len(terms) + -len(terms) % LOOPED_OUTPUTS).reshape(-1, 1, LOOPED_OUTPUTS)
    return roots((outputs + 1) * terms[:, None], radix).ravel()


class Tables:
    """A kernel's first two `arrays`, its passes and twiddles, and `scalars` that index them."""

    def __init__(
        self,
        plan: FourierPlan,
        length: int,
        inner: int,
        halved: bool,
        dtype: DType,
        lanes: int,
        transform: Callable[[Numbers], Numbers],
    ) -> None:
        """For a complex transform of `length`. If `halved`, it serves a real one of twice that."""
        self.scalars = {"points": length, "inner": inner}
        self._dtype, self._lanes = dtype.numpy, lanes
        self._passes: list[int] = []
        self._twiddles: list[Numbers] = []
        if plan.unrolled:
            self._add_unrolled(inner, plan.unrolled)
        elif plan.algorithm is FourierAlgorithm.stages:
            self._add_stages(inner, stages_of(inner, plan.capacity))
        elif plan.algorithm is not FourierAlgorithm.matrix:
            self._add_passes("passes", inner)
        else:
            self._add_matrix(inner, plan.in_panels)
        if halved:
            self._add_planes("roots", roots(np.arange(length + 1), 2 * length))
        if plan.chirps:
            chirp, kernel = np.zeros((2, inner), complex)
            chirp[:length] = roots(np.arange(length) ** 2, 2 * length)
            lags = np.arange(1 - length, length)
            kernel[lags] = chirp[np.abs(lags)].conj()
            self._add_planes("chirp", chirp)
            self._add_planes("kernel", transform(kernel) / inner)
        joined = np.concatenate([np.zeros(0, self._dtype), *self._twiddles])
        aligned = Array.empty(len(joined), dtype).copyfrom(joined).data
        self.arrays: tuple[Numbers, ...] = np.array(self._passes, np.int64), aligned
        del self._twiddles

    def _add(self, values: Numbers) -> int:
        """Append a table, padded so that the next starts on a vector's boundary. Returns where."""
        offset = sum(map(len, self._twiddles))
        self._twiddles.append(
            np.pad(values.astype(self._dtype).ravel(), (0, -values.size % self._lanes))
        )
        return offset

    def _add_planes(self, name: str, values: Numbers) -> None:
        padded = np.pad(values, (0, 2 * self._lanes))
        self.scalars |= {f"{name}_re": self._add(padded.real), f"{name}_im": self._add(padded.imag)}

    def _add_pairs(self, values: Numbers, axis: int) -> int:
        return self._add(np.stack([values.real, values.imag], axis))

    def _add_passes(self, name: str, length: int) -> None:
        """List the number of passes, then each one's radix, twiddle sets, and their offset."""
        radices = radices_of(length) or []
        self.scalars[name] = len(self._passes)
        self._passes.append(len(radices))
        for radix in radices:
            powers = np.outer(np.arange(length // radix), np.arange(1, radix))
            twiddles = np.concatenate([roots(powers, length).ravel(), _butterfly_roots(radix)])
            self._passes += [radix, length // radix, self._add_pairs(twiddles, -1)]
            length //= radix

    def _add_unrolled(self, length: int, radices: tuple[int, ...]) -> None:
        """Neighbouring threads read neighbouring twiddles."""
        for number, radix in enumerate(radices[:-1]):
            powers = np.outer(np.arange(1, radix), np.arange(length // radix))
            self._add_planes(f"pass_{number}", roots(powers, length).ravel())
            length //= radix

    def _add_stages(self, length: int, stages: list[int]) -> None:
        self.scalars["stages"] = len(stages)
        for stage, radix in enumerate([*stages, *[1] * (MOST_STAGES - len(stages))]):
            self.scalars |= {f"length_{stage}": radix, f"run_{stage}": math.prod(stages[:stage])}
            self._add_passes(f"passes_{stage}", radix)
        self._add_planes("fine", roots(np.arange(2**FINE_BITS), length))
        self._add_planes("coarse", roots(np.arange(0, length, 2**FINE_BITS), length))

    def _add_matrix(self, length: int, in_panels: bool) -> None:
        """The twiddle of a row and a column. For panels it is a product, from two small tables."""
        _, height, width = as_matrix(length, self._lanes)
        self.scalars |= {"height": height, "width": width}
        self._add_passes("first_passes", height)
        self._add_passes("second_passes", width)
        rows, lanes = np.arange(height + -height % self._lanes), np.arange(self._lanes)
        starts = np.arange(0, self._lanes if in_panels else width, self._lanes)
        powers = rows[None, :, None] * (starts[:, None, None] + lanes)
        self.scalars["fine"] = self._add_pairs(roots(powers, length), -2)
        if in_panels:
            powers = np.outer(np.arange(0, width, self._lanes), rows)
            self.scalars["coarse"] = self._add_pairs(roots(powers, length), -1)


# The tables that some prepared call still holds.
_in_use: weakref.WeakValueDictionary[tuple[Any, ...], Tables] = weakref.WeakValueDictionary()


@default_float_mode()
def tables_for(*description: Any) -> Tables:
    """The arguments are those of `Tables`."""
    tables = _in_use.get(description)
    if tables is None:
        tables = _in_use[description] = Tables(*description)
    return tables
