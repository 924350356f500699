"""`tvm.autotvm.measure`: how a candidate's logged time is taken."""

from __future__ import annotations

import statistics
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from lanewise.driver.timing import time_calls
from lanewise.ir.errors import ArgumentError
from lanewise.tvm.aliasing import missing


@dataclass(frozen=True)
class LocalBuilder:
    """Candidates are built in this process, one at a time, so these settings are only hints."""

    timeout: float = 10
    n_parallel: int | None = None
    build_func: str = "default"

    def __post_init__(self) -> None:
        if self.build_func != "default":
            raise ArgumentError(f'build_func is {self.build_func!r}, but must be "default"')


@dataclass(frozen=True)
class LocalRunner:
    """Only `number`, `repeat` and `min_repeat_ms` have an effect. The rest are hints."""

    timeout: float = 10
    number: int = 4
    repeat: int = 3
    min_repeat_ms: float = 0
    cooldown_interval: float = 0
    enable_cpu_cache_flush: bool = False

    def __post_init__(self) -> None:
        if self.number < 1 or self.repeat < 1:
            raise ArgumentError(
                f"number and repeat are {self.number} and {self.repeat}, but must be at least 1"
            )

    def seconds_of(self, call: Callable[[], None]) -> float:
        """The call must wait for its device."""
        least_seconds = self.min_repeat_ms / 1000
        timings = time_calls(call, lambda: None, self.number, self.repeat, least_seconds)
        return float(statistics.median(timings.results))


class MeasureOption(NamedTuple):
    builder: LocalBuilder
    runner: LocalRunner


def measure_option(builder: Any = "local", runner: Any = "local") -> MeasureOption:
    builder = LocalBuilder() if builder == "local" else builder
    runner = LocalRunner() if runner == "local" else runner
    if not isinstance(builder, LocalBuilder):
        raise ArgumentError(f'builder is {builder!r}, but must be "local" or a LocalBuilder')
    if not isinstance(runner, LocalRunner):
        raise ArgumentError(f'runner is {runner!r}, but must be "local" or a LocalRunner')
    return MeasureOption(builder, runner)


__getattr__ = missing(__name__)
