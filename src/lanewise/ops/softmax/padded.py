"""Loads and stores for rows that have room after them, so that every access is a whole vector."""

from __future__ import annotations

import math

from lanewise import kernel as k
from lanewise.kernel.trace import scalar_parameter
from lanewise.kernel.views import Indices

RESULT_STEP = 16
SHARED_FROM = 512  # The width from which a GPU's work-group shares a row.


def source_step(width: int) -> int:
    return 4 if width >= SHARED_FROM else 8


def whole_vectors(
    load: k.Load, store: k.Store, step: int, by_columns: bool
) -> tuple[k.Load, k.Store]:
    """The kernel sees rows as long as the result's padded ones, masked past their true width."""
    width = scalar_parameter("width")
    pitch, last = width + RESULT_STEP - 1 & -RESULT_STEP, width - 1 & -step

    def whole_load(at: Indices, piece: k.Chunk) -> k.Expr:
        lanes, keys = min(step, piece.lanes), []
        for offset in range(0, piece.lanes, lanes):
            start = piece.start + offset
            if piece.active is not None:  # A vector that does not exist repeats the first.
                start = k.where(offset < piece.active, start, 0)
            column = start % pitch
            row = (at[0], k.where(piece.active is None or piece.active > 0, at[-1], 0))[: len(at)]
            vector = load(
                row, k.chunk(start - column + k.where(column < width, column, last), lanes)
            )
            exists = k.chunk(0, lanes, width - column)
            keys.append(exists.fill(vector, 0 if by_columns else -math.inf))
        return k.concatenate(keys)

    def whole_store(at: Indices, piece: k.Chunk, value: k.Expr) -> None:
        lanes = min(RESULT_STEP, piece.lanes)
        for number, vector in enumerate(k.split(value, lanes)):
            with k.when(piece.active is None or number * lanes < piece.active):
                store(at, k.chunk(piece.start + number * lanes, lanes), vector)

    return whole_load, whole_store
