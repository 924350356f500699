"""The plans in a saved model. A call that none of them suits is refused, since none can be made."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from lanewise.api.models.saved.container import Json
from lanewise.api.models.saved.executables import LateAssumptionError, SavedCode, SavedExecutable
from lanewise.frontends.models.base_plan import Append, AppendingPlan, BasePlan, Batch, Feedback
from lanewise.frontends.models.routes import PlanSearch, Shapes, T, elements_of
from lanewise.frontends.models.size_limits import NodeSize, SizeLimits
from lanewise.frontends.models.source import Port
from lanewise.ir.errors import ArgumentError, Error
from lanewise.ir.sizes import Atom
from lanewise.runtime.devices import CPU
from lanewise.runtime.executable import AssumptionError

ADVICE = "If the original model takes such a call, make one before you save it"


class SavedPlan(BasePlan):
    def __init__(self, entry: Json, code: SavedCode) -> None:
        sizes, limits = code.sizes, entry["limits"]
        self.elements = tuple((number, bytes.fromhex(text)) for number, text in entry["elements"])
        fixed_inputs = tuple(number for number, _ in self.elements)
        super().__init__(tuple(map(sizes.shape, entry["shapes"])), fixed_inputs)
        self.executable = SavedExecutable(entry["executable"], code)
        self.limits = SizeLimits(
            [NodeSize(sizes.size(size), label) for size, label in limits["given"]],
            [NodeSize(sizes.size(size), label) for size, label in limits["values"]],
            limits["data_labels"],
        )
        self._streams, self._code = entry["streams"], code
        self._variants: dict[tuple[Feedback, ...], AppendingPlan] = {}

    def appending(self, feedbacks: tuple[Feedback, ...]) -> AppendingPlan:
        if feedbacks not in self._variants:
            self._variants[feedbacks] = self._read_appending(frozenset(feedbacks))
        return self._variants[feedbacks]

    def _read_appending(self, feedbacks: frozenset[Feedback]) -> AppendingPlan:
        """The variant that appends to the most of the stream's state, and to nothing else."""
        sizes = self._code.sizes
        for entry in sorted(self._streams, key=lambda entry: -len(entry["appends"])):
            appends = [
                Append(Feedback(output, number), axis, sizes.size(length), sizes.symbol(capacity))
                for output, number, axis, length, capacity in entry["appends"]
            ]
            if feedbacks.issuperset(append.feedback for append in appends):
                return AppendingPlan(SavedExecutable(entry["executable"], self._code), appends)
        return AppendingPlan(self.executable, [])


class SavedPlans(PlanSearch[SavedPlan]):
    def __init__(self, entry: Json, inputs: Sequence[Port], code: SavedCode) -> None:
        super().__init__(inputs, CPU, entry["draws_random_numbers"])
        self._entries, self._code = entry["plans"], code
        self._batches = [Batch(*map(tuple, axes)) for axes in entry["batches"]]
        self._plans: dict[int, SavedPlan] = {}  # Read on demand: most calls use only the first.
        if self._entries and self._entries[0]["is_open"]:
            self.open_plan = self._plan(0)

    def appending(self, plan: SavedPlan, feedbacks: tuple[Feedback, ...]) -> AppendingPlan:
        return plan.appending(feedbacks)

    def batches(self) -> Sequence[Batch]:
        return self._batches

    def search(
        self, arrays: Sequence[Any], attempt: Callable[[SavedPlan, dict[Atom, int]], T]
    ) -> T:
        """Only a plan for exactly these sizes could tell whether a broken assumption is a fault."""
        try:
            return super().search(arrays, attempt)
        except (AssumptionError, LateAssumptionError) as error:
            raise ArgumentError(f"{error}. {ADVICE}") from None

    def _candidates(self, arrays: Sequence[Any], shapes: Shapes) -> Iterator[SavedPlan | Error]:
        """An error comes first, so that it is raised if no plan fits."""
        yield ArgumentError(
            f"the saved model has no plan for inputs of the shapes {list(shapes)}, or for the "
            f"values of those that are options. {ADVICE}"
        )
        for plan in map(self._plan, range(len(self._entries))):
            fits = plan.sizes_for(shapes) is not None
            if fits and elements_of(arrays, plan.fixed_inputs) == plan.elements:
                yield plan

    def _plan(self, number: int) -> SavedPlan:
        if number not in self._plans:
            self._plans.setdefault(number, SavedPlan(self._entries[number], self._code))
        return self._plans[number]
