"""Repairs a forked child, which has the state of its parent's other threads but not the threads."""

from __future__ import annotations

import importlib
import os
import sys
import threading
from collections.abc import Callable

generation = 0  # How many forks lie behind this process. It is quicker to read than its id.


def after_fork(repair: Callable[[], None]) -> None:
    """Call `repair` in each forked child, on the systems that can fork."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=repair)


def _count_fork() -> None:
    global generation
    generation += 1


def _abandon_imports() -> None:
    """Treat the imports of our modules that other threads had begun as if they had failed.

    Much of lanewise is imported on first use, and the child would wait for ever on such a module's
    lock. Python has no public way to drop one. To wait for the import before the fork could
    deadlock the parent, since other libraries' fork handlers hold locks that an import may need.
    """
    locks = getattr(getattr(importlib, "_bootstrap", None), "_module_locks", {})
    for name, reference in list(locks.items()):
        owner = getattr(reference(), "owner", None)
        if name.startswith("lanewise.") and owner not in (None, threading.get_ident()):
            del locks[name]
            spec = getattr(sys.modules.get(name), "__spec__", None)
            if getattr(spec, "_initializing", False):
                del sys.modules[name]


after_fork(_abandon_imports)
after_fork(_count_fork)
