"""Seals a function: it runs on stand-ins for all that it can reach, and each read joins a guard.

Arrays become traced, containers are copied, functions are rebuilt over watched globals, and other
objects get proxies. Anything that would change the world, or depend on what no guard can see,
raises `NotPure` before it happens.
"""

from __future__ import annotations

import builtins
from collections.abc import Callable
from types import CellType, FunctionType, ModuleType, NoneType
from typing import Any, NamedTuple

import numpy as np

from lanewise.frontends.numpy import constants, purity
from lanewise.frontends.numpy.arrays import TracedArray, from_memory
from lanewise.frontends.numpy.calls import NumpyCall
from lanewise.frontends.numpy.containers import are_identical, map_tuples, remade
from lanewise.frontends.numpy.guards import MISSING, GuardWriter
from lanewise.frontends.numpy.interruptions import NotPure
from lanewise.frontends.numpy.kinds import is_traceable
from lanewise.frontends.numpy.proxies import Proxy, is_numpy_callable, is_record, target_of
from lanewise.frontends.numpy.trace import Trace
from lanewise.ops.quantization import Quantization
from lanewise.runtime.devices import Array

_MOST_ITEMS = 4096  # A guard checks each item, so a longer container is not watched.


class _Seen(NamedTuple):
    value: Any  # Holding it keeps its id from being used again.
    variable: str
    stand_in: Any


class Watcher:
    def __init__(self, trace: Trace, cache: Any = None) -> None:
        """`cache` is what will keep the guard."""
        self.trace = trace
        self.guard = GuardWriter()
        self.arrays: list[TracedArray] = []  # In the order that the guard gives them.
        self.originals: dict[int, Any] = {}  # By the id of a stand-in.
        self.tests_identity = False
        self._cache = trace.programs if cache is None else cache
        self._seen: dict[int, _Seen] = {}
        self._copies: list[tuple[Any, list[Any]]] = []  # Each with the items that it began with.

    def call(self, call: NumpyCall) -> Any:
        self.trace.numpy = lambda: self.watch(np, self.guard.constant(np))
        arguments = self._watch_items(call.arguments, "arguments")
        keywords = self._watch_entries(call.keywords, "keywords")
        result = self.watch(call.function, "function")(*arguments, **keywords)
        for copy, items in self._copies:
            if not are_identical(_items_of(copy), items):
                raise NotPure(f"it changes a {type(copy).__name__} from outside")
        if self.tests_identity:  # Objects that were distinct must still be.
            identities = [f"id({seen.variable})" for seen in self._seen.values()]
            self.guard.require(f"len({{{', '.join(identities)}}}) == {len(identities)}")
        return result

    def release(self) -> None:
        """Stand-ins are full of cycles, which must not keep the caller's objects alive."""
        for seen in self._seen.values():
            if type(seen.stand_in) is Proxy:
                Proxy.release(seen.stand_in)
        self._seen, self.originals, self._copies = {}, {}, []
        self.trace.release()

    def watch(self, value: Any, expression: str) -> Any:
        """The stand-in for a value, which the guard finds again by the expression."""
        guard, kind = self.guard, type(value)
        variable = guard.read(expression)
        if id(value) in self._seen:
            seen = self._seen[id(value)]
            guard.require(f"{variable} is {seen.variable}")
            return seen.stand_in
        if is_traceable(value):
            return self._watch_array(value, variable)
        if value is MISSING or purity.is_harmless(value) or (kind is tuple and not value):
            guard.require(f"{variable} is {guard.constant(value)}")
            return value
        if issubclass(kind, type | ModuleType) or is_numpy_callable(value):
            guard.require(f"{variable} is {guard.constant(value)}")
            return self._remember(value, variable, Proxy(self, value, variable))
        guard.require(f"type({variable}) is {guard.constant(kind)}")
        if add_key := self._keying_of(value):
            add_key(variable, value)
            return value
        if _can_copy(value):
            return self._watch_container(value, variable)
        return self._remember(value, variable, Proxy(self, value, variable))

    def _keying_of(self, value: Any) -> Callable[[str, Any], None] | None:
        """How a plain value chooses among the recorded calls. It is None for any other."""
        kind = type(value)
        if kind is float or issubclass(kind, np.floating):
            return self.guard.key_by_float
        if kind in (complex, range) or issubclass(kind, np.complexfloating | np.timedelta64):
            return self.guard.key_by_text  # Equal ones may differ, in a zero's sign or a unit.
        if kind is slice:
            is_plain = set(map(type, (value.start, value.stop, value.step))) <= {int, NoneType}
            return self.guard.key_by_text if is_plain else None
        is_numpys = issubclass(kind, np.integer | np.bool_ | np.dtype)
        is_pythons = kind in (int, bool, str, bytes, Quantization)
        return self.guard.key_by_value if is_numpys or is_pythons else None

    def watch_class(self, kind: type) -> Any:
        """For a class that the guard has already checked."""
        return self.watch(kind, self.guard.constant(kind))

    def _remember(self, value: Any, variable: str, stand_in: Any) -> Any:
        self._seen[id(value)] = _Seen(value, variable, stand_in)
        self.originals[id(stand_in)] = value
        return stand_in

    def _watch_array(self, value: Any, variable: str) -> TracedArray:
        guard = self.guard
        array = from_memory(self.trace, value, is_outside=True)
        guard.require(f"type({variable}) is {guard.constant(type(value))}")
        if constants.is_constant(value):
            array._buffer.is_variable = False
            memory = constants.alias_for(self._cache, value).base
            guard.require(f"{variable}.base is {guard.constant(memory)}")
        self.arrays.append(array)
        guard.arrays.append(variable)
        self._seen[id(value)] = _Seen(value, variable, array)
        return array

    def _watch_container(self, value: Any, variable: str) -> Any:
        # A list or a dict may hold itself, so it is remembered before its items are watched.
        if type(value) is dict:
            copy = self._remember(value, variable, {})
            copy.update(self._watch_entries(value, variable))
        elif type(value) is list:
            copy = self._remember(value, variable, [])
            copy.extend(self._watch_items(value, variable))
        else:
            items = self._watch_items(value, variable)
            return self._remember(value, variable, remade(type(value), items))
        self._copies.append((copy, _items_of(copy)))
        return copy

    def _watch_items(self, items: Any, variable: str) -> list[Any]:
        self.guard.require(f"len({variable}) == {len(items)}")
        return [self.watch(item, f"{variable}[{position}]") for position, item in enumerate(items)]

    def _watch_entries(self, entries: dict[Any, Any], variable: str) -> dict[Any, Any]:
        self.guard.require(f"[*{variable}] == {[*entries]!r}" if entries else f"not {variable}")
        return {key: self.watch(item, f"{variable}[{key!r}]") for key, item in entries.items()}

    def rebuilt(self, function: FunctionType, variable: str) -> Callable[..., Any]:
        """The same code, whose globals, closure and defaults are watched."""
        code = function.__code__
        self.guard.require(f"{variable}.__code__ is {self.guard.constant(code)}")
        verdict = purity.examine(code)
        if verdict.objection:
            raise NotPure(verdict.objection)
        self.tests_identity |= verdict.tests_identity
        cells = []
        for position, cell in enumerate(function.__closure__ or ()):
            expression = f"{variable}.__closure__[{position}].cell_contents"
            cells.append(CellType(self.watch(cell.cell_contents, expression)))
        defaults = self.watch(function.__defaults__, f"{variable}.__defaults__")
        names = _Globals(self, function.__globals__, variable)
        copy = FunctionType(code, names, function.__name__, defaults, tuple(cells) or None)
        if code.co_kwonlyargcount:
            copy.__kwdefaults__ = self.watch(function.__kwdefaults__, f"{variable}.__kwdefaults__")
        return copy

    def builtin(self, name: str) -> Any:
        if name == "type":
            return lambda value: self.watch_class(_class_of(value))
        if name in _REPLACED_BUILTINS:
            return _REPLACED_BUILTINS[name]
        value = getattr(builtins, name, MISSING)
        if not purity.is_harmless(value):
            raise NotPure(f"it uses {name}")
        return value


