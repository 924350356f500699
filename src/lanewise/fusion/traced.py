"""The arrays that a jitted function sees. They answer as NumPy's do."""

from __future__ import annotations

import inspect
import operator
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from lanewise.fusion import algebra, functions, operators, shapes
from lanewise.fusion.aliases import BY_METHODS
from lanewise.fusion.refusals import located, unsupported
from lanewise.fusion.tape import Tape, active
from lanewise.fusion.terms import Term
from lanewise.ops.launch import Operator
from lanewise.runtime.arrays import Deferred, readable


def _binary(ufunc: np.ufunc) -> tuple[Callable[..., Any], ...]:
    def in_place(self: Traced, other: Any) -> Traced:
        result = self._ufunc(ufunc, (self, other))
        if not self.shape and not self.aliases.has_argument:  # NumPy's scalars never change.
            return result
        if self.aliases.has_argument or sum(each() is not None for each in self.aliases.views) > 1:
            raise unsupported("a change in place to an argument or a view", "write x = x + y")
        if result.shape != self.shape:
            raise ValueError(f"a result of shape {result.shape} cannot replace one of {self.shape}")
        self.term = result.astype(self.dtype, casting="same_kind").term
        return self

    return (
        lambda self, other: self._ufunc(ufunc, (self, other)),
        lambda self, other: self._ufunc(ufunc, (other, self)),
        in_place,
    )


def _unary(ufunc: np.ufunc) -> Callable[..., Any]:
    return lambda self: self._ufunc(ufunc, (self,))


def _reduction(kind: str) -> Callable[..., Traced]:
    names = ("axis", "dtype", "out", "keepdims", "initial", "where")

    def method(self: Traced, *more: Any, **keywords: Any) -> Traced:
        own = [name for name in names if name != "dtype" or kind in ("sum", "mean")]
        given = dict(zip(own, more, strict=False)) | keywords
        axis, dtype, keepdims = (given.pop(name, None) for name in ("axis", "dtype", "keepdims"))
        for name in (name for name, value in given.items() if value is not None):
            raise unsupported(f"{kind} with {name}=")
        axes = axis if axis is None else _integers([axis])
        return self._new(functions.reduce(self.tape, self.term, kind, axes, dtype, bool(keepdims)))

    return method


def _integers(given: Sequence[Any]) -> tuple[int, ...]:
    """Given one by one, or as one sequence."""
    is_nested = len(given) == 1 and isinstance(given[0], tuple | list | range | np.ndarray)
    return tuple(map(operator.index, given[0] if is_nested else given))


def _refusal(what: str, advice: str) -> Callable[..., NoReturn]:
    def refuse(*arguments: Any, **keywords: Any) -> NoReturn:
        raise unsupported(what, advice)

    return refuse


class _Aliases(NamedTuple):
    """The arrays that in NumPy would have the same memory."""

    has_argument: bool
    views: list[weakref.ref[Traced]]


