"""Random schedules on random programs. LANEWISE_FUZZ=first:last chooses the seeds."""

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
from tests.support.guard import guarded
from tests.support.programs import random_program

FIRST, LAST = map(int, os.environ.get("LANEWISE_FUZZ", "0:150").split(":"))
MOST_STEPS = 40_000


def change_loops(random, stage):
    loops = stage.leaf_iter_vars
    at = random.randrange(len(loops))
    match random.choice(["split", "split", "parts", "fuse", "reorder", "tile"]):
        case "split":
            stage.split(loops[at], random.choice([1, 2, 3, 4, 8, 16]))
        case "parts":
            stage.split(loops[at], nparts=random.randint(1, 4))
        case "fuse":
            stage.fuse(*loops[at : at + random.randint(2, 3)])
        case "reorder":
            stage.reorder(*random.sample(loops, len(loops)))
        case "tile":
            stage.tile(loops[at], random.choice(loops), random.randint(2, 4), random.randint(2, 8))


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
        each for each in schedule.stages if stage.origin_op.output(0) in each.op.input_tensors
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


def bind_loops(random, stage):
    tags = ["threadIdx.x", "threadIdx.x", "threadIdx.y", "blockIdx.x", "blockIdx.y", "vthread"]
    for axis in stage.leaf_iter_vars:
        with suppress(ProgramError):
            if random.random() < 0.6:
                stage.bind(axis, te.thread_axis(random.choice(tags)))
    stage.set_scope(random.choice(["global", "local", "shared", "shared"]))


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
    return schedule


def random_case(seed, binds):
    generator = random.Random(seed)
    inputs, outputs = random_program(generator)
    results = [each.tensor for each in outputs]
    arguments = [each.tensor for each in inputs] + results
    schedule = None
    while schedule is None:  # A reduction whose range varies rules some loop orders out.
        try:
            schedule = random_schedule(generator, results, arguments, binds)
        except ProgramError as error:
            assert "range depends on" in str(error)
    return inputs, outputs, arguments, schedule


@pytest.mark.parametrize("seed", range(FIRST, FIRST + (LAST - FIRST) // 10))
def test_a_binding_never_changes_a_result(gpu, seed):
    inputs, outputs, arguments, schedule = random_case(seed, binds=True)
    given = [known.value for known in inputs] + [np.full_like(known.value, 99) for known in outputs]
    arrays = [
        lw.to_device(np.asarray(x, each.dtype), gpu)
        for x, each in zip(given, arguments, strict=True)
    ]
    lw.build(schedule, arguments, gpu.kind)(*arrays)
    for result, known in zip(arrays[2:], outputs, strict=True):
        assert np.array_equal(result.numpy(), known.value), lw.lower(schedule, arguments)


@pytest.mark.parametrize("seed", range(FIRST, LAST))
def test_a_schedule_never_changes_a_result(seed):
    inputs, outputs, arguments, schedule = random_case(seed, binds=False)
    runs = [
        (te.create_schedule([each.tensor for each in outputs]), "cpu"),
        (schedule, "interpreter"),
        (schedule, "cpu"),
    ]
    for each, target in runs:
        arrays = [
            guarded(known.value.astype(known.tensor.dtype), at_end=seed % 2) for known in inputs
        ]
        arrays += [guarded(np.full(known.value.shape, 99, known.tensor.dtype)) for known in outputs]
        lw.build(each, arguments, target)(*arrays)
        for result, known in zip(arrays[2:], outputs, strict=True):
            assert np.array_equal(result, known.value), f"{target}\n{lw.lower(each, arguments)}"
