"""Loads and stores for rows that have room after them, so that every access is a whole vector."""

from __future__ import annotations

import math

from lanewise import kernel as k
from lanewise.kernel.trace import scalar_parameter
from lanewise.kernel.views import Indices

RESULT_PADDING = 16  # The result's rows are padded to a multiple of this many elements.
SHARED_FROM = 512  # The width from which a GPU's work-group shares a row.


def source_padding(width: int) -> int:
    """The multiple that the source's rows of this width are padded to."""
    return 4 if width >= SHARED_FROM else 8


def whole_vectors(
    load: k.Load, store: k.Store, padding: int, by_columns: bool
) -> tuple[k.Load, k.Store]:
    """The kernel sees rows as long as the result's padded ones, masked past their true width."""
    width = scalar_parameter("width")
    pitch = (width + RESULT_PADDING - 1) & -RESULT_PADDING
    last_vector = (width - 1) & -padding

    def whole_load(indices: Indices, chunk: k.Chunk) -> k.Expr:
        lanes, keys = min(padding, chunk.lanes), []
        for offset in range(0, chunk.lanes, lanes):
            start = chunk.start + offset
            if chunk.active is not None:  # A vector that does not exist repeats the first.
                start = k.where(offset < chunk.active, start, 0)
            column = start % pitch
            inner = k.where(chunk.active is None or chunk.active > 0, indices[-1], 0)
            row = (indices[0], inner) if len(indices) > 1 else (indices[0],)
            # The source has less padding than the result, so reads stop at its last vector.
            clamped = start - column + k.where(column < width, column, last_vector)
            vector = load(row, k.chunk(clamped, lanes))
            exists = k.chunk(0, lanes, width - column)
            keys.append(exists.fill(vector, 0 if by_columns else -math.inf))
        return k.concatenate(keys)

    def whole_store(indices: Indices, chunk: k.Chunk, value: k.Expr) -> None:
        lanes = min(RESULT_PADDING, chunk.lanes)
        for number, vector in enumerate(k.split(value, lanes)):
            with k.when(chunk.active is None or number * lanes < chunk.active):
                store(indices, k.chunk(chunk.start + number * lanes, lanes), vector)

    return whole_load, whole_store
