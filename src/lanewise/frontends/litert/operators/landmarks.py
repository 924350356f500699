"""MediaPipe's operators for looking closely at part of a face, in their second versions.

One finds the affine map from a crop to the image, one makes the crop, and one takes the landmarks
that were found in the crop back to the image. A map is a 4 by 4 matrix, which acts on (x, y, z, 1).
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from lanewise.frontends.litert.registry import translates
from lanewise.frontends.models.operands import require_rank, require_shape
from lanewise.frontends.models.source import ModelError
from lanewise.graph.nodes import Value, require_at_least
from lanewise.graph.types import FLOAT32, INT64
from lanewise.ops.composites.indexing import rows_at
from lanewise.ops.composites.sampling import sample, taps_at
from lanewise.ops.composites.shapes import concatenate, element_at, slice_axis, stack, unsqueeze
from lanewise.ops.composites.statistics import reduce
from lanewise.ops.primitives.elementwise import cast, elementwise, where
from lanewise.ops.primitives.movement import reshape
from lanewise.ops.primitives.sources import constant, iota, literal, size_value


def _mapped(matrix: Value, x: Value, y: Value) -> tuple[Value, Value]:
    require_shape(matrix, (1, 4, 4), "matrix")
    flat = reshape(matrix, [16])

    def by_row(first: int) -> Value:
        along_x, along_y, shift = (element_at(flat, 0, first + column) for column in (0, 1, 3))
        return along_x * x + along_y * y + shift

    return by_row(0), by_row(4)


def _require_crop(height: int, width: int) -> None:
    if not all(0 < side < 2**31 for side in (height, width)):
        raise ModelError(f"its crop is {height} by {width}")


@translates("Landmarks2TransformMatrix")
def crop_matrix(
    landmarks: Value,
    *,
    subset_idxs: Sequence[int],
    left_rotation_idx: int,
    right_rotation_idx: int,
    output_height: int,
    output_width: int,
    target_rotation_radians: float = 0.0,
    scale_x: float = 1.0,
    scale_y: float = 1.0,
) -> Value:
    """The crop is the box around some landmarks, turned so that two of them lie at an angle."""
    _require_crop(output_height, output_width)
    require_at_least(len(subset_idxs), 1, "it has no landmarks to put a box around")
    points = reshape(landmarks, (landmarks.size // 3, 3))

    def coordinates(indices: int | Sequence[int]) -> tuple[Value, Value]:
        chosen = rows_at(points, constant(np.array(indices, np.int64)))
        return element_at(chosen, chosen.ndim - 1, 0), element_at(chosen, chosen.ndim - 1, 1)

    def middle_and_side(positions: Value) -> tuple[Value, Value]:
        low, high = (reshape(reduce(positions, kind, [0]), ()) for kind in ("min", "max"))
        return (low + high) * 0.5, high - low

    (left_x, left_y), (right_x, right_y) = map(coordinates, (left_rotation_idx, right_rotation_idx))
    angle = target_rotation_radians - elementwise("arctan2", right_y - left_y, right_x - left_x)
    cos, sin = elementwise("cos", angle), elementwise("sin", angle)
    x, y = coordinates(subset_idxs)
    middle_x, width = middle_and_side(cos * x - sin * y)
    middle_y, height = middle_and_side(sin * x + cos * y)
    # In the turned frame, the map only scales and shifts. Each row then turns it back.
    step_x, step_y = width * scale_x / output_width, height * scale_y / output_height
    corner_x = middle_x - width * (scale_x / 2)
    corner_y = middle_y - height * (scale_y / 2)
    zero = literal(0, landmarks.dtype)
    first = stack([cos * step_x, sin * step_y, zero, cos * corner_x + sin * corner_y], 0)
    second = stack([-sin * step_x, cos * step_y, zero, cos * corner_y - sin * corner_x], 0)
    rest = constant(np.eye(4, dtype=landmarks.dtype)[2:])
    return unsqueeze(concatenate([stack([first, second], 0), rest], 0), 0)


@translates("TransformTensorBilinear")
def crop(image: Value, matrix: Value, *, output_height: int, output_width: int) -> Value:
    """The map is between the pixels' centres. What falls outside the image is 0."""
    require_rank(image, 4, "image")
    require_shape(image, (1, *image.shape[1:]), "image")
    _require_crop(output_height, output_width)
    shape = (1, output_height, output_width)
    x, y = _mapped(matrix, *(cast(iota(shape, axis), FLOAT32) + 0.5 for axis in (2, 1)))
    axes, is_inside = [], literal(True, bool)
    for positions, length in ((y - 0.5, image.shape[1]), (x - 0.5, image.shape[2])):
        axes.append(taps_at(positions, length, padding="border"))
        is_inside &= (positions >= 0) & (positions <= cast(size_value(length - 1), FLOAT32))
    return where(unsqueeze(is_inside, 3), sample(image, literal(0, INT64), axes), 0)


@translates("TransformLandmarks")
def map_landmarks(landmarks: Value, matrix: Value) -> Value:
    """A third coordinate stays as it is."""
    require_rank(landmarks, 3, "landmarks")
    require_at_least(landmarks.shape[2], 2, "a landmark must have two coordinates")
    x, y = _mapped(matrix, *(slice_axis(landmarks, 2, axis, 1) for axis in range(2)))
    return concatenate([x, y, slice_axis(landmarks, 2, 2, landmarks.shape[2] - 2)], 2)
