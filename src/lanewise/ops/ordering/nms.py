"""Non-maximum suppression.

Boxes are taken by falling score, and each is tested against those already kept. A vector test
finds the few that might overlap it enough, and each of those is judged exactly, in float64.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from lanewise import kernel as k
from lanewise.codegen.targets import Target
from lanewise.ir.dtypes import INDEX, DType
from lanewise.ir.sizes import is_fixed, smaller
from lanewise.ir.statements import Function
from lanewise.kernel.trace import buffer_parameter, scalar_parameter, tracing
from lanewise.ops.geometry import Geometry
from lanewise.ops.ordering.gpu_nms import suppress_on_gpu
from lanewise.ops.ordering.keys import key_dtype, to_key, with_ties
from lanewise.ops.ordering.plan import fits_a_word
from lanewise.ops.ordering.quicksort import Needed
from lanewise.ops.ordering.ranking import rank
from lanewise.ops.ordering.words import Words
from lanewise.runtime.launch import Launch

DOUBLE = DType.float64
_BATCH = 256  # Boxes that threads test together, against those kept before them.
_BOXES, _SCORES, _CLASSES = range(3)  # The sources.
_SHARE, _CLASS = 4, 5  # The fields of a box's summary that follow its four corners.


class Suppress(NamedTuple):
    """Takes boxes, scores, and perhaps classes. The result's last element is how many it kept."""

    iou_threshold: float
    score_threshold: float | None
    max_output: int | None

    @property
    def title(self) -> str:
        return "nms"

    @property
    def fuses_loads(self) -> bool:
        """The kernel indexes its arrays itself."""
        return False

    @property
    def fuses_stores(self) -> bool:
        return False

    def results(self, boxes: Geometry, *others: Geometry) -> list[Geometry]:
        if len(boxes.shape) != 2 or boxes.shape[1] != 4:
            raise ValueError(
                f"the shape of boxes is {boxes.shape}, but must be (n, 4): "
                "give nms the two corners of each box as one row"
            )
        count = boxes.shape[0]
        for name, array in zip(("scores", "classes"), others, strict=False):
            if array.shape != (count,):
                raise ValueError(
                    f"the shape of {name} is {array.shape}, but must be {(count,)}: "
                    "nms takes one for each box"
                )
        return [Geometry((self.most_of(count) + 1,), (1,), INDEX)]

    def most_of(self, count: Any) -> Any:
        """How many of so many boxes it may keep. The count may be an open size."""
        return count if self.max_output is None else smaller(count, self.max_output)

    def launch(self, arrays: Sequence[Geometry], target: Target) -> Launch:
        *sources, result = arrays
        boxes, scores = sources[:2]
        scalars = {
            "count": scores.size,
            "most": result.size - 1,
            "iou_threshold": self.iou_threshold,
            "score_threshold": self.score_threshold or 0.0,
            "corner_stride": boxes.strides[1],
            **{f"stride_{number}": source.strides[0] for number, source in enumerate(sources)},
        }
        dtypes = tuple(source.dtype for source in sources)
        filters = self.score_threshold is not None
        fits = is_fixed([scores.size]) and fits_a_word(scores.dtype, scores.size)
        recipe = SuppressRecipe(dtypes, filters, fits)
        spans = (*(source.span(False) for source in sources), result.span(True))
        return Launch(recipe, scalars, spans, 128 * scores.size)


class SuppressRecipe(NamedTuple):
    dtypes: tuple[DType, ...]
    filters: bool  # There is a score threshold.
    fits: bool  # A score's key and its index fit one word.

    @property
    def plan(self) -> str:
        return "greedy: a vector test against the kept boxes, and an exact one where that is close"

    def trace(self, target: Target) -> Function:
        with tracing(target.vector_bytes, target.group) as trace:
            dtypes = dict(zip(("boxes", "scores", "classes"), self.dtypes, strict=False))
            arrays = [k.Array(buffer_parameter(name, dtype)) for name, dtype in dtypes.items()]
            out = k.Array(buffer_parameter("out", INDEX))
            strides = [scalar_parameter(f"stride_{number}") for number in range(len(arrays))]
            count, most, corner_stride = map(scalar_parameter, ("count", "most", "corner_stride"))

            def element(array: int, index: k.Expr, corner: int = 0) -> k.Expr:
                return arrays[array][index * strides[array] + corner * corner_stride]

            def box(index: k.Expr) -> _Box:
                x, y, u, v = (element(_BOXES, index, corner).astype(DOUBLE) for corner in range(4))
                corners = [k.minimum(x, u), k.minimum(y, v), k.maximum(x, u), k.maximum(y, v)]
                classes = [element(_CLASSES, index)] if "classes" in dtypes else []
                return _Box(corners, abs((u - x) * (v - y)), classes)

            least = scalar_parameter("score_threshold", DOUBLE)
            threshold = scalar_parameter("iou_threshold", DOUBLE)
            exceeds = functools.partial(_exceeds, threshold=threshold)

            def scored(index: k.Expr) -> tuple[k.Expr, k.Expr]:
                return self._scored(element(_SCORES, index), least)

            if target.group:
                suppress_on_gpu(count, most, scored, box, exceeds, out)
            else:
                order, candidates = self._by_score(scored, count)
                dtype = DType.float32 if self.dtypes[_BOXES].fits_float32 else DOUBLE
                fields = (_CLASS if "classes" in dtypes else _SHARE) + 1
                kept = _Kept(box, out, most, dtype, fields, threshold)
                out[most] = kept.choose(order, candidates)
        return trace.function("nms")

    def _scored(self, score: k.Expr, least: k.Expr) -> tuple[k.Expr, k.Expr]:
        """A key that is least for the best box, and whether the box takes part."""
        dtype = score.dtype
        # As in NumPy, a float score meets the threshold in its own precision.
        passes = score > least.astype(dtype) if dtype.is_float else score.astype(DOUBLE) > least
        return ~with_ties(to_key(score), dtype), passes if self.filters else k.constant(True)

    def _by_score(
        self, scored: Callable[[k.Expr], tuple[k.Expr, k.Expr]], count: k.Expr
    ) -> tuple[k.Array, k.Expr]:
        """The indices of the boxes that score enough, best first, and how many there are."""
        indices, order = (k.allocate(INDEX, count, name) for name in ("indices", "order"))
        keys = k.allocate(key_dtype(self.dtypes[_SCORES]), count, "keys")
        passed = k.Variable(0, "passed")
        for index in k.loop(count):
            key, passes = scored(index)
            place = passed.get()
            indices[place], keys[place] = index, key
            passed.set(place + passes.astype(INDEX))
        candidates = passed.get()
        with k.when(candidates > 0):
            packing = rank(
                keys.__getitem__, candidates, Needed(0, candidates), Words(order, INDEX), self.fits
            )
            for position in k.loop(candidates):
                order[position] = indices[packing.index(order[position])]
        return order, candidates


