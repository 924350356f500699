"""Transposes in registers.

Zipping the two halves of a sequence of N elements moves element i to 2i mod (N - 1). Doing so
log2(lanes) times moves it to lanes * i, which is the transpose of `lanes` rows of any length.
"""

from __future__ import annotations

from collections.abc import Sequence

from lanewise.ir.expressions import Expr
from lanewise.ir.vectors import concatenate, shuffle, split


def to_columns(vectors: Sequence[Expr], block: int | None = None) -> list[Expr]:
    """Read n vectors as rows of n elements, end to end, and give the columns: one row a lane.

    With `block`, each run of that many lanes is transposed on its own.
    """
    return _transpose(vectors, block or vectors[0].lanes, forward=True)


def to_rows(columns: Sequence[Expr], block: int | None = None) -> list[Expr]:
    """The inverse of `to_columns`."""
    return _transpose(columns, block or columns[0].lanes, forward=False)


def transpose(vectors: Sequence[Expr]) -> list[Expr]:
    """Transposes a square of vectors.

    Vectors of 32 bytes go by halves, since AVX2 shuffles cheaply only within those.
    """
    block = len(vectors) // 2 if len(vectors) * vectors[0].dtype.bytes == 32 else len(vectors)
    runs = [split(vector, block) for vector in vectors]
    groups = [
        [concatenate([pieces[run] for pieces in runs[row::block]]) for row in range(block)]
        for run in range(len(vectors) // block)
    ]
    return [column for group in groups for column in to_columns(group, block)]


def _transpose(vectors: Sequence[Expr], block: int, forward: bool) -> list[Expr]:
    count, rounds = len(vectors), block.bit_length() - 1
    if count < block and count & (count - 1) == 0:
        # Then multiplying by the block is dividing by the count, which takes fewer rounds.
        forward, rounds = not forward, count.bit_length() - 1
    size = count * block
    if forward:
        sources = [place // 2 + place % 2 * size // 2 for place in range(size)]
    else:
        sources = [*range(0, size, 2), *range(1, size, 2)]
    result = list(vectors)
    for _ in range(rounds):
        result = [
            _gather(result, sources[start : start + block]) for start in range(0, size, block)
        ]
    return result


def _gather(vectors: list[Expr], sources: list[int]) -> Expr:
    """One output of a round: the same picks, from two vectors, in every block."""
    block, lanes = len(sources), vectors[0].lanes
    used = sorted({source // block for source in sources})
    picks = [used.index(source // block) * lanes + source % block for source in sources]
    repeated = [start + pick for start in range(0, lanes, block) for pick in picks]
    return shuffle([vectors[index] for index in used], repeated)
