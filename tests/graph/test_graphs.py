import numpy as np
import pytest

from lanewise.graph.nodes import Value, building
from lanewise.graph.rewriting import rewrite
from lanewise.graph.types import FLOAT32, TensorType
from lanewise.graph.verifier import verify
from lanewise.ir.errors import ProgramError
from lanewise.ir.sizes import symbol
from lanewise.ops.composites.norms import rms_norm
from lanewise.ops.composites.shapes import transpose


def example():
    with building() as graph:
        x = graph.input(TensorType((symbol("rows"), 4), FLOAT32))
        gain = graph.input(TensorType((4,), FLOAT32))
        _ = -x
        graph.label = "first\nnorm"
        graph.outputs = [transpose(rms_norm(x * x + x * x, gain, axes=(1,), epsilon=0.5), [1, 0])]
    return graph


def test_common_work_is_shared_and_unread_work_dropped():
    assert str(rewrite(example())).splitlines() == [
        "input0: float32[rows, 4]",
        "input1: float32[4]",
        r"t0: float32[rows, 4] = multiply(input0, input0)  # 'first\nnorm'",
        r"t1: float32[rows, 4] = add(t0, t0)  # 'first\nnorm'",
        r"t2: float32[rows, 4] = rms_norm(t1, input1, axes=(1,), epsilon=0.5)  # 'first\nnorm'",
        r"t3: float32[4, rows] = view(t2, index=[i1, i0])  # 'first\nnorm'",
        "return t3",
    ]


def test_the_verifier_finds_each_kind_of_damage():
    verify(example())
    (graph := example()).nodes.reverse()
    with pytest.raises(ProgramError, match="not defined before"):
        verify(graph)
    (graph := example()).nodes[1].results[0].type = TensorType((4,), np.dtype(int))
    with pytest.raises(ProgramError, match="its rule gives"):
        verify(graph)
    (graph := example()).outputs.append(Value(TensorType((), FLOAT32)))
    with pytest.raises(ProgramError, match="an output"):
        verify(graph)


def test_a_long_chain_needs_no_deep_stack():
    with building() as graph:
        x = graph.input(TensorType((3,), FLOAT32))
        for _ in range(5000):
            x = -x
        graph.outputs = [x]
    assert len(rewrite(graph).nodes) == 5000