class _Box(NamedTuple):
    corners: list[k.Expr]  # The lower two, then the upper two.
    area: k.Expr
    classes: list[k.Expr]  # One or none.


def _overlap(a: Sequence[k.Expr], b: Sequence[k.Expr]) -> tuple[k.Expr, k.Expr]:
    """The width and height that two boxes share, either of which may be negative."""
    width, height = (
        k.minimum(a[axis + 2], b[axis + 2]) - k.maximum(a[axis], b[axis]) for axis in range(2)
    )
    return width, height


def _exceeds(a: _Box, b: _Box, threshold: k.Expr) -> k.Expr:
    """Whether two boxes of the same class have an intersection over union above the threshold."""
    width, height = _overlap(a.corners, b.corners)
    shared = k.maximum(0, width) * k.maximum(0, height)
    exceeds = shared / (a.area + b.area - shared) > threshold
    return exceeds & (a.classes[0] == b.classes[0]) if a.classes else exceeds


class _Kept:
    """The boxes kept so far: their indices in `out`, and their summaries for the vector test."""

    def __init__(
        self,
        box: Callable[[k.Expr], _Box],
        out: k.Array,
        most: k.Expr,
        dtype: DType,
        fields: int,
        threshold: k.Expr,
    ) -> None:
        self.box, self.out, self.most, self.dtype = box, out, most, dtype
        self.threshold, self.lanes = threshold, 2 * k.lanes(dtype)
        capacity = (most + 2 * self.lanes) & -self.lanes
        self.fields = k.allocate(dtype, (fields, capacity), "kept")

    def _summary(self, box: _Box) -> list[k.Expr]:
        """A box's corners, its share of the least intersection that could matter, and its class.

        The share errs low, by more than the vector test's rounding, overflow and underflow.
        """
        share = k.minimum(box.area * (self.threshold / (1 + self.threshold) * (1 - 1e-5)), 1e37)
        fields = [*box.corners, k.where(share > 1e-30, share, 0), *box.classes]
        return [field.astype(self.dtype) for field in fields]

    def choose(self, order: k.Array, count: k.Expr) -> k.Expr:
        """Keep each box in `order` that no kept box suppresses, and return how many were kept."""
        total, start = k.Variable(0, "total"), k.Variable(0, "start")
        survives = k.allocate(DType.bool, _BATCH, "survives")
        self._clear(k.constant(0))
        for _ in k.while_loop(lambda: (start.get() < count) & (total.get() < self.most)):
            first, before = start.get(), total.get()
            size = k.minimum(count - first, _BATCH)
            for offset in k.parallel_loop(size, cost=20 + before // 8, name="box"):
                survives[offset] = ~self._suppresses(
                    self.box(order[first + offset]), k.constant(0), before
                )
            for offset in k.loop(size, name="box"):
                with k.when(survives[offset] & (total.get() < self.most)):
                    box, place = self.box(order[first + offset]), total.get()
                    with k.when(~self._suppresses(box, before & -self.lanes, place)):
                        self.out[place] = order[first + offset]
                        for field, value in enumerate(self._summary(box)):
                            self.fields[field, place] = value
                        total.set(place + 1)
                        with k.when((place + 1) % self.lanes == 0):
                            self._clear(place + 1)
            start.set(first + size)
        return total.get()

    def _clear(self, start: k.Expr) -> None:
        """Fill a vector of summaries with boxes of no area, which overlap nothing."""
        for field in k.loop(self.fields.shape[0]):
            self.fields[field, k.chunk(start, self.lanes)] = 0

    def _suppresses(self, box: _Box, begin: k.Expr, end: k.Expr) -> k.Expr:
        """Whether any of a range of the kept boxes suppresses this one."""
        summary = self._summary(box)
        cursor, found = k.Variable(begin, "cursor"), k.Variable(False, "found")
        for _ in k.while_loop(lambda: (cursor.get() < end) & ~found.get()):
            start = cursor.get()
            kept = [self.fields[field, k.chunk(start, self.lanes)] for field in range(len(summary))]
            width, height = _overlap(summary, kept)
            excess = k.multiply_add(width, height, 1e-36 - summary[_SHARE]) - kept[_SHARE]
            is_close = k.minimum(k.minimum(width, height), excess) > 0
            if box.classes:
                is_close &= summary[_CLASS] == kept[_CLASS]
            for lane in k.lanes_where(is_close):
                so_far = found.get()
                other = self.box(self.out[start + lane])
                found.set(so_far | _exceeds(box, other, self.threshold))
            cursor.set(start + self.lanes)
        return found.get()
