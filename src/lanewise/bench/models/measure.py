"""Runs one model on one input: checks every engine's answer, then times them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from textwrap import shorten
from typing import Any, NamedTuple

import numpy as np

from lanewise.bench.cases import Call
from lanewise.bench.models import engines
from lanewise.bench.models.accuracy import largest_error, tolerance
from lanewise.bench.models.engines import REFERENCE, EngineRequest, Inference
from lanewise.bench.models.inputs import Feed
from lanewise.bench.models.limits import least_seconds
from lanewise.bench.timing import medians, timer, wait_until_idle
from lanewise.ir.errors import Error
from lanewise.runtime.arrays import Host
from lanewise.runtime.threads import get_num_threads, set_num_threads
from lanewise.transforms.quantized import is_quantized


class TimedModel(NamedTuple):
    name: str
    path: Callable[[], Path]  # This may download or export the model.
    feeds: Callable[[Any], Mapping[str, Feed]]  # Gives the compiled model's inputs, by label.


class ModelTimes(NamedTuple):
    """Times are in seconds."""

    lanewise: float
    peers: dict[str, float]
    ratio: float | None  # The fastest peer's time over ours.
    flops: float
    limit: float | None  # The least time that the machine allows a float model.
    error: float | None  # Our relative L2 distance from the reference, in the worst output.
    left_out: dict[str, str]  # Why each installed peer that has no time has none.


def measure(model: Any, path: Path, feed: Feed, threads: int, rounds: int) -> ModelTimes:
    """Raises if our answer is wrong. A peer that fails or is wrong is left out."""
    threads_before = get_num_threads()
    set_num_threads(threads)
    try:
        ours = model.run(feed)
        task = EngineRequest(path, feed, list(ours), threads)
        peers, answers, left_out = _prepare_peers(task)
        arrays = model.prepared([feed[port.name] for port in model.inputs])
        quantized = is_quantized(model.binding_for(arrays).plan.graph)
        error = None
        reference = next(iter(engines.peers_for(path)))
        if reference in answers:
            expected = answers[reference]
            if quantized and reference == REFERENCE:
                expected = engines.nearest_answer(task, expected, list(ours.values()))
            allowed_error = tolerance(expected, is_quantized=quantized)
            error = largest_error(ours.values(), expected)
            if error > allowed_error:
                raise Error(_disagreement("our", reference, error))
            if not quantized:  # A quantized model's peers may round as they like.
                for name, answer in answers.items():
                    peer_error = largest_error(answer, expected)
                    if peer_error > allowed_error:
                        left_out[name] = _disagreement("its", reference, peer_error)
                        del peers[name]
        flops = float(model.profile(**feed).flops)
        limit = None if quantized else least_seconds(model, feed, flops, threads)
        calls: dict[str, Call] = {**peers, "lanewise": partial(model.run, feed)}
        # An engine's idle threads spin for a while, and would take cores from the next engine.
        timers = {name: timer(call, wait_until_idle) for name, call in calls.items()}
        times = medians(timers, rounds)
    finally:
        set_num_threads(threads_before)
    seconds = times.pop("lanewise")
    ratio = min(times.values()) / seconds if times else None
    return ModelTimes(seconds, times, ratio, flops, limit, error, left_out)


def _prepare_peers(
    task: EngineRequest,
) -> tuple[dict[str, Inference], dict[str, Sequence[Host]], dict[str, str]]:
    """The call and the answer of each peer that works, and the complaint of each that does not."""
    calls: dict[str, Inference] = {}
    answers: dict[str, Sequence[Host]] = {}
    complaints: dict[str, str] = {}
    for name, prepare in engines.peers_for(task.path).items():
        if name not in engines.installed():
            continue
        try:
            call = prepare(task)
            answers[name] = [np.array(output) for output in call()]
            calls[name] = call
        except Exception as error:  # The peers' errors have no other base class in common.
            complaints[name] = shorten(str(error) or type(error).__name__, 200)
    return calls, answers, complaints


def _disagreement(whose: str, reference: str, error: float) -> str:
    return f"{whose} answer differs from {reference}'s by {error:.1e}, in relative L2"
