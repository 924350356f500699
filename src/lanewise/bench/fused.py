"""The cases for `lw.jit`."""

from __future__ import annotations

import shutil
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from lanewise.api.jit import jit
from lanewise.api.softmax import softmax
from lanewise.api.spectrogram import stft
from lanewise.bench.cases import Call, Case, Contest
from lanewise.bench.peers import torch_peer
from lanewise.bench.softmax import numpy_softmax
from lanewise.runtime.arrays import Host


def _contest(
    ours: Callable[..., Any], theirs: Callable[..., Any], arrays: list[Host], expected: Host
) -> Contest:
    """`theirs` is given the torch module too. Every contender allocates its result."""

    def with_torch(compiles: bool, torch: Any) -> Call:
        function = partial(theirs, torch)
        tensors = (torch.from_numpy(array.copy()) for array in arrays)
        return partial(torch.compile(function) if compiles else function, *tensors)

    return Contest(
        arrays[0],
        lambda: partial(jit(ours), *map(np.copy, arrays)),
        {"torch": torch_peer(partial(with_torch, False))},
        lambda result: np.testing.assert_allclose(result, expected, 1e-4, 1e-6),
        {"torch.compile": torch_peer(partial(with_torch, True))} if shutil.which("g++") else {},
    )


def attention() -> Contest:
    scores = np.random.default_rng(0).standard_normal((12, 512, 512), np.float32)
    mask = np.triu(np.full((512, 512), -np.inf, np.float32), 1)
    return _contest(
        lambda x, mask: softmax(x * 0.125 + mask),
        lambda torch, x, mask: torch.softmax(x * 0.125 + mask, -1),
        [scores, mask],
        numpy_softmax(scores * 0.125 + mask),
    )


def log_mel() -> Contest:
    random = np.random.default_rng(0)
    audio = random.standard_normal(480_000, np.float32)
    window = np.hanning(401)[:-1].astype("f4")
    bands = random.random((80, 201), np.float32)

    def ours(audio: Any, window: Any, bands: Any) -> Any:
        power = np.abs(stft(audio, 400, 160, window=window)) ** 2
        return np.log10(np.maximum(bands @ power, 1e-10))

    def theirs(torch: Any, audio: Any, window: Any, bands: Any) -> Any:
        power = torch.stft(audio, 400, 160, window=window, return_complex=True).abs() ** 2
        return (bands @ power).clamp(min=1e-10).log10()

    frames = np.lib.stride_tricks.sliding_window_view(np.pad(audio, 200, "reflect"), 400)[::160]
    expected = np.log10(bands @ np.abs(np.fft.rfft(frames * window.astype(float))).T ** 2)
    return _contest(ours, theirs, [audio, window, bands], expected)


CASES = [
    Case("attention", "softmax(x * 0.125 + mask)", attention),
    Case("log-mel", "480,000 samples, 80 bands", log_mel),
]
