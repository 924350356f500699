"""Sampling from logits."""

from __future__ import annotations

import functools
import math
import os
import sys
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from lanewise.api.arguments import integer
from lanewise.api.dispatch import host_of, recorded, run_many
from lanewise.api.hints import Plain, Same
from lanewise.ops.numbers import real_number
from lanewise.ops.ordering.sampling import RULES, Sample
from lanewise.runtime.arrays import Deferred, Host, like, unboxed
from lanewise.runtime.shortcuts import note_constants, repeatable
from lanewise.runtime.torch_tensors import is_recorded, is_tensor

Seed: TypeAlias = "int | np.random.Generator | None"
PerRow: TypeAlias = "Sequence[Any] | Plain"

_ALL = 2**62  # As a top_k.
UNSET = {"temperature": 1.0, "top_k": _ALL, "top_p": 1.0, "min_p": 0.0}
_PLAIN = {float, int, type(None)}
_ZERO = np.zeros((), np.int64)


@repeatable
def sample(
    logits: Same | Plain,
    *,
    temperature: float | PerRow = 1.0,
    top_k: int | PerRow | None = None,
    top_p: float | PerRow | None = None,
    min_p: float | PerRow | None = None,
    rng: Seed | PerRow = None,
) -> Same:
    """One int64 index from each row of the last axis, drawn by its softmax.

    Each setting may also be an array or a list, with an element for each row.

    Args:
        temperature: Divides the logits. 0 takes the first of the largest.
        top_k: Draw from only this many of the largest, or all if there are fewer.
        top_p: Of those, draw from the fewest largest whose share reaches this. In (0, 1].
        min_p: Of those, draw from the ones that are at least this many times as likely as the best.
        rng: A seed, or a generator, from which each row takes one number.
    """
    given: tuple[Any, ...] = temperature, top_k, top_p, min_p
    if is_recorded(logits):
        return recorded(sample, "sample", logits, **dict(zip(UNSET, given, strict=True)), rng=rng)
    source = logits if type(logits) is np.ndarray else _array(logits, "logits")
    shape = tuple(source.shape)
    if not shape or not (shape[-1] or 0 in shape[:-1]):
        raise ValueError(f"the shape of logits is {shape}, but each row needs a finite value")
    if isinstance(source, Deferred) or not _PLAIN.issuperset(map(type, given)):
        numbers, arrays = _settings(*given)
    else:
        numbers, arrays = _plain_settings(*given)
    # A greedy choice draws nothing, so a jitted function that makes one has no effect.
    is_greedy = rng is None and numbers[0] == 0
    seeds, are_seeds = (_ZERO, True) if is_greedy else _seeds(rng, shape[:-1])
    sources = {"logits": source, "rng": seeds, **arrays}
    (drawn,) = run_many(_make, (*numbers, are_seeds), sources, None, logits)
    note_constants(_ZERO)
    return unboxed(like(logits, drawn))


def _settings(*given: Any) -> tuple[list[float | None], dict[str, Any]]:
    """The number for each setting, or else None, and then the arrays of those others."""
    numbers, arrays = [], {}
    for name, value in zip(UNSET, given, strict=True):
        if _is_for_each_row(value):
            arrays[name] = _array(filled(value, UNSET[name]), name)
        numbers.append(None if name in arrays else _number(name, value))
    return numbers, arrays


_plain_settings = functools.lru_cache(1024, typed=True)(_settings)


def _array(value: Any, name: str) -> Any:
    return value if isinstance(value, Deferred) or is_tensor(value) else host_of(value, name)


def _is_for_each_row(value: Any) -> bool:
    if value is None or type(value) in (float, int):
        return False
    return isinstance(value, list | tuple | range) or getattr(value, "ndim", 0) > 0


def filled(value: Any, unset: float) -> Any:
    """In a list, None stands for a row without this setting."""
    if not isinstance(value, list | tuple):
        return value
    return [unset if item is None else filled(item, unset) for item in value]


def _number(name: str, value: Any) -> float:
    if value is None and name != "temperature":
        return float(UNSET[name])
    number = min(integer(value, name), _ALL) if name == "top_k" else real_number(value, name)
    if not RULES[name].holds(number):
        raise ValueError(f"{name} is {value}, but {RULES[name].wording}")
    return float(number)


def _seeds(rng: Any, shape: tuple[int, ...]) -> tuple[Any, bool]:
    """An integer for each row, and whether those are seeds that the kernel has yet to draw from."""
    if not _is_for_each_row(rng):
        return _random_bits(rng, shape), False
    seeds = _array(rng, "rng")
    if is_tensor(seeds):
        return seeds, True
    if isinstance(rng, list | tuple) and seeds.dtype.kind == "f":  # Some seed needs all 64 bits.
        seeds = np.array(rng, object)
    if seeds.dtype != object:
        return seeds, True
    return np.array([_random_bits(one, ()) for one in seeds.flat], np.int64).reshape(
        seeds.shape
    ), False


def _random_bits(rng: Seed, shape: tuple[int, ...]) -> Host:
    # If that module has not been imported, nothing is being traced.
    if type(rng) is not int and (tracing := sys.modules.get("lanewise.frontends.numpy.trace")):
        tracing.note_effect("lw.sample draws new random numbers at each call")
    if rng is None:  # Making a generator would take longer than most calls do.
        return np.frombuffer(os.urandom(8 * math.prod(shape)), np.int64).reshape(shape)
    return np.asarray(np.random.default_rng(rng).bit_generator.random_raw(shape)).view(np.int64)


def _make(rank: int, *options: Any) -> Sample:
    return Sample(*options)
