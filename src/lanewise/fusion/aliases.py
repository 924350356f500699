"""NumPy's functions that are a traced array's methods under other names."""

from __future__ import annotations

from collections.abc import Callable
from operator import attrgetter
from typing import Any

import numpy as np

from lanewise.fusion import shapes
from lanewise.runtime.arrays import as_numpy


def _method(name: str) -> Callable[..., Any]:
    return lambda array, *given, **keywords: getattr(array, name)(*given, **keywords)


def _like(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a function that only adds or drops axes of size 1."""
    return lambda a, *given, **keywords: a.reshape(
        function(shapes.stand_in(a.shape), *given, **keywords).shape
    )


def _computed(function: Callable[..., Any]) -> Callable[..., Any]:
    """For one that only moves elements, but not by strides. Its input is computed first."""
    return lambda a, *given, **keywords: a.wrap(function(as_numpy(a), *given, **keywords))


def _moveaxis(a: Any, source: Any, destination: Any) -> Any:
    numbered = shapes.stand_in(tuple(range(a.ndim)))
    return a.transpose(np.moveaxis(numbered, source, destination).shape)


_METHODS = "sum mean max min any all swapaxes ravel copy astype round"
BY_METHODS: dict[Any, Callable[..., Any]] = {
    **{getattr(np, name): _method(name) for name in _METHODS.split()},
    **{getattr(np, name): _like(getattr(np, name)) for name in ("squeeze", "expand_dims")},
    **{getattr(np, name): attrgetter(name) for name in ("real", "imag", "shape", "ndim")},
    np.around: _method("round"),
    np.amax: _method("max"),
    np.amin: _method("min"),
    np.reshape: lambda a, shape, order="C": a.reshape(shape, order=order),
    np.transpose: lambda a, axes=None: a.transpose(axes),
    np.moveaxis: _moveaxis,
    np.clip: lambda a, a_min=None, a_max=None, **ends: a.clip(
        **{"min": a_min, "max": a_max} | ends
    ),
    np.angle: lambda z, deg=False: np.arctan2(z.imag, z.real) * (180 / np.pi if deg else 1),
    **{each: _computed(each) for each in (np.fft.fftshift, np.fft.ifftshift)},
}
