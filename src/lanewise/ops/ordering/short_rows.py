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
        transfer = _Columns(job, across) if by_columns else _Rows(job, height)

        def sort_lanes(wanted: Operand, count: Operand) -> None:
            """At least the first `wanted` come out in order."""
            for position in k.loop(count, height if merges else run):
                network[position] = network.padding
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
            transfer.gather(group, keys)
            if packing is None:
                sort(RUN + 1, job.length)
            else:
                _rank(keys, network, packing, job, sort, merges)
            transfer.scatter(group, network, packing)


def best_in_lanes(job: OrderingJob, held: int, by_columns: bool) -> None:
    """For the first few of an order. Each key in turn is inserted among the best so far."""
    lanes = k.lanes(job.key)
    across, groups = _groups(job, by_columns)
    height = k.constant(lanes) if by_columns else power_of_two_above(k.maximum(job.length, RUN))
    for begin, end in k.parallel_ranges(groups, cost=job.length * held):
        staged = SortingNetwork(job.key, k.maximum(height, held), False)
        transfer = _Columns(job, across) if by_columns else _Rows(job, height)
        for group in k.loop(begin, end, name="group"):
            if isinstance(transfer, _Rows):
                transfer.gather(group, staged)
            start = k.constant(job.key.highest, job.key, lanes)
            best = [k.Variable(start, "best") for _ in range(held)]
            origins = [k.Variable(start, "origin") for _ in range(held)]
            for position in k.loop(job.length, name="position"):
                key = k.let(
                    transfer.load(group, position)
                    if isinstance(transfer, _Columns)
                    else staged[position]
                )
                origin = k.splat(position.astype(job.key), lanes)
                # A tie stays behind, unless the place is still empty.
                beats = [
                    k.let((key < held_key.get()) | (position <= place))
                    for place, held_key in enumerate(best)
                ]
                for place in reversed(range(held)):
                    moved, new_origin = key, origin
                    if place:  # If the key beats the one before, that one moves down to here.
                        moved = k.maximum(best[place - 1].get(), key)
                        new_origin = k.where(beats[place - 1], origins[place - 1].get(), origin)
                    best[place].set(k.minimum(best[place].get(), moved))
                    origins[place].set(k.where(beats[place], new_origin, origins[place].get()))
            for place, held_origin in enumerate(origins):
                staged[k.constant(place)] = held_origin.get()
            transfer.scatter(group, staged, None)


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
    for position in k.loop(1, job.length):
        low.set(k.minimum(low.get(), keys[position]))
        high.set(k.maximum(high.get(), keys[position]))
    least = low.get()
    top = k.let(k.bit_length(k.across_lanes(or_, high.get() - least)), "top")
    bottom = k.maximum(top - packing.room, 0)
    for position in k.loop(job.length):
        words[position] = packing.pack(field(keys[position], least, top, bottom), position)
    sort(job.kept + 1, job.length)  # One more shows a tie at the cut.

    is_unsettled = k.Variable(False, "is_unsettled")
    with k.when((bottom > 0) & (job.kept >= job.length)):
        is_unsettled.set(~_settle_few_ties(keys, words, packing, job.length))
    with k.when((bottom > 0) & (job.kept < job.length)):
        ties = k.Variable(k.constant(False, lanes=words.lanes), "ties")
        for position in k.loop(1, job.kept + 1):
            ties.set(ties.get() | packing.tied(words[position - 1], words[position]))
        is_unsettled.set(k.any_lane(ties.get()))
    with k.when(is_unsettled.get()):
        if merges:
            with k.when(job.kept < RUN):
                sort(job.length, job.length)
        previous = k.Variable(words[k.constant(0)], "previous")
        run = k.Variable(least * 0, "run")  # The number of the current run of ties.
        latest = k.Variable(k.constant(job.key.lowest, job.key, words.lanes), "latest")
        disorder = k.Variable(k.constant(False, lanes=words.lanes), "disorder")
        for position in k.loop(job.length):
            word = words[position]
            index = packing.index(word)
            run.set(run.get() + (~packing.tied(previous.get(), word)).astype(job.key))
            previous.set(word)
            key = keys.memory[index.astype(INDEX) * words.lanes + k.iota(words.lanes)]
            rest = field(key, least, bottom, k.constant(0)).view(job.key)
            word = packing.pack((run.get() << bottom.astype(job.key)) | rest, index)
            words[position] = word
            disorder.set(disorder.get() | (word < latest.get()))
            latest.set(word)
        with k.when(k.any_lane(disorder.get())):
            sort(job.kept, job.length)


