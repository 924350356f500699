"""`tvm.auto_scheduler`: tasks that `te.auto_schedule` schedules, with a log of its search."""

from lanewise.tvm.aliasing import missing
from lanewise.tvm.auto_scheduler.dag import ComputeDAG
from lanewise.tvm.auto_scheduler.options import (
    PreloadMeasuredStates,
    RandomModel,
    RecordToFile,
    SketchPolicy,
    TuningOptions,
    XGBModel,
)
from lanewise.tvm.auto_scheduler.tasks import SearchTask, register_workload
from lanewise.tvm.autotvm.measure import LocalBuilder, LocalRunner

__getattr__ = missing(__name__)

__all__ = [
    "ComputeDAG", "LocalBuilder", "LocalRunner", "PreloadMeasuredStates", "RandomModel",
    "RecordToFile", "SearchTask", "SketchPolicy", "TuningOptions", "XGBModel", "register_workload",
]  # fmt: skip
