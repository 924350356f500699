"""`lw.nms` inside a jitted function, and what follows it with no break."""

import numpy as np
import pytest

import lanewise as lw
from tests.support.exported import run_from_c


def detections(seed, count=40):
    rng = np.random.default_rng(seed)
    corners = rng.random((count, 2), "f4") * 8
    return np.hstack([corners, corners + 3]), rng.random(count, "f4")


def after_nms(use, **options):
    def function(boxes, scores):
        return use(boxes, scores, lw.nms(boxes, scores, 0.3, **options))

    return function


def assert_identical(results, expected):
    for result, wanted in zip(results, expected, strict=True):
        assert type(result) is type(wanted)
        np.testing.assert_array_equal(result, wanted, strict=True)


def best_three(boxes, scores, kept):
    areas = (boxes[kept, 2] - boxes[kept, 0]) * scores[kept]
    values, places = lw.topk(-areas, 3)
    return values, boxes[kept[places]]


def changes_through_a_view(boxes, scores, kept):
    chosen = boxes[kept]
    left = chosen[:, 0]
    left += 1
    return chosen, left


TRACED = {
    "gathers": lambda boxes, scores, kept: (kept, boxes[kept], boxes[kept][..., 1], kept[:4]),
    "arithmetic": lambda boxes, scores, kept: (
        np.where(scores[kept] > 0.7, kept, -1).astype("i4"),
        np.clip(boxes[kept] * boxes[0], 1, 9),
        np.sqrt(scores[kept]),
    ),
    "sorts": lambda boxes, scores, kept: (kept[lw.argsort(boxes[kept, 0])], lw.sort(boxes[kept])),
}


@pytest.mark.parametrize("name", TRACED)
def test_it_is_one_native_call_however_many_boxes_are_kept(name):
    function = after_nms(TRACED[name], score_threshold=0.2, max_output=25)
    jitted, lengths = lw.jit(function, fullgraph=True), set()
    boxes, scores = detections(0)
    for arguments in [(boxes, scores), detections(1), (boxes, scores * 0), (boxes * 0, scores)]:
        assert_identical(results := jitted(*arguments), function(*arguments))
        lengths.add(len(results[0]))
    assert {0, 25} < lengths
    report = jitted.report(boxes, scores)
    assert (len(report.programs), report.objection) == (1, "")


def test_classes_and_new_numbers_of_boxes():
    def function(boxes, scores, classes):
        return (boxes[lw.nms(boxes, scores, 0.3, classes=classes, max_output=12)],)

    jitted = lw.jit(function)
    for count in (7, 9, 11, 30, 50, 1, 0):
        arguments = *detections(count, count), np.arange(count) % 3
        assert_identical(jitted(*arguments), function(*arguments))


@pytest.mark.parametrize(
    "use",
    [
        lambda boxes, scores, kept: (np.arange(len(kept)), kept[-1]),
        lambda boxes, scores, kept: (scores[kept].max(), np.concatenate([kept, kept[1:]])),
        lambda boxes, scores, kept: (kept[:2] + kept[:1], lw.softmax(scores[kept]).argmax()),
        changes_through_a_view,
    ],
)
def test_anything_else_is_a_break(use):
    function, arguments = after_nms(use), detections(2)
    assert_identical(lw.jit(function)(*arguments), function(*arguments))
    with pytest.raises(ValueError, match=r"(?s)how many boxes lw.nms keeps.*line \d+"):
        lw.jit(function).build(*arguments)


@pytest.mark.parametrize(
    "use, error",
    [
        (best_three, ValueError),
        (lambda boxes, scores, kept: (kept[2],), IndexError),
        (lambda boxes, scores, kept: (kept[np.array([0, -3])],), IndexError),
    ],
)
def test_too_few_boxes_raise_as_they_would_undecorated(use, error):
    function, (boxes, scores) = after_nms(use), detections(3)
    jitted = lw.jit(function, fullgraph=True)
    assert_identical(jitted(boxes, scores), function(boxes, scores))
    for variant in (function, jitted):
        with pytest.raises(error):
            variant(np.broadcast_to(boxes[0], boxes.shape).copy(), scores)


def test_an_export_gives_a_padded_result_and_its_shape():
    function = after_nms(lambda boxes, scores, kept: boxes[kept], max_output=30)
    module = lw.jit(function).build(*detections(4))
    arrays = [*detections(5), np.zeros((30, 4), "f4"), np.zeros(2, "i8")]
    run_from_c(module, [arrays])
    expected, (padded, shape) = function(*detections(5)), arrays[2:]
    assert tuple(shape) == expected.shape != padded.shape
    np.testing.assert_array_equal(padded[: shape[0]], expected)
