"""The thread pool, written in the kernel language.

A job is cut into pieces, and each thread has its own share, so that it meets the same data from
call to call. A thread that finishes takes others' pieces. The caller is one of the threads and
waits only for pieces that have begun, so a job finishes even if no worker ever turns up. A
caller that finds the pool busy, from another thread or inside a task, does the job alone.
A job carries its caller's floating-point mode, so a piece gives the same bits on any thread.

Workers are native threads that Python does not know about. They use CPython's portable thread
and lock functions, none of which needs the GIL.
"""

from __future__ import annotations

from lanewise import kernel as k
from lanewise.ir.expressions import Expr, Operand
from lanewise.ir.memory import symbol
from lanewise.ir.statements import Function
from lanewise.ir.symbols import PARALLEL_FOR
from lanewise.kernel.native import attach, call, leave
from lanewise.kernel.trace import scalar_parameter, tracing
from lanewise.runtime.pool_state import (
    ASLEEP,
    BUSY,
    CLOSURE,
    DECLINED,
    EXTENT,
    FLOAT_MODE,
    IDLE,
    INVITED,
    LIMIT_KEY,
    LOCK,
    MEMBERS,
    PHASE,
    RECORD_WORDS,
    SHARE,
    STATE_SYMBOL,
    STATUS,
    TAKEN,
    TASK,
    THREADS,
    WORKERS,
    WORKING,
)

SPINS = 4096  # About 0.1 ms, which covers the gap between calls in a Python loop.
LARGEST_SHARE = 16
GRAIN = 3072  # The least work, in nanoseconds, that is worth a thread.
# Waking a thread costs more than it gains on fewer grains than this. Every so often such a job
# wakes the workers anyway, in case more are coming.
GRAINS_TO_WAKE, JOBS_TO_WAKE = 32, 16


def functions() -> list[Function]:
    return [_parallel_for(), _take_pieces(), _worker()]


def _word(field: Operand) -> Expr:
    return symbol(STATE_SYMBOL) + 8 * field


def _field(thread: Operand, field: int) -> Operand:
    return (thread + 2) * RECORD_WORDS + field


def _phase(thread: Operand) -> Expr:
    return call("atomic_load", _word(_field(thread, PHASE)))


def _move(thread: Operand, old: int, new: int) -> Expr:
    """Change a thread's phase if it is `old`, and say whether it was."""
    return call("atomic_compare_exchange", _word(_field(thread, PHASE)), old, new) == old


def _wait_on(lock: Expr, microseconds: int) -> None:
    call("PyThread_acquire_lock_timed", lock, microseconds, k.constant(0, "int32"))


def start_workers() -> None:
    """Emit code that starts the missing workers. It runs under the GIL, so never twice at once."""
    state = attach(symbol(STATE_SYMBOL))
    for thread in k.loop(state[WORKERS] + 1, state[THREADS]):
        for owner in (0, thread):
            with k.when(state[_field(owner, LOCK)] == 0):
                lock = call("PyThread_allocate_lock")
                with k.when(lock != 0):
                    _wait_on(lock, 0)
                    state[_field(owner, LOCK)] = lock
        ready = (state[_field(0, LOCK)] != 0) & (state[_field(thread, LOCK)] != 0)
        with k.when(ready & (state[WORKERS] + 1 == thread)):
            # A worker gets the default stack, whatever size `threading.stack_size` has set.
            chosen_size = call("PyThread_get_stacksize")
            call("PyThread_set_stacksize", 0)
            started = call("PyThread_start_new_thread", symbol("lanewise_worker"), thread)
            call("PyThread_set_stacksize", chosen_size)
            with k.when(started != -1):
                call("atomic_add", _word(WORKERS), 1)