def _can_copy(value: Any) -> bool:
    kind = type(value)
    if kind is dict:
        return len(value) <= _MOST_ITEMS and set(map(type, value)) <= {str, int}
    return (kind is tuple or kind is list or is_record(kind)) and len(value) <= _MOST_ITEMS


def _items_of(container: Any) -> list[Any]:
    return [*container, *container.values()] if type(container) is dict else list(container)


def _class_of(value: Any) -> type:
    return value._kind if type(value) is TracedArray else type(target_of(value))


def _isinstance(value: Any, classes: Any) -> bool:
    classes = map_tuples(target_of, classes)
    for kind in classes if type(classes) is tuple else [classes]:
        if type(kind).__module__ not in ("builtins", "types", "abc", "enum", "torch._C"):
            raise NotPure(f"it tests for {kind}, which has a rule of its own")
    return issubclass(_class_of(value), classes)


def _checked_name(name: Any) -> str:
    if type(name) is not str or not purity.is_safe_attribute(name):
        raise NotPure(f"it uses the attribute {name}")
    return name


def _getattr(value: Any, name: Any, *default: Any) -> Any:
    """A traced array has attributes that its kind lacks, such as NumPy's methods on a tensor."""
    name = _checked_name(name)
    if type(value) is TracedArray and value._kind is not Array and not hasattr(value._kind, name):
        value = value._kind
    return getattr(value, name, *default)


_REPLACED_BUILTINS: dict[str, Callable[..., Any]] = {
    "isinstance": _isinstance,
    "callable": lambda value: callable(target_of(value)),
    "getattr": _getattr,
    "hasattr": lambda value, name: _getattr(value, name, MISSING) is not MISSING,
}


class _Globals(dict[str, Any]):
    """Python asks `__missing__` for each name that the function loads."""

    def __init__(self, watcher: Watcher, real: dict[str, Any], function: str) -> None:
        super().__init__(__name__=real.get("__name__"))
        self._watcher, self._real, self._function = watcher, real, function

    def __missing__(self, name: str) -> Any:
        if not self._watcher.trace.is_open:  # A debugger is looking at a frame.
            raise KeyError(name)
        expression = f"{self._function}.__globals__.get({name!r}, MISSING)"
        value = self._watcher.watch(self._real.get(name, MISSING), expression)
        self[name] = self._watcher.builtin(name) if value is MISSING else value
        return self[name]
