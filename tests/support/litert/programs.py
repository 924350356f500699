"""Cases with subgraphs, variables or specially stored weights."""

import numpy as np

from tests.support.litert.files import Subgraph, Tensor, constant, fed, node, table_of
from tests.support.litert.table import (
    FLOAT,
    Maker,
    add,
)


def chain(*nodes):
    """A subgraph whose nodes are made, in turn, from the first result of the one before."""
    steps = [nodes[0]]
    for build in nodes[1:]:
        steps.append(build(steps[-1].outputs[0]))
    return Subgraph(steps)


def choice(is_true):
    def build(make):
        x = make(3, 4)
        step = node(
            "IF",
            [fed([is_true]), x, make.constant(4)],
            x.like(),
            "If",
            then_subgraph_index=1,
            else_subgraph_index=2,
        )
        branches = [node(title, [make(3, 4), make(4)]) for title in ("ADD", "MUL")]
        return step, *branches

    return build


def loop(make):
    """Each turn multiplies a row of one input by weights, and appends it to a growing result."""

    def state():
        rows = Tensor(shape=(1, 3), signature=(-1, 3))
        return [Tensor("int32"), rows, Tensor(shape=(5, 4)), Tensor(shape=(3, 4))]

    tested, (turn, rows, x, weights) = state(), state()
    condition = Subgraph([node("LESS", [tested[0], 4], Tensor("bool"))], tested)
    row = node("GATHER", [x, turn], None, "Gather")
    product = node("FULLY_CONNECTED", [*row.outputs, weights, None], None, "FullyConnected")
    grown = node("CONCATENATION", [rows, *product.outputs], None, "Concatenation")
    counted = node("ADD", [turn, 1])
    results = [*counted.outputs, *grown.outputs, x, weights]
    body = Subgraph([row, product, grown, counted], [turn, rows, x, weights], results)
    operands = [fed(1), make(1, 3), make(5, 4), make.weights(3, 4)]
    step = node("WHILE", operands, state(), "While", cond_subgraph_index=1, body_subgraph_index=2)
    return Subgraph([step], outputs=step.outputs[:2]), condition, body


def stacking_loop(make):
    """As converters spell a loop that writes each turn's row into a list of fixed length."""

    def state():
        return [Tensor("int32"), *(Tensor(shape=(4, 2, 3), signature=(-1, 2, 3)) for _ in range(2))]

    tested, (turn, rows, x), steps = state(), state(), []

    def apply(title, operands, table=None, **options):
        steps.append(node(title, operands, Tensor(operands[0].dtype), table, **options))
        return steps[-1].outputs[0]

    def first_of(position, rest):
        vector = apply("RESHAPE", [position, [1]])
        return apply("CONCATENATION", [vector, [rest, rest]], "Concatenation")

    row = apply("TANH", [apply("SLICE", [x, first_of(turn, 0), [1, -1, -1]])])
    counted = apply("ADD", [turn, 1])
    before = apply("SLICE", [rows, [0, 0, 0], first_of(turn, -1)])
    after = apply("SLICE", [rows, first_of(counted, 0), [-1, -1, -1]])
    written = apply("CONCATENATION", [before, row, after], "Concatenation")
    operands = [0, constant(np.zeros((4, 2, 3), np.float32)), make(4, 2, 3)]
    step = node("WHILE", operands, state(), "While", cond_subgraph_index=1, body_subgraph_index=2)
    dense = node(
        "FULLY_CONNECTED", [step.outputs[1], make.weights(5, 3), None], None, "FullyConnected"
    )
    return (
        Subgraph([step, dense]),
        Subgraph([node("LESS", [tested[0], 4], Tensor("bool"))], tested),
        Subgraph(steps, [turn, rows, x], [counted, written, x]),
    )


def handle(name="total"):
    return node("VAR_HANDLE", [], Tensor("resource"), "VarHandle", container="", shared_name=name)


def accumulator(make):
    """A resource variable that starts at some constant, and adds up the inputs of every run."""
    x, opened, reopened = make(3, name="x"), handle(), handle()
    read = node("READ_VARIABLE", opened.outputs, Tensor(shape=(3,)))
    total = node("ADD", [*read.outputs, x])
    steps = [
        node("CALL_ONCE", [], [], "CallOnce", init_subgraph_index=1),
        opened,
        read,
        total,
        node("ASSIGN_VARIABLE", [*opened.outputs, *total.outputs], []),
    ]
    first = node("ASSIGN_VARIABLE", [*reopened.outputs, make.constant(3)], [])
    return Subgraph(steps, outputs=total.outputs), Subgraph([reopened, first])


