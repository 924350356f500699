"""The pools of `tvm.topi.nn`. Any layout will do, if it does not split a pooled axis."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from lanewise import te
from lanewise.graph.nodes import Value, require_at_least
from lanewise.graph.types import Element, is_floating, working_dtype
from lanewise.interop.te.computes import Naming
from lanewise.interop.te.derivations import derive
from lanewise.ir.errors import ArgumentError, ArgumentTypeError
from lanewise.ir.sizes import Shape, ceiling_divide
from lanewise.ops.composites import adaptive, convolution
from lanewise.ops.composites.convolution import channels_first, channels_last
from lanewise.ops.composites.shapes import squeeze, transpose
from lanewise.ops.composites.statistics import arg_extreme, count_along, reduce
from lanewise.ops.primitives.elementwise import cast, elementwise
from lanewise.ops.primitives.movement import broadcast_to, reshape
from lanewise.ops.primitives.sources import literal
from lanewise.ops.sliding import Sliding
from lanewise.tvm.topi.arguments import one_of, per_axis, require_rank
from lanewise.tvm.topi.nn.utils import get_pad_tuple
from lanewise.tvm.topi.spelling import named


def _pooled_axes(data: te.Tensor, layout: str, rank: int) -> list[int]:
    letters, pooled = re.findall("[A-Za-z]", layout), "DHW"[-rank:]
    if any(letters.count(letter) != 1 or letter.lower() in letters for letter in pooled):
        raise ArgumentError(f"Unsupported layout {layout}: it must have the axes {pooled}, unsplit")
    require_rank(data, len(letters))
    return [letters.index(letter) for letter in pooled]


def _in_layout(pool: Callable[[Value], Value], pooled: Sequence[int]) -> Callable[[Value], Value]:
    """`pool` takes (batch, channels, *lengths). The last unpooled axis is the channels."""

    def definition(x: Value) -> Value:
        others = [axis for axis in range(x.ndim) if axis not in pooled]
        arranged = transpose(x, [*others, *pooled])
        leading, lengths = arranged.shape[: len(others)], arranged.shape[len(others) :]
        result = pool(
            reshape(arranged, (math.prod(leading[:-1]), math.prod(leading[-1:]), *lengths))
        )
        result = reshape(result, (*leading, *result.shape[2:]))
        return transpose(result, [[*others, *pooled].index(axis) for axis in range(x.ndim)])

    return definition


def _is_max(pool_type: str) -> bool:
    return one_of(pool_type, "pool_type", ("max", "avg")) == "max"


def _quotient(total: Value, count: Value) -> Value:
    """That of integers is rounded toward zero."""
    if is_floating(total.dtype):
        return total / count
    return (total - elementwise("fmod", total, count)) // count


def _summable(x: Value) -> Value:
    """A sum of integers must not wrap before it is divided."""
    return cast(x, working_dtype(x.dtype) if is_floating(x.dtype) else "int64")


class _Windows(NamedTuple):
    taps: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    before: tuple[int, ...]
    after: tuple[int, ...]
    rounds_up: bool

    @classmethod
    def of(
        cls, rank: int, kernel: Any, stride: Any, dilation: Any, padding: Any, ceil_mode: bool
    ) -> _Windows:
        taps, strides = per_axis(kernel, "kernel", rank, 1), per_axis(stride, "stride", rank, 1)
        dilations, margins = per_axis(dilation, "dilation", rank, 1), get_pad_tuple(padding, taps)
        return cls(taps, strides, dilations, margins[:rank], margins[rank:], bool(ceil_mode))

    def slidings(self, lengths: Shape) -> list[Sliding]:
        """Unlike in ONNX, a last window that starts in the padding is kept."""
        axes = []
        for axis, length in enumerate(lengths):
            taps, stride, dilation = self.taps[axis], self.strides[axis], self.dilations[axis]
            room = length + self.before[axis] + self.after[axis] - (taps - 1) * dilation - 1
            count = (ceiling_divide(room, stride) if self.rounds_up else room // stride) + 1
            require_at_least(count, 1, f"windows of {self.taps} do not fit the lengths {lengths}")
            axes.append(Sliding(taps, stride, dilation, self.before[axis], count))
        return axes

    def divisors(self, lengths: Shape, counts_padding: bool, dtype: Element) -> Value:
        """They broadcast to (*windows, channels). A window of padding alone averages to 0."""
        counted = [
            (-before, length + after) if counts_padding else (0, length)
            for before, length, after in zip(self.before, lengths, self.after, strict=True)
        ]
        counts = convolution.counted_taps(self.slidings(lengths), counted, dtype)
        return elementwise("maximum", counts, 1)


def _pool(rank: int, usual_layout: str) -> Callable[..., te.Tensor]:
    def operator(
        data: te.Tensor,
        kernel: Any,
        stride: Any,
        dilation: Any,
        padding: Any,
        pool_type: str,
        ceil_mode: bool = False,
        layout: str = usual_layout,
        count_include_pad: bool = True,
    ) -> te.Tensor:
        pooled, is_max = _pooled_axes(data, layout, rank), _is_max(pool_type)
        windows = _Windows.of(rank, kernel, stride, dilation, padding, ceil_mode)

        def pool(x: Value) -> Value:
            axes = windows.slidings(x.shape[2:])
            if is_max:
                return convolution.max_pool(x, axes)
            total = channels_last(convolution.sum_pool(_summable(x), axes))
            divisors = windows.divisors(x.shape[2:], count_include_pad, total.dtype)
            return channels_first(cast(_quotient(total, divisors), x.dtype))

        name = f"pool_{pool_type}"
        return derive(
            _in_layout(pool, pooled), [data], Naming(name, name if is_max else "elemwise")
        )

    return named(f"pool{rank}d", operator)


def _adaptive_pool(name: str, rank: int, usual_layout: str) -> Callable[..., te.Tensor]:
    def operator(
        data: te.Tensor, output_size: Any, pool_type: str, layout: str = usual_layout
    ) -> te.Tensor:
        pooled, is_max = _pooled_axes(data, layout, rank), _is_max(pool_type)
        counts = per_axis(output_size, "output_size", rank, 1)

        def pool(x: Value) -> Value:
            spatial = range(2, x.ndim)
            if max(counts) == 1 and is_max:
                return reduce(x, "max", spatial)
            if max(counts) == 1:
                total = reduce(_summable(x), "sum", spatial)
                return cast(_quotient(total, cast(count_along(x, spatial), total.dtype)), x.dtype)
            lengths = [int(length) for length in x.shape[2:]]
            taps = tuple(map(adaptive.longest_window, lengths, counts))
            is_even = all(
                length % count == 0 for length, count in zip(lengths, counts, strict=True)
            )
            if is_max:
                return (adaptive.even_maxima if is_even else adaptive.uneven_maxima)(
                    x, taps, counts
                )
            if not is_floating(x.dtype):
                raise ArgumentTypeError(f"{data} must hold floats")
            return (adaptive.even_averages if is_even else adaptive.uneven_averages)(
                x, taps, counts
            )

        return derive(_in_layout(pool, pooled), [data], Naming(f"adaptive_pool_{pool_type}"))

    return named(name, operator)


pool1d, pool2d, pool3d = _pool(1, "NCW"), _pool(2, "NCHW"), _pool(3, "NCDHW")
adaptive_pool1d = _adaptive_pool("adaptive_pool1d", 1, "NCW")
adaptive_pool = _adaptive_pool("adaptive_pool", 2, "NCHW")
adaptive_pool3d = _adaptive_pool("adaptive_pool3d", 3, "NCDHW")


def global_pool(data: te.Tensor, pool_type: str, layout: str = "NCHW") -> te.Tensor:
    return adaptive_pool(data, 1, pool_type, layout)


def pool_grad(
    grads: te.Tensor,
    data: te.Tensor,
    kernel: Any,
    stride: Any,
    padding: Any,
    pool_type: str,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    layout: str = "NCHW",
) -> te.Tensor:
    """The gradient of `pool2d`'s input. Of equal maxima in a window, the first gets it all."""
    pooled, windows = (
        _pooled_axes(data, layout, 2),
        _Windows.of(2, kernel, stride, 1, padding, ceil_mode),
    )
    require_rank(grads, data.ndim)
    if not (grads.dtype.is_float and data.dtype.is_float):
        raise ArgumentTypeError(f"{grads} and {data} must hold floats")

    def winning_taps(x: Value) -> Value:
        axes = windows.slidings(x.shape[2:])
        taps = convolution.sliding_windows(channels_last(x), axes, literal(-math.inf, x.dtype))
        rows = reshape(taps, (*taps.shape[:3], math.prod(windows.taps), x.shape[1]))
        return channels_first(squeeze(arg_extreme(rows, "max", 3), [3]))

    def divisors(x: Value) -> Value:
        counts = [axis.windows for axis in windows.slidings(x.shape[2:])]
        sizes = windows.divisors(x.shape[2:], count_include_pad, grads.dtype.numpy)
        return channels_first(broadcast_to(sizes, (x.shape[0], *counts, x.shape[1])))

    is_max = _is_max(pool_type)
    definition = _in_layout(winning_taps if is_max else divisors, pooled)
    by_window = derive(definition, [data], Naming(f"pool_grad_{'tap' if is_max else 'count'}", ""))
    for size, wanted in zip(grads.shape, by_window.shape, strict=True):
        if isinstance(size, int) and isinstance(wanted, int) and size != wanted:
            raise ArgumentError(f"{grads} must have the pool's shape, {by_window.shape}")

    def element(*index: te.Axis) -> Any:
        """The sum over the windows that cover an element, from the last one back."""
        window: list[te.ScalarValue] = list(index)
        loops, covers, tap = [], [], te.const(0)
        for number, axis in enumerate(pooled):
            taps, step = windows.taps[number], windows.strides[number]
            loops.append(te.reduce_axis((0, -(-taps // step)), f"w{number}"))
            position = index[axis] + windows.before[number]
            window[axis] = position // step - loops[-1]
            offset = position % step + loops[-1] * step
            covers += [window[axis] >= 0, window[axis] < grads.shape[axis], offset < taps]
            tap = tap * taps + offset
        if is_max:
            share, covers = grads(*window), [*covers, by_window(*window) == tap]
        else:
            share = grads(*window) / by_window(*window)
        return te.sum(te.if_then_else(te.all(*covers), share, te.const(0, share.dtype)), axis=loops)

    result: te.Tensor = te.compute(data.shape, element, "T_pool_grad", f"pool_grad_{pool_type}")
    return result
