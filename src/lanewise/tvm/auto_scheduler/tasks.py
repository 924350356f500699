"""Workloads, and the search for one's schedule."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

from lanewise.codegen.choices import Choices
from lanewise.driver.targets import any_target
from lanewise.ir.errors import ArgumentError
from lanewise.scheduling.analysis import TypicalSizes
from lanewise.scheduling.automatic import draft
from lanewise.te import Schedule, Tensor
from lanewise.tvm.auto_scheduler.dag import ComputeDAG
from lanewise.tvm.auto_scheduler.options import SketchPolicy, TuningOptions
from lanewise.tvm.autotvm.measure import measure_option
from lanewise.tvm.autotvm.record import Log, LogPath, Record, append, describe_task
from lanewise.tvm.autotvm.trials import Budget, Instance, Picked, SearchProblem, run_trials
from lanewise.tvm.target import Target

Workload = Callable[..., Sequence[Tensor]]

_workloads: dict[str, Workload] = {}


def register_workload(
    func_name: str | Workload, f: Workload | None = None, override: bool = False
) -> Any:
    """Names a function that returns a computation's input and output tensors."""
    if callable(func_name):
        return register_workload(func_name.__name__, func_name, override)
    if f is None:
        return functools.partial(register_workload, func_name, override=override)
    if func_name in _workloads and not override:
        raise ArgumentError(f"the workload {func_name!r} is registered already: use override=True")
    _workloads[func_name] = f
    return f


class SearchTask:
    """A workload with its arguments and its target."""

    def __init__(
        self,
        func: str | Workload,
        args: Sequence[Any] = (),
        *,
        target: Any,
        target_host: Any = None,
    ) -> None:
        names = [name for name, workload in _workloads.items() if func in (name, workload)]
        if not names:
            raise ArgumentError(f"{func!r} is not a workload: give it to register_workload")
        self.target = Target(target, target_host)
        self.workload_key = describe_task(names[0], args, self.target)
        self.compute_dag = ComputeDAG(_workloads[names[0]](*args))

    def tune(
        self, tuning_options: TuningOptions, search_policy: SketchPolicy | None = None
    ) -> None:
        options, counter = tuning_options, itertools.count(1)
        runner = measure_option(options.builder, options.runner).runner

        def on_record(record: Record) -> None:
            for callback in options.measure_callbacks or ():
                append(callback.filename, record)
            if options.verbose:
                print(f"trial {next(counter)}: {record}", flush=True)

        # TVM also writes "never stop early" as -1.
        patience = options.early_stopping if options.early_stopping != -1 else None
        problem = SearchProblem(self.workload_key, str(self.target), self._instance, starts=[{}])
        history = search_policy.records if search_policy else []
        run_trials(
            problem, Budget(options.num_measure_trials, patience), runner, history, on_record
        )

    def apply_best(self, log_file: LogPath) -> tuple[Schedule, list[Tensor]]:
        log = Log(log_file)
        record = log.best(self.workload_key)
        instance = self._instance(record.picked)
        log.check_offered(record, instance.offered)
        return instance.schedule, instance.tensors

    def print_best(self, log_file: LogPath, print_mode: str = "schedule") -> str:
        """The calls that make the best schedule."""
        if print_mode != "schedule":
            raise ArgumentError(f'print_mode is {print_mode!r}, but must be "schedule"')
        schedule, _ = self.apply_best(log_file)
        return str(schedule)

    def _instance(self, picked: Picked) -> Instance:
        choices = Choices(picked)
        machine = any_target(str(self.target)).with_choices(choices)
        drafted = draft(self.compute_dag.outputs, machine, TypicalSizes({}))
        return Instance(
            drafted.schedule, list(self.compute_dag.tensors), choices.offered, drafted.costs
        )
