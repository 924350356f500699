"""Seals a function: it runs on stand-ins for all that it can reach, and each read joins a guard.

Arrays become traced, containers are copied, functions are rebuilt over watched globals, and other
objects are wrapped. Anything that would change the world, or depend on what no guard can see,
raises `NotPure` before it happens.
"""

from __future__ import annotations

import builtins
import functools
import inspect
from collections.abc import Callable
from types import (
    CellType,
    FunctionType,
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any, NoReturn

import numpy as np

from lanewise.frontends.numpy import purity
from lanewise.frontends.numpy.arrays import (
    TracedArray,
    dispatch,
    from_memory,
    is_traceable,
    known,
    map_nested,
)
from lanewise.frontends.numpy.guards import MISSING, GuardWriter, class_attribute
from lanewise.frontends.numpy.interruptions import NotPure
from lanewise.frontends.numpy.trace import Trace, active, is_frozen
from lanewise.frontends.numpy.vocabulary.registry import CREATORS, FUNCTIONS
from lanewise.ops.quantization import Quantization

_MOST_ITEMS = 4096  # In a container that is watched.
_LAZY_MODULES = ("numpy", "lanewise", "scipy")  # Reading their attributes only imports.
_BY_VALUE, _BY_TEXT = (int, bool, str, bytes, Quantization), (complex, range, slice)


class Decorated:
    """A callable that sealed code sees as the function that it wraps."""

    function: Callable[..., Any]


class Watcher:
    def __init__(self, trace: Trace) -> None:
        self.trace, self.guard = trace, GuardWriter()
        self.arrays: list[TracedArray] = []  # In the order that the guard gives them.
        self.originals: dict[int, Any] = {}  # By the id of a stand-in.
        self._seen: dict[
            int, tuple[Any, str, Any]
        ] = {}  # An object, its variable and its stand-in.
        self._copies: list[tuple[Any, list[Any]]] = []
        self._tests_identity = False

    def call(self, function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        self.roots = function, arguments, keywords
        given = self._sequence(arguments, "arguments")
        named = self._mapping(keywords, "keywords", {})
        result = self.watch(function, "function")(*given, **named)
        for copy, items in self._copies:
            now = _items_of(copy)
            if len(now) != len(items) or any(a is not b for a, b in zip(now, items, strict=True)):
                raise NotPure(f"it changes a {type(copy).__name__} from outside")
        if self._tests_identity:  # Objects that were distinct must still be.
            variables = [variable for _, variable, _ in self._seen.values() if variable]
            self.guard.require(
                f"len({{{', '.join(f'id({v})' for v in variables)}}}) == {len(variables)}"
            )
        return result

    def watch(self, value: Any, expression: str) -> Any:
        """The stand-in for a value, which the guard finds again by the expression."""
        guard, kind = self.guard, type(value)
        variable = guard.read(expression)
        if value is MISSING or purity.is_harmless(value):
            guard.require(f"{variable} is {guard.constant(value)}")
            return value
        if (
            kind in _BY_VALUE
            or kind in _BY_TEXT
            or kind is float
            or issubclass(kind, np.number | np.bool_ | np.dtype)
        ) and (
            kind is not slice
            or all(type(x) in (int, type(None)) for x in (value.start, value.stop, value.step))
        ):
            guard.require(f"type({variable}) is {guard.constant(kind)}")
            # Zeros of either sign are equal, so they go by their text.
            by_text = kind in _BY_TEXT or issubclass(kind, np.complexfloating)
            is_float = issubclass(kind, float | np.floating)
            guard.values.append(
                f"repr({variable})"
                if by_text
                else f"{variable} or repr({variable})"
                if is_float
                else variable
            )
            return value
        if id(value) in self._seen and kind is not tuple:
            _, earlier, stand_in = self._seen[id(value)]
            guard.require(f"{variable} is {earlier or guard.constant(value)}")
            return stand_in
        is_fixed = (
            isinstance(value, type | ModuleType) or is_frozen(value)
            if kind is not TracedArray
            else False
        )
        if is_fixed or purity.is_numpy_function(value) or _is_creator(value):
            guard.require(f"{variable} is {guard.constant(value)}")
        else:
            guard.require(f"type({variable}) is {guard.constant(kind)}")
        return self._stand_in(value, variable)

    def watch_class(self, kind: type) -> Any:
        """For a class that the guard has already checked."""
        if purity.is_harmless(kind):
            return kind
        return (
            self._seen[id(kind)][2]
            if id(kind) in self._seen
            else self.watch(kind, self.guard.constant(kind))
        )

    def _remember(self, value: Any, variable: str, stand_in: Any) -> Any:
        self._seen[id(value)], self.originals[id(stand_in)] = (value, variable, stand_in), value
        return stand_in

    def _stand_in(self, value: Any, variable: str) -> Any:
        kind = type(value)
        if kind is not TracedArray and is_traceable(value):
            array = from_memory(self.trace, value, is_outside=True)
            array._buffer.is_variable = not is_frozen(value)
            self.arrays.append(array)
            self.guard.arrays.append(variable)
            self._seen[id(value)] = value, variable, array
            return array
        if (kind in (tuple, list, dict) or _is_record(kind)) and len(value) <= _MOST_ITEMS:
            if kind is dict and all(type(key) in (str, int) for key in value):
                copy = self._mapping(value, variable, self._remember(value, variable, {}))
            elif kind is list:
                copy = self._remember(value, variable, [])
                copy += self._sequence(value, variable)
            elif kind is dict:
                return self._remember(value, variable, Watched(self, value, variable))
            else:
                items = self._sequence(value, variable)
                copy = self._remember(
                    value, "", kind._make(items) if kind is not tuple else tuple(items)
                )
            self._copies.append((copy, _items_of(copy)))
            return copy
        return self._remember(value, variable, Watched(self, value, variable))

    def _sequence(self, items: Any, variable: str) -> list[Any]:
        self.guard.require(f"len({variable}) == {len(items)}")
        return [self.watch(item, f"{variable}[{position}]") for position, item in enumerate(items)]

    def _mapping(
        self, items: dict[Any, Any], variable: str, copy: dict[Any, Any]
    ) -> dict[Any, Any]:
        self.guard.require(f"[*{variable}] == {[*items]!r}" if items else f"not {variable}")
        copy.update({key: self.watch(item, f"{variable}[{key!r}]") for key, item in items.items()})
        return copy

    def rebuilt(self, function: FunctionType, variable: str) -> Callable[..., Any]:
        """The same code, whose globals, closure and defaults are watched."""
        code = function.__code__
        self.guard.require(f"{variable}.__code__ is {self.guard.constant(code)}")
        verdict = purity.examine(code)
        if verdict.objection:
            raise NotPure(verdict.objection)
        self._tests_identity |= verdict.tests_identity
        cells = tuple(
            CellType(
                self.watch(cell.cell_contents, f"{variable}.__closure__[{position}].cell_contents")
            )
            for position, cell in enumerate(function.__closure__ or ())
        )
        defaults = self.watch(function.__defaults__, f"{variable}.__defaults__")
        names = _Globals(self, function.__globals__, variable)
        copy = FunctionType(code, names, function.__name__, defaults, cells or None)
        if code.co_kwonlyargcount:
            copy.__kwdefaults__ = self.watch(function.__kwdefaults__, f"{variable}.__kwdefaults__")
        return copy

    def builtin(self, name: str) -> Any:
        replacements = {
            "isinstance": lambda x, kind: isinstance(_inside(x), map_nested(_inside, kind)),
            "type": lambda x: self.watch_class(
                x.__class__ if type(x) is TracedArray else type(_inside(x))
            ),
            "callable": lambda x: callable(_inside(x)),
            "getattr": lambda x, name, *default: getattr(x, _public(name), *default),
            "hasattr": lambda x, name: hasattr(x, _public(name)),
        }
        value = replacements.get(name, getattr(builtins, name, MISSING))
        if name not in replacements and (value is MISSING or not purity.is_harmless(value)):
            raise NotPure(f"it uses {name}")
        return value


def _public(name: str) -> str:
    if not isinstance(name, str) or name.startswith("__"):
        raise NotPure(f"it uses the attribute {name}")
    return name


def _items_of(container: Any) -> list[Any]:
    return (
        [x for pair in container.items() for x in pair]
        if type(container) is dict
        else list(container)
    )


def _is_creator(value: Any) -> bool:
    return (
        callable(value)
        and type(value).__hash__ is not None
        and type(value).__module__ == "builtins"
        and value in CREATORS
    )


def _is_record(kind: type) -> bool:
    """Whether it is a named tuple with no methods of the user's."""
    if kind.__bases__ != (tuple,) or "_fields" not in vars(kind):
        return False
    added = (value for name, value in vars(kind).items() if not name.startswith("_"))
    overrides = vars(kind).keys() & {"__getitem__", "__iter__", "__add__", "__mul__", "__call__"}
    return not overrides and all(type(value).__name__ == "_tuplegetter" for value in added)


class _Globals(dict[str, Any]):
    """Python asks `__missing__` for each name that the function loads."""

    def __init__(self, watcher: Watcher, real: dict[str, Any], function: str) -> None:
        super().__init__(__name__=real.get("__name__"))
        self.watcher, self.real, self.function = watcher, real, function

    def __missing__(self, name: str) -> Any:
        if active.get() is not self.watcher.trace:  # A debugger is looking at a frame.
            raise KeyError(name)
        expression = f"{self.function}.__globals__.get({name!r}, MISSING)"
        value = self.watcher.watch(self.real.get(name, MISSING), expression)
        self[name] = self.watcher.builtin(name) if value is MISSING else value
        return self[name]


_get = object.__getattribute__


def _inside(value: Any) -> Any:
    return _get(value, "target") if type(value) is Watched else value


class Watched:
    """Stands in for a module, a class, a function or any other object."""

    __slots__ = ("attributes", "target", "variable", "watcher")

    def __init__(self, watcher: Watcher, target: Any, variable: str) -> None:
        for name, value in zip(Watched.__slots__, ({}, target, variable, watcher), strict=True):
            object.__setattr__(self, name, value)

    def __getattribute__(self, name: str) -> Any:
        if name == "__class__":
            return Watched
        if name.startswith("__"):  # Only NumPy's or Python's own code could be asking.
            _refuse(self)
        attributes = _get(self, "attributes")
        if name not in attributes:
            attributes[name] = _look_up(self, name)
        if attributes[name] is MISSING:
            raise AttributeError(name)
        return attributes[name]() if type(attributes[name]) is _Computed else attributes[name]

    def __setattr__(self, name: str, value: Any) -> None:
        """`self.cache += x` assigns the very array that it read."""
        if (
            _get(self, "attributes").get(name, MISSING) is not value
            or type(value) is not TracedArray
        ):
            raise NotPure(f"it assigns to the attribute {name}")

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        attributes = _get(self, "attributes")
        if "__call__" not in attributes:
            attributes["__call__"] = _callable(self)
        return attributes["__call__"](*arguments, **keywords)

    def __bool__(self) -> bool:
        if _method(self, "__bool__") is MISSING and _method(self, "__len__") is MISSING:
            return True
        return bool(
            _special(self, "__bool__" if _method(self, "__bool__") is not MISSING else "__len__")
        )

    def __eq__(self, other: object) -> Any:
        if type(_inside(self)).__eq__ is object.__eq__ and type(other) in (
            Watched,
            type(None),
            str,
            int,
        ):
            _get(self, "watcher")._tests_identity = True
            if type(_inside(other)).__eq__ is object.__eq__ or type(other) is not Watched:
                return self is other
        return _refuse(self)

    def __len__(self) -> Any:
        return _special(self, "__len__")

    def __iter__(self) -> Any:
        return _special(self, "__iter__")

    def __getitem__(self, key: Any) -> Any:
        return _special(self, "__getitem__", key)

    def _refused(self, *arguments: Any, **keywords: Any) -> NoReturn:
        _refuse(self)

    __hash__ = __repr__ = __array__ = __array_ufunc__ = __array_function__ = _refused


def _refuse(watched: Watched) -> NoReturn:
    if active.get() is not _get(watched, "watcher").trace:  # A debugger is looking at it.
        raise AttributeError("this stood in for an object while a function was traced")
    target = _inside(watched)
    name = getattr(target, "__name__", None) if callable(target) else None
    raise NotPure(f"it uses {name or f'a {type(target).__name__}'}, which may have effects")


class _Computed(functools.partial[Any]):
    """A property, which is called each time that it is read."""


def _class_member(watched: Watched, kind: type, name: str) -> tuple[Any, Any]:
    """As it stands in the class, and its stand-in."""
    watcher, member = _get(watched, "watcher"), class_attribute(kind, name)
    return member, watcher.watch(
        member, f"class_attribute({watcher.guard.constant(kind)}, {name!r})"
    )


def _bound(watched: Watched, member: Any, stand_in: Any, instance: Any, kind: type) -> Any:
    """What a descriptor gives, for the kinds that Python classes are usually made of."""
    watcher = _get(watched, "watcher")
    if type(member) is FunctionType or isinstance(member, Decorated):
        return stand_in if instance is None else functools.partial(stand_in, instance)
    if type(member) in (staticmethod, classmethod, property):
        field = "fget" if type(member) is property else "__func__"
        function = watcher.watch(getattr(member, field), f"{_get(stand_in, 'variable')}.{field}")
        if type(member) is property:
            return _refuse(watched) if instance is None else _Computed(function, instance)
        return (
            function
            if type(member) is staticmethod
            else functools.partial(function, watcher.watch_class(kind))
        )
    return _refuse(watched) if hasattr(type(member), "__get__") else stand_in


def _look_up(watched: Watched, name: str) -> Any:
    watcher, target, variable = (
        _get(watched, field) for field in ("watcher", "target", "variable")
    )
    kind = type(target)
    if isinstance(target, ModuleType):
        if name not in vars(target) and target.__name__.partition(".")[0] not in _LAZY_MODULES:
            _refuse(watched)
        return watcher.watch(
            getattr(target, name, MISSING), f"getattr({variable}, {name!r}, MISSING)"
        )
    if isinstance(target, type):
        member, stand_in = _class_member(watched, target, name)
        return (
            _refuse(watched)
            if member is MISSING
            else _bound(watched, member, stand_in, None, target)
        )
    if class_attribute(kind, "__getattribute__") not in _PLAIN_LOOKUPS:
        _refuse(watched)
    member, stand_in = _class_member(watched, kind, name)
    if type(member) is MemberDescriptorType:
        return watcher.watch(
            getattr(target, name, MISSING), f"getattr({variable}, {name!r}, MISSING)"
        )
    has_dict = type(class_attribute(kind, "__dict__")) in (
        GetSetDescriptorType,
        MemberDescriptorType,
    )
    if has_dict and not inspect.isdatadescriptor(member):
        value = watcher.watch(
            vars(target).get(name, MISSING), f"{variable}.__dict__.get({name!r}, MISSING)"
        )
        if value is not MISSING:
            return value
    if member is MISSING:
        return MISSING if class_attribute(kind, "__getattr__") is MISSING else _refuse(watched)
    return _bound(watched, member, stand_in, watched, kind)


_PLAIN_LOOKUPS = [class_attribute(kind, "__getattribute__") for kind in (object, SimpleNamespace)]


def _method(watched: Watched, name: str) -> Any:
    attributes, kind = _get(watched, "attributes"), type(_inside(watched))
    if name not in attributes:
        member, stand_in = _class_member(watched, kind, name)
        attributes[name] = (
            member if member is MISSING else _bound(watched, member, stand_in, watched, kind)
        )
    return attributes[name]


def _special(watched: Watched, name: str, *arguments: Any) -> Any:
    method = _method(watched, name)
    return _refuse(watched) if method is MISSING else method(*arguments)


def _callable(watched: Watched) -> Callable[..., Any]:
    watcher, target, variable = (
        _get(watched, field) for field in ("watcher", "target", "variable")
    )
    kind = type(target)

    def part(name: str) -> Any:
        return watcher.watch(getattr(target, name), f"{variable}.{name}")

    if _is_creator(target) or purity.is_numpy_function(target):
        return functools.partial(_call_numpy, target)
    if kind is FunctionType and purity.is_operator(target):  # It draws random numbers.
        watcher.trace.is_replayable = False
        return target
    if kind is FunctionType:
        return watcher.rebuilt(target, variable)
    if isinstance(target, Decorated):
        return part("function")
    if kind is MethodType:
        return functools.partial(part("__func__"), part("__self__"))
    if kind is functools.partial:
        return functools.partial(part("func"), *part("args"), **part("keywords"))
    if isinstance(target, type):
        return target if _is_record(target) else _refuse(watched)
    method = _method(watched, "__call__")
    return _refuse(watched) if method is MISSING else method


def _call_numpy(function: Any, *arguments: Any, **keywords: Any) -> Any:
    """The arrays that it makes are traced too, so that traced arrays can index and change them."""
    if function is np.errstate and "raise" in keywords.values():
        raise NotPure("kernels raise no floating-point errors")
    if function in CREATORS:
        return dispatch(
            FUNCTIONS[function], function, f"numpy.{function.__name__}", arguments, keywords
        )
    result = function(*arguments, **keywords)
    return map_nested(
        lambda x: known(x) if type(x) is np.ndarray and is_traceable(x) else x, result
    )
