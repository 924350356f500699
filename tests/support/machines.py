"""The ways to run a traced function. Its buffers come before its scalars.

A call is a list of arguments: a flat array or a `FlatArray` for a buffer, which is updated, and a
number for a scalar. Every array lies against a guard page.
"""

import functools
import io
import struct
import subprocess
import tempfile
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

from lanewise.codegen.source.c import C99
from lanewise.codegen.targets import SOURCE_TARGETS, target_named
from lanewise.ir.dtypes import as_dtype
from lanewise.ir.interpreter import FlatArray, interpret
from lanewise.ir.memory import Buffer
from lanewise.ops.geometry import Geometry
from lanewise.passes.pipeline import lower_for_c
from lanewise.runtime.entry import Span, scalar_words
from lanewise.runtime.host import runnable_targets
from lanewise.runtime.kernels import Kernel, compile_kernel
from tests.support.devices import IS_THOROUGH
from tests.support.guard import guarded
from tests.support.tools import need_program

STRICT_C = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror"]
SANITIZERS = ["-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]


def _split(call):
    memories = [
        FlatArray(argument) if isinstance(argument, np.ndarray) else argument for argument in call
    ]
    arrays = [memory for memory in memories if isinstance(memory, FlatArray)]
    return arrays, memories[len(arrays) :]


class Interpreter:
    def __init__(self, target):
        self.target, self.name = target, f"interpreted-{target.name}"

    def run(self, function, calls):
        for call in calls:
            interpret(function, dict(zip(function.parameters, call, strict=True)))


class Native:
    """Kernels are shaped for `target`, and compiled for `host`, which splits wider vectors."""

    def __init__(self, target, host=None):
        self.target, self.host = target, host or target
        self.name = target.name if self.host is target else f"{target.name}-on-{host.name}"

    def run(self, function, calls):
        kernel = Kernel(compile_kernel(function, self.host))
        for number, call in enumerate(calls):
            arrays, scalars = _split(call)
            copies = [guarded(array.data, at_end=number % 5 != 4) for array in arrays]
            spans = [Span(0, 0, False)] * len(arrays)
            native = kernel.bind(spans, scalars, releases_gil=True, threaded=True)
            assert (
                native(*(copy[array.origin :] for copy, array in zip(copies, arrays, strict=True)))
                == 0
            )
            for copy, array in zip(copies, arrays, strict=True):
                array.data[...] = copy


class Emulated:
    """AArch64 under qemu-user, as a processor that has nothing beyond the level."""

    def __init__(self, level="aarch64", processor="cortex-a53"):
        self.target, self.name, self.processor = (
            target_named(level),
            f"{level}-under-qemu",
            processor,
        )

    def run(self, function, calls):
        compiler, emulator = need_program("aarch64-linux-gnu-gcc"), need_program("qemu-aarch64")
        with tempfile.TemporaryDirectory() as folder:
            kernel, harness, program = (
                Path(folder, name) for name in ("kernel.o", "harness.o", "run")
            )
            kernel.write_bytes(compile_kernel(function, self.target).code)
            harness.write_bytes(_harness(compiler))
            subprocess.run([compiler, "-static", harness, kernel, "-lm", "-o", program], check=True)
            _exchange([emulator, "-cpu", self.processor, program], calls)


class AsC:
    """Portable C, under the strictest warnings and the sanitizers."""

    target, name = SOURCE_TARGETS["c"], "c"

    def run(self, function, calls):
        generator, named = C99(), replace(function, name="function")
        values = (
            f"({generator.type(parameter.dtype)} *)words[{position}].whole"
            if isinstance(parameter, Buffer)
            else f"words[{position}].{'real' if parameter.dtype.is_float else 'whole'}"
            for position, parameter in enumerate(function.parameters)
        )
        source = generator.whole(lower_for_c(named)) + (
            "typedef union { int64_t whole; double real; } word;\n"
            f"int64_t lanewise_kernel(word *words) {{ return function({', '.join(values)}); }}\n"
        )
        with tempfile.TemporaryDirectory() as folder:
            kernel, harness, program = (
                Path(folder, name) for name in ("kernel.c", "harness.o", "run")
            )
            kernel.write_text(source)
            harness.write_bytes(_harness(compiler := need_program("cc")))
            subprocess.run(
                [compiler, *STRICT_C, *SANITIZERS, harness, kernel, "-lm", "-o", program],
                check=True,
            )
            _exchange([program], calls)


def _exchange(command, calls):
    """With a program that is linked with the harness."""
    request, outputs = io.BytesIO(), []
    for arrays, scalars in map(_split, calls):
        request.write(struct.pack("qq", len(arrays), len(scalars)))
        for data, origin, _ in arrays:
            request.write(struct.pack("qq", data.nbytes, origin * data.itemsize) + data.tobytes())
            outputs.append(data)
        request.write(scalar_words(scalars))
    reply = subprocess.run(command, input=request.getvalue(), capture_output=True)
    assert reply.returncode == 0, reply.stderr.decode()
    stream = io.BytesIO(reply.stdout)
    for data in outputs:
        data[...] = np.frombuffer(stream.read(data.nbytes), data.dtype)


@functools.cache
def _harness(compiler):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "harness.o")
        subprocess.run(
            [compiler, "-c", Path(__file__).with_name("harness.c"), "-o", path], check=True
        )
        return path.read_bytes()


WIDEST = target_named("x86-64-v4-vbmi")
_VNNI = ("x86-64-v3-vnni", "x86-64-v4-vnni")
# Little but rounding or dot products differs in these levels, so a quick run leaves them out.
NATIVE = [
    Native(target)
    for target in runnable_targets()
    if target.name not in ("x86-64-v2", *_VNNI) or IS_THOROUGH or target is runnable_targets()[-1]
]
COMPILED = [*NATIVE, Emulated()]
# The shapes of AVX-512 kernels are tested even where their instructions cannot run.
EVERY_SHAPE = COMPILED + [Native(WIDEST, runnable_targets()[-1])] * (
    WIDEST not in runnable_targets()
)
EVERY_DOT_PRODUCT = [
    *map(Native, runnable_targets()),
    Emulated(),
    Emulated("aarch64-dotprod", "cortex-a76"),
]


def run_operators(machine, calls):
    """Each call is an operator and its dense sources. Gives each call's results, and the plans."""
    groups, outputs = defaultdict(list), []
    for operator, *sources in calls:
        given = [
            Geometry.dense(source.shape, as_dtype(source.real.dtype), range(source.ndim))._replace(
                is_complex=np.iscomplexobj(source)
            )
            for source in sources
        ]
        results = operator.results(*given)
        outputs.append([np.zeros(result.shape, result.numpy) for result in results])
        launch = operator.launch([*given, *results], machine.target)
        arrays = [*map(np.copy, launch.constants), *sources, *outputs[-1]]
        flat = [array.ravel().view(array.real.dtype) for array in arrays]
        groups[launch.identity, launch.recipe].append((flat, launch.scalars))
    for (_, recipe), group in groups.items():
        function = recipe.trace(machine.target)
        names = [parameter.name for parameter in function.parameters[len(group[0][0]) :]]
        machine.run(function, [[*arrays, *map(scalars.get, names)] for arrays, scalars in group])
    return outputs, [recipe.plan for _, recipe in groups]


def name_of(machine):
    return machine.name
