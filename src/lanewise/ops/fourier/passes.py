"""Stockham passes over vectors of problems. A table lists them, so one kernel takes any length."""

from __future__ import annotations

from lanewise import kernel as k
from lanewise.ir.dtypes import DType
from lanewise.ir.expressions import Operand, as_index
from lanewise.kernel.trace import buffer_parameter, scalar_parameter
from lanewise.ops.fourier.codelets import Complex, transform, turned_pair
from lanewise.ops.fourier.plan import LARGEST_LOOPED_PRIME, LOOPED_OUTPUTS, FourierPlan


class Twiddles:
    """The kernel's view of its `Tables`. Making it adds their parameters."""

    def __init__(self, dtype: DType) -> None:
        self.passes = k.Array(buffer_parameter("passes", "int64"))
        self.values = k.Array(buffer_parameter("twiddles", dtype))

    def pair(self, index: k.Expr, lanes: int = 1) -> Complex:
        return Complex(*(self.values[k.chunk(index + part * lanes, lanes)] for part in range(2)))

    def planes(self, name: str) -> Planes:
        return Planes(self.values, *(scalar_parameter(f"{name}_{part}") for part in ("re", "im")))


class Planes:
    """Complex numbers in order: the real parts from one offset, the imaginary from another."""

    def __init__(self, memory: k.Array, re: k.Expr, im: k.Expr) -> None:
        self.memory, self.offsets = memory, (re, im)

    def __getitem__(self, index: k.Chunk | k.Expr) -> Complex:
        chunk = index.whole if isinstance(index, k.Chunk) else k.chunk(index, 1)
        return Complex(*(self.memory[chunk.moved(offset)] for offset in self.offsets))

    def __setitem__(self, chunk: k.Chunk, value: Complex) -> None:
        for offset, part in zip(self.offsets, value, strict=True):
            self.memory[chunk.moved(offset)] = part


