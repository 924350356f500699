"""The discrete Fourier transforms, with NumPy's names and conventions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Protocol

import numpy as np

from lanewise.api.arguments import integer, resolve_axis
from lanewise.api.dispatch import Recorder, array_of, recorded, run, run_many
from lanewise.api.hints import Plain, Same
from lanewise.ops.fourier.operator import Transform
from lanewise.runtime.arrays import like
from lanewise.runtime.shortcuts import repeatable
from lanewise.runtime.torch_tensors import is_recorded

Sizes = Sequence[int] | None
_POWERS = {None: 0.0, "backward": 0.0, "ortho": 0.5, "forward": 1.0}


class OneAxis(Protocol):
    __name__: str

    def __call__(
        self,
        a: Same | Plain,
        n: int | None = None,
        axis: int = -1,
        norm: str | None = None,
        out: Any = None,
    ) -> Same: ...


class SeveralAxes(Protocol):
    def __call__(
        self,
        a: Same | Plain,
        s: Sizes = None,
        axes: Sizes = ...,
        norm: str | None = None,
        out: Any = None,
    ) -> Same: ...


def _power(norm: Any, backward: bool) -> float:
    if not (norm is None or isinstance(norm, str)) or norm not in _POWERS:
        raise ValueError(f"norm is {norm!r}, but must be 'backward', 'ortho', 'forward' or None")
    return 1 - _POWERS[norm] if backward else _POWERS[norm]


def transform_of(
    kind: str, inverse: bool, backward: bool, rank: int, axis: int, length: int | None, norm: Any
) -> Transform:
    return Transform(kind, resolve_axis(axis, rank), length, inverse, _power(norm, backward))


def _make_split(rank: int, inverse: bool) -> Transform:
    return transform_of("split", inverse, inverse, rank, -1, None, None)


def _one_axis(name: str, kind: str, inverse: bool, backward: bool, summary: str) -> OneAxis:
    make = partial(transform_of, kind, inverse, backward)

    def function(
        a: Any, n: int | None = None, axis: int = -1, norm: str | None = None, out: Any = None
    ) -> Any:
        if is_recorded(a):
            return recorded(function, name, a, n, axis, norm, out)
        length = None if n is None else integer(n, "n")
        return run(make, (axis if type(axis) is int else integer(axis), length, norm), a, out)

    function.__name__, function.__qualname__ = name, name
    function.__doc__ = f"{summary} As `numpy.fft.{name}`."
    return repeatable(function)


fft = _one_axis("fft", "complex", False, False, "The transform along an axis.")
ifft = _one_axis("ifft", "complex", True, True, "The inverse of `fft`.")
rfft = _one_axis("rfft", "from_real", False, False, "The first half of a real signal's transform.")
irfft = _one_axis("irfft", "to_real", True, True, "The inverse of `rfft`.")
hfft = _one_axis("hfft", "to_real", False, False, "The real transform of a Hermitian signal.")
ihfft = _one_axis("ihfft", "from_real", True, True, "The inverse of `hfft`.")


def _several_axes(
    name: str, inner: Callable[..., Any], last: Callable[..., Any], default: Sizes
) -> SeveralAxes:
    def function(
        a: Any, s: Sizes = None, axes: Sizes = default, norm: str | None = None, out: Any = None
    ) -> Any:
        if is_recorded(a):
            return recorded(function, name, a, s, axes, norm, out)
        host, _ = array_of(a, "a"), _power(norm, False)
        steps = [(inner, *step) for step in lengths_and_axes(host.shape, s, axes, last is irfft)]
        steps[-1] = (last, *steps[-1][1:])
        # Real data is on the outside, so its axis goes first or last.
        steps, result = steps if last is irfft else steps[::-1], host
        for number, (transform, length, axis) in enumerate(steps, 1):
            is_reusable = (
                type(result) is np.ndarray
                and result is not host
                and transform is inner
                and length in (None, result.shape[axis])
            )
            if isinstance(a, Recorder):
                a.array = result
            source = a if isinstance(a, Recorder) else result
            target = (
                out if number == len(steps) and out is not None else result if is_reusable else None
            )
            result = transform(source, length, axis, norm, target)
        return like(a, result) if out is None else out

    function.__name__, function.__qualname__ = name, name
    function.__doc__ = f"`{last.__name__}` over several axes. As `numpy.fft.{name}`."
    return repeatable(function)


def lengths_and_axes(
    shape: Sequence[int], s: Sizes, axes: Sizes, gives_real: bool
) -> list[tuple[int | None, int]]:
    """Each axis of a transform with its length, or with None for the default."""
    if axes is None:
        axes = range(-len(shape if s is None else s), 0)
    lengths: Sequence[int | None] = [-1] * len(axes) if s is None else s
    if len(lengths) != len(axes):
        raise ValueError(f"s is {s}, but must have one length for each of the axes {tuple(axes)}")
    places = [np.lib.array_utils.normalize_axis_index(integer(axis), len(shape)) for axis in axes]
    if not places:
        raise ValueError("axes is empty, but must name at least one axis")
    steps = [(shape[axis] if n == -1 else n, axis) for n, axis in zip(lengths, places, strict=True)]
    for number, (length, axis) in enumerate(steps):
        if isinstance(length, float) and np.isnan(length):  # Dask does not know this size.
            steps[number] = (None, axis)
    if gives_real and s is None:
        steps[-1] = (None, places[-1])
    return steps


fftn, fft2 = _several_axes("fftn", fft, fft, None), _several_axes("fft2", fft, fft, (-2, -1))
ifftn, ifft2 = (
    _several_axes("ifftn", ifft, ifft, None),
    _several_axes("ifft2", ifft, ifft, (-2, -1)),
)
rfftn, rfft2 = _several_axes("rfftn", fft, rfft, None), _several_axes("rfft2", fft, rfft, (-2, -1))
irfftn = _several_axes("irfftn", ifft, irfft, None)
irfft2 = _several_axes("irfft2", ifft, irfft, (-2, -1))


@repeatable
def dft(re: Same | Plain, im: Any, inverse: bool = False) -> tuple[Same, Same]:
    """`fft` or `ifft` over the last axis, of separate real and imaginary arrays of one dtype."""
    if is_recorded(re):
        return recorded(dft, "dft", re, im, inverse)
    sources = {"re": array_of(re, "re"), "im": array_of(im, "im")}
    parts = run_many(_make_split, (bool(inverse),), sources, None, re)
    return like(re, parts[0]), like(im, parts[1])
