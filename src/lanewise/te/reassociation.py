"""Decides whether a schedule may change the order in which a reducer combines its terms.

A reduction means one pass over its terms, in order. A user's reducer need not be associative or
commutative, nor its identity neutral. So before a schedule relies on that, the reducer is run on
sample terms, both in order and as the schedule would arrange them, and the results must agree.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator, Sequence
from enum import Enum, auto
from typing import TypeAlias

import numpy as np

from lanewise.ir.dtypes import INDEX, DType
from lanewise.ir.expressions import Expr, Var, constant, where
from lanewise.ir.nodes import constant_lanes, postorder
from lanewise.ir.operations import APPROXIMATED, OPERATIONS, Lanes
from lanewise.ir.traversal import variables_of
from lanewise.te.axes import AxisVar
from lanewise.te.computes import ComputeOp
from lanewise.te.reads import ALWAYS, reads_in
from lanewise.te.reducers import Combiner, Reduction
from lanewise.te.relations import Fuse
from lanewise.te.stages import Stage

# Each step of a pass takes a sample term, by its number, or the result of an inner pass.
Pass: TypeAlias = "tuple[int | Pass, ...]"

_TERMS, _TRIALS = 4, 4096
_BEFORE_EVERY_TERM = constant(-1)


class Rearrangement(Enum):
    """What a schedule does to the terms."""

    permuted = auto()  # There is still one pass.
    consecutive = auto()  # Each partial result covers a run of neighbouring terms.
    arbitrary = auto()


_PERMUTED: list[Pass] = [(2, 0, 3, 1), (3, 2, 1, 0)]
_CONSECUTIVE: list[Pass] = [((0, 1), (2, 3)), ((), (0,), (), (1, 2, 3), ())]
_INTERLEAVED: list[Pass] = [((0, 2), (1, 3)), ((3,), ((1,), (0, 2)))]
_GROUPINGS = {
    Rearrangement.permuted: _PERMUTED,
    Rearrangement.consecutive: _CONSECUTIVE,
    Rearrangement.arbitrary: _PERMUTED + _CONSECUTIVE + _INTERLEAVED,
}


def rearranged(op: ComputeOp, change: Rearrangement) -> ComputeOp | None:
    """A reduction that gives the results of `op` after that change, or None if none is found.

    It may have one more result than `op`, which comes last.
    """
    reduction = op.reduction
    assert reduction is not None
    if reduction.takes_any_order:
        return op
    definition = [*reduction.combiner.results, *reduction.combiner.identity]
    if reads_in(definition) or any(isinstance(var, AxisVar) for var in variables_of(*definition)):
        return None
    trials = _Trials(reduction, op.values)
    for combiner in _candidates(reduction.combiner):
        if all(trials.agree(combiner, grouping) for grouping in _GROUPINGS[change]):
            values, initial = op.values, reduction.initial
            if len(combiner.results) > len(values):
                values, initial = (*values, _position(reduction)), (*initial, _BEFORE_EVERY_TERM)
            changed = reduction._replace(
                combiner=combiner,
                initial=initial,
                takes_any_order=change is Rearrangement.arbitrary,
            )
            return ComputeOp(op.name, op.axis, values, changed, tag=op.tag, attrs=op.attrs)
    return None


def keeps_order(stage: Stage) -> bool:
    """Whether a stage's loops visit the terms in the order of the reduction's own axes."""
    order = list(stage.op.reduce_axis)
    for relation in stage.relations:
        if isinstance(relation, Fuse):
            old, new = list(relation.parts), [relation.fused]
        else:
            old, new = [relation.parent], [relation.outer, relation.inner]
        if new[0].role == "reduction":
            first = order.index(old[0])
            if order[first : first + len(old)] != old:
                return False
            order[first : first + len(old)] = new
    return order == [leaf for leaf in stage.leaf_iter_vars if leaf.role == "reduction"]


def for_loops_of(stage: Stage, op: ComputeOp) -> ComputeOp:
    """The stage's reduction, fit for the order of its loops and for the threads that share them."""
    if op.reduction is None:
        return op
    is_shared = any(axis.role == "reduction" for axis in stage.threads)
    if is_shared and (shared := rearranged(op, Rearrangement.arbitrary)):
        return shared
    if keeps_order(stage):
        return op
    permuted = rearranged(op, Rearrangement.permuted)
    if permuted is None:
        stage.refuse(
            "its reducer's result depends on the order of the terms, "
            "so its reduction loops cannot be reordered"
        )
    return permuted


