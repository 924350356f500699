"""Cases of the recurrent layers."""

from tests.support.litert.files import Subgraph, Tensor, constant, node
from tests.support.litert.table import (
    FLOAT,
    RELU,
    TANH,
    add,
)

BATCH, STEPS, FEATURES, CELLS = 2, 4, 5, 6


def variable(*shape, **options):
    return Tensor(shape=shape, is_variable=True, **options)


def lstm_weights(make, features="", dtype="float32", depth=FEATURES):
    """The 17 operands of one direction, and the width of its output."""
    width, first = 3 if "projection" in features else CELLS, int("coupled" in features)

    def weights(*shape):
        return make.weights(*shape, axis=None, dtype=dtype)

    def for_gates(count, build):
        return [None] * first + [build() for _ in range(first, count)]

    recurrent = (CELLS,) if "diagonal" in features else (CELLS, width)
    operands = for_gates(4, lambda: weights(CELLS, depth)) + for_gates(
        4, lambda: weights(*recurrent)
    )
    operands += for_gates(3, lambda: weights(CELLS)) if "peepholes" in features else [None] * 3
    operands += for_gates(4, lambda: make.bias(CELLS))
    operands += [weights(width, CELLS), make.bias(width)] if width != CELLS else [None] * 2
    return operands, width


def lstm(features="", dtype="float32", title="UNIDIRECTIONAL_SEQUENCE_LSTM", **options):
    def build(make):
        shape = (STEPS, BATCH) if options.get("time_major") else (BATCH, STEPS)
        x = make(*((BATCH,) if title == "LSTM" else shape), FEATURES)
        operands, width = lstm_weights(make, features, dtype)
        operands += [
            variable(BATCH, width, name="output state"),
            variable(BATCH, CELLS, name="memory"),
        ]
        if "norm" in features:
            operands += [None if weights is None else make.bias(CELLS) for weights in operands[:4]]
        table = "LSTM" if title == "LSTM" else "UnidirectionalSequenceLSTM"
        return node(title, [x, *operands], None, table, fused_activation_function=TANH, **options)

    return build


def integer_lstm(make):
    x, result = make(BATCH, STEPS, FEATURES), make.result(-0.7, 1)
    operands, _ = lstm_weights(make, dtype="int8")
    operands[11:15] = [make.bias(CELLS, x, weights) for weights in operands[:4]]
    operands += [
        result.like(shape=(BATCH, CELLS), is_variable=True),
        variable(BATCH, CELLS, dtype="int16", scale=2**-11),
    ]
    step = node(
        "UNIDIRECTIONAL_SEQUENCE_LSTM",
        [x, *operands, *[None] * 4],
        result,
        "UnidirectionalSequenceLSTM",
        fused_activation_function=TANH,
    )
    step.intermediates = [
        *(Tensor("int16", scale=2**-12, shape=(0,)) for _ in range(4)),
        result.like(shape=(0,)),
    ]
    return step


def normalized_integer_lstm(make):
    """With a projection and peepholes. Its gates' scale is so fine that some sums saturate."""
    x, result = make(BATCH, STEPS, FEATURES), make.result(-1.2, 1.5)
    hidden = make.result(-0.5, 0.9, shape=(0,))
    operands, width = lstm_weights(make, "projection", "int8")
    operands[8:11] = [make.weights(CELLS, axis=None, dtype="int16") for _ in range(3)]
    gains = [make.weights(CELLS, axis=None, dtype="int16", largest=1) for _ in range(4)]
    operands[11:15] = [make.bias(CELLS, Tensor("int8", scale=2**-10), gain) for gain in gains]
    operands[16] = make.bias(width, hidden, operands[15])
    operands += [
        result.like(shape=(BATCH, width), is_variable=True),
        variable(BATCH, CELLS, dtype="int16", scale=2**-13),
    ]
    step = node(
        "UNIDIRECTIONAL_SEQUENCE_LSTM",
        [x, *operands, *gains],
        result,
        "UnidirectionalSequenceLSTM",
        fused_activation_function=TANH,
    )
    step.intermediates = [*(Tensor("int16", scale=2**-15, shape=(0,)) for _ in range(4)), hidden]
    return step


