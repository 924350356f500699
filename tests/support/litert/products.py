"""Cases of products, convolutions, pools and resizing."""

import struct

from tests.support.litert.files import Tensor, fed, node
from tests.support.litert.table import (
    BYTES,
    FLOAT,
    QUANTIZED,
    RELU,
    RELU6,
    RELU_N1_TO_1,
    SAME,
    SIGNED,
    VALID,
    add,
    images,
    of_type,
    simple,
    within,
)


def product(title, shape, filters, table, axis=0, weights=None, has_bias=True, **options):
    def build(make):
        x, kernel = make(*shape), make.weights(*filters, axis=axis, dtype=weights)
        count = filters[-1 if title in ("DEPTHWISE_CONV_2D", "CONV_3D") else 0]
        bias = make.bias(count, x, kernel) if has_bias else None
        return node(title, [x, kernel, bias], make.result(-6, 7), table, **options)

    return build


def convolution(
    shape=(2, 7, 8, 6), filters=(5, 3, 3, 6), title="CONV_2D", stride=(1, 1), **options
):
    table, axis = ("Conv2D", 0) if title == "CONV_2D" else ("DepthwiseConv2D", 3)
    return product(
        title, shape, filters, table, axis, stride_h=stride[0], stride_w=stride[1], **options
    )


def depthwise(filters=(1, 3, 3, 6), **options):
    multiplier = filters[-1] // 6
    return convolution(
        filters=filters, title="DEPTHWISE_CONV_2D", depth_multiplier=multiplier, **options
    )


def dense(shape=(3, 32), filters=(10, 32), **options):
    return product("FULLY_CONNECTED", shape, filters, "FullyConnected", **{"axis": None, **options})


# LiteRT rounds the activations of a dynamic-range product to 8 bits, and lanewise does not.
DYNAMIC = {"tolerance": 0.01}
add("CONV_2D", QUANTIZED, convolution(padding=SAME, fused_activation_function=RELU6))
add("CONV_2D strided", BYTES, convolution(stride=(2, 3), padding=SAME))
add("CONV_2D dilated", "float32 int8", convolution(padding=VALID, dilation_h_factor=2))
add(
    "CONV_2D pointwise",
    "float32 int8",
    convolution(filters=(9, 1, 1, 6), fused_activation_function=RELU),
)
add("CONV_2D grouped", "float32 int8", convolution(filters=(4, 2, 3, 3)))
add("CONV_2D int4", "int8", convolution(weights="int4"))
add("CONV_2D dynamic", FLOAT, convolution(weights="int8"), **DYNAMIC)
add("DEPTHWISE_CONV_2D", QUANTIZED, depthwise(fused_activation_function=RELU))
add("DEPTHWISE_CONV_2D multiplied", BYTES, depthwise((1, 2, 3, 12), stride=(2, 2)))
add("DEPTHWISE_CONV_2D dilated", "float32 int8", depthwise(padding=VALID, dilation_w_factor=3))
add("DEPTHWISE_CONV_2D dynamic", FLOAT, depthwise(weights="int8"), **DYNAMIC)
add("FULLY_CONNECTED", QUANTIZED, dense(fused_activation_function=RELU))
add("FULLY_CONNECTED channels", "int8 int16", dense(axis=0))
add("FULLY_CONNECTED flattened", "float32 int8", dense((2, 4, 16), has_bias=False))
add("FULLY_CONNECTED kept", "float32 int8", dense((2, 3, 32), keep_num_dims=True))
add("FULLY_CONNECTED int4", "int8", dense(weights="int4"))
for _weights in ("int8", "int4"):
    add(f"FULLY_CONNECTED dynamic {_weights}", FLOAT, dense(weights=_weights, axis=0), **DYNAMIC)
add("FULLY_CONNECTED int2", "int8", dense(weights="int2", axis=0))
add(
    "CONV_3D",
    FLOAT,
    product(
        "CONV_3D",
        (1, 4, 5, 6, 3),
        (2, 3, 2, 3, 4),
        "Conv3D",
        stride_d=1,
        stride_h=2,
        stride_w=1,
        dilation_w_factor=2,
    ),
)
simple(
    "BATCH_MATMUL",
    SIGNED,
    lambda make: [make(2, 1, 4, 6), make(3, 6, 5)],
    within(-40, 40),
    "BatchMatMul",
)
simple(
    "BATCH_MATMUL",
    "float32 int8",
    lambda make: [make(2, 6, 4), make(5, 6)],
    within(-40, 40),
    "BatchMatMul",
    name="adjoint",
    adj_x=True,
    adj_y=True,
)
simple(
    "BATCH_MATMUL",
    "int8",
    lambda make: [make(2, 4, 6), make(2, 6, 5)],
    of_type("int32"),
    "BatchMatMul",
    name="sums",
)
add(
    "BATCH_MATMUL dynamic",
    FLOAT,
    lambda make: node(
        "BATCH_MATMUL",
        [make(2, 4, 16), make.weights(16, 5, axis=None, dtype="int8")],
        None,
        "BatchMatMul",
    ),
    **DYNAMIC,
)


