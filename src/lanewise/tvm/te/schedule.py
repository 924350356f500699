"""`tvm.te.schedule`."""

from lanewise.te import Schedule, Stage, create_schedule  # noqa: F401
from lanewise.tvm.aliasing import missing
from lanewise.tvm.default_schedules import inline_elementwise

AutoInlineInjective = AutoInlineElemWise = inline_elementwise
__getattr__ = missing(__name__)
