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
from lanewise.ops.softmax.padded import RESULT_PADDING, SHARED_FROM
from lanewise.ops.softmax.plan import LONGEST_STRIP, UNSHARED_BYTES, Needs, SoftmaxPlan, choose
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
    # If set, the source's rows are padded to a multiple of this, and the result's to a multiple of
    # `RESULT_PADDING`.
    padding: int = 0

    @property
    def title(self) -> str:
        return self.kind

    @property
    def fuses_stores(self) -> bool:
        return self.kind is not Kind.logsumexp

    def results(self, source: Geometry, *others: Geometry) -> list[Geometry]:
        dtype, shape, order = self.result_dtype(source.dtype), source.shape, source.order
        if self.kind is Kind.logsumexp:  # Its kernels need the result in the source's axis order.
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
        source, result = arrays
        beta, spans = self.rate, spans_in_place(*arrays)
        width = 0  # Of a row, before it is padded.
        if self.padding:
            width = source.shape[-1]
            source, result = _with_padded_rows(source), _with_padded_rows(result)
        compute = self.compute_dtype(source.dtype, result.dtype)
        scaling = Scaling.of(beta, self.kind)
        bytewise = (
            source.dtype.bits == result.dtype.bits == 8
            and compute is DType.float32
            and not self.padding
            and 2.0**-100 <= beta <= 2.0**100
        )
        if bytewise and scaling is Scaling.general:
            scaling = Scaling.positive  # Differences of bytes cannot overflow.
        bytewise = bytewise and longest is None  # The table kernel takes only some lengths.
        if self.any_beta:
            scaling, bytewise = Scaling.general, False

        if self.kind is Kind.logsumexp:
            layout = along(self.axes, source)
        else:
            layout = along(self.axes, source, result)
        sizes = layout.estimates
        sizes[1] = longest or sizes[1]
        plan: SoftmaxPlan | Spread
        if target.group:
            plan = Spread.of(sizes, source.dtype, compute, target.group)
            if self.padding and not plan.by_columns:
                plan = plan.resized(layout.sizes[1], self.padding, width >= SHARED_FROM, compute)
        else:
            # Only a few columns can be folded, so their number must be known.
            has_open_columns = len(sizes) == 3 and isinstance(layout.sizes[2], OpenSize)
            needs = Needs(
                compute=compute,
                uses_exponentials=self.kind is Kind.softmax,
                exact_output=result.dtype is compute and not (result.arithmetic or self.padding),
                bytewise=bytewise,
                integer_keys=has_integer_keys(source.dtype),
                joins_rows=not (self.padding or has_open_columns),
            )
            plan = choose(layout, sizes, needs, target)

        recipe = SoftmaxRecipe(
            kind=self.kind,
            scaling=scaling,
            source=source.dtype,
            compute=compute,
            result=result.dtype,
            structure=layout.structure,
            plan=plan,
            padding=self.padding,
        )
        scalars = {
            **layout.arguments,
            **scaling_arguments(beta, scaling, source.dtype, compute),
            "width": width,
        }
        return Launch(recipe, scalars, spans, source.size * compute.bytes)

    def result_dtype(self, source: DType) -> DType:
        if self.quantization is None:
            if self.dtype is not None and not self.dtype.is_float:
                raise TypeError(
                    f"dtype is {self.dtype}, but must be floating without quantization: "
                    f"give {self.kind} a floating dtype, or the quantization of x"
                )
            return self.dtype or (source if source.is_float else DType.float64)
        check_quantized(source, "with quantization, the dtype of x")
        dtype = self.dtype or source
        if not dtype.is_float and (self.kind, dtype) not in OUTPUT_QUANTIZATION:
            choices = ", ".join(choice for kind, choice in OUTPUT_QUANTIZATION if kind is self.kind)
            raise TypeError(
                f"{self.kind} cannot give {dtype}: set dtype to a floating type, or to {choices}"
            )
        return dtype


def _with_padded_rows(array: Geometry) -> Geometry:
    """The array with each row extended to a multiple of `RESULT_PADDING` elements."""
    *outer, width = array.shape
    shape = (*outer, width + -width % RESULT_PADDING)
    return array.restrided(shape, lambda strides: [*strides[:-1], 1])