def transposed(lengths, taps, **options):
    def build(make):
        x, kernel = make(2, 4, 5, 3), make.weights(6, *taps, 3)
        operands = [[2, *lengths, 6], kernel, x, make.bias(6, x, kernel)]
        return node("TRANSPOSE_CONV", operands, make.result(-4, 5), "TransposeConv", **options)

    return build


add("TRANSPOSE_CONV", QUANTIZED, transposed((8, 10), (3, 3), stride_h=2, stride_w=2))
add(
    "TRANSPOSE_CONV odd",
    "float32 int8",
    transposed((7, 5), (4, 2), stride_h=2, stride_w=1, fused_activation_function=RELU),
)
add(
    "TRANSPOSE_CONV valid",
    "float32 int8",
    transposed((9, 14), (2, 2), stride_h=2, stride_w=3, padding=VALID),
)
simple(
    "CONV_3D_TRANSPOSE",
    FLOAT,
    lambda make: [[1, 4, 3, 8, 2], make.weights(2, 2, 3, 2, 3), make(1, 2, 3, 4, 3), make.bias(2)],
    of_type("float32"),
    "Conv3D",
    stride_d=2,
    stride_h=1,
    stride_w=2,
)


def transposed_with_bias(make):
    operands = [make(1, 5, 4, 3), make.weights(2, 2, 2, 3), make.bias(2)]
    result = Tensor(shape=(1, 10, 8, 2))
    return node("Convolution2DTransposeBias", operands, result, custom=struct.pack("<3i", 1, 2, 2))


add("Convolution2DTransposeBias", FLOAT, transposed_with_bias, resolver="BUILTIN")  # By XNNPACK.


_WINDOW = {"filter_height": 3, "filter_width": 2, "stride_h": 2, "stride_w": 1}
for _title, _dtypes in {
    "MAX_POOL_2D": QUANTIZED,
    "AVERAGE_POOL_2D": QUANTIZED,
    "L2_POOL_2D": FLOAT,
}.items():
    simple(_title, _dtypes, images, None, "Pool2D", padding=SAME, **_WINDOW)
    simple(
        _title,
        _dtypes[:12],
        images,
        None,
        "Pool2D",
        name="valid",
        padding=VALID,
        fused_activation_function=RELU_N1_TO_1,
        **_WINDOW,
    )
simple(
    "AVERAGE_POOL_2D",
    FLOAT,
    images,
    None,
    "Pool2D",
    name="wide",
    **_WINDOW | {"filter_height": 11, "filter_width": 1000},
)
# LiteRT's reference kernel for this leaves out a window's last channel, but not its default one.
_LOCAL = {"radius": 2, "bias": 1.5, "alpha": 0.3, "beta": 0.75}
add(
    "LOCAL_RESPONSE_NORMALIZATION",
    FLOAT,
    lambda make: node(
        "LOCAL_RESPONSE_NORMALIZATION", images(make), None, "LocalResponseNormalization", **_LOCAL
    ),
    resolver="BUILTIN",
)
for _title, _table in {
    "RESIZE_BILINEAR": "ResizeBilinear",
    "RESIZE_NEAREST_NEIGHBOR": "ResizeNearestNeighbor",
}.items():
    for _mode in ({}, {"align_corners": True}, {"half_pixel_centers": True}):
        _dtypes = QUANTIZED if "half_pixel_centers" in _mode else "float32 int8"
        simple(
            _title,
            _dtypes,
            lambda make: [*images(make), [23, 6]],
            None,
            _table,
            name="".join(_mode),
            **_mode,
        )
    simple(
        _title,
        FLOAT,
        lambda make: [*images(make), [14, 24]],
        None,
        _table,
        name="whole",
        half_pixel_centers=True,
    )
    simple(
        _title,
        FLOAT,
        lambda make: [*images(make), fed([1, 9])],
        None,
        _table,
        name="fed",
        align_corners=True,
    )
