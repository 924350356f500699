"""Finds the unsealed functions that could tell a traced array from a real one.

`isinstance` can be answered for them, but `type`, `is` and a few other tests cannot. Such code
runs undecorated. The search follows each name in the code, through everything that is in reach.
"""

from __future__ import annotations

import builtins
import dis
import functools
import inspect
import itertools
import sys
from collections import deque
from types import CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType, NoneType
from typing import Any, NamedTuple

import numpy as np

from lanewise.frontends.numpy.arrays import TracedArray
from lanewise.frontends.numpy.calls import Call
from lanewise.frontends.numpy.containers import cell_contents
from lanewise.frontends.numpy.guards import class_attribute
from lanewise.frontends.numpy.kinds import is_foreign
from lanewise.frontends.numpy.purity import Decorated, examine, instructions
from lanewise.runtime.torch_tensors import is_tensor

_TELLING_BUILTINS = frozenset(["type", "id", "memoryview", "bytearray"])
# They may also be reached under another name, or through their module.
_TELLING_IDS = frozenset(map(id, [builtins, *(vars(builtins)[x] for x in _TELLING_BUILTINS)]))
# A traced scalar has the special methods of an array, which these would find.
_TELLING_NAMES = frozenset(
    ["Iterable", "Sized", "Container", "Collection", "Hashable", "is_", "is_not"]
)
# A traced tensor cannot pretend to be one where torch's C++ might see it.
_TELLING_FOR_TENSORS = frozenset(["isinstance", "is_tensor", "Tensor", "__class__"])
# Code may reach these without naming them.
_IMPLICIT_NAMES = (
    "__call__",
    "__init__",
    "__post_init__",
    "__getitem__",
    "__setitem__",
    "__wrapped__",
)
_TRUSTED_PACKAGES = frozenset(["lanewise", "numpy", "torch", *sys.stdlib_module_names])
_LEAVES = frozenset([np.ndarray, TracedArray, int, float, bool, str, NoneType])
_MOST_ITEMS = 256  # The items of a long container are nearly always alike.


class _Summary(NamedTuple):
    globals: frozenset[str]
    attributes: frozenset[str]
    is_telling: bool


@functools.lru_cache(4096)
def _summary(code: CodeType) -> _Summary:
    loaded, attributes, asks_for_special = set[str](), set[str](), False
    for step in instructions(code):
        if step.opname in ("LOAD_GLOBAL", "LOAD_NAME", "IMPORT_NAME"):
            loaded.add(step.argval)
        elif step.opcode in dis.hasname:
            attributes.add(step.argval)
        elif step.opname == "LOAD_CONST" and type(step.argval) is str:
            asks_for_special |= step.argval.startswith("__")
            attributes.update([step.argval] if step.argval.isidentifier() else [])
    is_telling = (
        examine(code).tests_identity
        or bool(loaded & _TELLING_BUILTINS or (loaded | attributes) & _TELLING_NAMES)
        or (asks_for_special and bool(loaded & {"hasattr", "getattr"}))
    )
    return _Summary(frozenset(loaded), frozenset(attributes), is_telling)


def reason_to_run_undecorated(call: Call) -> str:
    """It is empty if the function can run on traced arrays."""
    function = call.function
    if inspect.isgeneratorfunction(function) or inspect.iscoroutinefunction(function):
        return "it does its work after it has returned"
    return _Search(any(map(is_tensor, call.values))).reason([function, *call.values])


class _Search:
    def __init__(self, has_tensors: bool) -> None:
        self._has_tensors = has_tensors
        self._seen: dict[int, Any] = {}
        self._waiting: list[Any] = []
        self._names = set(_IMPLICIT_NAMES)
        # Any attribute's name may be used on any object, so each is paired with the names tried.
        self._holders: list[tuple[Any, set[str]]] = []

    def reason(self, roots: list[Any]) -> str:
        self._waiting = roots
        while self._waiting:
            while self._waiting:
                value = self._waiting.pop()
                if type(value) not in _LEAVES and id(value) not in self._seen:
                    self._seen[id(value)] = value
                    if reason := self._visit(value):
                        return reason
            for holder, tried in self._holders:
                self._follow(holder, self._names - tried)
                tried |= self._names
        return ""

    def _visit(self, value: Any) -> str:
        kind = type(value)
        if kind is FunctionType:
            return self._visit_function(value)
        if id(value) in _TELLING_IDS:
            return f"it can reach {value.__name__}, and is not proved pure"
        if is_foreign(value):
            return f"it uses a {kind.__name__}, which has its own meaning"
        if issubclass(kind, dict):
            self._waiting += itertools.islice(dict.values(value), _MOST_ITEMS)
        elif kind in (list, deque, set, frozenset) or issubclass(kind, tuple):
            self._waiting += itertools.islice(value, _MOST_ITEMS)
        elif kind is MethodType:
            self._waiting += [value.__func__, value.__self__]
        elif kind is functools.partial:
            self._waiting += [value.func, value.args, value.keywords]
        elif kind in (staticmethod, classmethod):
            self._waiting.append(value.__func__)
        elif kind is property:
            self._waiting += [value.fget, value.fset]
        elif issubclass(kind, Decorated):
            self._waiting.append(value.function)
        if not _is_trusted(value):
            self._holders.append((value, set()))
        return ""

    def _visit_function(self, function: FunctionType) -> str:
        self._waiting += map(cell_contents, function.__closure__ or ())
        if _is_trusted_name(function.__globals__.get("__name__")):
            return ""
        summary = _summary(function.__code__)
        names = summary.globals | summary.attributes
        if summary.is_telling or (self._has_tensors and names & _TELLING_FOR_TENSORS):
            return f"{function.__name__} tests types or identities, and is not proved pure"
        self._names |= summary.attributes
        self._waiting += [function.__globals__.get(x, sys.modules.get(x)) for x in summary.globals]
        self._waiting += [function.__defaults__, function.__kwdefaults__]
        return ""

    def _follow(self, holder: Any, names: set[str]) -> None:
        kind = type(holder)
        is_class = issubclass(kind, type)
        attributes = {}
        if kind.__dictoffset__ and not is_class:
            attributes = object.__getattribute__(holder, "__dict__")
        for name in names:
            member = class_attribute(holder if is_class else kind, name)
            if type(member) is MemberDescriptorType and not is_class:
                member = getattr(holder, name, None)
            self._waiting += [member, attributes.get(name)]


def _is_trusted(value: Any) -> bool:
    """Whether none of the user's code or arrays can be among its attributes."""
    kind = type(value)
    if issubclass(kind, ModuleType):
        return _is_trusted_name(value.__name__)
    if issubclass(kind, type):
        return _is_trusted_name(value.__module__)
    return not kind.__dictoffset__ and _is_trusted_name(kind.__module__)


def _is_trusted_name(module: Any) -> bool:
    return str(module).partition(".")[0] in _TRUSTED_PACKAGES
