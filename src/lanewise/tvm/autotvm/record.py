"""The logs of `autotvm` and `auto_scheduler`: one line of JSON for each candidate.

An option is stored as its text. That text is only compared with the options that a task offers.
"""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from lanewise.codegen.choices import Knob
from lanewise.driver.targets import any_target
from lanewise.ir.errors import ArgumentError
from lanewise.te import Tensor
from lanewise.tuning.documents import Format
from lanewise.tvm.aliasing import missing

LogPath = str | os.PathLike[str]


class Record(NamedTuple):
    task: str
    picked: dict[Knob, str]
    seconds: float | None  # A candidate that failed is never timed.
    is_kept: bool  # It began a search, or beat the best so far beyond the noise.
    failure: str = ""

    def __str__(self) -> str:
        options = [f"{knob.name}={option}" for knob, option in self.picked.items()]
        result = f"failed ({self.failure})" if self.seconds is None else f"{self.seconds:.3g} s"
        return f"{result} with {', '.join(options) or 'the defaults'}"


_FORMAT = Format("trial", 1, Record._fields)


def describe_task(name: str, arguments: Sequence[Any], target: object) -> str:
    """The same in every process, and for every spelling of one target."""
    listed = ", ".join(repr(_plain(argument)) for argument in arguments)
    return f"{name}({listed}) on {any_target(str(target)).name}"


def _plain(argument: Any) -> Any:
    if isinstance(argument, Tensor):
        return "TENSOR", tuple(map(int, argument.shape)), str(argument.dtype)
    if isinstance(argument, list | tuple):
        return tuple(map(_plain, argument))
    return int(argument) if isinstance(argument, int) else argument


def append(path: LogPath, record: Record) -> None:
    choices = [[knob.layer, knob.name, option] for knob, option in record.picked.items()]
    body = {**record._asdict(), "picked": choices}
    line = _FORMAT.document(body)
    with Path(path).open("a", encoding="utf-8") as file:
        file.write(json.dumps(line) + "\n")


def fastest(records: Iterable[Record], task: str) -> Record | None:
    """Only kept candidates count, since another's lower time may be noise."""
    kept = [record for record in records if record.task == task and record.is_kept]
    return min(kept, key=lambda record: record.seconds or 0, default=None)


class Log:
    """The records of one file, which may be of several tasks."""

    def __init__(self, path: LogPath) -> None:
        self.name = f"the log {os.fsdecode(path)!r}"
        self.records = [
            _FORMAT.parse(line, f"line {number} of {self.name}", _record)
            for number, line in enumerate(Path(path).read_bytes().splitlines(), 1)
            if line.strip()
        ]

    def best(self, task: str) -> Record:
        if (record := fastest(self.records, task)) is not None:
            return record
        others = sorted({record.task for record in self.records} - {task})
        holds = f": it is for {', '.join(others)}" if others else ""
        raise ArgumentError(f"{self.name} has no result for {task}{holds}")

    def check_offered(self, record: Record, offered: Mapping[Knob, Sequence[str]]) -> None:
        for knob, option in record.picked.items():
            if option not in offered.get(knob, ()):
                raise ArgumentError(
                    f"{self.name} sets {knob.name} to {option}, which {record.task} "
                    "does not offer: tune again into a new log"
                )


def _record(picked: Any, **fields: Any) -> Record:
    return Record(picked={Knob(layer, name): option for layer, name, option in picked}, **fields)


__getattr__ = missing(__name__)
