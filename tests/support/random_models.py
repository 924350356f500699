"""Random valid ONNX models with open sizes. A step is as in `random_layers`."""

from onnx import TensorProto

from tests.support import random_layers as layers
from tests.support.model_builder import Builder, Tensor, combined, fixed, is_fixed

_MOST_ELEMENTS = 200_000
_SMOOTH = ["Tanh", "Sigmoid", "Erf", "Softsign", "HardSigmoid", "LeakyRelu", "Elu", "HardSwish"]
_FLOAT, _BOOL, _INT64 = TensorProto.FLOAT, TensorProto.BOOL, TensorProto.INT64


def unary(graph, x):
    if graph.chance():
        return Tensor(graph.add(graph.random.choice(_SMOOTH), x), x.shape)
    if graph.chance(0.2):
        return x._replace(
            name=graph.add("Clip", x, graph.constant(0, "f4"), graph.constant(6, "f4"))
        )
    rounding = ["Floor", "Ceil", "Round", "Sign"] if x.is_exact else []
    return x._replace(
        name=graph.add(graph.random.choice(["Relu", "Relu", "Abs", "Neg", *rounding]), x)
    )


def _broadcasts_to(y, x):
    pairs = zip(y.shape[::-1], x.shape[::-1], strict=False)
    are_lengths_fit = (all(a in (1, b) for a, b in zip(*pair, strict=True)) for pair in pairs)
    return y.rank <= x.rank and all(are_lengths_fit)


