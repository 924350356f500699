"""Finds the user's own line, for errors to point at."""

from __future__ import annotations

import sys
import traceback
from types import FrameType

from lanewise.ir.errors import ArgumentTypeError


def _users_frame() -> FrameType:
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").split(".")[0] in (
        "lanewise",
        "numpy",
    ):
        frame = frame.f_back
    return frame


def is_literal(value: object) -> bool:
    """Whether it is written in the user's function, and so is the same at every call."""
    return any(value is each for each in _users_frame().f_code.co_consts)


def located(message: str) -> str:
    (place,) = traceback.extract_stack(_users_frame(), 1)
    return f'{message}\n  File "{place.filename}", line {place.lineno}\n    {place.line}'.rstrip()


def unsupported(what: str, advice: str = "") -> ArgumentTypeError:
    return ArgumentTypeError(located(f"lw.jit cannot trace {what}" + f": {advice}" * bool(advice)))
