"""The functions of `lw.nn`, as subjects of the wide benchmark."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from lanewise import nn
from lanewise.bench.wide.subjects import Draw, Subject


def _subject(name: str, arguments: Callable[[Draw], list[Any]], **options: Any) -> Subject:
    def with_torch(torch: Any, *given: Any) -> Any:
        return getattr(torch.nn.functional, name)(*given, **options)

    ours = partial(getattr(nn, name), **options)
    return Subject(name, ("float32",), arguments, ours, {"torch": with_torch}, ("numpy", "torch"))


def _linear(draw: Draw) -> list[Any]:
    rows, depth = draw.matrix(longest=4096)
    columns = draw.between(4, min(draw.elements, 1024))
    return [draw.array(rows, depth), draw.array(columns, depth), draw.array(columns)]


def _convolution(rank: int, is_transposed: bool, draw: Draw) -> list[Any]:
    shape, filters = draw.image(rank), draw.between(2, 64)
    channels = (shape[1], filters) if is_transposed else (filters, shape[1])
    return [draw.array(*shape), draw.array(*channels, *[int(draw.random.choice([1, 3]))] * rank)]


def _windows(rank: int, draw: Draw) -> list[Any]:
    return [draw.array(*draw.image(rank)), draw.between(2, 3)]


def _row_norm(draw: Draw) -> list[Any]:
    rows, length = draw.matrix(longest=8192)
    return [draw.array(rows, length), (length,), draw.array(length)]


def _batch_norm(draw: Draw) -> list[Any]:
    x = draw.array(*draw.image(2))
    return [x, draw.array(x.shape[1]), np.abs(draw.array(x.shape[1])) + 1]


def _embedding(draw: Draw) -> list[Any]:
    tokens, width = draw.matrix(longest=2048)
    return [draw.random.integers(0, 1000, tokens), draw.array(1000, width)]


def _attention(draw: Draw) -> list[Any]:
    size = 4 if draw.elements < 1000 else int(draw.random.choice([32, 64, 128]))
    length = draw.between(2, min(draw.elements // size, 1024))
    return [draw.array(1, max(draw.elements // size // length, 1), length, size) for _ in "qkv"]


_POOLS = ("max_pool", "avg_pool", "adaptive_max_pool", "adaptive_avg_pool")
SUBJECTS = [
    _subject("linear", _linear),
    *(_subject(f"conv{rank}d", partial(_convolution, rank, False)) for rank in (1, 2, 3)),
    *(_subject(f"conv_transpose{rank}d", partial(_convolution, rank, True)) for rank in (1, 2)),
    *(_subject(f"{pool}{rank}d", partial(_windows, rank)) for pool in _POOLS for rank in (1, 2, 3)),
    _subject("interpolate", lambda draw: _windows(2, draw)[:1], scale_factor=2, mode="bilinear"),
    _subject("batch_norm", _batch_norm),
    _subject("group_norm", lambda draw: [draw.array(*draw.image(2)), 1]),
    *(_subject(name, _row_norm) for name in ("layer_norm", "rms_norm")),
    *(_subject(name, Draw.rows) for name in ("gelu", "silu", "relu")),
    _subject("embedding", _embedding),
    _subject("scaled_dot_product_attention", _attention),
]
