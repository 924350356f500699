"""The choices that a tuning may make in place of the cost models."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple, TypeVar

Option = TypeVar("Option")


class Knob(NamedTuple):
    """One choice of one layer, such as the tile of a matrix product."""

    layer: str  # Layers that have the same description share their choices.
    name: str


class Choices:
    """The option that a tuning `picked` for each knob, and those that a compilation `offered`.

    An option is identified by its `str`, so that a tuning can be saved.
    """

    def __init__(self, picked: Mapping[Knob, str]) -> None:
        self.picked = picked
        self.offered: dict[Knob, list[str]] = {}  # With the default first.


class TuningSite(NamedTuple):
    """One operator at one size, as a tuning knows it."""

    description: str
    choices: Choices | None = None

    def choose(self, name: str, default: Option, others: Callable[[], Iterable[Option]]) -> Option:
        """The tuned option for this site's knob `name`, or `default` if none was picked.

        `others` gives the alternatives, likeliest first. It is called only if there is a tuning.
        """
        if self.choices is None:
            return default
        knob = Knob(self.description, name)
        options = {str(option): option for option in (default, *others())}
        known = self.choices.offered.setdefault(knob, [])
        known += [text for text in options if text not in known]
        return options.get(self.choices.picked.get(knob, ""), default)
