"""The functions of `lw.nn`, each called alone, beside torch's. Weights are ordinary arguments."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from lanewise import nn
from lanewise.bench.cases import Call, Case, Contest
from lanewise.bench.peers import torch_peer
from lanewise.runtime.arrays import Host

Maker = Callable[[np.random.Generator], Host]


def normal(*shape: int) -> Maker:
    return lambda random: random.standard_normal(shape, np.float32)


def positive(*shape: int) -> Maker:
    return lambda random: random.random(shape, np.float32) + 0.5


def channels_last(batch: int, channels: int, *lengths: int) -> Maker:
    return lambda random: np.moveaxis(normal(batch, *lengths, channels)(random), -1, 1)


def tokens(count: int, vocabulary: int) -> Maker:
    return lambda random: random.integers(0, vocabulary, count)


def require_close(expected: Host, result: Any) -> None:
    error = np.linalg.norm(np.asarray(result, np.float64) - expected) / np.linalg.norm(expected)
    if not error < 1e-4:
        raise AssertionError(f"the relative error is {error:.1e}")


def _converted(arguments: list[Any], convert: Callable[[Host], Any]) -> list[Any]:
    """Each array is copied first, in its own layout."""
    return [
        convert(argument.copy("K")) if isinstance(argument, np.ndarray) else argument
        for argument in arguments
    ]


def _contest(name: str, given: tuple[Any, ...], options: dict[str, Any]) -> Contest:
    """The check is that torch and lanewise agree, so the case also runs where torch is missing."""
    random = np.random.default_rng(0)
    function = getattr(nn, name)
    arguments = [value(random) if callable(value) else value for value in given]

    def ours() -> Call:
        return partial(function, *_converted(arguments, np.asarray), **options)

    def with_torch(torch: Any) -> Call:
        tensors = _converted(arguments, torch.from_numpy)
        return partial(getattr(torch.nn.functional, name), *tensors, **options)

    check = partial(require_close, ours()())
    return Contest(arguments[0], ours, {"torch": torch_peer(with_torch)}, check)


def _case(name: str, title: str, *arguments: Any, **options: Any) -> Case:
    return Case("nn", f"{name} {title}", partial(_contest, name, arguments, options))


def _in_both_layouts(name: str, title: str, *arguments: Any, **options: Any) -> list[Case]:
    shape = 1, 64, 56, 56
    return [
        _case(name, f"64x56², {title}", normal(*shape), *arguments, **options),
        _case(
            name, f"64x56², {title}, channels last", channels_last(*shape), *arguments, **options
        ),
    ]


_ATTENTION = "scaled_dot_product_attention"
_ROWS = normal(512, 768)
_SIGNAL = normal(1, 128, 1000)
_VOLUME = normal(1, 32, 16, 28, 28)

CASES = [
    _case("linear", "128x768 to 3072", normal(128, 768), normal(3072, 768), normal(3072)),
    _case("linear", "1x768 to 3072", normal(1, 768), normal(3072, 768), normal(3072)),
    _case("embedding", "512 of 30000x768", tokens(512, 30000), normal(30000, 768)),
    _case("conv1d", "128x1000, 3 taps", _SIGNAL, normal(128, 128, 3), padding=1),
    *_in_both_layouts("conv2d", "3x3", normal(64, 64, 3, 3), normal(64), padding=1),
    *_in_both_layouts("conv2d", "1x1 to 256", normal(256, 64, 1, 1)),
    *_in_both_layouts("conv2d", "depthwise", normal(64, 1, 3, 3), padding=1, groups=64),
    _case("conv2d", "3x224², 7x7 by 2", normal(1, 3, 224, 224), normal(64, 3, 7, 7), None, 2, 3),
    _case("conv3d", "32x16x28², 3x3x3", _VOLUME, normal(32, 32, 3, 3, 3), padding=1),
    _case("conv_transpose1d", "128x1000, 8 by 4", _SIGNAL, normal(128, 64, 8), None, 4, 2),
    *_in_both_layouts("conv_transpose2d", "4x4 by 2", normal(64, 32, 4, 4), None, 2, 1),
    _case("max_pool1d", "128x1000, by 2", _SIGNAL, 2),
    *_in_both_layouts("max_pool2d", "3x3 by 2", 3, 2, 1),
    _case("max_pool3d", "32x16x28², by 2", _VOLUME, 2),
    _case("avg_pool1d", "128x1000, by 2", _SIGNAL, 2),
    *_in_both_layouts("avg_pool2d", "by 2", 2),
    _case("avg_pool3d", "32x16x28², by 2", _VOLUME, 2),
    _case("adaptive_avg_pool1d", "128x1000 to 1", _SIGNAL, 1),
    *_in_both_layouts("adaptive_avg_pool2d", "to 1", 1),
    *_in_both_layouts("adaptive_avg_pool2d", "to 6", 6),
    _case("adaptive_avg_pool3d", "32x16x28² to 4", _VOLUME, 4),
    _case("adaptive_max_pool1d", "128x1000 to 1", _SIGNAL, 1),
    *_in_both_layouts("adaptive_max_pool2d", "to 7", 7),
    _case("adaptive_max_pool3d", "32x16x28² to 4", _VOLUME, 4),
    *_in_both_layouts("interpolate", "nearest by 2", scale_factor=2),
    *_in_both_layouts("interpolate", "bilinear by 2", scale_factor=2, mode="bilinear"),
    _case(
        "interpolate",
        "3x512² to 224, antialiased",
        normal(1, 3, 512, 512),
        224,
        mode="bicubic",
        antialias=True,
    ),
    *_in_both_layouts("batch_norm", "affine", normal(64), positive(64), normal(64), normal(64)),
    *_in_both_layouts("group_norm", "32 groups", 32, normal(64), normal(64)),
    _case("layer_norm", "512x768", _ROWS, (768,), normal(768), normal(768)),
    _case("rms_norm", "512x768", _ROWS, (768,), normal(768)),
    _case("gelu", "512x768", _ROWS),
    _case("silu", "512x768", _ROWS),
    _case("relu", "512x768", _ROWS),
    _case("relu", "16 elements", normal(16)),
    _case(_ATTENTION, "12x256x64", *[normal(1, 12, 256, 64)] * 3),
    _case(_ATTENTION, "12x512x64, causal", *[normal(1, 12, 512, 64)] * 3, is_causal=True),
    _case(
        _ATTENTION,
        "1 query, 1024 shared keys",
        normal(1, 32, 1, 64),
        *[normal(1, 8, 1024, 64)] * 2,
        enable_gqa=True,
    ),
]
