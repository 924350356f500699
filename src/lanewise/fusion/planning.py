"""Turns a function's results into a list of kernels, and fuses what follows each into its store."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from lanewise.fusion import shapes
from lanewise.fusion.terms import Step, Storage, Term, Window, copied
from lanewise.ir.traversal import producers_first
from lanewise.ops.arithmetic import Arithmetic
from lanewise.ops.elementwise import Copy
from lanewise.ops.geometry import Geometry


@dataclass(eq=False)
class Task:
    """A step's kernel. A result that is in `stores` goes through that term, to its storage."""

    step: Step
    stores: dict[int, tuple[Term, Storage]]

    @property
    def terms(self) -> list[Term]:
        return [*self.step.sources, *(term for term, _ in self.stores.values())]

    @property
    def reads(self) -> list[Window]:
        windows = (window for term in self.terms for window in term.windows)
        return [window for window in windows if window.storage.step is not self.step]

    def arrays(self) -> Iterator[tuple[Geometry, list[Storage]]]:
        """Each source and result as its operator sees it, with what is behind that."""
        for term in self.step.sources:
            if term.window and not term.window.origin:
                yield term.window.geometry(term.shape), [term.window.storage]
            else:
                yield _fused(term.geometry, term, term.windows), [w.storage for w in term.windows]
        for number, result in enumerate(self.step.results):
            if number not in self.stores:
                yield result.geometry, [result]
                continue
            term, target = self.stores[number]
            windows = sorted(term.windows, key=lambda each: each.storage is not result)
            fused = _fused(result.geometry, term, windows)
            written = result.geometry._replace(
                dtype=target.geometry.dtype, is_complex=target.geometry.is_complex, is_written=True
            )
            storages = [target, *(each.storage for each in windows[1:])]
            yield fused._replace(operands=(written, *fused.operands[1:])), storages

    def __str__(self) -> str:
        count = len(self.step.sources)
        sides = {"load": self.terms[:count], "store": self.terms[count:]}
        names = {
            side: [name for term in terms for name in term.names] for side, terms in sides.items()
        }
        fused = (
            f"\n  fused into its {side}: {', '.join(own)}" for side, own in names.items() if own
        )
        return "".join(fused)


def _fused(geometry: Geometry, term: Term, windows: list[Window]) -> Geometry:
    operands = tuple(each.geometry(term.shape) for each in windows)
    return geometry._replace(arithmetic=Arithmetic(term.parts, windows), operands=operands)


def _covers(window: Window, shape: tuple[int, ...]) -> bool:
    """Whether it reads each element of a step's result once."""
    own, storage = window.geometry(shape), window.storage
    return bool(storage.step) and own.is_dense and own.size == storage.geometry.size


def plan(results: Sequence[Term]) -> tuple[list[Task], list[Term]]:
    """The tasks in order, and each result as a term that covers a storage of its own."""
    outputs: dict[Storage, Term] = {}
    for term in results:
        window = term.window
        if not window or window.storage in outputs or not _covers(window, term.shape):
            term = copied(term, term.geometry.order)
        outputs[term.windows[0].storage] = term
    owners: dict[Step, Task] = {}

    def tasks_of(storages: Sequence[Storage]) -> list[Task]:
        steps = (each.step for each in storages if each.step and each.geometry.size)
        return [owners.setdefault(step, Task(step, {})) for step in steps]

    def behind(storages: Sequence[Storage]) -> list[Task]:
        return producers_first(
            tasks_of(storages), lambda task: tasks_of([each.storage for each in task.reads])
        )

    tasks = behind(list(outputs))
    for task in [each for each in tasks if isinstance(each.step.operator, Copy)]:
        (term,), (target,) = task.step.sources, task.step.results
        for window in reversed(term.windows):
            storage, others = window.storage, [w.storage for w in term.windows if w is not window]
            if not storage.step or storage in outputs or not _covers(window, term.shape):
                continue
            producer = owners[storage.step]
            readers = {each for each in tasks for own in each.reads if own.storage is storage}
            if (
                readers == {task}
                and producer.step is storage.step
                and not isinstance(producer.step.operator, Copy)
                and getattr(producer.step.operator, "fuses_stores", True)
                and producer not in behind(others)
                and window.geometry(term.shape).order == target.geometry.order
                and (aligned := _aligned(term, window))
            ):
                producer.stores[storage.number], owners[task.step] = (aligned, target), producer
                tasks.remove(task)
                break
    return behind(list(outputs)), list(outputs.values())


def _aligned(term: Term, window: Window) -> Term | None:
    """The term in the shape of the storage that `window` covers, if strides can say that."""
    shape, order = window.storage.geometry.shape, window.storage.geometry.order
    in_memory = shapes.transpose(term, window.geometry(term.shape).order)
    reshaped = shapes.reshape_in_place(in_memory, tuple(shape[axis] for axis in order))
    return reshaped and shapes.transpose(reshaped, list(map(order.index, range(len(order)))))
