"""The layers that multiply by weights: convolutions, and the fully connected layer."""

from __future__ import annotations

import copy
import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

from lanewise.graph.nodes import Value
from lanewise.graph.types import Element
from lanewise.layers.activation import Fused, activated
from lanewise.layers.network import NetworkLayer
from lanewise.layers.options import count, frozen_copy
from lanewise.layers.reals import StoredOperand, holds_floats, scales_of
from lanewise.layers.windows import AxisLetters, Padding, PerAxis, windows_of
from lanewise.ops.composites.convolution import convolve
from lanewise.ops.composites.linear_algebra import matmul
from lanewise.ops.composites.quantized import dequantize_bias
from lanewise.ops.composites.shapes import move_axis, swap_last_axes, unsqueeze
from lanewise.ops.primitives.movement import reshape
from lanewise.ops.quantization import Quantization


class _WeightedLayer(NetworkLayer):
    """The weights and the bias are each a constant, or else one of the sources."""

    def __init__(
        self, weights: Any, bias: Any, weights_quantization: Quantization | None, activation: Fused
    ) -> None:
        self.weights = frozen_copy(weights)
        self.bias = bias if isinstance(bias, bool) else frozen_copy(bias)
        self.weights_quantization = weights_quantization
        self.activation = copy.copy(activation)

    @property
    def inputs(self) -> tuple[str, ...]:
        names = ["src"]
        if self.weights is None:
            names.append("weights")
        if self.bias is True:
            names.append("bias")
        return tuple(names)

    @abstractmethod
    def _product(self, source: StoredOperand, weights: StoredOperand, dtype: Element) -> Value:
        """The sums of products, with an element for each filter along the last axis."""

    @abstractmethod
    def _filter_axis(self, weights: StoredOperand) -> int:
        """The axis of the stored weights that has an element for each filter."""

    def _arranged(self, result: Value, source: StoredOperand) -> Value:
        """The result with its axes as `dst` has them."""
        return result

    def compute(self, sources: Sequence[StoredOperand], dtype: Element) -> Value:
        source = sources[0]
        weights = self._weights(sources)
        bias = self._bias(sources)
        if 0 in weights.info.shape:
            raise ValueError(f"the shape of weights is {weights.info.shape}, but must not be empty")
        total = self._product(source, weights, dtype)
        self._check_channels(weights)
        if bias is not None:
            if bias.info.shape != total.shape[-1:]:
                raise ValueError(
                    f"the shape of bias is {bias.info.shape}, but must be {total.shape[-1:]}"
                )
            total = total + _real_bias(bias, source, weights, dtype)
        return self._arranged(activated(total, self.activation), source)

    def _weights(self, sources: Sequence[StoredOperand]) -> StoredOperand:
        if self.weights is not None:
            return StoredOperand.of_constant("weights", self.weights, self.weights_quantization)
        if self.weights_quantization is not None:
            raise ValueError(
                "weights_quantization is for constant weights: a source's is in its TensorInfo"
            )
        return sources[1]

    def _bias(self, sources: Sequence[StoredOperand]) -> StoredOperand | None:
        if isinstance(self.bias, bool):
            return sources[-1] if self.bias else None
        return None if self.bias is None else StoredOperand.of_constant("bias", self.bias)

    def _check_channels(self, weights: StoredOperand) -> None:
        """A scale that varied within a filter could not be taken out of its sum."""
        quantization = weights.info.quantization
        if not weights.info.is_quantized or quantization is None or quantization.axis is None:
            return
        filter_axis = self._filter_axis(weights)
        if quantization.axis % weights.value.ndim != filter_axis:
            raise ValueError(
                f"the quantization of weights is along axis {quantization.axis}, "
                f"but must be along the filters, axis {filter_axis}"
            )


def _real_bias(
    bias: StoredOperand, source: StoredOperand, weights: StoredOperand, dtype: Element
) -> Value:
    if holds_floats(bias.info):
        return bias.real(dtype)
    if not (source.info.is_quantized and weights.info.is_quantized):
        raise TypeError(
            f"the dtype of bias is {bias.info.dtype}, but must be floating "
            "unless both src and weights are quantized"
        )
    if bias.info.dtype not in ("int32", "int64"):
        raise TypeError(
            f"the dtype of bias is {bias.info.dtype}, but must be floating, int32 or int64"
        )
    source_scale = scales_of(source.info, dtype)
    if source_scale.ndim:
        raise ValueError("the quantization of src is for each channel, so bias must be floating")
    return dequantize_bias(bias.value, source_scale, scales_of(weights.info, dtype))


class _WindowedLayer(_WeightedLayer):
    """The two convolutions differ only in how their weights are stored."""

    stride: PerAxis
    padding: Padding
    dilation: PerAxis
    layout: str

    @abstractmethod
    def _filters(self, weights: Value, layout: AxisLetters, channels: int) -> Value:
        """The weights as (filters, a group's channels, *taps). Raises unless they fit."""

    def _product(self, source: StoredOperand, weights: StoredOperand, dtype: Element) -> Value:
        layout = AxisLetters.of(self.layout, source)
        channels = source.info.shape[layout.channel_axis]
        filters = self._filters(weights.real(dtype), layout, channels)
        taps = [int(size) for size in filters.shape[2:]]
        lengths = layout.lengths(source.value)
        windows = windows_of(lengths, taps, self.stride, self.dilation, self.padding)
        return convolve(
            layout.to_channels_at(source.real(dtype), -1),
            filters,
            axes=tuple(window.sliding() for window in windows),
            groups=channels // int(filters.shape[1]),
        )

    def _arranged(self, result: Value, source: StoredOperand) -> Value:
        return AxisLetters(self.layout).from_channels_at(result, -1)


