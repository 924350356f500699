"""What `SearchTask.tune` takes: its limits, its logs, and the records that it resumes from."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from lanewise.tvm.autotvm.record import Log, LogPath


class RecordToFile(NamedTuple):
    filename: LogPath


class PreloadMeasuredStates(NamedTuple):
    filename: LogPath


@dataclass
class TuningOptions:
    num_measure_trials: int = 0
    early_stopping: int | None = None
    num_measures_per_round: int = 64  # A hint, since the search measures one candidate at a time.
    verbose: int = 1
    builder: Any = "local"
    runner: Any = "local"
    measure_callbacks: Sequence[RecordToFile] | None = None


class CostModel:
    """Nothing is trained: lanewise's cost model ranks the candidates. This only holds logs."""

    def __init__(self, **hints: Any) -> None:
        self.logs: list[Log] = []

    def update_from_file(self, file_name: LogPath) -> None:
        self.logs.append(Log(file_name))


RandomModel = XGBModel = CostModel


class SketchPolicy:
    """A search with this policy starts from the best in its logs, and skips what they hold."""

    def __init__(
        self,
        task: Any,
        program_cost_model: CostModel | None = None,
        *,
        init_search_callbacks: Sequence[PreloadMeasuredStates] | None = None,
        **hints: Any,
    ) -> None:
        preloaded = [Log(callback.filename) for callback in init_search_callbacks or ()]
        for log in preloaded:
            log.best(task.workload_key)  # This refuses a log that is for another task.
        logs = [*preloaded, *(program_cost_model.logs if program_cost_model else ())]
        self.records = [record for log in logs for record in log.records]
