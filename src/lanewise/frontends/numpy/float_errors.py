"""Kernels report no floating-point errors, so NumPy must do the work wherever it traps them."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

# `np.geterr` takes longer than a replayed call, so it is asked only when this private variable has
# changed. If a NumPy lacks the variable, `object` gives something new each time.
_variable = getattr(np._core.umath, "_extobj_contextvar", None)  # type: ignore[attr-defined]
_settings: Callable[[], object] = object if _variable is None else _variable.get
_quiet_settings: object = None


def are_trapped() -> bool:
    """Whether `np.errstate` or `np.seterr` has asked for more than a warning."""
    global _quiet_settings
    settings = _settings()
    if settings is _quiet_settings:
        return False
    if not set(np.geterr().values()) <= {"ignore", "warn"}:
        return True
    _quiet_settings = settings
    return False
