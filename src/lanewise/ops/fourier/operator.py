"""The transforms along one axis, as an operator: their dtypes, results and launch."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from lanewise.codegen.targets import Target
from lanewise.ir.dtypes import DType
from lanewise.ops.fourier.job import Form
from lanewise.ops.fourier.plan import MOST_POINTS, FourierAlgorithm, FourierPlan, choose
from lanewise.ops.fourier.recipe import Side, TransformRecipe
from lanewise.ops.fourier.tables import Numbers, Tables, tables_for
from lanewise.ops.geometry import Geometry, spans_in_place
from lanewise.ops.layout import along, by_rows
from lanewise.runtime.host import host_target
from lanewise.runtime.launch import Launch


class Transform(NamedTuple):
    """`kind` is complex, from_real, to_real, or split for separate real and imaginary arrays."""

    kind: str
    axis: int
    length: int | None  # On the real side, if there is one.
    inverse: bool = False
    power: float = 0.0  # The result is divided by the length to this power.
    casts_out: bool = True

    @property
    def title(self) -> str:
        return "fft"

    @property
    def takes_complex(self) -> bool:
        return self.kind in ("complex", "to_real")

    def length_for(self, given: Any) -> Any:
        """The length of the transform of a source that has this size along the axis."""
        if self.length is not None:
            return self.length
        return 2 * given - 2 if self.kind == "to_real" else given

    def _length(self, source: Geometry) -> int:
        length: int = self.length_for(source.shape[self.axis])
        if not 1 <= length <= MOST_POINTS:
            raise ValueError(
                f"the transform's length, n, is {length}, but must be from 1 to 2**30: "
                f"pass another n, or another size along axis {self.axis}"
            )
        return length

    def results(self, source: Geometry, *others: Geometry) -> list[Geometry]:
        shape, length = list(source.shape), self._length(source)
        shape[self.axis] = length // 2 + 1 if self.kind == "from_real" else length
        real = source.dtype if source.dtype.is_float else DType.float64
        if self.kind in ("complex", "from_real"):
            result = Geometry.dense(shape, compute_dtype(real), source.order)
            return [result._replace(is_complex=True)]
        for other in others:
            if other.shape != source.shape:
                raise ValueError(
                    f"the shape of im is {other.shape}, but must be {source.shape}, as re's is"
                )
            if other.dtype is not source.dtype:
                raise TypeError(
                    f"the dtype of im is {other.dtype}, but must be {source.dtype}, as re's is"
                )
        return [Geometry.dense(shape, real, source.order)] * (1 + len(others))

    def launch(self, arrays: Sequence[Geometry], target: Target) -> Launch:
        source, result, length = arrays[0], arrays[-1], self._length(arrays[0])
        compute, shape = compute_dtype(source.dtype), list(result.shape)
        shape[self.axis] = max(length, 2)  # One of 1 would be dropped from the layout.
        alike = [array._replace(shape=tuple(shape)) for array in arrays]
        layout, form = along([self.axis], *alike), form_of(self.kind, length)
        by_columns = len(layout.axes) == 3
        problems = layout.estimates[-1 if by_columns else 0]
        if by_columns and target.group:
            problems *= layout.estimates[0]
        plan, tables = planned(form, length, problems, by_columns, compute, target)
        if by_columns and plan.algorithm is not FourierAlgorithm.lanes:
            # The other kernels take one problem at a time, so each column is read as a strided row.
            layout = by_rows([self.axis], *alike)
            if not target.group:
                plan, tables = planned(form, length, layout.estimates[0], False, compute, target)

        source_size, result_size = source.shape[self.axis], result.shape[self.axis]
        needed = length // 2 + 1 if self.kind == "to_real" else length
        scale = length**-self.power * (0.5 if form is Form.from_real else 1)
        # An inverse is the forward transform between conjugates, and so is every one to reals.
        conjugates = self.inverse or self.kind == "to_real"
        count = len(arrays) // 2  # Of the arrays on each side.
        source_side = Side(
            source.dtype,
            source.is_complex,
            arrays=count,
            is_short=source_size < needed,
            has_factors=self.inverse and self.kind != "from_real",
        )
        result_side = Side(
            result.dtype,
            result.is_complex,
            arrays=count,
            is_short=form is Form.plain and result_size < length,
            has_factors=conjugates or scale != 1,
        )
        scalars = {
            **layout.arguments,
            **tables.scalars,
            "source_size": source_size,
            "result_size": result_size,
            "source_count": needed // 2 if form is Form.from_real else needed,
            "result_count": length // 2 if form is Form.to_real else result_size,
            "source_im": -1.0,
            "result_re": scale,
            "result_im": -scale if conjugates else scale,
        }
        spans = [array.span(number >= count) for number, array in enumerate(arrays)]
        recipe = TransformRecipe(form, compute, source_side, result_side, layout.structure, plan)
        return Launch(
            recipe,
            scalars,
            spans_in_place(*arrays) if count == 1 else tuple(spans),
            16 * result.size,
            tables,
        )


def compute_dtype(source: DType) -> DType:
    return DType.float32 if source.is_float and source.bits <= 32 else DType.float64


def form_of(kind: str, length: int) -> Form:
    if kind == "to_real":
        return Form.to_odd_real if length % 2 else Form.to_real
    return Form.from_real if kind == "from_real" and length % 2 == 0 else Form.plain


def planned(
    form: Form, length: int, problems: int, by_columns: bool, dtype: DType, target: Target
) -> tuple[FourierPlan, Tables]:
    """Real data of even length takes a complex transform of half that length."""
    halved = form in (Form.from_real, Form.to_real)
    points = length // 2 if halved else length
    lanes = target.vector_bytes // dtype.bytes
    plan, inner = choose(points, problems, by_columns, lanes, dtype.bytes, target.group)
    return plan, tables_for(plan, points, inner, halved, dtype, lanes, _transform_table)


def _transform_table(values: Numbers) -> Numbers:
    """Bluestein's table is a transform too, of a length that needs no such table."""
    geometry = Geometry(values.shape, (1,), DType.float64, is_complex=True)
    result = np.empty_like(values)
    launch = Transform("complex", 0, None).launch([geometry, geometry], host_target())
    kernel, native = launch.bind(host_target())
    if status := native(values, result):
        raise kernel.error(status)
    return result
