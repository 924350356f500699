"""What the generated assembly holds, on every target. None of it runs."""

import re

import pytest

from lanewise import kernel as k
from lanewise.codegen.targets import TARGETS, target_named
from lanewise.driver.listing import source
from lanewise.ir.dtypes import DType
from lanewise.kernel.elementary import decay
from lanewise.ops.geometry import Geometry
from lanewise.ops.quantization import Quantization
from lanewise.ops.softmax.formula import Kind
from lanewise.ops.softmax.operator import SoftmaxOperator
from tests.support.machines import name_of

CASES = [
    ("softmax", "float32", (1000, 7)),
    ("softmax", "float32", (1000, 50)),
    ("softmax", "float32", (64, 1000)),
    ("softmax", "float16", (1, 100000)),
    ("softmax", "uint8", (64, 1000)),
    ("softmax", "float32", (1, 16, 4096)),
    ("log_softmax", "float64", (64, 1000)),
    ("log_softmax", "bfloat16", (1, 1000, 4096)),
]
MOST_SCALAR = 24  # For the figures of a whole row or block.
RUNTIME = {"malloc", "free", "lanewise_parallel_for"}
SCALAR = {
    "x86_64": r"\tv?(add|sub|mul|div|max|min|f?n?madd\d+|cvt\w+2)s[sd]\t",
    "aarch64": r"\t(f(add|sub|mul|div|max|min|madd|cvt\w*)|[su]cvtf)\t[hsd]\d",
}
PACKED = {"x86_64": r"\tv?(mul|fmadd\d+)p[sd]\t.*%{}mm", "aarch64": r"\tf(mul|mla)\tv\d+\.(4s|2d)"}


def assembly(kind, dtype, shape, target):
    operator = SoftmaxOperator(
        Kind(kind), (1,), 1.0, Quantization(0.1, 0) if "int" in dtype else None
    )
    x = Geometry.dense(shape, DType(dtype), range(len(shape)))
    return source(
        operator.launch([x, *operator.results(x)], target).recipe.trace(target), target, "assembly"
    )


@pytest.mark.parametrize("target", TARGETS, ids=name_of)
@pytest.mark.parametrize(("kind", "dtype", "shape"), CASES)
def test_no_library_call_and_no_scalar_loop(target, kind, dtype, shape):
    text = assembly(kind, dtype, shape, target)
    called = set(re.findall(r"\t(?:callq?|bl|jmp|b)\t_?([a-z_]\w*)", text))
    assert "lanewise_parallel_for" in called
    assert called <= RUNTIME
    packed = PACKED[target.architecture].format({16: "x", 32: "y", 64: "z"}[target.vector_bytes])
    assert len(re.findall(packed, text)) >= 8
    assert len(re.findall(SCALAR[target.architecture], text)) <= MOST_SCALAR


@pytest.mark.parametrize("target", TARGETS, ids=name_of)
def test_a_scalarised_loop_would_be_noticed(target):
    @k.define(x=k.array("float32", "n"))
    def one_lane_at_a_time(x):
        for start in k.loop(0, x.shape[0], 4):
            for lane in range(4):
                x[start + lane] = decay(x[start + lane], bits=32)

    function = one_lane_at_a_time.trace(target.vector_bytes)
    function.parameters += function.parameters[0].shape
    text = source(function, target, "assembly")
    assert len(re.findall(SCALAR[target.architecture], text)) > MOST_SCALAR


@pytest.mark.parametrize(
    ("target", "dtype", "instruction"),
    [
        ("haswell", "float16", "vcvtph2ps"),
        ("haswell", "uint8", "vpackuswb"),
        ("skylake-avx512", "float32", "{%k"),
        ("icelake-server", "uint8", "vpsadbw"),
        ("icelake-server", "uint8", "2b\t"),  # vpermi2b or vpermt2b.
        ("neoverse-n1", "float16", "fcvtl"),
        ("neoverse-n1", "float32", "prfm"),
    ],
)
def test_named_instructions(target, dtype, instruction):
    assert instruction in assembly("softmax", dtype, (64, 1000), target_named(target))
