"""Chooses how to sort."""

from __future__ import annotations

from enum import StrEnum
from typing import NamedTuple

from lanewise.codegen.targets import Target
from lanewise.ir.dtypes import DType
from lanewise.kernel.trace import Group
from lanewise.ops.launch import described

RUN = 16  # Vectors that a network sorts in registers.
MOST_HELD = 4  # The largest k for which a scan keeps the best k in registers.
ITEMS = 8  # How many a GPU's thread sorts in registers.
SEGMENT = 16384  # How much of a row one GPU block selects from.
# With 32-bit words, a longer row would not leave room to break its ties.
LONGEST_IN_LANES = 1024
SHORTEST_SELECTED = 128  # The shortest row for the threshold kernel.
LONGEST_UNSELECTED = 256  # Up to here, a row does better in lanes than with a threshold.
LONGEST_UNCOUNTED = {8: LONGEST_IN_LANES, 16: 1 << 17}  # Longer rows of these widths are counted.


class OrderingAlgorithm(StrEnum):
    lanes = "one problem a lane, through a sorting network or one scan"
    quicksort = "vector quicksort, down to pieces that a network finishes"
    threshold = "the best of each group give a bound, and a second scan collects what meets it"
    counting = "count each value, and place each element by the counts before it"
    # For a GPU:
    tiles = "a block sorts some rows: a network in each thread, then merges in shared memory"
    merges = "blocks sort tiles, which are then merged in pairs"
    bounds = "the best of each thread give a bound, and a block sorts only what meets it"


class OrderingPlan(NamedTuple):
    algorithm: OrderingAlgorithm
    run: int = 0  # How many vectors the network sorts in registers.
    merges: bool = False  # Sorted runs, or the best of a GPU's segments, must then be merged.
    fits: bool = False  # A whole key and its index fit one word.
    threads: int = 0  # In a GPU's block.
    across: bool = False  # Its neighbouring threads take neighbouring problems.
    held: int = 0  # In place of a network, one scan keeps this many of the best.
    has_half_words: bool = False  # A plain sort of 16-bit elements keeps them so.

    def __str__(self) -> str:
        return described(self)


def fits_a_word(element: DType, length: int) -> bool:
    return element.bits <= 32 and length <= 2**29


def choose(
    problems: int, length: int, kept: int, element: DType, by_columns: bool, target: Target
) -> OrderingPlan:
    """`problems` is how many could share a vector."""
    if target.group:
        return _for_gpu(length, kept, element, by_columns, target.group)
    lanes = target.vector_bytes // max(element.bytes, 4)
    selects = length >= max(16 * kept, SHORTEST_SELECTED)
    fills_lanes = 2 * problems >= lanes or length <= RUN
    longest = LONGEST_UNSELECTED if selects and not by_columns else LONGEST_IN_LANES
    is_few = kept <= MOST_HELD and kept < length < 2**31
    if fills_lanes and is_few and (by_columns or length <= longest):
        return OrderingPlan(OrderingAlgorithm.lanes, held=1 << max(kept - 1, 0).bit_length())
    if kept == length > LONGEST_UNCOUNTED.get(element.bits, length) and not by_columns:
        return OrderingPlan(OrderingAlgorithm.counting)
    if fills_lanes and length <= longest:
        run = min(1 << max(length - 1, 1).bit_length(), RUN)
        return OrderingPlan(OrderingAlgorithm.lanes, run, merges=length > RUN)
    return OrderingPlan(
        OrderingAlgorithm.threshold if selects else OrderingAlgorithm.quicksort,
        fits=fits_a_word(element, length),
        # No other target can partition a vector of them in a few instructions.
        has_half_words=element.bits == 16 and target.has("avx512vbmi2"),
    )


def plan_limits(kept: int | None, target: Target) -> list[int]:
    """The lengths after which `choose` may answer differently, and then one that is beyond all."""
    if target.group:
        limits = {ITEMS << bits for bits in range(11)} | {SEGMENT}
    else:
        selected = max(16 * (kept or 0), SHORTEST_SELECTED)
        limits = {RUN, selected - 1, LONGEST_UNSELECTED, LONGEST_IN_LANES, kept or 0}
        limits.update(LONGEST_UNCOUNTED.values())
    return sorted(limit for limit in {*limits, 2**29, 2**31 - 1, 2**62} if limit >= (kept or 1))


def _for_gpu(
    length: int, kept: int, element: DType, by_columns: bool, group: Group
) -> OrderingPlan:
    fits = fits_a_word(element, length)
    # Each thread needs shared memory for its items and some slack.
    room = group.shared_bytes // ((ITEMS + 2) * (8 if fits else 16))
    threads = min(group.usual, 1 << (room.bit_length() - 1))
    if length <= threads * ITEMS:
        return OrderingPlan(OrderingAlgorithm.tiles, fits=fits, threads=threads, across=by_columns)
    if kept <= threads * ITEMS // 4:
        return OrderingPlan(
            OrderingAlgorithm.bounds, merges=length > SEGMENT, fits=fits, threads=threads
        )
    return OrderingPlan(OrderingAlgorithm.merges, fits=fits, threads=threads)
