"""The layers that are one tuned operator on one source: softmax, sorting and the FFT."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from lanewise.api.arguments import (
    Axes,
    checked_quantization,
    integer,
    plain_axes,
    resolve_axes,
    resolve_axis,
)
from lanewise.api.fourier import transform_of
from lanewise.graph.nodes import Value
from lanewise.ir.dtypes import DType, as_dtype
from lanewise.layers.description import Infos
from lanewise.layers.infos import TensorInfo
from lanewise.layers.layer import Layer
from lanewise.layers.reals import missing_quantization
from lanewise.layers.references import quantized, reference_softmax, stable_order
from lanewise.ops.composites.fourier import transform
from lanewise.ops.composites.ordering import order
from lanewise.ops.composites.shapes import pad
from lanewise.ops.composites.softmax import softmax
from lanewise.ops.fourier.operator import Transform
from lanewise.ops.launch import Operator
from lanewise.ops.numbers import real_number
from lanewise.ops.ordering.operator import Order
from lanewise.ops.primitives.sources import literal
from lanewise.ops.softmax.formula import Kind
from lanewise.ops.softmax.operator import SoftmaxOperator as SoftmaxOperator
from lanewise.ops.softmax.padded import RESULT_PADDING, source_padding
from lanewise.ops.softmax.recipe import OUTPUT_QUANTIZATION
from lanewise.runtime.arrays import Host

_QUANTIZED = (DType.uint8, DType.int8, DType.int16)


class OperatorLayer(Layer):
    """The operator knows the shapes of the results."""

    @abstractmethod
    def operator(self, source: TensorInfo, results: Infos) -> Operator:
        """Raises for a source or an option that will not do. The results may still be empty."""

    @abstractmethod
    def build(self, x: Value, infos: Infos) -> Sequence[Value]:
        """The results as values in the graph that is being built."""

    @abstractmethod
    def reference(self, x: Host, infos: Infos) -> list[Host]:
        """The results in plain NumPy, in float64."""

    def results(self, source: TensorInfo, given: Infos) -> list[TensorInfo]:
        geometries = self.operator(source, given).results(source.geometry)
        return [TensorInfo(geometry.shape, geometry.numpy) for geometry in geometries]

    @property
    def runs_in_place(self) -> bool:
        return len(self.outputs) == 1

    def result_infos(self, sources: Infos, given: Infos) -> list[TensorInfo]:
        (source,) = sources
        if source.quantization is not None:
            checked_quantization(source.quantization, allows_channels=False)
        return self.results(source, given)

    def result_values(self, sources: Sequence[Value], infos: Infos) -> Sequence[Value]:
        return self.build(sources[0], infos)

    def result_arrays(self, sources: Sequence[Host], infos: Infos) -> Sequence[Host]:
        return self.reference(sources[0], infos)

    def compute_dtypes(self, infos: Infos) -> list[DType]:
        operator = self.operator(infos[0], infos[1:])
        if not hasattr(operator, "compute_dtype"):
            return []
        return [operator.compute_dtype(*(info.geometry.dtype for info in infos))]


class Softmax(OperatorLayer):
    """Of floats, or of quantized integers, whose result is quantized too unless `dst` is float32.

    With `pad_rows`, rows are padded so that every access is a whole vector.
    """

    kind = Kind.softmax

    def __init__(self, beta: float = 1.0, axis: Axes = -1, *, pad_rows: bool = False) -> None:
        self.beta, self.axis, self.pad_rows = beta, axis, pad_rows

    def operator(self, source: TensorInfo, results: Infos) -> SoftmaxOperator:
        dtype = as_dtype(source.dtype, "the dtype of src")
        rank = len(source.shape)
        if not dtype.is_float and dtype not in _QUANTIZED:
            raise TypeError(
                f"the dtype of src is {dtype}, but must be floating, uint8, int8 or int16"
            )
        if not dtype.is_float and source.quantization is None:
            raise missing_quantization("src", source)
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
            padding=source_padding(source.width) if self.pad_rows else 0,
        )

    def build(self, x: Value, infos: Infos) -> list[Value]:
        options = self.operator(infos[0], infos[1:])
        if not options.padding or infos[0].width != 1:
            return [softmax(x, options=options)]
        # Rows of one element go through a temporary, which has no padding for whole vectors.
        result = softmax(x, options=options._replace(padding=0))
        before = (0,) * x.ndim
        after = (*before[1:], RESULT_PADDING - 1)
        return [pad(result, before, after, literal(0, result.dtype))]

    def results(self, source: TensorInfo, given: Infos) -> list[TensorInfo]:
        (result,) = super().results(source, given)
        result.quantization = OUTPUT_QUANTIZATION.get((self.kind, as_dtype(result.dtype)))
        return [result]

    def read_step(self, sources: Infos) -> int:
        return source_padding(sources[0].width) if self.pad_rows else 1

    def paddings(self, sources: Infos) -> list[int]:
        width = sources[0].width
        result_step = RESULT_PADDING if self.pad_rows else 1
        return [-width % self.read_step(sources), -width % result_step]

    def reference(self, x: Host, infos: Infos) -> list[Host]:
        options = self.operator(infos[0], infos[1:])
        values = reference_softmax(x, options.axes, options.beta, options.quantization, self.kind)
        return [quantized(values, infos[1]) if infos[1].is_quantized else values]


class LogSoftmax(Softmax):
    kind = Kind.log_softmax


def _one_axis(axis: Any, source: TensorInfo) -> int:
    return resolve_axis(integer(axis), len(source.shape))


class Sort(OperatorLayer):
    """With `indices`, it has a second result: the positions that the elements came from."""

    def __init__(self, axis: int = -1, *, descending: bool = False, indices: bool = False) -> None:
        self.axis, self.descending, self.indices = axis, descending, indices

    @property
    def outputs(self) -> tuple[str, ...]:
        return ("dst", "indices") if self.indices else ("dst",)

    def operator(self, source: TensorInfo, results: Infos) -> Order:
        as_dtype(source.dtype, "the dtype of src")
        roles = ("sorted", "indices") if self.indices else ("sorted",)
        return Order(_one_axis(self.axis, source), bool(self.descending), outputs=roles)

    def build(self, x: Value, infos: Infos) -> Sequence[Value]:
        return order(x, options=self.operator(infos[0], infos[1:]))

    def results(self, source: TensorInfo, given: Infos) -> list[TensorInfo]:
        values, *indices = super().results(source, given)
        values.quantization = source.quantization
        return [values, *indices]

    def reference(self, x: Host, infos: Infos) -> list[Host]:
        options = self.operator(infos[0], infos[1:])
        indices = stable_order(x, options.axis, options.descending)
        indices = indices.take(range(infos[1].shape[options.axis]), options.axis)
        values = np.take_along_axis(x, indices, options.axis)
        return [values, indices] if "indices" in self.outputs else [values]


class TopK(Sort):
    """Its results are the values and their indices."""

    def __init__(self, k: int, axis: int = -1, *, largest: bool = True) -> None:
        self.k, self.axis, self.largest = k, axis, largest

    @property
    def outputs(self) -> tuple[str, ...]:
        return ("values", "indices")

    def operator(self, source: TensorInfo, results: Infos) -> Order:
        as_dtype(source.dtype, "the dtype of src")
        axis = _one_axis(self.axis, source)
        roles = ("sorted", "indices")
        return Order(axis, bool(self.largest), outputs=roles, kept=integer(self.k, "k"))


class FFT(OperatorLayer):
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

    def operator(self, source: TensorInfo, results: Infos) -> Transform:
        kind = "complex"
        if self.real:
            kind = "to_real" if self.inverse else "from_real"
        takes_complex = kind != "from_real"
        if not ("float" in source.dtype or (takes_complex and "complex" in source.dtype)):
            wanted = "floating or complex" if takes_complex else "floating"
            raise TypeError(f"the dtype of src is {source.dtype}, but must be {wanted}")
        length = None if self.n is None else integer(self.n, "n")
        inverse, rank = bool(self.inverse), len(source.shape)
        return transform_of(kind, inverse, inverse, rank, integer(self.axis), length, self.norm)

    def build(self, x: Value, infos: Infos) -> Sequence[Value]:
        return transform(x, options=self.operator(infos[0], infos[1:]))

    def reference(self, x: Host, infos: Infos) -> list[Host]:
        name = "rfft" if self.real else "fft"
        function = getattr(np.fft, f"i{name}" if self.inverse else name)
        wide = x.astype(complex if x.dtype.kind == "c" else float)
        if not x.shape[self.axis]:  # It is all padding.
            return [np.zeros(infos[1].shape)]
        return [function(wide, self.n, self.axis, self.norm)]
