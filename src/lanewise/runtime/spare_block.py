"""The `malloc` and `free` that kernels call. They keep the last very large block for the next call.

The C library returns such a block to the system, so each call would fault on every page of it,
which doubles the time of a long FFT.
"""

from __future__ import annotations

from lanewise import kernel as k
from lanewise.ir.memory import symbol
from lanewise.ir.statements import Function
from lanewise.kernel.native import attach, call, leave
from lanewise.kernel.trace import scalar_parameter, tracing
from lanewise.runtime.entry import KERNEL_FREE, KERNEL_MALLOC, SPARE_BLOCK

_LEAST_KEPT_BYTES, _MOST_KEPT_BYTES = 32 << 20, 256 << 20
_HEADER_BYTES = 16  # It holds the block's size, and keeps `malloc`'s alignment.


def functions() -> tuple[Function, Function]:
    return _malloc(), _free()


def _is_kept(size: k.Expr) -> k.Expr:
    return (size >= _LEAST_KEPT_BYTES) & (size <= _MOST_KEPT_BYTES)


def _malloc() -> Function:
    with tracing() as trace:
        size = scalar_parameter("size")
        with k.when(_is_kept(size)):
            spare = call("atomic_exchange", symbol(SPARE_BLOCK), 0)
            with k.when(spare != 0):
                with k.when(attach(spare)[0] >= size):
                    leave(spare + _HEADER_BYTES)
                call("free", spare)
        block = call("malloc", size + _HEADER_BYTES)
        with k.when(block == 0):
            leave(0)
        attach(block)[0] = size
        leave(block + _HEADER_BYTES)
    return trace.function(KERNEL_MALLOC)


def _free() -> Function:
    with tracing() as trace:
        block = k.Variable(scalar_parameter("pointer") - _HEADER_BYTES, "block")
        with k.when(_is_kept(attach(block.get())[0])):
            block.set(call("atomic_exchange", symbol(SPARE_BLOCK), block.get()))
        call("free", block.get())
    return trace.function(KERNEL_FREE)
