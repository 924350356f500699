"""Makes, ahead of any call, the plans for the sizes of 0 and 1 that the open plan refuses.

A saved model cannot plan, and users do pass one example, one token or an empty cache.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeAlias

from lanewise.frontends.models.planning import ModelPlan
from lanewise.frontends.models.plans import Plans
from lanewise.ir.sizes import Atom, OpenSize, Shape, Size, estimate, substitute
from lanewise.runtime.executable import Assume, walk_steps

Pattern: TypeAlias = Mapping[Atom, int]  # The sizes that are 0 or 1. The others stay open.

_MOST_ATTEMPTS = 8  # Each translates and compiles the whole model.
_MOST_SYMBOLS_FOR_PAIRS = 8


def plan_small_sizes(plans: Plans) -> None:
    open_plan = plans.open_plan
    if open_plan is None:
        return
    made: list[tuple[Pattern, _Margins | None]] = [({}, _Margins(open_plan))]
    # A size that is too small for a plan matters more than one that could only broadcast.
    for with_broadcasts in (False, True):
        for pattern in _patterns(open_plan.symbols):
            if len(made) > _MOST_ATTEMPTS:
                return
            # Where a part of the pattern could not be planned, the whole is no likelier to be.
            earlier = [margins for part, margins in made if part.items() <= pattern.items()]
            if all(margins and margins.refuse(pattern, with_broadcasts) for margins in earlier):
                plan = plans.plan_for(_with_pattern(open_plan.shapes, pattern))
                is_useful = plan and not _Margins(plan).refuse(pattern, with_broadcasts)
                made.append((pattern, _Margins(plan) if plan and is_useful else None))


def _patterns(symbols: Sequence[Atom]) -> Iterator[Pattern]:
    for count in (1, 2) if len(symbols) <= _MOST_SYMBOLS_FOR_PAIRS else (1,):
        for values in itertools.product((1, 0), repeat=count):
            for chosen in itertools.combinations(symbols, count):
                yield dict(zip(chosen, values, strict=True))


def _with_pattern(shapes: Sequence[Shape], pattern: Pattern) -> tuple[Shape, ...]:
    return tuple(tuple(substitute(size, pattern) for size in shape) for shape in shapes)


class _Margins:
    """A plan's assumptions, each of which is that a size is not negative."""

    def __init__(self, plan: ModelPlan) -> None:
        steps = walk_steps(plan.executable.steps)
        margins = {step.margin for step in steps if isinstance(step, Assume)}
        equalities = {margin for margin in margins if -margin in margins}
        self._bounds = margins - equalities
        self._broadcasts = [margin for margin in equalities if _compares_one_symbol(margin)]

    def refuse(self, pattern: Pattern, with_broadcasts: bool) -> bool:
        """Whether sizes of this pattern break an assumption, and so need another plan."""
        for margin in self._bounds:
            value = substitute(margin, pattern)
            if isinstance(value, int) and value < 0:
                return True
        if not with_broadcasts or list(pattern.values()) != [1]:
            return False
        values = ((margin, substitute(margin, pattern)) for margin in self._broadcasts)
        return any(value != margin and estimate(value) < 0 for margin, value in values)


def _compares_one_symbol(margin: Size) -> bool:
    """Whether it is a symbol, less another symbol or a number."""
    if not isinstance(margin, OpenSize) or len(margin.terms) != 2:
        return False
    symbols = [term for term in margin.terms if term]
    are_plain = all(len(term) == 1 and not term[0].operands for term in symbols)
    return are_plain and all(abs(margin.terms[term]) == 1 for term in symbols)
