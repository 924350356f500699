"""Times a built function."""

from __future__ import annotations

import math
import statistics
import time
from collections.abc import Callable, Sequence


class Timings:
    """Seconds for one call, in each repeat."""

    def __init__(self, results: Sequence[float]) -> None:
        self.results = tuple(results)
        self.mean, self.median = statistics.fmean(results), statistics.median(results)
        self.min, self.max, self.std = min(results), max(results), statistics.pstdev(results)

    def __repr__(self) -> str:
        names = ("mean", "median", "min", "max", "std")
        return f"Timings({', '.join(f'{name}={getattr(self, name):.3g}' for name in names)})"


def time_calls(
    call: Callable[[], None],
    wait: Callable[[], None],
    number: int,
    repeat: int,
    least_seconds: float,
) -> Timings:
    """One warm-up, then repeats of `number` calls, or of as many more as take `least_seconds`."""
    call()
    wait()
    results: list[float] = []
    while len(results) < repeat:
        start = time.perf_counter()
        for _ in range(number):
            call()
        wait()
        elapsed = time.perf_counter() - start
        if elapsed >= least_seconds:
            results.append(elapsed / number)
        else:
            number = math.ceil(number * max(least_seconds / elapsed, 1.5))
    return Timings(results)
