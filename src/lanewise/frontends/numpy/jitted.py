"""`lw.jit`. A jitted function does what it does undecorated, or raises.

A call first tries the guards of earlier calls. If one passes, the recorded program runs and the
function does not. Otherwise the function is traced, sealed if that can be done and else unsealed.
"""

from __future__ import annotations

import functools
import inspect
import os
import sys
import types
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, ParamSpec, TypeVar, cast, overload

import numpy as np

from lanewise.frontends.numpy import calls, vocabulary
from lanewise.frontends.numpy.arrays import TracedArray
from lanewise.frontends.numpy.calls import Replay, Report
from lanewise.frontends.numpy.guards import Check, GuardWriter
from lanewise.frontends.numpy.interruptions import NotPure, RefusalError
from lanewise.frontends.numpy.programs import Programs
from lanewise.frontends.numpy.trace import Frozen, Trace, active
from lanewise.frontends.numpy.watching import Decorated, Watcher
from lanewise.ir.caching import cached_attribute
from lanewise.runtime.arrays import as_numpy, readable
from lanewise.runtime.gpu.backend import DeviceArray
from lanewise.runtime.launch import launch_caches
from lanewise.runtime.support import describer
from lanewise.runtime.torch_tensors import breaks_graph

if TYPE_CHECKING:
    from lanewise.driver.module import Module
    from lanewise.driver.source_module import SourceModule

__all__ = ["Jitted", "constant", "jit", "vocabulary"]

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")
_MOST_GUARDS, _MOST_REPLAYS = 16, 1024


class _Guard(NamedTuple):
    check: Check
    has_only_numpy: bool
    replays: dict[Any, Replay]


class _Objection(NamedTuple):
    """Why calls with arguments of some types could not be sealed, and how many have run since."""

    reason: str
    calls: int


def _memories(arrays: Sequence[Any]) -> list[Any]:
    return [readable(array, "an argument") for array in arrays]


def _layouts(memories: Sequence[Any]) -> tuple[Any, ...]:
    on_devices = (x for x in memories if type(x) is DeviceArray)
    return describer()(*memories), *(
        (x.shape, x.strides, x.dtype, x.queue.backend) for x in on_devices
    )