class ComplexSlots:
    """Slots that each hold a vector of real parts, then one of imaginary parts."""

    def __init__(self, dtype: DType, slots: k.Expr, twiddles: Twiddles, plan: FourierPlan) -> None:
        self.lanes, self.twiddles, self.plan = k.lanes(dtype), twiddles, plan
        self.memory = k.allocate(dtype, 2 * self.lanes * slots, "work")
        self.zero = Complex.zero(dtype, self.lanes)
        self._run = k.routine(self.run_passes)

    def part(self, slot: Operand, part: Operand) -> k.Chunk:
        return k.chunk(slot * (2 * self.lanes) + part * self.lanes, self.lanes)

    def __getitem__(self, slot: k.Expr) -> Complex:
        return self.load(slot * (2 * self.lanes))

    def __setitem__(self, slot: k.Expr, value: Complex) -> None:
        self.store(slot * (2 * self.lanes), value)

    def load(self, start: k.Expr) -> Complex:
        return Complex(
            *(self.memory[k.chunk(start + offset, self.lanes)] for offset in (0, self.lanes))
        )

    def store(self, start: k.Expr, value: Complex) -> None:
        for offset, vector in zip((0, self.lanes), value, strict=True):
            self.memory[k.chunk(start + offset, self.lanes)] = vector

    def series(self, first: k.Expr, step: k.Expr, count: int) -> list[k.Expr]:
        """Where some evenly spaced slots start, each found from the one before.

        Seeing a plain loop, LLVM would keep a pointer for each, and run out of registers. The
        `xor` with a zero that it cannot see hides the pattern.
        """
        starts = [(first * (2 * self.lanes)) ^ (step >> 63)]
        distance = step * (2 * self.lanes)
        while len(starts) < count:
            starts.append(starts[-1] + distance)
        return starts

    def transform(
        self, passes: k.Expr, batch: Operand, source: Operand, spare: Operand
    ) -> tuple[k.Expr, k.Expr]:
        """Transform a batch, in which point i of problem j is in slot `source + i * batch + j`.

        Returns where the result is, which is `source` or `spare`, and then the other of the two.
        """
        self._run(passes, batch, source, spare)
        has_even_passes = (self.twiddles.passes[passes] & 1) == 0
        result = k.where(has_even_passes, as_index(source), spare)
        return result, source + spare - result

    def run_passes(self, passes: k.Expr, batch: k.Expr, source: k.Expr, spare: k.Expr) -> None:
        table = self.twiddles.passes
        run, first = k.Variable(batch, "run"), k.Variable(source, "first")
        for entry in k.loop(passes + 1, passes + 1 + 3 * table[passes], 3, name="pass"):
            radix, sets, offset = (table[entry + field] for field in range(3))
            second = source + spare - first.get()
            for unrolled in self.plan.radices:
                with k.when(radix == unrolled):
                    self._pass(unrolled, sets, offset, run.get(), first.get(), second)
            if self.plan.loops:
                with k.when((radix > self.plan.largest_prime) & ((radix & 1) == 1)):
                    self._looped_pass(radix, sets, offset, run.get(), first.get(), second)
            run.set(run.get() * radix)
            first.set(second)

    def _pass(
        self, radix: int, sets: k.Expr, offset: k.Expr, run: k.Expr, source: k.Expr, target: k.Expr
    ) -> None:
        """Each set of twiddles serves a run of neighbouring slots. The first set is all ones."""

        def butterflies(number: k.Expr, twiddled: bool) -> None:
            for slot in k.loop(run, name="slot"):
                inputs = self.series(source + number * run + slot, sets * run, radix)
                outputs = self.series(target + number * radix * run + slot, run, radix)
                for j, value in transform(lambda j: self.load(inputs[j]), range(radix)):
                    if twiddled and j:
                        place = offset + number * (2 * radix - 2) + (2 * j - 2)
                        value = value.times(self.twiddles.pair(place))
                    self.store(outputs[j], value)

        butterflies(k.constant(0), twiddled=False)
        for number in k.loop(1, sets, name="set"):
            butterflies(number, twiddled=True)

    def _looped_pass(
        self,
        radix: k.Expr,
        sets: k.Expr,
        offset: k.Expr,
        run: k.Expr,
        source: k.Expr,
        target: k.Expr,
    ) -> None:
        """For any odd radix. Mirrored inputs share cosines, and mirrored outputs share sums."""
        half, lanes, twiddles = radix >> 1, self.lanes, self.twiddles
        folded = k.allocate(self.memory.dtype, (LARGEST_LOOPED_PRIME // 2, 4 * lanes), "folded")
        parts = [k.chunk(start, lanes) for start in range(0, 4 * lanes, lanes)]
        roots = offset + sets * (2 * radix - 2)
        for number in k.loop(sets, name="set"):
            for slot in k.loop(run, name="slot"):
                inputs = source + number * run + slot
                outputs = target + number * radix * run + slot
                first = Complex(*map(k.let, self[inputs]))
                total = [k.Variable(part, "total") for part in first]
                for term in k.loop(half, name="term"):
                    low = self[inputs + (term + 1) * sets * run]
                    high = self[inputs + (radix - 1 - term) * sets * run]
                    for part, value in zip(parts, (*low.plus(high), *high.minus(low)), strict=True):
                        folded[term, part] = value
                    for variable, value in zip(total, low.plus(high), strict=True):
                        variable.set(variable.get() + value)
                self[outputs] = Complex(*(variable.get() for variable in total))
                for block in k.loop(0, half, LOOPED_OUTPUTS, name="block"):
                    pairs = self._mirrored_outputs(first, folded, half, roots + 2 * block * half)
                    for index, pair in enumerate(pairs):
                        with k.when(block + index < half):
                            places = block + index + 1, radix - 1 - block - index
                            for j, result in zip(places, pair, strict=True):
                                twiddle = twiddles.pair(offset + 2 * (number * (radix - 1) + j - 1))
                                self[outputs + j * run] = result.times(twiddle)

    def _mirrored_outputs(
        self, first: Complex, folded: k.Array, terms: k.Expr, roots: k.Expr
    ) -> list[tuple[Complex, Complex]]:
        """A block of outputs. Each term of `folded` is a sum, for cosines, and a difference."""
        sums = [[k.Variable(x, "sum") for x in (*first, *self.zero)] for _ in range(LOOPED_OUTPUTS)]
        for term in k.loop(terms, name="term"):
            values = [folded[term, k.chunk(part * self.lanes, self.lanes)] for part in range(4)]
            for index, variables in enumerate(sums):
                root = self.twiddles.pair(roots + 2 * (term * LOOPED_OUTPUTS + index))
                factors = root.re, root.re, root.im, root.im
                for variable, value, factor in zip(variables, values, factors, strict=True):
                    variable.set(k.multiply_add(value, factor, variable.get()))
        totals = [[variable.get() for variable in variables] for variables in sums]
        return [turned_pair(Complex(*parts[:2]), Complex(*parts[2:])) for parts in totals]
