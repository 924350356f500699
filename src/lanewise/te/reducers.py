"""Reductions, and the reducers that make them."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from lanewise.ir.dtypes import DType
from lanewise.ir.errors import ArgumentTypeError, ProgramError
from lanewise.ir.expressions import Expr, Var, multiply_add
from lanewise.ir.traversal import rewriter
from lanewise.te.axes import Axis, Domain
from lanewise.te.functions import condition_of, maximum, minimum
from lanewise.te.reads import ALWAYS, guarded
from lanewise.te.values import ScalarValue, as_value, const


class Combiner(NamedTuple):
    """A reducer's function, as `results` in terms of the totals `left` and the terms `right`.

    It is not assumed to be associative or commutative: `reassociation.py` finds that out.
    """

    left: tuple[Var, ...]
    right: tuple[Var, ...]
    results: tuple[Expr, ...]
    identity: tuple[Expr, ...]

    def combine(self, totals: Sequence[Expr], terms: Sequence[Expr]) -> list[Expr]:
        """The next totals. A sum of products becomes a multiply-add."""
        first, term = self.results[0], terms[0]
        sums = (
            len(terms) == 1
            and first.op == "add"
            and set(first.operands) == {*self.left, *self.right}
        )
        if sums and term.op == "multiply" and term.dtype in (DType.float32, DType.float64):
            return [multiply_add(term.operands[0], term.operands[1], totals[0])]
        values = dict(zip((*self.left, *self.right), (*totals, *terms), strict=True))
        return list(map(rewriter(done=values), self.results))

    def map(self, change: Callable[[Expr], Expr]) -> Combiner:
        return self._replace(
            results=tuple(map(change, self.results)), identity=tuple(map(change, self.identity))
        )


class Reduction(NamedTuple):
    combiner: Combiner
    axes: tuple[Axis, ...]
    domains: tuple[Domain, ...]
    condition: Expr
    initial: tuple[Expr, ...]
    takes_any_order: bool = False  # It has been found safe to regroup and reorder its terms.

    def map(self, change: Callable[[Expr], Expr]) -> Reduction:
        return self._replace(
            combiner=self.combiner.map(change),
            domains=tuple(Domain(*map(change, domain)) for domain in self.domains),
            condition=change(self.condition),
            initial=tuple(map(change, self.initial)),
        )

    @property
    def expressions(self) -> list[Expr]:
        ends = [end for domain in self.domains for end in domain]
        return [self.condition, *self.initial, *ends, *self.combiner.results]


class Reduced(ScalarValue):
    """One result of a reduction. It can be a compute's body, and nothing else."""

    def __init__(self, reduction: Reduction, terms: tuple[Expr, ...], index: int) -> None:
        super().__init__(reduction.combiner.left[index])
        self.reduction, self.terms, self.index = reduction, terms, index

    @property
    def node(self) -> Expr:
        raise ProgramError(
            "a reduction must be the whole body of a compute: give it a compute of its own, "
            "and use that tensor here"
        )

    def __repr__(self) -> str:
        return f"reduce({self.terms[self.index]}, axis={list(self.reduction.axes)})"


def _several(value: Any) -> list[Any]:
    return list(value) if isinstance(value, tuple | list) else [value]


class Reducer:
    """`reducer(term, axis, where=, init=)` reduces. `reducer(a, b, ...)` combines its operands."""

    def __init__(
        self,
        fcombine: Callable[[Any, Any], Any],
        fidentity: Callable[..., Any],
        name: str = "reduce",
    ) -> None:
        self.fcombine, self.fidentity, self.__name__ = fcombine, fidentity, name

    def __call__(
        self, expr: Any, *others: Any, axis: Any = None, where: Any = None, init: Any = None
    ) -> Any:
        if axis is None and others and all(map(_is_reduction_axis, _several(others[0]))):
            # The call is `reducer(term, axis, where, init)`, with some of those by position.
            by_keyword = (where, init)[len(others) - 1 :]
            axis, where, init = (*others, *by_keyword)
        elif axis is None:
            if not others or where is not None or init is not None:
                raise ArgumentTypeError(f"{self.__name__} needs an axis, or a second operand")
            for other in others:
                expr = self.fcombine(expr, other)
            return expr
        results = self._reduce(expr, tuple(_several(axis)), where, init)
        return tuple(results) if isinstance(expr, tuple | list) else results[0]

    def _reduce(self, expr: Any, axes: tuple[Axis, ...], where: Any, init: Any) -> list[Reduced]:
        if not all(map(_is_reduction_axis, axes)) or len(set(axes)) < len(axes):
            raise ProgramError(
                f"axis is {list(axes)}, but must be distinct axes from te.reduce_axis"
            )
        condition = ALWAYS if where is None else condition_of(where)
        terms = tuple(guarded(as_value(term).node, condition) for term in _several(expr))

        def typed(values: Any, role: str) -> tuple[Expr, ...]:
            given = _several(values)
            if len(given) != len(terms):
                raise ProgramError(f"{role} has {len(given)} values, but must have {len(terms)}")
            return tuple(
                const(value, term.dtype).node
                if isinstance(value, float)
                else as_value(value).astype(term.dtype).node
                for value, term in zip(given, terms, strict=True)
            )

        left, right = (tuple(Var(name, term.dtype) for term in terms) for name in "xy")
        sides = [
            tuple(map(ScalarValue, side))
            if isinstance(expr, tuple | list)
            else ScalarValue(side[0])
            for side in (left, right)
        ]
        identity = typed(self.fidentity(*(term.dtype for term in terms)), "the identity")
        results = typed(self.fcombine(*sides), "the combination")
        results = tuple(guarded(result, condition) for result in results)
        combiner = Combiner(left, right, results, identity)
        initial = identity if init is None else typed(init, "init")
        reduction = Reduction(
            combiner, axes, tuple(axis.domain for axis in axes), condition, initial
        )
        return [Reduced(reduction, terms, index) for index in range(len(terms))]


def _is_reduction_axis(value: object) -> bool:
    return isinstance(value, Axis) and value.role == "reduction"


def lowest(dtype: DType) -> ScalarValue:
    return const(-math.inf if dtype.is_float else dtype.lowest, dtype)


def highest(dtype: DType) -> ScalarValue:
    return const(math.inf if dtype.is_float else dtype.highest, dtype)


sum_of = Reducer(operator.add, lambda dtype: const(0, dtype), "sum")
max_of = Reducer(maximum, lowest, "max")
min_of = Reducer(minimum, highest, "min")
