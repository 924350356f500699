"""Whatever remembers launches. All are cleared when their tables grow too large together."""

from __future__ import annotations

import weakref
from typing import Protocol


class LaunchCache(Protocol):
    def clear(self) -> None: ...


launch_caches: weakref.WeakSet[LaunchCache] = weakref.WeakSet()
