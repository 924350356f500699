"""A stage: one operation's loops, and the primitives that rearrange them."""

from __future__ import annotations

import operator
from typing import Any, NamedTuple, NoReturn

from lanewise.ir.errors import ProgramError
from lanewise.ir.expressions import Expr, constant
from lanewise.te.axes import Axis
from lanewise.te.computes import ComputeOp
from lanewise.te.functions import condition_of
from lanewise.te.intrinsics import TensorIntrin
from lanewise.te.relations import Fuse, Relation, Split
from lanewise.te.scans import ScanOp
from lanewise.te.tensors import Operation, Tensor

SCOPES = ("global", "local", "shared", "shared.dyn", "warp")
# These are accepted and have no effect: unrolling is always explicit, and the pool deals out work.
_HINTS = (
    "unroll_explicit",
    "parallel_launch_point",
    "parallel_stride_pattern",
    "parallel_barrier_when_finish",
)


class Alignment(NamedTuple):
    """A stride must be `offset` more than a multiple of `factor`."""

    factor: int
    offset: int


class PrefetchRequest(NamedTuple):
    tensor: Tensor
    axis: Axis
    offset: int  # In steps of the loop.


class Tensorized(NamedTuple):
    axis: Axis
    intrinsic: TensorIntrin


class Stage:
    """`origin_op` makes the tensors that others read. `op` is how they are now computed."""

    def __init__(self, op: Operation) -> None:
        self.origin_op, self.name = op, op.name
        self.scope, self.is_output, self.is_inlined = "global", False, False
        self.alignments: dict[int, Alignment] = {}  # By dimension.
        self.attachment: tuple[Stage, Axis] | None = None
        self.redefine(op)

    def redefine(self, op: Operation) -> None:
        """Compute the same tensors another way, with fresh loops."""
        self.op = op
        self.leaf_iter_vars = (
            [op.scan_axis] if isinstance(op, ScanOp) else [*op.axis, *op.reduce_axis]
        )
        self.relations: list[Relation] = []
        self.kinds: dict[Axis, str] = {}  # As `For.kind`, for each loop that is not serial.
        self.threads: dict[Axis, Axis] = {}  # The GPU axis that each bound loop runs on.
        self.unroll_limits: dict[Axis, int] = {}
        self.prefetches: list[PrefetchRequest] = []
        self.tensorized: Tensorized | None = None
        self.store_predicate: Expr = constant(True)

    def __repr__(self) -> str:
        return f"Stage({self.name!r}, loops={self.leaf_iter_vars})"

    def refuse(self, reason: str) -> NoReturn:
        """Raises the error for an illegal schedule, which names this stage."""
        raise ProgramError(f"stage {self.name!r}: {reason}")

    def position(self, axis: Any) -> int:
        """Where an axis is among the loops."""
        if not isinstance(axis, Axis) or axis not in self.leaf_iter_vars:
            self.refuse(
                f"{axis!r} is not one of its loops, which are {self.leaf_iter_vars}; an axis that "
                "has been split or fused is gone, and cache_write and rfactor put new ones in `.op`"
            )
        return self.leaf_iter_vars.index(axis)

    def successor(self, axis: Axis) -> Axis:
        """The loop that now stands for an axis: the inner part of a split, or the fused loop."""
        for relation in self.relations:
            if isinstance(relation, Split) and relation.parent is axis:
                axis = relation.inner
            elif isinstance(relation, Fuse) and any(part is axis for part in relation.parts):
                axis = relation.fused
        return axis

    def _replace(self, old: list[Axis], new: list[Axis]) -> None:
        for axis in old:
            if self.tensorized is not None and self.tensorized.axis is axis:
                self.refuse(f"{axis.name!r} is already tensorized, so cannot be split or fused")
            if axis in self.kinds:
                self.refuse(
                    f"{axis.name!r} is already {self.kinds[axis]}, so cannot be split or fused"
                )
        first = self.position(old[0]) if old else 0
        self.leaf_iter_vars[first : first + len(old)] = new

    def split(self, parent: Axis, factor: Any = None, nparts: Any = None) -> tuple[Axis, Axis]:
        """Make an outer and an inner loop: of `factor` inside, or of `nparts` outside."""
        self.position(parent)
        if (factor is None) == (nparts is None):
            self.refuse("split needs a factor or nparts, and not both")
        amount = self._split_amount(nparts if factor is None else factor)
        outer, inner = (Axis(f"{parent.name}.{part}", parent.role) for part in ("outer", "inner"))
        self._replace([parent], [outer, inner])
        self.relations.append(Split(parent, outer, inner, amount, counts_parts=factor is None))
        return outer, inner

    def _split_amount(self, given: Any) -> int:
        try:
            count = operator.index(given)
        except TypeError:
            count = 0
        if not 0 < count < 2**31:
            self.refuse(f"a split is by {given!r}, but must be by a positive 32-bit integer")
        return count

    def fuse(self, *axes: Axis) -> Axis:
        """Make one loop of neighbouring ones."""
        places = sorted(map(self.position, axes))
        parts = [self.leaf_iter_vars[place] for place in places]
        if places and places != list(range(places[0], places[0] + len(places))):
            self.refuse(
                f"{parts} are not next to each other, so cannot be fused: reorder them first"
            )
        if len({part.role for part in parts}) > 1:
            self.refuse(f"{parts} mix spatial and reduction axes, so cannot be fused")
        if len(parts) == 1:
            return parts[0]
        fused = Axis(
            ".".join([*(part.name for part in parts), "fused"]),
            parts[0].role if parts else "spatial",
        )
        self._replace(parts, [fused])
        self.relations.append(Fuse(tuple(parts), fused))
        return fused

    def reorder(self, *axes: Axis) -> None:
        """Put these loops in this order, in the places that they now hold."""
        places = list(map(self.position, axes))
        if len(set(places)) < len(places):
            self.refuse(f"reorder names an axis twice in {list(axes)}")
        if places != sorted(places) and isinstance(self.op, ScanOp):
            self.refuse("a scan's steps must run in order")
        for place, axis in zip(sorted(places), axes, strict=True):
            self.leaf_iter_vars[place] = axis

    def tile(
        self, x_parent: Axis, y_parent: Axis, x_factor: Any, y_factor: Any
    ) -> tuple[Axis, Axis, Axis, Axis]:
        """Split two axes, and order the loops x outer, y outer, x inner, y inner."""
        if self.position(x_parent) == self.position(y_parent):
            self.refuse("tile needs two different axes")
        factors = self._split_amount(x_factor), self._split_amount(y_factor)
        (x_outer, x_inner), (y_outer, y_inner) = map(self.split, (x_parent, y_parent), factors)
        self.reorder(x_outer, y_outer, x_inner, y_inner)
        return x_outer, y_outer, x_inner, y_inner

    def _mark(self, axis: Axis, kind: str, roles: tuple[str, ...]) -> None:
        """Sets how a loop runs. Only an axis with one of these `roles` can run so."""
        self.position(axis)
        if axis.role not in roles:
            advice = ": rfactor it first" if axis.role == "reduction" else ""
            self.refuse(
                f"{axis.name!r} is a {axis.role} axis, whose steps depend on each other, "
                f"so it cannot be {kind}{advice}"
            )
        if self.kinds.setdefault(axis, kind) != kind:
            self.refuse(f"{axis.name!r} is already {self.kinds[axis]}, so cannot be {kind}")

    def vectorize(self, var: Axis) -> None:
        """Run a loop in vector lanes. Its extent may be anything, or symbolic."""
        for other, kind in self.kinds.items():
            if kind == "vectorized" and other is not var:
                self.refuse(f"{other.name!r} is already vectorized: fuse the two, or unroll one")
        self._mark(var, "vectorized", ("spatial",))

    def unroll(self, var: Axis) -> None:
        """Repeat a loop's body for each of its steps, whose number must be a constant."""
        self._mark(var, "unrolled", ("spatial", "reduction", "scan"))

    def parallel(self, var: Axis) -> None:
        """Share a loop's steps among the CPU's threads."""
        self._mark(var, "parallel", ("spatial",))

    def bind(self, ivar: Axis, thread_ivar: Axis) -> None:
        """Run a loop on a GPU axis. The threads of one block can share a reduction."""
        if not isinstance(thread_ivar, Axis) or thread_ivar.role != "thread":
            self.refuse(f"{thread_ivar!r} is not from te.thread_axis")
        tag = thread_ivar.thread_tag
        if tag == "pipeline":
            self.position(ivar)
            return
        if "Idx" in tag and any(
            thread.thread_tag == tag and axis is not ivar for axis, thread in self.threads.items()
        ):
            self.refuse(f"{tag} is already bound to another of its loops")
        roles = ("spatial", "reduction") if tag.startswith("threadIdx") else ("spatial",)
        self._mark(ivar, tag, roles)
        self.threads[ivar] = thread_ivar

    def pragma(self, var: Axis, pragma_type: str, pragma_value: Any = None) -> None:
        """auto_unroll_max_step unrolls the loops from `var` inward, up to that many steps."""
        self.position(var)
        if pragma_type == "auto_unroll_max_step":
            self.unroll_limits[var] = operator.index(pragma_value)
        elif pragma_type in ("unroll", "vectorize"):
            getattr(self, pragma_type)(var)
        elif pragma_type not in _HINTS:
            known = ", ".join(["auto_unroll_max_step", "unroll", "vectorize", *_HINTS])
            self.refuse(f"the pragma {pragma_type!r} is not one of {known}")

    def tensorize(self, var: Axis, tensor_intrin: TensorIntrin) -> None:
        """Replace the loops from `var` inward by an intrinsic, which must compute the same."""
        self.position(var)
        if not isinstance(self.op, ComputeOp):
            self.refuse("only a compute can be tensorized")
        if not isinstance(tensor_intrin, TensorIntrin):
            self.refuse(f"{tensor_intrin!r} is not from te.decl_tensor_intrin")
        if self.tensorized is not None and self.tensorized.axis is not var:
            self.refuse(f"it is already tensorized at {self.tensorized.axis.name!r}")
        self.tensorized = Tensorized(var, tensor_intrin)

    def prefetch(self, tensor: Tensor, var: Axis, offset: Any) -> None:
        """At each step of a loop, prefetch what it will touch of `tensor` `offset` steps later."""
        self.position(var)
        if not isinstance(tensor, Tensor):
            self.refuse(f"only a tensor can be prefetched, not {tensor!r}")
        steps = self._integer(offset, "a prefetch's offset", least=0)
        self.prefetches.append(PrefetchRequest(tensor, var, steps))

    def storage_align(self, axis: Axis, factor: Any, offset: Any) -> None:
        """Pad the stride of `axis` to `offset` more than a multiple of `factor`."""
        if not isinstance(self.op, ComputeOp):
            self.refuse("only a compute's storage can be aligned")
        if not isinstance(axis, Axis) or axis not in self.op.axis:
            self.refuse(f"{axis!r} is not one of its dimensions, which are {list(self.op.axis)}")
        self.alignments[self.op.axis.index(axis)] = Alignment(
            self._integer(factor, "an alignment's factor", least=1),
            self._integer(offset, "an alignment's offset", least=0),
        )

    def _integer(self, given: Any, role: str, *, least: int) -> int:
        try:
            value = operator.index(given)
        except TypeError:
            value = least - 1
        if not least <= value < 2**31:
            self.refuse(f"{role} is {given!r}, but must be a 32-bit integer of at least {least}")
        return value

    def _check_movable(self, action: str) -> None:
        if not isinstance(self.op, ComputeOp):
            self.refuse(f"only a compute can be {action}")
        if self.is_output:
            self.refuse(f"it is an output of the schedule, so cannot be {action}")

    def compute_at(self, parent: Stage, scope: Axis) -> None:
        """Compute, inside that loop of `parent`, just what each of its steps needs."""
        self._check_movable("attached")
        if not isinstance(parent, Stage) or parent is self:
            self.refuse(f"it must be attached to another stage, such as s[C], not to {parent!r}")
        parent.position(scope)
        self.attachment, self.is_inlined = (parent, scope), False

    def compute_inline(self) -> None:
        """Compute each element where it is read."""
        self._check_movable("inlined")
        if self.op.reduce_axis or getattr(self.op, "reduction", None):
            self.refuse("a reduction cannot be inlined: use compute_at")
        self.attachment, self.is_inlined = None, True

    def compute_root(self) -> None:
        """Compute the whole tensor before its readers, which is the default."""
        self.attachment, self.is_inlined = None, False

    def set_scope(self, scope: str) -> None:
        """Where a GPU keeps the result. A shared buffer serves all of a block's threads."""
        if scope not in SCOPES:
            self.refuse(f"the scope {scope!r} is not one of {', '.join(SCOPES)}")
        self.scope = scope

    def double_buffer(self) -> None:
        """A hint that is accepted, and has no effect."""
        if self.is_output:
            self.refuse("it is an output of the schedule, so cannot be double-buffered")

    def set_store_predicate(self, predicate: Any) -> None:
        """Say which thread stores a reduction that threads share. All of them have its result."""
        self.store_predicate = condition_of(predicate)
