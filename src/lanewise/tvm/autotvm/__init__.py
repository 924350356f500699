"""`tvm.autotvm`: schedule templates, tuned in this process by lanewise's search."""

from lanewise.tvm.aliasing import missing
from lanewise.tvm.autotvm import callback, measure, record, task, tuner
from lanewise.tvm.autotvm.measure import LocalBuilder, LocalRunner, measure_option
from lanewise.tvm.autotvm.task.templates import (
    FallbackContext,
    apply_history_best,
    get_config,
    template,
)

__getattr__ = missing(__name__)

__all__ = [
    "FallbackContext", "LocalBuilder", "LocalRunner", "apply_history_best", "callback",
    "get_config", "measure", "measure_option", "record", "task", "template", "tuner",
]  # fmt: skip
