"""Stand-ins for modules, classes, functions and other objects in a sealed function.

A proxy follows Python's rules for finding an attribute, and each step of that joins the guard.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from types import (
    BuiltinFunctionType,
    FunctionType,
    GetSetDescriptorType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    NoneType,
    SimpleNamespace,
)
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import numpy as np

from lanewise.frontends.numpy import purity
from lanewise.frontends.numpy.arrays import TracedArray
from lanewise.frontends.numpy.containers import leaves, map_nested
from lanewise.frontends.numpy.dispatch import dispatch
from lanewise.frontends.numpy.guards import MISSING, class_attribute
from lanewise.frontends.numpy.interruptions import NotPure
from lanewise.frontends.numpy.kinds import is_traceable
from lanewise.frontends.numpy.lifting import known
from lanewise.frontends.numpy.vocabulary.registry import CREATORS, FUNCTIONS

if TYPE_CHECKING:
    from lanewise.frontends.numpy.watching import Watcher

_LAZY_MODULES = ("numpy", "lanewise", "scipy")  # Reading their attributes only imports.
_PLAIN_CLASSES = (object, SimpleNamespace, ModuleType)
_PLAIN_GETTERS = [class_attribute(kind, "__getattribute__") for kind in _PLAIN_CLASSES]
_PLAIN_SETTERS = [class_attribute(kind, "__setattr__") for kind in _PLAIN_CLASSES]


class _EmptyRecord(NamedTuple):
    pass


def is_record(kind: type) -> bool:
    """Whether it is a named tuple with no methods or class attributes of the user's."""
    if kind.__bases__ != (tuple,) or "_fields" not in vars(kind):
        return False
    return vars(kind).keys() <= {*vars(_EmptyRecord), *vars(kind)["_fields"]}


def is_numpy_callable(value: Any) -> bool:
    is_creator = type(value) in (BuiltinFunctionType, FunctionType) and value in CREATORS
    return is_creator or purity.is_numpy_function(value)


def target_of(value: Any) -> Any:
    return _view_of(value).target if type(value) is Proxy else value


class Proxy:
    """Every attribute of it is the target's, so its own state is in an `_ObjectView`."""

    __slots__ = ("view",)

    def __init__(self, watcher: Watcher, target: Any, variable: str) -> None:
        object.__setattr__(self, "view", _ObjectView(watcher, self, target, variable))

    def release(self) -> None:
        _view_of(self).release()

    def __getattribute__(self, name: str) -> Any:
        return Proxy if name == "__class__" else _view_of(self).get(name)

    def __setattr__(self, name: str, value: Any) -> None:
        _view_of(self).set(name, value)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return _view_of(self).as_callable()(*arguments, **keywords)

    def __bool__(self) -> bool:
        for name in ("__bool__", "__len__"):
            if (method := _view_of(self).special(name)) is not MISSING:
                return bool(method())
        return True

    def __eq__(self, other: object) -> Any:
        view = _view_of(self)
        is_plain = type(other) in (NoneType, str, int) or (
            type(other) is Proxy and _view_of(other).compares_by_identity()
        )
        if not (is_plain and view.compares_by_identity()):
            view.refuse()
        view.watcher.tests_identity = True
        return self is other

    def __ne__(self, other: object) -> Any:
        return not Proxy.__eq__(self, other)

    def __len__(self) -> Any:
        return _view_of(self).call_special("__len__")

    def __iter__(self) -> Any:
        return _view_of(self).call_special("__iter__")

    def __reversed__(self) -> Any:
        return _view_of(self).call_special("__reversed__")

    def __contains__(self, item: Any) -> Any:
        return _view_of(self).call_special("__contains__", item)

    def __getitem__(self, key: Any) -> Any:
        return _view_of(self).call_special("__getitem__", key)

    def __repr__(self) -> str:
        if _view_of(self).watcher.trace.is_open:
            _view_of(self).refuse()
        return "<a stand-in from lw.jit>"

    def _refuse(self, *arguments: Any, **keywords: Any) -> NoReturn:
        _view_of(self).refuse()

    __hash__ = __array__ = __array_ufunc__ = __array_function__ = _refuse


