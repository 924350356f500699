"""GPU kernels: a grid of blocks, whose threads share memory and can wait for each other.

Every thread of a block must reach each `barrier` and each `across_threads`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from lanewise.ir.dtypes import INDEX, DType, as_dtype
from lanewise.ir.errors import ProgramError
from lanewise.ir.expressions import Expr, Operand, Var, as_index, minimum, where
from lanewise.ir.memory import Buffer
from lanewise.ir.statements import Allocate, Grid
from lanewise.kernel.arrays import Array
from lanewise.kernel.control import loop, when
from lanewise.kernel.native import call
from lanewise.kernel.trace import Group, Variable, current, emit, let, nested

Values = Sequence[Expr]
_FAN_IN = 16  # How many values in shared memory each thread combines in one round.


def group() -> Group:
    """The device's limits."""
    limits = current().group
    if limits is None:
        raise ProgramError(
            'this kernel has a grid, so it must be built for a GPU: give a target such as "cuda"'
        )
    return limits


def grid(blocks: Operand, threads: int) -> Iterator[tuple[Expr, Expr]]:
    """`for block, thread in grid(n, 256)`: one launch."""
    if not 1 <= threads <= group().threads:
        raise ProgramError(f"threads is {threads}, but the device takes 1 to {group().threads}")
    block, thread = Var("block"), Var("thread")
    with nested() as body:
        yield block, thread
    emit(Grid(block, thread, as_index(blocks), threads, tuple(body)))


def grid_loop(extent: Operand) -> Iterator[Expr]:
    """A loop with a thread for each iteration."""
    threads = group().usual
    for block, thread in grid((as_index(extent) + threads - 1) // threads, threads):
        index = let(block * threads + thread, "index")
        with when(index < extent):
            yield index


def divided(dividend: Expr, divisor: Expr) -> tuple[Expr, Expr]:
    """The quotient and remainder of small numbers. A GPU divides far faster in 32 bits."""
    quotient = (dividend.astype(DType.uint32) // divisor.astype(DType.uint32)).astype(INDEX)
    return quotient, dividend - quotient * divisor


def barrier() -> None:
    """Wait for the block's other threads, and see what they have stored."""
    call("barrier")


def shared(dtype: Any, size: Operand, name: str = "shared") -> Array:
    """Uninitialised memory, one for the whole block."""
    buffer = Buffer(name, as_dtype(dtype), [size])
    emit(Allocate(buffer, buffer.size, "shared"))
    return Array(buffer)


def across_threads(
    combine: Callable[[Values, Values], Values],
    values: Values,
    thread: Expr,
    threads: int,
    width: int,
    stride: int = 1,
) -> Values:
    """Combine the values of each `width` threads that are `stride` apart. All get the result."""
    subgroup = group().subgroup
    if width & (width - 1) == 0 and stride & (stride - 1) == 0:
        if stride == 1 and subgroup < width <= subgroup**2:
            return _across_subgroups(combine, values, thread, threads, width)
        near = max(min(width, subgroup // stride), 1)
        values = _butterfly(combine, values, thread, near, stride)
        width, stride = width // near, stride * near
    # What is left is combined in rounds, through shared memory.
    memories = [shared(value.dtype, threads, "partials") for value in values if width > 1]
    place = thread // stride % width
    step = 1
    while step < width:
        barrier()
        for memory, value in zip(memories, values, strict=True):
            memory[thread] = value
        barrier()
        first, origin = place - place % (step * _FAN_IN), thread - place * stride
        totals = [Variable(memory[origin + first * stride], "total") for memory in memories]
        for member in loop(first + step, minimum(first + step * _FAN_IN, width), step):
            terms = [memory[origin + member * stride] for memory in memories]
            combined = list(map(let, combine([total.get() for total in totals], terms)))
            for total, value in zip(totals, combined, strict=True):
                total.set(value)
        values, step = [total.get() for total in totals], step * _FAN_IN
    return values


def _butterfly(
    combine: Callable[[Values, Values], Values],
    values: Values,
    thread: Expr,
    width: int,
    stride: int,
) -> Values:
    """Combines the values of `width` threads of one subgroup, which exchange them directly."""
    for distance in (stride << level for level in range(width.bit_length() - 1)):
        others = [_exchange(let(value), distance) for value in values]
        # Both threads take the lower one's value first, so that they agree to the bit.
        is_low, pairs = thread & distance == 0, list(zip(values, others, strict=True))
        low = [where(is_low, mine, other) for mine, other in pairs]
        high = [where(is_low, other, mine) for mine, other in pairs]
        values = list(map(let, combine(low, high)))
    return values


def _across_subgroups(
    combine: Callable[[Values, Values], Values],
    values: Values,
    thread: Expr,
    threads: int,
    width: int,
) -> Values:
    """Each subgroup publishes its own total, and then combines the totals of all."""
    subgroup = group().subgroup
    count = width // subgroup
    values = _butterfly(combine, values, thread, subgroup, 1)
    memories = [shared(value.dtype, -(-threads // subgroup), "partials") for value in values]
    barrier()
    with when(thread % subgroup == 0):
        for memory, value in zip(memories, values, strict=True):
            memory[thread // subgroup] = value
    barrier()
    partials = [memory[thread // width * count + thread % count] for memory in memories]
    return _butterfly(combine, partials, thread, count, 1)


def _exchange(value: Expr, mask: int) -> Expr:
    """The value in the thread whose number is this one's xor `mask`. It moves 32 bits at a time."""
    dtype, word = value.dtype, DType.uint32
    bits = value.astype(word) if dtype is DType.bool else value.view(dtype.unsigned)
    moved = call("exchange", bits.astype(word), mask, returns=word).astype(bits.dtype)
    if dtype.bits == 64:
        high = call("exchange", (bits >> 32).astype(word), mask, returns=word)
        moved |= high.astype(bits.dtype) << 32
    return moved.astype(dtype) if dtype is DType.bool else moved.view(dtype)