def _parallel_for() -> Function:
    with tracing() as trace:
        task, closure, extent, work = map(scalar_parameter, ("task", "closure", "extent", "work"))
        state = attach(symbol(STATE_SYMBOL))
        with k.when(extent <= 0):
            leave(0)
        with k.when((extent < 2) | (work < 2 * GRAIN)):
            leave(call(task, closure, 0, extent))
        grains, present = work // GRAIN, call("atomic_load", _word(WORKERS)) + 1
        members = k.minimum(k.minimum(grains, extent), k.minimum(state[THREADS], present))
        with k.when((members < 2) | (state[BUSY] != 0)):
            leave(call(task, closure, 0, extent))
        limit = call("PyThread_tss_get", state[LIMIT_KEY])
        with k.when(limit == 1):
            leave(call(task, closure, 0, extent))
        members = k.where(limit == 0, members, k.minimum(members, limit))
        with k.when((grains < GRAINS_TO_WAKE) & (_phase(1) == ASLEEP)):
            with k.when((call("atomic_add", _word(DECLINED), 1) + 1) % JOBS_TO_WAKE != 0):
                leave(call(task, closure, 0, extent))
        with k.when(call("atomic_exchange", _word(BUSY), 1) != 0):
            leave(call(task, closure, 0, extent))

        share = k.minimum(k.maximum(k.minimum(grains // 8, extent) // members, 1), LARGEST_SHARE)
        job = {TASK: task, CLOSURE: closure, EXTENT: extent, MEMBERS: members, SHARE: share}
        for field, value in job.items():
            state[field] = value
        state[STATUS] = 0
        state[FLOAT_MODE] = call("get_float_mode")
        for thread in k.loop(members):
            state[_field(thread, TAKEN)] = 0
        for thread in k.loop(1, members):
            with k.when(call("atomic_exchange", _word(_field(thread, PHASE)), INVITED) == ASLEEP):
                call("PyThread_release_lock", state[_field(thread, LOCK)])
        call("lanewise_take_pieces", 0)
        for thread in k.loop(1, members):
            with k.when(~_move(thread, INVITED, IDLE)):
                _await(thread, state[_field(0, LOCK)])
        status = state[STATUS]
        call("atomic_exchange", _word(BUSY), 0)
        leave(status)
    return trace.function(PARALLEL_FOR)


def _await(thread: Expr, never_released: Expr) -> None:
    """Wait for a worker's last piece. If that takes long, the worker may need our core."""
    spins = k.Variable(0, "spins")
    for _ in k.while_loop(lambda: _phase(thread) == WORKING):
        spins.set(spins.get() + 1)
        with k.when(spins.get() < SPINS):
            call("pause")
        with k.otherwise():
            _wait_on(never_released, 20)


def _take_pieces() -> Function:
    with tracing() as trace:
        thread, state = scalar_parameter("thread"), attach(symbol(STATE_SYMBOL))
        extent, members, share = state[EXTENT], state[MEMBERS], state[SHARE]
        size, longer = extent // (members * share), extent % (members * share)
        for step in k.loop(members):
            owner, taken = (thread + step) % members, k.Variable(0, "taken")

            def take(owner: Expr = owner, taken: k.Variable = taken) -> Expr:
                taken.set(call("atomic_add", _word(_field(owner, TAKEN)), 1))
                return taken.get() < share

            for _ in k.while_loop(take):
                piece = owner * share + taken.get()
                begin, end = (cut * size + k.minimum(cut, longer) for cut in (piece, piece + 1))
                status = call(state[TASK], state[CLOSURE], begin, end)
                with k.when(status != 0):
                    call("atomic_exchange", _word(STATUS), status)
    return trace.function("lanewise_take_pieces")


def _worker() -> Function:
    with tracing() as trace:
        thread, state = scalar_parameter("thread"), attach(symbol(STATE_SYMBOL))
        for _ in k.while_loop(lambda: k.constant(True)):
            spins = k.Variable(0, "spins")

            def waiting(spins: k.Variable = spins) -> Expr:
                return (_phase(thread) == IDLE) & (spins.get() < SPINS)

            for _ in k.while_loop(waiting):
                call("pause")
                spins.set(spins.get() + 1)
            with k.when(_move(thread, INVITED, WORKING)):
                call("set_float_mode", state[FLOAT_MODE])
                call("lanewise_take_pieces", thread)
                call("atomic_exchange", _word(_field(thread, PHASE)), IDLE)
            with k.otherwise(), k.when(spins.get() >= SPINS):
                with k.when(_move(thread, IDLE, ASLEEP)):
                    _wait_on(state[_field(thread, LOCK)], -1)
    return trace.function("lanewise_worker")