def _view_of(proxy: Proxy) -> _ObjectView:
    view: _ObjectView = object.__getattribute__(proxy, "view")
    return view


class _Property(functools.partial[Any]):
    """A property's getter, which is called each time that it is read."""


class _ObjectView:
    """What a sealed function has seen of one object."""

    def __init__(self, watcher: Watcher, proxy: Proxy, target: Any, variable: str) -> None:
        self.watcher = watcher
        self.target = target
        self._proxy = proxy
        self._variable = variable
        self._attributes: dict[str, Any] = {}
        self._held: set[str] = set()  # The attributes that are in the object, not in its class.
        self._callable: Callable[..., Any] | None = None

    def release(self) -> None:
        self.target, self._attributes, self._callable = None, {}, None

    def refuse(self) -> NoReturn:
        if not self.watcher.trace.is_open:  # A debugger is looking at it.
            raise AttributeError("this stood in for an object while a function was traced")
        name = getattr(self.target, "__name__", None) if callable(self.target) else None
        description = name or f"a {type(self.target).__name__}"
        raise NotPure(f"it uses {description}, which may have effects")

    def get(self, name: str) -> Any:
        if name.startswith("__") or not self.watcher.trace.is_open:
            self.refuse()  # Only NumPy's or Python's own code could be asking.
        if name not in self._attributes:
            self._attributes[name] = self._look_up(name)
        value = self._attributes[name]
        if value is MISSING:
            raise AttributeError(name)
        return value() if type(value) is _Property else value

    def set(self, name: str, value: Any) -> None:
        """`self.cache += x` assigns the very array that it read, which changes nothing more."""
        is_same = name in self._held and type(value) is TracedArray
        is_same = is_same and self._attributes[name] is value
        if not is_same or class_attribute(type(self.target), "__setattr__") not in _PLAIN_SETTERS:
            raise NotPure(f"it assigns to the attribute {name}")

    def compares_by_identity(self) -> bool:
        kind = type(self.target)
        names = ("__eq__", "__ne__")
        return all(class_attribute(kind, name) is vars(object)[name] for name in names)

    def special(self, name: str) -> Any:
        """A special method, which Python looks for only in the class."""
        if name not in self._attributes:
            self._attributes[name] = self._from_class(type(self.target), name, self._proxy)
        return self._attributes[name]

    def call_special(self, name: str, *arguments: Any) -> Any:
        method = self.special(name)
        return self.refuse() if method is MISSING else method(*arguments)

    def _look_up(self, name: str) -> Any:
        target, kind = self.target, type(self.target)
        if issubclass(kind, ModuleType):
            if name not in vars(target) and target.__name__.partition(".")[0] not in _LAZY_MODULES:
                self.refuse()
            return self._by_getattr(name)
        if issubclass(kind, type):
            value = self._from_class(target, name, None)
            return self.refuse() if value is MISSING else value
        if issubclass(kind, purity.Traceable) and name == "run":
            return purity.Harmless(self._as_model().run)
        if class_attribute(kind, "__getattribute__") not in _PLAIN_GETTERS:
            self.refuse()
        member, stand_in = self._class_member(kind, name)
        if type(member) is MemberDescriptorType:
            value = self._by_getattr(name)
        else:  # A data descriptor comes before the object's own dict, and any other member after.
            value = MISSING if inspect.isdatadescriptor(member) else self._from_dict(name)
            if value is MISSING:
                value = self._bound(member, stand_in, kind, self._proxy)
        if value is MISSING and class_attribute(kind, "__getattr__") is not MISSING:
            self.refuse()
        return value

    def _by_getattr(self, name: str) -> Any:
        self._held.add(name)
        expression = f"getattr({self._variable}, {name!r}, MISSING)"
        return self.watcher.watch(getattr(self.target, name, MISSING), expression)

    def _from_dict(self, name: str) -> Any:
        descriptor = class_attribute(type(self.target), "__dict__")
        if type(descriptor) not in (GetSetDescriptorType, MemberDescriptorType):
            return MISSING
        expression = f"{self._variable}.__dict__.get({name!r}, MISSING)"
        value = self.watcher.watch(vars(self.target).get(name, MISSING), expression)
        if value is not MISSING:
            self._held.add(name)
        return value

    def _class_member(self, kind: type, name: str) -> tuple[Any, Any]:
        """As it stands in the class, and its stand-in."""
        member = class_attribute(kind, name)
        expression = f"class_attribute({self.watcher.guard.constant(kind)}, {name!r})"
        return member, self.watcher.watch(member, expression)

    def _from_class(self, kind: type, name: str, instance: Proxy | None) -> Any:
        member, stand_in = self._class_member(kind, name)
        return self._bound(member, stand_in, kind, instance)

    def _bound(self, member: Any, stand_in: Any, kind: type, instance: Proxy | None) -> Any:
        """What a descriptor gives, for the kinds that Python classes are usually made of."""
        descriptor = type(member)
        if descriptor is FunctionType or issubclass(descriptor, purity.Decorated):
            return stand_in if instance is None else _BoundMethod(stand_in, instance)
        if descriptor is staticmethod:
            return _view_of(stand_in).part("__func__")
        if descriptor is classmethod:
            return _BoundMethod(_view_of(stand_in).part("__func__"), self.watcher.watch_class(kind))
        if descriptor is property and instance is not None:
            return _Property(_view_of(stand_in).part("fget"), instance)
        return self.refuse() if hasattr(descriptor, "__get__") else stand_in

    def part(self, name: str) -> Any:
        """An attribute that is read without running any of the user's code."""
        return self.watcher.watch(getattr(self.target, name), f"{self._variable}.{name}")

    def as_callable(self) -> Callable[..., Any]:
        if self._callable is None:
            self._callable = self._find_callable()
        return self._callable

    def _as_model(self) -> Any:
        if self.target.has_effects:
            self.refuse()
        guard = self.watcher.guard
        guard.require(f"{self._variable} is {guard.constant(self.target)}")
        return self.target

    def _find_callable(self) -> Callable[..., Any]:
        target, kind = self.target, type(self.target)
        if issubclass(kind, purity.Traceable):
            return self._as_model()
        if is_numpy_callable(target):
            return functools.partial(_call_numpy, target)
        if kind is FunctionType and purity.is_operator(target):
            self.watcher.guard.require(f"{self._variable} is {self.watcher.guard.constant(target)}")
            self.watcher.trace.no_replay = "it draws random numbers"
            return target
        if kind is FunctionType:
            return self.watcher.rebuilt(target, self._variable)
        if issubclass(kind, purity.Decorated):
            return self.part("function")
        if kind is MethodType:
            return _BoundMethod(self.part("__func__"), self.part("__self__"))
        if kind is functools.partial:
            return functools.partial(self.part("func"), *self.part("args"), **self.part("keywords"))
        if issubclass(kind, type):
            return target if is_record(target) else self.refuse()
        method = self.special("__call__")
        return self.refuse() if method is MISSING else method


class _BoundMethod(functools.partial[Any]):
    def __eq__(self, other: object) -> NoReturn:
        raise NotPure("it compares methods")

    __hash__ = None  # type: ignore[assignment]


def _call_numpy(function: Any, *arguments: Any, **keywords: Any) -> Any:
    """The arrays that it makes are traced too, so that traced arrays can index and change them."""
    if function in CREATORS:
        name = f"numpy.{function.__name__}"
        return dispatch(FUNCTIONS[function], function, name, arguments, keywords)
    result = function(*arguments, **keywords)

    def traced(value: Any) -> Any:
        if type(value) is not np.ndarray or not is_traceable(value):
            return value
        for source in leaves((arguments, keywords)):
            if type(source) is np.ndarray and np.may_share_memory(value, source):
                return value  # A copy would not follow the array that this is a view of.
        return known(value)

    return map_nested(traced, result)
