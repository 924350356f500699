"""The choices that a tuning may make in place of the cost models."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple, TypeVar

Option = TypeVar("Option")


class Knob(NamedTuple):
    layer: str  # Layers with the same description turn together.
    name: str


class Choices:
    """An option is known by its text. This also notes what a compilation offered."""

    def __init__(self, picked: Mapping[Knob, str]) -> None:
        self.picked = picked
        self.offered: dict[Knob, list[str]] = {}  # With the default first.


class TuningSite(NamedTuple):
    """One operator at one size, as a tuning knows it."""

    description: str
    choices: Choices | None = None

    def choose(self, name: str, default: Option, others: Callable[[], Iterable[Option]]) -> Option:
        """The likelier options come first. They are listed only if there is a tuning."""
        if self.choices is None:
            return default
        knob = Knob(self.description, name)
        options = {str(option): option for option in (default, *others())}
        known = self.choices.offered.setdefault(knob, [])
        known += [text for text in options if text not in known]
        return options.get(self.choices.picked.get(knob, ""), default)
