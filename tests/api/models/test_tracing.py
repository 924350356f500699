"""A model that is called inside a jitted function."""

import numpy as np
import pytest

import lanewise as lw
from tests.support.devices import IS_THOROUGH
from tests.support.exported import run_from_c
from tests.support.fusion import both_ways
from tests.support.model_text import model_of, refused

AFFINE = "(float[n, 2] x) => (float[n, 2] y) { y = Mul(x, w) }"
POSITIVES = """(float[n] x) => (float[m] picked, float total) {
    zero = Constant <value_float = 0.0> ()
    mask = Greater(x, zero)
    picked = Compress(x, mask)
    total = ReduceSum <keepdims = 0> (picked)
}"""


def scaling(*factors):
    return lw.compile(model_of(AFFINE, w=np.float32(factors)))


@both_ways
def test_a_model_fuses_with_what_is_around_it(variant):
    model = scaling(2, 3)
    jitted = lw.jit(variant(lambda x: model.run({"x": model(x + 1)})["y"] - 1), fullgraph=True)
    for rows, dtype in [(3, "f4"), (5, "f4"), (7, "f8"), (1, "u1")]:
        x = np.arange(2 * rows, dtype=dtype).reshape(rows, 2)
        np.testing.assert_array_equal(jitted(x), np.float32((x + 1) * [4, 9] - 1), strict=True)
    (program,) = jitted.report(np.ones((3, 2), "f4")).programs
    assert len(program.executable.calls) == 1
    with refused(ValueError, "the input 'x' has the shape"):
        jitted(np.ones((3, 3), "f4"))


def test_another_model_is_noticed():
    jitted, x = lw.jit(lambda model, x: model(x) + 1), np.ones((1, 2), "f4")
    assert [jitted(scaling(n, n), x)[0, 0] for n in (2, 5, 2)] == [3, 6, 3]
    assert not jitted.report(scaling(2, 2), x).objection


def test_an_integer_that_would_change_is_still_refused():
    model = scaling(1, 1)
    jitted = lw.jit(lambda x: model(x + 1))
    assert jitted(np.int64([[1, 2]])).tolist() == [[2, 3]]
    with refused(ValueError, "cannot hold all of its integers"):
        jitted(np.int64([[1, 2**24]]))


def test_sizes_that_depend_on_data():
    x, inner = np.float32([1, -2, 3, -4, -8]), lw.compile(model_of(POSITIVES), outputs=["total"])
    twice = lw.jit(lambda x: inner(x) * 100 + inner(-x), fullgraph=True)
    assert (twice(x), twice(-x)) == (414, 1404)
    model = lw.compile(model_of(POSITIVES))
    jitted = lw.jit(lambda x: model(x)[0] * 2)
    assert (jitted(x).tolist(), jitted(-x).tolist()) == ([2, 6], [4, 8, 16])
    with refused(ValueError, "Compress.* sets the shape of 'picked' from data"):
        jitted.build(x)


def test_a_random_model_draws_anew():
    model = lw.compile(model_of("(float[n] x) => (float[n] y) { y = RandomUniformLike(x) }"))
    jitted, x = lw.jit(lambda x: model(x * 2)), np.ones(8, "f4")
    assert len({jitted(x).tobytes() for _ in range(3)}) == 3


@pytest.mark.parametrize("target", ["c", *["cpu"] * IS_THOROUGH])
def test_resizing_a_model_nms_and_topk_are_one_function(target):
    rng = np.random.default_rng(0)
    text = """(float[1, 1, 4, 4] image) => (float[16, 4] boxes, float[16] scores) {
        column = Reshape(image, tall)
        boxes = Add(anchors, column)
        logits = Reshape(image, flat)
        scores = Sigmoid(logits)
    }"""
    corners = rng.random((16, 2), "f4") * 8
    anchors, shapes = np.hstack([corners, corners + 3]), {"tall": [16, 1], "flat": [16]}
    constants = {name: np.int64(shape) for name, shape in shapes.items()}
    model = lw.compile(model_of(text, anchors=anchors, **constants))

    def detect(image):
        boxes, scores = model(lw.nn.interpolate(image, (4, 4), mode="bilinear"))
        kept = lw.nms(boxes, scores, 0.2)
        best, places = lw.topk(scores[kept], 3)
        return boxes[kept[places]], best

    jitted, image = lw.jit(detect, fullgraph=True), rng.standard_normal((1, 1, 9, 7), "f4")
    expected, module = detect(image), jitted.build(image, target=target)
    results = [np.zeros_like(array) for array in expected]
    run_from_c(module, [[image, *results]])
    assert len(jitted.report(image).programs) == 1
    assert "malloc" not in module.get_source() or target == "cpu"
    for result, wanted in zip([*results, *jitted(image)], expected * 2, strict=True):
        np.testing.assert_allclose(result, wanted, 1e-5)