def basic_lstm(make):
    weights = make.weights(4 * CELLS, FEATURES + CELLS)
    operands = [
        make(BATCH, FEATURES),
        make(BATCH, CELLS),
        weights,
        make.bias(4 * CELLS),
        make(BATCH, CELLS),
    ]
    step = node(
        "LSTM",
        operands,
        [Tensor() for _ in range(4)],
        "LSTM",
        kernel_type=1,
        fused_activation_function=TANH,
    )
    return Subgraph([step], outputs=step.outputs[:2])


def bidirectional_lstm(second=None, **options):
    def build(make):
        operands = [make(STEPS, BATCH, FEATURES)]
        operands += lstm_weights(make, "peepholes")[0] + lstm_weights(make)[0]
        operands += [variable(BATCH, CELLS) for _ in range(4)]
        operands += [second and make(STEPS, BATCH, FEATURES)]
        operands += [
            make.weights(CELLS, FEATURES) if second == "weighted" else None for _ in range(8)
        ]
        results = [Tensor() for _ in range(1 if options.get("merge_outputs") else 2)]
        return node(
            "BIDIRECTIONAL_SEQUENCE_LSTM",
            operands,
            results,
            "BidirectionalSequenceLSTM",
            fused_activation_function=TANH,
            **options,
        )

    return build


def rnn_operands(make):
    matrices = [make.weights(CELLS, FEATURES), make.weights(CELLS, CELLS)]
    return [*matrices, make.bias(CELLS), variable(BATCH, CELLS)]


def svdf(make):
    x, features = make(BATCH, FEATURES), make.weights(8, FEATURES, axis=None)
    state, times = (
        variable(BATCH, 8 * 3),
        make.weights(8, 3, axis=None, dtype="int16" if make.is_quantized else None),
    )
    if make.is_quantized:
        state = variable(BATCH, 8 * 3, dtype="int16", scale=2**-12)
    bias = make.bias(4, state, times)
    if make.is_quantized:
        bias = constant(bias.data, "int32", scale=bias.scale)
    return node(
        "SVDF",
        [x, features, times, bias, state],
        make.result(-2, 2),
        "SVDF",
        rank=2,
        fused_activation_function=RELU,
    )


RECURRENT = {
    "LSTM": lstm(title="LSTM"),
    "LSTM with everything": lstm(
        "peepholes projection norm", title="LSTM", cell_clip=0.4, proj_clip=0.5
    ),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": lstm(),
    "UNIDIRECTIONAL_SEQUENCE_LSTM coupled": lstm(
        "coupled peepholes projection norm", time_major=True
    ),
    "UNIDIRECTIONAL_SEQUENCE_LSTM diagonal": lstm("diagonal", diagonal_recurrent_tensors=True),
    "BIDIRECTIONAL_SEQUENCE_LSTM": bidirectional_lstm(merge_outputs=True),
    "BIDIRECTIONAL_SEQUENCE_LSTM stacked": bidirectional_lstm("weighted"),
    "BIDIRECTIONAL_SEQUENCE_LSTM apart": bidirectional_lstm("backward"),
    "RNN": lambda make: node(
        "RNN",
        [make(BATCH, FEATURES), *rnn_operands(make)],
        None,
        "RNN",
        fused_activation_function=RELU,
    ),
    "UNIDIRECTIONAL_SEQUENCE_RNN": lambda make: node(
        "UNIDIRECTIONAL_SEQUENCE_RNN",
        [make(BATCH, STEPS, FEATURES), *rnn_operands(make)],
        None,
        "SequenceRNN",
        fused_activation_function=TANH,
    ),
    "BIDIRECTIONAL_SEQUENCE_RNN": lambda make: node(
        "BIDIRECTIONAL_SEQUENCE_RNN",
        [make(BATCH, STEPS, FEATURES), *rnn_operands(make), *rnn_operands(make), None, None, None],
        [Tensor(), Tensor()],
        "BidirectionalSequenceRNN",
        fused_activation_function=TANH,
    ),
    "SVDF": svdf,
}
for _name, _build in RECURRENT.items():
    add(_name, FLOAT, _build)
add("LSTM basic", FLOAT, basic_lstm)
add("UNIDIRECTIONAL_SEQUENCE_LSTM dynamic", FLOAT, lstm("peepholes", "int8"), tolerance=0.02)
add("UNIDIRECTIONAL_SEQUENCE_LSTM", "int8", integer_lstm)
add("UNIDIRECTIONAL_SEQUENCE_LSTM normalized", "int8", normalized_integer_lstm)
add("SVDF", "int8", svdf)
