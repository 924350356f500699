"""Draws the cases, checks and times each, and lists the worst first."""

from __future__ import annotations

import itertools
import statistics
import warnings
import zlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from lanewise.bench.tables import microseconds, ratio, table
from lanewise.bench.timing import medians, timer
from lanewise.bench.wide import expressions, networks, operators
from lanewise.bench.wide.interfaces import INTERFACES, Calls, is_installed
from lanewise.bench.wide.subjects import REGIMES, Draw, Subject
from lanewise.ir.errors import Error
from lanewise.runtime.threads import get_num_threads, set_num_threads
from lanewise.runtime.torch_tensors import is_tensor
from lanewise.tuning.measure import length
from lanewise.tuning.progress import progress

SUBJECTS = [*operators.SUBJECTS, *networks.SUBJECTS, *expressions.SUBJECTS]
_BATCH_SECONDS = 0.002
_HOPELESS = 4  # A peer that is so many times slower than another is timed only once.
_LEAST_RATIO, _SHORT_SECONDS = 0.9, 2e-6


class WideCase(NamedTuple):
    subject: Subject
    interface: str
    dtype: str
    regime: str

    @property
    def words(self) -> tuple[str, ...]:
        return self.subject.name, self.interface, self.dtype, self.regime


class WideTimes(NamedTuple):
    """Times are in seconds."""

    function: str
    interface: str
    dtype: str
    sizes: str
    lanewise: float
    peer: str  # The fastest.
    peer_seconds: float

    @property
    def ratio(self) -> float:
        return self.peer_seconds / self.lanewise

    @property
    def is_slow(self) -> bool:
        """Where the peer takes next to no time, it is enough that we do too."""
        return self.ratio < _LEAST_RATIO and self.lanewise > _SHORT_SECONDS


def select(words: Sequence[str]) -> list[WideCase]:
    """A word names a function, an interface, a dtype or a regime. Words of one kind add up."""
    cases = [
        WideCase(subject, *rest)
        for subject in SUBJECTS
        for rest in itertools.product(subject.interfaces, subject.dtypes, REGIMES)
    ]
    kinds = [set(column) for column in zip(*(case.words for case in cases), strict=True)]
    if unknown := set(words).difference(*kinds):
        raise ValueError(f"{min(unknown)!r} is no function, interface, dtype or regime")
    wanted = [kind.intersection(words) or kind for kind in kinds]
    return [
        case
        for case in cases
        if all(map(set.__contains__, wanted, case.words))
        and is_installed(INTERFACES[case.interface].needs)
        and any(map(is_installed, case.subject.peers))
    ]


def run(cases: Sequence[WideCase], seed: int, threads: int, rounds: int) -> list[WideTimes]:
    from threadpoolctl import threadpool_limits

    cores, results = get_num_threads(), []
    if is_installed("torch"):
        import torch

        torch.set_num_threads(threads)
    set_num_threads(threads)
    limits = threadpool_limits(threads)  # NumPy's BLAS gets as many as the others.
    try:
        for number, case in enumerate(cases, 1):
            with progress(f"[{number}/{len(cases)}] {' '.join(case.words)}"):
                with warnings.catch_warnings(action="ignore"):
                    results.append(_measure(case, seed, rounds))
    finally:
        set_num_threads(cores)
        limits.restore_original_limits()
    return sorted(results, key=lambda result: result.ratio)


def _measure(case: WideCase, seed: int, rounds: int) -> WideTimes:
    # A case's sizes do not depend on which others were chosen.
    random = np.random.default_rng([seed, zlib.crc32(" ".join(case.words).encode())])
    arguments = case.subject.arguments(Draw(random, case.regime, case.dtype))
    calls = INTERFACES[case.interface].calls(case.subject, arguments)
    sizes = " ".join(str(getattr(x, "shape", x)) for x in arguments[:2])
    if not case.subject.is_random:
        _check(calls, f"{' '.join(case.words)} {sizes}")
    timers = {name: timer(call, seconds=_BATCH_SECONDS) for name, call in calls.peers.items()}
    first = medians(timers, 1)
    timers = {name: timers[name] for name in first if first[name] < _HOPELESS * min(first.values())}
    times = medians({**timers, "lanewise": timer(calls.ours, seconds=_BATCH_SECONDS)}, rounds)
    ours, fastest = times.pop("lanewise"), min(times, key=times.__getitem__)
    return WideTimes(
        case.subject.name, case.interface, case.dtype, sizes, ours, fastest, times[fastest]
    )


def _check(calls: Calls, description: str) -> None:
    """It finds a wrong call, not a small error: the tests hold the bounds."""
    ours, theirs = _first_array(calls.ours()), _first_array(next(iter(calls.peers.values()))())
    tolerance = 0.1 if ours.dtype == np.float16 else 1e-3
    wanted = theirs.astype(complex)
    if not length(ours - wanted) <= tolerance * length(wanted) + 1e-4:
        raise Error(f"{description}: the result differs from the peer's")


def _first_array(result: Any) -> Any:
    array = result[0] if isinstance(result, tuple) else result
    if is_tensor(array):
        array = array.int_repr() if array.is_quantized else array.resolve_conj()
    return np.asarray(array)


def text(results: Sequence[WideTimes], seed: int) -> str:
    rows = [["function", "interface", "dtype", "sizes", "lanewise", "peer", "", "ratio"]]
    for result in results:
        times = microseconds(result.lanewise), result.peer, microseconds(result.peer_seconds)
        rows.append([*result[:4], *times, ratio(result.ratio)])
    mean = statistics.geometric_mean(result.ratio for result in results)
    slow = sum(result.is_slow for result in results)
    return (
        f"{table(rows)}\n\nSeed {seed}, times in µs. "
        f"The mean of {len(results)} cases is {mean:.2f}. "
        f"{slow} are under {_LEAST_RATIO}, and take over {_SHORT_SECONDS * 1e6:.0f} µs."
    )
