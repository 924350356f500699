"""Puts a transform's kernel together from a plan, and from load and store functions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from lanewise import kernel as k
from lanewise.codegen.targets import Target
from lanewise.ir.dtypes import DType
from lanewise.ir.statements import Function
from lanewise.kernel.trace import scalar_parameter, tracing
from lanewise.kernel.views import Indices, Strided
from lanewise.ops.fourier.job import Form, FourierJob, TransformSide
from lanewise.ops.fourier.passes import Twiddles
from lanewise.ops.fourier.plan import FourierAlgorithm, FourierPlan
from lanewise.ops.fused import View
from lanewise.ops.layout import Structure


class Side(NamedTuple):
    """The input or the output: an array that is complex, or real, or two that are its parts."""

    dtype: DType
    is_complex: bool
    arrays: int = 1
    is_short: bool = False  # It has fewer elements than the transform, and the rest are zeros.
    has_factors: bool = False

    def names(self, name: str) -> dict[str, DType]:
        return dict.fromkeys([name, f"{name}_im"][: self.arrays], self.dtype)

    def port(
        self, name: str, views: Sequence[View], compute: DType, in_pairs: bool, by_columns: bool
    ) -> TransformSide:
        """Adds its parameters. Reals may be taken `in_pairs`, as complex numbers."""
        size = scalar_parameter(f"{name}_size") if self.is_short else None

        def limited(at: Indices, piece: k.Chunk) -> k.Chunk:
            if size is None:
                return piece
            active = piece.lanes if piece.active is None else piece.active
            if by_columns:
                return piece._replace(active=k.where(at[1] < size, active, 0))
            return piece._replace(
                active=k.minimum(active, size * (1 + self.is_complex) - piece.start)
            )

        def access(view: View) -> Callable[..., k.Expr | None]:
            if name == "source":
                return lambda at, piece: view.load(at, limited(at, piece)).astype(compute)
            return lambda at, piece, value: view.store(
                at, limited(at, piece), value.astype(self.dtype)
            )

        def prefetch(at: Indices, position: k.Expr) -> None:
            for view in views:
                view.touch(at, position, write=name == "result")

        views = [view.in_pairs() if self.is_complex else view for view in views]
        planes = list(map(access, views))
        is_cheap = not self.is_short and all(
            isinstance(view, Strided) and view.contiguous for view in views
        )
        count, factors = scalar_parameter(f"{name}_count"), self.factors(name, compute)
        return TransformSide(
            planes, self.is_complex or in_pairs, count, factors, is_cheap, prefetch
        )

    def factors(self, name: str, compute: DType) -> tuple[k.Expr | None, k.Expr | None]:
        if not self.has_factors:
            return None, None
        # The source is only ever conjugated.
        re = None if name == "source" else scalar_parameter(f"{name}_re", compute)
        return re, scalar_parameter(f"{name}_im", compute)


class TransformRecipe(NamedTuple):
    form: Form
    compute: DType
    source: Side
    result: Side
    structure: Structure
    plan: FourierPlan

    def trace(self, target: Target) -> Function:
        with tracing(target.vector_bytes, target.group) as trace:
            twiddles = Twiddles(self.compute)
            sizes, views = self.structure.declare(
                **self.source.names("x"), **self.result.names("out")
            )
            outer, _, columns, *_ = *sizes, k.constant(1)
            by_columns, inputs = len(sizes) == 3, self.source.arrays
            source = self.source.port(
                "source", views[:inputs], self.compute, self.form is Form.from_real, by_columns
            )
            result = self.result.port(
                "result", views[inputs:], self.compute, self.form is Form.to_real, by_columns
            )
            lengths = scalar_parameter("points"), scalar_parameter("inner")
            run(
                self.plan,
                FourierJob(
                    self.form, self.compute, source, result, twiddles, outer, columns, *lengths
                ),
                by_columns,
            )
        return trace.kernel("fft")


def run(plan: FourierPlan, job: FourierJob, by_columns: bool) -> None:
    if plan.unrolled:
        from lanewise.ops.fourier.gpu_registers import in_registers

        in_registers(job, plan)
    elif plan.capacity:
        from lanewise.ops.fourier.gpu import on_gpu

        on_gpu(job, plan)
    elif plan.algorithm is FourierAlgorithm.lanes:
        from lanewise.ops.fourier.lanes import in_lanes

        in_lanes(job, plan, by_columns)
    else:
        from lanewise.ops.fourier.matrix import as_matrices

        as_matrices(job, plan)
