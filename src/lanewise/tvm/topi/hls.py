"""`tvm.topi.hls`: plain loop nests."""

from lanewise import te
from lanewise.tvm.aliasing import missing

schedule_softmax = schedule_injective = schedule_reduce = te.create_schedule

__getattr__ = missing(__name__)
