"""What follows a YOLOv8-style detector's head, beside NumPy and ONNX Runtime's NMS.

Each side of a box is a distribution over 16 distances from its anchor. The head's output is made
up here, so no model is needed: `pip install onnx onnxruntime`.
"""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # ONNX Runtime reads this as it is imported.

import numpy as np
import onnxruntime
from onnx import parser
from timing import compare

import lanewise as lw

CLASSES, LEAST_SCORE, IOU = 80, 0.25, 0.45
BINS = np.arange(16, dtype=np.float32)[:, np.newaxis]
SIGNS = np.float32([[-1], [-1], [1], [1]])

grids = [(np.indices((640 // step,) * 2).reshape(2, -1) + 0.5) * step for step in (8, 16, 32)]
anchors = np.tile(np.hstack(grids), (2, 1)).astype(np.float32)
strides = np.float32([8, 16, 32]).repeat([grid.shape[1] for grid in grids])
random = np.random.default_rng(0)
sides = 2 * random.standard_normal((4, 16, strides.size), np.float32)
logits = random.normal(-7, 1.6, (CLASSES, strides.size)).astype(np.float32)
logits[:3] += 3  # A few kinds of object fill the scene.


@lw.jit
def best_scores(logits):
    return 1 / (1 + np.exp(-logits.max(axis=0)))


def detect():
    chosen = np.flatnonzero((scores := best_scores(logits)) > LEAST_SCORE)
    scores, (_, (classes,)) = scores[chosen], lw.topk(logits[:, chosen], 1, axis=0)
    distances = (lw.softmax(sides[..., chosen], axis=1) * BINS).sum(1)
    boxes = (anchors[:, chosen] + SIGNS * distances * strides[chosen]).T
    kept = lw.nms(boxes, scores, IOU, classes=classes)
    return boxes[kept], scores[kept], classes[kept]


model = parser.parse_model(f"""
    <ir_version: 8, opset_import: ["" : 13]>
    nms (float[1, N, 4] boxes, float[1, 1, N] scores) => (int64[K, 3] kept)
    <int64[1] most = {{{strides.size}}}, float[1] iou = {{{IOU}}}>
    {{ kept = NonMaxSuppression(boxes, scores, most, iou) }}
""")
session = onnxruntime.InferenceSession(model.SerializeToString())


def detect_by_others():
    chosen = np.flatnonzero((scores := 1 / (1 + np.exp(-logits.max(0)))) > LEAST_SCORE)
    own, scores, classes = sides[..., chosen], scores[chosen], logits[:, chosen].argmax(0)
    weights = np.exp(own - own.max(1, keepdims=True))
    distances = (weights * BINS).sum(1) / weights.sum(1)
    boxes = (anchors[:, chosen] + SIGNS * distances * strides[chosen]).T
    apart = boxes + 4096 * classes[:, np.newaxis].astype(np.float32)  # Classes then never meet.
    kept = session.run(None, {"boxes": apart[None], "scores": scores[None, None]})[0][:, 2]
    return boxes[kept], scores[kept], classes[kept]


for ours, theirs in zip(detect(), detect_by_others(), strict=True):
    np.testing.assert_allclose(ours, theirs, atol=1e-3)
print(f"{len(ours)} objects, from {strides.size} anchors")
compare("detection", detect, "NumPy and ONNX Runtime", detect_by_others)
