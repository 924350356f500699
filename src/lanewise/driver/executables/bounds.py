"""The most that each size can be, from the sizes that a call gives.

An export has no heap, so a value whose size depends on data is given memory for its largest size.
"""

from __future__ import annotations

import functools
from collections import defaultdict
from collections.abc import Mapping, Sequence

from lanewise.ir.errors import ProgramError
from lanewise.ir.expressions import Expr, Var, constant, maximum
from lanewise.ir.intervals import Interval, hull, interval_of, tighter
from lanewise.ir.sizes import Atom, Size, size_of, symbols_of
from lanewise.ir.traversal import variables_of
from lanewise.runtime.executable import (
    Assume,
    Branch,
    Executable,
    ReadSize,
    SetSizes,
    Step,
    WhileLoop,
)
from lanewise.runtime.host_function import size_expressions

_ANY_SIZE = Interval(constant(0), None)


class Bounds:
    def __init__(
        self, executable: Executable, name: str, nodes: Mapping[Atom, str], overflow_message: str
    ) -> None:
        """The arguments are the fields of an `Export`."""
        self._name, self._nodes, self._overflow_message = name, nodes, overflow_message
        self.given = {symbol: Var(symbol.name) for symbol in executable.symbols}
        self._variables = dict(self.given)
        self._symbols: dict[Var, Atom] = {}  # The symbols that depend on data.
        self._intervals: dict[Var, Interval] = {}
        # Each step that sets a symbol has a list of sizes, none of which the symbol exceeds.
        self._settings: dict[Atom, list[list[Size]]] = defaultdict(list)
        self._collect(executable.steps)

    def expression(self, size: Size) -> Expr:
        return size_expressions([size], self._variable)[0]

    def most(self, size: Size) -> Expr:
        return self.most_of(self.expression(size))

    def most_of(self, value: Expr) -> Expr:
        """An upper bound in terms of the given sizes. It raises if there is none."""
        high = self.interval(value).high
        if high is not None:
            return high
        unknown = [var for var in variables_of(value) if var in self._symbols]
        culprit = next((var for var in unknown if self._intervals[var].high is None), unknown[0])
        label = self._nodes.get(self._symbols[culprit])
        raise ProgramError(
            f"cannot export {self._name!r}: {f'node {label!r}' if label else 'a node'} sets a size "
            "from data, and nothing limits that size, so no memory can be set aside for it"
        )

    def interval(self, value: Expr) -> Interval:
        for var in variables_of(value):
            if var in self._symbols and var not in self._intervals:
                # A size that a loop carries is defined by itself, and meets this on the way.
                self._intervals[var] = _ANY_SIZE
                self._intervals[var] = self._interval_of_symbol(self._symbols[var])
        return interval_of(value, self._intervals)

    def _variable(self, symbol: Atom) -> Var:
        if symbol not in self._variables:
            self._variables[symbol] = Var(symbol.name)
            self._symbols[self._variables[symbol]] = symbol
        return self._variables[symbol]

    def _interval_of_symbol(self, symbol: Atom) -> Interval:
        settings = []
        for limits in self._settings[symbol]:
            highs = [self.interval(self.expression(limit)).high for limit in limits]
            high = functools.reduce(tighter, highs, None)
            settings.append(Interval(constant(0), None if high is None else maximum(high, 0)))
        return functools.reduce(hull, settings) if settings else _ANY_SIZE

    def _collect(self, steps: Sequence[Step]) -> None:
        """Notes the limits that these steps put on each size that they set."""
        # Only this block's assumptions are sure to be checked whenever the size is read.
        assumed = (step for step in steps if isinstance(step, Assume))
        margins = [step.margin for step in assumed if step.message != self._overflow_message]
        for step in steps:
            match step:
                case ReadSize(symbol):
                    rests = (margin + size_of(symbol) for margin in margins)
                    limits = [rest for rest in rests if symbol not in symbols_of([rest])]
                    if symbol.most is not None:
                        limits.append(symbol.most)
                    self._settings[symbol].append(limits)
                case SetSizes(values):
                    for symbol, value in values.items():
                        self._settings[symbol].append([value])
                case Branch(_, then, otherwise):
                    self._collect(then)
                    self._collect(otherwise)
                case WhileLoop(_, body):
                    self._collect(body)
