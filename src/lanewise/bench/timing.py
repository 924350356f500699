"""Times calls side by side."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeAlias

from lanewise.bench.cases import Call

Timer: TypeAlias = Callable[[], float]  # Seconds for one call.

_BATCH_SECONDS = 0.015
_POLL_SECONDS = 0.02
_LONGEST_WAIT_SECONDS = 1.0


def timer(call: Call, before: Call = lambda: None, seconds: float = _BATCH_SECONDS) -> Timer:
    """Times batches of calls, each after `before` and a warm-up."""
    before()
    repeats = _repeats(call, seconds)

    def run() -> float:
        before()
        _batch(call, repeats // 4 + 1)
        return _batch(call, repeats)

    return run


def concurrent_timer(calls: Sequence[Call], before: Call) -> Timer:
    """Times calls that run at once, each on a Python thread, and gives the time for each call."""
    before()
    repeats = 2 * _repeats(calls[0])

    def run() -> float:
        before()
        with ThreadPoolExecutor(len(calls)) as threads:
            return max(threads.map(lambda call: _batch(call, repeats), calls)) / len(calls)

    return run


def medians(timers: Mapping[str, Timer], rounds: int, rest: float = 0) -> dict[str, float]:
    """The contenders take turns, so that a noisy moment costs each of them one round.

    They `rest` for some seconds in between, where one's idle threads would spin into the next turn.
    """

    def turn(run: Timer) -> float:
        time.sleep(rest)
        return run()

    samples = [{name: turn(run) for name, run in timers.items()} for _ in range(rounds)]
    return {name: statistics.median(sample[name] for sample in samples) for name in timers}


def wait_until_idle() -> None:
    """Sleeps until this process's other threads have stopped spinning, or for at most a second."""
    deadline = time.perf_counter() + _LONGEST_WAIT_SECONDS
    while time.perf_counter() < deadline:
        busy_before = time.process_time()
        time.sleep(_POLL_SECONDS)
        if time.process_time() - busy_before < _POLL_SECONDS / 10:
            return


def _repeats(call: Call, seconds: float = _BATCH_SECONDS) -> int:
    call()
    return 1 if _batch(call, 1) > seconds else max(int(seconds / _batch(call, 3)), 1)


def _batch(call: Call, repeats: int) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        call()
    return (time.perf_counter() - start) / repeats
