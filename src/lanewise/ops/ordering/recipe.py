"""Puts a sorting kernel together from a plan, and from load and store functions."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

from lanewise import kernel as k
from lanewise.codegen.targets import Target
from lanewise.ir.dtypes import INDEX, DType
from lanewise.ir.statements import Function
from lanewise.kernel.trace import scalar_parameter, tracing
from lanewise.kernel.views import Indices, Strided
from lanewise.ops.fused import View
from lanewise.ops.layout import Structure
from lanewise.ops.ordering.keys import key_dtype, to_element, to_key, with_ties
from lanewise.ops.ordering.plan import OrderingAlgorithm, OrderingPlan
from lanewise.ops.ordering.words import Words


class OrderRecipe(NamedTuple):
    """The arrays are named by their roles, sources first.

    `x` is put in order, up to its `counts` if there are any. It gives the `sorted` elements, or
    their `indices`, or both. A `payload` is `carried` along, in `parts` words to an element.
    """

    arrays: tuple[tuple[str, DType], ...]
    descending: bool
    ranks: bool  # The kernel sorts indices with the keys, and gathers any elements afterwards.
    truncates: bool  # It is a top-k.
    structure: Structure
    plan: OrderingPlan
    are_times: bool = False

    def trace(self, target: Target) -> Function:
        from lanewise.ops.ordering import counting, job, long_rows, selection, short_rows
        from lanewise.ops.ordering.quicksort import Needed

        with tracing(target.vector_bytes, target.group) as trace:
            sizes, views = self.structure.declare(**dict(self.arrays))
            outer, length = sizes[:2]
            columns = sizes[2] if len(sizes) == 3 else k.constant(1)
            access = _Access(self, dict(zip(dict(self.arrays), views, strict=True)))
            work = job.OrderingJob(
                key=key_dtype(access.element),
                ranks=self.ranks,
                load=access.load,
                store=access.store,
                outer=outer,
                length=length,
                columns=columns,
                kept=scalar_parameter("kept"),
            )
            access.check_counts(outer, length, columns)
            match self.plan.algorithm:
                case OrderingAlgorithm.lanes if self.plan.held:
                    short_rows.best_in_lanes(work, self.plan.held, access.by_columns)
                case OrderingAlgorithm.lanes:
                    short_rows.in_lanes(work, self.plan.run, self.plan.merges, access.by_columns)
                case OrderingAlgorithm.quicksort:
                    needed = Needed(*map(scalar_parameter, ("needed_begin", "needed_end")))
                    work = work._replace(workspace=access.workspace())
                    long_rows.by_quicksort(work, access.word, self.plan.fits, needed)
                case OrderingAlgorithm.counting:
                    work = work._replace(workspace=access.workspace())
                    counting.by_counting(work, access.element.bits)
                case OrderingAlgorithm.threshold:
                    selection.by_threshold(work, access.least_keys, self.plan.fits)
                case _:
                    from lanewise.ops.ordering.gpu import on_gpu

                    on_gpu(work, self.plan)
        return trace.kernel("argsort" if self.ranks else "sort")


class _Access:
    """Loads elements as keys, and stores a kernel's results to each output."""

    def __init__(self, recipe: OrderRecipe, views: dict[str, View]) -> None:
        self.recipe, self.views, self.element = recipe, views, views["x"].dtype
        self.by_columns = len(recipe.structure.runs) == 3
        self.parts = scalar_parameter("parts") if "payload" in views else None

    def _key(self, element: k.Expr) -> k.Expr:
        """NaT is the lowest int64. Subtracting 1 wraps it to the top, where NumPy sorts it."""
        return to_key(element) - int(self.recipe.are_times)

    def _directed(self, key: k.Expr) -> k.Expr:
        return ~key if self.recipe.descending else key

    def load(self, indices: Indices, chunk: k.Chunk) -> k.Expr:
        key = self._key(self.views["x"].load(indices, chunk))
        key = self._directed(with_ties(key, self.element) if self.recipe.ranks else key)
        if "counts" not in self.views:
            return key
        # Elements past the valid count tie for last, and so keep their places.
        count = self.views["counts"].load(indices, chunk if self.by_columns else k.chunk(0, 1))
        position = indices[1] if self.by_columns else chunk.positions
        return k.where(position < count.astype(INDEX), key, key.dtype.highest)

    def least_keys(self, row: k.Expr, starts: Iterable[k.Expr], vectors: int) -> k.Expr:
        """The least key in each lane, of `vectors` vectors at each of the starts.

        Ties and direction keep the order, so they are applied once, after the reduction.
        """
        x, key, descending = self.views["x"], key_dtype(self.element), self.recipe.descending
        lanes = k.lanes(key)
        choose = k.maximum if descending else k.minimum
        extreme = k.Variable(k.constant(key.lowest if descending else key.highest, key, lanes))
        for start in starts:
            chunk = k.chunk(start, vectors * lanes)
            x.prefetch((row,), chunk)
            keys = self._key(x.load((row,), chunk))
            extreme.set(choose(extreme.get(), k.fold(choose, keys, lanes)))
        return self._directed(with_ties(extreme.get(), self.element))

    def store(self, indices: Indices, chunk: k.Chunk, result: k.Expr) -> None:
        views = self.views
        if not self.recipe.ranks:
            key = self._directed(result) + int(self.recipe.are_times)
            views["sorted"].store(indices, chunk, to_element(key, self.element))
            return
        origin = result.astype(INDEX)
        source = ((indices[0], origin), chunk) if self.by_columns else (indices, chunk.at(origin))
        if "sorted" in views:
            views["sorted"].store(indices, chunk, views["x"].gather(*source))
        if "indices" in views:
            views["indices"].store(indices, chunk, result.astype(views["indices"].dtype))
        if self.parts is not None:
            payload, carried = views["payload"], views["carried"]
            assert isinstance(payload, Strided) and isinstance(carried, Strided)
            for part in k.loop(self.parts, name="part"):
                carried.moved(part).store(indices, chunk, payload.moved(part).gather(*source))

    @property
    def word(self) -> DType:
        """What a long row is sorted as."""
        if self.recipe.ranks:
            return INDEX
        return DType.int16 if self.recipe.plan.has_half_words else key_dtype(self.element)

    def workspace(self) -> Callable[[k.Expr], Words] | None:
        """The output's own rows, if they are whole, have no gaps, and are as wide as a word."""
        word = self.word
        view = self.views.get("indices" if self.recipe.ranks else "sorted")
        if (
            not isinstance(view, Strided)
            or self.recipe.truncates
            or not view.contiguous
            or view.dtype.bytes != word.bytes
        ):
            return None
        return lambda row: Words(view.memory, word, view.offset((row,), k.constant(0)))

    def check_counts(self, outer: k.Expr, length: k.Expr, columns: k.Expr) -> None:
        if "counts" not in self.views:
            return
        loop = k.grid_loop if self.recipe.plan.threads else k.loop
        for problem in loop(outer * columns):
            indices = (problem // columns, 0) if self.by_columns else (problem // columns,)
            count = self.views["counts"].load(indices, k.chunk(problem % columns, 1)).astype(INDEX)
            k.check(
                (count >= 0) & (count <= length),
                "valid_count must be from 0 to the length of the axis",
            )
