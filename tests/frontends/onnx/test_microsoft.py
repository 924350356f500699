"""The `com.microsoft` operators, against ONNX Runtime."""

import numpy as np
import pytest

from tests.support.model_text import refused
from tests.support.onnx_nodes import Open, assert_node_like_runtime, floats, run_node

BATCH, LENGTH, PAST, HEADS, SIZE = 2, 5, 3, 4, 16
WIDTH = HEADS * SIZE


def tokens(width=WIDTH, seed=0, length=LENGTH):
    return Open(floats(BATCH, length, width, seed=seed), n=0, t=1)


def cache(heads=HEADS, seed=0, length=PAST):
    return Open(floats(BATCH, heads, length, SIZE, seed=seed), n=0, past=2)


def identifiers(limit):
    numbers = np.random.default_rng(limit).integers(0, limit, (BATCH, LENGTH), np.int32)
    return Open(numbers, n=0, t=1)


def flags(length):
    return Open((np.arange(length) < [[length], [length - 2]]).astype(np.int32), n=0, keys=1)


X, KEY, VALUE = (tokens(seed=seed) for seed in range(3))
GAIN, SHIFT, BIAS = (floats(WIDTH, seed=seed) for seed in range(3))
PROJECTION = floats(WIDTH, 3 * WIDTH) / 8, floats(3 * WIDTH)
TABLES = np.cos(floats(20, SIZE // 2)), np.sin(floats(20, SIZE // 2))
POSITIONS = Open(identifiers(20).array.astype(np.int64), n=0, t=1)
EMBEDDINGS = floats(30, WIDTH), floats(9, WIDTH), floats(2, WIDTH)
CASES = {
    "Gelu": ([X], {}),
    "BiasGelu": ([X, BIAS], {}),
    "FastGelu": ([X, BIAS], {}),
    "QuickGelu": ([X], {"alpha": 1.3}),
    "FusedMatMul": ([X, floats(3, WIDTH)], {"alpha": 0.5, "transB": 1}),
    "FusedMatMul batches": (
        [Open(floats(3, 2, 4)), Open(floats(3, 2, 5))],
        {"transA": 1, "transBatchA": 1, "transBatchB": 1},
    ),
    "SkipLayerNormalization": ([X, KEY, GAIN, SHIFT, BIAS], {"outputs": [1, 0, 0, 1]}),
    "SkipSimplifiedLayerNormalization": ([X, KEY, GAIN], {"outputs": [1, 0, 0, 1], "epsilon": 0.1}),
    "EmbedLayerNormalization": (
        [identifiers(30), identifiers(2), *EMBEDDINGS, GAIN, SHIFT, flags(LENGTH)],
        {"outputs": 3},
    ),
    "RotaryEmbedding": ([X, POSITIONS, *TABLES], {}),
    "RotaryEmbedding offset": ([cache(), Open([4]), *TABLES], {"interleaved": 1}),
    "RotaryEmbedding partial": (
        [X, POSITIONS, *(table[:, :4] for table in TABLES)],
        {"num_heads": HEADS, "rotary_embedding_dim": 8},
    ),
    "Attention": ([X, *PROJECTION, Open(np.int32([5, 3]), n=0)], {"num_heads": HEADS}),
    "Attention starts": ([X, *PROJECTION, np.int32([5, 3, 2, 0])], {"num_heads": HEADS}),
    "Attention past": (
        [X, *PROJECTION, flags(PAST + LENGTH), Open(floats(2, BATCH, HEADS, PAST, SIZE), past=3)],
        {"num_heads": HEADS, "unidirectional": 1, "outputs": 2},
    ),
    "Attention uneven": (
        [X, *PROJECTION, None, None, floats(1, HEADS, LENGTH, LENGTH)],
        {"num_heads": HEADS, "qkv_hidden_sizes": [48, 48, 96], "scale": 0.2},
    ),
    "MultiHeadAttention": ([X, KEY, VALUE, PROJECTION[1], flags(LENGTH)], {"num_heads": HEADS}),
    "MultiHeadAttention cross": ([X, cache(), cache(seed=1), PROJECTION[1]], {"num_heads": HEADS}),
    "MultiHeadAttention past": (
        [X, KEY, VALUE, None, None, None, cache(), cache(seed=1)],
        {"num_heads": HEADS, "unidirectional": 1, "outputs": 3},
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_like_onnx_runtime(name):
    operands, options = CASES[name]
    assert_node_like_runtime(f"com.microsoft.{name.split()[0]}", *operands, **options)


def grouped_operands(length, past, lengths, *, is_packed=False):
    parts = [tokens(WIDTH, 0, length), tokens(2 * SIZE, 1, length), tokens(2 * SIZE, 2, length)]
    if is_packed:
        parts = [tokens(WIDTH + 4 * SIZE, 0, length), None, None]
    caches = [cache(2, seed, past) for seed in range(2)]
    for example, total in enumerate(lengths):  # ONNX Runtime does not copy a cache's unused end.
        for tensor in caches:
            tensor.array[example, :, max(total - length, 0) :] = 0
    return [*parts, *caches, Open(np.int32(lengths) - 1, n=0), Open(np.int32(past + length))]


GROUPED = "com.microsoft.GroupQueryAttention"
GROUPS = {"num_heads": HEADS, "kv_num_heads": 2, "outputs": 3}


@pytest.mark.parametrize(
    ("length", "past", "lengths"), [(5, 0, [5, 5]), (1, 6, [7, 4])], ids=["prompt", "token"]
)
@pytest.mark.parametrize(
    ("others", "options"),
    [
        ([], {"softcap": 2.0, "local_window_size": 3}),
        (TABLES, {"do_rotary": 1, "scale": 0.3}),
        (TABLES, {"do_rotary": 1, "rotary_interleaved": 1, "smooth_softmax": 1}),
        ([None] * 4 + [floats(HEADS)], {}),
    ],
    ids=["window", "rotary", "smooth", "sink"],
)
def test_group_query_attention(length, past, lengths, others, options):
    operands = grouped_operands(length, past, lengths, is_packed="scale" in options)
    assert_node_like_runtime(GROUPED, *operands, *others, **GROUPS, **options)


def test_lengths_that_leave_the_cache():
    with refused(IndexError, "seqlens_k"):
        run_node(GROUPED, *grouped_operands(1, 6, [7, 9]), **GROUPS)


@pytest.mark.parametrize(
    ("kind", "message", "operands", "options"),
    [
        (NotImplementedError, "do_rotary", [X, *PROJECTION], {"do_rotary": 1}),
        (NotImplementedError, "'novel' is not supported", [X, *PROJECTION], {"novel": 1}),
        (ValueError, "wrong type", [X, *PROJECTION], {"scale": "large"}),
        (ValueError, "one float type", [X, np.int32(PROJECTION[0])], {}),
        (ValueError, "bias", [X, PROJECTION[0], BIAS], {}),
    ],
)
def test_refusals(kind, message, operands, options):
    with refused(kind, message):
        run_node("com.microsoft.Attention", *operands, num_heads=HEADS, **options)
