"""Cases of arithmetic, casts and activations."""

import numpy as np

from tests.support.litert.files import fed, node
from tests.support.litert.table import (
    BYTES,
    FLOAT,
    QUANTIZED,
    RELU6,
    RELU_N1_TO_1,
    SIGNED,
    Maker,
    add,
    flags,
    of_type,
    simple,
    within,
)


def unary(title, dtypes, domain=(-4, 4.5), result=None, table=None, **options):
    def build(make):
        x = make(4, 64, low=domain[0], high=domain[1])
        return node(title, [x], result and result(make), table, **options)

    add(" ".join([title, *map(str, options.values())]), dtypes, build)


def _probabilities(make):
    return make.fixed_result(int8=(1 / 256, -128), uint8=(1 / 256, 0), int16=(1 / 32768, 0))


def _signed_fractions(make):
    return make.fixed_result(int8=(1 / 128, 0), uint8=(1 / 128, 128), int16=(1 / 32768, 0))


for _title in ["CEIL", "COS", "FLOOR", "ROUND", "SIGN", "SIN", "SQUARE", "ZEROS_LIKE"]:
    unary(_title, FLOAT)
unary("NEG", "float32 int32 int64")
unary("ABS", SIGNED, result=within(0, 4.4))
unary("EXP", SIGNED, (-3, 1), within(0, 2.8))
unary("LOG", SIGNED, (0.5, 4), within(-1, 1.5))
unary("SQRT", SIGNED, (0.5, 4), within(0, 2))
unary("RSQRT", SIGNED, (0.5, 4), within(0, 1.5))
unary("ELU", "float32 int8", result=within(-1, 4))
unary("HARD_SWISH", BYTES, result=within(-0.4, 4))
unary("LOGISTIC", QUANTIZED, result=_probabilities)
unary("TANH", QUANTIZED, result=_signed_fractions)
unary("RELU", QUANTIZED, result=within(0, 3))
unary("RELU6", QUANTIZED, (-3, 9), within(0, 7))
unary("RELU_N1_TO_1", BYTES, result=within(-1.3, 1.1))
unary("RELU_0_TO_1", BYTES, result=within(0, 1.1))
unary("LEAKY_RELU", QUANTIZED, result=within(-1, 4), table="LeakyRelu", alpha=0.2)
unary("GELU", QUANTIZED, result=within(-0.2, 4.4), table="Gelu", approximate=False)
unary("GELU", "float32 int8", result=within(-0.2, 4.4), table="Gelu", approximate=True)
unary("SOFTMAX", QUANTIZED, result=_probabilities, table="Softmax", beta=1.0)
unary("SOFTMAX", "float32 int8", result=_probabilities, table="Softmax", beta=2.5)
unary(
    "LOG_SOFTMAX",
    BYTES,
    result=lambda make: make.fixed_result(int8=(1 / 16, 127), uint8=(1 / 16, 255)),
)
unary("L2_NORMALIZATION", BYTES, result=_signed_fractions, table="L2Norm")
unary("FAKE_QUANT", FLOAT, table="FakeQuant", min=-1.1, max=3.0, num_bits=6)
unary(
    "BUCKETIZE",
    "float32 int32",
    result=of_type("int32"),
    table="Bucketize",
    boundaries=[-2, 0, 1.5],
)
for _source, _target in [
    ("float32", "int32"),
    ("int32", "float32"),
    ("float32", "bool"),
    ("int64", "int32"),
    ("float32", "float16"),
    ("float32", "complex64"),
]:
    simple("CAST", _source, lambda make: [make(3, 5)], of_type(_target), name=_target)
for _source, _target in [("float32", "int32"), ("int32", "uint8"), ("int32", "int64")]:
    simple("BITCAST", _source, lambda make: [make(3, 2, high=1e6)], of_type(_target), name=_target)
simple("DEQUANTIZE", "int8 uint8 int16 float16", lambda make: [make(3, 9)], of_type("float32"))
simple(
    "DEQUANTIZE",
    "int8",
    lambda make: [make.weights(3, 4, 5, axis=1)],
    of_type("float32"),
    name="channels",
)
for _source, _targets in {
    "float32": "int8 uint8 int16",
    "int8": "int8 uint8",
    "uint8": "int8",
    "int16": "int8 int16",
}.items():
    simple(
        "QUANTIZE",
        _targets,
        lambda make, source=_source: [Maker(source)(5, 20)],
        within(-3, 2),
        name=f"from {_source}",
    )
for _title in ("REAL", "IMAG", "COMPLEX_ABS"):
    simple(
        _title, FLOAT, lambda make: [fed(make(3, 8).data.view(np.complex64))], of_type("float32")
    )


def pair(make, low=-3.0):
    return [make(2, 5, 9), make(5, 1, low=low, high=2.0)]


for _title, _dtypes in {"ADD": QUANTIZED, "SUB": QUANTIZED, "MUL": QUANTIZED}.items():
    simple(_title, f"{_dtypes} int32 int64", pair, within(-7, 8), _title.title())
    simple(
        _title,
        "float32 int8",
        pair,
        within(-7, 8),
        _title.title(),
        name="relu6",
        fused_activation_function=RELU6,
    )
simple(
    "DIV",
    "float32 int32 uint8",
    lambda make: pair(make, 1.0),
    within(-4, 4),
    "Div",
    fused_activation_function=RELU_N1_TO_1,
)
for _title in ("FLOOR_DIV", "FLOOR_MOD"):
    simple(
        _title, "float32 int32", lambda make: [make(4, 2, low=-9, high=9), fed([-3, 2], make.dtype)]
    )
simple("POW", "float32 int32", lambda make: [make(4, 3, low=0.5), fed([0, 2, 3], make.dtype)])
simple("POW", FLOAT, lambda make: [make(4, 3), 3.0], name="constant")
simple("ATAN2", FLOAT, lambda make: [make(4, 3), make(4, 3)])
simple("SQUARED_DIFFERENCE", "float32 int32 int8", pair, within(0, 50))
simple(
    "PRELU",
    BYTES,
    lambda make: [make(1, 4, 4, 5), make.constant(1, 1, 5, low=-1, high=1)],
    within(-4, 4),
)
simple("ADD_N", "float32 int32", lambda make: [make(3, 4) for _ in range(3)])
simple("BITWISE_XOR", "int32", pair)
simple("RIGHT_SHIFT", "int32", lambda make: [make(3, 4, low=-999, high=999), make(4, low=0)])
for _title in ("MAXIMUM", "MINIMUM"):
    simple(_title, f"{QUANTIZED} int32", lambda make: [make(3, 9), make(9)])
for _title in ("ADD", "MULTIPLY", "MAXIMUM", "MINIMUM"):
    simple(f"STABLEHLO_{_title}", FLOAT, lambda make: [make(3, 9), make(3, 9)])
for _title in ("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"):
    simple(_title, "float32 int32 int8", lambda make: [make(30, 9), make(9)], of_type("bool"))
for _title in ("LOGICAL_AND", "LOGICAL_OR"):
    simple(_title, "bool", lambda make: [flags(make, 3, 9), flags(make, 9)])
simple("LOGICAL_NOT", "bool", lambda make: [flags(make, 3, 9)])
simple(
    "SELECT", "float32 int8", lambda make: [flags(make, 6), make(6, 3), make(6, 3)], within(-4, 4.5)
)
simple(
    "SELECT_V2",
    "float32 int32",
    lambda make: [flags(make, 6), make(4, 6), make(1)],
    within(-4, 4.5),
)