class Convolution(_WindowedLayer):
    """The weights are in the source's layout, with filters for N and a group's channels for C.

    Arrays are constants, which are packed once. Without `weights` they are the second source, and
    with `bias=True` the bias is the last.
    """

    def __init__(
        self,
        weights: Any = None,
        bias: Any = None,
        *,
        stride: PerAxis = 1,
        padding: Padding = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        layout: str = "NHWC",
        activation: Fused = None,
        weights_quantization: Quantization | None = None,
    ) -> None:
        super().__init__(weights, bias, weights_quantization, activation)
        self.stride = stride
        self.padding = padding
        self.dilation = dilation
        self.groups = groups
        self.layout = layout

    def _filter_axis(self, weights: StoredOperand) -> int:
        return 0

    def _filters(self, weights: Value, layout: AxisLetters, channels: int) -> Value:
        groups = count(self.groups, "groups")
        if channels % groups:
            raise ValueError(f"groups is {groups}, but must divide the {channels} channels of src")
        depth = channels // groups
        if weights.ndim != len(layout.letters) or weights.shape[layout.channel_axis] != depth:
            wanted = _shape_text(layout, batch="filters", channels=depth)
            raise ValueError(
                f"the shape of weights is {weights.shape}, but must be {wanted} "
                f"for {channels} channels in the layout {layout.letters}"
            )
        if weights.shape[0] % groups:
            raise ValueError(f"groups is {groups}, but must divide the {weights.shape[0]} filters")
        return layout.to_channels_at(weights, 1)


class DepthwiseConvolution(_WindowedLayer):
    """Each channel has `depth_multiplier` filters, whose results lie next to each other.

    The weights are (1, H, W, filters) with channels last, and (filters, 1, H, W) with channels
    first. The axis of size 1 may be left out. The other options are those of `Convolution`.
    """

    def __init__(
        self,
        weights: Any = None,
        bias: Any = None,
        *,
        stride: PerAxis = 1,
        padding: Padding = 0,
        dilation: PerAxis = 1,
        depth_multiplier: int = 1,
        layout: str = "NHWC",
        activation: Fused = None,
        weights_quantization: Quantization | None = None,
    ) -> None:
        super().__init__(weights, bias, weights_quantization, activation)
        self.stride = stride
        self.padding = padding
        self.dilation = dilation
        self.depth_multiplier = depth_multiplier
        self.layout = layout

    def _filter_axis(self, weights: StoredOperand) -> int:
        return 0 if AxisLetters(self.layout).channel_axis == 1 else weights.value.ndim - 1

    def _filters(self, weights: Value, layout: AxisLetters, channels: int) -> Value:
        multiplier = count(self.depth_multiplier, "depth_multiplier")
        total = channels * multiplier
        rank = len(layout.letters)
        has_channels_first = layout.channel_axis == 1
        filters = weights
        if weights.ndim == rank - 1:
            filters = unsqueeze(weights, 1 if has_channels_first else 0)
        if filters.ndim == rank and not has_channels_first:
            filters = move_axis(filters, -1, 0)
        if filters.ndim == rank and filters.shape[:2] == (total, 1):
            return filters
        if has_channels_first:
            wanted = _shape_text(layout, batch=total, channels=1)
        else:
            wanted = _shape_text(layout, batch=1, channels=total)
        raise ValueError(
            f"the shape of weights is {weights.shape}, but must be {wanted} "
            f"for {channels} channels and a depth_multiplier of {multiplier}"
        )


def _shape_text(layout: AxisLetters, batch: object, channels: object) -> str:
    sizes = {"N": str(batch), "C": str(channels)}
    return f"({', '.join(sizes.get(letter, letter) for letter in layout.letters)})"


class FullyConnected(_WeightedLayer):
    """The weights are (units, depth), or (depth, units) if they are `transposed`.

    The source's last axes make rows of `depth` elements. The result is (rows, units), or with
    `keep_dims` has the source's other axes. Weights and bias are given as for `Convolution`.
    """

    def __init__(
        self,
        weights: Any = None,
        bias: Any = None,
        *,
        transposed: bool = False,
        keep_dims: bool = False,
        activation: Fused = None,
        weights_quantization: Quantization | None = None,
    ) -> None:
        super().__init__(weights, bias, weights_quantization, activation)
        self.transposed = transposed
        self.keep_dims = keep_dims

    def _filter_axis(self, weights: StoredOperand) -> int:
        return 1 if self.transposed else 0

    def _product(self, source: StoredOperand, weights: StoredOperand, dtype: Element) -> Value:
        if weights.value.ndim != 2:
            raise ValueError(f"the shape of weights is {weights.info.shape}, but must have 2 axes")
        matrix = weights.real(dtype) if self.transposed else swap_last_axes(weights.real(dtype))
        depth, units = matrix.shape
        outer = _outer_shape(source.info.shape, int(depth))
        product = matmul(reshape(source.real(dtype), (math.prod(outer), depth)), matrix)
        return reshape(product, (*outer, units)) if self.keep_dims else product


def _outer_shape(shape: tuple[int, ...], depth: int) -> tuple[int, ...]:
    """The axes before the fewest last ones that hold `depth` elements."""
    for axis in reversed(range(len(shape))):
        if math.prod(shape[axis:]) == depth:
            return shape[:axis]
    raise ValueError(
        f"the shape of src is {shape}, but its last axes must hold the weights' depth, {depth}. "
        "Weights are (units, depth), or (depth, units) with transposed=True"
    )
