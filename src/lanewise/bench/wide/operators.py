"""The operators, as subjects of the wide benchmark."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

import lanewise as lw
from lanewise.bench.softmax import numpy_softmax
from lanewise.bench.wide.subjects import FLOATS, WIDE_FLOATS, Draw, Subject

_ORDERED = (*FLOATS, "int8", "uint8", "int16", "int32", "int64")
_COMPLEX = ("complex64", "complex128")
_ALL_WAYS = ("numpy", "torch", "jit", "layers")
_STEPS = lw.Quantization(0.05, 3)


def _softmax(name: str, layer: str | None) -> Subject:
    peers = {
        "scipy.special": lambda special, x: getattr(special, name)(x, -1),
        "torch": lambda torch, x: getattr(torch, name)(x, -1),
    }
    ways = ("numpy", "torch", "jit", "gradient", *["layers"] * bool(layer))
    make = (lambda layers: getattr(layers, layer)()) if layer else None
    return Subject(name, FLOATS, Draw.rows, getattr(lw, name), peers, ways, make)


def _top_k_arguments(draw: Draw) -> list[Any]:
    (x,) = draw.rows()
    return [x, draw.between(1, min(x.shape[1] // 2, 200))]


def _numpy_top_k(numpy: Any, x: Any, k: int) -> Any:
    places = np.argpartition(x, -k, -1)[:, -k:]
    order = np.argsort(np.take_along_axis(x, places, -1), -1)[:, ::-1]
    places = np.take_along_axis(places, order, -1)
    return np.take_along_axis(x, places, -1), places


def _keys_and_values(draw: Draw) -> list[Any]:
    (keys,) = draw.rows()
    return [keys, draw.array(*keys.shape, dtype="float32")]


def _numpy_by_key(numpy: Any, keys: Any, values: Any) -> Any:
    order = np.argsort(keys, -1, kind="stable")
    return np.take_along_axis(keys, order, -1), np.take_along_axis(values, order, -1)


def _torch_by_key(torch: Any, keys: Any, values: Any) -> Any:
    ordered, order = torch.sort(keys, stable=True)
    return ordered, values.gather(-1, order)


def _logits(draw: Draw) -> list[Any]:
    return [draw.array(*draw.matrix(min(draw.elements // 8, 30_000), 260_000))]


def _numpy_sample(numpy: Any, x: Any) -> Any:
    totals = np.cumsum(numpy_softmax(x), -1)
    return (totals < np.random.random((len(x), 1))).sum(-1)


def _boxes(draw: Draw) -> list[Any]:
    count = min(draw.elements // 4, 20_000)
    corners, sides = draw.random.uniform(0, 600, (count, 2)), draw.random.uniform(9, 99, (count, 2))
    boxes = np.hstack([corners, corners + sides]).astype(draw.dtype)
    return [boxes, draw.random.permutation(count).astype(draw.dtype)]


def _numpy_nms(numpy: Any, boxes: Any, scores: Any) -> Any:
    boxes = boxes.astype(np.float64)
    left, kept, areas = np.argsort(-scores), [], (boxes[:, 2:] - boxes[:, :2]).prod(1)
    while len(left):
        best, left = left[0], left[1:]
        kept.append(best)
        low = np.maximum(boxes[best, :2], boxes[left, :2])
        shared = (np.minimum(boxes[best, 2:], boxes[left, 2:]) - low).clip(0).prod(1)
        left = left[shared / (areas[best] + areas[left] - shared) <= 0.5]
    return np.array(kept)


def _signals(draw: Draw) -> list[Any]:
    """Most lengths in use have only small factors, so three in four do here."""
    rows, length = draw.matrix(8)
    if draw.random.random() < 0.75:
        smooth = (a * b << c for a in (1, 3, 9) for b in (1, 5, 7) for c in range(1, 22))
        length = min(smooth, key=lambda size: abs(size - length))
    return [draw.array(rows, length)]


def _spectra(draw: Draw) -> list[Any]:
    (x,) = _signals(draw)
    return [np.ascontiguousarray(x[:, : x.shape[1] // 2 + 1])]


def _fourier(name: str, dtypes: tuple[str, ...], arguments: Any = _signals) -> Subject:
    peers = {
        "numpy.fft": lambda fft, x: getattr(fft, name)(x),
        "scipy.fft": lambda fft, x: getattr(fft, name)(x),
        "torch": lambda torch, x: getattr(torch.fft, name)(x),
    }
    has_layer = name in ("fft", "ifft", "rfft")
    ways = ("numpy", "torch", "jit", *["scipy"] * ("h" not in name), *["layers"] * has_layer)

    def layer(layers: Any) -> Any:
        return layers.FFT(inverse=name == "ifft", real=name == "rfft")

    return Subject(name, dtypes, arguments, getattr(lw.fft, name), peers, ways, layer)


def _audio(draw: Draw) -> list[Any]:
    size = int(draw.random.choice([n for n in (8, 256, 400, 512, 1024) if n <= draw.elements // 2]))
    return [draw.array(draw.elements), np.hanning(size + 1)[:-1].astype(draw.dtype)]


def _frames(draw: Draw) -> list[Any]:
    audio, window = _audio(draw)
    return [lw.fft.stft(audio, len(window), window=window), window]


SUBJECTS = [
    _softmax("softmax", "Softmax"),
    _softmax("log_softmax", "LogSoftmax"),
    _softmax("logsumexp", None),
    Subject(
        "sort",
        _ORDERED,
        Draw.rows,
        lw.sort,
        {"numpy": lambda _, x: np.sort(x), "torch": lambda torch, x: torch.sort(x).values},
        _ALL_WAYS,
        lambda layers: layers.Sort(),
    ),
    Subject(
        "argsort",
        _ORDERED,
        Draw.rows,
        lw.argsort,
        {
            "numpy": lambda _, x: np.argsort(x, kind="stable"),
            "torch": lambda torch, x: torch.argsort(x, stable=True),
        },
    ),
    Subject(
        "topk",
        _ORDERED,
        _top_k_arguments,
        lw.topk,
        {"numpy": _numpy_top_k, "torch": lambda torch, x, k: torch.topk(x, k)},
        _ALL_WAYS,
        lambda layers, k: layers.TopK(k),
    ),
    Subject(
        "sort_by_key",
        ("float32", "int32", "int64"),
        _keys_and_values,
        lw.sort_by_key,
        {"numpy": _numpy_by_key, "torch": _torch_by_key},
    ),
    Subject(
        "sample",
        WIDE_FLOATS,
        _logits,
        lw.sample,
        {"numpy": _numpy_sample, "torch": lambda torch, x: torch.softmax(x, -1).multinomial(1)},
        ("numpy", "torch"),
        is_random=True,
    ),
    Subject(
        "greedy sample",
        FLOATS,
        _logits,
        lambda x: lw.sample(x, temperature=0),
        {"numpy": lambda _, x: x.argmax(-1), "torch": lambda torch, x: x.argmax(-1)},
    ),
    Subject(
        "nms",
        WIDE_FLOATS,
        _boxes,
        partial(lw.nms, iou_threshold=0.5),
        {"numpy": _numpy_nms},
        ("numpy", "jit"),
    ),
    Subject(
        "quantize",
        ("float32",),
        Draw.rows,
        lambda x: lw.quantize(x, _STEPS, "int8"),
        {
            "numpy": lambda _, x: np.clip(np.rint(x / 0.05) + 3, -128, 127).astype(np.int8),
            "torch": lambda torch, x: torch.quantize_per_tensor(x, 0.05, 3, torch.qint8),
        },
    ),
    Subject(
        "dequantize",
        ("int8", "uint8"),
        Draw.rows,
        lambda q: lw.dequantize(q, _STEPS),
        {
            "numpy": lambda _, q: (q.astype(np.float32) - 3) * np.float32(0.05),
            "torch": lambda torch, q: (q.float() - 3) * 0.05,
        },
    ),
    *(_fourier(name, _COMPLEX) for name in ("fft", "ifft", "fft2", "ifftn")),
    *(_fourier(name, WIDE_FLOATS) for name in ("rfft", "ihfft", "rfft2")),
    *(_fourier(name, _COMPLEX, _spectra) for name in ("irfft", "hfft", "irfft2")),
    Subject(
        "stft",
        WIDE_FLOATS,
        _audio,
        lambda x, window: lw.fft.stft(x, len(window), window=window),
        {"torch": lambda torch, x, w: torch.stft(x, len(w), window=w, return_complex=True)},
    ),
    Subject(
        "istft",
        WIDE_FLOATS,
        _frames,
        lambda x, window: lw.fft.istft(x, len(window), window=window),
        {"torch": lambda torch, x, window: torch.istft(x, len(window), window=window)},
    ),
]
