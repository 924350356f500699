"""Errors that point at the line of the user's function."""

from __future__ import annotations

import sys
import traceback

from lanewise.ir.errors import ArgumentTypeError


def located(message: str) -> str:
    for frame, line in traceback.walk_stack(sys._getframe()):
        if frame.f_globals.get("__name__", "").partition(".")[0] not in ("lanewise", "numpy"):
            place = traceback.FrameSummary(frame.f_code.co_filename, line, frame.f_code.co_name)
            return f'{message}\n  File "{place.filename}", line {line}\n    {place.line}'.rstrip()
    return message


def unsupported(what: str, advice: str = "") -> ArgumentTypeError:
    return ArgumentTypeError(located(f"lw.jit cannot trace {what}" + f": {advice}" * bool(advice)))
