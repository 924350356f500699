"""`tvm.tir`: its scalar expressions."""

from typing import Any

from lanewise import te as _te
from lanewise.te import *  # noqa: F403
from lanewise.te.values import ConstantSize, Symbol, as_value
from lanewise.tvm.aliasing import missing

Select, PrimExpr, IterVar = _te.if_then_else, _te.ScalarValue, _te.Axis
Min, Max, And, Or = _te.min, _te.max, _te.all, _te.any
pow = _te.power


class _Constant(type):
    """Constants have no class of their own, but programs make them and test for them by one."""

    def __call__(cls, dtype: str, value: Any) -> _te.ScalarValue:
        return _te.const(value, dtype)

    def __instancecheck__(cls, value: object) -> bool:
        if (
            not isinstance(value, _te.ScalarValue | ConstantSize)
            or as_value(value).node.op != "constant"
        ):
            return False
        return value.dtype.is_float == (cls is FloatImm)


class IntImm(metaclass=_Constant): ...


class FloatImm(metaclass=_Constant): ...


class _Variable(type):
    def __call__(cls, name: str, dtype: str = "int32") -> Symbol:
        return _te.var(name, dtype)

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, Symbol)


class Var(metaclass=_Variable): ...


def Cast(dtype: str, value: Any) -> _te.ScalarValue:  # noqa: N802
    return as_value(value).astype(dtype)


def likely(condition: Any) -> Any:
    return condition


__getattr__ = missing(__name__)