class Jitted(Decorated, Generic[Parameters, Result]):
    """A function whose array operations are compiled together, and run as one native call."""

    __name__: str
    __qualname__: str

    def __init__(self, function: Callable[Parameters, Result], fullgraph: bool = False) -> None:
        if not callable(function):
            raise TypeError(f"function is {function!r}, but must be callable")
        functools.update_wrapper(self, function, updated=())
        self.function, self.fullgraph, self._programs = function, fullgraph, Programs()
        self._guards: dict[
            object, _Guard
        ] = {}  # It is replaced, never changed, so threads share it.
        self._objections: dict[object, _Objection] = {}
        self._describe: Callable[..., bytes] = bytes
        launch_caches.add(self)

    def clear(self) -> None:
        """Forget the calls that have been recorded."""
        self._guards = {}

    @breaks_graph
    def __call__(self, *arguments: Parameters.args, **keywords: Parameters.kwargs) -> Result:
        for check, has_only_numpy, replays in self._guards.values():
            found = check(self.function, arguments, keywords)
            if found is None:
                continue
            arrays, values = found
            memories = arrays if has_only_numpy else _memories(arrays)
            layouts = self._describe(*arrays) if has_only_numpy else _layouts(memories)
            replay = replays.get((layouts, values))
            if replay is not None and (result := replay(memories, arrays)) is not calls.DECLINED:
                return cast(Result, result)
        if active.get() and TracedArray in map(type, (*arguments, *keywords.values())):
            return self.function(*arguments, **keywords)  # It becomes part of its caller.
        return cast(Result, self._trace(arguments, keywords).result)

    def report(self, *arguments: Any, **keywords: Any) -> Report:
        """What a call would run. It changes none of its arguments' arrays."""
        return self._trace(arguments, keywords, is_dry=True)

    def _trace(self, arguments: Any, keywords: Any, is_dry: bool = False) -> Report:
        arguments, keywords = calls.without_stand_ins(arguments, keywords)
        forbids = "fullgraph=True forbids a break" if self.fullgraph and not is_dry else ""
        if calls.has_foreign_array(arguments, keywords):
            return calls.undecorated(self.function, arguments, keywords, forbids)
        kinds = (*map(type, arguments), *keywords, *map(type, keywords.values()))
        reason, count = self._objections.get(kinds, _Objection("", 0))
        # A function may have had its effects only at first, so it gets ever rarer new chances.
        if is_dry or count.bit_count() < 2:
            watcher = Watcher(Trace(self._programs, is_sealed=True, forbids_breaks=forbids))
            try:
                pending = calls.sealed(watcher, self.function, arguments, keywords)
            except RefusalError:
                raise
            except NotPure as error:  # Nothing has changed yet, so the function can run again.
                reason, count = str(error), count if error.is_lasting else -1
            except (
                Exception
            ) as error:  # An unsealed run raises it too, unless a stand-in caused it.
                reason = f"on stand-ins it raised {error!r}"
            else:
                self._objections.pop(kinds, None)
                report = pending.finish(is_dry)
                if report.replay is not None:
                    self._remember(watcher, report.replay)
                return report
        trace = Trace(self._programs, is_sealed=False, forbids_breaks=forbids)
        report = calls.unsealed(trace, self.function, arguments, keywords, reason, is_dry)
        self._objections[kinds] = _Objection(reason, count + 1)
        return report

    def _guard(self, writer: GuardWriter, has_only_numpy: bool) -> _Guard:
        guard = self._guards.get(key := writer.key)
        if guard is None:
            self._describe = describer()
            guard = _Guard(writer.finish(), has_only_numpy, {})
            self._guards = {key: guard, **dict(list(self._guards.items())[: _MOST_GUARDS - 1])}
        return guard

    def _remember(self, watcher: Watcher, replay: Callable[[Any], Replay]) -> None:
        has_only_numpy = all(array._kind is np.ndarray for array in watcher.arrays)
        guard = self._guard(watcher.guard, has_only_numpy)
        memories = [array._buffer.home for array in watcher.arrays]
        found = guard.check(*watcher.roots)
        if found is not None:
            if len(guard.replays) >= _MOST_REPLAYS:
                guard.replays.clear()
            layouts = self._describe(*memories) if has_only_numpy else _layouts(memories)
            # The key holds the addresses of the dtypes, so the replay keeps them alive.
            guard.replays[layouts, found[1]] = replay([memory.dtype for memory in memories])

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> Any:
        """Pickle finds a function by its name, which a decorator has given to this object."""
        named: Any = sys.modules.get(getattr(self, "__module__", ""))
        for name in getattr(self, "__qualname__", "").split("."):
            named = getattr(named, name, None)
        if named is not self:
            return Jitted, (self.function, self.fullgraph)
        # A script's functions cannot be imported, so cloudpickle must get at the code.
        is_script = self.__module__ == "__main__"
        return (Jitted, (self._undecorated, self.fullgraph)) if is_script else self.__qualname__

    @cached_attribute
    def _undecorated(self) -> Callable[..., Any]:
        """The function, under a name that leads to it."""
        original: Any = self.function
        code, defaults, closure = original.__code__, original.__defaults__, original.__closure__
        copy = types.FunctionType(code, original.__globals__, original.__name__, defaults, closure)
        copy.__kwdefaults__ = original.__kwdefaults__
        copy.__qualname__ = f"{self.__qualname__}._undecorated"
        return copy

    def build(self, *arguments: Any, target: str = "cpu", **keywords: Any) -> Module | SourceModule:
        """A module for arrays of these shapes. It takes them, and then an array for each result.

        Scalars and closed-over arrays are built in, with the values that they have now.
        """
        from lanewise.frontends.numpy.exporting import as_module

        bound = inspect.signature(self.function).bind(*arguments, **keywords)
        return as_module(getattr(self, "__name__", "function"), self.function, bound, target)

    def export_library(
        self, path: str | os.PathLike[str], *arguments: Any, **keywords: Any
    ) -> None:
        """Write what `build` gives as a shared library, with a C header beside it."""
        self.build(*arguments, **keywords).export_library(path)


@overload
def jit(
    function: Callable[Parameters, Result], *, fullgraph: bool = False
) -> Jitted[Parameters, Result]: ...


@overload
def jit(
    *, fullgraph: bool
) -> Callable[[Callable[Parameters, Result]], Jitted[Parameters, Result]]: ...


def jit(function: Any = None, *, fullgraph: bool = False) -> Any:
    """Compile a function of arrays. It does what it does undecorated, or raises.

    Args:
        fullgraph: Refuse a *break*: a place where Python needs an array's values, such as a branch.
    """
    if function is None:
        return functools.partial(jit, fullgraph=fullgraph)
    if isinstance(function, Jitted):
        return function if function.fullgraph or not fullgraph else Jitted(function.function, True)
    return Jitted(function, fullgraph)


def constant(array: Any) -> Any:
    """A read-only NumPy copy, on which a jitted function may do work once and keep the result."""
    host = np.asarray(as_numpy(array), order="C")
    if host.dtype.hasobject:
        raise TypeError("the dtype of array is object, but a constant must hold numbers")
    native = host.astype(host.dtype.newbyteorder("="), copy=False)
    return np.ndarray(native.shape, native.dtype, Frozen(native.reshape(-1).view(np.uint8)))
