"""Times workloads as they run."""

from __future__ import annotations

from contextvars import ContextVar
from typing import NamedTuple

active_profilers: ContextVar[tuple[Profiler, ...]] = ContextVar("profilers", default=())


class Event(NamedTuple):
    name: str
    backend: str
    seconds: float


class Profiler:
    """Inside `with`, each run of this thread waits for its device, and adds to `events`."""

    def __init__(self) -> None:
        self.events: list[Event] = []

    def __enter__(self) -> Profiler:
        active_profilers.set((*active_profilers.get(), self))
        return self

    def __exit__(self, *exception: object) -> None:
        active_profilers.set(active_profilers.get()[:-1])

    def __str__(self) -> str:
        times: dict[tuple[str, str], list[float]] = {}
        for name, backend, seconds in self.events:
            times.setdefault((name, backend), []).append(seconds)
        return "\n".join(
            f"{name} on {backend}: {len(runs)} runs of {1e6 * sum(runs) / len(runs):,.1f} µs"
            for (name, backend), runs in times.items()
        )
