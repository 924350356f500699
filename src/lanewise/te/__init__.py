"""Tensor expressions: say what to compute, then schedule how."""

from typing import TYPE_CHECKING

from lanewise.te import broadcasting as broadcasting  # It gives tensors their operators.
from lanewise.te import functions, reducers
from lanewise.te.axes import Axis, reduce_axis, thread_axis
from lanewise.te.computes import ComputeOp, compute
from lanewise.te.externs import ExternOp, call_packed, extern
from lanewise.te.functions import (
    acos,
    acosh,
    asin,
    asinh,
    atan,
    atan2,
    atanh,
    cbrt,
    ceil,
    cos,
    cosh,
    div,
    erf,
    erfc,
    exp,
    exp2,
    exp10,
    expm1,
    floor,
    floordiv,
    floormod,
    fmod,
    hypot,
    if_then_else,
    isfinite,
    isinf,
    isnan,
    log,
    log1p,
    log2,
    log10,
    max_value,
    min_value,
    nearbyint,
    popcount,
    power,
    rsqrt,
    sigmoid,
    sin,
    sinh,
    sqrt,
    tan,
    tanh,
    trunc,
    truncdiv,
    truncmod,
)  # fmt: skip
from lanewise.te.intrinsics import TensorIntrin, decl_tensor_intrin
from lanewise.te.scans import ScanOp, scan
from lanewise.te.schedules import Schedule
from lanewise.te.stages import Stage
from lanewise.te.tensors import Operation, PlaceholderOp, Tensor, placeholder
from lanewise.te.values import ScalarValue, const, var

abs, round, all, any = functions.absolute, functions.round_away, functions.all_of, functions.any_of
sum, max, min = reducers.sum_of, reducers.max_of, reducers.min_of
indexdiv, indexmod, size_var = floordiv, floormod, var
comm_reducer, create_schedule = reducers.Reducer, Schedule

__all__ = [
    "Axis",
    "ComputeOp",
    "ExternOp",
    "Operation",
    "PlaceholderOp",
    "ScalarValue",
    "ScanOp",
    "Schedule",
    "Stage",
    "Tensor",
    "TensorIntrin",
    "abs",
    "acos",
    "acosh",
    "all",
    "any",
    "asin",
    "asinh",
    "atan",
    "atan2",
    "atanh",
    "auto_schedule",
    "call_packed",
    "cbrt",
    "ceil",
    "comm_reducer",
    "compute",
    "const",
    "cos",
    "cosh",
    "create_schedule",
    "decl_tensor_intrin",
    "div",
    "erf",
    "erfc",
    "exp",
    "exp2",
    "exp10",
    "expm1",
    "extern",
    "floor",
    "floordiv",
    "floormod",
    "fmod",
    "hypot",
    "if_then_else",
    "indexdiv",
    "indexmod",
    "isfinite",
    "isinf",
    "isnan",
    "log",
    "log1p",
    "log2",
    "log10",
    "max",
    "max_value",
    "min",
    "min_value",
    "nearbyint",
    "placeholder",
    "popcount",
    "power",
    "reduce_axis",
    "round",
    "rsqrt",
    "scan",
    "sigmoid",
    "sin",
    "sinh",
    "size_var",
    "sqrt",
    "sum",
    "tan",
    "tanh",
    "thread_axis",
    "trunc",
    "truncdiv",
    "truncmod",
    "var",
]  # fmt: skip

if TYPE_CHECKING:
    from lanewise.scheduling.automatic import auto_schedule
else:

    def __getattr__(name):
        if name != "auto_schedule":
            raise AttributeError(f"module 'lanewise.te' has no attribute {name!r}")
        from lanewise.scheduling.automatic import auto_schedule

        return auto_schedule
