"""Puts a softmax kernel together from a plan, a formula, and load and store functions."""

from __future__ import annotations

from typing import NamedTuple

from lanewise import kernel as k
from lanewise.codegen.targets import Target
from lanewise.ir.dtypes import DType
from lanewise.ir.statements import Function
from lanewise.kernel.elementary import rounder
from lanewise.kernel.trace import buffer_parameter, tracing
from lanewise.kernel.views import Indices, Strided
from lanewise.ops.layout import Structure
from lanewise.ops.quantization import Quantization
from lanewise.ops.softmax.formula import Kind, Scaling, SoftmaxFormula
from lanewise.ops.softmax.job import SoftmaxJob
from lanewise.ops.softmax.padded import whole_vectors
from lanewise.ops.softmax.plan import SoftmaxAlgorithm, SoftmaxPlan
from lanewise.ops.spread import Spread

# As in LiteRT.
OUTPUT_QUANTIZATION = {
    (Kind.softmax, DType.uint8): Quantization(1 / 256, 0),
    (Kind.softmax, DType.int8): Quantization(1 / 256, -128),
    (Kind.softmax, DType.int16): Quantization(1 / 32768, 0),
    (Kind.log_softmax, DType.uint8): Quantization(16 / 256, 255),
    (Kind.log_softmax, DType.int8): Quantization(16 / 256, 127),
}


class SoftmaxRecipe(NamedTuple):
    kind: Kind
    scaling: Scaling
    source: DType
    compute: DType
    result: DType
    structure: Structure
    plan: SoftmaxPlan | Spread
    padding: int = 0

    def trace(self, target: Target) -> Function:
        with tracing(target.vector_bytes, target.group) as trace:
            formula = SoftmaxFormula(
                self.kind, self.scaling, self.source, self.compute, self.result.bits
            )
            if formula.keeps_elements:
                sizes, views = self.structure.declare(x=self.source, out=self.result)
            else:
                sizes, views = self.structure.declare(x=self.source)
                out = k.Array(buffer_parameter("out", self.result))
            outer, length = sizes[:2]
            by_columns = len(sizes) == 3
            columns = sizes[2] if by_columns else k.constant(1)
            streams = isinstance(self.plan, SoftmaxPlan) and self.plan.streams

            def load(indices: Indices, chunk: k.Chunk) -> k.Expr:
                if streams:
                    views[0].prefetch(indices, chunk)
                return formula.key(views[0].load(indices, chunk))

            def store(indices: Indices, chunk: k.Chunk, value: k.Expr) -> None:
                if formula.keeps_elements:
                    if streams:
                        views[1].prefetch(indices, chunk, write=True)
                    views[1].store(indices, chunk, self.narrow(value))
                else:
                    out[chunk] = self.narrow(value)

            accesses: tuple[k.Load, k.Store] = load, store
            if self.padding:
                accesses = whole_vectors(load, store, self.padding, by_columns)
            job = SoftmaxJob(formula, *accesses, outer, length, columns)
            if isinstance(self.plan, Spread):
                from lanewise.ops.softmax.gpu import on_gpu

                on_gpu(job, self.plan)
            elif self.plan.algorithm is SoftmaxAlgorithm.table:
                from lanewise.ops.softmax.table import by_table

                raw_job = job._replace(load=views[0].load, store=views[1].store)
                by_table(raw_job, self.narrow)
            else:
                is_exact = self.result is self.compute and isinstance(views[-1], Strided)
                reload = views[-1].load if is_exact and not self.padding else None
                run(self.plan, job._replace(reload=reload), target)
        return trace.kernel(self.kind)

    def narrow(self, value: k.Expr) -> k.Expr:
        """Convert a floating result to the result's dtype, quantizing it if that is an integer."""
        if self.result.is_float:
            return value.astype(self.result)
        quantization = OUTPUT_QUANTIZATION[self.kind, self.result]
        if self.kind is Kind.log_softmax:
            value = k.maximum(value, -256 * quantization.scale)
        # Adding the magic number leaves the rounded integer in the low bits of the float.
        magic, integer = k.constant(rounder(value.dtype), value.dtype), value.dtype.signed
        rounded = k.multiply_add(value, 1 / quantization.scale, magic).view(integer)
        steps = rounded - (magic.view(integer) - quantization.zero_point)
        # Clamped as integers, it narrows with the saturating instructions.
        clamped = k.minimum(k.maximum(steps, self.result.lowest), self.result.highest)
        return clamped.astype(self.result)


def run(plan: SoftmaxPlan, job: SoftmaxJob, target: Target) -> None:
    """Trace a plan that computes in floating point, whatever the job loads and stores."""
    from lanewise.ops.softmax import long_rows, panels, short_rows, strips

    match plan.algorithm:
        case SoftmaxAlgorithm.transposed:
            block = target.shuffle_bytes // job.formula.dtype.bytes
            short_rows.transposed(job, plan.length, block, plan.vectors)
        case SoftmaxAlgorithm.registers:
            short_rows.in_registers(job, plan.vectors, plan.rows)
        case SoftmaxAlgorithm.pipelined:
            long_rows.pipelined(job, plan.vectors)
        case SoftmaxAlgorithm.blocks:
            long_rows.in_blocks(job, plan.vectors, plan.keeps_exponentials)
        case SoftmaxAlgorithm.strips:
            strips.in_strips(job, plan.vectors)
        case SoftmaxAlgorithm.panels:
            panels.in_panels(job, plan.vectors, plan.keeps_exponentials, plan.folds)
