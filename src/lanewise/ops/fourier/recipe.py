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
    has_factors: bool = False  # It is scaled or conjugated as it passes.

    def names(self, name: str) -> dict[str, DType]:
        names = [name, f"{name}_im"] if self.arrays == 2 else [name]
        return dict.fromkeys(names, self.dtype)

    def declare(
        self, name: str, views: Sequence[View], compute: DType, in_pairs: bool, by_columns: bool
    ) -> TransformSide:
        """Add this side's parameters. Reals may be taken `in_pairs`, as complex numbers."""
        size = scalar_parameter(f"{name}_size") if self.is_short else None

        def limited(indices: Indices, chunk: k.Chunk) -> k.Chunk:
            if size is None:
                return chunk
            active = chunk.lanes if chunk.active is None else chunk.active
            if by_columns:
                return chunk._replace(active=k.where(indices[1] < size, active, 0))
            floats = size * (2 if self.is_complex else 1)
            return chunk._replace(active=k.minimum(active, floats - chunk.start))

        def access(view: View) -> Callable[..., k.Expr | None]:
            def load(indices: Indices, chunk: k.Chunk) -> k.Expr:
                return view.load(indices, limited(indices, chunk)).astype(compute)

            def store(indices: Indices, chunk: k.Chunk, value: k.Expr) -> None:
                view.store(indices, limited(indices, chunk), value.astype(self.dtype))

            return load if name == "source" else store

        def prefetch(indices: Indices, position: k.Expr) -> None:
            for view in views:
                view.touch(indices, position, write=name == "result")

        views = [view.in_pairs() if self.is_complex else view for view in views]
        planes = list(map(access, views))
        is_cheap = not self.is_short and all(
            isinstance(view, Strided) and view.contiguous for view in views
        )
        return TransformSide(
            planes,
            paired=self.is_complex or in_pairs,
            points=scalar_parameter(f"{name}_count"),
            factors=self.factors(name, compute),
            is_cheap=is_cheap,
            prefetch=prefetch,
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
            by_columns, inputs = len(sizes) == 3, self.source.arrays
            source = self.source.declare(
                "source", views[:inputs], self.compute, self.form is Form.from_real, by_columns
            )
            result = self.result.declare(
                "result", views[inputs:], self.compute, self.form is Form.to_real, by_columns
            )
            job = FourierJob(
                self.form,
                self.compute,
                source,
                result,
                twiddles,
                outer=sizes[0],
                columns=sizes[2] if by_columns else k.constant(1),
                points=scalar_parameter("points"),
                inner=scalar_parameter("inner"),
            )
            run(self.plan, job, by_columns)
        return trace.kernel("fft")


def run(plan: FourierPlan, job: FourierJob, by_columns: bool) -> None:
    """Trace a plan. Each kernel is imported only when it is needed, to save start-up time."""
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
