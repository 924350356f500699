"""Proves that an unsealed function cannot tell a traced array from a real one.

`isinstance` can be answered for a traced array, but `type`, `is` and most native code cannot. So
the search visits everything that the function can reach. Each thing must be Python code with no
such test, plain data, or listed in `libraries`. Otherwise the function runs undecorated.

The search does not know which object an attribute is read from, so it tries every name on all.
"""

from __future__ import annotations

import abc
import dataclasses
import functools
import gc
import inspect
import math
import sys
import types
import typing
from collections.abc import Collection, Iterable, Sequence
from operator import attrgetter
from types import FunctionType, MemberDescriptorType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from lanewise.frontends.numpy import libraries
from lanewise.frontends.numpy.arrays import TracedArray
from lanewise.frontends.numpy.calls import NumpyCall
from lanewise.frontends.numpy.containers import cell_contents, leaves
from lanewise.frontends.numpy.interruptions import WORKS_LATER
from lanewise.frontends.numpy.kinds import is_foreign
from lanewise.frontends.numpy.purity import Decorated
from lanewise.frontends.numpy.usage import Import, OuterVariable, usage_of
from lanewise.runtime.torch_tensors import is_tensor

# The search runs at every call, so past these it gives up.
_MOST_OBJECTS, _MOST_ITEMS = 10_000, 200_000
_TOO_MANY = "it can reach too many objects to search"
_ATOMS = frozenset([TracedArray, int, float, complex, bool, str, bytes, types.NoneType])
_ATOMS |= {np.float32, np.float64, np.int64}
_CONTAINERS = frozenset([dict, list, tuple])
_NATIVE_METHODS = (types.BuiltinMethodType, types.MethodDescriptorType)
# An object of these classes gives up only the attributes that code names.
_PLAIN_BASES = frozenset([object, types.SimpleNamespace, abc.ABC, typing.Generic])
# Libraries read these: `dict` and `print`, torch's modules, enums and lazy modules.
_IMPLICIT_NAMES = ("keys", "write", "forward", "_member_map_", "__getattr__")
# They run only where the class itself is in reach.
_CONSTRUCTORS = ("__new__", "__init__", "__post_init__", "__init_subclass__")
# These only describe a class, and nothing calls them.
_DESCRIPTIONS = (
    "__abstractmethods__", "__annotate__", "__annotate_func__", "__annotations__",
    "__annotations_cache__", "__classdictcell__", "__dataclass_fields__", "__dataclass_params__",
    "__orig_bases__", "__parameters__", "__type_params__",
)  # fmt: skip
_LAZY_PACKAGES = ("numpy", "scipy", "torch", "lanewise")  # Reading their attributes only imports.
# A traced array has these attributes, and a real one does not.
_STAND_IN_NAMES = frozenset(dir(TracedArray)) - frozenset(dir(np.ndarray))


class _DetectionError(Exception):
    """The search has found something that could detect a traced array. The message says what."""


class _Holder(NamedTuple):
    """An object, a class or a module, whose attributes are followed as their names turn up."""

    value: Any
    classes: list[type]  # Those whose members it has, apart from the libraries'.
    tried: set[str]
    tried_logs: set[str]


class Reach(NamedTuple):
    objection: str  # It is empty if the function can run on traced arrays.
    holders: Sequence[Any] = ()  # The objects in which it may store one.


def reach_of(call: NumpyCall) -> Reach:
    function = call.function
    if inspect.isgeneratorfunction(function) or inspect.iscoroutinefunction(function):
        return Reach(WORKS_LATER)
    if any(map(_is_lone_nan, leaves(call.values))):
        return Reach("an argument is a lone NaN, which `in` and `index` find only by its identity")
    search = _Search()
    try:
        search.run([function, *call.values])
    except _DetectionError as error:
        return Reach(str(error), search.writable)
    return Reach("", search.writable)


def _is_lone_nan(value: Any) -> bool:
    """Any other array that is compared with its stand-in is equal to it, or raises."""
    is_array = (type(value) is np.ndarray and value.dtype.kind in "fcV") or is_tensor(value)
    return is_array and math.prod(value.shape) == 1 and (value != value).any().item() is True


