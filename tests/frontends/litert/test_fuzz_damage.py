"""Damaged files give a result or a clear error. LANEWISE_FUZZ_FILES sets how many are tried."""

import collections
import copy
import functools
import math
import os
import random
import struct

import numpy as np

import lanewise as lw
from tests.support.litert.cases import CASES
from tests.support.litert.files import model_table, packed
from tests.support.litert.networks import classifier

COUNT = int(os.environ.get("LANEWISE_FUZZ_FILES", "300"))
NUMBERS = [0, 1, 2, 3, 4, 5, 7, 9, 16, 127, 255, 1000, 65536, 2**31 - 1, -1, -2, -(2**31)]
REALS = [0.0, -1.0, 1e-40, 1e30, math.inf, math.nan]
DTYPES = [np.dtype(code).name for code in "?bBhiIqefdF"]
MOST_ELEMENTS = 1 << 16  # A valid file may ask for any amount of work, so a larger one is not run.


@functools.cache
def originals():
    return [case.subgraphs() for case in CASES] + [[classifier("int8")]] * 20


def damage_bytes(content, chance):
    """These mostly break the flatbuffer itself."""
    damaged, place = bytearray(content), chance.randrange(8, len(content) - 4)
    match chance.randrange(5):
        case 0:
            del damaged[place:]
        case 1:
            del damaged[place : place + chance.randint(1, 8)]
        case 2:
            damaged[place] ^= 1 << chance.randrange(8)
        case 3:
            struct.pack_into("<i", damaged, place & ~3, chance.choice(NUMBERS))
        case _:
            for _ in range(chance.randint(1, 6)):
                damaged[chance.randrange(8, len(content))] = chance.randrange(256)
    return bytes(damaged)


def fields_in(table):
    """Each number, and each list of numbers, as its table and its name."""
    for name, value in vars(table).items():
        items = value if isinstance(value, list) else [value]
        if items and all(isinstance(item, int | float | np.ndarray) for item in items):
            yield table, name
        for item in items:
            if hasattr(item, "Pack"):
                yield from fields_in(item)


def damage_field(model, chance):
    """These leave a sound flatbuffer, which says something wrong."""
    parts = [*model.buffers[1:], *model.operatorCodes]
    for subgraph in model.subgraphs:
        parts += [subgraph, *subgraph.tensors, *subgraph.operators * 3]
    table, name = chance.choice(list(fields_in(chance.choice(parts))))
    value = getattr(table, name)

    def another(old):
        if isinstance(old, float):
            return chance.choice(REALS)
        if name in ("builtinCode", "deprecatedBuiltinCode"):
            return chance.randrange(162)
        if name == "type":
            return chance.randrange(19)
        return chance.choice([old + 1, old - 1, chance.randrange(12), chance.choice(NUMBERS)])

    if isinstance(value, np.ndarray):
        value, word = value.copy(), struct.pack("<i", chance.choice(NUMBERS))
        start = chance.randrange(len(value)) & ~3
        value[start : start + 4] = list(word[: len(value) - start])
    elif not isinstance(value, list):
        value = another(value)
    else:
        value, place = list(value), chance.randrange(len(value))
        changed = another(value[place])
        value[place : place + 1] = chance.choice([[changed]] * 3 + [[], [value[place], changed]])
    setattr(table, name, value)


def damage_graph(subgraph, chance):
    """These keep each tensor sound, so they reach the operators' own checks."""
    step = chance.choice(subgraph.nodes)
    if not (operands := [x for x in step.inputs if x is not None and x.data is not None]):
        return
    tensor = chance.choice(operands)
    shape = list(tensor.data.shape)
    match chance.randrange(4):
        case 0:
            tensor.dtype = chance.choice(DTYPES)
            tensor.data = tensor.data.real.astype(tensor.dtype)
            for result in step.outputs if chance.random() < 0.5 else ():
                result.dtype = tensor.dtype
        case 1 | 2:
            place = chance.randrange(len(shape) + 1)
            shape[place : place + chance.randrange(2)] = chance.choice(
                [[], [0], [1], [2], [3], [7]]
            )
            tensor.data, tensor.shape = np.resize(tensor.data, shape), tuple(shape)
        case _:
            tensor.data = tensor.data.copy()
            if tensor.data.size:
                number = np.array(chance.choice(NUMBERS)).astype(tensor.data.dtype)
                tensor.data.flat[chance.randrange(tensor.data.size)] = number


def damaged_file(seed):
    chance = random.Random(seed)
    subgraphs = chance.choice(originals())
    kind = chance.choice(["bytes", "graph", "field"])
    if kind == "bytes":
        return damage_bytes(packed(model_table(*subgraphs)), chance), subgraphs[0].feed
    if kind == "graph":
        subgraphs = copy.deepcopy(subgraphs)
        with np.errstate(all="ignore"):
            for _ in range(chance.choice([1, 1, 2])):
                damage_graph(chance.choice(subgraphs), chance)
        return packed(model_table(*subgraphs)), subgraphs[0].feed
    while True:
        model = model_table(*copy.deepcopy(subgraphs))
        try:
            for _ in range(chance.choice([1, 1, 2])):
                damage_field(model, chance)
            return packed(model), subgraphs[0].feed
        except (TypeError, OverflowError, struct.error, AssertionError):
            continue  # The field cannot hold that number, or the table is no longer its union's.


def is_quick(model, feed):
    plan, subgraphs = model.plans.open_plan, model.source.file.subgraphs
    if any(step.title == "WHILE" for subgraph in subgraphs for step in subgraph.operators):
        return False  # A loop that never ends is a valid program.
    if plan is None or plan.size_inputs:  # The elements of small tensors become sizes.
        arrays = [*feed, *(x.data for subgraph in subgraphs for x in subgraph.tensors)]
        if any(x is not None and x.size < 9 and (x.real > 1000).any() for x in arrays):
            return False
    shapes = [port.shape for port in model.inputs]
    shapes += [x.shape for step in plan.graph.nodes for x in step.results] if plan else []
    sizes = (math.prod(n for n in shape if isinstance(n, int) and n) for shape in shapes)
    return max(sizes, default=0) <= MOST_ELEMENTS


def outcome_of(content, feed):
    try:
        model = lw.compile(content)
    except lw.Error as error:
        assert isinstance(error, ValueError | TypeError | NotImplementedError | MemoryError)
        return "refused at compile"
    if not is_quick(model, feed):
        return "compiled"
    arrays = []
    for number, port in enumerate(model.inputs):
        shape = [size if isinstance(size, int) else 2 for size in port.shape]
        original = feed[number].real if number < len(feed) else np.ones(1)
        with np.errstate(all="ignore"):
            arrays.append(np.resize(original, shape).astype(port.dtype))
    try:
        model(*arrays)
    except lw.Error:
        return "refused at the call"
    return "ran"


def test_damage_gives_only_clear_errors():
    outcomes = collections.Counter()
    for seed in range(COUNT):
        try:
            outcomes[outcome_of(*damaged_file(seed))] += 1
        except Exception as error:
            error.add_note(f"the seed is {seed}")
            raise
    print(dict(outcomes))
    assert min(outcomes["refused at compile"], outcomes["ran"]) > COUNT // 10
