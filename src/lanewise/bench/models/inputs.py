"""Seeded inputs with the ranges and structure of real ones. The defaults are the timed sizes."""

from __future__ import annotations

from typing import TypeAlias

import numpy as np

from lanewise.runtime.arrays import Host

Feed: TypeAlias = dict[str, Host]

_SAMPLE_RATE = 16_000


def _normal(*shape: int, seed: int = 0) -> Host:
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def _patches(batch: int, channels: int, height: int, width: int) -> Host:
    """Noise at several scales, with unit variance, so that it has edges and flat areas."""
    total = np.zeros((batch, channels, height, width), np.float32)
    for side in (1, 4, 16, 64):
        coarse = _normal(batch, channels, height // side + 1, width // side + 1, seed=side)
        total += coarse.repeat(side, 2).repeat(side, 3)[..., :height, :width] / 2
    return total


def _tokens(batch: int, length: int) -> Host:
    """The range is in every vocabulary here, and has none of their special tokens."""
    return np.random.default_rng(0).integers(1000, 10_000, (batch, length), np.int64)


def _voice(batch: int, samples: int) -> Host:
    """A vowel-like sum of harmonics, over faint noise."""
    pitch = np.random.default_rng(0).uniform(100, 220, (batch, 1))
    phase = 2 * np.pi * pitch * np.arange(samples) / _SAMPLE_RATE
    harmonics = sum(np.sin(number * phase) / number for number in range(1, 12))
    return np.asarray(0.2 * harmonics + 0.01 * _normal(batch, samples), np.float32)


def image(batch: int = 1, height: int = 224, width: int = 224) -> Feed:
    return {"image": _patches(batch, 3, height, width)}


def page(batch: int = 1, height: int = 320, width: int = 320) -> Feed:
    """Lines of dark strokes on white, in [-1, 1]. On noise, a text detector finds nothing."""
    strokes = _normal(batch, 1, height // 6 + 1, width // 2 + 1) > 0.3
    ink = strokes.repeat(6, 2).repeat(2, 3)[..., :height, :width]
    rows, columns = np.ogrid[:height, :width]
    in_word = (rows % 48 >= 12) & (rows % 48 < 36) & (columns % 96 >= 12) & (columns % 12 < 8)
    paper = np.where(ink & in_word, np.float32(-0.8), np.float32(0.9))
    return {"x": np.clip(paper + 0.02 * _normal(batch, 3, height, width), -1, 1)}


def text_line(batch: int = 1, width: int = 320) -> Feed:
    return page(batch, 48, width)


def words(batch: int = 1, length: int = 64) -> Feed:
    return {"input_ids": _tokens(batch, length)}


def sentences(batch: int = 1, length: int = 128) -> Feed:
    """Every sentence but the first ends in padding."""
    lengths = np.random.default_rng(1).integers(length // 2 + 1, length + 1, (batch, 1))
    lengths[0] = length
    mask = (np.arange(length) < lengths).astype(np.int64)
    return {"input_ids": _tokens(batch, length) * mask, "attention_mask": mask}


def typed_sentences(batch: int = 1, length: int = 128) -> Feed:
    return {**sentences(batch, length), "token_type_ids": np.zeros((batch, length), np.int64)}


def decoder_step(layers: int, heads: int, batch: int = 1, length: int = 1, past: int = 128) -> Feed:
    """`length` new tokens, after `past` that are in the cache."""
    feed = {
        "input_ids": _tokens(batch, length),
        "attention_mask": np.ones((batch, past + length), np.int64),
        "position_ids": np.tile(np.arange(past, past + length, dtype=np.int64), (batch, 1)),
    }
    for layer in range(layers):
        keys, values = _normal(2, batch, heads, past, 64, seed=layer)
        feed[f"past_k{layer}"], feed[f"past_v{layer}"] = keys, values / 4
    return feed


def log_mel(batch: int = 1) -> Feed:
    """Thirty seconds, in the range of Whisper's features."""
    return {"mel": np.clip(0.4 * _patches(batch, 1, 80, 3000)[:, 0], -0.7, 1.3)}


def transcript(batch: int = 1, length: int = 16, frames: int = 1500) -> Feed:
    return {"input_ids": _tokens(batch, length), "audio_states": _normal(batch, frames, 384)}


def speech(batch: int = 1, samples: int = _SAMPLE_RATE) -> Feed:
    audio = _voice(batch, samples)
    return {"audio": audio / audio.std()}


def speech_chunk(batch: int = 1, rate: int = _SAMPLE_RATE) -> Feed:
    """Silero takes 32 ms of audio after 4 ms of context, at 8 or 16 kHz."""
    return {
        "input": _voice(batch, rate * 36 // 1000),
        "state": np.tanh(_normal(2, batch, 128)) / 4,
        "sr": np.array(rate, np.int64),
    }


def phonemes(batch: int = 1, length: int = 32) -> Feed:
    """Both of Piper's noise scales are zero, so that every engine has the same answer."""
    ids = np.random.default_rng(0).integers(14, 39, (batch, length), np.int64)  # The letters.
    ids[:, 1::2] = 0  # Piper puts a blank after each phoneme.
    ids[:, 0], ids[:, -1] = 1, 2  # These mark the start and the end.
    return {
        "input": ids,
        "input_lengths": np.full(batch, length, np.int64),
        "scales": np.array([0, 1, 0], np.float32),
    }


def noise(name: str, dtype: str, shape: tuple[int, ...]) -> Feed:
    """One example that varies smoothly, over an integer type's whole range or from 0 to 1."""
    walk = np.random.default_rng(0).standard_normal((1, *shape)).cumsum(1).cumsum(2)
    unit = (walk - walk.min()) / np.ptp(walk)
    if np.dtype(dtype).kind == "f":
        return {name: unit.astype(dtype)}
    limits = np.iinfo(dtype)
    return {name: np.rint(limits.min + unit * (limits.max - limits.min)).astype(dtype)}
