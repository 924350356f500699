"""`lw.jit`, whose traced arrays take NumPy's Fourier transforms to be lanewise's."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, overload

from lanewise.api import fourier
from lanewise.codegen.choices import Choices
from lanewise.frontends.numpy.constants import constant
from lanewise.frontends.numpy.jitted import Jitted, Parameters, Result
from lanewise.frontends.numpy.vocabulary.registry import handles

__all__ = ["Jitted", "constant", "jit"]

for _name in ("fft", "ifft", "rfft", "irfft"):
    for _suffix in ("", "2", "n"):
        handles(f"fft.{_name}{_suffix}")(getattr(fourier, _name + _suffix))
for _name in ("hfft", "ihfft"):
    handles(f"fft.{_name}")(getattr(fourier, _name))


@overload
def jit(
    function: Callable[Parameters, Result], *, fullgraph: bool = False, tuning: Any = None
) -> Jitted[Parameters, Result]: ...


@overload
def jit(
    *, fullgraph: bool = False, tuning: Any = None
) -> Callable[[Callable[Parameters, Result]], Jitted[Parameters, Result]]: ...


def jit(function: Any = None, *, fullgraph: bool = False, tuning: Any = None) -> Any:
    """Compile a function of arrays. It does what it does undecorated, or raises.

    Args:
        fullgraph: Refuse a *break*: a place where Python needs an array's values, such as a branch.
        tuning: What `lw.tune` gave for this function, or its file.
    """
    if function is None:
        return functools.partial(jit, fullgraph=fullgraph, tuning=tuning)
    choices = None
    if isinstance(function, Jitted):
        if tuning is None and (function.fullgraph or not fullgraph):
            return function
        fullgraph, choices = fullgraph or function.fullgraph, function.choices
        function = function.function
    if tuning is not None:
        from lanewise.api.tuning.saved import as_tuning, describe_function

        tuning = as_tuning(tuning)
        tuning.check_subject(describe_function(function))
        choices = Choices(tuning.picked)
    return Jitted(function, fullgraph, choices)