def accumulating_loop(make):
    """The body of a loop doubles a variable, whose handle it is given."""
    main, initialiser = accumulator(make)

    def state():
        return [Tensor("int32"), Tensor("resource")]

    tested, (turn, passed), opened = state(), state(), main.nodes[1].outputs[0]
    read = node("READ_VARIABLE", [passed], Tensor(shape=(3,)))
    doubled, counted = node("MUL", [*read.outputs, 2.0]), node("ADD", [turn, 1])
    steps = [read, doubled, node("ASSIGN_VARIABLE", [passed, *doubled.outputs], []), counted]
    repeated = node(
        "WHILE", [fed(0), opened], state(), "While", cond_subgraph_index=2, body_subgraph_index=3
    )
    return (
        Subgraph([*main.nodes, repeated, node("READ_VARIABLE", [opened], Tensor(shape=(3,)))]),
        initialiser,
        Subgraph([node("LESS", [tested[0], 3], Tensor("bool"))], tested),
        Subgraph(steps, [turn, passed], [*counted.outputs, passed]),
    )


def composite(make):
    options = {
        "name": "example.product",
        "decomposition_subgraph_index": 1,
        "composite_attributes": [0],
    }
    step = node(
        "STABLEHLO_COMPOSITE", [make(3, 4), make(3, 4)], None, "StableHLOComposite", **options
    )
    return step, node("MUL", [make(3, 4), make(3, 4)])


add("IF true", FLOAT, choice(True))
add("IF false", FLOAT, choice(False))
add("WHILE", FLOAT, loop)
add("WHILE stacking", FLOAT, stacking_loop)
add("variables", FLOAT, accumulator)
add("variables in WHILE", FLOAT, accumulating_loop)
add("STABLEHLO_COMPOSITE", FLOAT, composite)


def sparse(dense, block):
    """A matrix as compressed rows of blocks, which are one row high."""
    blocks = dense.reshape(len(dense), -1, block)
    is_kept = blocks.any(2)
    columns = table_of(
        "DimensionMetadata",
        format=1,
        array_segments_type=1,
        array_segments=table_of("Int32Vector", values=[0, *np.cumsum(is_kept.sum(1)).tolist()]),
        array_indices_type=3,
        array_indices=table_of("Uint8Vector", values=np.nonzero(is_kept)[1].tolist()),
    )
    levels = [table_of("DimensionMetadata", dense_size=len(dense)), columns]
    levels += [table_of("DimensionMetadata", dense_size=block)] * (block > 1)
    sparsity = table_of(
        "SparsityParameters",
        traversal_order=list(range(len(levels))),
        block_map=[1] * (block > 1),
        dim_metadata=levels,
    )
    return constant(blocks[is_kept], shape=dense.shape, fields={"sparsity": sparsity})


def densified(block):
    def build(make):
        weights = make.constant(6, 16 // block, block).data * (
            make.random.random((6, 16 // block, 1)) < 0.4
        )
        widen = [lambda x: node("DEQUANTIZE", [x], Tensor())] * (make.dtype == "float16")
        return chain(
            node("DENSIFY", [sparse(weights.reshape(6, 16), block)]),
            *widen,
            lambda x: node(
                "FULLY_CONNECTED", [Maker(FLOAT)(2, 16), x, None], None, "FullyConnected"
            ),
        )

    return build


add("DENSIFY", "float32 float16", densified(1))
add("DENSIFY blocks", FLOAT, densified(4))


def blockwise(title):
    def build(make):
        scales = constant(make.random.uniform(0.01, 0.1, (8, 2)), "float16")
        details = table_of("BlockwiseQuantization", scales=0, zero_points=-1, block_size=32)
        quantization = table_of("QuantizationParameters", details_type=2, details=details)
        weights = constant(
            make.random.integers(-8, 8, (8, 64)), "int4", fields={"quantization": quantization}
        )
        if title == "FULLY_CONNECTED":
            step = node(title, [make(3, 64), weights, None], None, "FullyConnected")
        else:
            step = node(title, [fed([7, 0, 2]), weights], Tensor())
        step.intermediates = [scales]  # It must be among the subgraph's tensors.
        subgraph = Subgraph([step])
        details.scales = subgraph.tensors.index(scales)
        return subgraph

    return build


add(
    "FULLY_CONNECTED blockwise",
    FLOAT,
    blockwise("FULLY_CONNECTED"),
    tolerance=0.01,
    resolver="BUILTIN",
)
add("EMBEDDING_LOOKUP blockwise", FLOAT, blockwise("EMBEDDING_LOOKUP"))


def flattening(make):
    """As converters spell `reshape(x, (x.shape[0], -1))` for an open batch."""
    x = make(1, 4, 3, signature=(-1, 4, 3))
    x.data = make(5, 4, 3).data
    return chain(
        node("SHAPE", [x], Tensor("int32"), "Shape", out_type=2),
        lambda shape: node(
            "STRIDED_SLICE", [shape, [0], [1], [1]], None, "StridedSlice", shrink_axis_mask=1
        ),
        lambda batch: node("PACK", [batch, -1], None, "Pack", values_count=2),
        lambda shape: node("RESHAPE", [x, shape]),
    )


add("arithmetic on shapes", "float32 int8", flattening)
