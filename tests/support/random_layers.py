"""Random steps with weights: products, convolutions, pools, norms and attention.

Each takes a builder and a tensor. It gives a new tensor, or None if it does not suit that one.
"""

import math

from tests.support.model_builder import Tensor, combined, fixed, is_fixed

WIDTHS = [1, 2, 3, 4, 5, 8, 12, 16, 17, 24, 32, 40]


def _width(x, axis):
    """The axis's length if weights can be made for it, and otherwise 0."""
    has_axis = -x.rank <= axis < x.rank
    return x.shape[axis][0] if has_axis and is_fixed(x.shape[axis]) else 0


def _is_image(x):
    return 3 <= x.rank <= 5 and all(min(size) > 0 for size in x.shape[1:])


def dense(graph, x):
    if not (depth := _width(x, -1)):
        return None
    width = graph.random.choice(WIDTHS)
    shape = x.resized(x.rank - 1, fixed(width))
    if x.rank == 2 and graph.chance():
        weights, alpha = graph.weights(width, depth, terms=depth), graph.random.choice([1.0, 0.5])
        return Tensor(
            graph.add("Gemm", x, weights, graph.weights(width), transB=1, alpha=alpha), shape
        )
    product = graph.add("MatMul", x, graph.weights(depth, width, terms=depth))
    return Tensor(
        graph.add("Add", product, graph.weights(width)) if graph.chance() else product, shape
    )


def _groups(graph, channels):
    """The number of groups, and of output channels."""
    groups = graph.random.choice([1, 1, channels, math.gcd(channels, graph.random.choice([2, 4]))])
    return groups, groups * graph.random.choice(WIDTHS if groups == 1 else [1, 1, 2, 3])


def _windows(graph, x, *, may_dilate):
    """Attributes whose window fits in every case, and its span along each axis."""
    choose, is_usual = graph.random.choice, graph.chance(0.4)
    axes = []
    for size in x.shape[2:]:
        while True:
            kernel, stride, dilation = (
                choose([1, 2, 3, 3, 5]),
                choose([1, 1, 2, 3]),
                choose([1, 1, 2]),
            )
            before, after = graph.random.randrange(kernel), graph.random.randrange(kernel)
            if is_usual:
                kernel, stride, before, after = 3, axes[0][1] if axes else choose([1, 1, 2]), 1, 1
            dilation = dilation if may_dilate and not is_usual else 1
            if min(size) + before + after > (kernel - 1) * dilation:
                break
        axes.append((kernel, stride, dilation, before, after))
    kernels, strides, dilations, befores, afters = map(list, zip(*axes, strict=True))
    attributes = {"kernel_shape": kernels, "strides": strides, "pads": befores + afters}
    spans = [(kernel - 1) * step + 1 for kernel, step in zip(kernels, dilations, strict=True)]
    return attributes | ({"dilations": dilations} if may_dilate else {}), spans


def _slid_shape(x, attributes, spans):
    shape = []
    for axis, (size, span) in enumerate(zip(x.shape[2:], spans, strict=True)):
        stride, (before, after) = (
            attributes["strides"][axis],
            attributes["pads"][axis :: len(spans)],
        )
        lengths = []
        for length in size:
            room = length + before + after - span
            count = (room + (stride - 1) * attributes.get("ceil_mode", 0)) // stride + 1
            starts_in_padding = (count - 1) * stride >= length + before
            lengths.append(count - (starts_in_padding and attributes.get("ceil_mode", 0)))
        shape.append(tuple(lengths))
    return shape


