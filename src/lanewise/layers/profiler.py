"""Times workloads as they run."""

from __future__ import annotations

from contextvars import ContextVar
from typing import NamedTuple

active: ContextVar[tuple[Profiler, ...]] = ContextVar("profilers", default=())


class Event(NamedTuple):
    name: str
    backend: str
    seconds: float


class Profiler:
    """Inside `with`, each run of this thread waits for its device, and adds to `events`."""

    def __init__(self) -> None:
        self.events: list[Event] = []

    def __enter__(self) -> Profiler:
        active.set((*active.get(), self))
        return self

    def __exit__(self, *exception: object) -> None:
        active.set(active.get()[:-1])

    def __str__(self) -> str:
        times: dict[tuple[str, str], list[float]] = {}
        for name, backend, seconds in self.events:
            times.setdefault((name, backend), []).append(seconds)
        return "\n".join(
            f"{name} on {backend}: {len(own)} runs of {1e6 * sum(own) / len(own):,.1f} µs"
            for (name, backend), own in times.items()
        )
