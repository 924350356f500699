"""Proves that a function does the same whenever its arguments do, so that it need not run again.

It may reach only immutable values, and functions that are known or proved to be pure. Each name
that leads to one is watched. Whatever is not proved simply runs on every call.
"""

from __future__ import annotations

import builtins
import dis
import math
import operator
from collections.abc import Callable, Iterator
from functools import partial
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from lanewise.fusion.aliases import BY_METHODS
from lanewise.ops.quantization import Quantization

_VALUES = (type(None), bool, int, float, complex, str, Quantization)
_BUILTINS = "abs all any bool complex enumerate float int len max min pow range round slice sum zip"
_FUNCTIONS = {
    *map(id, (np.where, Quantization, *BY_METHODS, *np.sctypeDict.values())),
    *(id(each) for each in vars(math).values() if callable(each)),
    *(id(getattr(builtins, name)) for name in _BUILTINS.split()),
}
_MODULES = ("math", "numpy", "lanewise", "lanewise.fft")
_EFFECTS = ("IMPORT", "STORE_ATTR", "STORE_GLOBAL", "DELETE", "LOAD_NAME", "LOAD_BUILD_CLASS")


class Purity:
    def __init__(self, function: object) -> None:
        self._getters: list[Callable[[], object]] = []
        self._values: list[object] = []
        self._seen: set[FunctionType] = set()
        self._modules, self._attributes = set[ModuleType](), set[str]()
        is_plain = type(function) is FunctionType
        self.is_proved = is_plain and self._is_pure(function) and self._has_pure_attributes()
        code = getattr(function, "__code__", None)
        self.may_write = not self.is_proved and bool(
            code and any(map(_writes, _instructions(code)))
        )

    def is_current(self) -> bool:
        """Whether every name that was watched still leads to the same object."""
        return all(map(operator.is_, map(operator.call, self._getters), self._values))

    def _watch(self, getter: Callable[[], object]) -> Any:
        self._getters.append(getter)
        self._values.append(getter())
        return self._values[-1]

    def _is_pure(self, value: Any) -> bool:
        if type(value) is tuple:
            return all(map(self._is_pure, value))
        if type(value) is ModuleType and value.__name__ in _MODULES:
            self._modules.add(value)
            return True
        if type(value) is FunctionType:
            home = str(value.__globals__.get("__name__"))
            is_operator = home.startswith("lanewise.api.") and home != "lanewise.api.sampling"
            return is_operator or self._has_pure_body(value)
        if isinstance(value, np.ufunc):
            return getattr(np, value.__name__, None) is value
        is_number = isinstance(value, np.number | np.dtype)
        return is_number or type(value) in _VALUES or id(value) in _FUNCTIONS

    def _has_pure_attributes(self) -> bool:
        """Any of the code could look up any of its attribute names on any of the modules."""
        done: set[ModuleType] = set()
        while self._modules - done:
            done.add(module := (self._modules - done).pop())
            # These names may be meant for lanewise, and in NumPy they are pure too.
            names = self._attributes & {*dir(module)} - (
                {"fft", "sort", "argsort"} if module is np else set()
            )
            if not all(self._is_pure(self._watch(partial(getattr, module, n))) for n in names):
                return False
        return True

    def _has_pure_body(self, function: FunctionType) -> bool:
        if function in self._seen:
            return True
        self._seen.add(function)
        steps = list(_instructions(self._watch(partial(getattr, function, "__code__"))))
        attributes = {each.argval for each in steps if each.opname.endswith(("_ATTR", "_METHOD"))}
        self._attributes |= attributes
        if vars(function) or any(name.startswith("_") for name in attributes):
            return False
        if any(each.opname.startswith(_EFFECTS) for each in steps):
            return False
        outer = function.__code__.co_freevars
        if any(each.opname == "STORE_DEREF" and each.argval in outer for each in steps):
            return False
        names = {each.argval for each in steps if each.opname == "LOAD_GLOBAL"}
        defaults = self._watch(partial(getattr, function, "__kwdefaults__")) or {}
        getters = [
            partial(getattr, function, "__defaults__"),
            *(partial(defaults.get, name) for name in defaults),
            *(partial(function.__globals__.get, name, vars(builtins).get(name)) for name in names),
            *(partial(_contents, cell) for cell in function.__closure__ or ()),
        ]
        return all(self._is_pure(self._watch(getter)) for getter in getters)


def _writes(step: dis.Instruction) -> bool:
    """Whether it looks like a change to an array's elements."""
    is_in_place = step.opname == "BINARY_OP" and step.argrepr.endswith("=")
    is_named = step.opname.endswith(("_ATTR", "_METHOD")) and step.argval in (
        "fill",
        "copyto",
        "put",
    )
    return is_in_place or is_named or step.opname in ("STORE_SUBSCR", "STORE_SLICE")


def _contents(cell: Any) -> object:
    try:
        return cell.cell_contents
    except ValueError:  # It has not been assigned yet.
        return cell


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _instructions(inner)