class _Search:
    def __init__(self) -> None:
        self.writable: list[Any] = []
        self._trusted = libraries.trusted_values()
        self._seen: dict[int, Any] = {}
        self._waiting: list[Any] = []
        self._items = 0
        self._holders: list[_Holder] = []
        self._names = set(_IMPLICIT_NAMES)
        self._logs: set[str] = set()
        self._probes: set[str] = set()
        self._names_of_others: set[str] = set()
        self._has_tensors = self._matches_classes = self._catches_errors = False

    def run(self, roots: list[Any]) -> None:
        self._waiting = roots
        while self._waiting:
            while self._waiting:
                value = self._waiting.pop()
                if type(value) not in _ATOMS and id(value) not in self._seen:
                    self._seen[id(value)] = value
                    self._visit(value)
            if "__array_namespace__" in self._names and id(np) not in self._seen:
                self._waiting.append(np)
            for holder in self._holders:
                self._follow(holder)
        self._check_names()

    def _check_names(self) -> None:
        probes = self._probes | self._names_of_others if self._catches_errors else self._probes
        revealing = (self._names & libraries.REVEALING_METHODS) | (probes & _STAND_IN_NAMES)
        if self._has_tensors:
            # A traced tensor cannot pretend to be one, since torch's C++ would believe it.
            if self._matches_classes or id(isinstance) in self._seen:
                raise _DetectionError("it tests types near a tensor, and is not proved pure")
            tensor = sys.modules["torch"].Tensor
            numpys = (name for name in probes if hasattr(np.ndarray, name))
            revealing |= {name for name in numpys if not hasattr(tensor, name)}
        if revealing:
            raise _DetectionError(f"it uses the attribute {min(revealing)}, and is not proved pure")

    def _visit(self, value: Any) -> None:
        kind = type(value)
        if kind is np.ndarray or kind is np.memmap:
            if value.dtype.hasobject:
                raise _DetectionError("it can reach an array of objects, and is not proved pure")
        elif kind in _CONTAINERS:
            self.writable.append(value)
            self._add_contents(value)
        elif id(value) in self._trusted:
            pass
        elif issubclass(kind, Decorated):
            self._waiting.append(value.function)
        elif issubclass(kind, ModuleType):
            self._add_holder(value, [] if kind is ModuleType else [kind])
        elif is_foreign(value):
            raise _DetectionError(f"it uses a {kind.__name__}, which has its own meaning")
        elif is_tensor(value):
            self._has_tensors = True
        elif kind in libraries.LOCK_KINDS:
            raise _DetectionError("it uses a lock, so it may hand an array to another thread")
        elif kind is functools.cached_property:  # It may have a lock, which is only its own.
            self._waiting.append(value.func)
        elif libraries.is_inert(value):
            pass
        elif kind is FunctionType:
            self._visit_function(value)
        elif kind in _NATIVE_METHODS:
            self._visit_native_method(value)
        elif issubclass(kind, type):
            self._visit_class(value)
        else:
            self._visit_object(value)

    def _add_contents(self, value: Any) -> None:
        """The garbage collector knows all that a container, an iterator or a wrapper holds."""
        kind = type(value)
        is_long = kind in _CONTAINERS and len(value) > _MOST_ITEMS
        contents = [] if is_long else gc.get_referents(value)
        self._items += len(contents)
        if is_long or self._items > _MOST_ITEMS:
            raise _DetectionError(_TOO_MANY)
        if not _ATOMS.issuperset(map(type, contents)):
            self._waiting += [item for item in contents if item is not kind]
        if len(self._seen) > _MOST_OBJECTS:
            raise _DetectionError(_TOO_MANY)

    def _visit_function(self, function: FunctionType) -> None:
        contents = map(cell_contents, function.__closure__ or ())
        cells = dict(zip(function.__code__.co_freevars, contents, strict=True))
        if libraries.is_wrapper(function):
            self._waiting += cells.values()
            return
        usage = usage_of(function.__code__)
        if usage.objection:
            raise _DetectionError(f"{function.__name__} {usage.objection}, and is not proved pure")
        self.writable += [function, function.__globals__]
        self._names |= usage.attributes
        self._logs |= usage.logs
        self._probes |= usage.probes
        self._names_of_others |= usage.of_others
        self._matches_classes |= usage.matches_classes
        self._catches_errors |= usage.catches_errors
        for variable in usage.variables:
            if not variable.is_global:
                value = cells.get(variable.name)
            else:
                value = function.__globals__.get(variable.name)
                if value is None:
                    # mypy's cache loses this attribute, so a plain read would pass only some runs.
                    value = attrgetter("__builtins__")(function).get(variable.name)
            if value is type or value is id:
                raise _DetectionError(
                    f"{function.__name__} tests types or identities, and is not proved pure"
                )
            self._add_variable(value, variable)
        for statement in usage.imports:
            self._add_import(statement)
        self._waiting += [function.__defaults__, function.__kwdefaults__]
        if vars(function):
            self._add_holder(function, [])

    def _add_variable(self, value: Any, variable: OuterVariable) -> None:
        """After `np.fft.fft`, only that function is in reach, and not the rest of its modules."""
        for name in variable.path:
            if type(value) is list and name == "append":
                return
            if type(value) is not ModuleType:
                break
            value = _module_member(value, name)
        self._waiting.append(value)

    def _add_import(self, statement: Import) -> None:
        module = sys.modules.get(statement.module)
        if module is None or not all(name in vars(module) for name in statement.names):
            raise _DetectionError(f"it imports {statement.module}, whose code cannot be searched")
        parts = statement.module.split(".")
        self._names.update(parts[1:])
        self._waiting += [module, sys.modules.get(parts[0])]

    def _visit_native_method(self, method: Any) -> None:
        is_bound = type(method) is types.BuiltinMethodType
        owner = method.__self__ if is_bound else method.__objclass__
        is_special = method.__name__.startswith("__") and method.__name__ != "__new__"
        if owner is None or isinstance(owner, ModuleType) or is_special:
            raise _unknown(method.__name__)
        self._names.add(method.__name__)
        self._waiting.append(owner)

    def _visit_class(self, kind: type) -> None:
        classes = self._searched_classes(kind)
        if type(kind) is not type and id(type(kind)) not in self._trusted:
            classes += self._searched_classes(type(kind), is_metaclass=True)
        self._add_special_members(classes, with_constructors=True)
        self._add_holder(kind, classes)

    def _visit_object(self, value: Any) -> None:
        kind = type(value)
        is_iterator = libraries.is_builtin_iterator(kind)
        classes = [] if is_iterator else self._searched_classes(kind)
        self._add_special_members(classes, with_constructors=False)
        self._add_holder(value, classes)
        if not _PLAIN_BASES.union(classes).issuperset(kind.__mro__):
            self._add_contents(value)  # A library's methods may give out anything that it holds.

    def _searched_classes(self, kind: type, *, is_metaclass: bool = False) -> list[type]:
        """The class and its bases, without those that are trusted and their bases."""
        trusted = [base for base in kind.__mro__ if id(base) in self._trusted]
        trusted += [type] if is_metaclass else []
        covered = {ancestor for base in trusted for ancestor in base.__mro__}
        classes = [base for base in kind.__mro__ if base not in covered]
        for base in filter(libraries.is_native, classes):
            raise _unknown(base.__name__)
        return classes

    def _add_special_members(self, classes: Iterable[type], *, with_constructors: bool) -> None:
        """Python calls these for operators, `with`, iteration and so on, without their names."""
        skipped = _DESCRIPTIONS if with_constructors else _DESCRIPTIONS + _CONSTRUCTORS
        for kind in classes:
            members = vars(kind)
            self._names.update(members.get("__match_args__", ()))
            for name, member in members.items():
                is_special = name.startswith("__") and name not in skipped
                if is_special and not _is_generated(kind, member):
                    self._waiting.append(member)
            for field in members.get("__dataclass_fields__", {}).values():
                self._names.add(field.name)
                if with_constructors:
                    defaults = field.default, field.default_factory
                    self._waiting += [
                        default for default in defaults if default is not dataclasses.MISSING
                    ]

    def _add_holder(self, value: Any, classes: list[type]) -> None:
        self.writable.append(value)
        self._holders.append(_Holder(value, classes, tried=set(), tried_logs=set()))
        if len(self._seen) > _MOST_OBJECTS:
            raise _DetectionError(_TOO_MANY)

    def _follow(self, holder: _Holder) -> None:
        names, logs = self._names - holder.tried, self._logs - holder.tried_logs
        if names:
            holder.tried.update(names)
            self._waiting += _members(holder, names)
        if logs:
            holder.tried_logs.update(logs)
            self._waiting += [log for log in _members(holder, logs) if type(log) is not list]