def _candidates(combiner: Combiner) -> Iterator[Combiner]:
    """The combiner itself, then variants that give its results under more rearrangements."""
    yield combiner
    yield _skipping_identity(combiner)
    yield _tracking_position(combiner, earlier_wins=True)
    yield _tracking_position(combiner, earlier_wins=False)


def _all_equal(first: Sequence[Expr], second: Sequence[Expr]) -> Expr:
    matches = [a == b for a, b in zip(first, second, strict=True)]
    return functools.reduce(lambda so_far, match: so_far & match, matches, ALWAYS)


def _skipping_identity(combiner: Combiner) -> Combiner:
    """A variant that skips an empty part, where a running mean would divide 0 by 0."""
    is_empty = _all_equal(combiner.right, combiner.identity)
    pairs = zip(combiner.left, combiner.results, strict=True)
    return combiner._replace(results=tuple(where(is_empty, kept, new) for kept, new in pairs))


def _tracking_position(combiner: Combiner, earlier_wins: bool) -> Combiner:
    """A variant for a combiner that breaks ties by order, as the classic argmax does.

    Each operand also carries the position of its term, so the two can be put back in order.
    """
    left, right = (*combiner.left, Var("position")), (*combiner.right, Var("position"))
    in_order = left[-1] <= right[-1]
    *earlier, earlier_position = (where(in_order, a, b) for a, b in zip(left, right, strict=True))
    *later, later_position = (where(in_order, b, a) for a, b in zip(left, right, strict=True))
    results = combiner.combine(earlier, later)
    if earlier_wins:
        position = where(_all_equal(results, earlier), earlier_position, later_position)
    else:
        position = where(_all_equal(results, later), later_position, earlier_position)
    return Combiner(left, right, (*results, position), (*combiner.identity, _BEFORE_EVERY_TERM))


def _position(reduction: Reduction) -> Expr:
    position = constant(0)
    for axis, domain in zip(reduction.axes, reduction.domains, strict=True):
        position = position * domain.size + (axis.variable - domain.begin)
    return position


