"""The short-time Fourier transform and its inverse, with torch's conventions."""

from __future__ import annotations

from typing import Any, cast

import numpy as np

from lanewise.api.arguments import integer
from lanewise.api.dispatch import Recorder, host_of, recorded, run_many
from lanewise.api.fourier import irfft
from lanewise.api.hints import Plain, Same
from lanewise.ir.dtypes import DType, as_dtype
from lanewise.ops.fourier.operator import compute_dtype
from lanewise.ops.fourier.overlap_add import OverlapAdd
from lanewise.ops.fourier.plan import MOST_POINTS
from lanewise.ops.fourier.short_time import PAD_MODES, Frames
from lanewise.runtime.arrays import Deferred, as_numpy, like
from lanewise.runtime.gpu.backend import DeviceArray
from lanewise.runtime.shortcuts import note_constants, repeatable
from lanewise.runtime.torch_tensors import is_recorded


@repeatable
def stft(
    x: Same | Plain,
    n_fft: int,
    hop_length: int | None = None,
    *,
    window: Any = None,
    center: bool = True,
    pad_mode: str = "reflect",
) -> Same:
    """The one-sided spectra of a real signal's frames, as (..., frequencies, frames).

    Args:
        hop_length: The distance between frames; by default `n_fft // 4`.
        window: By default ones. A shorter one is centred in the frame.
        center: Whether to pad each end by `n_fft // 2`, so that frame t is centred on t hops.
        pad_mode: "reflect", "constant", "replicate" or "circular".
    """
    if is_recorded(x):
        options = {"window": window, "center": center, "pad_mode": pad_mode}
        return recorded(stft, "stft", x, n_fft, hop_length, **options)
    host, (size, hop) = _whole(x, "x"), _framing(n_fft, hop_length)
    if pad_mode not in PAD_MODES:
        raise ValueError(f"pad_mode is {pad_mode!r}, but must be one of {', '.join(PAD_MODES)}")
    padding = size // 2 if center else 0
    reach = {"reflect": padding + 1, "circular": padding}.get(pad_mode, 1)
    least = max(size - 2 * padding, reach)
    if not host.ndim or host.shape[-1] < least:
        raise ValueError(f"the shape of x is {host.shape}, but its last axis needs {least} samples")
    weights = _window(window, size, compute_dtype(as_dtype(host.dtype, "the dtype of x")))
    (spectra,) = run_many(
        _frames, (hop, padding, pad_mode), {"x": host, "window": weights}, None, x
    )
    return like(x, spectra.swapaxes(-1, -2))


def istft(
    spectrum: Same | Plain,
    n_fft: int,
    hop_length: int | None = None,
    *,
    window: Any = None,
    center: bool = True,
    length: int | None = None,
) -> Same:
    """The signal whose `stft` is nearest to `spectrum`. `length` cuts it, or pads it with zeros."""
    if is_recorded(spectrum):
        options = {"window": window, "center": center, "length": length}
        return recorded(istft, "istft", spectrum, n_fft, hop_length, **options)
    host, (size, hop) = _whole(spectrum, "spectrum"), _framing(n_fft, hop_length)
    if host.dtype.kind != "c":
        raise TypeError(f"the dtype of spectrum is {host.dtype}, but must be complex")
    if host.ndim < 2 or host.shape[-2] != size // 2 + 1 or not host.shape[-1]:
        raise ValueError(
            f"the shape of spectrum is {host.shape}, but must be (..., {size // 2 + 1}, frames)"
        )
    *batch, _, count = host.shape
    start = size // 2 if center else 0
    samples = (count - 1) * hop + size - 2 * start if length is None else integer(length, "length")
    if samples < 0:
        raise ValueError(f"length is {length}, but must not be negative")
    weights = _window(window, size, as_dtype(np.finfo(host.dtype).dtype, "the dtype of spectrum"))
    shape = (*batch, count, size)
    empty = host.queue.empty if isinstance(host, DeviceArray) else np.empty
    out = None if isinstance(host, Deferred) else empty(shape, weights.dtype)
    source: Any = host.swapaxes(-1, -2)
    if isinstance(spectrum, Recorder):
        spectrum.array, source = source, spectrum
    frames = irfft(source, size, out=out)
    sources = {"frames": frames, "window": weights}
    (signals,) = run_many(_overlap_add, (hop, start, samples), sources, None, spectrum)
    return like(spectrum, signals)


def _whole(value: Any, name: str) -> Any:
    """Frames would straddle a Dask array's chunks, so it is refused."""
    return value if isinstance(value, Deferred) else host_of(value, name)


def _framing(n_fft: Any, hop_length: Any) -> tuple[int, int]:
    size = integer(n_fft, "n_fft")
    hop = size // 4 if hop_length is None else integer(hop_length, "hop_length")
    for name, value in (("n_fft", size), ("hop_length", hop)):
        if not 1 <= value <= MOST_POINTS:
            raise ValueError(f"{name} is {value}, but must be from 1 to 2**30")
    return size, hop


def _window(window: Any, size: int, dtype: DType) -> Any:
    if window is None:
        note_constants(ones := np.ones(size, dtype.numpy))
        return ones
    given, padded = _whole(window, "window"), np.zeros(size, dtype.numpy)
    as_dtype(given.dtype, "the dtype of window")
    if given.shape == (size,) and isinstance(given, Deferred):
        return cast(Any, given).astype(dtype.numpy)
    if given.shape == (size,) and given.dtype == dtype.numpy and given.strides == (dtype.bytes,):
        return given
    if given.ndim != 1 or not 1 <= len(given) <= size:
        raise ValueError(f"the shape of window is {given.shape}, but must be (1,) to ({size},)")
    padded[(size - len(given)) // 2 :][: len(given)] = as_numpy(given)
    return padded


def _frames(rank: int, *options: Any) -> Frames:
    return Frames(*options)


def _overlap_add(rank: int, *options: Any) -> OverlapAdd:
    return OverlapAdd(*options)