def _members(holder: _Holder, names: Collection[str]) -> list[Any]:
    """Every base's member counts, since `super` can reach one that is overridden."""
    value, found = holder.value, []
    is_class = issubclass(type(value), type)
    if issubclass(type(value), ModuleType):
        found += [_module_member(value, name) for name in names if _may_have(value, name)]
    elif type(value).__dictoffset__ and not is_class:
        attributes = object.__getattribute__(value, "__dict__")
        found += [attributes[name] for name in attributes.keys() & names]
    for kind in holder.classes:
        for name in vars(kind).keys() & names:
            member = vars(kind)[name]
            if type(member) is MemberDescriptorType and not is_class:
                member = _slot_value(member, value)
            elif type(member) is classmethod and not is_class:  # It is given the class.
                found.append(type(value))
            if not _is_generated(kind, member):
                found.append(member)
    return found


def _slot_value(slot: MemberDescriptorType, value: Any) -> Any:
    try:
        return slot.__get__(value)
    except AttributeError:
        return None


def _is_lazy(module: ModuleType) -> bool:
    return module.__name__.partition(".")[0] in _LAZY_PACKAGES


def _may_have(module: ModuleType, name: str) -> bool:
    members = vars(module)
    if not _is_lazy(module):
        return name in members
    return name != "__getattr__" and (name in members or name in members.get("__all__", ()))


def _module_member(module: ModuleType, name: str) -> Any:
    """For a name that the module computes, it is the function that does so."""
    members = vars(module)
    if name in members:
        return members[name]
    return getattr(module, name, None) if _is_lazy(module) else members.get("__getattr__")


def _is_generated(kind: type, member: Any) -> bool:
    """Whether `dataclass` wrote it. Such methods test only the classes of their own instances."""
    if type(member) is not FunctionType or "__dataclass_fields__" not in vars(kind):
        return False
    is_library = member.__globals__.get("__name__") in ("dataclasses", "reprlib")
    return is_library or member.__code__.co_filename == "<string>"


def _unknown(name: str) -> _DetectionError:
    return _DetectionError(f"it can reach {name}, which may test types, and is not proved pure")
