"""`tvm.autotvm.callback`. A callback is given the tuner and one trial's record."""

from __future__ import annotations

import itertools
from collections.abc import Callable

from lanewise.tvm.aliasing import missing
from lanewise.tvm.autotvm.record import LogPath, Record, append, fastest
from lanewise.tvm.autotvm.tuner import Tuner

Callback = Callable[[Tuner, Record], None]


def log_to_file(file_out: LogPath) -> Callback:
    return lambda tuner, record: append(file_out, record)


def progress_bar(total: int, prefix: str = "") -> Callback:
    """Prints a line for each trial. It shows a rate if the template calls `add_flop`."""
    counter = itertools.count(1)

    def show(tuner: Tuner, record: Record) -> None:
        best = fastest(tuner.records, record.task)
        if best is None or not best.seconds:
            result = "none yet"
        elif tuner.task.flop:
            result = f"{tuner.task.flop / best.seconds / 1e9:.2f} GFLOP/s"
        else:
            result = f"{best.seconds:.3g} s"
        print(f"{prefix} trial {next(counter)} of {total}, best: {result}".lstrip(), flush=True)

    return show


__getattr__ = missing(__name__)
