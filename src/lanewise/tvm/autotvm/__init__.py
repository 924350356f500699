"""`tvm.autotvm`: the classes that operator tests name. No schedule of `topi` consults them."""

from __future__ import annotations

import sys

from lanewise.tvm.aliasing import missing


class FallbackConfigEntity:
    is_fallback = True


class FallbackContext:
    def __init__(self) -> None:
        self.memory: dict[object, FallbackConfigEntity] = {}

    def __enter__(self) -> FallbackContext:
        return self

    def __exit__(self, *exception: object) -> None:
        pass


# Programs import the entity from `autotvm.task.space`.
task = space = sys.modules[__name__]
sys.modules.update({f"{__name__}.task": task, f"{__name__}.task.space": space})

__getattr__ = missing(__name__)