class _Trials:
    """Many short reductions at once: each array has an element for every trial."""

    def __init__(self, reduction: Reduction, terms: Sequence[Expr]) -> None:
        combiner, self.random = reduction.combiner, np.random.default_rng(0)
        nodes = list(postorder(combiner.results))
        # Plain arithmetic runs in float64, so that a small flaw does not pass for rounding.
        self.is_widened = not any(node.op in ("view", "fmod", *APPROXIMATED) for node in nodes)
        # A reducer changes its behaviour at its own constants, as a saturating sum does.
        self.landmarks = [
            node.detail for node in nodes if node.op == "constant" and abs(node.detail) < 2**100
        ]
        operands = {*combiner.left, *combiner.right}
        self.scalars: dict[Expr, Lanes] = {
            var: self._samples(var)
            for var in variables_of(*combiner.results, *combiner.identity)
            if var not in operands
        }
        self.terms = [list(map(self._samples, terms)) for _ in range(_TERMS)]
        if all(map(operator.is_, reduction.initial, combiner.identity)):
            self.initial = self._evaluate(combiner.identity, {})
        else:
            self.initial = list(map(self._samples, reduction.initial))
        self.expected = self._pass(combiner, self.initial, tuple(range(_TERMS)))

    def agree(self, combiner: Combiner, grouping: Pass) -> bool:
        """Whether this combiner, in this grouping, gives the results of one pass in order."""
        results = self._pass(combiner, [*self.initial, np.full(_TRIALS, -1)], grouping)
        floats = [part for part in self.expected if part.dtype.kind == "f"]
        is_finite = np.isfinite(floats).all(0)
        for number, (expected, result) in enumerate(zip(self.expected, results, strict=False)):
            matches = result == expected
            if expected.dtype.kind == "f":
                with np.errstate(all="ignore"):
                    sizes = np.abs([expected, *(term[number] for term in self.terms)]).max(0)
                    tolerance = 1e-11 if self.is_widened else 1e-5
                    matches |= np.isinf(result) | (
                        abs(result - expected) <= tolerance * (sizes + 1)
                    )
            # Where a float overflows is a matter of rounding, which a schedule may change.
            if not np.all(matches | ~is_finite):
                return False
        return True

    def _pass(self, combiner: Combiner, totals: list[Lanes], grouping: Pass) -> list[Lanes]:
        """Combines the sample terms into `totals`, grouped and ordered as `grouping` says.

        Each term ends with its position, which only some combiners take.
        """
        for group in grouping:
            if isinstance(group, int):
                term = [*self.terms[group], np.full(_TRIALS, group, INDEX.numpy)]
            else:
                term = self._pass(combiner, self._evaluate(combiner.identity, {}), group)
            operands: dict[Expr, Lanes] = dict(zip(combiner.left, totals, strict=False))
            operands.update(zip(combiner.right, term, strict=False))
            totals = self._evaluate(combiner.results, operands)
        return totals

    def _samples(self, node: Expr) -> Lanes:
        """Finite values for a term. A constant one, such as a count of 1, keeps its value."""
        dtype, random = node.dtype, self.random
        if node.op == "constant":
            return self._evaluate([node], {})[0]
        if dtype is DType.bool:
            return random.random(_TRIALS) < 0.5
        pools = [[0, 1], [-2, -1, 0, 1, 2], list(range(-20, 21))]
        if dtype.is_float:
            pools.append(random.uniform(-8, 8, 64).tolist())
        if self.is_widened:
            pools.append(random.integers(-10_000, 10_000, 64).tolist())
        if self.landmarks:
            near = (
                (mark, mark - 1, mark + 1, mark // 2 + 1, -mark, 0, 1, -1)
                for mark in self.landmarks
            )
            pools.append([value for values in near for value in values])
        columns = []
        for pool in pools:
            # The extremes are left out, since they serve as identities.
            fitting = [value for value in pool if -dtype.highest < value < dtype.highest]
            fitting = [value for value in fitting if value >= dtype.lowest]
            columns.append(random.choice(np.array(fitting, self._numpy_type(dtype)), _TRIALS))
        # In half of the trials all values are of one pool, so that ties are common.
        chosen = np.arange(_TRIALS) % len(pools)
        chosen[_TRIALS // 2 :] = random.integers(0, len(pools), _TRIALS // 2)
        samples: Lanes = np.choose(chosen, columns)
        return samples

    def _numpy_type(self, dtype: DType) -> np.dtype[np.generic]:
        if dtype.is_float and self.is_widened:
            return DType.float64.numpy
        return (DType.float32 if dtype.is_half else dtype).numpy

    def _evaluate(self, roots: Sequence[Expr], operands: dict[Expr, Lanes]) -> list[Lanes]:
        values = self.scalars | operands
        with np.errstate(all="ignore"):
            for node in postorder(roots, values):
                given = [values[operand] for operand in node.operands]
                match node.op:
                    case "constant" | "vector":
                        value = constant_lanes(node).repeat(_TRIALS)
                    case "cast":
                        value = given[0]
                    case "view":
                        value = given[0].astype(node.operands[0].dtype.numpy).view(node.dtype.numpy)
                    case "where":
                        value = np.where(*given)
                    case _:
                        value = OPERATIONS[node.op].reference(*given)
                values[node] = value.astype(self._numpy_type(node.dtype))
        return [values[root] for root in roots]
