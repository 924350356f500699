"""Stockham passes over vectors of problems. A table lists them, so one kernel takes any length."""

from __future__ import annotations

from collections.abc import Sequence

from lanewise import kernel as k
from lanewise.ir.dtypes import DType
from lanewise.ir.expressions import Operand, as_index
from lanewise.kernel.trace import buffer_parameter, scalar_parameter
from lanewise.ops.fourier.codelets import Complex, transform


class Twiddles:
    """The kernel's view of its `Tables`. Making it adds their parameters."""

    def __init__(self, dtype: DType) -> None:
        self.passes = k.Array(buffer_parameter("passes", "int64"))
        self.values = k.Array(buffer_parameter("twiddles", dtype))

    def pair(self, at: k.Expr, lanes: int = 1) -> Complex:
        return Complex(*(self.values[k.chunk(at + part * lanes, lanes)] for part in range(2)))

    def planes(self, name: str) -> Planes:
        return Planes(self.values, *(scalar_parameter(f"{name}_{part}") for part in ("re", "im")))


class Planes:
    """Complex numbers in order: the real parts from one offset, the imaginary from another."""

    def __init__(self, memory: k.Array, re: k.Expr, im: k.Expr) -> None:
        self.memory, self.offsets = memory, (re, im)

    def __getitem__(self, at: k.Chunk | k.Expr) -> Complex:
        piece = at.whole if isinstance(at, k.Chunk) else k.chunk(at, 1)
        return Complex(*(self.memory[piece.moved(offset)] for offset in self.offsets))

    def __setitem__(self, piece: k.Chunk, value: Complex) -> None:
        for offset, part in zip(self.offsets, value, strict=True):
            self.memory[piece.moved(offset)] = part


class Workspace:
    """Slots that each hold a vector of real parts, then one of imaginary parts."""

    def __init__(
        self, dtype: DType, slots: k.Expr, twiddles: Twiddles, radices: Sequence[int]
    ) -> None:
        self.lanes, self.twiddles, self.radices = k.lanes(dtype), twiddles, radices
        self.memory = k.allocate(dtype, 2 * self.lanes * slots, "work")
        self.zero = Complex(*[k.constant(0, dtype, self.lanes)] * 2)
        self._run = k.routine(self.run_passes)

    def part(self, slot: Operand, part: Operand) -> k.Chunk:
        return k.chunk(slot * (2 * self.lanes) + part * self.lanes, self.lanes)

    def __getitem__(self, slot: k.Expr) -> Complex:
        return self.load(slot * (2 * self.lanes))

    def __setitem__(self, slot: k.Expr, value: Complex) -> None:
        self.store(slot * (2 * self.lanes), value)

    def load(self, start: k.Expr) -> Complex:
        return Complex(*(self.memory[k.chunk(start + at, self.lanes)] for at in (0, self.lanes)))

    def store(self, start: k.Expr, value: Complex) -> None:
        for at, vector in zip((0, self.lanes), value, strict=True):
            self.memory[k.chunk(start + at, self.lanes)] = vector

    def series(self, first: k.Expr, step: k.Expr, count: int) -> list[k.Expr]:
        """Where some evenly spaced slots start, each found from the one before.

        Seeing a plain loop, LLVM would keep a pointer for each, and run out of registers. The
        `xor` with a zero that it cannot see hides the pattern.
        """
        starts, distance = [first * (2 * self.lanes) ^ step >> 63], step * (2 * self.lanes)
        while len(starts) < count:
            starts.append(starts[-1] + distance)
        return starts

    def transform(
        self, passes: k.Expr, abreast: Operand, source: Operand, spare: Operand
    ) -> tuple[k.Expr, k.Expr]:
        """Point i of problem j is in slot `source + i * abreast + j`.

        Gives where the result is, which is `source` or `spare`, and then the other.
        """
        self._run(passes, abreast, source, spare)
        result = k.where(self.twiddles.passes[passes] & 1 == 0, as_index(source), spare)
        return result, source + spare - result

    def run_passes(self, passes: k.Expr, abreast: k.Expr, source: k.Expr, spare: k.Expr) -> None:
        table = self.twiddles.passes
        run, first = k.Variable(abreast, "run"), k.Variable(source, "first")
        for entry in k.loop(passes + 1, passes + 1 + 3 * table[passes], 3, name="pass"):
            radix, sets, offset = (table[entry + field] for field in range(3))
            second = source + spare - first.get()
            for each in self.radices:
                with k.when(radix == each):
                    self._pass(each, sets, offset, run.get(), first.get(), second)
            run.set(run.get() * radix)
            first.set(second)

    def _pass(
        self, radix: int, sets: k.Expr, offset: k.Expr, run: k.Expr, source: k.Expr, target: k.Expr
    ) -> None:
        """Each set of twiddles serves a run of neighbouring slots. The first set is all ones."""

        def butterflies(number: k.Expr, twiddled: bool) -> None:
            for at in k.loop(run, name="slot"):
                inputs = self.series(source + number * run + at, sets * run, radix)
                outputs = self.series(target + number * radix * run + at, run, radix)
                for j, value in transform(lambda j: self.load(inputs[j]), range(radix)):
                    if twiddled and j:
                        place = offset + number * (2 * radix - 2) + (2 * j - 2)
                        value = value.times(self.twiddles.pair(place))
                    self.store(outputs[j], value)

        butterflies(k.constant(0), twiddled=False)
        for number in k.loop(1, sets, name="set"):
            butterflies(number, twiddled=True)
