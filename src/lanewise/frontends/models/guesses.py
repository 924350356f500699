"""What a translation took for granted, so that a call that it does not suit can get another."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from lanewise.graph.nodes import Value, require_at_least
from lanewise.ir.sizes import Size, estimate, is_at_least


@dataclass
class Guesses:
    """For example, that an open batch size is not 1, or that a `Reshape`'s shape has no 0."""

    about_sizes: bool = False  # Whether a comparison of open sizes was decided by guessing.
    # The tensors whose elements became open sizes, as a `Reshape`'s shape may.
    size_sources: list[Value] = field(default_factory=list)
    # For each input of a loop's or a branch's body, the value outside that it is given.
    outer: dict[Value, Value] = field(default_factory=dict)

    def inputs_behind(self, values: list[Value]) -> set[Value]:
        """The inputs of the model that these are computed from."""
        seen, pending = set(values), list(values)
        while pending:
            value = pending.pop()
            sources = value.node.operands if value.node else [self.outer.get(value, value)]
            pending += [source for source in sources if source not in seen]
            seen.update(sources)
        return {value for value in seen if value.node is None and value not in self.outer}


class NeedsValueError(Exception):
    """The translation must know a tensor's elements, as it must know a reduction's axes."""

    def __init__(self, value: Value, role: str) -> None:
        super().__init__(f"its {role} must be known before the model runs")
        self.value = value


_guesses: ContextVar[Guesses] = ContextVar("guesses")


@contextmanager
def guessing() -> Iterator[Guesses]:
    guesses = Guesses()
    token = _guesses.set(guesses)
    try:
        yield guesses
    finally:
        _guesses.reset(token)


def current_guesses() -> Guesses:
    return _guesses.get()


def guess_at_least(size: Size, least: Size) -> bool:
    """Whether `size >= least`. If that is open, typical sizes decide, and each call checks."""
    if is_at_least(size, least) or is_at_least(least, size + 1):
        return is_at_least(size, least)
    current_guesses().about_sizes = True
    if estimate(size - least) >= 0:
        require_at_least(size, least, f"the size {size} is less than {least}")
        return True
    require_at_least(least, size + 1, f"the size {size} is at least {least}")
    return False
