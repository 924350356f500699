"""Random schedules on random programs. LANEWISE_FUZZ=first:last chooses the seeds."""

import copy
import itertools
import os
import random
from contextlib import suppress

import numpy as np
import pytest

import lanewise as lw
from lanewise import te
from lanewise.ir.errors import ProgramError
from lanewise.ir.expressions import constant
from lanewise.ir.statements import For
from lanewise.ir.traversal import blocks_of, substitute, variables_of
from lanewise.runtime.host import host_target
from tests.support import intrinsics
from tests.support.guard import guarded
from tests.support.programs import Known, random_program

FIRST, LAST = map(int, os.environ.get("LANEWISE_FUZZ", "0:150").split(":"))
MOST_STEPS = 40_000
UNDONE = ("leaf_iter_vars", "relations", "alignments", "prefetches")


def change_loops(random, stage, axis=None):
    loops = stage.leaf_iter_vars
    position = random.randrange(len(loops)) if axis is None else stage.position(axis)
    match random.choice(["split", "split", "parts", "fuse", "reorder", "tile"]):
        case "split":
            stage.split(loops[position], random.choice([1, 2, 3, 4, 8, 16]))
        case "parts":
            stage.split(loops[position], nparts=random.randint(1, 4))
        case "fuse":
            stage.fuse(*loops[position : position + random.randint(2, 3)])
        case "reorder":
            stage.reorder(*random.sample(loops, len(loops)))
        case "tile":
            stage.tile(
                loops[position], random.choice(loops), random.randint(2, 4), random.randint(2, 8)
            )


def add_stage(random, schedule, stage):
    tensor = stage.origin_op.output(0)
    match random.choice(["read", "write", "factor"]):
        case "read" if stage.op.input_tensors:
            schedule.cache_read(random.choice(stage.op.input_tensors), "local", [tensor])
        case "write":
            schedule.cache_write(tensor, "local")
        case "factor":
            axis = random.choice(stage.leaf_iter_vars[::-1][:2])
            schedule.rfactor(tensor, axis, random.randint(0, len(stage.op.axis)))


def mark_loop(random, stage):
    axis = random.choice(stage.leaf_iter_vars + stage.leaf_iter_vars[-1:])
    match random.choice(["vectorize", "vectorize", "parallel", "unroll"]):
        case "unroll":
            stage.pragma(axis, "auto_unroll_max_step", random.choice([4, 12]))
        case kind:
            getattr(stage, kind)(axis)


def move(random, schedule, stage, arguments):
    """Attach or inline a stage, unless that is refused or too slow."""
    owners = [
        reader for reader in schedule.stages if stage.origin_op.output(0) in reader.op.input_tensors
    ]
    if random.random() < 0.25 or not owners:
        stage.compute_inline()
    else:
        owner = random.choice(owners)
        if owner.attachment and random.random() < 0.3:
            owner = owner.attachment[0]
        stage.compute_at(owner, random.choice(owner.leaf_iter_vars))
    try:
        function = lw.lower(schedule, arguments).function(host_target())
    except ProgramError:
        function = None
    if function is None or steps(function.body) > MOST_STEPS:
        stage.compute_root()


def steps(block):
    """Roughly how long the interpreter takes. Recomputation multiplies with each attachment."""
    total = 0
    for statement in block:
        trips = 1
        if isinstance(statement, For):
            guesses = dict.fromkeys(variables_of(statement.end), constant(8))
            end = statement.end.operands[0] if statement.end.op == "minimum" else statement.end
            trips = max(substitute(end, guesses).detail, 1)
        total += trips * (1 + sum(map(steps, blocks_of(statement))))
    return total


def bind_loops(random, stage, skipped=()):
    tags = ["threadIdx.x", "threadIdx.x", "threadIdx.y", "blockIdx.x", "blockIdx.y", "vthread"]
    for axis in stage.leaf_iter_vars:
        with suppress(ProgramError):
            if random.random() < 0.6 and axis not in skipped:
                stage.bind(axis, te.thread_axis(random.choice(tags)))
    stage.set_scope(random.choice(["global", "local", "shared", "shared"]))


