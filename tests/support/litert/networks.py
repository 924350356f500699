"""Small whole LiteRT models."""

from tests.support.litert.files import Subgraph, fed, file_of, node
from tests.support.litert.table import RELU6, Maker


def classifier(dtype, signature=None):
    make = Maker(dtype)
    image, filters = make(1, 8, 8, 3, name="image", signature=signature), make.weights(6, 3, 3, 3)
    features, pooled = make.result(0, 6, name="features"), make.result(0, 3, name="pooled")
    weights, logits = make.weights(4, 6, axis=None), make.result(-2, 2, name="logits")
    scores = make.fixed_result(int8=(1 / 256, -128), uint8=(1 / 256, 0)).like(name="scores")
    window = {"stride_h": 2, "stride_w": 2, "fused_activation_function": RELU6}
    return Subgraph(
        [
            node(
                "CONV_2D",
                [image, filters, make.bias(6, image, filters)],
                features,
                "Conv2D",
                **window,
            ),
            node("MEAN", [features, [1, 2]], pooled, "Reducer"),
            node(
                "FULLY_CONNECTED",
                [pooled, weights, make.bias(4, pooled, weights)],
                logits,
                "FullyConnected",
            ),
            node("SOFTMAX", [logits], scores, "Softmax", beta=1.0),
        ]
    )


def two_signatures():
    """`shift` adds 1 to `x`, and `scale` multiplies it by `factor`."""
    shift = node("ADD", [fed([[0.0] * 3], signature=(-1, 3)), 1.0])
    scale = node("MUL", [fed([[0.0] * 3], signature=(-1, 3)), fed([0.0] * 3)])
    signatures = [
        ("shift", 0, {"x": shift.inputs[0]}, {"shifted": shift.outputs[0]}),
        (
            "scale",
            1,
            {"x": scale.inputs[0], "factor": scale.inputs[1]},
            {"scaled": scale.outputs[0]},
        ),
    ]
    return file_of(shift, scale, signatures=signatures)
