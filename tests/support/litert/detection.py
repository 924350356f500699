"""Cases of non-maximum suppression."""

import numpy as np

from tests.support.litert.files import Tensor, fed, node
from tests.support.litert.table import (
    FLOAT,
    add,
    of_type,
)


def suppression(title, *sigma):
    def build(make):
        corners = make(40, 2, low=0, high=1).data
        boxes = fed(np.hstack([corners, corners + make(40, 2, low=0.2, high=0.6).data]))
        results = [Tensor("int32"), *[Tensor()] * len(sigma), Tensor("int32")]
        return node(title, [boxes, make(40, low=0, high=1), 30, 0.3, 0.2, *sigma], results)

    return build


add("NON_MAX_SUPPRESSION_V4", FLOAT, suppression("NON_MAX_SUPPRESSION_V4"))
add("NON_MAX_SUPPRESSION_V5", FLOAT, suppression("NON_MAX_SUPPRESSION_V5", 0.0))
add("NON_MAX_SUPPRESSION_V5 soft", FLOAT, suppression("NON_MAX_SUPPRESSION_V5", 0.1))


def detection(**changes):
    """By default, there are more boxes than it keeps, since LiteRT leaves unused rows unset."""
    options = {
        "max_detections": 10,
        "max_classes_per_detection": 1,
        "num_classes": 3,
        "nms_score_threshold": 0.3,
        "nms_iou_threshold": 0.4,
        "y_scale": 10.0,
        "x_scale": 9.0,
        "h_scale": 5.0,
        "w_scale": 6.0,
        **changes,
    }

    def build(make):
        operands = [
            make(1, 60, 4),
            make(1, 60, 4, low=0, high=1),
            make.constant(60, 4, low=0.1, high=1),
        ]
        return node(
            "TFLite_Detection_PostProcess", operands, of_type("float32", 4)(make), **options
        )

    return build


_REGULAR = {"use_regular_nms": True, "detections_per_class": 4}
add("TFLite_Detection_PostProcess", "float32 uint8", detection())
add(
    "TFLite_Detection_PostProcess classes",
    FLOAT,
    detection(max_classes_per_detection=2, num_classes=4),
)
add("TFLite_Detection_PostProcess regular", "float32 uint8", detection(**_REGULAR))
add("TFLite_Detection_PostProcess few", FLOAT, detection(**_REGULAR, max_detections=20))
