"""How a function of `lw.nn` runs: its body checks traced arrays, and records one step on the tape.

Inside a jitted function the tape is the caller's. Alone, the body is itself the jitted function, so
a call like an earlier one runs none of it.
"""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, ParamSpec

import numpy as np

from lanewise.frontends.numpy.arrays import TracedArray, from_slot, kind_of
from lanewise.frontends.numpy.dispatch import run_handler
from lanewise.frontends.numpy.jitted import Jitted
from lanewise.frontends.numpy.kinds import is_traceable
from lanewise.frontends.numpy.trace import active, current
from lanewise.ir.errors import ArgumentTypeError, Error
from lanewise.runtime.arrays import like, readable
from lanewise.runtime.shortcuts import repeatable
from lanewise.runtime.torch_tensors import is_tensor

Parameters = ParamSpec("Parameters")


def traced(body: Callable[Parameters, Any]) -> Callable[Parameters, Any]:
    """Makes a public function of a body that needs a trace."""

    def run_body(*arguments: Any, **keywords: Any) -> Any:
        trace = active.get()
        if trace is None:  # `lw.jit` does not trace the arrays of other libraries.
            return _on_foreign_arrays(jitted, _by_name(body, arguments, keywords))
        return run_handler(trace, body, arguments, keywords)

    jitted = Jitted(run_body)

    @repeatable
    @functools.wraps(body)
    def call(*arguments: Any, **keywords: Any) -> Any:
        given = (*arguments, *keywords.values()) if keywords else arguments
        if active.get() is not None and TracedArray in map(type, given):
            return run_body(*arguments, **keywords)
        if "torch" in sys.modules and sys.modules["torch"].Size in map(type, given):
            arguments = tuple(map(_size_as_tuple, arguments))
            keywords = {name: _size_as_tuple(value) for name, value in keywords.items()}
        try:
            return jitted(*arguments, **keywords)
        except Error:
            _refuse_tensors_by_name(_by_name(body, arguments, keywords))
            raise

    return call


def _size_as_tuple(value: Any) -> Any:
    """A guard can check a plain tuple, but not a `torch.Size`."""
    return tuple(value) if type(value) is sys.modules["torch"].Size else value


def _by_name(body: Callable[..., Any], arguments: Any, keywords: Any) -> dict[str, Any]:
    return inspect.signature(body).bind(*arguments, **keywords).arguments


def _refuse_tensors_by_name(arguments: dict[str, Any]) -> None:
    """`lw.jit` refuses a tensor that requires grad too, but cannot say which argument it is."""
    for name, value in arguments.items():
        if is_tensor(value):
            try:
                readable(value, name)
            except Error as error:
                raise error from None


def _is_foreign(value: Any) -> bool:
    is_array = hasattr(type(value), "__array__") or hasattr(type(value), "__array_function__")
    is_known = type(value) is np.ndarray or isinstance(value, np.generic) or is_traceable(value)
    return is_array and not is_known


def _on_foreign_arrays(jitted: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    converted = {name: readable(x, name) for name, x in arguments.items() if _is_foreign(x)}
    if not converted:
        raise ArgumentTypeError("the arguments must be arrays, numbers, strings or None")
    result, first = jitted(**(arguments | converted)), next(iter(arguments.values()))
    if isinstance(result, tuple):
        return tuple(like(first, array) for array in result)
    return like(first, result) if isinstance(result, np.ndarray) else result


class _Step(NamedTuple):
    build: Callable[..., Any]
    is_given: tuple[bool, ...]  # For each operand, since the tape holds no None.
    options: tuple[Hashable, ...]
    fixed_sizes: Hashable


def record(
    build: Callable[..., Any],
    operands: Sequence[TracedArray | None],
    options: tuple[Hashable, ...] = (),
    *,
    sizes: tuple[tuple[int, ...], ...] = (),
    fixed_sizes: Hashable = None,
    order: tuple[int, ...] | None = None,
) -> Any:
    """Records `build(*operands, *options, *sizes)`, and gives its array or its tuple of arrays.

    Args:
        sizes: Tuples of integers that may become open sizes, as the operands' own may.
        fixed_sizes: Calls that differ in these are planned apart, so these never become open.
            The fast kernels are chosen by the shape of the weights.
        order: The results' axes in memory, from the outermost. None is row-major.
    """
    trace, arrays = current(), [x for x in operands if x is not None]
    step = _Step(build, tuple(x is not None for x in operands), options, fixed_sizes)
    slots = trace.tape.record(_build_step, tuple(x._read() for x in arrays), (step,), sizes)
    results = tuple(from_slot(trace, slot, order, kind_of(arrays)) for slot in slots)
    return results if len(results) > 1 else results[0]


def _build_step(*arguments: Any) -> Any:
    """The tape passes the operands' values, then the step, then its sizes."""
    position = list(map(type, arguments)).index(_Step)
    values, step, sizes = iter(arguments[:position]), arguments[position], arguments[position + 1 :]
    operands = [next(values) if is_given else None for is_given in step.is_given]
    return step.build(*operands, *step.options, *sizes)