def convolution(graph, x):
    if not _is_image(x) or not (channels := _width(x, 1)):
        return None
    groups, width = _groups(graph, channels)
    attributes, spans = _windows(graph, x, may_dilate=True)
    shape = _slid_shape(x, attributes, spans)
    if max(attributes["dilations"]) == 1 and graph.chance(0.15):
        del attributes["pads"]
        attributes["auto_pad"] = graph.random.choice(["SAME_UPPER", "SAME_LOWER"])
        pairs = zip(x.shape[2:], attributes["strides"], strict=True)
        shape = [tuple(-(-length // stride) for length in size) for size, stride in pairs]
    filter_shape = (channels // groups, *attributes["kernel_shape"])
    operands = [graph.weights(width, *filter_shape, terms=math.prod(filter_shape))]
    operands += [graph.weights(width)] if graph.chance() else []
    name = graph.add("Conv", x, *operands, group=groups, **attributes)
    return Tensor(name, (x.shape[0], fixed(width), *shape))


def transposed_convolution(graph, x):
    if not _is_image(x) or not (channels := _width(x, 1)):
        return None
    groups, width = _groups(graph, channels)
    attributes, spans = _windows(graph, x, may_dilate=True)
    extras = [graph.random.randrange(stride) for stride in attributes["strides"]]
    shape = []
    for axis, size in enumerate(x.shape[2:]):
        rest = spans[axis] + extras[axis] - sum(attributes["pads"][axis :: len(spans)])
        shape.append(tuple((length - 1) * attributes["strides"][axis] + rest for length in size))
    if min(map(min, shape)) < 1:
        return None
    kernel = attributes["kernel_shape"]
    terms = channels // groups * math.prod(kernel)
    operands = [graph.weights(channels, width // groups, *kernel, terms=terms)]
    operands += [graph.weights(width)] if graph.chance() else []
    name = graph.add(
        "ConvTranspose", x, *operands, group=groups, output_padding=extras, **attributes
    )
    return Tensor(name, (x.shape[0], fixed(width), *shape))


def pool(graph, x):
    if not _is_image(x):
        return None
    if graph.chance(0.2):
        name = graph.add(graph.random.choice(["GlobalAveragePool", "GlobalMaxPool"]), x)
        return Tensor(name, (*x.shape[:2], *[fixed(1)] * (x.rank - 2)))
    operator = graph.random.choice(["MaxPool", "AveragePool"])
    attributes, spans = _windows(graph, x, may_dilate=False)
    if operator == "AveragePool" and graph.chance():
        attributes["count_include_pad"] = 1
    elif graph.chance(0.3):  # With both, ONNX Runtime's answer depends on the opset.
        attributes["ceil_mode"] = 1
    shape = (*x.shape[:2], *_slid_shape(x, attributes, spans))
    return Tensor(graph.add(operator, x, **attributes), shape)


def channel_norm(graph, x):
    if x.rank < 2 or not (channels := _width(x, 1)):
        return None
    operands = [x, graph.weights(channels), graph.weights(channels)]
    if _is_image(x) and graph.chance(0.25):
        return Tensor(graph.add("InstanceNormalization", *operands, epsilon=0.05), x.shape)
    operands += [graph.weights(channels), graph.positive_weights(channels)]
    return Tensor(graph.add("BatchNormalization", *operands), x.shape)


def reduced(graph, operator, x, axes, keeps=1):
    if operator == "ReduceSum" or graph.opset >= 18:
        return graph.add(operator, x, graph.constant(axes), keepdims=keeps)
    return graph.add(operator, x, axes=axes, keepdims=keeps)


def layer_norm(graph, x):
    """Whole or spelled out, and with or without its mean."""
    if not (width := _width(x, -1)):
        return None
    gain, bias, last = graph.weights(width), graph.weights(width), [x.rank - 1]
    if graph.chance(0.3):
        return Tensor(graph.add("LayerNormalization", x, gain, bias, epsilon=0.05), x.shape)
    centred = graph.add("Sub", x, reduced(graph, "ReduceMean", x, last)) if graph.chance() else x
    squares = graph.add("Pow", centred, graph.constant(2, "f4"))
    variance = graph.add(
        "Add", reduced(graph, "ReduceMean", squares, last), graph.constant(0.05, "f4")
    )
    scaled = graph.add("Mul", graph.add("Div", centred, graph.add("Sqrt", variance)), gain)
    return Tensor(graph.add("Add", scaled, bias) if graph.chance() else scaled, x.shape)


def gelu(graph, x):
    error = graph.add("Erf", graph.add("Div", x, graph.constant(2**0.5, "f4")))
    doubled = graph.add("Mul", x, graph.add("Add", error, graph.constant(1, "f4")))
    return Tensor(graph.add("Mul", doubled, graph.constant(0.5, "f4")), x.shape)


def attention(graph, x):
    """As exporters spell it, perhaps with a mask and a cache."""
    if x.rank != 3 or not (depth := _width(x, 2)) or min(x.shape[1]) < 1:
        return None
    heads, width = graph.random.choice([1, 2, 3]), graph.random.choice([2, 4, 8, 16])
    leading = [graph.length_of(x, 0), graph.length_of(x, 1)]
    split = graph.add("Concat", *leading, graph.constant([heads, width]), axis=0)

    def projected():
        rows = graph.add("MatMul", x, graph.weights(depth, heads * width, terms=depth))
        return graph.add(
            "Transpose", graph.add("Reshape", rows, split, allowzero=1), perm=[0, 2, 1, 3]
        )

    queries, keys, values, total = projected(), projected(), projected(), x.shape[1]
    if graph.chance(0.4):
        past = (x.shape[0], fixed(heads), graph.open_size(0, 20), fixed(width))
        keys, values = (
            graph.add("Concat", graph.input(past), new, axis=2) for new in (keys, values)
        )
        total = combined(int.__add__, total, past[2])
    scores = graph.add("MatMul", queries, graph.add("Transpose", keys, perm=[0, 1, 3, 2]))
    scores = graph.add(graph.random.choice(["Mul", "Div"]), scores, graph.constant(0.8, "f4"))
    if graph.chance(0.35):
        scores = graph.add("Add", scores, graph.input((x.shape[0], fixed(1), fixed(1), total)))
    elif graph.chance():
        blocked = graph.add(
            "Expand", graph.constant(-1e9, "f4"), graph.add("Shape", scores, start=2)
        )
        scores = graph.add("Add", scores, graph.add("Trilu", blocked, graph.constant(1)))
    mixed = graph.add("MatMul", graph.add("Softmax", scores, axis=-1), values)
    merged = graph.add("Concat", *leading, graph.constant([heads * width]), axis=0)
    name = graph.add(
        "Reshape", graph.add("Transpose", mixed, perm=[0, 2, 1, 3]), merged, allowzero=1
    )
    return Tensor(name, x.resized(2, fixed(heads * width)))
