"""`tvm.driver`."""

from typing import Any

from lanewise.driver import build as _driver
from lanewise.tvm.aliasing import missing
from lanewise.tvm.target import Target


def lower(
    inp: Any, args: Any = None, name: str = "main", simple_mode: bool = False
) -> _driver.Lowered:
    return _driver.lower(inp, args, name)


def build(
    inputs: Any,
    args: Any = None,
    target: Any = None,
    target_host: Any = None,
    name: str | None = None,
) -> Any:
    return _driver.build(inputs, args, str(target or Target.current() or "llvm"), name)


__getattr__ = missing(__name__)