def lowers(schedule, arguments):
    try:
        return steps(lw.lower(schedule, arguments).function(host_target()).body) <= MOST_STEPS
    except ProgramError:
        return False


def change_after_attaching(random, schedule, stage, arguments):
    """Rearrange, pad or prefetch, unless that is refused or too slow."""
    action, axis = random.choice(["loops", "align", "prefetch"]), None
    if action == "loops" and stage.attachment:
        stage, axis = stage.attachment[0], stage.attachment[0].successor(stage.attachment[1])
    before = {name: copy.copy(getattr(stage, name)) for name in UNDONE}
    with suppress(ProgramError):
        match action:
            case "loops":
                change_loops(random, stage, axis)
            case "align" if stage.op.axis:
                axis = random.choice(stage.op.axis)
                stage.storage_align(axis, random.choice([2, 3, 8]), random.randint(0, 3))
            case "prefetch":
                tensor = random.choice([*stage.op.input_tensors, stage.origin_op.output(0)])
                stage.prefetch(tensor, random.choice(stage.leaf_iter_vars), random.randint(0, 9))
    if not lowers(schedule, arguments):
        vars(stage).update(before)


def tensorize(random, schedule, stage, arguments):
    """Offer intrinsics until one is accepted. Most of them compute something else."""
    if not isinstance(stage.op, te.ComputeOp) or stage.is_inlined:
        return
    offered = intrinsics.assorted(str(stage.origin_op.output(0).dtype), bool(stage.op.reduce_axis))
    choices = list(itertools.product(stage.leaf_iter_vars[-3:], offered))
    for axis, intrinsic in random.sample(choices, min(len(choices), 6)):
        stage.tensorize(axis, intrinsic)
        if lowers(schedule, arguments):
            return
        stage.tensorized = None


def random_schedule(random, outputs, arguments, binds):
    schedule = te.create_schedule(outputs if random.random() < 0.5 else outputs[0])
    if outputs[-1].op not in schedule.stage_map:
        schedule = te.create_schedule(outputs)

    def stages():
        return [stage for stage in schedule.stages if stage.leaf_iter_vars]

    for _ in range(random.randint(0, 4 * len(stages()))):
        with suppress(ProgramError):
            if random.random() < 0.2:
                add_stage(random, schedule, random.choice(stages()))
            else:
                change_loops(random, random.choice(stages()))
    for stage in stages() if binds else ():
        bind_loops(random, stage)
    for _ in range(random.randint(0, 2 * len(stages()))):
        with suppress(ProgramError):
            mark_loop(random, random.choice(stages()))
    lw.lower(schedule, arguments)
    for stage in reversed(stages()):
        with suppress(ProgramError):
            if random.random() < 0.8:
                move(random, schedule, stage, arguments)
    attached = [stage for stage in stages() if stage.attachment]
    for stage in random.choices(stages() + attached * 3, k=4):
        change_after_attaching(random, schedule, stage, arguments)
    for stage in random.sample(stages(), min(len(stages()), 2)):
        tensorize(random, schedule, stage, arguments)
    return schedule


def random_case(seed, binds):
    generator = random.Random(seed)
    inputs, outputs = random_program(generator)
    results = [known.tensor for known in outputs]
    arguments = [known.tensor for known in inputs] + results
    schedule = None
    while schedule is None:  # A reduction whose range varies rules some loop orders out.
        try:
            schedule = random_schedule(generator, results, arguments, binds)
        except ProgramError as error:
            assert "range depends on" in str(error)
    return inputs, outputs, arguments, schedule


