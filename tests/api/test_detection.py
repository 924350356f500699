import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lanewise as lw
from tests.support.ordering import stable_order


def reference(boxes, scores, threshold, classes=None, score_threshold=None, max_output=None):
    corners = np.asarray(boxes, float).reshape(-1, 2, 2)
    low, high, kept = corners.min(1), corners.max(1), []
    with np.errstate(all="ignore"):
        areas = (high - low).prod(1)
        for box in stable_order(scores, descending=True):
            shared = (
                (np.minimum(high[box], high[kept]) - np.maximum(low[box], low[kept]))
                .clip(0)
                .prod(1)
            )
            close = shared / (areas[box] + areas[kept] - shared) > threshold
            close &= classes is None or classes[kept] == classes[box]
            if not close.any() and (score_threshold is None or scores[box] > score_threshold):
                kept.append(box)
    return kept[:max_output]


def test_half_precision_areas_do_not_overflow():
    boxes = np.float16([[0, 0, 400, 400], [0, 0, 400, 390]])
    assert lw.nms(boxes, np.float16([0.9, 0.8]), 0.5).tolist() == [0]


def test_the_threshold_itself_does_not_suppress():
    assert lw.nms([[0, 0, 2, 1], [0, 0, 1, 1]], [0.9, 0.8], 0.5).tolist() == [0, 1]
    assert lw.nms(np.float32([[0, 0, 10, 1], [0, 0, 3, 1]]), [0.9, 0.8], 0.3).tolist() == [0, 1]


@settings(max_examples=150)
@given(
    st.integers(0, 999),
    st.sampled_from([0, 1, 17, 300, 700]),
    st.sampled_from([0, 0.25, 1 / 3, 0.5, 1]),
    st.sampled_from([("f4", 1), ("f4", 1e-25), ("f4", 1e25), ("f8", 0.1), ("i4", 1)]),
    st.none() | st.integers(0, 40),
)
def test_against_the_reference(seed, count, threshold, kind, max_output):
    """Corners on a small grid give empty boxes, repeats, and overlaps right at the threshold."""
    random, (dtype, scale) = np.random.default_rng(seed), kind
    boxes = (random.integers(-6, 7, (4, count)) * scale).astype(dtype).T
    scores = random.choice(np.float32([np.nan, -1, 0.1, 0.5, 0.7, np.inf]), count)
    if dtype != "i4":
        boxes[::50, seed % 4] = random.choice([np.nan, np.inf])
    options = (
        {"classes": random.integers(2**60, 2**60 + 3, count), "score_threshold": 0.1}
        if seed % 2
        else {}
    )
    result = lw.nms(boxes, scores, threshold, max_output=max_output, **options)
    assert result.dtype == np.int64
    assert result.tolist() == reference(boxes, scores, threshold, max_output=max_output, **options)


def test_a_detector_s_own_columns(threads):
    threads(3)
    rows = np.random.default_rng(0).uniform(0, 600, (5000, 6)).astype(np.float32)
    rows[:, 2:4], rows[:, 5] = rows[:, :2] + rows[:, 2:4] / 5, rows[:, 5] // 200
    expected = reference(rows[:, :4], rows[:, 4], 0.45, rows[:, 5])
    assert lw.nms(rows[:, :4], rows[:, 4], 0.45, classes=rows[:, 5]).tolist() == expected


def test_no_boxes():
    assert lw.nms([], [], 0.5).tolist() == []


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"boxes": np.zeros((2, 5))}, "shape of boxes"),
        ({"scores": [1]}, "shape of scores"),
        ({"classes": [1]}, "shape of classes"),
        ({"iou_threshold": 45}, "iou_threshold"),
        ({"score_threshold": np.nan}, "score_threshold"),
        ({"max_output": -1}, "max_output"),
    ],
)
def test_bad_arguments(changes, words):
    with pytest.raises(ValueError, match=words):
        lw.nms(**{"boxes": np.zeros((2, 4)), "scores": [1, 2], "iou_threshold": 0.5, **changes})


@pytest.mark.parametrize("count", [1, 90, 700])
def test_on_a_gpu(gpu, count):
    rng = np.random.default_rng(count)
    boxes, scores = rng.integers(0, 40, (count, 4)).astype("f4"), rng.random(count, "f4").round(2)
    classes, options = rng.integers(0, 3, count), {"score_threshold": 0.2, "max_output": 60}
    there = [lw.to_device(array, gpu) for array in (boxes, scores, classes)]
    kept = lw.nms(*there[:2], 0.3, classes=there[2], **options)
    assert kept.device == gpu
    assert kept.numpy().tolist() == reference(boxes, scores, 0.3, classes, **options)


def batch_of_boxes():
    rng = np.random.default_rng(0)
    corners = rng.random((3, 40, 2), "f4") * 9
    return np.dstack([corners, corners + 3]), rng.random((3, 40), "f4"), rng.integers(0, 2, (3, 40))


def suppress_batch(boxes, scores, classes):
    return lw.nms(boxes, scores, 0.3, classes=classes, max_output=12)


def expected_for(*batch):
    return [reference(a, b, 0.3, c, max_output=12) for a, b, c in zip(*batch, strict=True)]


@pytest.mark.parametrize("function", [suppress_batch, lw.jit(suppress_batch)])
def test_a_batch_gives_a_list(function):
    batch = batch_of_boxes()
    assert [kept.tolist() for kept in function(*batch)] == expected_for(*batch)


def test_a_batch_on_a_gpu(gpu):
    batch = batch_of_boxes()
    results = suppress_batch(*(lw.to_device(x, gpu) for x in batch))
    assert [kept.numpy().tolist() for kept in results] == expected_for(*batch)


def test_images_may_have_their_own_numbers_of_boxes():
    ragged = [[x[0], x[1, :0], x[2, :7]] for x in batch_of_boxes()]
    assert [kept.tolist() for kept in suppress_batch(*ragged)] == expected_for(*ragged)
    nested = [x.tolist() for x in batch_of_boxes()]
    assert [kept.tolist() for kept in suppress_batch(*nested)] == expected_for(*batch_of_boxes())
    with pytest.raises(ValueError, match="scores has 2 images, but boxes has 3"):
        suppress_batch(ragged[0], ragged[1][:2], None)
