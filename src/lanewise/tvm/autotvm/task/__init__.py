"""`tvm.autotvm.task`."""

from lanewise.tvm.aliasing import missing
from lanewise.tvm.autotvm.task import space
from lanewise.tvm.autotvm.task.space import ConfigEntity, ConfigSpace
from lanewise.tvm.autotvm.task.templates import Task, create, get_config, template

__getattr__ = missing(__name__)

__all__ = ["ConfigEntity", "ConfigSpace", "Task", "create", "get_config", "space", "template"]
