"""The ways that a built function can run. Its buffers come before its scalars."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Protocol

import numpy as np

from lanewise.codegen.llvm import machine
from lanewise.codegen.llvm.generator import module_text
from lanewise.codegen.targets import Target
from lanewise.ir.errors import ArgumentError
from lanewise.ir.interpreter import interpret
from lanewise.ir.statements import Function
from lanewise.passes.number_callbacks import CALLBACK, number_callbacks
from lanewise.passes.pipeline import lower_for_cpu
from lanewise.runtime import callbacks
from lanewise.runtime.arrays import Host
from lanewise.runtime.artifacts import Artifact
from lanewise.runtime.entry import OVERLAP, READ_ONLY, Span
from lanewise.runtime.kernels import Kernel, as_program, counted

Scalars = Sequence[int | float]


class Runner(Protocol):
    def bind(self, spans: Sequence[Span], scalars: Scalars) -> Callable[..., int]:
        """A function of the arrays, which raises or gives a status from `runtime.entry`."""


def compiled(function: Function, target: Target) -> Artifact:
    """A function's object code. It is cached by its LLVM text, which determines it."""
    lowered = lower_for_cpu(as_program(function), target.capabilities)
    text = module_text(lowered, target)
    code = counted(text, target, lambda: Artifact(machine.object_code(text, target), ())).code
    return Artifact(code, lowered.failures)


class Native:
    """Runs object code in this process. `python` holds the callbacks that it makes."""

    def __init__(self, artifact: Artifact, python: callbacks.NativeCallbacks | None = None) -> None:
        self.python = python
        self.kernel = Kernel(artifact, {CALLBACK: python.address} if python else {})

    @classmethod
    def of(cls, function: Function, target: Target) -> Native:
        body, found = number_callbacks(function.body)
        artifact = compiled(replace(function, body=body), target)
        return cls(artifact, callbacks.NativeCallbacks(found) if found else None)

    def bind(
        self, spans: Sequence[Span], scalars: Scalars, releases_gil: bool = True
    ) -> Callable[..., int]:
        native = self.kernel.bind(spans, scalars, releases_gil=releases_gil, threaded=True)

        def run(*hosts: Host) -> int:
            status = native(*hosts)
            if status == callbacks.FAILED and self.python:
                raise self.python.error()
            if status > 0:
                raise self.kernel.error(status)
            return status

        return run


class Interpreted:
    """Slow, and checks every access."""

    def __init__(self, function: Function) -> None:
        self.function = function

    def bind(self, spans: Sequence[Span], scalars: Scalars) -> Callable[..., int]:
        def run(*hosts: Host) -> int:
            for number, (host, span) in enumerate(zip(hosts, spans, strict=True)):
                if span.written and not host.flags.writeable:
                    return READ_ONLY
                others = (*hosts[:number], *hosts[number + 1 :])
                if span.written and any(np.may_share_memory(host, other) for other in others):
                    return OVERLAP
            arguments = dict(zip(self.function.parameters, (*hosts, *scalars), strict=True))
            interpret(self.function, arguments, callbacks.call_back)
            return 0

        return run


class Foreign:
    """Stands for code that this machine cannot run. A call raises, with the reason."""

    def __init__(self, reason: str) -> None:
        self.reason = reason

    def bind(self, spans: Sequence[Span], scalars: Scalars) -> Callable[..., int]:
        raise ArgumentError(f"this module can be saved, but cannot run here: {self.reason}")