def _partner(graph, x):
    """A tensor that broadcasts to this one: an earlier one, some weights or a new input."""
    if graph.chance():
        return graph.random.choice([x, *(y for y in graph.tensors if _broadcasts_to(y, x))])
    shape = [size if graph.chance(0.7) else fixed(1) for size in x.shape]
    shape = shape[graph.random.randint(0, x.rank // 2) :]
    if graph.chance():
        shape = [size if is_fixed(size) else fixed(1) for size in shape]
        return Tensor(graph.weights(*(size[0] for size in shape)), tuple(shape))
    if shape and graph.chance(0.3):  # This axis stretches in only some cases.
        axis = graph.random.randrange(len(shape))
        shape[axis] = tuple(graph.random.choice([1, length]) for length in shape[axis])
    return graph.input(shape)


def binary(graph, x):
    y, operator = (
        _partner(graph, x),
        graph.random.choice(["Add", "Add", "Sub", "Mul", "Max", "Min"]),
    )
    if x.is_exact and y.is_exact and graph.chance(0.4):
        chosen = graph.add(graph.random.choice(["Less", "Equal", "GreaterOrEqual"]), x, y)
        return Tensor(graph.add("Where", chosen, x, _partner(graph, x)), x.shape)
    return Tensor(graph.add(operator, *graph.random.sample([x, y], 2)), x.shape)


def reduction(graph, x):
    if not x.rank:
        return None
    axes = sorted(graph.random.sample(range(x.rank), graph.random.randint(1, min(x.rank, 2))))
    may_be_empty = any(0 in x.shape[axis] for axis in axes)
    kind = "Sum" if may_be_empty else graph.random.choice(["Sum", "Mean", "Max", "Min", "L2"])
    keeps = int(graph.chance())
    shape = [fixed(1) if axis in axes else size for axis, size in enumerate(x.shape)]
    shape = [size for axis, size in enumerate(shape) if keeps or axis not in axes]
    return Tensor(layers.reduced(graph, f"Reduce{kind}", x, axes, keeps), tuple(shape))


def _axis_step(step):
    return lambda graph, x: step(graph, x, graph.random.randrange(x.rank)) if x.rank else None


@_axis_step
def along_axis(graph, x, axis):
    if graph.chance(0.25):
        flags = {"exclusive": int(graph.chance()), "reverse": int(graph.chance())}
        return Tensor(graph.add("CumSum", x, graph.constant(axis), **flags), x.shape)
    return Tensor(graph.add(graph.random.choice(["Softmax", "LogSoftmax"]), x, axis=axis), x.shape)


def transpose(graph, x):
    if x.rank < 2:
        return None
    order = graph.random.sample(range(x.rank), x.rank)
    shape = tuple(x.shape[axis] for axis in order)
    return Tensor(graph.add("Transpose", x, perm=order), shape, x.is_exact)


@_axis_step
def reshape(graph, x, axis):
    """Merges two axes, or splits one."""
    lengths, shape = [graph.length_of(x, other) for other in range(x.rank)], list(x.shape)
    if all(length % 2 == 0 for length in shape[axis]) and x.rank < 5 and graph.chance():
        half = graph.add("Div", lengths[axis], graph.constant([2]))
        lengths[axis : axis + 1] = [graph.constant([2]), half]
        shape[axis : axis + 1] = [fixed(2), tuple(length // 2 for length in shape[axis])]
    elif axis + 1 < x.rank:
        lengths[axis : axis + 2] = [graph.add("Mul", *lengths[axis : axis + 2])]
        shape[axis : axis + 2] = [combined(int.__mul__, *shape[axis : axis + 2])]
    if 0 not in x.size and graph.chance():
        lengths[graph.random.randrange(len(lengths))] = graph.constant([-1])
    target = graph.add("Concat", *lengths, axis=0)
    name = graph.add("Reshape", x, target, allowzero=int(0 in x.size))
    return Tensor(name, tuple(shape), x.is_exact)


@_axis_step
def expand(graph, x, axis):
    """Repeats along a new axis, as often as another axis is long."""
    if x.rank > 4:
        return None
    place = graph.random.randint(0, x.rank)
    target = [graph.length_of(x, axis), graph.constant([1] * (x.rank - place))]
    widened = graph.add("Unsqueeze", x, graph.constant([place]))
    name = graph.add("Expand", widened, graph.add("Concat", *target, axis=0))
    return Tensor(name, (*x.shape[:place], x.shape[axis], *x.shape[place:]), x.is_exact)


@_axis_step
def concatenate(graph, x, axis):
    fitting = [
        y for y in graph.tensors if y.rank == x.rank and y.resized(axis, 0) == x.resized(axis, 0)
    ]
    parts = [x, *graph.random.choices([x, *fitting], k=graph.random.randint(0, 2))]
    if len(parts) == 1 or graph.chance(0.2):
        parts.append(graph.input(x.resized(axis, graph.open_size(0, 6))))
    graph.random.shuffle(parts)
    total = combined(lambda *lengths: sum(lengths), *(part.shape[axis] for part in parts))
    return Tensor(graph.add("Concat", *parts, axis=axis), x.resized(axis, total))


@_axis_step
def slice_axis(graph, x, axis):
    choose = graph.random.choice
    start, stop, step = (
        choose([0, 0, 1, 2, -2, -5]),
        choose([2**63 - 1, -1, 3, 7]),
        choose([1, 1, 2, 3]),
    )
    if graph.chance(0.2):
        start, stop, step = choose([-1, 2**31]), choose([-(2**63) + 1, 0]), -step
    stops, end = fixed(stop), graph.constant([stop])
    if step > 0 and graph.chance(0.3):
        stops = tuple(length // 2 for length in x.shape[axis])
        end = graph.add("Div", graph.length_of(x, axis), graph.constant([2]))
    size = combined(lambda length, last: len(range(length)[start:last:step]), x.shape[axis], stops)
    if max(size) == 0:
        return None
    operands = [graph.constant([start]), end, graph.constant([axis]), graph.constant([step])]
    return Tensor(graph.add("Slice", x, *operands), x.resized(axis, size), x.is_exact)


@_axis_step
def gather(graph, x, axis):
    if not (least := min(x.shape[axis])):
        return None
    indices = [graph.random.randrange(-least, least) for _ in range(graph.random.randint(1, 4))]
    if graph.chance(0.3):
        chosen = graph.scalar_input(indices) if graph.chance() else graph.constant(indices[0])
        shape = (*x.shape[:axis], *x.shape[axis + 1 :])
    else:
        chosen, shape = graph.constant(indices), x.resized(axis, fixed(len(indices)))
    return Tensor(graph.add("Gather", x, chosen, axis=axis), shape, x.is_exact)


@_axis_step
def pad(graph, x, axis):
    widths, mode = [0] * (2 * x.rank), graph.random.choice(["constant", "edge", "reflect"])
    widths[axis], widths[axis + x.rank] = graph.random.randint(0, 2), graph.random.randint(0, 2)
    if mode != "constant" and (0 in x.size or min(x.shape[axis]) < 3):
        return None
    size = tuple(length + sum(widths) for length in x.shape[axis])
    name = graph.add("Pad", x, graph.constant(widths), mode=mode)
    return Tensor(name, x.resized(axis, size), x.is_exact)


@_axis_step
def positions(graph, x, axis):
    """Adds each element's position along an axis."""
    length = graph.add("Squeeze", graph.length_of(x, axis))
    counted = graph.add("Range", graph.constant(0), length, graph.constant(1))
    eighths = graph.add("Div", graph.add("Cast", counted, to=_FLOAT), graph.constant(8, "f4"))
    if axis < x.rank - 1:
        eighths = graph.add("Unsqueeze", eighths, graph.constant(range(1, x.rank - axis)))
    return x._replace(name=graph.add("Add", x, eighths))


def selection(graph, x):
    """Adds a sum over the positive elements, whose count depends on the data."""
    if not x.is_exact or not x.rank or 0 in x.size:
        return None
    flat = graph.add("Reshape", x, graph.constant([-1]))
    is_positive = graph.add("Greater", flat, graph.constant(0, "f4"))
    if graph.chance():
        chosen = graph.add("Compress", flat, is_positive)
    else:
        chosen = graph.add("Gather", flat, graph.add("NonZero", is_positive))
    total = graph.add("ReduceSum", graph.add("Mul", chosen, graph.add("Sin", chosen)), keepdims=0)
    return Tensor(graph.add("Add", x, graph.add("Softsign", total)), x.shape)


def _same_shape(graph, x):
    for step in graph.random.choices([unary, binary, along_axis, layers.layer_norm], k=2):
        x = step(graph, x) or x
    return x


def branch(graph, x):
    """The condition is an input, or depends on a size."""
    if x.rank and graph.chance():
        length = graph.length_of(x, graph.random.randrange(x.rank))
        bound = graph.constant([graph.random.choice([1, 3, 6])])
        condition = graph.add(graph.random.choice(["Greater", "Equal"]), length, bound)
    else:
        condition = graph.scalar_input([True, False])
    then, otherwise = (graph.subgraph([], lambda: [(_same_shape(graph, x), _FLOAT)]) for _ in "12")
    return Tensor(graph.add("If", condition, then_branch=then, else_branch=otherwise), x.shape)


def loop(graph, x):
    """It carries one tensor, which may grow, and it may stack another."""
    grows, turns = x.rank > 0 and graph.chance(0.3), graph.random.randint(1, 3)
    count = graph.scalar_input([turns]) if graph.chance() else graph.constant(turns)

    def body(number, goes_on, carried):
        if grows:
            following = graph.add("Concat", graph.add("Tanh", carried), x, axis=0)
        else:
            following = _same_shape(graph, Tensor(graph.add("Tanh", carried), x.shape))
        row = graph.add("Add", x, graph.add("Cast", number, to=_FLOAT))
        return [(goes_on, _BOOL), (following, _FLOAT), (row, _FLOAT)]

    inner = graph.subgraph([(_INT64, []), (_BOOL, []), (_FLOAT, None)], body)
    last, stacked = graph.add("Loop", count, graph.constant(True, bool), x, body=inner, results=2)
    if x.rank < 5 and graph.chance(0.25):
        return Tensor(stacked, (fixed(turns), *x.shape))
    size = grows and tuple(length * (turns + 1) for length in x.shape[0])
    return Tensor(last, x.resized(0, size) if grows else x.shape)


_GENERAL = [
    *[unary, binary] * 3, reduction, along_axis, transpose, reshape, expand, concatenate,
    slice_axis, gather, pad, positions, selection, branch, loop, layers.dense,
]  # fmt: skip
_FOR_IMAGES = [
    *[layers.convolution] * 4, *[layers.channel_norm, layers.pool] * 2,
    layers.transposed_convolution,
]  # fmt: skip
_FOR_SEQUENCES = [*[layers.dense, layers.attention, layers.layer_norm] * 2, layers.gelu]


def random_model(seed):
    """A model, and its inputs in each case."""
    graph = Builder(seed)
    width, batch = fixed(graph.random.choice(layers.WIDTHS)), graph.open_size(0, 3)
    if graph.chance(0.4):
        count, least = graph.random.choice([1, 2, 2, 2, 3]), graph.random.choice([1, 4])
        sides = [graph.open_size(least, [40, 18, 6][count - 1]) for _ in range(count)]
        shape, steps = [batch, width, *sides], _GENERAL + 3 * _FOR_IMAGES
    elif graph.chance():
        shape, steps = [batch, graph.open_size(1, 40), width], _GENERAL + 3 * _FOR_SEQUENCES
    else:
        sizes = [width, batch, fixed(1), graph.open_size(0, 9), graph.open_size(1, 20)]
        shape, steps = graph.random.choices(sizes, k=graph.random.randint(0, 3)), _GENERAL
    if graph.chance(0.15):  # Fixed sizes take other kernels.
        shape = [fixed(size[graph.random.choice([0, 2])]) for size in shape]
    graph.tensors.append(graph.input(shape))
    count = graph.random.randint(2, 7)
    while len(graph.tensors) <= count:
        x = graph.tensors[-1] if graph.chance(0.8) else graph.random.choice(graph.tensors)
        before = len(graph.nodes)
        result = graph.random.choice(steps)(graph, x)
        if result is not None and max(result.size) <= _MOST_ELEMENTS:
            graph.tensors.append(result)
        else:
            del graph.nodes[before:]
    others = graph.random.sample(graph.tensors[:-1], graph.random.choice([0, 0, 1, 2]))
    return graph.model([graph.tensors[-1], *others]), graph.feeds
