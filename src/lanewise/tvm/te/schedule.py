"""`tvm.te.schedule`."""

from lanewise.te import Schedule, Stage, create_schedule  # noqa: F401
from lanewise.te.automatic import inline_elementwise
from lanewise.tvm.aliasing import missing

AutoInlineInjective = AutoInlineElemWise = inline_elementwise
__getattr__ = missing(__name__)
