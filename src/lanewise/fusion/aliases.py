"""NumPy's functions that are a traced array's methods under other names."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np

from lanewise.fusion import shapes


def _method(name: str) -> Callable[..., Any]:
    return lambda array, *given, **keywords: getattr(array, name)(*given, **keywords)


def _like(function: Callable[..., Any]) -> Callable[..., Any]:
    """For a function that only adds or drops axes of size 1."""
    return lambda a, *given, **keywords: a.reshape(
        function(shapes.stand_in(a.shape), *given, **keywords).shape
    )


def _roll(a: Any, shift: Any, axis: Any = None) -> Any:
    if axis is None:
        return _roll(a.ravel(), shift, 0).reshape(a.shape)
    for distance, each in np.broadcast(shift, axis):
        a = a.rolled(each, distance)
    return a.copy()


def _centred(sign: int, x: Any, axes: Any = None) -> Any:
    axes = np.atleast_1d(range(x.ndim) if axes is None else axes)
    return _roll(x, [sign * (x.shape[each] // 2) for each in axes], axes)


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
    np.roll: _roll,
    np.fft.fftshift: partial(_centred, 1),
    np.fft.ifftshift: partial(_centred, -1),
}
