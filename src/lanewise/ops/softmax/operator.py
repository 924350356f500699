"""The softmax family as an operator: its dtypes, its result and its launch."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from lanewise.codegen.targets import Target
from lanewise.ir.dtypes import DType
from lanewise.ir.sizes import OpenSize
from lanewise.ops.geometry import Geometry, spans_in_place
from lanewise.ops.layout import along
from lanewise.ops.quantization import Quantization, check_quantized
from lanewise.ops.softmax.formula import Kind, Scaling, has_integer_keys, scaling_arguments
from lanewise.ops.softmax.padded import RESULT_STEP, SHARED_FROM
from lanewise.ops.softmax.plan import LONGEST_STRIP, UNSHARED_BYTES, Needs, choose
from lanewise.ops.softmax.recipe import OUTPUT_QUANTIZATION, SoftmaxRecipe
from lanewise.ops.spread import Spread
from lanewise.runtime.launch import Launch

_ANY_LENGTH = 1 << 30


class SoftmaxOperator(NamedTuple):
    kind: Kind
    axes: tuple[int, ...]  # Counted from 0.
    beta: float = 1.0
    quantization: Quantization | None = None
    dtype: DType | None = None
    any_beta: bool = False  # Use a kernel that serves every beta, though it is a little slower.
    step: int = 0  # If rows are padded: the source's to a multiple of this, and the result's too.

    @property
    def title(self) -> str:
        return self.kind

    @property
    def fuses_stores(self) -> bool:
        return self.kind is not Kind.logsumexp

    def results(self, source: Geometry, *others: Geometry) -> list[Geometry]:
        dtype, shape, order = self.result_dtype(source.dtype), source.shape, source.order
        if self.kind is Kind.logsumexp:  # Its kernels count on this order.
            shape = tuple(1 if axis in self.axes else size for axis, size in enumerate(shape))
        return [Geometry.dense(shape, dtype, order)]

    @property
    def rate(self) -> float:
        """What multiplies a difference of two stored elements."""
        beta = self.beta * (self.quantization.scale if self.quantization else 1)
        return math.copysign(min(abs(beta), DType.float64.highest), beta)

    def compute_dtype(self, source: DType, result: DType) -> DType:
        single = source.fits_float32 and result is not DType.float64 and abs(self.rate) <= 2.0**127
        return DType.float32 if single else DType.float64

    def variants(self, arrays: Sequence[Geometry], target: Target) -> list[Launch]:
        """An open length gets a plan for short problems and one for long. Each takes any length."""
        length = math.prod(arrays[0].shape[axis] for axis in self.axes)
        if not isinstance(length, OpenSize):
            return [self.launch(arrays, target)]
        by_columns = len(along(self.axes, arrays[0]).axes) == 3
        limit = LONGEST_STRIP if by_columns and not target.group else UNSHARED_BYTES // 8
        return [
            self.launch(arrays, target, limit)._replace(condition=limit + 1 - length),
            self.launch(arrays, target, _ANY_LENGTH)._replace(condition=length - limit),
        ]

    def launch(
        self, arrays: Sequence[Geometry], target: Target, longest: int | None = None
    ) -> Launch:
        """If the length is open, the plan is for any up to `longest`."""
        (source, result), beta, spans = arrays, self.rate, spans_in_place(*arrays)
        width = source.shape[-1] if self.step else 0
        if self.step:
            shape = (*source.shape[:-1], width + -width % RESULT_STEP)
            source, result = (each.restrided(shape, lambda own: [*own[:-1], 1]) for each in arrays)
        compute, scaling = (
            self.compute_dtype(source.dtype, result.dtype),
            Scaling.of(beta, self.kind),
        )
        single = compute is DType.float32 and not self.step
        bytewise = (
            source.dtype.bits == result.dtype.bits == 8 and single and 2.0**-100 <= beta <= 2.0**100
        )
        if bytewise and scaling is Scaling.general:
            scaling = Scaling.positive  # Such small gaps cannot overflow.
        bytewise = bytewise and longest is None  # A table takes only some lengths.
        if self.any_beta:
            scaling, bytewise = Scaling.general, False

        layout = (
            along(self.axes, source)
            if self.kind is Kind.logsumexp
            else along(self.axes, source, result)
        )
        needs = Needs(
            compute,
            self.kind is Kind.softmax,
            result.dtype is compute and not (result.arithmetic or self.step),
            bytewise,
            has_integer_keys(source.dtype),
            not self.step,
        )
        sizes = layout.estimates
        sizes[1] = longest or sizes[1]
        if len(sizes) == 3 and isinstance(layout.sizes[2], OpenSize):
            needs = needs._replace(joins_rows=False)  # Only a few columns can be folded.
        plan = (
            Spread.of(sizes, source.dtype, compute, target.group)
            if target.group
            else choose(layout, sizes, needs, target)
        )
        if self.step and isinstance(plan, Spread) and not plan.by_columns:
            plan = plan.resized(layout.sizes[1], self.step, width >= SHARED_FROM, compute)
        return Launch(
            SoftmaxRecipe(
                self.kind,
                scaling,
                source.dtype,
                compute,
                result.dtype,
                layout.structure,
                plan,
                self.step,
            ),
            {
                **layout.arguments,
                **scaling_arguments(beta, scaling, source.dtype, compute),
                "width": width,
            },
            spans,
            source.size * compute.bytes,
        )

    def result_dtype(self, source: DType) -> DType:
        if self.quantization is None:
            if self.dtype is not None and not self.dtype.is_float:
                raise TypeError(f"dtype is {self.dtype}, but must be floating without quantization")
            return self.dtype or (source if source.is_float else DType.float64)
        check_quantized(source, "with quantization, the dtype of x")
        dtype = self.dtype or source
        if not dtype.is_float and (self.kind, dtype) not in OUTPUT_QUANTIZATION:
            choices = ", ".join(each for kind, each in OUTPUT_QUANTIZATION if kind is self.kind)
            raise TypeError(
                f"{self.kind} cannot give {dtype}: set dtype to a floating type, or to {choices}"
            )
        return dtype
