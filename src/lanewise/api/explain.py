"""Shows what a call would run."""

from __future__ import annotations

from collections.abc import Callable
from types import MethodType
from typing import Any

from lanewise.api.dispatch import Recorder
from lanewise.api.jit import Jitted
from lanewise.api.models.inputs import in_order
from lanewise.api.models.model import Model
from lanewise.driver.listing import Listing
from lanewise.frontends.numpy.calls import Report
from lanewise.runtime.host import host_target
from lanewise.runtime.torch_tensors import breaks_graph


@breaks_graph
def explain(function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Listing:
    """The plan, IR and assembly that a call uses, and what was fused into each kernel.

    The result is text, and also has the parts as `.graph`, `.plan`, `.ir` and `.assembly`.
    """
    if isinstance(jitted := getattr(function, "__func__", function), Jitted):
        receiver = [function.__self__] if isinstance(function, MethodType) else []
        report = jitted.report(*receiver, *arguments, **keywords)
        chosen = [
            pair
            for program in report.programs
            for pair in program.executable.launches(program.sizes)
        ]
        recipes = list({launch.identity: launch.recipe for _, launch in chosen}.values())
        target = report.programs[0].executable.target if report.programs else host_target()
        plan, graph = (
            _plan_of(report),
            "\n\n".join(str(program.graph()) for program in report.programs),
        )
    elif isinstance(function, Model):
        binding = function.binding_for(function.prepared(in_order(function.inputs, arguments, keywords)))
        executable = binding.plan.executable
        chosen = executable.launches(binding.sizes)
        recipes = list({launch.identity: launch.recipe for _, launch in chosen}.values())
        target, plan = executable.target, executable.describe(binding.sizes)
        graph = str(binding.plan.optimised)
    elif getattr(function, "__module__", "").startswith("lanewise.api.") and arguments:
        function(recorder := Recorder(arguments[0]), *arguments[1:], **keywords)
        recipes, target = [launch.recipe for launch in recorder.launches], recorder.target
        plan = "\n".join(str(each.plan) for each in recipes)
        plan, graph = plan or "the result is empty, so no kernel runs", ""
    else:
        raise TypeError(
            f"function is {function!r}, but must be jitted or a model, or be an operator such as "
            "lanewise.sort and be followed by its array"
        )
    return Listing(plan, [recipe.trace(target) for recipe in recipes], target, graph)


def _plan_of(report: Report) -> str:
    lines = [program.executable.describe(program.sizes) for program in report.programs]
    lines += [f"break: {reason}\n{place}" for reason, place in report.breaks]
    if report.objection:
        lines.append(f"Python runs the function on every call: {report.objection}")
    return "\n".join(lines) or "no kernel runs"
