"""`lw.jit`. A jitted function does what it does undecorated, or raises.

A call first tries the guards of earlier calls. If one passes, the recorded program runs and the
function does not. Otherwise the function is traced, sealed if that can be done and else unsealed.
"""

from __future__ import annotations

import functools
import inspect
import itertools
import os
import sys
import types
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, ParamSpec, TypeVar

import numpy as np

from lanewise.codegen.choices import Choices
from lanewise.frontends.numpy import vocabulary
from lanewise.frontends.numpy.arrays import TracedArray, real_array
from lanewise.frontends.numpy.calls import NumpyCall, Report, run_undecorated
from lanewise.frontends.numpy.containers import leaves
from lanewise.frontends.numpy.float_errors import are_trapped
from lanewise.frontends.numpy.interruptions import WORKS_LATER, NotPure, RefusalError
from lanewise.frontends.numpy.kinds import is_foreign, is_traceable, with_operators
from lanewise.frontends.numpy.programs import Programs
from lanewise.frontends.numpy.purity import Decorated
from lanewise.frontends.numpy.reach import Reach, reach_of
from lanewise.frontends.numpy.sealed import DECLINED, Replay, SealedCall
from lanewise.frontends.numpy.trace import Trace, active
from lanewise.frontends.numpy.unsealed import run_unsealed
from lanewise.frontends.numpy.watching import Watcher
from lanewise.ir.caching import cached_attribute
from lanewise.runtime.arrays import readable
from lanewise.runtime.devices import CPU, Array
from lanewise.runtime.gpu.backend import DeviceArray
from lanewise.runtime.launch_caches import launch_caches
from lanewise.runtime.native_tensors import is_native
from lanewise.runtime.shortcuts import Shortcuts, decline
from lanewise.runtime.support import describer
from lanewise.runtime.torch_tensors import is_tensor

if TYPE_CHECKING:
    from lanewise.driver.module import Module
    from lanewise.driver.source_module import SourceModule

__all__ = ["Jitted", "vocabulary"]  # Importing `vocabulary` gives traced arrays their methods.

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

_MOST_GUARDS = 16
_MOST_REPLAYS = 1024  # For one guard.
_modules = sys.modules


class _Guard:
    """A check of what a function reads, and the calls that have been recorded behind it."""

    __slots__ = ("check", "holds_constants", "is_numpy", "replays", "shortcuts")

    def __init__(self, watcher: Watcher) -> None:
        self.check = watcher.guard.finish()
        # Otherwise some arrays may be of a kind that the native description cannot read.
        self.is_numpy = all(array._kind is np.ndarray for array in watcher.arrays)
        self.holds_constants = not all(array._buffer.is_variable for array in watcher.arrays)
        self.replays: dict[object, Replay] = {}
        self.shortcuts = Shortcuts()

    def replayed(self, arrays: tuple[Any, ...], keys: tuple[Any, ...]) -> Any:
        """The result of the call for which `check` found these, or else `DECLINED`."""
        memories = arrays
        replay = self.replays.get((describer()(*arrays), keys))
        if replay is None and not self.is_numpy:
            memories = _memories(arrays)
            replay = self.replays.get((_layouts(arrays, memories), keys))
        if replay is None:
            return DECLINED
        if self.holds_constants:  # A caller's own shortcut would not check which they are.
            decline()
        return self.shortcuts.learn(lambda: replay.run(memories, arrays), (arrays, keys))


class _Objection(NamedTuple):
    """Why calls with arguments of some types could not be sealed, and how many have run since."""

    reason: str = ""
    calls: int = 0

    @property
    def is_worth_a_try(self) -> bool:
        """A function may have had its effects only at first, so it gets ever rarer new chances."""
        return self.calls.bit_count() < 2


def _memories(arrays: Sequence[Any]) -> tuple[Any, ...]:
    return tuple([readable(array, "an argument") for array in arrays])


def _layouts(arrays: Sequence[Any], memories: Sequence[Any]) -> object:
    """For arrays of any kind. It includes the settings that change what torch would compute."""
    key: list[object] = [describer()(*memories)]
    for array, memory in zip(arrays, memories, strict=True):
        if type(memory) is DeviceArray:
            key += memory.shape, memory.strides, memory.dtype, memory.queue.backend
        if is_tensor(array):
            key += array.is_conj(), array.is_neg(), _is_autocast(array)
    if "torch" in _modules:
        key.append(_modules["torch"].get_default_dtype())
    return tuple(key)


def _is_autocast(tensor: Any) -> bool:
    return bool(_modules["torch"].is_autocast_enabled("cuda" if tensor.is_cuda else "cpu"))


def _reason_not_to_trace(call: NumpyCall) -> str:
    for value in call.values:
        if is_tensor(value):
            readable(value, "an argument")  # A graph of torch's must not take the call apart.
            if _is_autocast(value):
                return "torch.autocast chooses the dtypes"
        if is_foreign(value):
            return f"an argument is a {type(value).__name__}, which has its own meaning"
        if type(value) is np.ndarray and value.dtype.kind in "iufc" and not is_traceable(value):
            return "kernels cannot read an argument in place"
    return ""


def _can_run_undecorated(call: NumpyCall) -> bool:
    """Unlike torch's and CuPy's, lanewise's arrays on a device have no operators of their own."""
    has_bare_arrays = any(type(value) in (Array, DeviceArray) for value in call.values)
    return not has_bare_arrays or call.devices() <= {CPU}