def _settle_few_ties(
    keys: SortingNetwork, words: SortingNetwork, packing: Packing, length: k.Expr
) -> k.Expr:
    """Insertion sort by whole keys, of the words that tie. Gives whether it finished.

    It takes one lane at a time, and gives up before that costs as much as gathering every key.
    """
    lanes, steps_left = words.lanes, k.Variable(length, "steps_left")
    for position in k.loop(1, length):
        ties = k.mask_bits(packing.tied(words[position - 1], words[position]))
        for lane in k.lanes_where(k.where(steps_left.get() > 0, ties, 0)):
            slot = k.Variable(position * lanes + lane, "slot")
            for _ in k.while_loop(lambda: slot.get() >= lanes):
                places = slot.get() - lanes, slot.get()
                before, after = (words.memory[place] for place in places)
                first, second = (
                    keys.memory[packing.index(word).astype(INDEX) * lanes + lane]
                    for word in (before, after)
                )
                swaps = second < first
                words.memory[places[0]] = k.where(swaps, after, before)
                words.memory[places[1]] = k.where(swaps, before, after)
                slot.set(k.where(swaps, places[0], 0))
                steps_left.set(steps_left.get() - 1)
    return steps_left.get() > 0


class _Columns:
    """Moves a vector of neighbouring columns into a network and out again."""

    def __init__(self, job: OrderingJob, across: k.Expr) -> None:
        self.job, self.across, self.lanes = job, across, k.lanes(job.key)

    def _strip(self, group: k.Expr) -> k.Chunk:
        start = group % self.across * self.lanes
        return k.chunk(start, self.lanes, self.job.columns - start)

    def load(self, group: k.Expr, position: k.Expr) -> k.Expr:
        return self.job.load((group // self.across, position), self._strip(group))

    def gather(self, group: k.Expr, keys: SortingNetwork) -> None:
        for position in k.loop(self.job.length, name="position"):
            keys[position] = self.load(group, position)

    def scatter(self, group: k.Expr, words: SortingNetwork, packing: Packing | None) -> None:
        for position in k.loop(self.job.kept, name="position"):
            result = packing.index(words[position]) if packing else words[position]
            self.job.store((group // self.across, position), self._strip(group), result)


class _Rows:
    """Moves a vector of rows into a network and out again, transposing them.

    They go through a staging area, so that the job's load and store are each traced once.
    """

    def __init__(self, job: OrderingJob, height: k.Expr) -> None:
        self.job, self.lanes = job, k.lanes(job.key)
        # The odd width keeps its rows from meeting in the same sets of the cache.
        self.staged = k.allocate(job.key, (self.lanes, height + self.lanes), "staged")

    def gather(self, group: k.Expr, keys: SortingNetwork) -> None:
        job, lanes = self.job, self.lanes
        for lane in k.loop(lanes, name="lane"):
            row = k.minimum(group * lanes + lane, job.outer - 1)
            for chunk in k.vector_loop(job.length, lanes=lanes):
                self.staged[lane, chunk.whole] = job.load((row,), chunk)
        for start in k.loop(0, job.length, lanes):
            tile = [self.staged[lane, k.chunk(start, lanes)] for lane in range(lanes)]
            for step, vector in enumerate(k.transpose(tile)):
                keys[start + step] = vector

    def scatter(self, group: k.Expr, words: SortingNetwork, packing: Packing | None) -> None:
        job, lanes = self.job, self.lanes
        for start in k.loop(0, job.kept, lanes):
            last = job.length - 1  # Beyond it, nothing need have been written.
            tile = [words[k.minimum(start + position, last)] for position in range(lanes)]
            for step, vector in enumerate(k.transpose(tile)):
                self.staged[step, k.chunk(start, lanes)] = vector
        for lane in k.loop(k.minimum(lanes, job.outer - group * lanes), name="lane"):
            # A gather costs as much for an idle lane, and a top-k's rows are short.
            for chunk in k.vector_loop(job.kept, lanes=k.lanes(INDEX) if job.ranks else lanes):
                result = self.staged[lane, chunk.whole]
                result = packing.index(result) if packing else result
                job.store((group * lanes + lane,), chunk, result)
