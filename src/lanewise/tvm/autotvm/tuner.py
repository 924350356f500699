"""`tvm.autotvm.tuner`. Every name is the same search, which changes one knob at a time."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable
from typing import Any

from lanewise.tvm.aliasing import missing
from lanewise.tvm.autotvm.measure import MeasureOption
from lanewise.tvm.autotvm.record import Record, fastest
from lanewise.tvm.autotvm.task.space import ConfigSpace
from lanewise.tvm.autotvm.task.templates import Task
from lanewise.tvm.autotvm.trials import Budget, run_trials

_logger = logging.getLogger("autotvm")


class Tuner:
    """`hints` are the settings of TVM's search algorithms, and have no effect."""

    def __init__(self, task: Task, **hints: Any) -> None:
        self.task = task
        self.records: list[Record] = []

    @property
    def best_config(self) -> ConfigSpace | None:
        best = fastest(self.records, self.task.description)
        return None if best is None else self.task.config_with(best.picked)

    def tune(
        self,
        n_trial: int,
        measure_option: MeasureOption,
        early_stopping: int | None = None,
        callbacks: Iterable[Callable[[Tuner, Record], object]] = (),
    ) -> None:
        """A second call goes on from the best that the first found."""
        listeners = list(callbacks)

        def on_record(record: Record) -> None:
            self.records.append(record)
            _logger.debug("trial %d: %s", len(self.records), record)
            for listener in listeners:
                listener(self, record)

        budget = Budget(n_trial, early_stopping)
        run_trials(
            self.task.search_problem(), budget, measure_option.runner, self.records, on_record
        )


GATuner = GridSearchTuner = RandomTuner = XGBTuner = Tuner
__getattr__ = missing(__name__)
