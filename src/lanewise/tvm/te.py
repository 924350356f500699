"""`tvm.te`."""

from types import SimpleNamespace

from lanewise import te as _te
from lanewise.te import *  # noqa: F403
from lanewise.te.automatic import inline_elementwise
from lanewise.tvm.aliasing import missing

tensor = _te
schedule = SimpleNamespace(
    Schedule=_te.Schedule,
    Stage=_te.Stage,
    create_schedule=_te.create_schedule,
    AutoInlineInjective=inline_elementwise,
    AutoInlineElemWise=inline_elementwise,
)
__getattr__ = missing(__name__)
