"""Decides how each index of a compute is kept inside its tensor.

This looks at the program as it was written, so no schedule can change the verdict. An index is
proved to be inside; or its extremes are known, and make a demand on the sizes that is checked
once a call; or it is checked where it is used.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import NamedTuple

from lanewise.ir.errors import BoundsError
from lanewise.ir.expressions import Expr, Var, constant, maximum, minimum
from lanewise.ir.linear import Linear, conjuncts, margins
from lanewise.ir.ranges import Ranges
from lanewise.ir.simplify import simplifier
from lanewise.ir.statements import Check, Failure
from lanewise.ir.traversal import rewriter, substitute, variables_of
from lanewise.te.axes import Domain
from lanewise.te.reads import ALWAYS, checked, read
from lanewise.te.tensors import Tensor

_MOST_CORNER_AXES = 6


class Demand(NamedTuple):
    """An index, `position`, that must be in [0, size) wherever `guard` holds in the `domains`."""

    position: Expr
    size: Expr
    guard: Expr
    domains: Mapping[Var, Domain]
    message: str
    # Whether the index reaches its bounds. If not, it is checked where it is used, and a demand
    # only looks for a certain failure.
    exact: bool

    def checks(self, ranges: Ranges, starts: Mapping[Var, Expr]) -> list[Check]:
        """The checks to make once a call. It raises if they are sure to fail.

        `starts` overrides where some axes begin, as a scan's steps begin after its init.
        """
        box = {
            var: (starts.get(var, domain.begin), domain.last)
            for var, domain in self.domains.items()
        }
        if not self.exact:
            self._try_corners(box)
            return []
        simplify, runs = simplifier(ranges), ALWAYS
        for part in conjuncts(self.guard):
            if ranges.inside(box).is_fixed(part):
                runs &= part
            else:
                _narrow(box, margins(part))
        box = {var: (simplify(low), simplify(high)) for var, (low, high) in box.items()}
        for low, high in box.values():
            runs &= low <= high
        least, most = (ranges.inside(box).extreme(self.position, upper) for upper in (False, True))
        assert least is not None and most is not None
        runs, fits = simplify(runs), simplify((least >= 0) & (most < self.size))
        if ranges.proves(fits, runs) or runs is constant(False):
            return []
        message = self.message
        if least is not most:
            message += f", where it runs from {simplify(least)} to {simplify(most)}"
        if fits is constant(False) and (runs is ALWAYS or self.guard is ALWAYS):
            raise BoundsError(message)
        return [Check(~runs | fits, Failure("IndexError", message))]

    def _try_corners(self, box: dict[Var, tuple[Expr, Expr]]) -> None:
        """Raises if the index is out of bounds at a corner of the axes' ranges."""
        used = [var for var in variables_of(self.position, self.guard) if var in box]
        runs = all((low <= high) is ALWAYS for low, high in box.values())
        if runs and len(used) <= _MOST_CORNER_AXES:
            fails = self.guard & ((self.position < 0) | (self.position >= self.size))
            for corner in itertools.product(*(box[var] for var in used)):
                values = dict(zip(used, corner, strict=True))
                if substitute(fails, values) is ALWAYS:
                    raise BoundsError(
                        f"{self.message}, where it reaches {substitute(self.position, values)}"
                    )


def _narrow(box: dict[Var, tuple[Expr, Expr]], limits: list[Linear]) -> None:
    """Shrinks the axes' ranges to where no limit is negative. Each limit mentions one axis."""
    for limit in limits:
        (var,) = (var for var in box if var in limit.terms)
        low, high = box[var]
        factor, rest = limit.terms[var], limit.without(var).expr
        if factor > 0:
            box[var] = (maximum(low, -(rest // factor)), high)
        else:
            box[var] = (low, minimum(high, rest // -factor))


class Inspector:
    """Rewrites the expressions that range over some axes, and gathers their `demands`."""

    def __init__(
        self, name: str, sizes: list[Expr], domains: Mapping[Var, Domain], demands: list[Demand]
    ) -> None:
        self.name, self.domains, self.demands = name, domains, demands
        self.ranges = Ranges(
            sizes, {var: (domain.begin, domain.last) for var, domain in domains.items()}
        )
        self.is_box = all(
            self.ranges.is_fixed(end) for domain in domains.values() for end in domain
        )
        self.inspect = rewriter(lambda node: self._read(node) if node.op == "read" else node)

    def _read(self, node: Expr) -> Expr:
        """A read with a demand, and perhaps a check, for each index that is not proved safe."""
        tensor: Tensor = node.detail
        guard, *indices = node.operands
        needs_guard = False
        is_box = self.is_box and all(map(self._is_limit, conjuncts(guard)))
        for dimension, size in enumerate(tensor.sizes):
            index = indices[dimension]
            inside = (index >= 0) & (index < size)
            if self.ranges.proves(inside):
                continue
            needs_guard = True
            if self.ranges.proves(inside, guard):
                continue
            message = (
                f"{self.name!r} reads outside {tensor.name!r}, of shape {tensor.shape}, "
                f"with {index} as index {dimension}"
            )
            # A clamped or wrapped index fails only where the tensor has no element at all.
            stand_in = constant(0) if self.ranges.proves(inside, (size > 0) & guard) else index
            exact = is_box and self._is_monotone(stand_in)
            self.demands.append(Demand(stand_in, size, guard, self.domains, message, exact))
            if not exact:
                indices[dimension] = checked(guard, index, size, Failure("IndexError", message))
        return read(tensor, indices, guard if needs_guard else ALWAYS)

    def _is_limit(self, condition: Expr) -> bool:
        """Whether a condition bounds just one axis, or none, so that the domain stays a box."""
        varying = [
            [atom for atom in limit.terms if not self.ranges.is_fixed(atom)]
            for limit in margins(condition)
        ]
        one_axis = bool(varying) and all(
            len(atoms) == 1 and atoms[0] in self.domains for atoms in varying
        )
        return one_axis or self.ranges.is_fixed(condition)

    def _is_monotone(self, index: Expr) -> bool:
        """Whether it reaches its `Ranges.extreme` bounds: each axis acts once, in one direction."""
        seen: set[Expr] = set()
        stack = [index]
        while stack:
            for atom in Linear.of(stack.pop()).terms:
                if self.ranges.is_fixed(atom):
                    continue
                moving = [operand for operand in atom.operands if not self.ranges.is_fixed(operand)]
                if atom in self.domains and atom not in seen:
                    seen.add(atom)
                elif len(moving) == 1 and self._rises(atom, moving[0]):
                    stack += moving
                else:
                    return False
        return all(self.ranges.extreme(index, upper) is not None for upper in (False, True))

    def _rises(self, atom: Expr, operand: Expr) -> bool:
        """Whether `atom` never falls as its one moving operand rises."""
        least = [self.ranges.interval(side).low for side in atom.operands]
        match atom.op:
            case "floor_divide":
                return operand is atom.operands[0] and least[1] >= 0
            case "multiply":
                return min(least) >= 0 and all(side.op != "constant" for side in atom.operands)
        return atom.op in ("minimum", "maximum")
