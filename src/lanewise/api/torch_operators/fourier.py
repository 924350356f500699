"""The Fourier transforms."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from lanewise.api import fourier, spectrogram
from lanewise.api.arguments import resolve_axis
from lanewise.api.torch_operators.schemas import (
    Tensor,
    complex_dtype,
    define,
    empty_result,
    floating_dtype,
    graph_tensor,
    real_dtype,
    with_size,
    write_out,
)


def _transform_shapes(name: str, x: Tensor, lengths: Sequence[tuple[Any, int]]) -> Tensor:
    """`lengths` pairs each axis with its length. Real data lies along the last of them."""
    shape, gives_real = list(x.shape), name.startswith(("irfft", "hfft"))
    for length, axis in lengths[:-1]:
        shape = with_size(shape, axis, x.shape[axis] if length is None else length)
    length, axis = lengths[-1]
    given = x.shape[resolve_axis(axis, x.ndim)]
    if length is None:
        length = 2 * given - 2 if gives_real else given
    size = length // 2 + 1 if name.startswith(("rfft", "ihfft")) else length
    real = real_dtype(x) if len(lengths) == 1 else complex_dtype(x).to_real()
    return empty_result(x, with_size(shape, axis, size), real if gives_real else complex_dtype(x))


def _define_transform(name: str) -> None:
    define(
        f"{name}(Tensor a, SymInt? n, int axis, str? norm) -> Tensor",
        getattr(fourier, name),
        lambda a, n, axis, norm: _transform_shapes(name, a, [(n, axis)]),
    )


def _define_transform_of_several_axes(name: str) -> None:
    def shapes(a: Tensor, sizes: Any, axes: Any, norm: Any) -> Tensor:
        lengths = fourier.lengths_and_axes(a.shape, sizes, axes, name.startswith("irfft"))
        return _transform_shapes(name, a, lengths)

    schema = f"{name}(Tensor a, SymInt[]? s, int[]? axes, str? norm) -> Tensor"
    define(schema, getattr(fourier, name), shapes)


def _record_transform(op: Any, a: Tensor, length: Any, axis: Any, norm: Any, out: Any) -> Tensor:
    return write_out(out, op(a, length, axis, norm), casts=True)


def _record_dft(op: Any, re: Tensor, im: Any, inverse: Any) -> Any:
    return op(re, graph_tensor(im, re), bool(inverse))


def _record_short_time(op: Any, x: Tensor, size: Any, hop: Any, **options: Any) -> Tensor:
    last = options["pad_mode"] if "pad_mode" in options else options["length"]
    hop = size // 4 if hop is None else hop
    return op(x, size, hop, graph_tensor(options["window"], x), bool(options["center"]), last)


def _stft_shapes(x: Tensor, size: int, hop: int, window: Any, center: bool, mode: str) -> Tensor:
    padded = x.shape[-1] + (size // 2 * 2 if center else 0)
    shape = (*x.shape[:-1], (padded - size) // hop + 1, size // 2 + 1)
    return x.new_empty(shape, dtype=complex_dtype(x)).transpose(-1, -2).detach()


def _istft_shapes(x: Tensor, size: int, hop: int, window: Any, center: bool, length: Any) -> Tensor:
    if length is None:
        length = (x.shape[-1] - 1) * hop + size - (size // 2 * 2 if center else 0)
    return x.new_empty((*x.shape[:-2], length), dtype=real_dtype(x))


_ONE_AXIS = ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft")
_SEVERAL_AXES = tuple(name + rank for name in _ONE_AXIS[:4] for rank in "2n")
for _name in _ONE_AXIS:
    _define_transform(_name)
for _name in _SEVERAL_AXES:
    _define_transform_of_several_axes(_name)
define(
    "dft(Tensor re, Tensor im, bool inverse) -> (Tensor, Tensor)",
    fourier.dft,
    lambda re, im, inverse: tuple(empty_result(re, re.shape, floating_dtype(re)) for _ in range(2)),
)
_FRAMING = "SymInt n_fft, SymInt hop_length, Tensor? window, bool center"
define(
    f"stft(Tensor x, {_FRAMING}, str pad_mode) -> Tensor",
    lambda x, size, hop, window, center, mode: spectrogram.stft(
        x, size, hop, window=window, center=center, pad_mode=mode
    ),
    _stft_shapes,
)
define(
    f"istft(Tensor spectrum, {_FRAMING}, SymInt? length) -> Tensor",
    lambda x, size, hop, window, center, length: spectrogram.istft(
        x, size, hop, window=window, center=center, length=length
    ),
    _istft_shapes,
)


RECORDERS: dict[str, Callable[..., Any]] = {
    "dft": _record_dft,
    "stft": _record_short_time,
    "istft": _record_short_time,
    **dict.fromkeys((*_ONE_AXIS, *_SEVERAL_AXES), _record_transform),
}
