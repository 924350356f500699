"""What a benchmark is made of."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

from lanewise.runtime.arrays import Host

Call: TypeAlias = Callable[[], Any]
# Prepares the fastest ordinary form of a call, for a number of threads.
Contender: TypeAlias = Callable[[int], Call]


class Contest(NamedTuple):
    data: Host  # A plain copy of this is timed too.
    ours: Callable[[], Call]  # Each call that it prepares has memory of its own.
    peers: Mapping[str, Contender]  # By the name of the module that each needs.
    check: Callable[[Any], None]  # Raises if a contender's result is wrong.
    beside: Mapping[str, Contender] = {}  # Timed too, but no part of the ratio.


class Case(NamedTuple):
    group: str
    name: str
    prepare: Callable[[], Contest]
