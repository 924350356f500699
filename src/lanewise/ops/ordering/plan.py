"""Chooses how to sort."""

from __future__ import annotations

from enum import StrEnum
from typing import NamedTuple

from lanewise.codegen.targets import Target
from lanewise.ir.dtypes import DType

RUN = 16  # Vectors that a network sorts in registers.
# With 32-bit words, a longer row would not leave room to break its ties.
LONGEST_IN_LANES = 1024
# For a threshold: the shortest row, and the longest that does better in lanes if it can.
SHORTEST_SELECTED, LONGEST_UNSELECTED = 128, 256


class Algorithm(StrEnum):
    lanes = "one problem a lane, through a sorting network"
    quicksort = "vector quicksort, down to pieces that a network finishes"
    threshold = "the best of each group give a bound, and a second scan collects what meets it"


class Plan(NamedTuple):
    algorithm: Algorithm
    run: int = 0
    merges: bool = False
    fits: bool = False  # A whole key and its index fit one word.

    def __str__(self) -> str:
        chosen = [f"{name}={value}" for name, value in list(self._asdict().items())[1:] if value]
        return f"{self.algorithm.name}({', '.join(chosen)}): {self.algorithm}"


def fits_a_word(element: DType, length: int) -> bool:
    return element.bits <= 32 and length <= 2**29


def choose(
    problems: int, length: int, kept: int, element: DType, by_columns: bool, target: Target
) -> Plan:
    """`problems` is how many could share a vector."""
    lanes = target.vector_bytes // max(element.bytes, 4)
    selects = length >= max(16 * kept, SHORTEST_SELECTED)
    fills_lanes = 2 * problems >= lanes or length <= RUN
    longest = LONGEST_UNSELECTED if selects and not by_columns else LONGEST_IN_LANES
    if fills_lanes and length <= longest:
        run = min(1 << max(length - 1, 1).bit_length(), RUN)
        return Plan(Algorithm.lanes, run, merges=length > RUN)
    return Plan(
        Algorithm.threshold if selects else Algorithm.quicksort, fits=fits_a_word(element, length)
    )
