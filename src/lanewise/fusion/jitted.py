"""`lw.jit`: runs a function of arrays as a few fused kernels."""

from __future__ import annotations

import functools
import inspect
import os
import sys
import types
from collections.abc import Callable
from operator import is_
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, ParamSpec, TypeVar, cast

import numpy as np

from lanewise.fusion.program import Program
from lanewise.fusion.purity import Purity
from lanewise.fusion.tape import Tape, active, described
from lanewise.fusion.terms import Term
from lanewise.fusion.traced import Traced
from lanewise.ir.caching import cached_attribute
from lanewise.ir.errors import ArgumentError, ArgumentTypeError
from lanewise.runtime.arrays import Host, is_array, is_lazy, like, place_of, readable, unboxed
from lanewise.runtime.gpu.backend import DeviceArray
from lanewise.runtime.torch_tensors import breaks_graph

if TYPE_CHECKING:
    from lanewise.driver.module import Module
    from lanewise.driver.source_module import SourceModule

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")
_MOST_REMEMBERED = 10_000
_PLAIN = (float, int, bool, complex, str, type(None))
_ARRAYS, _SEEN = (np.ndarray, DeviceArray), {np.ndarray, *_PLAIN}


class Jitted(Generic[Parameters, Result]):
    """A function whose arithmetic is fused into lanewise's operators.

    It gives what it would undecorated, on NumPy arrays or torch tensors.
    """

    __name__: str
    __qualname__: str

    def __init__(self, function: Callable[Parameters, Result]) -> None:
        if not callable(function):
            raise TypeError(f"function is {function!r}, but must be callable")
        functools.update_wrapper(self, function, updated=())
        self.function, self._memory = function, dict[Any, Any]()
        self._purity: Purity | None = None

    @breaks_graph
    def __call__(self, *arguments: Parameters.args, **keywords: Parameters.kwargs) -> Result:
        if active.get():  # It becomes part of the function that calls it.
            return self.function(*arguments, **keywords)
        values = [*arguments, *keywords.values()]
        first = next(filter(is_array, values), None)
        if not _SEEN.issuperset(map(type, values)):
            values = [readable(each, "an argument") if is_array(each) else each for each in values]
        hosts: list[Any] = [each for each in values if type(each) in _ARRAYS]
        # Floats go by their text, since 0.0 equals -0.0.
        key = (
            *described(values),
            *keywords,
            *[repr(each) for each in values if type(each) in _PLAIN],
        )
        replay = self._memory.get(key)
        if replay and replay.purity.is_current():
            made = [
                unboxed(like(first, each)) for each in replay.program.run(hosts + replay.constants)
            ]
            return cast(Result, tuple(made) if replay.gives_tuple else made[0])

        leaves: list[Any] = []
        _map(leaves.append, values)
        if any(map(is_lazy, leaves)):  # Each of its steps then joins Dask's graph.
            return self.function(*arguments, **keywords)
        if (purity := self._purity) is None or (purity.is_proved and not purity.is_current()):
            purity = self._purity = Purity(self.function)
        call = _Call(self, arguments, keywords)
        results = iter(call.tape.evaluate(call.terms) if call.terms else ())
        if purity.is_proved and call.can_be_replayed(values, hosts):
            constants, gives_tuple = call.tape.arrays[len(hosts) :], type(call.result) is tuple
            dtypes = [each.dtype for each in hosts]
            self._memory[key] = _Replay(
                purity, call.tape.programs[0], constants, gives_tuple, dtypes
            )
        return cast(
            Result,
            _map(
                lambda each: (
                    unboxed(like(call.first, next(results))) if type(each) is Traced else each
                ),
                call.result,
            ),
        )

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> Any:
        """Pickle finds a function by its name, which a decorator has given to this object."""
        named: Any = sys.modules.get(getattr(self, "__module__", ""))
        for name in getattr(self, "__qualname__", "").split("."):
            named = getattr(named, name, None)
        if named is not self:
            return Jitted, (self.function,)
        # A script's functions cannot be imported, so cloudpickle must get at the code.
        return (Jitted, (self._twin,)) if self.__module__ == "__main__" else self.__qualname__

    @cached_attribute
    def _twin(self) -> Callable[..., Any]:
        """The function, under a name that leads to it."""
        own: Any = self.function
        twin = types.FunctionType(
            own.__code__, own.__globals__, own.__name__, own.__defaults__, own.__closure__
        )
        twin.__kwdefaults__, twin.__qualname__ = own.__kwdefaults__, f"{self.__qualname__}._twin"
        return twin

    def programs(self, *arguments: Any, **keywords: Any) -> list[Program]:
        """What a call runs: one, and one more for each input of an operator that does not fuse."""
        call = _Call(self, arguments, keywords)
        call.tape.program(call.terms)
        return call.tape.programs

    def build(self, *arguments: Any, target: str = "cpu", **keywords: Any) -> Module | SourceModule:
        """A module for arrays of these shapes. It takes them, and then an array for each result.

        Scalars and closed-over arrays are built in, with the values that they have now.
        """
        from lanewise.fusion.shipping import as_module

        def contiguous(value: Any) -> Any:
            host = readable(value, "an argument") if is_array(value) else None
            return value if host is None else np.zeros(host.shape, host.dtype.newbyteorder("="))

        bound = inspect.signature(self.function).bind(*arguments, **keywords)
        names = list[str]()
        for name, value in bound.arguments.items():
            _map(lambda each: names.append(name) if is_array(each) else None, value)
        call = _Call(self, *_map(contiguous, (bound.args, bound.kwargs)))
        if call.tape.programs or not call.terms:
            raise ArgumentError(
                f"to be built, {self.function} must return a traced array, and need no values on "
                "the way, as nms, sample, sort_by_key, a short window and a signed "
                "integer exponent do"
            )
        name = getattr(self, "__name__", "function")
        return as_module(name, call.terms, call.tape.arrays, names, target)

    def export_library(
        self, path: str | os.PathLike[str], *arguments: Any, **keywords: Any
    ) -> None:
        """Write what `build` gives as a shared library, with a C header beside it."""
        self.build(*arguments, **keywords).export_library(path)


