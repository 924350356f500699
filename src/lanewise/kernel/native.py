"""C calls, atomics and raw addresses, for the runtime's own code. Addresses are integers."""

from __future__ import annotations

from typing import Any

from lanewise.ir.dtypes import INDEX, as_dtype
from lanewise.ir.expressions import Expr, Operand, Var, as_expr, as_index
from lanewise.ir.memory import Buffer
from lanewise.ir.statements import Attach, Call, Return
from lanewise.kernel.arrays import Array
from lanewise.kernel.trace import emit


def call(callee: str | Expr, *arguments: Operand, returns: Any = INDEX) -> Expr:
    """Call a function by name or by address, or one of the IR's intrinsics."""
    result, values = Var("result", as_dtype(returns)), tuple(map(as_expr, arguments))
    if isinstance(callee, str):
        emit(Call(result, callee, values))
    else:
        emit(Call(result, None, (callee, *values)))
    return result


def attach(address: Operand, dtype: Any = INDEX, name: str = "words") -> Array:
    buffer = Buffer(name, as_dtype(dtype))
    emit(Attach(buffer, as_index(address)))
    return Array(buffer)


def leave(value: Operand) -> None:
    """Return from the function."""
    emit(Return(as_index(value)))
