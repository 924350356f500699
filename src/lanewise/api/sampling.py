"""Sampling from logits."""

from __future__ import annotations

import math
import os

import numpy as np

from lanewise.api.arguments import integer
from lanewise.api.dispatch import on_cpu, recorded, run_many
from lanewise.api.hints import Plain, Same
from lanewise.ir.dtypes import DType
from lanewise.ops.numbers import real_number
from lanewise.ops.ordering.operator import Order
from lanewise.ops.ordering.sampling import Sample
from lanewise.runtime.arrays import Host, like, unboxed
from lanewise.runtime.torch_tensors import is_recorded


def sample(
    logits: Same | Plain,
    *,
    temperature: float = 1.0,
    top_k: int | None = None,
    top_p: float | None = None,
    rng: int | np.random.Generator | None = None,
) -> Same:
    """One int64 index from each row of the last axis, drawn by its softmax.

    Args:
        temperature: Divides the logits. 0 takes the first of the largest.
        top_k: Draw from only this many of the largest, or all if there are fewer.
        top_p: Of those, draw from the fewest largest whose share reaches this. In (0, 1].
        rng: A seed, or a generator, from which each row takes one number.
    """
    if is_recorded(logits):
        options = {"temperature": temperature, "top_k": top_k, "top_p": top_p, "rng": rng}
        return recorded(sample, "sample", logits, **options)
    host, heat = on_cpu(logits, "logits", "sample"), real_number(temperature, "temperature")
    share = 1.0 if top_p is None else real_number(top_p, "top_p")
    if heat < 0:
        raise ValueError(f"temperature is {temperature}, but must not be negative")
    if not 0 < share <= 1:
        raise ValueError(f"top_p is {top_p}, but must be above 0 and at most 1")
    if top_k is not None and integer(top_k, "top_k") < 1:
        raise ValueError(f"top_k is {top_k}, but must be at least 1, or None")
    if not host.ndim or not (host.shape[-1] or 0 in host.shape[:-1]):
        raise ValueError(f"the shape of logits is {host.shape}, but each row needs a finite value")
    sources = {"logits": host, "seeds": _seeds(rng, host.shape[:-1])}
    count = 1 if heat == 0 else top_k and int(top_k)
    if count and count < host.shape[-1]:
        (sources["candidates"],) = run_many(_best, (count,), {"logits": host}, None, logits)
    beta = min(1 / (heat or 1), DType.float64.highest)
    (drawn,) = run_many(_make, (beta, share), sources, None, logits)
    return unboxed(like(logits, drawn))


def _seeds(rng: int | np.random.Generator | None, shape: tuple[int, ...]) -> Host:
    if rng is None:  # Making a generator would take longer than most calls do.
        return np.frombuffer(os.urandom(8 * math.prod(shape)), np.int64).reshape(shape)
    return np.asarray(np.random.default_rng(rng).bit_generator.random_raw(shape)).view(np.int64)


def _best(rank: int, count: int) -> Order:
    return Order(rank - 1, descending=True, outputs=("indices",), kept=count)


def _make(rank: int, beta: float, top_p: float) -> Sample:
    return Sample(beta, top_p)
