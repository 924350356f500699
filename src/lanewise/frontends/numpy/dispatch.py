"""Every operation on a traced array comes here, to be recorded or else to be a break."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from lanewise.frontends.numpy import counted, float_errors
from lanewise.frontends.numpy.arrays import TracedArray, real_array
from lanewise.frontends.numpy.breaks import run_break
from lanewise.frontends.numpy.containers import map_nested
from lanewise.frontends.numpy.interruptions import NotPure, RefusalError, UntraceableError
from lanewise.frontends.numpy.kinds import is_traceable
from lanewise.frontends.numpy.lifting import lift
from lanewise.frontends.numpy.trace import Trace, active
from lanewise.runtime.devices import CPU

_TRAPPED = "NumPy is set to trap floating-point errors, which kernels cannot"


def dispatch(
    handler: Callable[..., Any] | None,
    function: Callable[..., Any],
    name: str,
    arguments: Sequence[Any],
    keywords: Mapping[str, Any],
) -> Any:
    """Traces a call with its handler if it can. If not, `function` runs on real arrays."""
    trace = active.get()
    if trace is None:
        return function(*map_nested(real_array, arguments), **map_nested(real_array, keywords))
    if handler is None:
        reason = f"{name} needs the values of its arrays"
    elif float_errors.are_trapped() and trace.device == CPU and not trace.is_export:
        if trace.is_sealed:
            raise NotPure(_TRAPPED, is_lasting=False)
        reason = _TRAPPED
    else:
        if trace.has_counted_arrays and not trace.depth:
            result = counted.without_settling(function, name, arguments, keywords)
            if result is not None:
                return result
        try:
            return run_handler(trace, handler, arguments, keywords)
        except RefusalError:
            raise
        except (UntraceableError, TypeError) as error:
            # A device has no NumPy to fall back on, so there a wrong type is the user's error.
            if trace.depth or (trace.device != CPU and isinstance(error, TypeError)):
                raise
            reason = f"{name} cannot be traced here: {error}"
    if trace.depth:
        raise UntraceableError(reason)
    if trace.has_counted_arrays:
        counted.settle_all((arguments, keywords))
    return run_break(trace, reason, function, arguments, keywords)


def run_handler(
    trace: Trace, handler: Callable[..., Any], arguments: Sequence[Any], keywords: Mapping[str, Any]
) -> Any:
    """Records one operation, and then runs its kernels if they cannot wait."""
    if trace.has_counted_arrays and not trace.depth:
        counted.settle_all((arguments, keywords))
    for argument in arguments:
        if type(argument) is TracedArray and argument._buffer.trace is not trace:
            arguments = list(map(_adopted, arguments))
            break
    trace.depth += 1
    try:
        result = handler(*arguments, **keywords)
    finally:
        trace.depth -= 1
    # Unsealed code may catch an error, so a check must fail at its own line.
    must_check = trace.tape.checks and not (trace.is_sealed or trace.is_export)
    if (trace.must_run or must_check) and not trace.depth:
        try:
            trace.flush()
        except (IndexError, ValueError):
            del result  # Were it still in use, the next flush would fail on it again.
            raise
    return result


def _adopted(value: Any) -> Any:
    """An array that an earlier call stored has its slots on another tape."""
    if type(value) is not TracedArray or value._buffer.trace is active.get():
        return value
    real = value._escape()
    return lift(real) if is_traceable(real) or value._is_scalar else real
