"""MediaPipe's operators, against their definitions in NumPy. LiteRT has no kernels for them."""

import numpy as np
import pytest

import lanewise as lw
from tests.support.litert.files import Subgraph, fed, file_of, node

RANDOM = np.random.default_rng(0)
MATRIX = np.float32([[[0.9, 0.3, 0, -1], [-0.2, 1.1, 0, 2], [0, 0, 1, 0], [0, 0, 0, 1]]])


def run(title, operands, **options):
    step = node(title, list(map(fed, operands)), **options)
    return lw.compile(file_of(step))(*Subgraph([step]).feed)


def rotation(angle):
    matrix = np.eye(4)
    matrix[:2, :2] = [[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]
    return matrix


def shift(x, y):
    matrix = np.eye(4)
    matrix[:2, 3] = x, y
    return matrix


def test_the_crop_is_a_turned_box_around_some_landmarks():
    landmarks, subset = RANDOM.uniform(0, 40, (1, 9, 3)).astype(np.float32), [1, 4, 5, 8]
    points = landmarks[0, :, :2]
    across, down = points[7] - points[2]
    angle = 0.25 - np.arctan2(down, across)
    turned = points[subset] @ rotation(angle)[:2, :2].T
    centre = rotation(-angle)[:2, :2] @ (turned.min(0) + turned.max(0)) / 2
    scales = np.ptp(turned, axis=0) * [1.5 / 16, 2 / 8]
    expected = shift(*centre) @ rotation(-angle) @ np.diag([*scales, 1, 1]) @ shift(-8, -4)
    options = {"left_rotation_idx": 2, "right_rotation_idx": 7, "target_rotation_radians": 0.25}
    options |= {"output_width": 16, "output_height": 8, "scale_x": 1.5, "scale_y": 2.0}
    result = run("Landmarks2TransformMatrix", [landmarks], subset_idxs=subset, **options)
    np.testing.assert_allclose(result, expected[None], atol=1e-4)


def test_a_crop_interpolates_and_is_zero_outside():
    """The image is linear in its coordinates, so interpolating it is exact."""

    def pixels(x, y):
        return np.stack([2 * x + y + 1, x - 3 * y], -1)

    image = pixels(*np.meshgrid(np.arange(7), np.arange(6)))[None].astype(np.float32)
    centres = np.stack([*np.meshgrid(np.arange(9) + 0.5, np.arange(5) + 0.5)], -1)
    x, y = np.moveaxis(centres @ MATRIX[0, :2, :2].T + MATRIX[0, :2, 3] - 0.5, -1, 0)
    is_inside = (x >= 0) & (x <= 6) & (y >= 0) & (y <= 5)
    result = run("TransformTensorBilinear", [image, MATRIX], output_height=5, output_width=9)
    assert 10 < is_inside.sum() < 40
    np.testing.assert_allclose(result[0], pixels(x, y) * is_inside[..., None], atol=1e-4)


@pytest.mark.parametrize("coordinates", [2, 3])
def test_landmarks_are_mapped_in_the_plane(coordinates):
    landmarks = RANDOM.uniform(0, 16, (1, 5, coordinates)).astype(np.float32)
    expected = landmarks.copy()
    expected[..., :2] = landmarks[..., :2] @ MATRIX[0, :2, :2].T + MATRIX[0, :2, 3]
    np.testing.assert_allclose(run("TransformLandmarks", [landmarks, MATRIX]), expected, atol=1e-5)
