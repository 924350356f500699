import numpy as np
import pytest

import lanewise as lw
from lanewise import te
from lanewise.ir.interpreter import IrInterpreter
from lanewise.ir.statements import Prefetch
from lanewise.runtime.host import host_target
from tests.support.guard import guarded


@pytest.fixture
def prefetched(monkeypatch):
    """The buffer, element and intent of each prefetch that the interpreter meets."""
    seen, execute = [], IrInterpreter.execute

    def recording(machine, statement):
        if isinstance(statement, Prefetch):
            seen.append((statement.buffer.name, machine.scalar(statement.index), statement.write))
        execute(machine, statement)

    monkeypatch.setattr(IrInterpreter, "execute", recording)
    return seen


class Rows:
    def __init__(self):
        self.x = x = te.placeholder((5, 40), name="x")
        self.twice = twice = te.compute((5, 40), lambda i, j: x[i, j] * 2, "twice")
        self.y = y = te.compute((4, 40), lambda i, j: twice[i, j] + twice[i + 1, j], "y")
        self.s, (self.i, self.j) = te.create_schedule(y.op), y.op.axis
        self.s[twice].compute_at(self.s[y], self.i)

    def check(self, target):
        data, out = np.arange(200, dtype="f4").reshape(5, 40), np.empty((4, 40), "f4")
        function = lw.build(self.s, [self.x, self.y], target)
        function(guarded(data), out)
        assert np.array_equal(out, 2 * (data[:-1] + data[1:]))
        return function


def test_each_line_that_a_later_step_reads_is_asked_for(prefetched):
    rows = Rows()
    rows.s[rows.y].prefetch(rows.x, rows.i, 2)
    rows.check("interpreter")
    starts = [40 * (step + 2 + row) for step in range(4) for row in range(2)]
    assert prefetched == [("x", start + line, False) for start in starts for line in (0, 16, 32)]


def test_the_reads_of_a_stencil_share_their_lines(prefetched):
    rows = Rows()
    rows.s[rows.twice].compute_root()
    rows.s[rows.y].prefetch(rows.twice, rows.i, 1)
    rows.check("interpreter")
    assert len(prefetched) == 4 * 2 * 3


def test_a_result_is_prefetched_for_writing(prefetched):
    rows = Rows()
    outer, _ = rows.s[rows.y].split(rows.j, 8)
    rows.s[rows.y].prefetch(rows.y, outer, 3)
    rows.check("interpreter")
    assert prefetched == [("y", start + 24, True) for start in range(0, 160, 8)]


def test_it_is_an_instruction_that_may_pass_the_end():
    rows = Rows()
    rows.s[rows.y].prefetch(rows.x, rows.i, 1000)
    rows.s[rows.y].vectorize(rows.j)
    mnemonic = "prfm" if host_target().architecture == "aarch64" else "prefetcht0"
    assert mnemonic in rows.check("cpu").get_source("asm")


@pytest.mark.parametrize(
    ("act", "words"),
    [
        (lambda r, stage: stage.prefetch(r.x, r.j, 1), "does not read"),
        (lambda r, stage: stage.prefetch(te.placeholder((3,)), r.i, 1), "does not read"),
        (lambda r, stage: stage.prefetch(r.twice, r.i, 1), "computed inside"),
        (lambda r, stage: stage.prefetch(r.x, r.i, -1), "at least 0"),
        (lambda r, stage: stage.prefetch("x", r.i, 1), "only a tensor"),
        (lambda r, stage: (stage.prefetch(r.y, r.j, 1), stage.vectorize(r.j)), "vectorized"),
    ],
)
def test_illegal_prefetches(act, words):
    rows = Rows()
    with pytest.raises(lw.Error, match=f"'y'.*{words}"):
        act(rows, rows.s[rows.y])
        lw.lower(rows.s, [rows.x, rows.y])


def test_a_gather_is_refused():
    x, rows = te.placeholder((9,)), te.placeholder((4,), "int32")
    y = te.compute((4,), lambda i: x[rows[i]])
    s = te.create_schedule(y.op)
    s[y].prefetch(x, y.op.axis[0], 1)
    with pytest.raises(lw.Error, match="depend on data"):
        lw.lower(s, [x, rows, y])
