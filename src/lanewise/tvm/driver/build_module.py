"""`tvm.driver.build_module`."""

from lanewise.tvm.aliasing import missing
from lanewise.tvm.driver import build, lower

__all__ = ["build", "lower", "schedule_to_module"]

schedule_to_module = lower
__getattr__ = missing(__name__)