class Jitted(Decorated, Generic[Parameters, Result]):
    """A function whose array operations are compiled together, and run as one native call."""

    __name__: str
    __qualname__: str

    def __init__(
        self,
        function: Callable[Parameters, Result],
        fullgraph: bool = False,
        choices: Choices | None = None,
    ) -> None:
        if not callable(function):
            raise TypeError(f"function is {function!r}, but must be callable")
        functools.update_wrapper(self, function, updated=())
        self.function = function
        self.fullgraph, self.choices = fullgraph, choices
        self._programs = Programs(choices)
        self._guards: dict[object, _Guard] = {}  # Threads share it, so it is only ever replaced.
        self._objections: dict[object, _Objection] = {}
        launch_caches.add(self)

    def clear(self) -> None:
        """Forget the calls that have been recorded."""
        self._guards = {}

    def __call__(self, /, *arguments: Parameters.args, **keywords: Parameters.kwargs) -> Result:
        # This is `breaks_graph`, written out because a wrapper would add a tenth to a small call.
        if "torch" in _modules and _modules["torch"].compiler.is_dynamo_compiling():
            return _modules["torch"].compiler.disable(Jitted.__call__)(self, *arguments, **keywords)
        if not are_trapped():
            for guard in self._guards.values():
                found = guard.check(self.function, arguments, keywords)
                if found is None:
                    continue
                if (result := guard.shortcuts.repeat(found)) is not None:
                    return result
                if (result := guard.replayed(*found)) is not DECLINED:
                    return result
        decline()  # A trace may read the elements of its arrays.
        call = NumpyCall(self.function, arguments, keywords)
        if active.get() and TracedArray in map(type, leaves(call.values)):
            return call.run()  # It becomes part of its caller.
        return self._trace(call, is_dry=False).result

    def report(self, /, *arguments: Any, **keywords: Any) -> Report:
        """What a call would run. It changes none of its arguments' arrays."""
        return self._trace(NumpyCall(self.function, arguments, keywords), is_dry=True)

    def _trace(self, call: NumpyCall, *, is_dry: bool) -> Report:
        # An earlier call may have stored a traced array.
        call = call.mapped(lambda value: with_operators(real_array(value)))
        forbids = "fullgraph=True forbids a break" if self.fullgraph and not is_dry else ""
        if reason := _reason_not_to_trace(call):
            return run_undecorated(call, reason, forbids, is_dry=is_dry)

        kinds = (*map(type, call.values), *call.keywords)
        objection = self._objections.get(kinds, _Objection())
        # An unsealed run has more breaks, so whether they are refused must not depend on history.
        if is_dry or self.fullgraph or objection.is_worth_a_try:
            outcome = self._run_sealed(call, forbids, is_dry)
            if isinstance(outcome, Report):
                self._objections.pop(kinds, None)
                return outcome
            objection = _Objection(outcome.reason, objection.calls if outcome.is_lasting else -1)

        reach = Reach(WORKS_LATER) if objection.reason == WORKS_LATER else reach_of(call)
        if reach.objection and _can_run_undecorated(call):
            report = run_undecorated(call, reach.objection, forbids, is_dry=is_dry)
        else:
            trace = Trace(self._programs, is_sealed=False, forbids_breaks=forbids)
            report = run_unsealed(trace, call, objection.reason, reach.holders, is_dry=is_dry)
        if not is_dry:
            self._objections[kinds] = objection._replace(calls=objection.calls + 1)
        return report

    def _run_sealed(self, call: NumpyCall, forbids: str, is_dry: bool) -> Report | NotPure:
        """If the function is not proved pure, nothing has changed, so it can run again."""
        watcher = Watcher(Trace(self._programs, is_sealed=True, forbids_breaks=forbids), self)
        try:
            try:
                sealed = SealedCall(watcher, call)
            except RefusalError:
                raise
            except NotPure as error:
                return NotPure(error.reason, is_lasting=error.is_lasting)  # It holds no frames.
            except Exception as error:  # An unsealed run raises it too, unless a stand-in did.
                return NotPure(f"on stand-ins it raised {error!r}")
            report = sealed.finish(is_dry=is_dry)
            if sealed.replay is not None:
                self._remember(watcher, sealed.replay)
            return report
        finally:
            watcher.release()

    def _remember(self, watcher: Watcher, replay: Replay) -> None:
        identity = watcher.guard.identity
        guard = self._guards.get(identity)
        if guard is None:
            guard = _Guard(watcher)
            older = itertools.islice(self._guards.items(), _MOST_GUARDS - 1)
            self._guards = {identity: guard, **dict(older)}
        if len(guard.replays) >= _MOST_REPLAYS:
            guard.replays.clear()
        # The key comes from what was traced, since another thread may have changed things since.
        arrays = [array._buffer.original for array in watcher.arrays]
        memories = [array._buffer.home for array in watcher.arrays]
        are_native = guard.is_numpy or all(type(x) is np.ndarray or is_native(x) for x in arrays)
        layouts = describer()(*arrays) if are_native else _layouts(arrays, memories)
        guard.replays[layouts, tuple(watcher.guard.keys)] = replay

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> Any:
        """Pickle finds a function by its name, which a decorator has given to this object."""
        named: Any = sys.modules.get(getattr(self, "__module__", ""))
        for name in getattr(self, "__qualname__", "").split("."):
            named = getattr(named, name, None)
        settings = self.fullgraph, self.choices
        if named is not self:
            return Jitted, (self.function, *settings)
        # A script's functions cannot be imported, so cloudpickle must get at the code.
        is_script = self.__module__ == "__main__"
        return (Jitted, (self._undecorated, *settings)) if is_script else self.__qualname__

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
