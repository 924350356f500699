"""The operators that draw random numbers."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from lanewise.frontends.models.operands import known_sizes, scalar, sizes
from lanewise.frontends.models.source import ModelError
from lanewise.frontends.onnx.registry import translates
from lanewise.frontends.onnx.scope import ENTROPY, Scope
from lanewise.frontends.onnx.tensors import element_type
from lanewise.graph.nodes import Value, require_equal
from lanewise.graph.types import BOOL, Element, is_floating, working_dtype
from lanewise.ir.sizes import Size
from lanewise.ops.composites import random, twister
from lanewise.ops.composites.shapes import element_at, full
from lanewise.ops.primitives.control import check
from lanewise.ops.primitives.elementwise import cast, elementwise, where
from lanewise.ops.primitives.sources import literal


def _key(scope: Scope, seed: float | None) -> Value:
    """With a seed, the numbers depend only on it and on how many calls came before."""
    entropy = scope.items[ENTROPY]
    assert isinstance(entropy, Value)
    if seed is None:
        start = random.derived_key(element_at(entropy, 0, 0), scope.context.next_number())
    else:
        start = literal(np.float64(seed).view(np.uint64), np.uint64)
    return random.derived_key(start, element_at(entropy, 0, 1))


def _twister_state(scope: Scope, seed: int) -> Value:
    """The first call starts where ONNX's reference evaluator does, and each later one elsewhere."""
    entropy = scope.items[ENTROPY]
    assert isinstance(entropy, Value)
    is_first_call = elementwise("equal", element_at(entropy, 0, 1), 0)
    later = cast(random.random_bits(_key(scope, seed), [twister.STATE_WORDS]), np.uint32)
    return where(is_first_call, twister.seeded_state(seed), later)


def _shape_and_type(
    like: Value | None, shape: Sequence[int], code: int | None
) -> tuple[Sequence[Size], Element]:
    dtype = like.dtype if like and code is None else element_type(code or 1, "its result")
    if not is_floating(dtype):
        raise ModelError(f"its result must be of floats, and not of {dtype}")
    return like.shape if like else sizes(shape, "shape"), dtype


@translates("RandomUniform", "RandomUniformLike", is_random=True)
def uniform(
    like: Value | None = None,
    *,
    shape: Sequence[int] = (),
    dtype: int | None = None,
    low: float = 0.0,
    high: float = 1.0,
    seed: float | None = None,
    scope: Scope,
) -> Value:
    lengths, element = _shape_and_type(like, shape, dtype)
    shares = cast(random.uniform(_key(scope, seed), lengths, element), working_dtype(element))
    return cast(shares * (high - low) + low, element)


@translates("RandomNormal", "RandomNormalLike", is_random=True)
def normal(
    like: Value | None = None,
    *,
    shape: Sequence[int] = (),
    dtype: int | None = None,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
    scope: Scope,
) -> Value:
    lengths, element = _shape_and_type(like, shape, dtype)
    standard = random.normal(_key(scope, seed), lengths, working_dtype(element))
    return cast(standard * scale + mean, element)


@translates("Bernoulli", is_random=True)
def bernoulli(
    x: Value, *, dtype: int | None = None, seed: float | None = None, scope: Scope
) -> Value:
    chances = cast(x, working_dtype(x.dtype))
    is_drawn = random.uniform(_key(scope, seed), x.shape, chances.dtype) < chances
    return cast(is_drawn, x.dtype if dtype is None else element_type(dtype, "its result"))


@translates("Multinomial", is_random=True)
def multinomial(
    x: Value, *, dtype: int = 6, sample_size: int = 1, seed: float | None = None, scope: Scope
) -> Value:
    require_equal(x.ndim, 2, "its input must be a matrix")
    (count,) = sizes([sample_size], "sample_size")
    return cast(random.categorical(_key(scope, seed), x, count), element_type(dtype, "its result"))


@translates("Dropout")
def dropout_with_a_mask_of_numbers(x: Value, *, ratio: float = 0.5) -> tuple[Value, Value]:
    return x, full(x.shape, 1, x.dtype)


@translates("Dropout", since=10)
def dropout_for_inference(x: Value, *, ratio: float = 0.5) -> tuple[Value, Value]:
    return x, full(x.shape, True, BOOL)


@translates("Dropout", since=12, is_random=lambda node: any(node.inputs[2:]))
def dropout(
    x: Value,
    ratio: Value | None = None,
    is_training: Value | None = None,
    *,
    seed: int | None = None,
    scope: Scope,
) -> tuple[Value, Value]:
    if is_training is None or known_sizes(is_training) == [False]:
        return dropout_for_inference(x)
    wide = working_dtype(x.dtype)
    given = literal(0.5, wide) if ratio is None else cast(scalar(ratio, "ratio"), wide)
    share = where(scalar(is_training, "training_mode"), given, 0)
    check((share >= 0) & (share < 1), ValueError, "its ratio must be at least 0, and below 1")
    if seed is None:
        is_kept = random.uniform(_key(scope, seed), x.shape, wide) >= share
    else:
        is_kept = twister.uniform(_twister_state(scope, seed), x.shape) >= cast(share, np.float64)
    return cast(where(is_kept, cast(x, wide) / (1 - share), 0), x.dtype), is_kept
