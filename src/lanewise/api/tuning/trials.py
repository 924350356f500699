"""`lw.tune`: measures a model's or a jitted function's variants on this machine."""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lanewise.api.models.inputs import in_order
from lanewise.api.models.model import Model
from lanewise.api.tuning.saved import Tuning, describe_function, describe_model, this_cpu
from lanewise.codegen.choices import Choices, Knob
from lanewise.frontends.models.wording import type_text
from lanewise.frontends.numpy.containers import leaves, map_nested
from lanewise.frontends.numpy.jitted import Jitted
from lanewise.ir.errors import ArgumentError, ArgumentTypeError
from lanewise.ir.sizes import estimate, evaluate
from lanewise.runtime.arrays import Host, as_numpy, is_array
from lanewise.runtime.devices import CPU
from lanewise.runtime.stopwatch import with_stopwatch
from lanewise.tuning.search import checked_seconds, search


def tune(subject: Any, /, *arguments: Any, seconds: float = 60, **named: Any) -> Tuning:
    """Search for the fastest kernels of a model or a jitted function, on these example arguments.

    It takes at most about `seconds`, and Ctrl-C keeps what it has found. Give the result as
    `tuning=` to `lw.compile` or `lw.jit`. A jitted function is called many times.
    """
    budget = checked_seconds(seconds)
    if isinstance(subject, Jitted):
        outcome = search(lambda picked: _FunctionTrial(subject, picked, arguments, named), budget)
        description = describe_function(subject.function)
    elif isinstance(subject, Model):
        if subject.device != CPU:
            raise ArgumentError(
                f"only a model on the CPU can be tuned, and this is on {subject.device}: "
                "compile it with device='cpu' to tune it"
            )
        model = subject.accepting(named)
        # The same entropy serves every candidate, so that random results can be compared too.
        arrays = model.prepared(in_order(model.inputs, arguments, named))
        outcome = search(lambda picked: _ModelTrial(model, picked, arrays), budget)
        description = describe_model(subject)
    else:
        raise ArgumentTypeError(
            f"{type_text(subject)} cannot be tuned: pass what lw.compile or lw.jit gave"
        )
    return Tuning(description, this_cpu(), outcome.picked, outcome.gain)


class _ModelTrial:
    times_layers = True

    def __init__(self, model: Model, picked: Mapping[Knob, str], arrays: list[Any]) -> None:
        choices, self._arrays = Choices(picked), arrays
        self._binding = Model(model.source, CPU, choices=choices).binding_for(arrays)
        executable, self.offered = self._binding.plan.executable, choices.offered
        self._layers = [
            call.launches[0].layer if call.launches else "" for call in executable.calls
        ]
        self._counters = np.zeros((len(self._layers) + 1, 2), np.int64)
        timed = with_stopwatch(executable, len(arrays))
        self._run_timed = timed.bind(self._binding.sizes, [*arrays, self._counters])

    def run(self) -> Any:
        return self._binding.run(self._arrays)

    results = run

    def costs(self) -> dict[str, float]:
        self._counters[:] = 0
        self._run_timed([*self._arrays, self._counters])
        totals: dict[str, float] = defaultdict(float)
        for layer, nanoseconds in zip(self._layers, self._counters[1:, 0].tolist(), strict=True):
            totals[layer] += nanoseconds
        return totals


class _FunctionTrial:
    """It works on copies of the arrays, since the function may change them."""

    times_layers = False

    def __init__(
        self,
        jitted: Jitted[Any, Any],
        picked: Mapping[Knob, str],
        arguments: Sequence[Any],
        named: Mapping[str, Any],
    ) -> None:
        choices = Choices(picked)
        self._given = (tuple(arguments), dict(named))
        self._function = Jitted(jitted.function, jitted.fullgraph, choices)
        self.offered = choices.offered
        self._arguments, self._named = self._copies()
        self._costs: dict[str, float] = defaultdict(float)
        for program in self._function.report(*self._arguments, **self._named).programs:
            for _, launch in program.executable.launches(program.sizes):
                work = evaluate(launch.work, program.sizes) if program.sizes else launch.work
                self._costs[launch.layer] += estimate(work)

    def _copies(self) -> Any:
        return map_nested(lambda leaf: copy.deepcopy(leaf) if is_array(leaf) else leaf, self._given)

    def run(self) -> Any:
        return self._function(*self._arguments, **self._named)

    def results(self) -> list[Host]:
        arguments, named = self._copies()
        outcome = self._function(*arguments, **named), arguments, named
        return [
            as_numpy(leaf)
            for leaf in leaves(outcome)
            if is_array(leaf) or isinstance(leaf, np.generic)
        ]

    def costs(self) -> dict[str, float]:
        return self._costs
