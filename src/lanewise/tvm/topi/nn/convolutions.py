"""The convolutions of `tvm.topi.nn`. Operands are cast to `out_dtype` before they multiply."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from lanewise import te
from lanewise.graph.nodes import Value, require_at_least
from lanewise.graph.types import working_dtype
from lanewise.interop.te.computes import Naming, SummedAxis
from lanewise.interop.te.derivations import derive
from lanewise.ir.errors import ArgumentError
from lanewise.ops.composites.convolution import convolve, transposed_convolution
from lanewise.ops.composites.shapes import transpose
from lanewise.ops.primitives.elementwise import cast
from lanewise.ops.primitives.movement import reshape
from lanewise.ops.sliding import Sliding
from lanewise.tvm.topi.arguments import per_axis, require_rank, result_dtype
from lanewise.tvm.topi.nn.utils import get_pad_tuple
from lanewise.tvm.topi.spelling import named

_LOOP_NAMES = {"D": "rz", "H": "ry", "W": "rx", "C": "rc"}


def _relaid(x: Value, source: str, destination: str) -> Value:
    return transpose(x, [source.index(letter) for letter in destination])


def _spatial_letters(data: te.Tensor, weights: te.Tensor, layout: str, kernel_layout: str) -> str:
    spatial = "".join(letter for letter in layout if letter in "DHW")
    fits = sorted(layout) == sorted({*spatial, "N", "C"}) and spatial
    if not fits or sorted(kernel_layout) != sorted(f"OI{spatial}"):
        raise ArgumentError(f"Unsupported layout {layout} with weights in {kernel_layout}")
    require_rank(data, len(layout))
    require_rank(weights, len(layout))
    return spatial


def _convolution(
    data: te.Tensor,
    weights: te.Tensor,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: int | None,
    layout: str,
    kernel_layout: str,
    out_dtype: Any,
) -> te.Tensor:
    """With no `groups` it is depthwise: axis O of the weights is the channel, and I its filters."""
    spatial = _spatial_letters(data, weights, layout, kernel_layout)
    rank, dtype = len(spatial), result_dtype(out_dtype, data)
    taps = [int(weights.shape[kernel_layout.index(letter)]) for letter in spatial]
    strides, dilations = (
        per_axis(stride, "stride", rank, 1),
        per_axis(dilation, "dilation", rank, 1),
    )
    extents = [(count - 1) * step + 1 for count, step in zip(taps, dilations, strict=True)]
    margins = get_pad_tuple(padding, extents)
    paddings = list(zip(margins[:rank], margins[rank:], strict=True))

    def definition(x: Value, filters: Value) -> Value:
        x = _relaid(cast(x, working_dtype(dtype)), layout, f"N{spatial}C")
        filters = _relaid(cast(filters, x.dtype), kernel_layout, f"OI{spatial}")
        count = int(filters.shape[0]) if groups is None else groups
        if groups is None:
            filters = reshape(filters, (count * filters.shape[1], 1, *taps))
        axes = tuple(map(Sliding.padded, x.shape[1:-1], taps, strides, dilations, paddings))
        result = convolve(x, filters, axes=axes, groups=count)
        return cast(_relaid(result, f"N{spatial}C", layout), dtype)

    sizes: dict[str, int | te.ScalarValue] = dict(zip(spatial, taps, strict=True))
    if groups is not None:
        sizes["C"] = weights.shape[kernel_layout.index("I")]
    summed = [SummedAxis(_LOOP_NAMES[x], size, layout.index(x)) for x, size in sizes.items()]
    kind = "depthwise_" if groups is None else "group_" if groups > 1 else ""
    name = f"{kind}conv{rank}d_{layout.lower()}"
    return derive(definition, [data, weights], Naming(name, name, summed))


def conv(
    inp: te.Tensor,
    filt: te.Tensor,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: int,
    data_layout: str,
    kernel_layout: str = "",
    out_dtype: Any = None,
) -> te.Tensor:
    """By default the weights are like OIHW where the data is like NCHW, and else like HWIO."""
    spatial = "".join(letter for letter in data_layout if letter not in "NC")
    usual = f"OI{spatial}" if data_layout.startswith("NC") else f"{spatial}IO"
    (count,) = per_axis(groups, "groups", 1, 1)
    return _convolution(
        inp, filt, stride, padding, dilation, count, data_layout, kernel_layout or usual, out_dtype
    )


def conv1d(
    data: te.Tensor,
    kernel: te.Tensor,
    strides: Any = 1,
    padding: Any = "VALID",
    dilation: Any = 1,
    groups: int = 1,
    data_layout: str = "NCW",
    kernel_layout: str = "",
    out_dtype: Any = None,
) -> te.Tensor:
    return conv(
        data, kernel, strides, padding, dilation, groups, data_layout, kernel_layout, out_dtype
    )


def conv2d(
    input: te.Tensor,
    filter: te.Tensor,
    strides: Any,
    padding: Any,
    dilation: Any,
    data_layout: str = "NCHW",
    kernel_layout: str = "",
    out_dtype: Any = None,
) -> te.Tensor:
    return conv(input, filter, strides, padding, dilation, 1, data_layout, kernel_layout, out_dtype)


def _in_layout(name: str, layout: str, usual_dtype: str | None = None) -> Callable[..., te.Tensor]:
    def operator(
        data: te.Tensor,
        kernel: te.Tensor,
        stride: Any = 1,
        padding: Any = "VALID",
        dilation: Any = 1,
        out_dtype: Any = usual_dtype,
    ) -> te.Tensor:
        return conv(data, kernel, stride, padding, dilation, 1, layout, "", out_dtype)

    return named(name, operator)


def _grouped(name: str, layout: str, usual_dtype: str | None = None) -> Callable[..., te.Tensor]:
    def operator(
        data: te.Tensor,
        kernel: te.Tensor,
        stride: Any = 1,
        padding: Any = "VALID",
        dilation: Any = 1,
        groups: int = 1,
        out_dtype: Any = usual_dtype,
    ) -> te.Tensor:
        return conv(data, kernel, stride, padding, dilation, groups, layout, "", out_dtype)

    return named(name, operator)


conv1d_ncw = _in_layout("conv1d_ncw", "NCW")
conv1d_nwc = _in_layout("conv1d_nwc", "NWC")
conv2d_nchw = _in_layout("conv2d_nchw", "NCHW")
conv2d_nhwc = _in_layout("conv2d_nhwc", "NHWC", "float32")
conv2d_hwcn = _in_layout("conv2d_hwcn", "HWCN")
group_conv1d_ncw = _grouped("group_conv1d_ncw", "NCW")
group_conv1d_nwc = _grouped("group_conv1d_nwc", "NWC")
group_conv2d_nchw = _grouped("group_conv2d_nchw", "NCHW")
group_conv2d_nhwc = _grouped("group_conv2d_nhwc", "NHWC")
conv3d_ncdhw = _grouped("conv3d_ncdhw", "NCDHW")
conv3d_ndhwc = _grouped("conv3d_ndhwc", "NDHWC", "float32")


def depthwise_conv2d_nchw(
    data: te.Tensor,
    kernel: te.Tensor,
    stride: Any,
    padding: Any,
    dilation: Any,
    out_dtype: Any = None,
) -> te.Tensor:
    """The weights are (channels, filters for each channel, height, width)."""
    return _convolution(data, kernel, stride, padding, dilation, None, "NCHW", "OIHW", out_dtype)


def depthwise_conv2d_nhwc(
    data: te.Tensor,
    kernel: te.Tensor,
    stride: Any,
    padding: Any,
    dilation: Any,
    kernel_layout: str = "HWOI",
    out_dtype: Any = None,
) -> te.Tensor:
    return _convolution(
        data, kernel, stride, padding, dilation, None, "NHWC", kernel_layout, out_dtype
    )


def group_conv2d_transpose_nchw(
    data: te.Tensor,
    kernel: te.Tensor,
    stride: Any,
    padding: Any,
    out_dtype: Any,
    output_padding: Sequence[int],
    groups: int,
) -> te.Tensor:
    """The weights are (channels, a group's filters, height, width)."""
    _spatial_letters(data, kernel, "NCHW", "IOHW")
    taps, dtype = [int(size) for size in kernel.shape[2:]], result_dtype(out_dtype, data)
    strides, margins = per_axis(stride, "stride", 2, 1), get_pad_tuple(padding, taps)
    extra = per_axis(output_padding, "output_padding", 2, 0)

    def definition(x: Value, filters: Value) -> Value:
        axes = []
        for axis, length in enumerate(x.shape[2:]):
            before, after = margins[axis::2]
            count = (length - 1) * strides[axis] + taps[axis] - before - after + extra[axis]
            require_at_least(count, 1, f"the padding {padding} leaves no result")
            axes.append(Sliding(taps[axis], strides[axis], 1, before, count))
        return transposed_convolution(cast(x, dtype), filters, None, axes, groups)

    return derive(definition, [data, kernel], Naming("conv2d_transpose_nchw"))


def conv2d_transpose_nchw(
    data: te.Tensor,
    kernel: te.Tensor,
    strides: Any,
    padding: Any,
    out_dtype: Any,
    output_padding: Sequence[int],
) -> te.Tensor:
    return group_conv2d_transpose_nchw(data, kernel, strides, padding, out_dtype, output_padding, 1)
