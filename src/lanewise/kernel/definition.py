"""Declares a user's kernel: a Python function, and the type of each of its arguments."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

from lanewise.ir.dtypes import DType, as_dtype
from lanewise.ir.expressions import Expr, Var, conform, is_constant
from lanewise.ir.statements import Function
from lanewise.kernel.arrays import Array
from lanewise.kernel.control import check
from lanewise.kernel.trace import Group, buffer_parameter, scalar_parameter, tracing


class ArrayType(NamedTuple):
    dtype: DType
    shape: tuple[int | str, ...]


def array(dtype: Any, *shape: int | str) -> ArrayType:
    """An array argument. A size is a number, or a name that the call's arrays must agree on."""
    for size in shape:
        if not (isinstance(size, str) or (isinstance(size, int) and size >= 0)):
            raise ValueError(f"a size is {size!r}, but must be a name or a whole number")
    return ArrayType(as_dtype(dtype), shape)


class Definition:
    """A kernel that `lanewise.build` can trace for any target."""

    def __init__(self, body: Callable[..., None], types: dict[str, Any]) -> None:
        names = list(inspect.signature(body).parameters)
        if set(names) != set(types):
            raise TypeError(
                f"{body.__name__} takes {names}, but has types for {list(types)}: "
                "give define() one type for each parameter, by name"
            )
        self.body, self.types = body, {name: types[name] for name in names}
        self.__doc__ = body.__doc__

    def trace(self, vector_bytes: int, group: Group | None = None) -> Function:
        """The kernel as IR. The named sizes in its arrays' shapes are left as free variables."""
        sizes: dict[str, Var] = {}
        arguments: dict[str, Array | Var] = {}
        with tracing(vector_bytes, group) as trace:
            for name, kind in self.types.items():
                if isinstance(kind, ArrayType):
                    shape = [
                        sizes.setdefault(size, Var(size)) if isinstance(size, str) else size
                        for size in kind.shape
                    ]
                    arguments[name] = Array(buffer_parameter(name, kind.dtype, shape))
                else:
                    arguments[name] = scalar_parameter(name, kind)
            if self.body(**arguments) is not None:
                raise TypeError(
                    f"{self.body.__name__} returns a value, but a kernel returns nothing: "
                    "store its results in an argument"
                )
        return trace.function(self.body.__name__)

    def __call__(self, *arguments: Any, **keywords: Any) -> None:
        """Inside another kernel, run this one's body in place."""
        given = inspect.signature(self.body).bind(*arguments, **keywords).arguments
        sizes: dict[str, Expr] = {}
        for name, kind in self.types.items():
            value, role = given[name], f"{name!r} of {self.body.__name__}"
            if not isinstance(kind, ArrayType):
                given[name] = conform(value, as_dtype(kind), 1)
                continue
            is_array = isinstance(value, Array) and value.dtype is kind.dtype
            if not is_array or len(value.shape) != len(kind.shape):
                raise TypeError(f"{role} must be an array of {kind.dtype}, with shape {kind.shape}")
            for size, actual in zip(kind.shape, value.shape, strict=True):
                expected = sizes.setdefault(size, actual) if isinstance(size, str) else size
                agrees = actual == expected
                if not is_constant(agrees, True):
                    check(agrees, f"{role} must have shape {kind.shape}")
        self.body(**given)


def define(**types: Any) -> Callable[[Callable[..., None]], Definition]:
    """Make a kernel of a function. Each argument is an `array(...)`, or a dtype for a scalar."""
    return lambda body: Definition(body, types)
