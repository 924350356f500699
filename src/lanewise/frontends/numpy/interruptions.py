"""The ways that tracing stops short, and the user's line at which it did."""

from __future__ import annotations

import linecache
import sys
from types import FrameType
from typing import NamedTuple

from lanewise.ir.errors import ArgumentError, ArgumentTypeError

# A generator or an iterator would hold its stand-ins beyond the call, so it is given none.
WORKS_LATER = "it does its work after it has returned"


class UntraceableError(Exception):
    """The graph cannot hold this call, so NumPy must run it on real arrays. That is a *break*."""


class RefusalError(ArgumentTypeError):
    """The call ends here, with an error for the user."""


class DeviceRefusalError(RefusalError, ArgumentError):
    """It is a `ValueError` too, as the same mistake is for an operator."""


class NotPure(BaseException):
    """The function cannot be proved pure, so this attempt is discarded. It has changed nothing."""

    def __init__(self, reason: str, *, is_lasting: bool = True) -> None:
        """A reason that is not lasting lies in this call's arrays, and not in the function."""
        super().__init__(reason)
        self.reason = reason
        self.is_lasting = is_lasting


class SourceLine(NamedTuple):
    file: str
    line: int

    def __str__(self) -> str:
        text = linecache.getline(self.file, self.line).strip()
        return f'  File "{self.file}", line {self.line}\n    {text}'.rstrip()


def _users_frame() -> FrameType:
    frame = sys._getframe()
    while frame.f_back and _package_of(frame) in ("lanewise", "numpy", "torch"):
        frame = frame.f_back
    return frame


def _package_of(frame: FrameType) -> str:
    return str(dict.get(frame.f_globals, "__name__", "")).partition(".")[0]


def users_place() -> SourceLine:
    frame = _users_frame()
    return SourceLine(frame.f_code.co_filename, frame.f_lineno)


def called_operator() -> str:
    """The name of the lanewise operator that the user's code is in."""
    frame = sys._getframe()
    name = "an operator"
    users = _users_frame()
    while frame.f_back and frame is not users:
        if str(frame.f_globals.get("__name__")).startswith("lanewise.api."):
            name = f"lw.{frame.f_code.co_name}"
        frame = frame.f_back
    return name


def is_literal(value: object) -> bool:
    """Whether it is written in the user's function, and so is the same at every call."""
    return any(value is constant for constant in _users_frame().f_code.co_consts)


def refusal(message: str) -> RefusalError:
    return RefusalError(f"{message}\n{users_place()}")
