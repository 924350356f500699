"""The kernels for many short problems: one to a lane."""

from __future__ import annotations

from operator import or_

from lanewise import kernel as k
from lanewise.ir.dtypes import INDEX
from lanewise.ir.expressions import Operand, as_index
from lanewise.kernel.bits import power_of_two_above
from lanewise.ops.ordering.job import OrderingJob
from lanewise.ops.ordering.keys import Packing, field
from lanewise.ops.ordering.networks import SortingNetwork
from lanewise.ops.ordering.plan import RUN
from lanewise.ops.ordering.quicksort import Sorter


def in_lanes(job: OrderingJob, run: int, merges: bool, by_columns: bool) -> None:
    """Unless it `merges`, no problem is longer than a `run`."""
    lanes = k.lanes(job.key)
    tallest = power_of_two_above(k.maximum(job.length, RUN))
    height = tallest if merges else k.constant(max(run, lanes))
    across, groups = _groups(job, by_columns)
    for begin, end in k.parallel_ranges(groups, cost=job.length * lanes * job.key.bytes // 4):
        network = SortingNetwork(job.key, height, job.ranks)
        keys = SortingNetwork(job.key, height, False) if job.ranks else network
        mover = _Columns(job, across) if by_columns else _Rows(job, height)

        def sort_lanes(wanted: Operand, count: Operand) -> None:
            """At least the first `wanted` come out in order."""
            for at in k.loop(count, height if merges else run):
                network[at] = network.padding
            network.sort_runs(as_index(count), run)
            if merges and job.ranks:
                with k.when(as_index(wanted) <= RUN):
                    network.select(as_index(count))
            if merges:
                with k.when(as_index(wanted) > RUN):
                    network.merge(as_index(count), across_lanes=False)

        sort = k.routine(sort_lanes) if job.ranks and merges else sort_lanes
        packing = Packing(job.key, job.length) if job.ranks else None
        for group in k.loop(begin, end, name="group"):
            mover.fill(group, keys)
            if packing is None:
                sort(RUN + 1, job.length)
            else:
                _rank(keys, network, packing, job, sort, merges)
            mover.drain(group, network, packing)


def best_in_lanes(job: OrderingJob, held: int, by_columns: bool) -> None:
    """For the first few of an order. Each key in turn is inserted among the best so far."""
    lanes, (across, groups) = k.lanes(job.key), _groups(job, by_columns)
    height = k.constant(lanes) if by_columns else power_of_two_above(k.maximum(job.length, RUN))
    for begin, end in k.parallel_ranges(groups, cost=job.length * held):
        staged = SortingNetwork(job.key, k.maximum(height, held), False)
        mover = _Columns(job, across) if by_columns else _Rows(job, height)
        for group in k.loop(begin, end, name="group"):
            if isinstance(mover, _Rows):
                mover.fill(group, staged)
            start = k.constant(job.key.highest, job.key, lanes)
            best, origins = (
                [k.Variable(start, name) for _ in range(held)] for name in ("best", "origin")
            )
            for at in k.loop(job.length, name="position"):
                key = k.let(mover.load(group, at) if isinstance(mover, _Columns) else staged[at])
                origin = k.splat(at.astype(job.key), lanes)
                # A tie stays behind, unless the place is still empty.
                beats = [
                    k.let((key < each.get()) | (at <= place)) for place, each in enumerate(best)
                ]
                for place in reversed(range(held)):
                    moved = k.maximum(best[place - 1].get(), key) if place else key
                    its = (
                        k.where(beats[place - 1], origins[place - 1].get(), origin)
                        if place
                        else origin
                    )
                    best[place].set(k.minimum(best[place].get(), moved))
                    origins[place].set(k.where(beats[place], its, origins[place].get()))
            for place, each in enumerate(origins):
                staged[k.constant(place)] = each.get()
            mover.drain(group, staged, None)


def _groups(job: OrderingJob, by_columns: bool) -> tuple[k.Expr, k.Expr]:
    """How many vectors of problems lie side by side, and how many there are in all."""
    lanes = k.lanes(job.key)
    across = ((job.columns if by_columns else job.outer) + lanes - 1) // lanes
    return across, across * job.outer if by_columns else across


def _rank(
    keys: SortingNetwork,
    words: SortingNetwork,
    packing: Packing,
    job: OrderingJob,
    sort: Sorter,
    merges: bool,
) -> None:
    """Sort by each key's leading bits. If those tie, sort again by the run of ties and the rest."""
    low, high = (k.Variable(keys[k.constant(0)], name) for name in ("low", "high"))
    for at in k.loop(1, job.length):
        low.set(k.minimum(low.get(), keys[at]))
        high.set(k.maximum(high.get(), keys[at]))
    least = low.get()
    top = k.let(k.bit_length(k.across_lanes(or_, high.get() - least)), "top")
    bottom = k.maximum(top - packing.room, 0)
    for at in k.loop(job.length):
        words[at] = packing.pack(field(keys[at], least, top, bottom), at)
    sort(job.kept + 1, job.length)  # One more shows a tie at the cut.

    ties = k.Variable(k.constant(False, lanes=words.lanes), "ties")
    for at in k.loop(1, k.where(bottom > 0, k.minimum(job.kept + 1, job.length), 0)):
        ties.set(ties.get() | packing.tied(words[at - 1], words[at]))
    with k.when(k.any_lane(ties.get())):
        if merges:
            with k.when(job.kept < RUN):
                sort(job.length, job.length)
        previous, run = k.Variable(words[k.constant(0)], "previous"), k.Variable(least * 0, "run")
        latest = k.Variable(k.constant(job.key.lowest, job.key, words.lanes), "latest")
        disorder = k.Variable(k.constant(False, lanes=words.lanes), "disorder")
        for at in k.loop(job.length):
            index = packing.index(word := words[at])
            run.set(run.get() + (~packing.tied(previous.get(), word)).astype(job.key))
            previous.set(word)
            key = keys.memory[index.astype(INDEX) * words.lanes + k.iota(words.lanes)]
            rest = field(key, least, bottom, k.constant(0)).view(job.key)
            words[at] = word = packing.pack(run.get() << bottom.astype(job.key) | rest, index)
            disorder.set(disorder.get() | (word < latest.get()))
            latest.set(word)
        with k.when(k.any_lane(disorder.get())):
            sort(job.kept, job.length)


class _Columns:
    def __init__(self, job: OrderingJob, across: k.Expr) -> None:
        self.job, self.across, self.lanes = job, across, k.lanes(job.key)

    def _strip(self, group: k.Expr) -> k.Chunk:
        start = group % self.across * self.lanes
        return k.chunk(start, self.lanes, self.job.columns - start)

    def load(self, group: k.Expr, at: k.Expr) -> k.Expr:
        return self.job.load((group // self.across, at), self._strip(group))

    def fill(self, group: k.Expr, keys: SortingNetwork) -> None:
        for at in k.loop(self.job.length, name="position"):
            keys[at] = self.load(group, at)

    def drain(self, group: k.Expr, words: SortingNetwork, packing: Packing | None) -> None:
        for at in k.loop(self.job.kept, name="position"):
            result = packing.index(words[at]) if packing else words[at]
            self.job.store((group // self.across, at), self._strip(group), result)


class _Rows:
    """Rows go through a staging area, so that the job's load and store are each traced once."""

    def __init__(self, job: OrderingJob, height: k.Expr) -> None:
        self.job, self.lanes = job, k.lanes(job.key)
        # The odd width keeps its rows from meeting in the same sets of the cache.
        self.staged = k.allocate(job.key, (self.lanes, height + self.lanes), "staged")

    def fill(self, group: k.Expr, keys: SortingNetwork) -> None:
        job, lanes = self.job, self.lanes
        for lane in k.loop(lanes, name="lane"):
            row = k.minimum(group * lanes + lane, job.outer - 1)
            for piece in k.vector_loop(job.length, lanes=lanes):
                self.staged[lane, piece.whole] = job.load((row,), piece)
        for start in k.loop(0, job.length, lanes):
            tile = [self.staged[lane, k.chunk(start, lanes)] for lane in range(lanes)]
            for step, vector in enumerate(k.transpose(tile)):
                keys[start + step] = vector

    def drain(self, group: k.Expr, words: SortingNetwork, packing: Packing | None) -> None:
        job, lanes = self.job, self.lanes
        for start in k.loop(0, job.kept, lanes):
            last = job.length - 1  # Beyond it, nothing need have been written.
            tile = [words[k.minimum(start + at, last)] for at in range(lanes)]
            for step, vector in enumerate(k.transpose(tile)):
                self.staged[step, k.chunk(start, lanes)] = vector
        for lane in k.loop(k.minimum(lanes, job.outer - group * lanes), name="lane"):
            for piece in k.vector_loop(job.kept, lanes=lanes):
                result = self.staged[lane, piece.whole]
                result = packing.index(result) if packing else result
                job.store((group * lanes + lane,), piece, result)
