"""Puts a reading of the clock after each kernel of an executable."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from lanewise import kernel as k
from lanewise.codegen.targets import Target
from lanewise.ir.dtypes import INDEX
from lanewise.ir.statements import Function
from lanewise.kernel.native import call
from lanewise.kernel.trace import buffer_parameter, scalar_parameter, tracing
from lanewise.runtime import support
from lanewise.runtime.executable import (
    Branch,
    Executable,
    Home,
    KernelCall,
    Memory,
    Operand,
    Step,
    WhileLoop,
)
from lanewise.runtime.launch import Launch


class _Lap(NamedTuple):
    plan: str = "adds the time since the last lap to a row"

    def trace(self, target: Target) -> Function:
        with tracing(target.vector_bytes) as trace:
            counters = k.Array(buffer_parameter("counters", INDEX))
            row, now = scalar_parameter("row"), call(scalar_parameter("clock"))
            counters[2 * row] += now - counters[1]
            counters[2 * row + 1] += 1
            counters[1] = now
        return trace.function("lap")


def with_stopwatch(executable: Executable, arguments: int) -> Executable:
    """It takes one more array. From row 1, that has each call's nanoseconds and its runs."""
    counters = Operand(Memory(Home.argument, INDEX, 0, arguments))
    rows = {call: row for row, call in enumerate(executable.calls, 1)}

    def lap(row: int) -> KernelCall:
        launch = Launch(_Lap(), {"row": row, "clock": support.clock_address()}, (), 0)
        return KernelCall([launch], [counters], "lap", {}, [])

    def timed(steps: Sequence[Step]) -> list[Step]:
        result: list[Step] = []
        for step in steps:
            if isinstance(step, Branch):
                step = step._replace(then=timed(step.then), otherwise=timed(step.otherwise))
            elif isinstance(step, WhileLoop):
                step = step._replace(body=timed(step.body))
            result += [step, lap(rows[step])] if isinstance(step, KernelCall) else [step]
        return result

    steps = [lap(0), *timed(executable.steps)]
    return dataclasses.replace(executable, arguments=arguments + 1, steps=steps, _hosts={})