class Traced(Deferred):
    __slots__ = ("__weakref__", "aliases", "tape", "term")

    def __init__(self, tape: Tape, term: Term, aliases: _Aliases | bool = False) -> None:
        """With True, it is an argument."""
        self.tape, self.term = tape, term
        self.aliases = _Aliases(aliases, []) if isinstance(aliases, bool) else aliases
        self.aliases.views.append(weakref.ref(self))

    __add__, __radd__, __iadd__ = _binary(np.add)
    __sub__, __rsub__, __isub__ = _binary(np.subtract)
    __mul__, __rmul__, __imul__ = _binary(np.multiply)
    __truediv__, __rtruediv__, __itruediv__ = _binary(np.divide)
    __floordiv__, __rfloordiv__, __ifloordiv__ = _binary(np.floor_divide)
    __mod__, __rmod__, __imod__ = _binary(np.remainder)
    __pow__, __rpow__, __ipow__ = _binary(np.power)
    __matmul__, __rmatmul__, __imatmul__ = _binary(np.matmul)
    __and__, __rand__, __iand__ = _binary(np.bitwise_and)
    __or__, __ror__, __ior__ = _binary(np.bitwise_or)
    __xor__, __rxor__, __ixor__ = _binary(np.bitwise_xor)
    __lshift__, __rlshift__, __ilshift__ = _binary(np.left_shift)
    __rshift__, __rrshift__, __irshift__ = _binary(np.right_shift)
    __lt__, __gt__, _ = _binary(np.less)
    __le__, __ge__, _ = _binary(np.less_equal)
    __eq__, __ne__ = _binary(np.equal)[0], _binary(np.not_equal)[0]
    __neg__, __pos__, __invert__ = map(_unary, (np.negative, np.positive, np.invert))
    __abs__ = _unary(np.absolute)
    sum, mean, max, min, any, all = map(_reduction, ("sum", "mean", "max", "min", "any", "all"))

    __bool__ = _refusal("a branch on a traced value", "use np.where, and & | ~ for and, or, not")
    __float__ = __int__ = __index__ = __complex__ = _refusal(
        "a traced value as a Python number", "keep it as an array, and use NumPy's functions"
    )
    __array__ = _refusal("a traced value as a NumPy array", "it has no elements yet")
    __setitem__ = _refusal("an assignment to elements", "use np.where")

    shape = property(lambda self: self.term.shape)
    dtype = property(lambda self: self.term.dtype)
    size = property(lambda self: self.term.size)
    ndim = property(lambda self: len(self.term.shape))
    itemsize = property(lambda self: self.term.dtype.itemsize)
    real = property(lambda self: self._view(algebra.part, 0))
    imag = property(lambda self: self._view(algebra.part, 1))
    T = property(lambda self: self.transpose())
    mT = property(lambda self: self.swapaxes(-1, -2))  # noqa: N815

    def __len__(self) -> int:
        return len(shapes.stand_in(self.shape))

    def __iter__(self) -> Any:
        return map(self.__getitem__, range(len(self)))

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(located(f"lw.jit cannot trace an array's .{name}"))

    def __repr__(self) -> str:
        return f"Traced(shape={self.shape}, dtype={self.dtype})"

    def __getitem__(self, key: Any) -> Traced:
        def plain(item: Any) -> Any:
            if isinstance(item, slice):
                ends = item.start, item.stop, item.step
                return tuple(each if each is None else operator.index(each) for each in ends)
            if isinstance(item, bool) or not isinstance(item, int | np.integer):
                raise unsupported("advanced indexing", "an index must be an integer or a slice")
            return int(item)

        items = key if isinstance(key, tuple) else (key,)
        return self._view(
            shapes.index,
            tuple(each if each is None or each is ... else plain(each) for each in items),
        )

    def reshape(self, *shape: Any, order: str = "C") -> Traced:
        if order != "C":
            raise unsupported(f"reshape with order={order!r}")
        return self._view(shapes.reshape, _integers(shape))

    def transpose(self, *axes: Any) -> Traced:
        return self._view(
            shapes.transpose, _integers(axes) if axes and axes[0] is not None else None
        )

    def swapaxes(self, axis1: int, axis2: int) -> Traced:
        first, second = (normalize_axis_index(each, self.ndim) for each in (axis1, axis2))
        return self.transpose(
            [{first: second, second: first}.get(at, at) for at in range(self.ndim)]
        )

    def squeeze(self, axis: Any = None) -> Traced:
        return self.reshape(shapes.stand_in(self.shape).squeeze(axis).shape)

    def ravel(self, order: str = "C") -> Traced:
        return self.reshape(-1, order=order)

    def flatten(self, order: str = "C") -> Traced:
        return self.copy().ravel(order).copy()

    def rolled(self, axis: int, distance: int) -> Traced:
        option = normalize_axis_index(axis, self.ndim), operator.index(distance)
        return self._new(self.tape.derive(shapes.roll, self.term, *option))

    def copy(self, order: str = "C") -> Traced:
        return self._new(self.term)

    def conj(self) -> Traced:
        return self._ufunc(np.conjugate, [self]) if self.dtype.kind == "c" else self

    conjugate = conj

    def round(self, decimals: int = 0) -> Any:
        if self.dtype.kind in "iu" and decimals >= 0:
            return self.copy()
        scale = 10.0 ** abs(decimals)
        rounded = np.rint(self * scale) / scale if decimals >= 0 else np.rint(self / scale) * scale
        return rounded.astype(self.dtype) if self.dtype.kind in "iu" else rounded

    def astype(
        self, dtype: Any, order: str = "K", casting: Any = "unsafe", copy: bool = True
    ) -> Traced:
        np.empty(0, self.dtype).astype(dtype, casting=casting)
        if not copy and self.dtype == dtype:
            return self
        return self._new(self.tape.derive(algebra.astype, self.term, np.dtype(dtype)))

    def clip(self, min: Any = None, max: Any = None) -> Any:
        raised = self.copy() if min is None else np.maximum(self, functions.bound(self.dtype, min))
        return raised if max is None else np.minimum(raised, functions.bound(self.dtype, max))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
        name = f"numpy.{ufunc.__name__}"
        if method != "__call__" or ufunc.nout != 1 or keywords:
            extra = f".{method}" * (method != "__call__") + "".join(f" with {k}=" for k in keywords)
            raise unsupported(name + extra)
        return self._ufunc(ufunc, inputs)

    def __array_function__(self, function: Any, types: Any, given: Any, keywords: Any) -> Any:
        if function is np.where and len(given) == 3:
            return self._new(functions.where(self.tape, *map(self._operand, given)))
        if function not in BY_METHODS:
            own = function.__module__ == "numpy.fft" or function in (np.sort, np.argsort)
            raise unsupported(f"{function.__module__}.{function.__name__}", "use lanewise's" * own)
        first, *rest = given or [keywords.pop(next(iter(inspect.signature(function).parameters)))]
        array = first if isinstance(first, Traced) else self.wrap(readable(first, "an array"))
        return BY_METHODS[function](array, *rest, **keywords)

    def apply(self, operator: Operator, sources: Mapping[str, Any]) -> list[Any]:
        terms = [functions.as_term(self.tape, self._operand(each)) for each in sources.values()]
        terms += [self.tape.input(np.array(each, float)) for each in operators.numbers(operator)]
        # Tuples of two types may be equal.
        made = self.tape.remember(_applied, type(operator), operator, tuple(sources), *terms)
        return list(map(self._new, made))

    def evaluate(self) -> Any:
        return self.tape.evaluate([self._operand(self)])[0]

    def wrap(self, array: Any) -> Traced:
        return self._new(self.tape.input(readable(array, "a result")))

    def _new(self, term: Term) -> Traced:
        return Traced(self.tape, term)

    def _view(self, make: Callable[..., Term], option: Any) -> Traced:
        term = self.tape.derive(make, self.term, option)
        return Traced(self.tape, term, self.aliases if term.shape else False)

    def _operand(self, value: Any) -> Any:
        """A term, or a Python number, whose dtype depends on what it meets."""
        if type(value) is Traced:
            if value.tape is not active.get():
                raise unsupported("a value from another call", "return it, do not keep it")
            return value.term
        if type(value) in (float, int, complex):
            return value
        return self.tape.captured(readable(value, "an operand"))

    def _ufunc(self, ufunc: np.ufunc, inputs: Sequence[Any]) -> Traced:
        return Traced(self.tape, functions.ufunc(self.tape, ufunc, [*map(self._operand, inputs)]))


def _applied(kind: type, *arguments: Any) -> list[Term]:
    return operators.apply(*arguments)