def tensorized_product(seed, binds):
    """Random programs seldom have a whole tile of a product, so this one is built round it."""
    generator, dtype = random.Random(seed), ["float32", "int32"][seed % 2]
    tile = [generator.choice(sizes) for sizes in ([1, 2, 3], [2, 4, 8], [2, 3])]
    n, m, depth = (generator.randint(size, 3 * size) for size in tile)
    x, y = (np.random.default_rng(seed).integers(-4, 5, size) for size in [(n, depth), (depth, m)])
    rows, columns, terms = (te.var("n") if generator.random() < 0.3 else z for z in (n, m, depth))
    a, b = te.placeholder((rows, terms), dtype, "a"), te.placeholder((terms, columns), dtype, "b")
    r, start = te.reduce_axis((0, terms), "r"), generator.choice([0, 0, 5])
    c = te.compute((rows, columns), lambda i, j: te.sum(a[i, r] * b[r, j], r, init=start), "c")
    d = te.compute(c.shape, lambda i, j: c[i, j] + c[te.max(i - 1, 0), j], "d")
    product = x @ y + start
    expected = product + product[np.maximum(np.arange(n) - 1, 0)]

    schedule, arguments = te.create_schedule(d.op), [a, b, d]
    caches = [schedule.cache_read(source, "local", [c]) for source in (a, b)]
    stage = schedule[c]
    outer, inner = map(list, zip(*map(stage.split, (*c.op.axis, r), tile), strict=True))
    generator.shuffle(outer)
    generator.shuffle(inner)
    stage.reorder(*outer, *inner)
    stage.tensorize(inner[0], intrinsics.product(dtype, *tile, resets=generator.random() < 0.5))
    lw.lower(schedule, arguments)
    with suppress(ProgramError):
        change_loops(generator, schedule[d])
    for tensor in (*caches, c, d) if binds else ():
        bind_loops(generator, schedule[tensor], skipped=inner)
    for tensor in (c, *caches):
        with suppress(ProgramError):
            move(generator, schedule, schedule[tensor], arguments)
        change_after_attaching(generator, schedule, schedule[tensor], arguments)
    return [Known(a, x), Known(b, y)], [Known(d, expected)], arguments, schedule


@pytest.mark.costly
@pytest.mark.parametrize("case", [random_case, tensorized_product])
@pytest.mark.parametrize("seed", range(FIRST, FIRST + (LAST - FIRST) // 10))
def test_a_binding_never_changes_a_result(gpu, seed, case):
    inputs, outputs, arguments, schedule = case(seed, binds=True)
    given = [known.value for known in inputs] + [np.full_like(known.value, 99) for known in outputs]
    arrays = [
        lw.to_device(np.asarray(x, tensor.dtype), gpu)
        for x, tensor in zip(given, arguments, strict=True)
    ]
    lw.build(schedule, arguments, gpu.kind)(*arrays)
    for result, known in zip(arrays[2:], outputs, strict=True):
        assert np.array_equal(result.numpy(), known.value), lw.lower(schedule, arguments)


@pytest.mark.costly
@pytest.mark.parametrize("seed", range(FIRST, LAST))
def test_a_schedule_never_changes_a_result(seed):
    check_on_cpu(seed, *random_case(seed, binds=False))


@pytest.mark.parametrize("seed", range(FIRST, FIRST + (LAST - FIRST) // 5))
def test_an_intrinsic_never_changes_a_result(seed):
    check_on_cpu(seed, *tensorized_product(seed, binds=False))


def check_on_cpu(seed, inputs, outputs, arguments, schedule):
    runs = [
        (te.create_schedule([known.tensor for known in outputs]), "cpu"),
        (schedule, "interpreter"),
        (schedule, "cpu"),
    ]
    for tried, target in runs:
        arrays = [
            guarded(known.value.astype(known.tensor.dtype), at_end=seed % 2) for known in inputs
        ]
        arrays += [guarded(np.full(known.value.shape, 99, known.tensor.dtype)) for known in outputs]
        lw.build(tried, arguments, target)(*arrays)
        for result, known in zip(arrays[2:], outputs, strict=True):
            assert np.array_equal(result, known.value), f"{target}\n{lw.lower(tried, arguments)}"
