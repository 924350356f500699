"""What makes `lw.fft` a backend of `scipy.fft`. Whatever it declines, SciPy does itself."""

from __future__ import annotations

from typing import Any

import numpy as np

from lanewise.api import fourier
from lanewise.runtime.shortcuts import repeatable

DOMAIN = "numpy.scipy.fft"
_ONE_AXIS = {"fft", "ifft", "rfft", "irfft", "hfft", "ihfft"}
_SEVERAL_AXES = {name + rank for name in ("fft", "ifft", "rfft", "irfft") for rank in "2n"}
_LATER = ("norm", "overwrite_x", "workers")  # Of SciPy's parameters.


def answer(method: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    return _answer(method.__name__, arguments, keywords)


@repeatable
def _answer(name: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    if name not in _ONE_AXIS | _SEVERAL_AXES:
        return NotImplemented
    names = ("x", "n", "axis") if name in _ONE_AXIS else ("x", "s", "axes")
    given = dict(zip((*names, *_LATER), arguments, strict=False)) | keywords
    is_whole = "x" in given and len(given) == len(arguments) + len(keywords)
    if not is_whole or given.pop("plan", None) is not None or given.keys() - {*names, *_LATER}:
        return NotImplemented
    options = {option: given[option] for option in (*names[1:], "norm") if option in given}
    try:
        return _transformed(name, given["x"], options)
    except (TypeError, ValueError):  # SciPy either takes the call, or has its own words for it.
        return NotImplemented


def _transformed(name: str, given: Any, options: dict[str, Any]) -> Any:
    if hasattr(given, "__dlpack__") and not isinstance(given, np.ndarray):
        return NotImplemented
    x = np.asarray(given)
    if x.dtype.kind not in "biufc" or x.dtype.char in "gG":
        return NotImplemented
    if name in _SEVERAL_AXES:
        for option in ("s", "axes"):  # SciPy takes one number for a sequence of one.
            if options.get(option) is not None:
                options[option] = tuple(np.atleast_1d(options[option]))
        axes = options.get("axes")
        is_odd = axes is not None and len({axis % (x.ndim or 1) for axis in axes}) < len(axes)
        if is_odd or not x.ndim or () in (axes, options.get("s")):
            return NotImplemented
    # From float16, SciPy gives float32 where NumPy would give float16.
    return getattr(fourier, name)(x.astype(np.float32) if x.dtype.char == "e" else x, **options)
