"""The layers, each a description of one of the composites."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from lanewise.api.arguments import Axes, integer, plain_axes, resolve_axes, resolve_axis
from lanewise.api.fourier import transform_of
from lanewise.graph.nodes import Value
from lanewise.ir.dtypes import DType, as_dtype
from lanewise.layers import references
from lanewise.layers.layer import Layer
from lanewise.layers.tensors import TensorInfo
from lanewise.ops.composites.fourier import transform
from lanewise.ops.composites.ordering import order
from lanewise.ops.composites.shapes import pad
from lanewise.ops.composites.softmax import softmax
from lanewise.ops.fourier.operator import Transform
from lanewise.ops.numbers import real_number
from lanewise.ops.ordering.operator import Order
from lanewise.ops.primitives.sources import literal
from lanewise.ops.softmax.formula import Kind
from lanewise.ops.softmax.operator import Softmax as SoftmaxOperator
from lanewise.ops.softmax.padded import RESULT_STEP, source_step
from lanewise.ops.softmax.recipe import OUTPUT_QUANTIZATION
from lanewise.runtime.arrays import Host

_QUANTIZED = (DType.uint8, DType.int8, DType.int16)


class Softmax(Layer):
    """Of floats, or of quantized integers, whose result is quantized too unless `dst` is float32.

    With `pad_rows`, rows are padded so that every access is a whole vector.
    """

    kind = Kind.softmax

    def __init__(self, beta: float = 1.0, axis: Axes = -1, *, pad_rows: bool = False) -> None:
        self.beta, self.axis, self.pad_rows = beta, axis, pad_rows

    def operator(self, source: TensorInfo, results: Sequence[TensorInfo]) -> SoftmaxOperator:
        dtype, rank = as_dtype(source.dtype, "the dtype of src"), len(source.shape)
        if not dtype.is_float and dtype not in _QUANTIZED:
            raise TypeError(
                f"the dtype of src is {dtype}, but must be floating, uint8, int8 or int16"
            )
        if not dtype.is_float and source.quantization is None:
            raise ValueError(f"the quantization of src is None, but {dtype} must have one")
        if self.pad_rows and not rank:
            raise ValueError("the shape of src is (), but pad_rows needs a row")
        gives_floats = (
            results[0].dtype == "float32" or (self.kind, dtype) not in OUTPUT_QUANTIZATION
        )
        return SoftmaxOperator(
            self.kind,
            resolve_axes(plain_axes(self.axis), rank),
            real_number(self.beta, "beta"),
            None if dtype.is_float else source.quantization,
            DType.float32 if gives_floats and not dtype.is_float else dtype,
            step=source_step(source.width) if self.pad_rows else 0,
        )

    def build(self, x: Value, infos: Sequence[TensorInfo]) -> list[Value]:
        options = self.operator(infos[0], infos[1:])
        if not options.step or infos[0].width != 1:
            return [softmax(x, options=options)]
        # Rows of one element go through a temporary, which has no padding for whole vectors.
        result = softmax(x, options=options._replace(step=0))
        before = (0,) * x.ndim
        return [pad(result, before, (*before[1:], RESULT_STEP - 1), literal(0, result.dtype))]

    def results(self, source: TensorInfo, given: Sequence[TensorInfo]) -> list[TensorInfo]:
        (result,) = super().results(source, given)
        result.quantization = OUTPUT_QUANTIZATION.get((self.kind, as_dtype(result.dtype)))
        return [result]

    def paddings(self, source: TensorInfo) -> list[int]:
        steps = (source_step(source.width), RESULT_STEP) if self.pad_rows else (1, 1)
        return [-source.width % step for step in steps]

    def reference(self, x: Host, infos: Sequence[TensorInfo]) -> list[Host]:
        options = self.operator(infos[0], infos[1:])
        values = references.softmax(x, options.axes, options.beta, options.quantization, self.kind)
        return [references.quantized(values, infos[1]) if "int" in infos[1].dtype else values]


class LogSoftmax(Softmax):
    kind = Kind.log_softmax


def _one_axis(axis: Any, source: TensorInfo) -> int:
    return resolve_axis(integer(axis), len(source.shape))


class Sort(Layer):
    """With `indices`, it has a second result: the positions that the elements came from."""

    def __init__(self, axis: int = -1, *, descending: bool = False, indices: bool = False) -> None:
        self.axis, self.descending, self.indices = axis, descending, indices

    @property
    def outputs(self) -> tuple[str, ...]:  # type: ignore[override]
        return ("dst", "indices") if self.indices else ("dst",)

    def operator(self, source: TensorInfo, results: Sequence[TensorInfo]) -> Order:
        as_dtype(source.dtype, "the dtype of src")
        roles = ("sorted", "indices") if self.indices else ("sorted",)
        return Order(_one_axis(self.axis, source), bool(self.descending), outputs=roles)

    def build(self, x: Value, infos: Sequence[TensorInfo]) -> Sequence[Value]:
        return order(x, options=self.operator(infos[0], infos[1:]))

    def results(self, source: TensorInfo, given: Sequence[TensorInfo]) -> list[TensorInfo]:
        made = super().results(source, given)
        made[0].quantization = source.quantization
        return made

    def reference(self, x: Host, infos: Sequence[TensorInfo]) -> list[Host]:
        options = self.operator(infos[0], infos[1:])
        indices = references.stable_order(x, options.axis, options.descending)
        indices = indices.take(range(infos[1].shape[options.axis]), options.axis)
        return [np.take_along_axis(x, indices, options.axis), indices][: len(self.outputs)]


class TopK(Sort):
    """Its results are the values and their indices."""

    outputs = ("values", "indices")

    def __init__(self, k: int, axis: int = -1, *, largest: bool = True) -> None:
        self.k, self.axis, self.largest = k, axis, largest

    def operator(self, source: TensorInfo, results: Sequence[TensorInfo]) -> Order:
        as_dtype(source.dtype, "the dtype of src")
        axis, roles = _one_axis(self.axis, source), ("sorted", "indices")
        return Order(axis, bool(self.largest), outputs=roles, kept=integer(self.k, "k"))


class FFT(Layer):
    """`fft` or `ifft`, or if it is `real`, `rfft` or `irfft`."""

    def __init__(
        self,
        n: int | None = None,
        axis: int = -1,
        norm: str | None = None,
        *,
        inverse: bool = False,
        real: bool = False,
    ) -> None:
        self.n, self.axis, self.norm, self.inverse, self.real = n, axis, norm, inverse, real

    def operator(self, source: TensorInfo, results: Sequence[TensorInfo]) -> Transform:
        kind = "complex" if not self.real else "to_real" if self.inverse else "from_real"
        is_complex = source.dtype.startswith("complex")
        if (is_complex and kind == "from_real") or not (is_complex or "float" in source.dtype):
            wanted = "floating" + " or complex" * (kind != "from_real")
            raise TypeError(f"the dtype of src is {source.dtype}, but must be {wanted}")
        length, inverse = None if self.n is None else integer(self.n, "n"), bool(self.inverse)
        return transform_of(
            kind, inverse, inverse, len(source.shape), integer(self.axis), length, self.norm
        )

    def build(self, x: Value, infos: Sequence[TensorInfo]) -> Sequence[Value]:
        return transform(x, options=self.operator(infos[0], infos[1:]))

    def reference(self, x: Host, infos: Sequence[TensorInfo]) -> list[Host]:
        function = getattr(np.fft, f"{'i' * bool(self.inverse)}{'r' * bool(self.real)}fft")
        wide = x.astype(complex if x.dtype.kind == "c" else float)
        if not x.shape[self.axis]:  # It is all padding.
            return [np.zeros(infos[1].shape)]
        return [function(wide, self.n, self.axis, self.norm)]