class _Replay(NamedTuple):
    """All that a pure function did, for one description of its arguments."""

    purity: Purity
    program: Program
    constants: list[Host]
    gives_tuple: bool
    dtypes: object  # Its key holds their addresses, so they must stay alive.


class _Call:
    """Runs the function on traced arrays."""

    def __init__(self, jitted: Jitted[..., Any], arguments: Any, keywords: Any) -> None:
        if len(jitted._memory) > _MOST_REMEMBERED:
            jitted._memory = {}
        self.tape, self.first, self.terms = Tape(jitted._memory, jitted._purity), None, list[Term]()
        arguments, keywords = _map(self._traced, arguments), _map(self._traced, keywords)
        token = active.set(self.tape)
        try:
            self.result = jitted.function(*arguments, **keywords)
        finally:
            active.reset(token)
        _map(self._collect, self.result)

    def can_be_replayed(self, values: list[Any], hosts: list[Host]) -> bool:
        """Whether its key says all about the arguments, and one program made all of the result."""
        results = self.result if type(self.result) is tuple else [self.result]
        return (
            all(type(each) in (*_ARRAYS, *_PLAIN) for each in values)
            and described(hosts) == described(self.tape.arrays[: len(hosts)])
            and {type(each) for each in results} == {Traced}
            and len(self.tape.programs) == 1
        )

    def _traced(self, value: Any) -> Any:
        if isinstance(value, np.matrix):
            raise ArgumentTypeError(
                "an argument is a matrix, whose * differs: pass np.asarray of it"
            )
        if is_array(value):
            self.first = value if self.first is None else self.first
            host = value if type(value) is np.ndarray else readable(value, "an argument")
            if self.tape.arrays and place_of(host) != place_of(self.tape.arrays[0]):
                places = f"{place_of(self.tape.arrays[0])} and {place_of(host)}"
                raise ArgumentError(f"the arguments are on {places}, but must be on one device")
            return Traced(self.tape, self.tape.guarded(host, "an argument"), True)
        return value

    def _collect(self, value: Any) -> Any:
        if type(value) is Traced and value.tape is self.tape:
            self.terms.append(value.term)
        elif not is_array(value) and not isinstance(value, (*_PLAIN, np.generic, np.dtype)):
            raise ArgumentTypeError(
                f"a jitted function returned {value!r}, but must return this call's arrays or "
                "plain values, alone or in tuples, lists and dicts"
            )
        return value


def _map(function: Callable[[Any], Any], value: Any) -> Any:
    """Over whatever nested tuples, lists and dicts hold. One that holds nothing new is kept."""
    kind = type(value)
    if kind not in (tuple, list, dict) and not hasattr(kind, "_make"):
        return function(value)
    old = value.values() if kind is dict else value
    new = [_map(function, each) for each in old]
    if all(map(is_, old, new)):
        return value
    return dict(zip(value, new, strict=True)) if kind is dict else getattr(kind, "_make", kind)(new)


def jit(function: Callable[Parameters, Result]) -> Jitted[Parameters, Result]:
    """Fuse a function of arrays: its arithmetic runs inside the operators' own kernels."""
    return function if isinstance(function, Jitted) else Jitted(function)
