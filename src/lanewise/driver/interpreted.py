"""Runs a built kernel in the interpreter, which checks every access."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from lanewise.ir.errors import Error
from lanewise.ir.interpreter import interpret
from lanewise.ir.statements import Function
from lanewise.runtime.arrays import Host
from lanewise.runtime.entry import OVERLAP, READ_ONLY, Span


class Interpreted:
    """Stands in for compiled code. The function's buffers come before its scalars."""

    def __init__(self, function: Function) -> None:
        self.function = function

    def bind(
        self,
        spans: Sequence[Span],
        scalars: Sequence[int | float],
        *,
        releases_gil: bool,
        threaded: bool,
    ) -> Callable[..., int]:
        def run(*hosts: Host) -> int:
            for at, (host, span) in enumerate(zip(hosts, spans, strict=True)):
                if span.written and not host.flags.writeable:
                    return READ_ONLY
                others = (*hosts[:at], *hosts[at + 1 :])
                if span.written and any(np.may_share_memory(host, other) for other in others):
                    return OVERLAP
            interpret(
                self.function, dict(zip(self.function.parameters, (*hosts, *scalars), strict=True))
            )
            return 0

        return run

    def error(self, status: int) -> Exception:
        return Error(f"the interpreter stopped with status {status}")
