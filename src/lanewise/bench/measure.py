"""Runs one case: checks every contender, then times them."""

from __future__ import annotations

import warnings
from functools import partial
from importlib.util import find_spec
from typing import NamedTuple

import numpy as np

from lanewise.bench.cases import Case
from lanewise.bench.timing import concurrent_timer, medians, timer
from lanewise.runtime.threads import get_num_threads, set_num_threads

_NEEDS = {
    "onnxruntime": ("onnxruntime", "onnx"),
    "mkl_fft": ("mkl_fft", "threadpoolctl"),
    "torch.compile": ("torch",),
}


class CaseTimes(NamedTuple):
    """Times are in seconds."""

    group: str
    case: str
    lanewise: float
    peers: dict[str, float]
    copy: float
    ratio: float | None  # The fastest peer's time over ours.
    all_cores: float
    gain: float  # What all cores gain over one.
    independent_gain: float  # What as many separate calls gain, each on one core.


def measure(case: Case, threads: int, rounds: int) -> CaseTimes:
    """The comparison gives each contender `threads`."""
    contest, cores = case.prepare(), get_num_threads()
    ours = contest.ours()
    with warnings.catch_warnings(action="ignore"):
        peers = {
            name: prepare(threads)
            for name, prepare in {**contest.peers, **contest.beside}.items()
            if all(map(find_spec, _NEEDS.get(name, [name])))
        }
    for call in (ours, *peers.values()):
        contest.check(call())

    def on(count: int) -> partial[None]:
        return partial(set_num_threads, count)

    try:
        timers = {name: timer(call) for name, call in peers.items()}
        timers["lanewise"] = timer(ours, on(threads))
        timers["copy"] = timer(partial(np.copyto, np.empty_like(contest.data), contest.data))
        times = medians(timers, rounds, rest=0.15 * (threads > 1))
        separate = concurrent_timer([contest.ours() for _ in range(cores)], on(1))
        scaling = medians(
            {"one": timer(ours, on(1)), "all": timer(ours, on(cores)), "separate": separate}, rounds
        )
    finally:
        set_num_threads(cores)
    our_time, copy = times.pop("lanewise"), times.pop("copy")
    rivals = [time for name, time in times.items() if name in contest.peers]
    ratio = min(rivals) / our_time if rivals else None
    return CaseTimes(
        group=case.group,
        case=case.name,
        lanewise=our_time,
        peers=times,
        copy=copy,
        ratio=ratio,
        all_cores=scaling["all"],
        gain=scaling["one"] / scaling["all"],
        independent_gain=scaling["one"] / scaling["separate"],
    )
