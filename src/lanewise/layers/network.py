"""What the layers of a neural network share: each is one function of reals.

A quantized layer is that function between `dequantize_linear` and `quantize_linear`, which
`transforms.quantized` turns into integer arithmetic. So a layer is written once, for floats.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence

from lanewise.graph.evaluator import evaluate_graph
from lanewise.graph.nodes import Value, building
from lanewise.graph.types import BOOL, FLOAT64, Element, is_floating, working_dtype
from lanewise.layers.description import Infos, tensor_type
from lanewise.layers.infos import TensorInfo
from lanewise.layers.layer import Layer
from lanewise.layers.reals import (
    StoredOperand,
    check_holds_reals,
    float_dtype,
    holds_floats,
    stored,
)
from lanewise.ops.quantization import Quantization
from lanewise.runtime.arrays import Host


class NetworkLayer(Layer):
    """It has one result, whose shape is found by building the function."""

    @abstractmethod
    def compute(self, sources: Sequence[StoredOperand], dtype: Element) -> Value:
        """The result before it is stored, with reals in `dtype`. Raises for what will not do."""

    def default_quantization(self, source: TensorInfo) -> Quantization | None:
        """That of a result that has none. With None, the caller must choose one."""
        return None

    def result_infos(self, sources: Infos, given: Infos) -> list[TensorInfo]:
        with building() as graph:
            values = [graph.input(tensor_type(info)) for info in sources]
            result = self._computed(values, sources, _working_dtype(sources))
        shape = tuple(int(size) for size in result.shape)
        if not is_floating(result.dtype):
            if given[0].is_quantized and result.dtype != BOOL:
                raise ValueError("dst has a quantization, but the sources are plain integers")
            return [TensorInfo(shape, result.dtype)]
        return [self._real_result(shape, sources[0], given[0])]

    def _real_result(
        self, shape: tuple[int, ...], source: TensorInfo, given: TensorInfo
    ) -> TensorInfo:
        """It is stored as the first source is, unless `given` asks to quantize or dequantize."""
        dtype = source.dtype if given.is_empty else given.dtype
        result = TensorInfo(shape, dtype)
        if holds_floats(result):
            return TensorInfo(shape, float_dtype(source))
        quantization = given.quantization
        if quantization is None and dtype == source.dtype:
            quantization = self.default_quantization(source) if given.is_empty else None
        result = TensorInfo(shape, dtype, quantization)
        check_holds_reals("dst", result)
        return result

    def result_values(self, sources: Sequence[Value], infos: Infos) -> Sequence[Value]:
        source_infos, result_info = infos[:-1], infos[-1]
        result = self._computed(sources, source_infos, _working_dtype(source_infos))
        return [stored(result, result_info)]

    def result_arrays(self, sources: Sequence[Host], infos: Infos) -> Sequence[Host]:
        """The composites' definitions, evaluated in float64 with no pass and no kernel."""
        source_infos, result_info = infos[:-1], infos[-1]
        with building() as graph:
            values = [graph.input(tensor_type(info)) for info in source_infos]
            graph.outputs = [stored(self._computed(values, source_infos, FLOAT64), result_info)]
        return evaluate_graph(graph, sources)

    def _computed(self, values: Sequence[Value], sources: Infos, dtype: Element) -> Value:
        return self.compute(list(map(StoredOperand, self.inputs, values, sources)), dtype)


def _working_dtype(sources: Infos) -> Element:
    """The 16-bit floats and the quantized integers are computed in float32."""
    return working_dtype(float_dtype(sources[0]))
